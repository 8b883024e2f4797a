// Defines kernels from functions and from generated text.

import { checkReplaceable, compileProgram } from './compile.js';
import { DeferredProgram } from './deferred.js';
import type { Definition } from './front/source/definition.js';
import { callers } from './front/source/locate.js';
import type { Program, Promises, Tuning } from './ir.js';
import { printCuda, printHip } from './print/c/print.js';
import { printJs } from './print/js/print.js';
import type { Constants, Helpers, KernelArgs, Schema, Thread } from './thread.js';

export type { Schema };

export type Kernels = Record<string, Kernel>;

export interface KernelOptions<
  H extends Helpers = Helpers,
  C extends Constants = Constants,
  K extends Kernels = Kernels,
> extends Tuning {
  /** Functions in the kernel language that the kernel may call. */
  readonly helpers?: H;
  /** Values fixed at compile time. */
  readonly constants?: C;
  /** Kernels that this one may start with `t.launch`. */
  readonly kernels?: K;
  /** For errors and profiles. The default is the function's name. */
  readonly name?: string;
  /** Says that its threads are meant to race, so that the CPU device does not report it. */
  readonly allowRaces?: boolean;
  /**
   * @internal All the arrays that it may write. It is then compiled by the device thread, and any error in it is a fault.
   * Its launches count as reading every array.
   */
  readonly writes?: readonly string[];
}

export interface GeneratedOptions extends Promises {
  readonly name: string;
  /** The arrays that every launch overwrites entirely. */
  readonly whole?: readonly string[];
}

/** A function compiled to run on a device, once for each thread of a launch. */
export class Kernel<S extends Schema = Schema> {
  readonly name: string;
  readonly schema: S;
  /** The values that were fixed at compile time. */
  readonly constants: Readonly<Constants>;
  readonly #definition: Definition | undefined;
  #program: Program | DeferredProgram | undefined;

  /** @internal */
  constructor(schema: S, program: Program | DeferredProgram, definition?: Definition) {
    // Tables are copied, so that `with` is not affected by later changes to the caller's arrays.
    const copy = (value: unknown): unknown => (typeof value === 'object' ? structuredClone(value) : value);
    const constants = Object.entries(definition?.constants ?? {}).map(([name, value]) => [name, copy(value)]);
    this.constants = Object.freeze(Object.fromEntries(constants));
    this.#definition = definition;
    this.name = program.name;
    this.schema = Object.freeze({ ...schema });
    this.#program = program;
  }

  /** @internal */
  get program(): Program {
    const { header } = this;
    return header instanceof DeferredProgram ? header.program : header;
  }

  /** @internal Unlike `program`, this never compiles. */
  get header(): Program | DeferredProgram {
    if (this.#program === undefined) throw new Error(`Kernel ${this.name} is used after free().`);
    return this.#program;
  }

  /**
   * @internal Refuses kernels that cannot be children. A raw kernel has no IR to print with its parent's, and nothing
   * would check a generated kernel's promises.
   */
  static asChild(key: string, child: unknown): Program {
    if (child instanceof Kernel && (child.program.warpTiles || child.program.tiling))
      throw new TypeError(`kernels.${key} uses tiles, which a child cannot.`);
    if (child instanceof Kernel && child.#definition !== undefined) return child.program;
    throw new TypeError(`kernels.${key} cannot be a child. Pass what kernel() returns.`);
  }

  /** The same kernel, compiled with some of its constants replaced. */
  with(constants: Constants): Kernel<S> {
    const { name } = this.program;
    const unknown = Object.keys(constants).find((key) => !Object.hasOwn(this.constants, key));
    if (unknown !== undefined) {
      const known = Object.keys(this.constants).join(', ');
      throw new TypeError(
        `Kernel ${name} has no constant ${unknown}. ${known ? `Use ${known}.` : 'Give kernel() some in `constants`.'}`,
      );
    }
    if (this.#definition === undefined) return new Kernel(this.schema, this.program);
    checkReplaceable({ ...this.#definition, constants: this.constants }, constants);
    const definition = { ...this.#definition, schema: this.schema, constants: { ...this.constants, ...constants } };
    return new Kernel(this.schema, compileProgram(definition), definition);
  }

  /** Lets go of the compiled code. Devices unload it once its launches and graphs are gone. */
  free(): void {
    this.#program = undefined;
  }

  [Symbol.dispose](): void {
    this.free();
  }

  /** The code printed for a launch with 32-bit indices on separate, aligned arrays. */
  source(target: 'cuda' | 'hip' | 'cpu' = 'cuda'): string {
    if (target === 'cpu') return printJs(this.program, { wide: false, warpSize: 32 });
    const variant = { wide: false, distinct: true, aligned: true };
    if (target === 'cuda') return printCuda(this.program, variant, { arch: 90 });
    if (target === 'hip') return printHip(this.program, variant, { warpSize: 64, clockKhz: 100_000 });
    throw new TypeError(`Unknown target ${JSON.stringify(target)}. Use 'cuda', 'hip' or 'cpu'.`);
  }
}

/** Compiles `fn` from its source text, and throws `KernelError` if it is outside the kernel language. */
export function kernel<
  const S extends Schema,
  H extends Helpers = Record<never, never>,
  C extends Constants = Record<never, never>,
  K extends Kernels = Record<never, never>,
>(
  schema: S,
  fn: (args: KernelArgs<S>, t: Thread, env: Readonly<H & C & K>) => void,
  options: KernelOptions<H, C, K> = {},
): Kernel<S> {
  if (typeof fn !== 'function') {
    throw new TypeError(
      `kernel() takes a schema and then a function, but its second argument is of type ${typeof fn}.`,
    );
  }
  const { helpers, constants, maxThreads, minBlocks, maxRegisters, allowRaces, writes } = options;
  const { name = fn.name || 'kernel' } = options;
  const text = Function.prototype.toString.call(fn);
  const kernels = Object.fromEntries(
    Object.entries(options.kernels ?? {}).map(([key, child]) => [key, Kernel.asChild(key, child)]),
  );
  const tuning = { maxThreads, minBlocks, maxRegisters };
  const definition = {
    name,
    schema,
    text,
    helpers,
    constants,
    kernels,
    tuning,
    allowRaces,
    writes,
    callers: callers(kernel),
  };
  return new Kernel(schema, writes ? new DeferredProgram(definition) : compileProgram(definition), definition);
}

/** Compiles the text of a function. The promises in `options` remove checks, so breaking one corrupts memory. */
export function generatedKernel(schema: Schema, source: string, options: GeneratedOptions): Kernel {
  const { name, whole, ...promises } = options;
  return new Kernel(schema, compileProgram({ name, schema, text: source, promises, whole }));
}
