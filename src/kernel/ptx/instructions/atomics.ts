// `atom` and `red`.

import { memoise } from '../../../base/containers/memoise.js';
import { Effect } from '../../monitor.js';
import { addDoubles, addSingles, flushBits, maximum, minimum } from '../arithmetic/floats.js';
import { decode, encode, FORMATS, oddSum, Rounding } from '../arithmetic/rounding.js';
import { add64, compare64, HIGH, pair } from '../arithmetic/words.js';
import type { Update } from '../machine.js';
import { type Type, typeNamed, wordsIn } from '../syntax/values.js';
import type { Writer } from '../translate/writer.js';
import {
  addressOf,
  dropHints,
  packed,
  REPLACE,
  stage,
  strong,
  takeLanes,
  takeOrdering,
  takeSpace,
  unpack,
} from './addresses.js';
import type { Family } from './table.js';

const OPERATIONS = ['add', 'min', 'max', 'and', 'or', 'xor', 'inc', 'dec', 'exch', 'cas'] as const;
type Operation = (typeof OPERATIONS)[number];
export type Combine = (old: number, operand: number, shared?: boolean) => number;

const flushSingle = (bits: number): number => flushBits(bits, 0x7f800000, 1 << 31);

/** For types of one word. Undefined if there is no such operation. */
export function combineWords(operation: Operation, { name, kind }: Type): Combine | undefined {
  if (name === 'f32') {
    // In global memory the hardware flushes subnormals.
    const add: Combine = (a, b, shared) =>
      shared ? addSingles(a, b) : flushSingle(addSingles(flushSingle(a), flushSingle(b)));
    return operation === 'add' ? add : undefined;
  }
  if (kind === 'f') {
    const format = FORMATS[name.replace('x2', '')];
    const combine = { add: oddSum, min: minimum, max: maximum }[operation as string];
    if (combine === undefined) return undefined;
    const half: Combine = (a, b) => encode(combine(decode(a, format), decode(b, format)), format, Rounding.Nearest);
    return (a, b) => half(a, b) | (half(a >> 16, b >> 16) << 16);
  }
  const less = (a: number, b: number): boolean => (kind === 's' ? a < b : a >>> 0 < b >>> 0);
  const table: Partial<Record<Operation, Combine>> = {
    add: (a, b) => (a + b) | 0,
    min: (a, b) => (less(a, b) ? a : b),
    max: (a, b) => (less(a, b) ? b : a),
    and: (a, b) => a & b,
    or: (a, b) => a | b,
    xor: (a, b) => a ^ b,
    inc: (a, b) => (a >>> 0 >= b >>> 0 ? 0 : (a + 1) | 0),
    dec: (a, b) => (a === 0 || a >>> 0 > b >>> 0 ? b : (a - 1) | 0),
  };
  return table[operation];
}

function combinePairs(operation: Operation, { kind }: Type): typeof add64 | undefined {
  if (operation === 'add') return kind === 'f' ? addDoubles : add64;
  if (operation !== 'min' && operation !== 'max') return undefined;
  return (a, aHigh, b, bHigh) =>
    compare64(a, aHigh, b, bHigh, kind === 's') < 0 === (operation === 'min') ? pair(a, aHigh) : pair(b, bHigh);
}

const updateFor = memoise((operation: Operation, typeName: string, count: number): Update | undefined => {
  const type = typeNamed(typeName);
  if (operation === 'exch') return REPLACE;
  if (operation === 'cas') {
    return (old, operands, next) => {
      for (let i = 0; i < count; i++) {
        if (old[i] !== operands[i]) return false;
        next[i] = operands[count + i];
      }
      return true;
    };
  }
  const pairs = type.bits === 64 ? combinePairs(operation, type) : undefined;
  if (pairs) {
    return (old, operands, next) => {
      next[0] = pairs(old[0], old[1], operands[0], operands[1]);
      next[1] = HIGH[0];
      return true;
    };
  }
  const combine = type.bits <= 32 || type.kind === 'b' ? combineWords(operation, type) : undefined;
  if (combine === undefined) return undefined;
  return (old, operands, next, shared) => {
    for (let i = 0; i < count; i++) next[i] = combine(old[i], operands[i], shared);
    return true;
  };
});

function atomic(w: Writer): void {
  dropHints(w);
  w.take('noftz');
  const ordering = takeOrdering(w) ?? { acquires: false, releases: false, scope: 'gpu' };
  const [space, operation, lanes, type] = [takeSpace(w), w.need(...OPERATIONS), takeLanes(w), w.type()];
  const results = w.name === 'atom' ? w.items(w.operands[0]) : [];
  const [address, ...values] = w.operands.slice(w.name === 'atom' ? 1 : 0);
  const bytes = (lanes * type.bits) / 8;
  const update = updateFor(operation, type.name, wordsIn(bytes));
  if (update === undefined) throw w.unsupported();
  const operands = (operation === 'cas' ? [0, 1] : [0]).flatMap((i) => packed(w, w.items(values[i]), type));
  stage(w, operands);
  const observes = results.some((it) => w.isUsed(it)) || ordering.acquires;
  const reads = observes || operation !== 'exch' ? Effect.Reads : 0;
  const effect = Effect.Writes | Effect.Updates | reads | (observes ? Effect.Observes : 0);
  strong(w, addressOf(w, address, space), bytes, ordering, effect, update);
  unpack(w, results, type, (i) => `loaded[${i}]`);
  if (observes) w.pause('t.polling');
}

export const ATOMICS: Family = { atom: atomic, red: atomic };
