// Runs attention and its gradient through cuDNN's fused kernels.

import type { Work } from '../../../command/command.js';
import type { Attention } from '../../../command/library-calls.js';
import type { Plan } from '../../gpu/libraries/library.js';
import { padded } from '../../gpu/memory/workspace.js';
import { Struct } from '../../native.js';
import { Attribute, Data, Descriptor, loadRuntimeNeeds, Type } from '../cudnn.js';
import { Descriptors } from '../descriptors.js';
import { execute, type Session } from '../session.js';
import { PlanCompiler } from './compiler.js';
import { suitsRelease } from './limits.js';
import { ALIGNMENT_BYTES } from './operations.js';
import { operationsOf } from './passes.js';

class AttentionPlan implements Plan {
  readonly #session: Session;
  readonly #descriptor: number;
  readonly #ids: number[] = [];
  /** For each id, its tensor's address in one run. */
  readonly #addresses: ((work: Work, workspace: number) => number)[] = [];
  readonly #fills: { readonly offset: number; readonly value: number; readonly count: number }[] = [];
  readonly #workspaceBytes: number;

  constructor(session: Session, call: Attention, descriptors: Descriptors, compiled: Uint8Array) {
    this.#session = session;
    this.#descriptor = descriptors.make(
      Descriptor.EXECUTION_PLAN,
      [Attribute.EXECUTION_PLAN_JSON_REPRESENTATION, Type.CHAR, compiled],
      [Attribute.EXECUTION_PLAN_HANDLE, Type.HANDLE, session.handle],
    );
    let bytes = padded(descriptors.integer(this.#descriptor, Attribute.EXECUTION_PLAN_WORKSPACE_SIZE));
    for (const [i, { type, place }] of operationsOf(call, session.api.release).tensors.entries()) {
      if (place === undefined) continue;
      this.#ids.push(i + 1);
      if ('access' in place) {
        this.#addresses.push(({ accesses }) => session.memory.address(accesses[place.access]));
      } else if ('value' in place) {
        const number = new Struct(ALIGNMENT_BYTES);
        new (type === Data.INT32 ? Int32Array : Float32Array)(number.words.buffer as ArrayBuffer)[0] = place.value;
        this.#addresses.push(() => number.address);
      } else {
        const offset = bytes;
        bytes += padded(place.scratchBytes);
        if (place.fill !== undefined) this.#fills.push({ offset, value: place.fill, count: call.rows });
        this.#addresses.push((_, workspace) => workspace + offset);
      }
    }
    this.#workspaceBytes = bytes;
  }

  workspaceBytes(): number {
    return this.#workspaceBytes;
  }

  enqueue(stream: number, work: Work, workspace: number): void {
    for (const { offset, value, count } of this.#fills)
      this.#session.driver.fill32(workspace + offset, value, count, stream);
    const addresses = this.#addresses.map((addressIn) => addressIn(work, workspace));
    execute(this.#session, stream, this.#descriptor, this.#ids, addresses, workspace);
  }

  destroy(): void {
    this.#session.driver.resources.destroy(this);
  }
}

export class AttentionPlanner {
  readonly #session: Session;
  #compiler: PlanCompiler | undefined;

  constructor(session: Session) {
    this.#session = session;
  }

  plan(call: Attention): Promise<Plan | undefined> | undefined {
    const { api, info } = this.#session;
    if (!suitsRelease(call, api.release, info.arch ?? 0)) return undefined;
    this.#compiler ??= this.#startCompiler();
    const compiler = this.#compiler;
    return compiler.compile(call).then((compiled) => (compiler.stopped ? undefined : this.#load(call, compiled)));
  }

  #load(call: Attention, compiled: Uint8Array): Plan {
    const { api, driver } = this.#session;
    const descriptors = new Descriptors(api);
    try {
      const plan = new AttentionPlan(this.#session, call, descriptors, compiled);
      return driver.resources.own(plan, () => descriptors.destroy());
    } catch (error) {
      descriptors.destroy();
      throw error;
    }
  }

  #startCompiler(): PlanCompiler {
    const { api, driver, handle } = this.#session;
    loadRuntimeNeeds(api);
    const descriptors = new Descriptors(api);
    try {
      const device = descriptors.make(Descriptor.DEVICEPROP, [Attribute.DEVICEPROP_HANDLE, Type.HANDLE, handle]);
      const card = descriptors.text(device, Attribute.DEVICEPROP_JSON_REPRESENTATION);
      const compiler = new PlanCompiler({ card, driverVersion: driver.version }, api.release);
      return driver.resources.own(compiler, () => compiler.stop());
    } finally {
      descriptors.destroy();
    }
  }
}
