// Shares chunks of work among devices by their measured speed, with work stealing, and retries a failed chunk on
// another device.

import { type Device, DeviceFault, DeviceLost, type Stream, scope, type Tensor } from '../index.js';
import { checkWhole } from './arguments.js';

export interface Chunk {
  readonly index: number;
  /** Its items are those from `start` up to `end`. */
  readonly start: number;
  readonly end: number;
}

export interface Job {
  readonly items: number;
  /** The items in a chunk. By default each device gets about 16 chunks. */
  readonly chunkItems?: number;
  /**
   * Enqueues a chunk on this stream, and returns its result. It may be called again for the same chunk, with another
   * device's stream.
   */
  work(chunk: Chunk, stream: Stream): Tensor;
  /** Gets each chunk's result once, as soon as it is known to be free of faults. The result is freed afterwards. */
  merge(chunk: Chunk, result: Tensor): void;
  readonly signal?: AbortSignal;
}

export interface Report {
  /** The items that each device did. */
  readonly items: readonly number[];
  readonly stolenChunks: number;
  /** What went wrong with the chunks that had to be done again. */
  readonly failures: readonly { readonly chunk: Chunk; readonly device: Device; readonly error: unknown }[];
}

interface Task extends Chunk {
  readonly failedOn: Set<Worker>;
}

interface Worker {
  readonly device: Device;
  readonly stream: Stream;
  readonly queue: Task[];
  readonly running: Set<Task>;
  /** When it began the oldest chunk that it is running. */
  since: number;
  items: number;
  /** Failures in a row. */
  strikes: number;
}

const CHUNKS_EACH = 16;
const MOST_CHUNKS = 4096;
/**
 * One chunk runs while the next is queued behind it, so a device does not idle while the host learns that the first has
 * finished.
 */
const IN_FLIGHT = 2;
const MOST_STRIKES = 3;
/** The weight of the newest chunk in the moving average of a device's speed. */
const NEWEST = 0.5;

const itemsIn = (tasks: Iterable<Task>): number => [...tasks].reduce((sum, { start, end }) => sum + end - start, 0);

/** Gives the error in place of the result, if a device has been lost. */
export function unlessLost<T>(make: () => T): T | DeviceLost {
  try {
    return make();
  } catch (error) {
    if (error instanceof DeviceLost) return error;
    throw error;
  }
}

class Run {
  stolenChunks = 0;
  readonly failures: Report['failures'][number][] = [];
  readonly workers: Worker[];
  readonly #job: Job;
  readonly #speeds: Map<Device, number>;
  readonly #settling = new Set<Promise<void>>();
  #fatal: { error: unknown } | undefined;

  constructor(devices: readonly Device[], speeds: Map<Device, number>, job: Job, chunkItems: number) {
    this.#job = job;
    this.#speeds = speeds;
    const streams = devices.map((device) => unlessLost(() => device.stream()));
    this.workers = streams.flatMap((stream) =>
      stream instanceof DeviceLost
        ? []
        : [{ device: stream.device, stream, queue: [], running: new Set<Task>(), since: 0, items: 0, strikes: 0 }],
    );
    if (this.workers.length === 0) throw streams[0];
    const count = Math.ceil(job.items / chunkItems);
    const total = this.workers.reduce((sum, worker) => sum + this.#speed(worker), 0);
    let [index, share] = [0, 0];
    for (const worker of this.workers) {
      share += this.#speed(worker) / total;
      for (; index < Math.round(share * count); index++) {
        worker.queue.push({
          index,
          start: index * chunkItems,
          end: Math.min(job.items, (index + 1) * chunkItems),
          failedOn: new Set(),
        });
      }
    }
  }

  /** Waits for the chunks in flight even after a failure, so that none of their faults is left unseen. */
  async finish(): Promise<void> {
    for (this.#feed(); this.#settling.size > 0; this.#feed()) await Promise.race(this.#settling);
    for (const { stream } of this.workers) stream.free();
    if (this.#fatal) throw this.#fatal.error;
  }

  /** Items a millisecond. A device that has not been measured counts as the mean of those that have. */
  #speed({ device }: Worker): number {
    const known = [...this.#speeds.values()];
    return this.#speeds.get(device) ?? (known.length > 0 ? known.reduce((a, b) => a + b) / known.length : 1);
  }

  /**
   * The time until the device has finished its running chunks and `more` items. An overdue device is assumed to be that
   * much slower.
   */
  #wait(worker: Worker, more: number): number {
    const [oldest] = worker.running;
    const spent = oldest ? performance.now() - worker.since : 0;
    const speed = oldest ? Math.min(this.#speed(worker), itemsIn([oldest]) / spent) : this.#speed(worker);
    return Math.max(0, itemsIn(worker.running) / speed - spent) + more / speed;
  }

  #feed(): void {
    if (this.#job.signal?.aborted) this.#fatal ??= { error: this.#job.signal.reason };
    for (let depth = 1; depth <= IN_FLIGHT; depth++) {
      for (const worker of this.workers) {
        const task =
          !this.#fatal && worker.strikes < MOST_STRIKES && worker.running.size < depth ? this.#next(worker) : undefined;
        if (task) this.#start(worker, task);
      }
    }
  }

  #next(worker: Worker): Task | undefined {
    const [own] = worker.queue;
    if (own) {
      // A chunk that is enqueued can no longer be stolen, so a busy device keeps back one that another would finish sooner.
      const sooner = (other: Worker): boolean =>
        other !== worker &&
        other.strikes < MOST_STRIKES &&
        !own.failedOn.has(other) &&
        this.#wait(other, itemsIn([...other.queue, ...worker.queue])) < this.#wait(worker, itemsIn([own]));
      return worker.running.size > 0 && this.workers.some(sooner) ? undefined : worker.queue.shift();
    }
    const backlog = (victim: Worker): number => this.#wait(victim, itemsIn(victim.queue));
    const [victim] = this.workers
      .filter(({ queue }) => queue.at(-1)?.failedOn.has(worker) === false)
      .sort((a, b) => backlog(b) - backlog(a));
    if (victim === undefined || this.#wait(worker, itemsIn(victim.queue.slice(-1))) > backlog(victim)) return undefined;
    this.stolenChunks++;
    return victim.queue.pop();
  }

  #start(worker: Worker, task: Task): void {
    if (worker.running.size === 0) worker.since = performance.now();
    worker.running.add(task);
    const settling = this.#attempt(worker, task)
      .catch((error: unknown) => {
        this.#fatal ??= { error };
      })
      .finally(() => this.#settling.delete(settling));
    this.#settling.add(settling);
  }

  async #attempt(worker: Worker, task: Task): Promise<void> {
    const { stream, device } = worker;
    const chunk = { index: task.index, start: task.start, end: task.end };
    let result: Tensor | undefined;
    try {
      result = scope(() => {
        const made = this.#job.work(chunk, stream);
        if (made?.device !== device)
          throw new TypeError("A job's work must return a tensor on the device of the stream that it is given.");
        return made.contiguous ? made.on(stream) : made.on(stream).copy();
      });
      await checkForFaults(result);
    } catch (error) {
      result?.free();
      worker.running.delete(task);
      worker.since = performance.now();
      if (!(error instanceof DeviceFault || error instanceof DeviceLost)) throw error;
      this.failures.push({ chunk, device, error });
      return this.#reassign(worker, task, error);
    }
    const now = performance.now();
    const speed = itemsIn([task]) / Math.max(now - worker.since, 1e-3);
    // Times are averaged, not speeds, since two results that arrive together make one look instant.
    this.#speeds.set(device, 1 / (NEWEST / speed + (1 - NEWEST) / (this.#speeds.get(device) ?? speed)));
    worker.running.delete(task);
    Object.assign(worker, { since: now, strikes: 0, items: worker.items + itemsIn([task]) });

    try {
      this.#job.merge(chunk, result);
    } finally {
      result.free();
    }
  }

  /** A device that keeps failing gives up all its chunks. */
  #reassign(worker: Worker, task: Task, error: unknown): void {
    task.failedOn.add(worker);
    worker.strikes = error instanceof DeviceLost ? MOST_STRIKES : worker.strikes + 1;
    for (const orphan of [task, ...(worker.strikes >= MOST_STRIKES ? worker.queue.splice(0) : [])]) {
      const able = this.workers.filter((other) => other.strikes < MOST_STRIKES && !orphan.failedOn.has(other));
      const [best] = able.sort((a, b) => this.#wait(a, itemsIn(a.queue)) - this.#wait(b, itemsIn(b.queue)));
      if (best === undefined) throw error;
      best.queue.unshift(orphan);
    }
  }
}

/** Rejects if any of the tensor depends on a fault. A stream of its own keeps the check from holding up the next chunk. */
async function checkForFaults(tensor: Tensor): Promise<void> {
  const stream = tensor.device.stream();
  try {
    await stream.callback(() => {}, { reads: [tensor] });
  } finally {
    stream.free();
  }
}

/** It remembers each device's speed, so keep one for each kind of job. */
export class Balancer {
  readonly devices: readonly Device[];
  readonly #speeds = new Map<Device, number>();

  constructor(devices: readonly Device[]) {
    if (
      !Array.isArray(devices) ||
      devices.length === 0 ||
      !devices.every((device) => device?.main) ||
      new Set(devices).size < devices.length
    ) {
      throw new TypeError('A balancer takes an array of one or more different open devices.');
    }
    this.devices = [...devices];
  }

  /** Resolves when every chunk has been merged. It rejects if one has failed on every device that is left. */
  async run(job: Job): Promise<Report> {
    if (typeof job?.work !== 'function' || typeof job.merge !== 'function')
      throw new TypeError('A job has items, and the functions work and merge.');
    const items = checkWhole('items', job.items, 0, Number.MAX_SAFE_INTEGER);
    const usual = Math.max(1, Math.ceil(items / (CHUNKS_EACH * this.devices.length)));
    const chunkItems = checkWhole(
      'chunkItems',
      job.chunkItems ?? usual,
      Math.max(1, Math.ceil(items / MOST_CHUNKS)),
      Number.MAX_SAFE_INTEGER,
    );
    const run = new Run(this.devices, this.#speeds, job, chunkItems);
    await run.finish();
    const done = this.devices.map((device) => run.workers.find((worker) => worker.device === device)?.items ?? 0);
    return { items: done, stolenChunks: run.stolenChunks, failures: run.failures };
  }
}
