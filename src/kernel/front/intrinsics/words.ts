// The members of `t` for 32-bit words that hold pairs of 16-bit floats. Only generated kernels have them, to multiply by packed
// weights in registers.

import { DTYPES, type DType } from '../../../base/dtype.js';
import type { Expression, TilePlace } from '../../ir.js';
import { type Builtin, type BuiltinCall, builtin, type Meaning, NOTHING } from '../builder.js';
import { binary } from '../operators.js';
import { refuse } from '../source/source.js';
import { bitcast } from '../types/casts.js';
import { convert, literal, operation } from '../types/types.js';
import { asArray, asCount, element, load, newArray, store, subscript } from './memory.js';

type Half = 'f16' | 'bf16';

function asHalf(meaning: Meaning): Half {
  const name = meaning.kind === 'string' && meaning.value;
  return name === 'f16' || name === 'bf16' ? name : refuse("A pair is of 'f16' or 'bf16'.");
}

const threeWords = ({ scalar }: BuiltinCall): Expression[] => [0, 1, 2].map((at) => convert(scalar(at), 'u32'));

function pair(dtype: Half, low: Expression, high: Expression): Expression {
  return operation(`pair_${dtype}`, 'u32', ...[low, high].map((value) => bitcast(convert(value, 'f32'), 'u32')));
}

/**
 * Takes an array of u32 or of 16-bit floats, the subscript of an element, a number of words, and optionally a number to add to the
 * subscript. If that is constant, loads from one subscript share the register that has its address.
 */
function loadWords({ builder, args, scalar, place }: BuiltinCall, streamed: boolean): Meaning {
  const array = asArray(args[0]);
  const { dtype } = builder.arrays[array];
  const paired = DTYPES[dtype].mma === true;
  if (!paired && dtype !== 'u32') refuse(`Words come from an array of u32, f16 or bf16, not ${dtype}.`);
  const count = asCount(args[2], 'The number of words');
  const start = builder.hold(scalar(1));
  const first = subscript(builder, array, args.length > 3 ? binary('+', start, builder.hold(scalar(3))) : start, place);
  const local = newArray(builder, 'local', 'u32', count);
  const item = (at: number): Expression =>
    load(builder, at === 0 ? first : { ...first, index: binary('+', first.index, literal(at)) });
  const body = builder.collect(() => {
    for (let at = 0; at < count; at++)
      store(builder, element(local, at), paired ? pair(dtype as Half, item(2 * at), item(2 * at + 1)) : item(at));
  });
  const { index } = first;
  builder.emit({ kind: 'vector', direction: 'load', array, index, local, body, multiple: 1, paired, streamed });
  return { kind: 'array', id: local };
}

/** Takes a lane's four sums, its four words of the left operand and its two of the right, as mma.m16n8k16 lays them out. */
function mmaWords({ builder, args, place }: BuiltinCall): Meaning {
  const asLocal = (at: number, dtype: DType, length: number): number => {
    const id = asArray(args[at]);
    const info = builder.arrays[id];
    if (info.space === 'local' && info.dtype === dtype && info.length === length) return id;
    return refuse(`Argument ${at + 1} must be a local array of ${length} ${dtype}.`);
  };
  const zero = convert(literal(0), 'index');
  const origin = builder.origins.push({ place }) - 1;
  const places = [asLocal(1, 'u32', 4), asLocal(2, 'u32', 2)].map(
    (array): TilePlace => ({ array, at: zero, stride: zero, origin }),
  );
  builder.emit({ kind: 'mma', tile: asLocal(0, 'f32', 4), places, held: asHalf(args[3]) });
  return NOTHING;
}

export const WORDS: Readonly<Record<string, Builtin>> = {
  /** Two floats, rounded to a type, as the low and high halves of a word. */
  pair: builtin(3, ({ args, scalar }) => pair(asHalf(args[2]), scalar(0), scalar(1))),
  /** a × b + c in each half. */
  pairFma: builtin(4, (call) => operation(`pairFma_${asHalf(call.args[3])}`, 'u32', ...threeWords(call))),
  /** (a & b) | c, which the assembler would make two instructions if b and c are constants. */
  andOr: builtin(3, (call) => operation('andOr', 'u32', ...threeWords(call))),
  /** Each of the low four hexadecimal digits of c picks one of the eight bytes of a and b. */
  pickBytes: builtin(3, (call) => operation('pickBytes', 'u32', ...threeWords(call))),
  loadWords: builtin(3, (call) => loadWords(call, false), 4),
  /** For weights, which are read once, and may be read while the previous kernel still runs. */
  streamWords: builtin(3, (call) => loadWords(call, true), 4),
  mmaWords: builtin(4, mmaWords),
};
