// Driver streams, with the pinned counter that tells of their progress and the events that order them.

import { Fifo } from '../../base/fifo.js';
import { out, type Struct } from '../native.js';
import { CU, type Driver } from './driver.js';
import type { Memory } from './memory.js';

const COUNTER_BYTES = 64;
const PAGE_BYTES = 16384;

export function createStream(driver: Driver): number {
  return out(driver.streamCreate, CU.STREAM_NON_BLOCKING, 0);
}

export class CudaStream {
  readonly handle: number;
  readonly counterAddress: number;
  /** A device word with the number of the graph that is running, for its faults. Zero until one needs it. */
  replayAddress = 0;
  /** Recorded events, oldest first. */
  readonly marks = new Fifo<{ readonly position: number; readonly event: number }>();
  signalled = 0;
  finished = 0;
  readonly #words: Uint32Array;
  readonly #word: number;

  constructor(handle: number, page: Struct, offset: number) {
    this.handle = handle;
    this.counterAddress = page.address + offset;
    this.#words = page.words;
    this.#word = offset / 4;
  }

  /** Updates `finished` from the counter, which holds its low 32 bits. Says whether it moved. */
  poll(): boolean {
    const step = (Atomics.load(this.#words, this.#word) - this.finished) >>> 0;
    this.finished += step;
    return step > 0;
  }

  reset(): void {
    this.signalled = this.finished = this.#words[this.#word] = 0;
  }
}

export class Streams {
  readonly all: CudaStream[] = [];
  readonly #driver: Driver;
  readonly #memory: Memory;
  /** Closed streams are used again, along with their graph instances and workspaces. */
  readonly #spare: CudaStream[] = [];
  readonly #events: number[] = [];
  #page: Struct | undefined;

  constructor(driver: Driver, memory: Memory) {
    this.#driver = driver;
    this.#memory = memory;
  }

  open(): CudaStream {
    const spare = this.#spare.pop();
    if (spare) return spare;
    const offset = (this.all.length * COUNTER_BYTES) % PAGE_BYTES;
    if (offset === 0) this.#page = this.#memory.pinned(PAGE_BYTES);
    const stream = new CudaStream(createStream(this.#driver), this.#page as Struct, offset);
    this.all.push(stream);
    return stream;
  }

  recycle(stream: CudaStream): void {
    this.dropMarks(stream, Number.POSITIVE_INFINITY);
    stream.reset();
    this.#spare.push(stream);
  }

  mark(stream: CudaStream, position: number): number {
    const event = this.#events.pop() ?? out(this.#driver.eventCreate, CU.EVENT_DISABLE_TIMING);
    this.#driver.eventRecord(event, stream.handle);
    stream.marks.push({ position, event });
    return event;
  }

  /** Waits on the earliest event that covers `until`. */
  wait(stream: CudaStream, source: CudaStream, until: number): void {
    const { marks } = source;
    let event: number | undefined;
    for (let i = marks.length - 1; (marks.at(i)?.position ?? 0) >= until; i--) event = marks.at(i)?.event;
    this.#driver.streamWait(stream.handle, event ?? this.mark(source, until), 0);
  }

  dropMarks({ marks }: CudaStream, finished: number): void {
    for (let mark = marks.at(0); mark && mark.position <= finished; mark = marks.at(0)) {
      this.#events.push(mark.event);
      marks.shift();
    }
  }

  signal(stream: CudaStream, position: number): void {
    if (stream.signalled >= position) return;
    stream.signalled = position;
    this.#driver.streamWrite(stream.handle, stream.counterAddress, position >>> 0, 0);
  }

  close(): void {
    for (const stream of this.all) {
      this.#driver.streamSynchronize(stream.handle);
      this.dropMarks(stream, Number.POSITIVE_INFINITY);
      this.#memory.give(stream.replayAddress);
      this.#driver.streamDestroy(stream.handle);
    }
    for (const event of this.#events) this.#driver.eventDestroy(event);
  }
}
