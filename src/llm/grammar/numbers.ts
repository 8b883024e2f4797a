// Grammar rules for JSON numbers between bounds.

import { type Body, byteIn, type Element, literal, type Rules } from './rules.js';

/** A number without a bound has at most this many digits on each side of its point, so it cannot run on for ever. */
const DIGITS = 20;

/** The next double above `value`, which turns an exclusive bound into an inclusive one. */
export function nextAbove(value: number): number {
  if (value === 0) return Number.MIN_VALUE;
  const bits = new BigInt64Array(Float64Array.of(value).buffer);
  bits[0] += value > 0 ? 1n : -1n;
  return new Float64Array(bits.buffer)[0];
}

const exponentOf = (value: number): number => Number(value.toExponential().split('e')[1]);

/** `value` × 10^`places`, rounded up. It starts from the shortest decimal that parses to `value`. */
function scaledUp(value: number, places: number): bigint {
  const [whole, fraction = ''] = value.toExponential().split('e')[0].split('.');
  const [digits, shift] = [BigInt(whole + fraction), exponentOf(value) + places - fraction.length];
  if (shift >= 0) return digits * 10n ** BigInt(shift);
  const divisor = 10n ** BigInt(-shift);
  return digits / divisor + (digits % divisor > 0n ? 1n : 0n);
}

const digitIn = (first: number, last: number): string => byteIn([0x30 + first, 0x30 + last]);

/** The digits from `low` to `high`, which are equally long. The last `places` follow a point, and may stop early. */
function digitsBetween(rules: Rules, low: string, high: string, places: number): number {
  return rules.rule(`digits ${low} ${high} ${places}`, () => {
    const body: Element[][] = low.length <= places && /^0*$/.test(low) ? [[]] : [];
    if (low === '') return body;
    const point = low.length === places ? [literal('.')] : [];
    const [first, last, rest] = [Number(low[0]), Number(high[0]), low.length - 1];
    const [zeros, nines] = ['0'.repeat(rest), '9'.repeat(rest)];
    const runs: { from: number; to: number; next: number }[] = [];
    for (let digit = first; digit <= last; digit++) {
      const next = digitsBetween(
        rules,
        digit === first ? low.slice(1) : zeros,
        digit === last ? high.slice(1) : nines,
        places,
      );
      const run = runs.at(-1);
      if (run?.next === next) run.to = digit;
      else runs.push({ from: digit, to: digit, next });
    }
    return [...body, ...runs.map(({ from, to, next }) => [...point, digitIn(from, to), next])];
  });
}

/** The numbers from `low` to `high`, in units of 10^-`places`, with one alternative for each length. Neither is negative. */
function magnitudes(rules: Rules, low: bigint, high: bigint, places: number): Body {
  const body: Element[][] = [];
  for (let length = places + 1, from = low; from <= high; length++) {
    const end = 10n ** BigInt(length);
    if (from >= end) continue;
    const text = (value: bigint): string => String(value).padStart(length, '0');
    body.push([digitsBetween(rules, text(from), text(high < end ? high : end - 1n), places)]);
    from = end;
  }
  return body;
}

/** Both bounds are inclusive, and may be infinite. Only a number with no bound may have an exponent. */
export function numberRule(rules: Rules, minimum: number, maximum: number, isInteger: boolean): number {
  return rules.rule(`number ${minimum} ${maximum} ${isInteger}`, (): Body => {
    if (minimum > maximum || minimum === Infinity || maximum === -Infinity) return [];
    const largest = Math.max(...[0, minimum, maximum].filter(Number.isFinite).map(Math.abs));
    const isBounded = minimum > -Infinity && maximum < Infinity;
    const places = isInteger ? 0 : DIGITS + (isBounded ? Math.max(0, -exponentOf(largest)) : 0);
    const limit = 10n ** BigInt(Math.max(DIGITS, exponentOf(largest) + 2) + places) - 1n;
    const low = minimum === -Infinity ? -limit : scaledUp(minimum, places);
    const high = maximum === Infinity ? limit : -scaledUp(-maximum, places);
    const plain = [
      ...magnitudes(rules, low > 0n ? low : 0n, high, places),
      ...magnitudes(rules, high < 0n ? -high : 1n, -low, places).map((digits) => [literal('-'), ...digits]),
    ];
    if (isInteger || minimum > -Infinity || maximum < Infinity) return plain;
    const mantissa = rules.rule('mantissa', () => plain);
    return [[mantissa], [mantissa, '[eE] [+\\-]? [0-9] [0-9]?']];
  });
}
