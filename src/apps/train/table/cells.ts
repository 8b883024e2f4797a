// Collects one column's cells as numbers, dates, words and gaps, before anything decides what the column is.

import { InputError, quote } from '../../../io/errors.js';
import { EXACT_DIGITS, type Mark, POWERS, readNumeral } from '../../../io/numerals.js';
import type { DateOrder } from '../data/examples.js';
import { type DateReadings, readDate } from './dates.js';
import { isMissingFeature, isSymbol, splitUnit, textOf } from './spelling.js';

/**
 * What a cell holds. `point` and `comma` are numbers that show their decimal mark. In 1.234 and 1,234 the mark may
 * instead separate thousands; they are stored as decimals until other cells have shown which.
 */
export const Kind = {
  whole: 0,
  point: 1,
  comma: 2,
  pointOrGroup: 3,
  commaOrGroup: 4,
  date: 5,
  word: 6,
  missing: 7,
} as const;

export interface Sighting {
  readonly text: string;
  readonly row: number;
}

/** `row` is the first that has it. */
export interface Word extends Sighting {
  count: number;
}

export interface CellOptions {
  /** Takes numbers and dates as words too. */
  readonly asText?: boolean;
  /** Bounds the memory of a column of identifiers. Further words all get the value `UNLISTED`. */
  readonly mostWords?: number;
  /** Words to list from the start, whatever the bound. */
  readonly words?: readonly string[];
  /** The unit of a trained model's numbers. */
  readonly unit?: string;
}

export const UNLISTED = -1;
const MISSING = -2;
const [SPACE, MINUS, ZERO, POINT, COMMA] = Buffer.from(' -0.,');
const LONG_DECIMAL = /^ ?-?\d{1,99}\.\d+(?:[eE][+-]?\d\d?)?$/;
/** Spares most words the cost of being tried as a number and a date. Only a date's month starts either with a letter. */
const MAY_BE_VALUE = /^(?:[^a-z]|[a-z]{3,9}\.? \d\d?,? \d|true$|false$)/i;
const MOST_KNOWN_DATES = 1 << 13;

export class Cells {
  /** A number, a date in days, a place in `words`, or NaN for a missing cell. */
  readonly values: Float64Array;
  readonly kinds: Uint8Array;
  /** By kind: how many cells there are, and the first of them. */
  readonly counts = [0, 0, 0, 0, 0, 0, 0, 0];
  readonly first: Sighting[] = [];
  readonly words: Word[] = [];
  unit: string | undefined;
  readonly #options: CellOptions;
  /**
   * Each word's index in `words`, keyed both by the raw cell and by its cleaned text, so that a repeated word costs one
   * look-up.
   */
  readonly #places = new Map<string, number>();
  /** Dates repeat, and reading one is slow. */
  readonly #knownDates = new Map<string, DateReadings>();
  /** The first date that can be read only one way or the other, and the first, such as 01/02/2024, that can be read both ways. */
  readonly #dates: Partial<Record<DateOrder | 'either', Sighting>> = {};
  /** For each of the last kind, its place and its other value. */
  readonly #ifMonthFirst: number[] = [];

  constructor(capacity: number, options: CellOptions = {}) {
    this.values = new Float64Array(capacity);
    this.kinds = new Uint8Array(capacity);
    this.#options = options;
    this.unit = options.unit;
    for (const text of options.words ?? []) this.#places.set(text, this.words.push({ text, row: 0, count: 0 }) - 1);
  }

  get numbers(): number {
    return this.counts.slice(0, Kind.date).reduce((sum, count) => sum + count);
  }

  /** `at` is the cell's place in `values`, and `row` its row in the file. */
  add(cell: string, at: number, row: number): void {
    let kind = this.#options.asText ? undefined : this.#addPlain(cell, at);
    kind ??= this.#addOther(cell, at, row);
    this.kinds[at] = kind;
    if (this.counts[kind]++ === 0) this.first[kind] = { text: textOf(cell), row };
  }

  /** Adds a value that a program gave as a number or a `Date`, about which there is no doubt. */
  addValue(value: number, kind: number, at: number, row: number): void {
    this.values[at] = value;
    this.kinds[at] = kind;
    if (this.counts[kind]++ === 0) this.first[kind] = { text: String(value), row };
  }

  /** The decimal mark that the column's own cells show. `column` names it in messages. */
  ownMark(column: string): Mark | undefined {
    const [point, comma] = [this.first[Kind.point], this.first[Kind.comma]];
    if (!point || !comma) return point ? '.' : comma ? ',' : undefined;
    const [earlier, later, name] = point.row < comma.row ? [point, comma, 'point'] : [comma, point, 'comma'];
    throw new InputError(
      `row ${later.row}, ${column}: ${quote(later.text)} does not fit the decimal ${name} implied by ` +
        `${quote(earlier.text)} in row ${earlier.row}. Use one decimal mark throughout.`,
    );
  }

  /** Multiplies out the cells whose separator, given this decimal mark, groups thousands. */
  applyMark(mark: Mark, rows: number): void {
    const grouped = mark === '.' ? Kind.commaOrGroup : Kind.pointOrGroup;
    if (this.counts[grouped] === 0) return;
    for (let at = 0; at < rows; at++)
      if (this.kinds[at] === grouped) this.values[at] = Math.round(1000 * this.values[at]);
  }

  /** Settles dates such as 01/02/2024 by the column's other cells, or else by the order that was `known`. Gives the order. */
  settleDates(column: string, known: DateOrder | undefined): DateOrder | undefined {
    const { dayFirst, monthFirst, either } = this.#dates;
    const order = dayFirst ? 'dayFirst' : monthFirst ? 'monthFirst' : known;
    const refuse = ({ row, text }: Sighting, problem: string): InputError =>
      new InputError(`row ${row}, ${column}: ${quote(text)} ${problem}. Write the dates as in 2024-01-31.`);
    if (dayFirst && monthFirst)
      throw refuse(monthFirst, `has the month first, but ${quote(dayFirst.text)} in row ${dayFirst.row} the day`);
    if (either && !order) throw refuse(either, 'could have the day or the month first, and no other cell tells which');
    const others = order === 'monthFirst' ? this.#ifMonthFirst : [];
    for (let i = 0; i < others.length; i += 2) this.values[others[i]] = others[i + 1];
    return order;
  }

  /** Reads the short numbers that fill most files with no regular expression. Gives undefined for any other cell. */
  #addPlain(cell: string, at: number): number | undefined {
    let index = cell.length > 1 && cell.charCodeAt(0) === SPACE ? 1 : 0;
    const negative = index < cell.length && cell.charCodeAt(index) === MINUS;
    if (negative) index++;
    const start = index;
    let [whole, markAt] = [0, -1];
    for (; index < cell.length; index++) {
      const code = cell.charCodeAt(index);
      if (code >= ZERO && code <= ZERO + 9) whole = whole * 10 + (code - ZERO);
      else if ((code === POINT || code === COMMA) && markAt < 0) markAt = index;
      else return undefined;
    }
    const digits = cell.length - start - (markAt < 0 ? 0 : 1);
    if (digits === 0 || digits > EXACT_DIGITS) return undefined;
    const decimals = markAt < 0 ? 0 : cell.length - markAt - 1;
    this.values[at] = (negative ? -whole : whole) / POWERS[decimals];
    if (markAt < 0) return Kind.whole;
    const mayGroup = decimals === 3 && digits > 3 && digits <= 6 && cell.charCodeAt(start) !== ZERO;
    if (cell.charCodeAt(markAt) === POINT) return mayGroup ? Kind.pointOrGroup : Kind.point;
    return mayGroup ? Kind.commaOrGroup : Kind.comma;
  }

  #addOther(cell: string, at: number, row: number): number {
    const { asText, mostWords = Number.POSITIVE_INFINITY } = this.#options;
    if (!asText && cell.charCodeAt(0) <= ZERO + 9 && LONG_DECIMAL.test(cell)) {
      this.values[at] = Number(cell);
      return Kind.point;
    }
    let place = this.#places.get(cell);
    if (place === undefined) {
      const text = textOf(cell);
      const kind = asText ? undefined : this.#addNumberOrDate(text, at, row);
      if (kind !== undefined) return kind;
      place = (text === cell ? undefined : this.#places.get(text)) ?? (isMissingFeature(text) ? MISSING : UNLISTED);
      if (this.#places.size < mostWords) {
        if (place === UNLISTED) place = this.words.push({ text, row, count: 0 }) - 1;
        this.#places.set(text, place).set(cell, place);
      }
    }
    this.values[at] = place === MISSING ? Number.NaN : place;
    if (place >= 0) this.words[place].count++;
    return place === MISSING ? Kind.missing : Kind.word;
  }

  #addNumberOrDate(text: string, at: number, row: number): number | undefined {
    if (!MAY_BE_VALUE.test(text)) return undefined;
    const date = this.#knownDates.get(text) ?? readDate(text);
    if (date && this.#knownDates.size < MOST_KNOWN_DATES) this.#knownDates.set(text, date);
    if (date) return this.#addDate(date, at, { text, row });
    const [numeral, unit] = splitUnit(text);
    const { '.': point, ',': comma } = readNumeral(numeral);
    if (!(Number.isFinite(point) || Number.isFinite(comma)) || !this.#takesUnit(unit)) return undefined;
    const hasComma = numeral.includes(',');
    this.values[at] = Number.isNaN(point) || (hasComma && !Number.isNaN(comma)) ? comma : point;
    if (point === comma) return Kind.whole;
    if (Number.isNaN(point)) return Kind.comma;
    return Number.isNaN(comma) ? Kind.point : hasComma ? Kind.commaOrGroup : Kind.pointOrGroup;
  }

  #addDate({ dayFirst, monthFirst }: DateReadings, at: number, sighting: Sighting): number {
    this.values[at] = Number.isNaN(dayFirst) ? monthFirst : dayFirst;
    if (Number.isNaN(dayFirst)) this.#dates.monthFirst ??= sighting;
    else if (Number.isNaN(monthFirst)) this.#dates.dayFirst ??= sighting;
    else if (dayFirst !== monthFirst) {
      this.#dates.either ??= sighting;
      this.#ifMonthFirst.push(at, monthFirst);
    }
    return Kind.date;
  }

  /**
   * A column has at most one unit. Letters count as a unit only if its first number has them, so that "12a" among
   * numbers is noticed.
   */
  #takesUnit(unit: string): boolean {
    if (unit === '' || unit === this.unit) return true;
    // A model that was trained on 0.5 must not be given 50 for 50%, but a currency sign changes no value.
    if (this.unit !== undefined) return this.unit === '' && isSymbol(unit) && unit !== '%';
    if (!isSymbol(unit) && this.numbers > 0) return false;
    this.unit = unit;
    return true;
  }
}
