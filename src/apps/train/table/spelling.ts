// What the text of one cell says: nothing, a quantity or a word.

import { isNumeral } from '../../../io/numerals.js';
import { readDate } from './dates.js';

/** "Na" is sodium. */
const MISSING = /^(?:|na|n\/a|n\.a\.?|nan|nat|null|\?|<na>|\\n|#(?:n\/a|(?:div\/0|value|ref|num|null)!|name\?))$/i;
/** These can also be classes, as in "+" and "-", or "None" among diagnoses. */
const BLANK = /^(?:none|nil|\.|[-–—]{1,3})$/i;
/** These are categories among other words. */
const NO_NUMBER = /^(?:unknown|missing|undefined)$/i;

const CURRENCY_FIRST = /^([-+−]?)(\p{Sc})\s?(.+)$/u;
const UNIT_LAST = /^(.*\d)\s?(\p{Sc}|[\p{L}%°/²³]{1,8})$/u;
const LONGEST_QUANTITY = 64;

/** A cell's text. The parser leaves the quotes on a cell that has padding before them. */
export function textOf(cell: string | undefined): string {
  const text = (cell ?? '').trim();
  const quoted = text.length > 1 && text.startsWith('"') && text.endsWith('"') && text !== cell;
  const bare = quoted ? text.slice(1, -1).replaceAll('""', '"').trim() : text;
  return /[^ -~]/.test(bare) ? bare.normalize() : bare;
}

/** The same for spellings that differ in case, width, spacing or a full stop, and for 12 and 12.0. */
export function looseSpelling(text: string): string {
  const loose = text.normalize('NFKC').toLowerCase().replace(/\s+/g, ' ');
  return loose.replace(/^(-?\d+)\.0+$|(.)\.$/, '$1$2');
}

/** The same for "Bill length (mm)" and "bill_length_mm". */
export function looseName(name: string): string {
  return looseSpelling(name).replace(/[\s_().-]/g, '') || name;
}

/** Whether it says "no value" wherever it stands. */
export function isMissing(text: string): boolean {
  return MISSING.test(text) && text !== 'Na';
}

export function isMissingFeature(text: string): boolean {
  return isMissing(text) || BLANK.test(text);
}

export function isMissingNumber(text: string): boolean {
  return isMissingFeature(text) || NO_NUMBER.test(text);
}

/** Parts "$1,200" or "3 kg" into its numeral and its unit, which is empty if there is none. */
export function splitUnit(text: string): [numeral: string, unit: string] {
  if (text.length > LONGEST_QUANTITY) return [text, ''];
  const narrow = text.replace(/[\uff01-\uff5e]+/g, (wide) => wide.normalize('NFKC'));
  // Accountants put a negative amount in brackets, and their software puts the minus last.
  const signed = narrow.replace(/^\((\p{Sc}?[\d.,]+)\)$|^([\d.,]+)-$/u, '-$1$2');
  const first = CURRENCY_FIRST.exec(signed);
  if (first) return [first[1] + first[3], first[2]];
  const last = UNIT_LAST.exec(signed);
  return last ? [last[1], last[2]] : [signed, ''];
}

/** Whether it is a number, an amount of money, a percentage or a date, none of which is a usual name for a column. */
export function isValue(text: string): boolean {
  if (isNumeral(text)) return true;
  const [numeral, unit] = splitUnit(text);
  return (isSymbol(unit) && isNumeral(numeral)) || readDate(text) !== undefined;
}

/** Whether a unit is a currency or a percent sign. Letters after a number may instead be part of a word, as in "9th". */
export function isSymbol(unit: string): boolean {
  return /^[\p{Sc}%]$/u.test(unit);
}
