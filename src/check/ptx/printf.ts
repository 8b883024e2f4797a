// Formats a kernel's `printf` as C does.

import { double, isNegative } from '../../kernel/ptx/arithmetic/rounding.js';
import { toBig } from '../../kernel/ptx/arithmetic/words.js';

export interface Arguments {
  next(bytes: 4 | 8): [low: number, high: number];
  stringAt(low: number, high: number, longest?: number): string;
}

const CONVERSION = /%([-+ #0]*)(\*|\d+)?(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|L)?([diuoxXcspfFeEgGaA%])/g;
const INTEGER_BITS: Readonly<Record<string, number>> = { hh: 8, h: 16, '': 32 };
const RADICES: Readonly<Record<string, number>> = { o: 8, x: 16, X: 16 };
const WIDEST = 4096;

/** A finite size times 10 ** `places`, rounded to the nearest whole number. JavaScript's own ties do not go to even. */
function scaled(size: number, places: number): bigint {
  let [whole, denominator] = [size, 1n];
  for (; !Number.isInteger(whole); whole *= 2) denominator *= 2n;
  const numerator = BigInt(whole) * 10n ** BigInt(Math.max(0, places));
  denominator *= 10n ** BigInt(Math.max(0, -places));
  const floor = numerator / denominator;
  return 2n * (numerator % denominator) + (floor & 1n) > denominator ? floor + 1n : floor;
}

function withPoint(digits: bigint, places: number, always: boolean): string {
  const text = digits.toString().padStart(places + 1, '0');
  return places > 0 ? `${text.slice(0, -places)}.${text.slice(-places)}` : always ? `${text}.` : text;
}

/** The power of ten of the first digit, once the size is rounded to `places` more. */
function exponentOf(size: number, places: number): number {
  const below = Number(size.toExponential(30).split('e')[1]);
  return scaled(size, places - below) >= 10n ** BigInt(places + 1) ? below + 1 : below;
}

function hexadecimal(size: number, places: number | undefined): string {
  let exponent = size === 0 ? 0 : Math.max(-1022, Math.floor(Math.log2(size)));
  if (exponent > -1022 && size > 0 && size < 2 ** exponent) exponent--;
  const unit = 16 ** Math.min(places ?? 13, 13);
  const [whole, fraction = ''] = (Number(scaled((size / 2 ** exponent) * unit, 0)) / unit).toString(16).split('.');
  const digits = fraction.padEnd(places ?? 0, '0');
  return `${whole}${digits && '.'}${digits}p${exponent < 0 ? '' : '+'}${exponent}`;
}

function decimal(size: number, style: string, precision: number, alternate: boolean): string {
  if (style === 'f') return withPoint(scaled(size, precision), precision, alternate);
  const places = style === 'g' ? Math.max(0, precision - 1) : precision;
  const exponent = exponentOf(size, places);
  const fixed = style === 'g' && exponent >= -4 && exponent <= places;
  const digits = withPoint(scaled(size, places - exponent), fixed ? places - exponent : places, alternate);
  const trimmed = style === 'g' && !alternate && digits.includes('.') ? digits.replace(/\.?0*$/, '') : digits;
  return fixed ? trimmed : `${trimmed}e${exponent < 0 ? '-' : '+'}${`${Math.abs(exponent)}`.padStart(2, '0')}`;
}

/** What goes before any zeros that pad a conversion, what goes after them, and whether zeros may pad it. */
type Converted = [prefix: string, body: string, zeros: boolean];

function convert(
  args: Arguments,
  flags: string,
  precision: number | undefined,
  length: string,
  letter: string,
): Converted {
  const alternate = flags.includes('#');
  const signOf = (negative: boolean): string =>
    negative ? '-' : flags.includes('+') ? '+' : flags.includes(' ') ? ' ' : '';
  if (letter === 'c') return ['', String.fromCharCode(args.next(4)[0] & 255), false];
  if (letter === 's') return ['', args.stringAt(...args.next(8), precision), false];
  if (letter === 'p') {
    const address = toBig(...args.next(8), false);
    return ['', address === 0n ? '(nil)' : `0x${address.toString(16)}`, false];
  }
  if ('diuoxX'.includes(letter)) {
    const [bits, signed] = [INTEGER_BITS[length] ?? 64, 'di'.includes(letter)];
    const value = (signed ? BigInt.asIntN : BigInt.asUintN)(bits, toBig(...args.next(bits === 64 ? 8 : 4), false));
    const digits = value === 0n ? '' : (value < 0n ? -value : value).toString(RADICES[letter] ?? 10);
    const least = Math.max(precision ?? 1, alternate && letter === 'o' ? digits.length + 1 : 0);
    const prefix = signed ? signOf(value < 0n) : alternate && digits && RADICES[letter] === 16 ? '0x' : '';
    return [prefix, digits.padStart(least, '0'), precision === undefined];
  }
  const value = double(...args.next(8));
  const [sign, size, style] = [signOf(isNegative(value)), Math.abs(value), letter.toLowerCase()];
  if (!Number.isFinite(value)) return [sign, Number.isNaN(value) ? 'nan' : 'inf', false];
  if (style === 'a') return [`${sign}0x`, hexadecimal(size, precision), true];
  return [sign, decimal(size, style, precision ?? 6, alternate), true];
}

export function formatPrint(format: string, args: Arguments): string {
  return format.replace(CONVERSION, (_, flags: string, widthText = '0', precisionText, length = '', letter: string) => {
    if (letter === '%') return '%';
    const countOf = (text: string): number =>
      Math.max(-WIDEST, Math.min(WIDEST, text === '*' ? args.next(4)[0] : Number(text)));
    const width = countOf(widthText);
    const precision = precisionText === undefined ? -1 : countOf(precisionText);
    const [prefix, body, zeros] = convert(args, flags, precision < 0 ? undefined : precision, length, letter);
    const left = flags.includes('-') || width < 0;
    const text = prefix + (zeros && !left && flags.includes('0') ? body.padStart(width - prefix.length, '0') : body);
    const padded = left ? text.padEnd(Math.abs(width)) : text.padStart(width);
    return letter < 'a' ? padded.toUpperCase() : padded;
  });
}
