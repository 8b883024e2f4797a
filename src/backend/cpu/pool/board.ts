// The shared memory on which the device thread posts one job at a time, and from which threads take its chunks.

import type { MessagePort } from 'node:worker_threads';
import type { Exports, WasmMemory, WasmModule } from '../wasm/engine.js';

/** Each thread has this much of the heap to itself. Nothing in it lasts from one chunk to the next. */
export const SCRATCH_BYTES = 1 << 20;

/** Readies a job on one thread, and gives the function that does a chunk of it. */
export type Routine = (kernels: Exports, args: ArrayLike<number>, scratch: number) => (chunk: number) => void;
export type Routines = Readonly<Record<string, Routine>>;

/** A program as it is sent to the workers. They number programs in the order that they come. */
export interface Shipment {
  readonly module: WasmModule;
  readonly routine: string;
}

export interface WorkerData {
  readonly board: SharedArrayBuffer;
  readonly heap: WasmMemory;
  readonly shipments: MessagePort;
  /** From one: the device thread is zero. */
  readonly thread: number;
  readonly scratch: number;
}

/** Words that different threads write are a cache line apart. */
const LINE = 16;
const [UNCLAIMED, UNFINISHED, SERIAL] = [0, LINE, 2 * LINE];
const [PROGRAM, END, FAILED, MESSAGE_LENGTH] = [SERIAL + 1, SERIAL + 2, SERIAL + 3, SERIAL + 4];
const ACTIVE = 3 * LINE;
/** In place of the count of unclaimed chunks. */
const CLOSED = -1;
const MOST_ARGS = 128;
const MESSAGE_BYTES = 512;

/** A job stays up until its last chunk is finished, so a thread claims a chunk first, and then reads whose it is. */
export class Board {
  readonly buffer: SharedArrayBuffer;
  readonly args: Float64Array;
  readonly #message: Buffer;
  readonly #words: Int32Array;

  static create(threads: number): Board {
    return new Board(new SharedArrayBuffer(8 * MOST_ARGS + MESSAGE_BYTES + 4 * (ACTIVE + threads * LINE)));
  }

  constructor(buffer: SharedArrayBuffer) {
    this.buffer = buffer;
    this.args = new Float64Array(buffer, 0, MOST_ARGS);
    this.#message = Buffer.from(buffer, 8 * MOST_ARGS, MESSAGE_BYTES);
    this.#words = new Int32Array(buffer, 8 * MOST_ARGS + MESSAGE_BYTES);
  }

  /** Differs from one job to the next. */
  get serial(): number {
    return this.#words[SERIAL];
  }

  get program(): number {
    return this.#words[PROGRAM];
  }

  get closed(): boolean {
    return Atomics.load(this.#words, UNCLAIMED) === CLOSED;
  }

  get finished(): boolean {
    return Atomics.load(this.#words, UNFINISHED) === 0;
  }

  /** The first failure, once the job has finished. */
  get failure(): string | undefined {
    return this.#words[FAILED] === 0 ? undefined : this.#message.toString('utf8', 0, this.#words[MESSAGE_LENGTH]);
  }

  /** Offers the chunks from `first` up to `end`. */
  post(program: number, args: readonly number[], first: number, end: number): void {
    const chunks = end - first;
    const words = this.#words;
    this.args.set(args);
    words[SERIAL]++;
    words[PROGRAM] = program;
    words[END] = end;
    words[FAILED] = 0;
    Atomics.store(words, UNFINISHED, chunks);
    Atomics.store(words, UNCLAIMED, chunks);
    Atomics.notify(words, UNCLAIMED, chunks - 1);
  }

  /** The next chunk, or -1 if all are taken. */
  claim(): number {
    for (let left = Atomics.load(this.#words, UNCLAIMED); left > 0; ) {
      const seen = Atomics.compareExchange(this.#words, UNCLAIMED, left, left - 1);
      if (seen === left) return this.#words[END] - left;
      left = seen;
    }
    return -1;
  }

  finish(): void {
    if (Atomics.sub(this.#words, UNFINISHED, 1) === 1) Atomics.notify(this.#words, UNFINISHED);
  }

  /** Notes why the job failed, and drops the chunks that no thread has taken. */
  fail(message: string): void {
    if (Atomics.exchange(this.#words, FAILED, 1) === 0) this.#words[MESSAGE_LENGTH] = this.#message.write(message);
    while (this.claim() >= 0) this.finish();
  }

  close(): void {
    Atomics.store(this.#words, UNCLAIMED, CLOSED);
    Atomics.notify(this.#words, UNCLAIMED);
  }

  /** A worker is active from before it claims a chunk until it has finished it. */
  setActive(thread: number, active: boolean): void {
    Atomics.store(this.#words, ACTIVE + thread * LINE, Number(active));
  }

  isActive(thread: number): boolean {
    return Atomics.load(this.#words, ACTIVE + thread * LINE) === 1;
  }

  /** Returns when there may be a chunk to claim, or the board has closed. */
  awaitChunks(spinMs: number): void {
    const until = performance.now() + spinMs;
    while (performance.now() < until) if (Atomics.load(this.#words, UNCLAIMED) !== 0) return;
    Atomics.wait(this.#words, UNCLAIMED, 0);
  }

  /** Returns when the job has finished, or after about both times. */
  awaitFinish(spinMs: number, sleepMs: number): void {
    const until = performance.now() + spinMs;
    while (!this.finished && performance.now() < until);
    const left = Atomics.load(this.#words, UNFINISHED);
    if (left !== 0) Atomics.wait(this.#words, UNFINISHED, left, sleepMs);
  }
}
