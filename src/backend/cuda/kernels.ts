// Launches Freshet's own kernels: picks the variant, and lays out the arguments as kernel/abi.ts says.

import { DTYPES } from '../../base/dtype.js';
import { Launch, type Work } from '../../command/command.js';
import { variantOf } from '../../command/launch.js';
import { HIDDEN_PARAMETERS } from '../../kernel/abi.js';
import type { Program } from '../../kernel/ir.js';
import { printCuda } from '../../kernel/print-c.js';
import { Struct } from '../native.js';
import type { Compiler } from './compiler.js';
import { type Driver, KERNEL_NODE } from './driver.js';
import type { Origin } from './fault-log.js';
import type { Memory } from './memory.js';
import { Module } from './modules.js';

/** CUDA takes 4 KiB of parameters. */
const MOST_PARAMETERS = 512;

interface Entry {
  readonly program: Program;
  readonly variants: (Module | undefined)[];
}

export class Kernels {
  readonly #driver: Driver;
  readonly #compiler: Compiler;
  readonly #memory: Memory;
  readonly #arch: number;
  readonly #log: number;
  readonly #entries = new Map<number, Entry>();
  readonly #forgotten: Entry[] = [];
  /** Each parameter has eight bytes here, and the table points at each in turn. */
  readonly #slots = new Struct(8 * MOST_PARAMETERS);
  readonly #table = new Struct(8 * MOST_PARAMETERS);
  readonly #node = new Struct(KERNEL_NODE.bytes);

  constructor(driver: Driver, compiler: Compiler, memory: Memory, arch: number, log: number) {
    this.#driver = driver;
    this.#compiler = compiler;
    this.#memory = memory;
    this.#arch = arch;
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

  canFault(work: Work): boolean {
    return this.#entry(work).program.sites.length > 0;
  }

  module(work: Work): Module {
    const { program, variants } = this.#entry(work);
    const traits = work.values[Launch.Variant];
    variants[traits] ??= new Module(this.#driver, this.#compiler, program.entry, () =>
      printCuda(program, variantOf(traits), { arch: this.#arch }),
    );
    return variants[traits];
  }

  launch(stream: number, work: Work, origin: Origin, replay: number): void {
    const code = this.module(work).function;
    const v = work.values;
    this.#writeArguments(work, origin, replay);
    const status = this.#driver.status.launch(
      code,
      v[0],
      v[1],
      v[2],
      v[3],
      v[4],
      v[5],
      v[Launch.SharedBytes],
      stream,
      this.#table.address,
      0,
    );
    if (status !== 0) this.#driver.check('cuLaunchKernel', status);
  }

  /** Changes a graph node's arguments for later launches. Those in flight keep theirs. */
  patch(exec: number, node: number, work: Work, origin: Origin, replay: number): void {
    const parameters = this.#node;
    parameters.set64(KERNEL_NODE.func, this.module(work).function);
    for (let i = 0; i < 6; i++) parameters.set32(KERNEL_NODE.dimensions + 4 * i, work.values[Launch.Blocks + i]);
    parameters.set32(KERNEL_NODE.sharedBytes, work.values[Launch.SharedBytes]);
    parameters.set64(KERNEL_NODE.parameters, this.#table.address);
    this.#writeArguments(work, origin, replay);
    this.#driver.execSetKernel(exec, node, parameters.address);
  }

  /** Launches one block of a kernel of the back end's own, whose parameters are all of eight bytes. */
  launchPlain(stream: number, module: Module, threads: number, values: readonly number[]): void {
    for (let i = 0; i < values.length; i++) this.#slots.set64(8 * i, values[i]);
    this.#driver.launch(module.function, 1, 1, 1, threads, 1, 1, 0, stream, this.#table.address, 0);
  }

  /** Unloads what was forgotten, which waits for running kernels. */
  tidy(): void {
    for (const { variants } of this.#forgotten.splice(0)) for (const module of variants) module?.unload();
  }

  close(): void {
    for (const id of [...this.#entries.keys()]) this.forget(id);
    this.tidy();
  }

  #entry(work: Work): Entry {
    return this.#entries.get(work.target) as Entry;
  }

  #writeArguments(work: Work, origin: Origin, replay: number): void {
    const { accesses, values } = work;
    const { params } = this.#entry(work).program;
    const slots = this.#slots;
    if (params.length + accesses.length + HIDDEN_PARAMETERS > MOST_PARAMETERS) {
      throw new Error(`its ${params.length} arguments take more than CUDA's 4 KiB of parameters`);
    }
    let at = 0;
    for (let i = 0, array = 0, word = Launch.Scalars; i < params.length; i++, at += 8) {
      if (params[i].array) {
        const range = accesses[array++];
        slots.set64(at, this.#memory.address(range));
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
  }
}
