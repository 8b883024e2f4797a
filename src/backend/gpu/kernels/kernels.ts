// Launches Freshet's own kernels: picks the variant, and lays out the arguments as kernel/abi.ts says.

import { DTYPES } from '../../../base/dtype.js';
import { Launch, Trait, type Work } from '../../../command/command.js';
import { threadsPerBlock, variantOf } from '../../../command/launch.js';
import type { DeviceInfo } from '../../../command/protocol.js';
import { HIDDEN_PARAMETERS, type TileLaunch } from '../../../kernel/abi.js';
import type { Program } from '../../../kernel/ir.js';
import { isRaw, parameterBytesOf } from '../../../kernel/raw.js';
import { Struct } from '../../native.js';
import type { Driver } from '../driver/driver.js';
import type { Origin } from '../fault-log.js';
import type { Memory } from '../memory/memory.js';
import type { Workspace } from '../memory/workspace.js';
import type { Compiler } from './compiler.js';
import { Module } from './modules.js';
import { Occupancy } from './occupancy.js';
import { TensorMaps } from './tensor-maps.js';

/** A launch takes 4 KiB of parameters. */
const MOST_PARAMETERS = 512;

/** Where a launch runs, and how its faults name it. */
export interface Setting {
  readonly workspace: Workspace;
  readonly origin: Origin;
  /** The address of the replay word, or zero. */
  readonly replay: number;
  /** Whether it may start before the previous kernel has ended. Both must have the `Overlapped` trait. */
  readonly early?: boolean;
}

interface Entry {
  readonly program: Program;
  readonly variants: (Module | undefined)[];
  /** Made at the first launch of a kernel with block tiles. */
  tiles?: TileLaunch;
  maps?: TensorMaps;
}

/**
 * Moves blocks from x to z until x has fewer than 2³² threads. The kernel recovers its block index from the launch's
 * thread counts.
 */
function foldGrid(values: readonly number[]): readonly number[] {
  const blocks = values[Launch.Blocks];
  const folds = Math.ceil(blocks / Math.floor((2 ** 32 - 1) / values[Launch.Block]));
  if (folds === 1) return values;
  return values
    .with(Launch.Blocks, Math.ceil(blocks / folds))
    .with(Launch.Blocks + 2, folds * values[Launch.Blocks + 2]);
}

export class Kernels {
  readonly #driver: Driver;
  readonly #compiler: Compiler;
  readonly #memory: Memory;
  readonly #info: DeviceInfo;
  readonly #log: number;
  readonly #entries = new Map<number, Entry>();
  readonly #forgotten: Entry[] = [];
  /** Each parameter has eight bytes here, and the table points at each in turn. */
  readonly #slots = new Struct(8 * MOST_PARAMETERS);
  readonly #table = new Struct(8 * MOST_PARAMETERS);
  /** The same for a launch with tensor maps, which are too large for a slot. */
  readonly #tableWithMaps = new Struct(8 * MOST_PARAMETERS);
  /** The address of the table that `#writeArguments` last filled. */
  #arguments = 0;
  readonly #node: Struct;
  readonly #overlaps: boolean;

  constructor(driver: Driver, compiler: Compiler, memory: Memory, info: DeviceInfo, log: number, overlap: boolean) {
    this.#overlaps = overlap && compiler.target.overlaps;
    this.#node = new Struct(driver.vendor.kernelNode.bytes);
    this.#driver = driver;
    this.#compiler = compiler;
    this.#memory = memory;
    this.#info = info;
    this.#log = log;
    for (let i = 0; i < MOST_PARAMETERS; i++) this.#table.set64(8 * i, this.#slots.address + 8 * i);
  }

  define(id: number, program: Program): void {
    this.#entries.set(id, { program, variants: [] });
  }

  forget(id: number): void {
    const entry = this.#entries.get(id);
    if (entry) this.#forgotten.push(entry);
    this.#entries.delete(id);
  }

  /** Whether the kernel can fault or print, and so must be told which launch it belongs to. */
  reports(work: Work): boolean {
    const { sites, prints } = this.#entry(work).program;
    return sites.length + prints.length > 0;
  }

  /** Whether a conditional node's body, or an automatic graph, can hold it. */
  isSimple(work: Work): boolean {
    const { children, cooperative } = this.#entry(work).program;
    return !children && !cooperative;
  }

  /**
   * Overlapping pays if a launch is so small that its start-up is much of its time, or if it can load its inputs early.
   */
  canOverlap(work: Work, settled: (access: number) => boolean): boolean {
    const { values } = work;
    const threads = values[Launch.Threads] * values[Launch.Threads + 1] * values[Launch.Threads + 2];
    const small = threads <= this.#info.processors * this.#info.threadsPerProcessor;
    const gains = small || this.#readsAhead(work, settled);
    return this.#overlaps && gains && this.isSimple(work) && !isRaw(this.#entry(work).program);
  }

  /**
   * Returns the work with the `Overlapped` trait. `settled` says, for the index of an access, whether nothing in the
   * graph writes that memory.
   */
  overlapped<W extends Work>(work: W, settled: (access: number) => boolean): W {
    const traits = Trait.Overlapped | (this.#readsAhead(work, settled) ? Trait.Ahead : 0);
    return { ...work, values: work.values.with(Launch.Variant, work.values[Launch.Variant] | traits) };
  }

  #readsAhead(work: Work, settled: (access: number) => boolean): boolean {
    const { streamed = [] } = this.#entry(work).program;
    return streamed.length > 0 && streamed.every(settled);
  }

  /** Returns a number that identifies the kernel and variant that the launch runs as a graph node. */
  codeOf(work: Work): number {
    return work.target * 256 + this.#traitsOf(this.#entry(work).program, work);
  }

  /** The number of kernels that the next `tidy` will unload. */
  get postponed(): number {
    return this.#forgotten.length;
  }

  module(work: Work): Module {
    const { program, variants } = this.#entry(work);
    const traits = this.#traitsOf(program, work);
    variants[traits] ??= new Module(
      this.#driver,
      this.#compiler,
      program.entry,
      () => (isRaw(program) ? program.raw : this.#compiler.target.print(program, variantOf(traits))),
      program,
    );
    return variants[traits];
  }

  /** Loads the kernel, which waits for running ones. */
  occupancy(work: Work): Occupancy {
    const module = this.module(work);
    if (module.occupancy === undefined) {
      const entry = this.#entry(work);
      const { program } = entry;
      const code = module.function;
      if (isRaw(program)) this.#checkParameters(program, code);
      entry.tiles ??= program.tiling && this.#compiler.target.planTiles(program);
      const { tiles } = entry;
      if (tiles?.maps.length) entry.maps ??= new TensorMaps(program, tiles.maps, this.#memory, this.#driver.extensions);
      module.occupancy = new Occupancy(this.#driver, this.#info, code, tiles);
    }
    return module.occupancy;
  }

  launch(stream: number, work: Work, setting: Setting): void {
    const { status: calls, check } = this.#driver;
    const v = this.#writeArguments(work, setting);
    const code = this.module(work).function;
    const [shared, table] = [v[Launch.SharedBytes], this.#arguments];
    const status = setting.early
      ? this.#launchEarly(stream, code, v, shared, table)
      : this.#entry(work).program.cooperative
        ? calls.launchCooperative(code, v[0], v[1], v[2], v[3], v[4], v[5], shared, stream, table)
        : calls.launch(code, v[0], v[1], v[2], v[3], v[4], v[5], shared, stream, table, 0);
    if (status === 0) return;
    const { largestBlock, registers } = this.occupancy(work).report();
    if (threadsPerBlock(v) > largestBlock) {
      throw new Error(
        `its block has ${threadsPerBlock(v)} threads, and with ${registers} registers each the limit is ${largestBlock}`,
      );
    }
    check('launch', status);
  }

  /** Changes a graph node's arguments for later launches. Those in flight keep theirs. False if the driver refuses. */
  patch(exec: number, node: number, work: Work, setting: Setting): boolean {
    const parameters = this.#node;
    const layout = this.#driver.vendor.kernelNode;
    const values = this.#writeArguments(work, setting);
    parameters.set64(layout.func, this.module(work).function);
    for (let axis = 0; axis < 3; axis++) {
      parameters.set32(layout.blocks + 4 * axis, values[Launch.Blocks + axis]);
      parameters.set32(layout.block + 4 * axis, values[Launch.Block + axis]);
    }
    parameters.set32(layout.sharedBytes, values[Launch.SharedBytes]);
    parameters.set64(layout.parameters, this.#arguments);
    return this.#driver.status.execSetKernel(exec, node, parameters.address) === 0;
  }

  /** Launches one block of a kernel of the back end's own, whose parameters are all of eight bytes. */
  launchPlain(stream: number, module: Module, threads: number, values: readonly number[], early = false): void {
    for (let i = 0; i < values.length; i++) this.#slots.set64(8 * i, values[i]);
    if (early)
      this.#driver.check(
        'launch',
        this.#launchEarly(stream, module.function, [1, 1, 1, threads, 1, 1], 0, this.#table.address),
      );
    else this.#driver.launch(module.function, 1, 1, 1, threads, 1, 1, 0, stream, this.#table.address, 0);
  }

  /** Unloads what was forgotten, which waits for running kernels. */
  tidy(): void {
    for (const { variants } of this.#forgotten.splice(0)) for (const module of variants) module?.unload();
  }

  #launchEarly(stream: number, code: number, sizes: readonly number[], sharedBytes: number, table: number): number {
    return this.#driver.extensions.launchEarly?.(stream, code, sizes, sharedBytes, table) as number;
  }

  #traitsOf(program: Program, { values }: Work): number {
    if (isRaw(program)) return 0;
    const whole = program.needsBlocks && threadsPerBlock(values) % this.#info.warpSize === 0;
    return (values[Launch.Variant] & Trait.Compiled) | (whole ? Trait.WholeWarps : 0);
  }

  #entry(work: Work): Entry {
    return this.#entries.get(work.target) as Entry;
  }

  /** A schema that disagrees with the C would pass garbage, so the two are compared by size. */
  #checkParameters(program: Program, code: number): void {
    const sizes = this.#driver.extensions.parameterBytes?.(code);
    const declared = parameterBytesOf(program);
    if (sizes && `${sizes}` !== `${declared}`) {
      throw new Error(
        `its C parameters have [${sizes.join(', ')}] bytes, but those of its schema have [${declared.join(', ')}]`,
      );
    }
  }

  /** Gives the launch's values, with its sizes settled. */
  #writeArguments(work: Work, { workspace, origin, replay }: Setting): readonly number[] {
    const { accesses } = work;
    const occupancy = this.occupancy(work);
    const { program, tiles, maps } = this.#entry(work);
    const { params, cooperative } = program;
    const values = occupancy.size(work.values, cooperative);
    const mapCount = tiles?.maps.length ?? 0;
    const withLengths = !isRaw(program);
    const slots = this.#slots;
    if (params.length + accesses.length + HIDDEN_PARAMETERS + (mapCount && 16 * mapCount + 8) > MOST_PARAMETERS) {
      throw new Error(`its ${params.length} arguments take more than a launch's 4 KiB of parameters`);
    }
    let at = 0;
    for (let i = 0, array = 0, word = Launch.Scalars; i < params.length; i++, at += 8) {
      if (params[i].array) {
        const range = accesses[array++];
        slots.set64(at, this.#memory.address(range));
        if (!withLengths) continue;
        at += 8;
        slots.set64(at, range.bytes / DTYPES[params[i].dtype].bytes);
      } else {
        slots.set32(at, values[word++]).set32(at + 4, values[word++]);
      }
    }
    for (let axis = 0; axis < 3; axis++, at += 8) slots.set64(at, values[Launch.Threads + axis]);
    slots
      .set64(at, this.#log)
      .set64(at + 8, origin)
      .set64(at + 16, replay);
    if (cooperative) slots.set64(at + 24, workspace.barrier);
    this.#arguments = (maps ? this.#tableWithMaps : this.#table).address;
    if (maps) {
      slots.set64(at + 24, maps.update(work));
      this.#tableWithMaps.words.set(this.#table.words.subarray(0, (at + 32) / 4));
      for (let i = 0; i < mapCount; i++) this.#tableWithMaps.set64(at + 32 + 8 * i, maps.addressOf(i));
    }
    return this.#driver.vendor.foldsGrids && withLengths ? foldGrid(values) : values;
  }
}
