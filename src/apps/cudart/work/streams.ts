// Streams and events, and the waits that CUDA puts between their tasks.

import type { Capture } from '../graphs/capture.js';
import type { GraphNode } from '../graphs/graph.js';
import type { Origin } from '../host/stacks.js';
import type { OrderLog } from '../report/order-log.js';
import type { Scheduler } from './scheduler.js';
import type { Job, Task } from './task.js';

export type StreamKind = 'legacy' | 'blocking' | 'nonblocking';

export class Stream {
  /** As the checker and its findings know it. */
  readonly name: string;
  readonly id: number;
  readonly kind: StreamKind;
  readonly device: number;
  priority = 0;
  readonly attributes = new Map<number, Uint8Array>();
  last: Task | undefined;
  capture: Capture | undefined;
  /** Hidden streams, for the parallel branches of the graphs that it launches. */
  readonly branches: Stream[] = [];

  constructor(id: number, name: string, kind: StreamKind, device: number) {
    this.id = id;
    this.name = name;
    this.kind = kind;
    this.device = device;
  }
}

/** A place on a stream that others can wait for. `event` is the checker's name for it. */
export interface Mark {
  readonly task: Task;
  readonly event: string;
}

export class CudaEvent {
  readonly timed: boolean;
  /** Its latest record, which is one or the other. */
  mark: Mark | undefined;
  captured: { readonly capture: Capture; readonly nodes: readonly GraphNode[] } | undefined;

  constructor(timed: boolean) {
    this.timed = timed;
  }
}

interface DeviceStreams {
  readonly legacy: Stream;
  /** Blocking streams with work that the legacy stream does not follow yet. */
  readonly aheadOfLegacy: Set<Stream>;
  readonly unsynced: Set<Stream>;
}

const lastOf = (streams: Iterable<Stream>): Task[] => [...streams].flatMap(({ last }) => last ?? []);

export class Streams {
  readonly #scheduler: Scheduler;
  readonly #log: OrderLog;
  readonly #devices: DeviceStreams[];
  #ids = 0;
  #created = 0;
  #marks = 0;

  constructor(devices: number, scheduler: Scheduler, log: OrderLog) {
    this.#scheduler = scheduler;
    this.#log = log;
    this.#devices = Array.from({ length: devices }, (_, device) => ({
      legacy: new Stream(++this.#ids, device === 0 ? 'default' : `default:${device}`, 'legacy', device),
      aheadOfLegacy: new Set(),
      unsynced: new Set(),
    }));
  }

  legacy(device: number): Stream {
    return this.#devices[device].legacy;
  }

  /** Streams with no name of their own are numbered from 1, as they are created. */
  create(kind: 'blocking' | 'nonblocking', device: number, name = String(++this.#created)): Stream {
    this.#log.declareStream(name, { kind, device });
    return new Stream(++this.#ids, name, kind, device);
  }

  /** Branch 0 is the stream itself. */
  branch(stream: Stream, index: number): Stream {
    if (index === 0) return stream;
    stream.branches[index] ??= this.create('nonblocking', stream.device, `${stream.name}, branch ${index}`);
    return stream.branches[index];
  }

  /** The caller logs the op. */
  add(stream: Stream, makeJob?: (task: Task) => Job, after?: Task): Task {
    const explicit = lastOf([stream]);
    if (after) explicit.push(after);
    stream.last = this.#scheduler.add(explicit, this.#implicit(stream), makeJob);
    const { aheadOfLegacy, unsynced } = this.#devices[stream.device];
    unsynced.add(stream);
    if (stream.kind === 'blocking') aheadOfLegacy.add(stream);
    else if (stream.kind === 'legacy') aheadOfLegacy.clear();
    return stream.last;
  }

  mark(stream: Stream, origin: Origin): Mark {
    const event = String(this.#marks++);
    this.#log.op(origin, { op: 'record', stream: stream.name, event });
    return { task: this.add(stream), event };
  }

  follow(stream: Stream, { task, event }: Mark, origin: Origin): void {
    this.#log.op(origin, { op: 'wait', stream: stream.name, event });
    this.add(stream, undefined, task);
  }

  /** Nothing later will wait for the mark. */
  forget(mark: Mark | undefined): void {
    if (mark) this.#log.forgetEvent(mark.event);
  }

  /** Makes later work on `second` follow what is on `first` now. */
  order(first: Stream, second: Stream, origin: Origin): void {
    const mark = this.mark(first, origin);
    this.follow(second, mark, origin);
    this.forget(mark);
  }

  record(stream: Stream, event: CudaEvent, origin: Origin): void {
    this.forget(event.mark);
    event.mark = this.mark(stream, origin);
    event.captured = undefined;
  }

  /** What new work on the stream would follow. */
  frontier(stream: Stream): Task[] {
    return [...lastOf([stream]), ...this.#implicit(stream)];
  }

  deviceFrontier(device: number): Task[] {
    return lastOf(this.#devices[device].unsynced);
  }

  async synchronize(stream: Stream, origin: Origin): Promise<void> {
    this.#log.op(origin, { op: 'sync', stream: stream.name });
    await this.waitFor([this.add(stream)]);
  }

  async synchronizeMark({ task, event }: Mark, origin: Origin): Promise<void> {
    this.#log.op(origin, { op: 'sync', event });
    await this.waitFor([task]);
  }

  async synchronizeDevice(device: number, origin: Origin): Promise<void> {
    this.#log.op(origin, { op: 'sync', device });
    const tasks = this.deviceFrontier(device);
    await this.waitFor(tasks);
    const { unsynced } = this.#devices[device];
    const waited = new Set<Task | undefined>(tasks);
    for (const stream of unsynced) if (waited.has(stream.last)) unsynced.delete(stream);
  }

  /** An explicit wait by the host. */
  async waitFor(tasks: readonly Task[]): Promise<void> {
    await this.#scheduler.finish(tasks);
    for (const task of tasks) task.markWaited();
  }

  #implicit({ kind, device }: Stream): Task[] {
    const { legacy, aheadOfLegacy } = this.#devices[device];
    return kind === 'nonblocking' ? [] : lastOf(kind === 'legacy' ? aheadOfLegacy : [legacy]);
  }
}
