// GGML's types of block, and the kernel that takes them apart into codes and scales.

import { memoise } from '../../base/containers/memoise.js';
import { fieldsOf, type Packing, RUN } from '../../base/packing.js';
import { type KernelArray, kernel, type Tensor, type Thread } from '../../index.js';
import { empty } from '../models/append.js';
import type { Quantised } from '../weights/checkpoint.js';

interface Block {
  readonly packing: Packing;
  readonly terms: number;
  readonly bytes: number;
}

const plain = (bits: Packing['bits'], bytes: number, shift?: 'offsets'): Block => ({
  packing: { bits, group: RUN, scales: 'f16', ...(shift && { shift }) },
  ...{ terms: RUN, bytes },
});

const nested = (bits: Packing['bits'], bytes: number, shift?: 'offsets'): Block => ({
  packing: { bits, group: shift ? RUN : 16, scales: 'nested', ...(shift && { shift }) },
  ...{ terms: 256, bytes },
});

export const BLOCKS: Readonly<Record<string, Block>> = {
  Q8_0: plain(8, 34),
  Q4_0: plain(4, 18),
  Q4_1: plain(4, 20, 'offsets'),
  Q5_0: plain(5, 22),
  Q5_1: plain(5, 24, 'offsets'),
  Q4_K: nested(4, 144, 'offsets'),
  Q5_K: nested(5, 176, 'offsets'),
  Q6_K: nested(6, 210),
};

interface Form {
  readonly BITS: number;
  readonly BYTES: number;
  readonly NESTED: boolean;
  readonly OFFSETS: boolean;
}

/** Code `j` of the 32 in a `run` of the block at `at`. Every type has its low bits last, but for Q6_K. */
function codeAt(c: Form, bytes: KernelArray, at: number, run: number, j: number): number {
  if (c.BITS === 8) return bytes[at + 2 + j] ^ 128;
  if (c.BITS === 6) {
    const low = bytes[at + 64 * (run >> 2) + 32 * (run & 1) + j] >> (2 * (run & 2));
    return (low & 15) | (((bytes[at + 128 + 32 * (run >> 2) + j] >> (2 * (run & 3))) & 3) << 4);
  }
  const low = c.NESTED
    ? bytes[at + c.BYTES - 128 + 32 * (run >> 1) + j] >> (4 * (run & 1))
    : bytes[at + c.BYTES - 16 + (j & 15)] >> (4 * (j >> 4));
  if (c.BITS === 4) return low & 15;
  const high = c.NESTED ? bytes[at + 16 + j] >> run : bytes[at + c.BYTES - 20 + (j >> 3)] >> (j & 7);
  return (low & 15) | ((high & 1) << 4);
}

function twoBytes(bytes: KernelArray, at: number): number {
  return bytes[at] | (bytes[at + 1] << 8);
}

/** A run's scale, or with `which` of 1 its minimum, out of the twelve bytes that hold sixteen numbers of six bits. */
function sixBits(bytes: KernelArray, at: number, run: number, which: number): number {
  const byte = bytes[at + 4 * which + (run & 3)];
  return run < 4 ? byte & 63 : ((bytes[at + 8 + (run & 3)] >> (4 * which)) & 15) | ((byte >> 6) << 4);
}

/** A thread takes a run. `runs` gets the two bytes that each has of a nested scale, and `factors` each block's f16, then its second. */
const kernelFor = memoise((form: Form) =>
  kernel(
    { bytes: 'u8[]', codes: 'u8[]', runs: 'u16[]', factors: 'u16[]' },
    ({ bytes, codes, runs, factors }, t: Thread, c) => {
      const block = c.NESTED ? t.global.x >> 3 : t.global.x;
      const [at, run] = [block * c.BYTES, c.NESTED ? t.i32(t.global.x & 7) : 0];
      for (let j = 0; j < 32; j++) codes[32 * t.global.x + j] = c.codeAt(c, bytes, at, run, j);
      if (c.NESTED) {
        runs[t.global.x] = c.OFFSETS
          ? c.sixBits(bytes, at + 4, run, 0) | (c.sixBits(bytes, at + 4, run, 1) << 8)
          : c.twoBytes(bytes, at + 192 + 2 * run);
      }
      if (run === 0) {
        factors[block] = c.twoBytes(bytes, c.BITS === 6 ? at + 208 : at);
        if (c.OFFSETS) factors[(factors.length >> 1) + block] = c.twoBytes(bytes, at + 2);
      }
    },
    {
      name: 'splitBlocks',
      writes: ['codes', 'runs', 'factors'],
      helpers: { codeAt, twoBytes, sixBits },
      constants: { ...form },
    },
  ),
);

export function quantisedAs({ packing, terms, bytes: BYTES }: Block, columns: number): Quantised {
  const form = { BITS: packing.bits, BYTES, NESTED: packing.scales === 'nested', OFFSETS: packing.shift !== undefined };
  return {
    packing,
    others: [],
    decode([bytes]: readonly Tensor[], _first, rows) {
      const { stream } = bytes;
      const count = fieldsOf(packing).length - Number(form.NESTED);
      const codes = empty(stream, 'u8', rows, columns);
      const runs = empty(stream, 'u16', rows, form.NESTED ? columns / RUN : 1);
      const factors = empty(stream, 'u16', count, rows, columns / terms);
      stream.launch(kernelFor(form), { threads: codes.size / RUN }, { bytes, codes, runs, factors });
      const each = Array.from({ length: count }, (_, which) => factors.select(0, which));
      return { codes, fields: form.NESTED ? [runs, ...each] : each };
    },
  };
}
