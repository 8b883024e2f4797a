// One call into the runtime: who makes it, and what most functions need of that.

import { CudaError } from '../errors.js';
import { enqueue } from '../graphs/replay.js';
import type { ProcessMemory } from '../host/process-memory.js';
import type { Origin } from '../host/stacks.js';
import type { LastError } from '../report/failures.js';
import type { Runtime } from '../runtime.js';
import { CudaEvent, Stream } from '../work/streams.js';
import type { Work } from '../work/work.js';

/** The call returns the result if that is a number, once it has resolved, and otherwise 0. It throws `CudaError` to fail. */
type Run = (call: Call, ...args: number[]) => unknown;

/**
 * `Request.args` explains the signature. A function that is marked `always` works after a kernel has failed, and in a
 * host function.
 */
export type Definition = readonly [signature: string, run: Run, when?: 'always'];

/** By name. `NAME@12` is the version 12 of a function whose parameters changed. */
export type Functions = Readonly<Record<string, Definition>>;

const LEGACY = 1;
const PER_THREAD = 2;

export class HostThread {
  readonly number: number;
  device = 0;
  captureMode = 0;
  readonly lastError: LastError = { code: 0, unseen: new Map() };
  /** Its per-thread default stream on each device. */
  readonly streams: Stream[] = [];

  constructor(number: number) {
    this.number = number;
  }
}

export class Call {
  readonly runtime: Runtime;
  readonly memory: ProcessMemory;
  readonly thread: HostThread;
  readonly origin: Origin;
  readonly version: number;
  readonly #perThread: boolean;

  /** With `perThread`, stream 0 is the thread's own, as under `--default-stream per-thread`. */
  constructor(runtime: Runtime, thread: HostThread, origin: Origin, version: number, perThread: boolean) {
    this.runtime = runtime;
    this.memory = runtime.memory;
    this.thread = thread;
    this.origin = origin;
    this.version = version;
    this.#perThread = perThread;
  }

  device(number: number): number {
    const { length } = this.runtime.devices;
    if (number >= 0 && number < length) return number;
    throw new CudaError('InvalidDevice', `there is no device ${number}, only ${length} in all`);
  }

  stream(handle: number): Stream {
    const { streams, handles } = this.runtime;
    const { device, number, streams: own } = this.thread;
    if (handle > PER_THREAD) return handles.get(Stream, handle);
    if (handle === LEGACY || (handle === 0 && !this.#perThread)) return streams.legacy(device);
    own[device] ??= streams.create('blocking', device, `thread ${number}${device > 0 ? `:${device}` : ''}`);
    return own[device];
  }

  event(handle: number): CudaEvent {
    return this.runtime.handles.get(CudaEvent, handle);
  }

  /** Writes the object's handle to an output parameter. */
  give(address: number, object: object): void {
    this.memory.setWord(address, this.runtime.handles.of(object));
  }

  /** Captures the work or enqueues it. The call returns when the result resolves. */
  submit(stream: Stream, work: Work): Promise<void> | undefined {
    const { captures, scheduler } = this.runtime;
    if (captures.store(stream, work, this.origin)) return undefined;
    enqueue(this.runtime, stream, work, this.origin);
    return scheduler.room();
  }
}

/** For a hint that changes nothing on the CPU. */
export const ignore = (): void => {};
