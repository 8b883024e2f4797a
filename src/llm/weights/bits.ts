// Takes a matrix of small integers out of the 32-bit words that checkpoints pack them into.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Tensor } from '../../index.js';
import { empty } from '../models/append.js';

export interface Bits {
  readonly bits: 4 | 8;
  /** The neighbours that share a word. The first has its lowest bits. */
  readonly along: 'rows' | 'columns';
  /** The words lie column by column. */
  readonly transposed?: boolean;
  /** As in AWQ, a word has its four even numbers first. */
  readonly interleaved?: boolean;
  /** Added to each, modulo 2^bits. */
  readonly plus?: number;
}

const kernelFor = memoise(({ bits, along, transposed = false, interleaved = false, plus = 0 }: Bits) =>
  kernel(
    { words: 'i32[]', out: 'u8[]', rows: 'i32', columns: 'i32' },
    ({ words, out, rows, columns }, t, { BITS, DOWN, ACROSS, TRANSPOSED, INTERLEAVED, PLUS }) => {
      const [row, column] = [Math.trunc(t.global.x / columns), t.global.x % columns];
      const [y, x] = [Math.trunc(row / DOWN), Math.trunc(column / ACROSS)];
      const word = words[TRANSPOSED ? x * Math.ceil(rows / DOWN) + y : y * Math.ceil(columns / ACROSS) + x];
      const place = t.i32((row % DOWN) + (column % ACROSS));
      const shift = BITS * (INTERLEAVED ? (place >> 1) + 4 * (place & 1) : place);
      out[t.global.x] = ((word >> shift) + PLUS) & ((1 << BITS) - 1);
    },
    {
      name: 'unpackBits',
      writes: ['out'],
      constants: {
        ...{ BITS: bits, TRANSPOSED: transposed, INTERLEAVED: interleaved, PLUS: plus },
        ...{ DOWN: along === 'rows' ? 32 / bits : 1, ACROSS: along === 'columns' ? 32 / bits : 1 },
      },
    },
  ),
);

/** The result is u8 [rows, columns]. */
export function unpackBits(words: Tensor, form: Bits, rows: number, columns: number): Tensor {
  const out = empty(words.stream, 'u8', rows, columns);
  words.stream.launch(kernelFor(form), { threads: out.size }, { words, out, rows, columns });
  return out;
}
