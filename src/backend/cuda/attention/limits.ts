// The attention that cuDNN computes correctly. It checks little of this itself, and leaves that to its callers.

import { DTYPES } from '../../../base/dtype.js';
import type { Attention } from '../../../command/library-calls.js';
import { ALIGNMENT_BYTES } from './operations.js';
import { operationsOf } from './passes.js';

/** The first release that can compile for a card without using it. */
const OLDEST_RELEASE = 91100;
/** Earlier releases get the gradients of some large heads wrong. */
const LARGE_GRADIENTS_FROM = 91300;
const MOST_BLOCKS = 65535;

/** Every query must see a key. */
function hasKnownBand({ causal, mask, queries, keys }: Attention): boolean {
  if (causal === undefined) return true;
  const { offset, window } = causal;
  const onDiagonal = offset === 0 || (offset > 0 && !mask && offset === keys - queries);
  return onDiagonal && (window === undefined || (window >= 1 && window < keys && queries <= keys));
}

/** The gradient's kernel reads a row of the mask for each query, even if the mask has only one. */
function hasUsableMask({ pass, dtype, mask }: Attention): boolean {
  if (mask === undefined) return true;
  return (mask.dtype === dtype || mask.dtype === 'f32') && (pass === 'forward' || mask.strides[2] !== 0);
}

/** Indices have 32 bits, and the bulk copies that move q, k, v and their like need aligned rows. */
function hasUsableArrays(call: Attention): boolean {
  const unit = ALIGNMENT_BYTES / DTYPES[call.dtype].bytes;
  const inMemory = operationsOf(call).tensors.filter(({ place }) => place !== undefined);
  return (
    [call.size, call.valueSize].every((size) => size % unit === 0) &&
    inMemory.every(({ shape, strides }) =>
      shape.every((length, i) => strides[i] > 0 && length * strides[i] < 2 ** 31),
    ) &&
    call.strides.every((strides, i) => {
      const isKeys = [1, 2, 6, 7].includes(i);
      const lengths = [call.rows, isKeys ? call.kvHeads : call.heads, isKeys ? call.keys : call.queries];
      return strides.every((stride, axis) => lengths[axis] === 1 || stride % unit === 0);
    })
  );
}

/** What can be told before the library is loaded. */
export function suitsCudnn(call: Attention): boolean {
  const { dtype, scale } = call;
  return (
    (dtype === 'f16' || dtype === 'bf16') &&
    hasUsableMask(call) &&
    // The kernels find each row's highest score before they scale it.
    Math.fround(scale) > 0 &&
    Math.max(call.rows, call.heads) <= MOST_BLOCKS &&
    // The gradient fails with one key, and cuDNN's kernel for one query has known faults with grouped heads.
    Math.min(call.queries, call.keys) > 1 &&
    hasKnownBand(call) &&
    hasUsableArrays(call)
  );
}

export function suitsRelease({ pass, size, valueSize }: Attention, release: number, arch: number): boolean {
  const largest = pass === 'forward' || (Math.floor(arch / 10) === 9 && release >= LARGE_GRADIENTS_FROM) ? 256 : 128;
  return release >= OLDEST_RELEASE && arch >= 80 && Math.max(size, valueSize) <= largest;
}
