// Driver streams, each with a counter in pinned memory that reports its progress, and the events that order them.

import { Fifo } from '../../base/containers/fifo.js';
import { NO_HANDLE } from '../../command/command.js';
import type { StreamSettings } from '../../command/protocol.js';
import type { Struct } from '../native.js';
import { CU } from './driver/abi.js';
import type { Driver } from './driver/driver.js';
import type { Memory } from './memory/memory.js';

const COUNTER_BYTES = 64;
const PAGE_BYTES = 16384;
const MOST_WARM_SPARES = 16;

/**
 * A blocking event raises an interrupt, which in a virtual machine takes 35 µs from the thread whose processor serves
 * it. So they are rate-limited. Signals that come faster than this are seldom worth sleeping for.
 */
const INTERRUPT_LIMIT = { everyMs: 5, burst: 64 } as const;

/** The driver clamps this to the card's highest. */
const HIGH_PRIORITY = -100;

export function createStream(driver: Driver, high = false): number {
  return driver.resources.create(
    driver.streamCreate,
    driver.streamDestroy,
    CU.STREAM_NON_BLOCKING,
    high ? HIGH_PRIORITY : 0,
  );
}

export function createEvent(driver: Driver, flags: number): number {
  return driver.resources.create(driver.eventCreate, driver.eventDestroy, flags);
}

interface Mark {
  readonly position: number;
  readonly event: number;
}

interface BlockingEvent extends Mark {
  /**
   * The position of the last earlier signal that has no blocking event. Sleeping on this event would miss that signal.
   */
  readonly lastPolled: number;
}

export class GpuStream {
  readonly handle: number;
  readonly options: StreamSettings;
  readonly counterAddress: number;
  /**
   * The address of the replay word, in pinned memory. It holds the command number of the running graph, or of an
   * automatic graph's first launch. Kernels read it only when they fault or print.
   */
  readonly replayAddress: number;
  /**
   * The address of a pinned flag. A cached graph cannot write a changing position, so it signals by setting this to 1.
   */
  readonly flagAddress: number;
  /** Blocking events that were recorded after signals. A thread can sleep on one. */
  readonly blockingEvents = new Fifo<BlockingEvent>();
  /** Recorded events, oldest first. */
  readonly marks = new Fifo<Mark>();
  signalled = 0;
  /** The position of the newest signal that has no blocking event, and so must be polled for. */
  lastPolled = 0;
  finished = 0;
  readonly #words: Uint32Array;
  readonly #word: number;
  #counter = 0;
  /** The position that the flag will stand for, or zero. */
  #flagPosition = 0;

  constructor(handle: number, options: StreamSettings, page: Struct, offset: number) {
    this.options = options;
    this.handle = handle;
    this.counterAddress = page.address + offset;
    this.replayAddress = this.counterAddress + 4;
    this.flagAddress = this.counterAddress + 16;
    this.#words = page.words;
    this.#word = offset / 4;
  }

  /** Whether the flag is in use. */
  get flagged(): boolean {
    return this.#flagPosition !== 0;
  }

  expectFlag(position: number): void {
    this.#flagPosition = position;
  }

  setReplay(number: number): void {
    Atomics.store(this.#words, this.#word + 1, number >>> 0);
  }

  /** Updates `finished` from the flag, and from the counter, which holds its low 32 bits. Says whether it moved. */
  poll(): boolean {
    const before = this.finished;
    const counter = Atomics.load(this.#words, this.#word);
    // Signals by flag do not advance the counter, so it may be arbitrarily stale. Only a changed value is meaningful.
    if (counter !== this.#counter) this.finished += Math.max(0, (counter - before) | 0);
    this.#counter = counter;
    if (this.flagged && Atomics.load(this.#words, this.#word + 4) !== 0) {
      this.finished = Math.max(this.finished, this.#flagPosition);
      this.#flagPosition = this.#words[this.#word + 4] = 0;
    }
    return this.finished > before;
  }

  /**
   * Has the device copy the word at `address`, if given, to pinned memory, and then write a new sequence number.
   * Returns a function that polls for the word.
   */
  probe(driver: Driver, address: number | undefined): () => number | undefined {
    const [value, turn] = [this.#word + 2, this.#word + 3];
    const awaited = (this.#words[turn] + 1) >>> 0;
    if (address !== undefined) driver.copy(this.counterAddress + 8, address, 4, this.handle);
    driver.streamWrite(this.handle, this.counterAddress + 12, awaited, 0);
    return () =>
      Atomics.load(this.#words, turn) !== awaited ? undefined : address === undefined ? 0 : this.#words[value] | 0;
  }

  reset(): void {
    this.signalled = this.lastPolled = this.finished = this.#counter = this.#words[this.#word] = 0;
  }
}

export class Streams {
  readonly all: GpuStream[] = [];
  readonly #driver: Driver;
  readonly #memory: Memory;
  /** Closed streams are used again, newest first, along with their graph instances. */
  readonly #spare: GpuStream[] = [];
  readonly #events: number[] = [];
  readonly #spareBlockingEvents: number[] = [];
  /** The event that a pool thread is sleeping on, which must not be used again until that wakes. */
  #sleep: { readonly event: number; readonly woken: Promise<void> } | undefined;
  /** The rate limiter's state: the time up to which the budget for interrupts has been spent. */
  #spentMs = Number.NEGATIVE_INFINITY;
  #page: Struct | undefined;

  constructor(driver: Driver, memory: Memory) {
    this.#driver = driver;
    this.#memory = memory;
  }

  open(options: StreamSettings): GpuStream {
    const spare = this.#spare.findLastIndex(
      ({ options: { high, handle } }) => high === options.high && handle === options.handle,
    );
    if (spare >= 0) return this.#spare.splice(spare, 1)[0];
    const offset = (this.all.length * COUNTER_BYTES) % PAGE_BYTES;
    if (offset === 0) this.#page = this.#memory.pinned(PAGE_BYTES);
    const handle = options.handle === NO_HANDLE ? createStream(this.#driver, options.high) : options.handle;
    const stream = new GpuStream(handle, options, this.#page as Struct, offset);
    this.all.push(stream);
    return stream;
  }

  /**
   * Keeps a closed stream for reuse. Returns the spare stream, if any, that is now too far down the list to keep its
   * graph instances.
   */
  recycle(stream: GpuStream): GpuStream | undefined {
    this.dropMarks(stream, Number.POSITIVE_INFINITY);
    stream.reset();
    this.#spare.push(stream);
    return this.#spare.at(-1 - MOST_WARM_SPARES);
  }

  mark(stream: GpuStream, position: number): number {
    const event = this.#takeEvent();
    this.#driver.eventRecord(event, stream.handle);
    stream.marks.push({ position, event });
    return event;
  }

  /** Waits on the earliest event that covers `until`. */
  wait(stream: GpuStream, source: GpuStream, until: number): void {
    const { marks } = source;
    let event: number | undefined;
    for (let i = marks.length - 1; (marks.at(i)?.position ?? 0) >= until; i--) event = marks.at(i)?.event;
    this.#driver.streamWait(stream.handle, event ?? this.mark(source, until), 0);
  }

  /** Makes `stream` wait for all the work now on `source`. Either may be a foreign stream, or `NO_HANDLE`. */
  follow(stream: number, source: number): void {
    if (stream === NO_HANDLE || source === NO_HANDLE || stream === source) return;
    const event = this.#takeEvent();
    try {
      this.#driver.eventRecord(event, source);
      this.#driver.streamWait(stream, event, 0);
    } finally {
      this.#events.push(event);
    }
  }

  #takeEvent(): number {
    return this.#events.pop() ?? createEvent(this.#driver, CU.EVENT_DISABLE_TIMING);
  }

  dropMarks({ marks, blockingEvents }: GpuStream, finished: number): void {
    while ((marks.at(0)?.position ?? Number.NaN) <= finished) this.#events.push((marks.shift() as Mark).event);
    while ((blockingEvents.at(0)?.position ?? Number.NaN) <= finished)
      this.#spareBlockingEvents.push((blockingEvents.shift() as Mark).event);
  }

  signal(stream: GpuStream, position: number): void {
    const driver = this.#driver;
    if (stream.signalled < position) driver.streamWrite(stream.handle, stream.counterAddress, position >>> 0, 0);
    stream.signalled = position;
    if (!this.#mayInterrupt()) {
      stream.lastPolled = position;
      return;
    }
    const spare = this.#spareBlockingEvents.at(-1) === this.#sleep?.event ? undefined : this.#spareBlockingEvents.pop();
    const event = spare ?? createEvent(driver, CU.EVENT_DISABLE_TIMING | CU.EVENT_BLOCKING_SYNC);
    driver.eventRecord(event, stream.handle);
    stream.blockingEvents.push({ position, event, lastPolled: stream.lastPolled });
  }

  #mayInterrupt(): boolean {
    const now = performance.now();
    const spentMs =
      Math.max(this.#spentMs, now - INTERRUPT_LIMIT.burst * INTERRUPT_LIMIT.everyMs) + INTERRUPT_LIMIT.everyMs;
    if (spentMs > now) return false;
    this.#spentMs = spentMs;
    return true;
  }

  /**
   * Resolves at the next signal, woken by an interrupt. It uses only one thread of Node's pool, so it works only while
   * a single stream is busy.
   */
  nextSignal(): Promise<void> | undefined {
    const [stream, another] = this.all.filter(({ finished, signalled }) => finished < signalled);
    const blocking = another ? undefined : stream?.blockingEvents.at(0);
    if (blocking === undefined || stream.finished < blocking.lastPolled) return undefined;
    const { event } = blocking;
    this.#sleep ??= {
      event,
      woken: this.#driver.sleepOn(event).finally(() => {
        this.#sleep = undefined;
      }),
    };
    return this.#sleep.event === event ? this.#sleep.woken : undefined;
  }

  /** Resolves once no thread sleeps on an event. */
  async awake(): Promise<void> {
    await this.#sleep?.woken;
  }

  /**
   * The streams that the back end created. Foreign ones are left out, since their owners may have destroyed them
   * already.
   */
  get own(): number[] {
    return this.all.filter(({ options }) => options.handle === NO_HANDLE).map(({ handle }) => handle);
  }
}
