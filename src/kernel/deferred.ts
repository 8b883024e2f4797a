// Freshet's own kernels declare the arrays that they write. A launch then needs no compiled code, so the device thread can
// compile them in place of the event loop.

import { compileProgram } from './compile.js';
import { checkDefinition, type Definition, textOf } from './front/source/definition.js';
import type { Parameter, Program } from './ir.js';

/** What a launch is checked against, and takes its accesses from. */
export type Header = Pick<
  Program,
  'name' | 'params' | 'form' | 'maxThreads' | 'block' | 'tiling' | 'warpTiles' | 'needsBlocks' | 'dynamicShared'
>;

/**
 * A header that is made from a definition alone. It knows nothing of the kernel's body, so a launch must give any block
 * that the kernel needs, and cannot have dynamic shared memory.
 */
export class DeferredProgram implements Header {
  readonly name: string;
  readonly params: readonly Parameter[];
  readonly form: Program['form'];
  readonly maxThreads: number | undefined;
  readonly needsBlocks = false;
  readonly dynamicShared = false;
  /** Plain data, which can be sent to another thread. */
  readonly definition: Definition;
  #program: Program | undefined;

  constructor(definition: Definition) {
    const { declared, form } = checkDefinition(definition);
    const writes = new Set(definition.writes);
    const helpers = Object.entries(definition.helpers ?? {}).map(([name, helper]) => [name, { text: textOf(helper) }]);
    this.name = definition.name;
    this.params = declared.map((parameter) => {
      const written = writes.has(parameter.name);
      return { ...parameter, reads: parameter.array, writes: written, accumulates: written, whole: 'no' };
    });
    this.form = form.fields.every(([, { kind }]) => kind === 'plain') ? undefined : form;
    this.maxThreads = definition.tuning?.maxThreads;
    this.definition = { ...definition, helpers: Object.fromEntries(helpers) };
  }

  get compiled(): boolean {
    return this.#program !== undefined;
  }

  /** Compiles it on this thread too, as explaining a fault needs to. */
  get program(): Program {
    this.#program ??= compileProgram(this.definition);
    return this.#program;
  }
}
