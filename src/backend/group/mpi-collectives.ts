// The CPU device's collectives, as MPI operations that never block.

import { DTYPES, type DType } from '../../base/dtype.js';
import type { Collective } from '../../command/collective.js';
import { findMpi, IN_PLACE, Pending } from './mpi.js';

const OPERATORS = { sum: 'op_sum', product: 'op_prod', max: 'op_max', min: 'op_min' } as const;
const MOST_ELEMENTS = 2 ** 31 - 1;

/** MPI names its types as <stdint.h> and C do. */
function typeName(dtype: DType): string {
  const { kind, bytes, c } = DTYPES[dtype];
  return kind === 'float' ? c : `${kind}${8 * bytes}_t`;
}

export class MpiCollectives {
  readonly #mpi = findMpi().api;

  /** Yields until it has finished. Where a collective has one array, that is both `source` and `target`. */
  *run(call: Collective, source: Uint8Array, target: Uint8Array): Generator<void> {
    const { codec, storage, bytes } = DTYPES[call.dtype];
    if (target.length === 0) return;
    if (!codec) {
      const pending = this.#start(call, source, target);
      while (!pending.poll()) yield;
      return;
    }
    // MPI has no narrow floats.
    const [given, result] = [source, target].map(
      (it) => new storage(it.buffer, it.byteOffset, it.length / bytes) as Uint16Array,
    );
    const from = Float32Array.from(given, codec.decode);
    const to = call.operation === 'allReduce' ? from : new Float32Array(result.length);
    yield* this.run({ ...call, dtype: 'f32' }, new Uint8Array(from.buffer), new Uint8Array(to.buffer));
    result.set(to.map(codec.encode));
  }

  #start({ operation, dtype, reduction, peer }: Collective, source: Uint8Array, target: Uint8Array): Pending {
    const mpi = this.#mpi;
    const count = Math.min(source.length, target.length) / DTYPES[dtype].bytes;
    if (count > MOST_ELEMENTS) throw new Error(`MPI takes at most ${MOST_ELEMENTS} elements at once, not ${count}`);
    const [type, operator, world] = [typeName(dtype), OPERATORS[reduction], 'comm_world'].map(mpi.handle);
    return new Pending(mpi, [source, target], (request, from, to) => {
      if (operation === 'allReduce') mpi.allReduce(IN_PLACE, to, count, type, operator, world, request);
      else if (operation === 'broadcast') mpi.broadcast(to, count, type, peer, world, request);
      else if (operation === 'allGather') mpi.allGather(from, count, type, to, count, type, world, request);
      else if (operation === 'reduceScatter') mpi.reduceScatter(from, to, count, type, operator, world, request);
      else mpi[operation](to, count, type, peer, 0, world, request);
    });
  }
}
