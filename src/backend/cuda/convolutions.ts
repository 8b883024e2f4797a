// Convolutions through cuDNN, which loads at the first one.

import type { Convolution, Work } from '../../command/command.js';
import type { Driver } from '../gpu/driver/driver.js';
import type { Memory } from '../gpu/memory/memory.js';
import { padded, Workspace } from '../gpu/memory/workspace.js';
import { out } from '../native.js';
import { Attribute, type Cudnn, DATA_TYPES, Descriptor, findCudnn, noteRefusal, Type } from './cudnn.js';
import { Descriptors } from './descriptors.js';
import { ALIGNMENT_BYTES, PASSES, type Plan, plansFor } from './engines.js';

interface Planned {
  readonly call: Convolution;
  readonly descriptors: Descriptors;
  readonly others: Generator<Plan, undefined>;
  plan: Plan;
  /** Once a plan has run it is kept, since graphs may have captured it. */
  proven: boolean;
}

/** cuDNN indexes with 32 bits, and has no room for a transposed convolution's extra rows past one stride. */
function withinLimits(call: Convolution): boolean {
  const { batch, inputs, outputs, image, window, result, stride, padding, dilation } = call;
  const reach = [0, 1].map((i) => image[i] + 2 * padding[i]);
  const sizes = [
    batch * inputs * image[0] * image[1],
    batch * outputs * result[0] * result[1],
    (outputs * inputs * window[0] * window[1]) / call.groups,
  ];
  const fits = (i: number): boolean =>
    result[i] === Math.floor((reach[i] - dilation[i] * (window[i] - 1) - 1) / stride[i]) + 1;
  return Math.max(...sizes, ...reach) < 2 ** 31 && fits(0) && fits(1);
}

export class Convolutions {
  readonly #driver: Driver;
  readonly #memory: Memory;
  readonly #planned = new Map<number, Planned>();
  /** What `supports` planned, for the `define` that follows it. */
  #offered: Planned | undefined;
  #api: Cudnn | null | undefined;
  #handle = 0;
  /** By the streams that capture bodies of conditional nodes. */
  readonly #innerHandles = new Map<number, number>();

  constructor(driver: Driver, memory: Memory) {
    this.#driver = driver;
    this.#memory = memory;
  }

  /** Only planning a call tells whether an engine takes it. */
  supports(call: Convolution): boolean {
    const api = DATA_TYPES[call.dtype] !== undefined && withinLimits(call) && this.#load();
    if (!api) return false;
    const descriptors = new Descriptors(api);
    const others = plansFor(descriptors, this.#handle, call);
    const plan = others.next().value;
    if (plan) this.#offered = { call, descriptors, others, plan, proven: false };
    else descriptors.destroy();
    if (!plan) noteRefusal(`cuDNN has no engine for ${JSON.stringify(call)}`);
    return plan !== undefined;
  }

  define(id: number): void {
    this.#planned.set(id, this.#offered as Planned);
    this.#offered = undefined;
  }

  has(id: number): boolean {
    return this.#planned.has(id);
  }

  forget(id: number): void {
    this.#planned.get(id)?.descriptors.destroy();
    this.#planned.delete(id);
  }

  /** The engine's own, and room for aligned copies of arrays that are not. */
  workspaceBytes(work: Work): number {
    const copied = work.accesses.filter((range) => this.#memory.address(range) % ALIGNMENT_BYTES !== 0);
    return copied.reduce((sum, { bytes }) => sum + padded(bytes), padded(this.#of(work).plan.workspaceBytes));
  }

  /** Outside a capture. */
  run(stream: number, work: Work, workspace: Workspace): void {
    this.#prove(work, () => {
      workspace.reserve(this.workspaceBytes(work));
      this.enqueue(stream, work, workspace.address);
    });
  }

  /** An engine's first run loads code and may fail, which would end a capture. So it runs before, and its result is dropped. */
  rehearse(stream: number, work: Work): void {
    if (this.#of(work).proven) return;
    const scratch = new Workspace(this.#driver, this.#memory, stream);
    try {
      this.#prove(work, () => {
        const bytes = this.workspaceBytes(work);
        scratch.reserve(bytes + work.accesses[2].bytes);
        this.enqueue(stream, work, scratch.address, scratch.address + bytes);
      });
    } finally {
      this.#memory.give(scratch.address, stream);
    }
  }

  /** Some engines fork onto their handle's own streams, and those cannot be in two captures at once. */
  expectInner(stream: number): void {
    if (!this.#innerHandles.has(stream)) this.#innerHandles.set(stream, out((this.#api as Cudnn).create));
  }

  /** `workspace` is the address of `workspaceBytes`. With `elsewhere`, the result goes there. */
  enqueue(stream: number, work: Work, workspace: number, elsewhere?: number): void {
    const api = this.#api as Cudnn;
    const { call, plan } = this.#of(work);
    const given = work.accesses.map((range) => this.#memory.address(range));
    given[2] = elsewhere ?? given[2];
    let spare = workspace + padded(plan.workspaceBytes);
    const addresses = work.accesses.map(({ bytes }, i) => {
      if (given[i] % ALIGNMENT_BYTES === 0) return given[i];
      const copy = spare;
      spare += padded(bytes);
      if (i < 2) this.#driver.copy(copy, given[i], bytes, stream);
      return copy;
    });
    const handle = this.#innerHandles.get(stream) ?? this.#handle;
    const descriptors = new Descriptors(api);
    try {
      const pack = descriptors.make(
        Descriptor.VARIANT_PACK,
        [Attribute.VARIANT_PACK_DATA_POINTERS, Type.VOID_PTR, ...addresses],
        [Attribute.VARIANT_PACK_UNIQUE_IDS, Type.INT64, ...PASSES[call.pass].ids],
        [Attribute.VARIANT_PACK_WORKSPACE, Type.VOID_PTR, workspace],
      );
      api.setStream(handle, stream);
      api.execute(handle, plan.descriptor, pack);
    } finally {
      descriptors.destroy();
    }
    if (addresses[2] !== given[2]) this.#driver.copy(given[2], addresses[2], work.accesses[2].bytes, stream);
  }

  close(): void {
    for (const id of [...this.#planned.keys()]) this.forget(id);
    for (const handle of [this.#handle, ...this.#innerHandles.values()]) this.#api?.destroy(handle);
  }

  #of({ target }: Work): Planned {
    return this.#planned.get(target) as Planned;
  }

  #load(): Cudnn | null {
    if (this.#api === undefined) {
      try {
        this.#api = findCudnn(this.#driver.version).api;
        this.#handle = out(this.#api.create);
      } catch (error) {
        noteRefusal(error);
        this.#api = null;
      }
    }
    return this.#api;
  }

  /** A plan that fails its first run, or finds no room for its workspace, gives way to the next. */
  #prove(work: Work, attempt: () => void): void {
    const planned = this.#of(work);
    for (;;) {
      try {
        attempt();
        planned.proven = true;
        return;
      } catch (error) {
        const next = planned.proven ? undefined : planned.others.next().value;
        if (next === undefined) throw error;
        noteRefusal(error);
        planned.plan = next;
      }
    }
  }
}
