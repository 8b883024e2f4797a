// The race check of one launch and its children: sets up the shadows, and follows the threads.

import { DTYPES } from '../../base/dtype.js';
import type { Program } from '../../kernel/ir.js';
import { type Monitor, type MonitoredShared, ORIGIN_SHIFT, THREAD_MASK } from '../../kernel/monitor.js';
import { type Knowledge, NO_KNOWLEDGE } from './order.js';
import type { Bounds } from './ranges.js';
import { type Grid, Recorder, type RecorderOptions } from './recorder.js';
import type { Shadow } from './shadow.js';
import { TrackedArray } from './tracked-array.js';
import { usageOf } from './usage.js';

/** An array argument. Arrays can overlap only if they have the same `memory`. */
export interface Argument {
  readonly memory: unknown;
  readonly address: number;
  readonly bytes: number;
}

export interface DetectorOptions extends RecorderOptions {
  /** The addresses of an argument's bytes that nothing has written. */
  unwritten(argument: Argument): Bounds;
}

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

export class Detector extends Recorder {
  readonly monitor: Monitor;
  readonly #shared = new Map<object, TrackedArray>();
  readonly #written: { readonly region: Region; readonly shadow: Shadow }[] = [];

  constructor(program: Program, grid: Grid, args: readonly Argument[], options: DetectorOptions) {
    const usage = usageOf(program);
    super(program.origins, usage, options);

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
      const shadow = this.shadow(bytes / width, unwritten);
      if (written && unwritten.length > 0) this.#written.push({ region, shadow });
      for (const argument of members) {
        const offset = (args[argument].address - address) / width;
        arrays[places[argument]] = new TrackedArray(this, shadow, { argument, offset, written, plain });
      }
    }
    this.monitor = new LaunchMonitor(this, program, grid, arrays, 0, NO_KNOWLEDGE);
  }

  /** For a launch that was checked to its end: the written arguments that had undefined bytes, and those that remain. */
  stillUnwritten(): { readonly range: Argument; readonly bounds: Bounds }[] {
    return this.#written.map(({ region, shadow }) => ({
      range: region,
      bounds: shadow.stillUnwritten().map((index) => region.address + index * region.width),
    }));
  }

  /** Calls with the same `key` get the same array. */
  shared(length: number, key: object = {}): TrackedArray {
    const traits = { argument: undefined, offset: 0, written: true, plain: true };
    const array = this.#shared.get(key) ?? new TrackedArray(this, this.shadow(length, [0, length]), traits);
    this.#shared.set(key, array);
    return array;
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
