// The shared memory on which the device thread posts one job at a time, and from which threads take its chunks.

import type { MessagePort } from 'node:worker_threads';
import type { Program as Kernel } from '../../../kernel/ir.js';
import type { Exports, WasmMemory, WasmModule } from '../wasm/engine.js';

/** Each thread has this much of the heap to itself. Nothing in it lasts from one chunk to the next. */
export const SCRATCH_BYTES = 1 << 20;

/**
 * A few numbers that a chunk reports, such as the details of a fault. A job's finding is that of the earliest chunk
 * that has one.
 */
export type Finding = readonly number[];
// biome-ignore lint/suspicious/noConfusingVoidType: most routines never return anything.
export type RunChunk = (chunk: number) => Finding | void;

/** What a routine needs to run a kernel that is JavaScript. */
export interface Script {
  readonly heap: WasmMemory;
  readonly kernel?: Kernel;
}

/** Readies a job on one thread, and gives the function that does a chunk of it. */
export type Routine = (kernels: Exports, args: ArrayLike<number>, scratch: number, script: Script) => RunChunk;
export type Routines = Readonly<Record<string, Routine>>;

/** A program as it is sent to the workers. Sending its id alone, later, unloads it. */
export interface ProgramMessage {
  readonly id: number;
  readonly routine: string;
  readonly module?: WasmModule;
  readonly kernel?: Kernel;
}

export interface WorkerData {
  readonly board: SharedArrayBuffer;
  readonly heap: WasmMemory;
  readonly messages: MessagePort;
  /** Workers are numbered from 1. The device thread is 0. */
  readonly thread: number;
  readonly threads: number;
  readonly scratch: number;
}

/** Words that different threads write are a cache line apart. */
const LINE = 16;
const [UNCLAIMED, UNFINISHED, SERIAL] = [0, LINE, 2 * LINE];
const [PROGRAM, END, FAILED, MESSAGE_LENGTH] = [SERIAL + 1, SERIAL + 2, SERIAL + 3, SERIAL + 4];
const ACTIVE = 3 * LINE;
/** Stored in place of the count of unclaimed chunks when the pool closes. */
const CLOSED = -1;
/** Enough for a kernel with all the parameters that it may have. */
const MOST_ARGS = 640;
const MESSAGE_BYTES = 512;
/** Each thread's finding is its job's serial, its chunk, its length, and then the numbers. */
const FINDING_LENGTH = 16;
const WORDS_AT = 8 * MOST_ARGS + MESSAGE_BYTES;
const findingsAt = (threads: number): number => WORDS_AT + 4 * (ACTIVE + threads * LINE);

/**
 * A job stays posted until its last chunk has finished, so a thread first claims a chunk, and only then reads which job
 * it belongs to.
 */
export class Board {
  readonly buffer: SharedArrayBuffer;
  readonly args: Float64Array;
  readonly #message: Buffer;
  readonly #words: Int32Array;
  readonly #findings: Float64Array;

  static create(threads: number): Board {
    return new Board(new SharedArrayBuffer(findingsAt(threads) + 8 * FINDING_LENGTH * threads), threads);
  }

  constructor(buffer: SharedArrayBuffer, threads: number) {
    this.buffer = buffer;
    this.args = new Float64Array(buffer, 0, MOST_ARGS);
    this.#message = Buffer.from(buffer, 8 * MOST_ARGS, MESSAGE_BYTES);
    this.#words = new Int32Array(buffer, WORDS_AT);
    this.#findings = new Float64Array(buffer, findingsAt(threads));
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

  /** Once the job has finished. */
  get finding(): Finding | undefined {
    const all = this.#findings;
    let best = -1;
    for (let at = 0; at < all.length; at += FINDING_LENGTH) {
      if (all[at] === this.serial && (best < 0 || all[at + 1] < all[best + 1])) best = at;
    }
    return best < 0 ? undefined : [...all.subarray(best + 3, best + 3 + all[best + 2])];
  }

  /** Chunks are claimed in order, so a thread's first finding is its earliest. */
  report(thread: number, chunk: number, finding: Finding): void {
    const at = thread * FINDING_LENGTH;
    if (this.#findings[at] !== this.serial) this.#findings.set([this.serial, chunk, finding.length, ...finding], at);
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

  /** Returns when the job has finished, or after spinning for `spinMs` and then sleeping for `sleepMs`. */
  awaitFinish(spinMs: number, sleepMs: number): void {
    const until = performance.now() + spinMs;
    while (!this.finished && performance.now() < until);
    const left = Atomics.load(this.#words, UNFINISHED);
    if (left !== 0) Atomics.wait(this.#words, UNFINISHED, left, sleepMs);
  }
}
