// Convolutions through cuDNN.

import { DTYPES } from '../../base/dtype.js';
import type { Work } from '../../command/command.js';
import type { Convolution } from '../../command/library-calls.js';
import { noteRefusal } from '../gpu/libraries/libraries.js';
import type { Plan } from '../gpu/libraries/library.js';
import { realignedBytes, withRealigned } from '../gpu/libraries/realigned.js';
import { padded, Workspace } from '../gpu/memory/workspace.js';
import { Descriptors } from './descriptors.js';
import { ALIGNMENT_BYTES, type Plan as Engine, PASSES, plansFor } from './engines.js';
import { execute, type Session } from './session.js';

/** cuDNN indexes with 32 bits, and has no room for a transposed convolution's extra rows past one stride. */
export function withinLimits(call: Convolution): boolean {
  const { batch, inputs, outputs, image, window, result, stride, padding, dilation } = call;
  const reach = [0, 1].map((i) => image[i] + 2 * padding[i]);
  const sizes = [
    batch * inputs * image[0] * image[1],
    batch * outputs * result[0] * result[1],
    (outputs * inputs * window[0] * window[1]) / call.groups,
  ];
  const fits = (i: number): boolean =>
    result[i] === Math.floor((reach[i] - dilation[i] * (window[i] - 1) - 1) / stride[i]) + 1;
  return DTYPES[call.dtype].cudnn !== undefined && Math.max(...sizes, ...reach) < 2 ** 31 && fits(0) && fits(1);
}

export class ConvolutionPlan implements Plan {
  readonly #session: Session;
  readonly #call: Convolution;
  readonly #others: Generator<Engine, undefined>;
  #engine: Engine;
  /** Once an engine has run it is kept, since graphs may have captured it. */
  #proven = false;

  /** Returns undefined if no engine takes the call, which only planning it can tell. */
  static of(session: Session, call: Convolution): ConvolutionPlan | undefined {
    const descriptors = new Descriptors(session.api);
    const engines = plansFor(descriptors, session.handle, call);
    const first = engines.next().value;
    if (first)
      return session.driver.resources.own(new ConvolutionPlan(session, call, first, engines), () =>
        descriptors.destroy(),
      );
    descriptors.destroy();
    noteRefusal(`cuDNN has no engine for ${JSON.stringify(call)}`);
    return undefined;
  }

  private constructor(session: Session, call: Convolution, first: Engine, others: Generator<Engine, undefined>) {
    this.#session = session;
    this.#call = call;
    this.#engine = first;
    this.#others = others;
  }

  destroy(): void {
    this.#session.driver.resources.destroy(this);
  }

  /** The engine's own workspace, plus room for aligned copies of any misaligned arrays. */
  workspaceBytes(work: Work): number {
    return padded(this.#engine.workspaceBytes) + realignedBytes(this.#session, work, ALIGNMENT_BYTES);
  }

  run(stream: number, work: Work, workspace: Workspace): void {
    this.#prove(() => {
      workspace.reserve(this.workspaceBytes(work));
      this.enqueue(stream, work, workspace.address);
    });
  }

  /**
   * An engine's first run loads code and may fail, which would invalidate a capture. So it is run once beforehand, and
   * its result is discarded.
   */
  beforeCapture(stream: number, work: Work, inner: number | undefined): void {
    const { api, driver, memory, innerHandles } = this.#session;
    // Some engines fork onto their handle's own streams, and those cannot be in two captures at once.
    if (inner !== undefined && !innerHandles.has(inner))
      innerHandles.set(inner, driver.resources.create(api.create, api.destroy));
    if (this.#proven) return;
    const scratch = new Workspace(driver, memory, stream);
    try {
      this.#prove(() => {
        const bytes = this.workspaceBytes(work);
        scratch.reserve(bytes + work.accesses[2].bytes);
        this.enqueue(stream, work, scratch.address, scratch.address + bytes);
      });
    } finally {
      memory.give(scratch.address, stream);
    }
  }

  /** If `elsewhere` is given, the result is written to that address instead. */
  enqueue(stream: number, work: Work, workspace: number, elsewhere?: number): void {
    const { descriptor, workspaceBytes } = this.#engine;
    const how = { alignment: ALIGNMENT_BYTES, spare: workspace + padded(workspaceBytes), result: elsewhere };
    withRealigned(this.#session, stream, work, how, (addresses) =>
      execute(this.#session, stream, descriptor, PASSES[this.#call.pass].ids, addresses, workspace),
    );
  }

  /**
   * Runs `attempt`. If an engine fails its first run, or its workspace cannot be allocated, the next engine is tried.
   */
  #prove(attempt: () => void): void {
    for (;;) {
      try {
        attempt();
        this.#proven = true;
        return;
      } catch (error) {
        const next = this.#proven ? undefined : this.#others.next().value;
        if (next === undefined) throw error;
        noteRefusal(error);
        this.#engine = next;
      }
    }
  }
}
