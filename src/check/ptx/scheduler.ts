// Decides which thread runs. A block runs to its end before the next starts, unless it seems to wait for another, and
// then it stays resident while others take their turns.

import { gcd, mix } from '../../base/numbers.js';
import { ORIGIN_SHIFT } from '../../kernel/monitor.js';
import { lowestBit } from '../../kernel/ptx/arithmetic/bits.js';
import type { Translation } from '../../kernel/ptx/machine.js';
import type { PtxAllocation } from '../../kernel/ptx/types.js';
import { NO_KNOWLEDGE, type PausedBlock } from '../kernel/order.js';
import { Block, type Warp } from './block.js';
import type { PtxMachine } from './machine.js';
import type { PtxLaunchOptions } from './outcome.js';
import { State, type Thread } from './thread.js';

/** The turns of loops that a thread may take before others get to run. */
const FUEL = 1024;
/** A warp's turn ends after its lanes have each been resumed this often. */
const MOST_ROUNDS = 32;
/** A block is paused after this many passes over its warps in which some thread polled, or ran out of fuel. */
const POLLING_PASSES = 16;
const LOOPING_PASSES = 256;
/** A loop that only seems to wait, and would end by itself, still gets this far in each slice. */
const MOST_IDLE_TURNS = 2048;
/** As many as a large GPU holds. */
const MOST_RESIDENT_THREADS = 1 << 18;
const MOST_RESIDENT_BLOCKS = 4096;
/** Blocks are shuffled only within runs of this many, since some algorithms count on lower ones starting first. */
const SHUFFLED_BLOCKS = 128;

export class Scheduler<A extends PtxAllocation> {
  /** How many blocks in a row have been paused after a pass in which they only polled. */
  #stalls = 0;
  /** How often threads have been resumed in this slice only to poll. */
  #idleTurns = 0;
  readonly #machine: PtxMachine<A>;
  readonly #start: Translation['start'];
  readonly #options: PtxLaunchOptions<A>;
  readonly #sharedBytes: number;
  readonly #threads: number;
  readonly #total: number;
  readonly #mostResident: number;
  readonly #paused = new Set<Block>();
  readonly #spare: Block[] = [];
  #running: Block | undefined;
  #started = 0;
  #draws = 0;
  #blockOrder = (turn: number): number => turn;
  /** The pass over the running block's warps: their order, how far it is, and what their threads have done in it. */
  #warpOrder = (turn: number): number => turn;
  #turn = 0;
  #resumed = 0;
  #polled = 0;
  #exhausted = 0;
  #patience = 0;

  constructor(machine: PtxMachine<A>, translation: Translation, options: PtxLaunchOptions<A>) {
    const { block, blocks, cooperative } = options;
    this.#machine = machine;
    this.#start = translation.start;
    this.#options = options;
    this.#sharedBytes = translation.dynamicStart + options.dynamicSharedBytes;
    this.#threads = block[0] * block[1] * block[2];
    this.#total = blocks[0] * blocks[1] * blocks[2];
    this.#mostResident = cooperative
      ? this.#total
      : Math.min(MOST_RESIDENT_BLOCKS, MOST_RESIDENT_THREADS / this.#threads);
  }

  get spinning(): boolean {
    return this.#stalls > this.#paused.size && !this.#mayStartBlock;
  }

  /** A thread that has not finished. */
  get straggler(): Thread | undefined {
    const [block] = this.#running ? [this.#running] : this.#paused;
    const warp = block?.warps.find(({ ready }) => ready !== 0) ?? block?.warps.find(({ live }) => live !== 0);
    return warp?.lanes[lowestBit(warp.ready || warp.live)];
  }

  /** Says whether all blocks have ended. It returns early if they are all spinning. */
  run(deadline: number): boolean {
    this.#idleTurns = 0;
    do {
      const block = this.#running ?? this.#next(false);
      if (block === undefined) return true;
      if (this.#turn < block.warps.length) this.#runWarp(block, block.warps[this.#warpOrder(this.#turn++)]);
      else this.#endPass(block);
    } while (!(this.#idleTurns > MOST_IDLE_TURNS && this.spinning) && performance.now() < deadline);
    return false;
  }

  get #mayStartBlock(): boolean {
    return this.#started < this.#total && this.#paused.size + 1 < this.#mostResident;
  }

  /** A seeded order for `count` things, from a random start by a random stride. */
  #shuffle(count: number, seed: number): (turn: number) => number {
    const below = (): number => mix(mix(seed) + ++this.#draws) % count;
    let [start, stride] = [below(), 1 + below()];
    while (gcd(stride, count) !== 1) stride++;
    return (turn) => (start + turn * stride) % count;
  }

  #next(startsAnother: boolean): Block | undefined {
    const { recorder } = this.#machine;
    let [block]: Iterable<Block | undefined> = this.#paused;
    if (block && !startsAnother) {
      this.#paused.delete(block);
      if (recorder.active) recorder.resume(this.#options, block.index, block.paused as PausedBlock);
    } else if (this.#started < this.#total) {
      const { seed } = this.#options;
      const turn = this.#started % SHUFFLED_BLOCKS;
      if (seed !== undefined && turn === 0)
        this.#blockOrder = this.#shuffle(Math.min(SHUFFLED_BLOCKS, this.#total - this.#started), seed);
      block = this.#spare.pop() ?? new Block(this.#options.block, this.#sharedBytes, recorder);
      block.reset(this.#started++ - turn + this.#blockOrder(turn));
      // All ones is NaN as any float, and out of range as any index.
      if (seed !== undefined) block.shared.bytes.fill(0xff);
      if (recorder.active) recorder.enter(this.#options, block.index, this.#threads, NO_KNOWLEDGE);
    } else return undefined;
    this.#running = block;
    this.#machine.enter(block);
    this.#patience = 1;
    this.#startPass(block);
    return block;
  }

  #startPass({ warps }: Block): void {
    const { seed } = this.#options;
    if (seed !== undefined) this.#warpOrder = this.#shuffle(warps.length, seed);
    this.#turn = this.#resumed = this.#polled = this.#exhausted = 0;
  }

  #endPass(block: Block): void {
    const { recorder } = this.#machine;
    recorder.spend(this.#threads);
    if (block.warps.every(({ live }) => live === 0)) {
      this.#spare.push(block);
      this.#running = undefined;
      this.#stalls = 0;
      return;
    }
    if (this.#resumed === 0) this.#unblock(block);
    const stalled = this.#resumed > 0 && this.#polled === this.#resumed;
    if (stalled) this.#idleTurns += this.#resumed;
    else this.#stalls = 0;
    this.#patience -= stalled
      ? 1
      : this.#polled > 0
        ? 1 / POLLING_PASSES
        : this.#exhausted > 0
          ? 1 / LOOPING_PASSES
          : 0;
    if (this.#patience <= 0) {
      if (stalled) this.#stalls++;
      // Between runs of blocks, those that are paused get their turns first, so that no more are resident than must be.
      const othersFirst = stalled && this.#started % SHUFFLED_BLOCKS === 0 && this.#stalls <= this.#paused.size;
      const startsAnother = this.#mayStartBlock && !othersFirst;
      if (startsAnother || this.#paused.size > 0) {
        if (recorder.active) block.paused = recorder.order.pause();
        this.#paused.add(block);
        this.#next(startsAnother);
        return;
      }
      this.#patience = 1;
    }
    this.#startPass(block);
  }

  /** No thread can run. A collective that some lanes will never come to is reported, and goes on without them. */
  #unblock(block: Block): void {
    const machine = this.#machine;
    const warp = block.warps.find(({ atCollective }) => atCollective !== 0);
    if (warp === undefined) {
      machine.thread = this.straggler as Thread;
      throw machine.faults.fatal('deadlock', machine.thread.site, 'waits at a barrier that too few threads reach');
    }
    const lane = lowestBit(warp.atCollective);
    const [thread, present] = [warp.lanes[lane], warp.companions(lane)];
    const missing = warp.lanes[lowestBit(thread.mask & warp.live & ~present)];
    machine.thread = thread;
    const origin = machine.originOf(thread.site) << ORIGIN_SHIFT;
    if (machine.recorder.active) machine.recorder.diverged(origin | thread.index, origin | missing.index, false);
    block.complete(warp, present);
  }

  #runWarp(block: Block, warp: Warp): void {
    const machine = this.#machine;
    for (let round = 0, busy = true; busy && warp.ready !== 0 && round < MOST_ROUNDS; round++) {
      let yielded = 0;
      for (let left = warp.ready; left !== 0; left &= left - 1) {
        const lane = lowestBit(left);
        const thread = warp.lanes[lane];
        this.#resume(thread);
        if (thread.state !== State.Ready) warp.park(lane);
        else if (thread.polling || machine.fuel < 0) {
          yielded |= 1 << lane;
          if (thread.polling) this.#polled++;
          else this.#exhausted++;
        }
      }
      block.settle(warp);
      busy = (warp.ready & ~yielded) !== 0;
      // Lanes that spin may be waiting for those at `activemask`.
      if (!busy && warp.converging !== 0 && this.#polled > 0) block.converge(warp);
    }
  }

  #resume(thread: Thread): void {
    const machine = this.#machine;
    machine.thread = thread;
    machine.fuel = FUEL;
    thread.state = State.Ready;
    thread.polling = false;
    this.#resumed++;
    thread.body ??= this.#start(machine, thread);
    if (thread.body === undefined || thread.body.next().done) machine.exit();
  }
}
