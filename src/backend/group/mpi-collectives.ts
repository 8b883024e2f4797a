// The CPU device's collectives, as MPI operations that never block.

import { DTYPES, type DType } from '../../base/dtype.js';
import { fromBf16Bits, fromF16Bits, toBf16Bits, toF16Bits } from '../../base/half.js';
import type { Collective } from '../../command/collective.js';
import { findMpi, IN_PLACE, Pending } from './mpi.js';

const TYPES: Partial<Record<DType, string>> = {
  i8: 'int8_t',
  u8: 'uint8_t',
  i32: 'int32_t',
  u32: 'uint32_t',
  i64: 'int64_t',
  u64: 'uint64_t',
  f32: 'float',
  f64: 'double',
};
const OPERATORS = { sum: 'op_sum', product: 'op_prod', max: 'op_max', min: 'op_min' } as const;
const HALVES = { f16: [fromF16Bits, toF16Bits], bf16: [fromBf16Bits, toBf16Bits] } as const;
const MOST_ELEMENTS = 2 ** 31 - 1;

const halvesOf = ({ buffer, byteOffset, length }: Uint8Array): Uint16Array =>
  new Uint16Array(buffer, byteOffset, length / 2);

export class MpiCollectives {
  readonly #mpi = findMpi().api;

  /** Yields until it has finished. Where a collective has one array, that is both `source` and `target`. */
  *run(call: Collective, source: Uint8Array, target: Uint8Array): Generator<void> {
    const { dtype } = call;
    if (target.length === 0) return;
    if (dtype !== 'f16' && dtype !== 'bf16') {
      const pending = this.#start(call, source, target);
      while (!pending.poll()) yield;
      return;
    }
    // MPI has no 16-bit floats.
    const [widen, narrow] = HALVES[dtype];
    const from = Float32Array.from(halvesOf(source), widen);
    const to = call.operation === 'allReduce' ? from : new Float32Array(target.length / 2);
    yield* this.run({ ...call, dtype: 'f32' }, new Uint8Array(from.buffer), new Uint8Array(to.buffer));
    halvesOf(target).set(Uint16Array.from(to, narrow));
  }

  #start({ operation, dtype, reduction, peer }: Collective, source: Uint8Array, target: Uint8Array): Pending {
    const mpi = this.#mpi;
    const count = Math.min(source.length, target.length) / DTYPES[dtype].bytes;
    if (count > MOST_ELEMENTS) throw new Error(`MPI takes at most ${MOST_ELEMENTS} elements at once, not ${count}`);
    const [type, operator, world] = [TYPES[dtype] as string, OPERATORS[reduction], 'comm_world'].map(mpi.handle);
    return new Pending(mpi, [source, target], (request, from, to) => {
      if (operation === 'allReduce') mpi.allReduce(IN_PLACE, to, count, type, operator, world, request);
      else if (operation === 'broadcast') mpi.broadcast(to, count, type, peer, world, request);
      else if (operation === 'allGather') mpi.allGather(from, count, type, to, count, type, world, request);
      else if (operation === 'reduceScatter') mpi.reduceScatter(from, to, count, type, operator, world, request);
      else mpi[operation](to, count, type, peer, 0, world, request);
    });
  }
}
