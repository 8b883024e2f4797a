// Describes a launch's views to the copy engine. A view that the engine cannot take is copied by threads instead.

import { DTYPES, widened } from '../../../base/dtype.js';
import { fromBits } from '../../../base/elements.js';
import { Launch, type Work } from '../../../command/command.js';
import type { TensorMap } from '../../../kernel/abi.js';
import { evaluate, type Known, type Thread } from '../../../kernel/analysis/evaluate.js';
import type { Program } from '../../../kernel/ir.js';
import { RUN_BYTES } from '../../../kernel/tiles.js';
import { Struct } from '../../native.js';
import type { Memory } from '../memory/memory.js';
import type { Extensions } from '../vendor.js';

const MAP_BYTES = 128;
const MOST_STRIDE_BYTES = 2 ** 40;

/** The maps of one kernel. Each is encoded again only when its address or its sizes change. */
export class TensorMaps {
  readonly #program: Program;
  readonly #maps: readonly TensorMap[];
  readonly #memory: Memory;
  readonly #extensions: Extensions;
  readonly #storage: Struct;
  readonly #keys: string[] = [];
  #valid = 0;

  constructor(program: Program, maps: readonly TensorMap[], memory: Memory, extensions: Extensions) {
    this.#program = program;
    this.#maps = maps;
    this.#memory = memory;
    this.#extensions = extensions;
    this.#storage = new Struct(MAP_BYTES * (maps.length + 1));
  }

  addressOf(map: number): number {
    return (Math.ceil(this.#storage.address / MAP_BYTES) + map) * MAP_BYTES;
  }

  /** Returns a bit for each map that could be made. */
  update({ accesses, values }: Work): number {
    const program = this.#program;
    let [array, word] = [0, Launch.Scalars - 2];
    const args = program.params.map((it): Known => {
      if (it.array) return accesses[array++].bytes / DTYPES[it.dtype].bytes;
      word += 2;
      return Number(fromBits(widened(it.dtype), values[word], values[word + 1]));
    });
    const thread = { program, launch: { args } } as unknown as Thread;
    for (const [at, map] of this.#maps.entries()) {
      const { view } = map;
      const { dtype, parameter } = program.arrays[view.array] as Program['arrays'][number] & { space: 'global' };
      const { bytes } = DTYPES[dtype];
      const [[offset], shape, strides] = [[view.offset], view.shape, view.strides].map((list) =>
        list.map((it) => evaluate(it, thread) ?? Number.NaN),
      );
      const address = this.#memory.address(accesses[view.array]) + offset * bytes;
      const key = `${address} ${args[parameter]} ${shape} ${strides}`;
      if (key === this.#keys[at]) continue;
      this.#keys[at] = key;
      // The stride of an axis with one element is never used.
      const steps = strides.map((stride, axis) => (shape[axis] === 1 ? RUN_BYTES : stride * bytes));
      const last = shape.reduce((sum, size, axis) => sum + (size - 1) * (strides[axis] ?? 1), offset);
      const suits =
        offset >= 0 &&
        last < (args[parameter] as number) &&
        shape.every((size) => size > 0 && size < 2 ** 31) &&
        strides.every((stride) => stride >= 0) &&
        steps.every((step) => step % RUN_BYTES === 0 && step < MOST_STRIDE_BYTES) &&
        address % RUN_BYTES === 0 &&
        (!map.stores || (shape[shape.length - 1] * bytes) % RUN_BYTES === 0);
      const made = suits && this.#extensions.encodeMap?.(this.addressOf(at), { ...map, address, bytes, shape, steps });
      this.#valid = made ? this.#valid | (1 << at) : this.#valid & ~(1 << at);
    }
    return this.#valid;
  }
}
