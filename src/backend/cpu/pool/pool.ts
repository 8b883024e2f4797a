// Runs jobs in chunks, on the device thread and on workers that share its heap.

import { MessageChannel, type MessagePort, Worker } from 'node:worker_threads';
import { messageOf } from '../../../base/errors.js';
import type { Program as Kernel } from '../../../kernel/ir.js';
import type { Heap } from '../heap.js';
import { compileModule, type Exports, instantiate } from '../wasm/engine.js';
import {
  Board,
  type Finding,
  type ProgramMessage,
  type Routines,
  type RunChunk,
  SCRATCH_BYTES,
  type WorkerData,
} from './board.js';

/** A module or a kernel, and the routine that calls it. */
export interface Program {
  readonly message: ProgramMessage;
  readonly kernels: Exports;
}

/** Its chunks may run in any order, on any threads. */
export interface Job {
  readonly program: Program;
  readonly args: readonly number[];
  readonly chunks: number;
  /** About how long it would take one thread. */
  readonly costUs: number;
}

/** Starting workers takes milliseconds, so it waits until this much work could have been shared. */
const START_AFTER_US = 10_000;
const SLICE_MS = 0.5;
const SPIN_MS = 0.1;

export class Pool {
  readonly threads: number;
  readonly #heap: Heap;
  readonly #routines: Routines;
  readonly #entry: URL;
  readonly #scratch: number;
  readonly #board: Board;
  readonly #messages = new Map<number, ProgramMessage>();
  /** Those that are alive, by their thread number. */
  readonly #workers = new Map<number, { readonly worker: Worker; readonly port: MessagePort }>();
  #loaded = 0;
  #sharableUs = 0;
  #posted = false;
  /** Why a worker ended. It is cleared once one job has failed with it. */
  #loss: string | undefined;

  /** `entry` is a script that serves the same routines. Scratch is set aside now, so that a full heap stops no job. */
  constructor(heap: Heap, threads: number, routines: Routines, entry: URL) {
    const scratch = heap.allocate(threads * SCRATCH_BYTES);
    if (scratch === undefined) throw new Error(`there is no memory for ${threads} threads`);
    this.threads = threads;
    this.#heap = heap;
    this.#routines = routines;
    this.#entry = entry;
    this.#scratch = scratch;
    this.#board = Board.create(threads);
  }

  get workers(): number {
    return this.#workers.size;
  }

  /** `code` is a module's bytes, or a kernel that each thread prints as JavaScript. */
  load(code: Uint8Array | Kernel, routine: string): Program {
    const id = this.#loaded++;
    const message: ProgramMessage =
      code instanceof Uint8Array ? { id, routine, module: compileModule(code) } : { id, routine, kernel: code };
    this.#messages.set(id, message);
    for (const { port } of this.#workers.values()) port.postMessage(message);
    return { message, kernels: message.module ? instantiate(message.module, this.#heap.memory) : {} };
  }

  /** No job may still have the program. */
  unload({ message: { id } }: Program): void {
    this.#messages.delete(id);
    for (const { port } of this.#workers.values()) port.postMessage(id);
  }

  /** Pauses between slices. When it returns or throws, no thread is still at work on the job. */
  *run(job: Job): Generator<void, Finding | undefined> {
    const { program, args, chunks, costUs } = job;
    const { routine, kernel } = program.message;
    const runChunk = this.#routines[routine](program.kernels, args, this.#scratch, { heap: this.#heap.memory, kernel });
    if (chunks === 1) return runChunk(0) || undefined;
    const starts = this.#sharableUs < START_AFTER_US && this.#sharableUs + costUs >= START_AFTER_US;
    this.#sharableUs += costUs;
    if (starts) for (let thread = 1; thread < this.threads; thread++) this.#start(thread);
    // Another stream's job may be using the workers. This job then runs on the device thread alone, and shares its
    // remaining chunks once they are free.
    let pauseAt = performance.now() + SLICE_MS;
    let finding: Finding | undefined;
    for (let first = 0; first < chunks; first++) {
      if (!this.#posted) {
        this.#reportLoss();
        if (this.#workers.size > 0) {
          const later = yield* this.#share(job, first, runChunk);
          return finding ?? later;
        }
      }
      const found = runChunk(first);
      if (found) finding ??= found;
      if (performance.now() < pauseAt) continue;
      yield;
      pauseAt = performance.now() + SLICE_MS;
    }
    return finding;
  }

  /** Workers are left to end by themselves: one terminated while it loads its code leaks the open files. */
  async close(): Promise<void> {
    this.#board.close();
    const workers = [...this.#workers.values()].map(({ worker }) => worker);
    for (const worker of workers) worker.ref();
    await Promise.all(workers.map((worker) => new Promise((ended) => worker.on('exit', ended))));
  }

  #start(thread: number): void {
    const { port1: port, port2: messages } = new MessageChannel();
    const scratch = this.#scratch + thread * SCRATCH_BYTES;
    const workerData: WorkerData = {
      board: this.#board.buffer,
      heap: this.#heap.memory,
      messages,
      thread,
      threads: this.threads,
      scratch,
    };
    const worker = new Worker(this.#entry, { workerData, transferList: [messages], execArgv: [] });
    let cause: string | undefined;
    worker.on('error', (error) => {
      cause = messageOf(error);
    });
    worker.on('exit', (status) => {
      this.#workers.delete(thread);
      this.#loss = `a worker thread ended: ${cause ?? `status ${status}`}`;
      port.close();
    });
    worker.unref();
    for (const message of this.#messages.values()) port.postMessage(message);
    this.#workers.set(thread, { worker, port });
  }

  *#share({ program, args, chunks }: Job, first: number, runChunk: RunChunk): Generator<void, Finding | undefined> {
    const board = this.#board;
    this.#posted = true;
    board.post(program.message.id, args, first, chunks);
    for (let pauseAt = performance.now() + SLICE_MS; !board.finished; ) {
      const chunk = board.claim();
      if (chunk >= 0) {
        try {
          const finding = runChunk(chunk);
          if (finding) board.report(0, chunk, finding);
        } catch (error) {
          board.fail(messageOf(error));
        }
        board.finish();
      } else if (this.#loss !== undefined && ![...this.#workers.keys()].some((thread) => board.isActive(thread))) {
        // The unfinished chunks belonged to a worker that has ended.
        break;
      } else {
        board.awaitFinish(SPIN_MS, SLICE_MS);
      }
      if (performance.now() < pauseAt || board.finished) continue;
      yield;
      pauseAt = performance.now() + SLICE_MS;
    }
    this.#posted = false;
    this.#reportLoss();
    if (board.failure !== undefined) throw new Error(board.failure);
    return board.finding;
  }

  /** One job fails for a lost worker, and later ones run on the threads that are left. */
  #reportLoss(): void {
    const loss = this.#loss;
    this.#loss = undefined;
    if (loss !== undefined) throw new Error(loss);
  }
}
