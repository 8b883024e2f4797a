// Submits commands under the profiler, inside NVTX ranges, or both.

import { writeSync } from 'node:fs';
import { messageOf } from '../../../base/errors.js';
import type { Packet } from '../../../command/command.js';
import type { Settings } from '../../../command/protocol.js';
import type { Backend } from '../../backend.js';
import { findNvtx, NVTX, type Nvtx } from '../../nvtx.js';
import type { Blocks } from '../blocks.js';
import type { Catalog } from '../catalog.js';
import type { ScheduledStream } from '../scheduled-stream.js';
import { Labels } from './labels.js';
import { Recorder } from './recorder.js';

/** The program still runs under Nsight without NVTX, so a missing library gets only a one-line warning. */
function loadNvtx(): Nvtx | undefined {
  try {
    return findNvtx().api;
  } catch (error) {
    writeSync(2, `freshet: ${messageOf(error)}, so there will be no ranges. To install: ${NVTX.install}\n`);
    return undefined;
  }
}

export class Instruments {
  readonly recorder: Recorder | undefined;
  readonly #backend: Backend;
  readonly #labels: Labels;
  readonly #nvtx: Nvtx | undefined;

  constructor(backend: Backend, catalog: Catalog, blocks: Blocks, { profile, nvtx }: Settings) {
    catalog.definitions = new Map();
    this.#backend = backend;
    this.#labels = new Labels(blocks, catalog.definitions);
    this.#nvtx = nvtx ? loadNvtx() : undefined;
    const recorder = profile && new Recorder(backend, catalog, this.#labels, profile);
    if (recorder) blocks.onChange = (usedBytes) => recorder.memory(usedBytes);
    this.recorder = recorder;
  }

  /** Like the back end's `submit`, for the command at the front of the queue or for one segment of it. */
  submit(stream: ScheduledStream, packet: Packet): void {
    const label = this.#labels.of(packet);
    const submit = (): void => this.#backend.submit(stream.native, packet, stream.submitted + 1);
    const ranged = label && this.#nvtx ? (): void => this.#nvtx?.range(label.name, submit) : submit;
    if (label && this.recorder) this.recorder.time(stream, label, packet, ranged);
    else ranged();
  }
}
