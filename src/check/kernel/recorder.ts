// The part of a launch's race check that Freshet's kernels and PTX share: it owns the order and the shadows, and
// gathers the hazards.

import type { AccessMode, KernelHazard, ThreadAccess } from '../../command/hazard.js';
import { placeIn, type Triple } from '../../kernel/abi.js';
import type { Origin } from '../../kernel/ir.js';
import { ASYNC_COPY, ORIGIN_SHIFT, THREAD_MASK } from '../../kernel/monitor.js';
import { type Knowledge, Order, type PausedBlock } from './order.js';
import type { Bounds } from './ranges.js';
import { Shadow } from './shadow.js';
import type { Judge, Stamp, TrackedArray } from './tracked-array.js';
import type { Fences } from './usage.js';

export interface RecorderOptions {
  readonly warpSize: number;
  /** The check ends after about this many steps. Each thread counts as one, and so does each iteration of a loop. */
  readonly steps: number;
  /**
   * Looks for every hazard. Otherwise racing stores of the same value are allowed, and the first race ends the check.
   */
  readonly thorough: boolean;
}

export interface Grid {
  readonly blocks: Triple;
  readonly block: Triple;
}

const MOST_HAZARDS = 32;
const STRIDE = 1024;

type Origins = readonly Pick<Origin, 'line' | 'allowRaces'>[];

export class Recorder implements Judge {
  readonly order: Order;
  active = true;
  /** The check ended early, because the shadow memory or the clocks were full. */
  outgrown = false;
  /** The steps that are left are counted down a stride at a time, which keeps the count a small integer. */
  #stride = 0;
  #beyondStride: number;
  readonly #origins: Origins;
  readonly #thorough: boolean;
  readonly #shadows = new Set<Shadow>();
  /** The launch and the block of each of the order's entries. */
  readonly #grids: Grid[] = [];
  readonly #blocks: number[] = [];
  /** One for each kind and pair of places in the kernel. */
  readonly #hazards = new Map<number, KernelHazard>();

  constructor(origins: Origins, fences: Fences, options: RecorderOptions) {
    this.order = new Order(options.warpSize, fences);
    this.#beyondStride = options.steps;
    this.#origins = origins;
    this.#thorough = options.thorough;
  }

  /** How many are left. */
  get steps(): number {
    return this.#stride + this.#beyondStride;
  }

  /** Races come first. A read of unwritten memory that is caused by a race is not reported separately. */
  get hazards(): KernelHazard[] {
    const all = [...this.#hazards.values()];
    const races = all.filter(({ kind }) => kind !== 'uninitialized-read');
    const racing = new Set(races.flatMap(({ access, other }) => [access.origin, other?.origin]));
    return [...races, ...all.filter(({ kind, access }) => kind === 'uninitialized-read' && !racing.has(access.origin))];
  }

  free(): void {
    for (const shadow of this.#shadows) shadow.free();
  }

  enter(grid: Grid, block: number, threads: number, inherited: Knowledge): void {
    this.order.enter(threads, inherited);
    this.#grids.push(grid);
    this.#blocks.push(block);
  }

  resume(grid: Grid, block: number, paused: PausedBlock): void {
    this.order.resume(paused);
    this.#grids.push(grid);
    this.#blocks.push(block);
  }

  spend(steps: number): void {
    this.#stride -= steps;
    if (this.#stride >= 0) return;
    const { steps: left } = this;
    this.#stride = Math.max(0, Math.min(left, STRIDE));
    this.#beyondStride = left - this.#stride;
    if (left < 0) this.active = false;
    if (this.order.full) this.#outgrow();
  }

  conflict(array: TrackedArray, index: number, actor: number, mode: AccessMode, earlier: Stamp, benign: boolean): void {
    const { order } = this;
    const copying = earlier.actor & ASYNC_COPY && earlier.epoch >= order.blockEpoch;
    const kind = copying ? 'unfinished-copy' : benign ? 'same-value-race' : 'data-race';
    const meant = [actor, earlier.actor].some((it) => this.#origins[it >> ORIGIN_SHIFT].allowRaces);
    if ((benign && !this.#thorough) || (meant && !copying)) return;
    this.#note(benign ? 1 : 0, actor, earlier.actor, () => {
      const sameWarp = ((actor ^ earlier.actor) & THREAD_MASK) >> order.warpShift === 0;
      const sameGrid = this.#grids[order.entryOf(earlier.epoch)] === this.#grids.at(-1);
      return {
        kind,
        access: this.#accessOf(order.epoch, actor, mode),
        other: this.#accessOf(earlier.epoch, earlier.actor, earlier.mode),
        scope: order.isOfRunningBlock(earlier.epoch) ? (sameWarp ? 'warp' : 'block') : sameGrid ? 'grid' : 'launch',
        index: index * array.scale,
        argument: array.argument,
      };
    });
    if (!this.#thorough) this.active = false;
  }

  unwritten(array: TrackedArray, index: number, actor: number, mode: AccessMode): void {
    this.#note(2, actor, actor, () => ({
      kind: 'uninitialized-read',
      access: this.#accessOf(this.order.epoch, actor, mode),
      index: index * array.scale,
      argument: array.argument,
    }));
  }

  /** Reports two lanes of a warp, of which the second does not reach the operation, or gives it `unequal` arguments. */
  diverged(actor: number, other: number, unequal: boolean): void {
    const [access, missing] = [actor, other].map((it) => this.#accessOf(this.order.epoch, it));
    this.#note(3, actor, other, () => ({ kind: 'divergent-warp', access, other: missing, scope: 'warp', unequal }));
    if (!this.#thorough) this.active = false;
  }

  shadow(length: number, unwritten: Bounds): Shadow {
    const shadow = new Shadow(length, unwritten, () => this.#outgrow());
    this.#shadows.add(shadow);
    return shadow;
  }

  /** For a shadow that will not be used again. */
  discard(shadow: Shadow): void {
    this.#shadows.delete(shadow);
    shadow.free();
  }

  #outgrow(): void {
    this.outgrown ||= this.active;
    this.active = false;
  }

  #note(group: number, actor: number, other: number, hazard: () => KernelHazard): void {
    const [first, second] = [actor >> ORIGIN_SHIFT, other >> ORIGIN_SHIFT];
    const key = 4 * (Math.min(first, second) * this.#origins.length + Math.max(first, second)) + group;
    if (this.#hazards.size < MOST_HAZARDS && !this.#hazards.has(key)) this.#hazards.set(key, hazard());
  }

  #accessOf(epoch: number, actor: number, mode?: AccessMode): ThreadAccess {
    const entry = this.order.entryOf(epoch);
    const { blocks, block } = this.#grids[entry];
    return {
      origin: actor >> ORIGIN_SHIFT,
      thread: placeIn(block, actor & THREAD_MASK),
      block: placeIn(blocks, this.#blocks[entry]),
      mode,
      copy: (actor & ASYNC_COPY) !== 0,
    };
  }
}
