// Happens-before among the threads of one launch, as CUDA's memory model has it.
//
// Blocks run one at a time, and a counter, the epoch, goes up at each barrier, fence and change of block. An access is
// stamped with its epoch, so whether a barrier has passed since is one comparison. Only fences and child launches order
// some threads and not others, and for those each thread has a vector clock. A block of a PTX kernel may be paused
// while it waits for another, and its epochs are then several runs, one for each entry to it.

import { ASYNC_COPY, Effect, THREAD_MASK } from '../../kernel/monitor.js';
import { EMPTY, type LazyClock, LazyClocks } from './lazy-clocks.js';
import { countUpTo } from './ranges.js';
import type { Fences } from './usage.js';

/**
 * A thread's knowledge is three clocks. Each has a timeline for every thread, warp and block, and covers their accesses
 * from before the epoch that it gives.
 *
 * - `KNOWN`: the accesses that happen before its next one, besides those that its own barriers order.
 * - `RELEASED`: those that a device-wide fence has passed, which its atomic writes publish.
 * - `OBSERVED`: what its atomic reads have found published, which its next device-wide fence acquires.
 */
const KNOWN = 0;
const RELEASED = 1;
const OBSERVED = 2;
const KNOWLEDGE = 3;
/**
 * Within a block, a fence of either scope passes on all three clocks. So each thread also has one set of three that it
 * has released to its block, and one that it has observed there.
 */
const RELEASED_TO_BLOCK = KNOWLEDGE;
const OBSERVED_IN_BLOCK = 2 * KNOWLEDGE;
const STATE = 3 * KNOWLEDGE;

export type Knowledge = readonly [known: LazyClock, released: LazyClock, observed: LazyClock];
export const NO_KNOWLEDGE: Knowledge = [EMPTY, EMPTY, EMPTY];

/** What an element's atomic writes have published. A read-modify-write adds to it, and a store starts it anew. */
export class Release {
  toDevice = EMPTY;
  readonly toBlock = [...NO_KNOWLEDGE];
  /** The epoch at which the block that `toBlock` is for was first entered. */
  blockEpoch = 0;
}

/** All that the order knows of a block while others run. */
export interface PausedBlock {
  readonly firstEntry: number;
  readonly barrierEpoch: number;
  readonly warpEpochs: Int32Array;
  readonly laneEpochs: Int32Array | undefined;
  readonly states: Int32Array;
  readonly threads: number;
}

/** A block's timelines: its own, one for each warp, and one for each thread. */
const FIRST_WARP = 1;
const MOST_WARPS = 32;
const FIRST_THREAD = FIRST_WARP + MOST_WARPS;

/** Epochs must fit in a shadow's words, and the clocks in 2 GiB. */
const MOST_EPOCHS = 2 ** 31 - 2 ** 20;
const MOST_CLOCK_WORDS = 2 ** 29 - 2 ** 20;

export class Order {
  epoch = 1;
  /** The epochs of the last grid barrier, of the entry to the running block, and of its last barrier. */
  gridEpoch = 1;
  blockEpoch = 1;
  barrierEpoch = 1;
  /** The kernel has fences or children, so barriers are not all that orders its threads. */
  readonly usesClocks: boolean;
  /** The kernel has no fences or children, and has not yet run a warp barrier. */
  hasOnlyBarriers: boolean;
  readonly laneBarriers: boolean;
  readonly warpShift: number;
  /** The bits of an actor that identify its warp. An asynchronous copy counts as being in none of its block's warps. */
  readonly warps: number;
  readonly #blockFences: boolean;
  readonly #warpEpochs = new Int32Array(MOST_WARPS);
  /**
   * Made at the first barrier of part of a warp. A thread has a row, with an epoch for each lane of its warp, and
   * follows what that lane did before it.
   */
  #laneEpochs: Int32Array | undefined;
  /** For each entry to a block: its epoch, that block's first entry, and where its timelines start, once it has any. */
  readonly #entries: number[] = [];
  readonly #firstEntries: number[] = [];
  readonly #firstTimelines: (number | undefined)[] = [];
  #timelines = 0;
  /** The first entry to the running block, and its epoch. */
  #firstEntry = 0;
  #firstEpoch = 1;
  readonly #clocks = new LazyClocks();
  /** The running block's threads, and whether any has learnt something since its last barrier. */
  readonly #states: Int32Array;
  #threads = 0;
  #changed = false;
  /** Threads that fence after one barrier mostly start from the same clocks, so the last result is kept. */
  #lastAcquired = { known: EMPTY, observed: EMPTY, result: EMPTY };
  #lastPassed = { known: EMPTY, epoch: 0, result: EMPTY };

  constructor(warpSize: number, { usesClocks, blockFences, laneBarriers = false }: Fences) {
    this.warpShift = Math.log2(warpSize);
    this.warps = (ASYNC_COPY | THREAD_MASK) & -warpSize;
    this.usesClocks = usesClocks;
    this.laneBarriers = laneBarriers;
    this.hasOnlyBarriers = !usesClocks && !laneBarriers;
    this.#blockFences = blockFences;
    this.#states = new Int32Array(usesClocks ? STATE * (THREAD_MASK + 1) : 0);
  }

  get full(): boolean {
    return this.epoch > MOST_EPOCHS || this.#clocks.words > MOST_CLOCK_WORDS;
  }

  /** Whether the access that `actor` made in `epoch` happens before the next one of `thread`. Epoch 0 is no access. */
  precedes(epoch: number, actor: number, thread: number): boolean {
    if (epoch < this.barrierEpoch && (epoch >= this.blockEpoch || epoch < this.gridEpoch)) return true;
    return this.#precedesUnbarred(epoch, actor, thread);
  }

  /** Which entry to a block, counted from 0, an epoch belongs to. */
  entryOf(epoch: number): number {
    return epoch >= this.blockEpoch ? this.#entries.length - 1 : countUpTo(this.#entries, epoch) - 1;
  }

  /** Between two barriers, threads for which this is the same follow the same accesses from before the first. */
  clockOf(thread: number): LazyClock {
    return this.usesClocks ? this.#states[STATE * thread + KNOWN] : EMPTY;
  }

  isOfRunningBlock(epoch: number): boolean {
    if (epoch >= this.blockEpoch) return true;
    return epoch >= this.#firstEpoch && this.#firstEntries[this.entryOf(epoch)] === this.#firstEntry;
  }

  /** `inherited` is what the thread that launched a child knew. */
  enter(threads: number, inherited: Knowledge): void {
    this.#firstEpoch = this.blockEpoch = this.barrierEpoch = ++this.epoch;
    this.#firstEntry = this.#entries.length;
    this.#threads = threads;
    this.#noteEntry();
    if (!this.usesClocks) return;
    this.#states.set(inherited);
    this.#spreadOverBlock();
  }

  pause(): PausedBlock {
    const laneEpochs = this.#laneEpochs;
    this.#laneEpochs = undefined;
    return {
      firstEntry: this.#firstEntry,
      barrierEpoch: this.barrierEpoch,
      warpEpochs: this.#warpEpochs.slice(),
      laneEpochs,
      states: this.#states.slice(0, STATE * this.#threads),
      threads: this.#threads,
    };
  }

  resume(block: PausedBlock): void {
    this.blockEpoch = ++this.epoch;
    this.barrierEpoch = block.barrierEpoch;
    this.#firstEntry = block.firstEntry;
    this.#firstEpoch = this.#entries[block.firstEntry];
    this.#warpEpochs.set(block.warpEpochs);
    this.#laneEpochs = block.laneEpochs;
    this.#states.set(block.states);
    this.#threads = block.threads;
    this.#changed = this.usesClocks;
    this.#noteEntry();
  }

  barrier(): void {
    this.barrierEpoch = ++this.epoch;
    if (!this.#changed) return;
    this.#gather(0, this.#threads, KNOWLEDGE);
    this.#spreadOverBlock();
  }

  gridBarrier(): void {
    this.gridEpoch = ++this.epoch;
  }

  /** For the warp whose threads are `first` up to `end`. */
  warpBarrier(first: number, end: number): void {
    this.#warpEpochs[first >> this.warpShift] = ++this.epoch;
    this.hasOnlyBarriers = false;
    if (!this.#changed) return;
    this.#gather(first, end, STATE);
    this.#spread(first, end);
  }

  /** A barrier among some threads of one warp. */
  laneBarrier(threads: readonly number[]): void {
    const lanes = 1 << this.warpShift;
    this.#laneEpochs ??= new Int32Array(this.#threads * lanes);
    const epochs = this.#laneEpochs;
    const row = threads[0] * lanes;
    const epoch = ++this.epoch;
    for (const thread of threads) {
      for (let lane = 0; lane < lanes; lane++)
        epochs[row + lane] = Math.max(epochs[row + lane], epochs[thread * lanes + lane]);
      epochs[row + (thread & (lanes - 1))] = epoch;
    }
    for (const thread of threads) epochs.copyWithin(thread * lanes, row, row + lanes);
    if (!this.#changed) return;
    const first = STATE * threads[0];
    for (const thread of threads) this.#joinStates(first, STATE * thread);
    for (const thread of threads) this.#states.copyWithin(STATE * thread, first, first + STATE);
  }

  /** Adds what a thread knows and has done to the knowledge of a barrier that only part of its block takes. */
  arrive(thread: number, barrier: Knowledge): Knowledge {
    const [known, released, observed] = this.handOver(thread).map((it, i) => this.#clocks.join(barrier[i], it));
    return [known, released, observed];
  }

  /** For a thread that has waited at such a barrier, and so has added its own knowledge to it. */
  depart(thread: number, barrier: Knowledge): void {
    this.#changed = true;
    this.#states.set(barrier, STATE * thread);
  }

  fence(thread: number, device: boolean): void {
    this.acquire(thread, device);
    this.release(thread, device);
  }

  /** The half of a fence that takes in what the thread's atomic reads have observed. */
  acquire(thread: number, device: boolean): void {
    const states = this.#states;
    const state = STATE * thread;
    this.#changed = true;
    for (let i = 0; this.#blockFences && i < KNOWLEDGE; i++) {
      states[state + i] = this.#clocks.join(states[state + i], states[state + OBSERVED_IN_BLOCK + i]);
      states[state + OBSERVED_IN_BLOCK + i] = EMPTY;
    }
    if (device) {
      states[state + KNOWN] = this.#acquired(states[state + KNOWN], states[state + OBSERVED]);
      states[state + OBSERVED] = EMPTY;
    }
  }

  /** The half of a fence that lets the thread's atomic writes publish what it has done. */
  release(thread: number, device: boolean): void {
    const states = this.#states;
    const state = STATE * thread;
    this.#changed = true;
    const all = this.#withOwn(thread);
    if (device) states[state + RELEASED] = all;
    if (!this.#blockFences) return;
    states.copyWithin(state + RELEASED_TO_BLOCK, state, state + KNOWLEDGE);
    states[state + RELEASED_TO_BLOCK + KNOWN] = all;
  }

  /** Observes what the element has published, and publishes the thread's released accesses to it. */
  atomic(thread: number, effect: Effect, release: Release): void {
    const states = this.#states;
    const clocks = this.#clocks;
    const state = STATE * thread;
    const stores = (effect & (Effect.Writes | Effect.Updates)) === Effect.Writes;
    if (effect & Effect.Observes) {
      this.#changed = true;
      states[state + OBSERVED] = clocks.join(states[state + OBSERVED], release.toDevice);
    }
    if (effect & Effect.Writes)
      release.toDevice = clocks.join(stores ? EMPTY : release.toDevice, states[state + RELEASED]);
    if (!this.#blockFences) return;
    const { toBlock } = release;
    if (stores || release.blockEpoch !== this.#firstEpoch) toBlock.fill(EMPTY);
    release.blockEpoch = this.#firstEpoch;
    for (let i = 0; i < KNOWLEDGE; i++) {
      const observed = state + OBSERVED_IN_BLOCK + i;
      if (effect & Effect.Observes) states[observed] = clocks.join(states[observed], toBlock[i]);
      if (effect & Effect.Writes) toBlock[i] = clocks.join(toBlock[i], states[state + RELEASED_TO_BLOCK + i]);
    }
  }

  /** The knowledge that a child starts with if this thread launches it now. */
  handOver(thread: number): Knowledge {
    return [this.#withOwn(thread), this.#states[STATE * thread + RELEASED], this.#states[STATE * thread + OBSERVED]];
  }

  #noteEntry(): void {
    this.#entries.push(this.epoch);
    this.#firstEntries.push(this.#firstEntry);
    if (this.usesClocks) this.#firstTimelines.push(undefined);
  }

  #joinStates(target: number, source: number): void {
    const states = this.#states;
    for (let i = 0; i < STATE; i++) states[target + i] = this.#clocks.join(states[target + i], states[source + i]);
  }

  /** `precedes`, for an access that no barrier of the grid, or of the block since it was entered, has come after. */
  #precedesUnbarred(epoch: number, actor: number, thread: number): boolean {
    if (this.isOfRunningBlock(epoch)) {
      if (epoch < this.barrierEpoch) return true;
      // With its flag set, a copy is no thread's own access, and in no warp.
      const differing = (actor ^ thread) & (ASYNC_COPY | THREAD_MASK);
      if (differing === 0) return true;
      if (differing >> this.warpShift === 0) {
        if (epoch < this.#warpEpochs[thread >> this.warpShift]) return true;
        const lane = actor & ((1 << this.warpShift) - 1);
        if (this.#laneEpochs && epoch < this.#laneEpochs[(thread << this.warpShift) + lane]) return true;
      }
    }
    return this.usesClocks && this.#states[STATE * thread + KNOWN] !== EMPTY && this.#knows(epoch, actor, thread);
  }

  #knows(epoch: number, actor: number, thread: number): boolean {
    const first = this.#firstTimelines[this.#firstEntries[this.entryOf(epoch)]];
    if (first === undefined) return false;
    const other = actor & THREAD_MASK;
    const own = actor & ASYNC_COPY ? first : first + FIRST_THREAD + other;
    const warp = actor & ASYNC_COPY ? first : first + FIRST_WARP + (other >> this.warpShift);
    return this.#clocks.isPast(this.#states[STATE * thread + KNOWN], epoch, own, warp, first);
  }

  /** Joins the first `count` clocks of these threads, into the first thread's. */
  #gather(first: number, end: number, count: number): void {
    const states = this.#states;
    for (let target = STATE * first; target < STATE * first + count; target++) {
      let previous = states[target];
      for (let source = target + STATE; source < STATE * end; source += STATE) {
        if (states[source] !== previous) states[target] = this.#clocks.join(states[target], states[source]);
        previous = states[source];
      }
    }
  }

  /** Gives these threads the first one's state. */
  #spread(first: number, end: number): void {
    const start = STATE * first;
    for (let done = STATE, total = STATE * (end - first); done < total; done *= 2)
      this.#states.copyWithin(start + done, start, start + Math.min(done, total - done));
  }

  /** After a barrier, every thread of a block knows what was published to that block only. */
  #spreadOverBlock(): void {
    this.#states.fill(EMPTY, KNOWLEDGE, STATE);
    this.#spread(0, this.#threads);
    this.#changed = false;
  }

  #acquired(known: LazyClock, observed: LazyClock): LazyClock {
    if (known === EMPTY || observed === EMPTY) return known || observed;
    if (known !== this.#lastAcquired.known || observed !== this.#lastAcquired.observed)
      this.#lastAcquired = { known, observed, result: this.#clocks.join(known, observed) };
    return this.#lastAcquired.result;
  }

  /** What the thread knows, with its own accesses so far and those that its barriers have ordered before them. */
  #withOwn(thread: number): LazyClock {
    const entry = this.#firstEntry;
    let first = this.#firstTimelines[entry];
    if (first === undefined) {
      first = this.#firstTimelines[entry] = this.#timelines;
      this.#timelines += FIRST_THREAD + this.#threads;
    }
    const clocks = this.#clocks;
    const epoch = this.barrierEpoch;
    const warp = thread >> this.warpShift;
    let clock = this.#states[STATE * thread + KNOWN];
    if (epoch > this.#firstEpoch) {
      if (clock !== this.#lastPassed.known || epoch !== this.#lastPassed.epoch)
        this.#lastPassed = { known: clock, epoch, result: clocks.advanced(clock, first, epoch) };
      clock = this.#lastPassed.result;
    }
    if (this.#warpEpochs[warp] > epoch)
      clock = clocks.advanced(clock, first + FIRST_WARP + warp, this.#warpEpochs[warp]);
    for (let lane = 0; this.#laneEpochs && lane < 1 << this.warpShift; lane++) {
      const met = this.#laneEpochs[(thread << this.warpShift) + lane];
      if (met > epoch) clock = clocks.advanced(clock, first + FIRST_THREAD + (warp << this.warpShift) + lane, met);
    }
    return clocks.advanced(clock, first + FIRST_THREAD + thread, ++this.epoch);
  }
}
