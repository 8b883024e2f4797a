// Reads numbers as people write them, working out whether a file's decimal mark is the point or the comma.

export type Mark = '.' | ',';

export interface Numeral {
  /** The value if the decimal mark is the point, or NaN if the text cannot be read that way. */
  readonly '.': number;
  readonly ',': number;
}

function grammar(mark: Mark, group: Mark): RegExp {
  // Groups of two before the last are the Indian style: 12,34,567.
  const whole = `(?:\\d+|[1-9]\\d{0,2}(?:[${group} '’\u00a0\u202f\u2009]\\d{2,3})*[${group} '’\u00a0\u202f\u2009]\\d{3})`;
  return new RegExp(`^[+-]?(?:${whole}(?:[${mark}]\\d*)?|[${mark}]\\d+)(?:[eE][+-]?\\d+)?$`);
}

/** Any f64 can be written out in fewer characters. */
const LONGEST_NUMERAL = 1100;
const WITH_POINT = grammar('.', ',');
const WITH_COMMA = grammar(',', '.');

/** Both readings of a cell; "1,234" has two, and "1,5" has one. */
export function readNumeral(cell: string): Numeral {
  if (cell.length > LONGEST_NUMERAL) return { '.': Number.NaN, ',': Number.NaN };
  const text = cell.trim().replaceAll('\u2212', '-');
  if (/^(?:true|false)$/i.test(text)) {
    const value = text.length === 4 ? 1 : 0;
    return { '.': value, ',': value };
  }
  // An exponent rules out grouping: 1.234e5 is never 1234e5.
  const scientific = /e/i.test(text);
  const point = WITH_POINT.test(text) && !(scientific && text.includes(','));
  const comma = WITH_COMMA.test(text) && !(scientific && text.includes('.'));
  return {
    '.': point ? Number(text.replace(/[^\d.eE+-]/g, '')) : Number.NaN,
    ',': comma ? Number(text.replace(/[^\d,eE+-]/g, '').replace(',', '.')) : Number.NaN,
  };
}

export function isNumeral(cell: string): boolean {
  const numeral = readNumeral(cell);
  return !Number.isNaN(numeral['.']) || !Number.isNaN(numeral[',']);
}

/** Up to this many digits, and these powers of ten, are exact in f64, so their quotient is rounded correctly. */
export const EXACT_DIGITS = 15;
export const POWERS = Array.from({ length: EXACT_DIGITS + 1 }, (_, power) => Number(`1e${power}`));
