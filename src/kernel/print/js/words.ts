// What printed JavaScript calls for words that hold pairs of 16-bit floats.

import { type Codec, DTYPES, MMA_DTYPES } from '../../../base/dtype.js';

const bits = new Uint32Array(2);
const floats = new Float32Array(bits.buffer);

function pairsOf({ encode, decode }: Codec): Record<string, (...args: never[]) => unknown> {
  const half = (word: number, upper: number): number => decode((word >>> (16 * upper)) & 0xffff);
  const join = (low: number, high: number): number => (encode(low) | (encode(high) << 16)) >>> 0;
  return {
    pair(low: number, high: number): number {
      [bits[0], bits[1]] = [low, high];
      return join(floats[0], floats[1]);
    },
    pairFma: (a: number, b: number, c: number): number =>
      join(half(a, 0) * half(b, 0) + half(c, 0), half(a, 1) * half(b, 1) + half(c, 1)),
    /** Sum `i` of a thread's four. The arrays have the words of all the block's threads. */
    mmaWords(left: Uint32Array, right: Uint32Array, thread: number, i: number): number {
      const [row, column] = [thread & ~3, (thread & ~31) + 8 * (thread & 3) + 4 * (i & 1)];
      let sum = 0;
      for (let at = 0; at < 8; at++) {
        const a = left[4 * (row + (at >> 1)) + 2 * (at & 1) + (i >> 1)];
        const b = right[2 * column + at];
        sum += half(a, 0) * half(b, 0) + half(a, 1) * half(b, 1);
      }
      return sum;
    },
  };
}

export const WORD_SUPPORT = {
  andOr: (a: number, b: number, c: number): number => ((a & b) | c) >>> 0,
  pickBytes(a: number, b: number, picks: number): number {
    let word = 0;
    for (let i = 0; i < 4; i++) {
      const at = (picks >> (4 * i)) & 7;
      word |= (((at < 4 ? a : b) >>> (8 * (at & 3))) & 255) << (8 * i);
    }
    return word >>> 0;
  },
  ...Object.fromEntries(
    MMA_DTYPES.flatMap((dtype) =>
      Object.entries(pairsOf(DTYPES[dtype].codec as Codec)).map(([name, fn]) => [`${name}_${dtype}`, fn]),
    ),
  ),
};
