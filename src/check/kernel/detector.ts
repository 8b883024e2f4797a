// The race check of one launch and its children: sets up the shadows, follows the threads, and gathers the hazards.

import { DTYPES } from '../../base/dtype.js';
import type { AccessMode, KernelHazard, ThreadAccess } from '../../command/hazard.js';
import { placeIn, type Triple } from '../../kernel/abi.js';
import type { Program } from '../../kernel/ir.js';
import { ASYNC_COPY, type Monitor, type MonitoredShared, ORIGIN_SHIFT, THREAD_MASK } from '../../kernel/monitor.js';
import { type Knowledge, NO_KNOWLEDGE, Order } from './order.js';
import type { Bounds } from './ranges.js';
import { Shadow } from './shadow.js';
import { type Judge, type Stamp, TrackedArray } from './tracked-array.js';
import { usageOf } from './usage.js';

/** An array argument. Arrays can overlap only if they have the same `memory`. */
export interface Argument {
  readonly memory: unknown;
  readonly address: number;
  readonly bytes: number;
}

export interface DetectorOptions {
  readonly warpSize: number;
  /** The check ends after about this many steps. Each thread counts as one, and so does each iteration of a loop. */
  readonly steps: number;
  /**
   * Looks for every hazard. Otherwise racing stores of the same value are allowed, and the first race ends the check.
   */
  readonly thorough: boolean;
  /** The addresses of an argument's bytes that nothing has written. */
  unwritten(argument: Argument): Bounds;
}

export interface Grid {
  readonly blocks: Triple;
  readonly block: Triple;
}

const MOST_HAZARDS = 32;
const STRIDE = 1024;

/** Arguments that overlap, and so are shadowed as one. */
interface Region {
  readonly memory: unknown;
  readonly address: number;
  bytes: number;
  readonly width: number;
  readonly members: number[];
}

function regionsOf(args: readonly Argument[], widths: readonly number[]): Region[] {
  const regions: Region[] = [];
  for (const member of [...args.keys()].sort((a, b) => args[a].address - args[b].address)) {
    const { memory, address, bytes } = args[member];
    const width = widths[member];
    const region = regions.find((it) => it.memory === memory && it.width === width && address < it.address + it.bytes);
    if (region === undefined) regions.push({ memory, address, bytes, width, members: [member] });
    else {
      region.bytes = Math.max(region.bytes, address + bytes - region.address);
      region.members.push(member);
    }
  }
  return regions;
}

export class Detector implements Judge {
  readonly order: Order;
  readonly monitor: Monitor;
  active = true;
  /** The check ended early, because the shadow memory or the clocks were full. */
  outgrown = false;
  /** The steps that are left are counted down a stride at a time, which keeps the count a small integer. */
  #stride = 0;
  #beyondStride: number;
  readonly #program: Program;
  readonly #thorough: boolean;
  readonly #shadows: Shadow[] = [];
  readonly #shared = new Map<object, TrackedArray>();
  readonly #written: { readonly region: Region; readonly shadow: Shadow }[] = [];
  /** The launch and the block of each of the order's entries. */
  readonly #grids: Grid[] = [];
  readonly #blocks: number[] = [];
  /** One for each kind and pair of places in the kernel. */
  readonly #hazards = new Map<number, KernelHazard>();

  constructor(program: Program, grid: Grid, args: readonly Argument[], options: DetectorOptions) {
    const usage = usageOf(program);
    this.order = new Order(options.warpSize, usage);
    this.#beyondStride = options.steps;
    this.#program = program;
    this.#thorough = options.thorough;

    const { params } = program;
    const places = params.flatMap(({ array }, at) => (array ? at : []));
    const arrays = params.map((): TrackedArray | undefined => undefined);
    for (const region of regionsOf(
      args,
      places.map((at) => DTYPES[params[at].dtype].bytes),
    )) {
      const { address, bytes, width, members } = region;
      const written = members.some((member) => params[places[member]].writes);
      const plain = members.some((member) => usage.plain.has(places[member]));
      const unwritten = options
        .unwritten(region)
        .map((bound, i) => (i % 2 === 0 ? Math.floor : Math.ceil)((bound - address) / width));
      if (unwritten.length === 0 && !(written && (plain || usage.usesClocks))) continue;
      const shadow = this.#shadow(bytes / width, unwritten);
      if (written && unwritten.length > 0) this.#written.push({ region, shadow });
      for (const argument of members) {
        const offset = (args[argument].address - address) / width;
        arrays[places[argument]] = new TrackedArray(this, shadow, { argument, offset, written, plain });
      }
    }
    this.monitor = new LaunchMonitor(this, program, grid, arrays, 0, NO_KNOWLEDGE);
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

  /** For a launch that was checked to its end: the written arguments that had undefined bytes, and those that remain. */
  stillUnwritten(): { readonly range: Argument; readonly bounds: Bounds }[] {
    return this.#written.map(({ region, shadow }) => ({
      range: region,
      bounds: shadow.stillUnwritten().map((index) => region.address + index * region.width),
    }));
  }

  free(): void {
    for (const shadow of this.#shadows) shadow.free();
  }

  /** Calls with the same `key` get the same array. */
  shared(length: number, key: object = {}): TrackedArray {
    const traits = { argument: undefined, offset: 0, written: true, plain: true };
    const array = this.#shared.get(key) ?? new TrackedArray(this, this.#shadow(length, [0, length]), traits);
    this.#shared.set(key, array);
    return array;
  }

  enter(grid: Grid, block: number, threads: number, inherited: Knowledge): void {
    this.order.enter(threads, inherited);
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
    const meant = [actor, earlier.actor].some((it) => this.#program.origins[it >> ORIGIN_SHIFT].allowRaces);
    if ((benign && !this.#thorough) || (meant && !copying)) return;
    this.#note(benign ? 1 : 0, actor, earlier.actor, () => {
      const sameWarp = ((actor ^ earlier.actor) & THREAD_MASK) >> order.warpShift === 0;
      const sameGrid = this.#grids[order.entryOf(earlier.epoch)] === this.#grids.at(-1);
      return {
        kind,
        access: this.#accessOf(order.epoch, actor, mode),
        other: this.#accessOf(earlier.epoch, earlier.actor, earlier.mode),
        scope: earlier.epoch >= order.blockEpoch ? (sameWarp ? 'warp' : 'block') : sameGrid ? 'grid' : 'launch',
        index,
        argument: array.argument,
      };
    });
    if (!this.#thorough) this.active = false;
  }

  unwritten(array: TrackedArray, index: number, actor: number, mode: AccessMode): void {
    this.#note(2, actor, actor, () => ({
      kind: 'uninitialized-read',
      access: this.#accessOf(this.order.epoch, actor, mode),
      index,
      argument: array.argument,
    }));
  }

  /** Reports two lanes of a warp, of which the second does not reach the operation, or gives it `unequal` arguments. */
  diverged(actor: number, other: number, unequal: boolean): void {
    const [access, missing] = [actor, other].map((it) => this.#accessOf(this.order.epoch, it));
    this.#note(3, actor, other, () => ({ kind: 'divergent-warp', access, other: missing, scope: 'warp', unequal }));
    if (!this.#thorough) this.active = false;
  }

  #shadow(length: number, unwritten: Bounds): Shadow {
    const shadow = new Shadow(length, unwritten, () => this.#outgrow());
    this.#shadows.push(shadow);
    return shadow;
  }

  #outgrow(): void {
    this.outgrown ||= this.active;
    this.active = false;
  }

  #note(group: number, actor: number, other: number, hazard: () => KernelHazard): void {
    const [first, second] = [actor >> ORIGIN_SHIFT, other >> ORIGIN_SHIFT];
    const key = 4 * (Math.min(first, second) * this.#program.origins.length + Math.max(first, second)) + group;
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

/** The outermost launch, or a child's. */
class LaunchMonitor implements Monitor {
  readonly args: Monitor['args'];
  readonly firstOrigin: number;
  readonly #detector: Detector;
  readonly #program: Program;
  readonly #grid: Grid;
  readonly #threads: number;
  readonly #inherited: Knowledge;
  /** For each warp, the first lane to reach the current tile operation. */
  readonly #firstLanes: { readonly actor: number; readonly places: readonly number[] }[] = [];

  constructor(
    detector: Detector,
    program: Program,
    grid: Grid,
    args: Monitor['args'],
    firstOrigin: number,
    inherited: Knowledge,
  ) {
    this.args = args;
    this.firstOrigin = firstOrigin;
    this.#detector = detector;
    this.#program = program;
    this.#grid = grid;
    this.#threads = grid.block[0] * grid.block[1] * grid.block[2];
    this.#inherited = inherited;
  }

  shared(length: number, reused: number | undefined): MonitoredShared {
    return this.#detector.shared(length, reused === undefined ? undefined : this.#program.arrays[reused]);
  }

  enter(block: number): void {
    this.#detector.spend(this.#threads);
    if (this.#detector.active) this.#detector.enter(this.#grid, block, this.#threads, this.#inherited);
  }

  turn(threads: number): void {
    this.#detector.spend(threads);
  }

  barrier(): void {
    if (this.#detector.active) this.#detector.order.barrier();
  }

  gridBarrier(): void {
    if (this.#detector.active) this.#detector.order.gridBarrier();
  }

  converge(origin: number, waiting: Int32Array | undefined): void {
    if (!this.#detector.active) return;
    const lanes = (1 << this.#detector.order.warpShift) - 1;
    const actor = (this.firstOrigin + origin) << ORIGIN_SHIFT;
    if (this.#firstLanes.length > 0) this.#firstLanes.length = 0;
    for (let thread = 1; waiting && thread < this.#threads; thread++) {
      if ((thread & lanes) === 0 || (waiting[thread] === 0) === (waiting[thread - 1] === 0)) continue;
      const [present, missing] = waiting[thread] === 0 ? [thread, thread - 1] : [thread - 1, thread];
      this.#detector.diverged(actor + present, actor + missing, false);
      return;
    }
  }

  warpBarrier(waiting: Int32Array): void {
    const { order, active } = this.#detector;
    const lanes = 1 << order.warpShift;
    for (let first = 0; active && first < this.#threads; first += lanes)
      if (waiting[first] === 0) order.warpBarrier(first, Math.min(this.#threads, first + lanes));
  }

  tile(actor: number, places: readonly number[]): void {
    if (!this.#detector.active) return;
    const warp = (actor & THREAD_MASK) >> this.#detector.order.warpShift;
    this.#firstLanes[warp] ??= { actor, places };
    const first = this.#firstLanes[warp];
    if (places.some((value, i) => value !== first.places[i])) this.#detector.diverged(first.actor, actor, true);
  }

  fence(thread: number, device: boolean): void {
    if (this.#detector.active) this.#detector.order.fence(thread, device);
  }

  child(kernel: number, thread: number, blocks: number, block: number, args: Monitor['args']): Monitor {
    const detector = this.#detector;
    const { program, firstOrigin } = (this.#program.kernels ?? [])[kernel];
    const grid: Grid = { blocks: [blocks, 1, 1], block: [block, 1, 1] };
    const inherited = detector.active ? detector.order.handOver(thread) : NO_KNOWLEDGE;
    return new LaunchMonitor(detector, program, grid, args, this.firstOrigin + firstOrigin, inherited);
  }
}
