// The CPU device's raw kernels, by their numbers. All that compiles and runs them is loaded with the first one.

import { messageOf } from '../../../base/errors.js';
import type { RawProgram } from '../../../kernel/raw.js';
import type { RawCompiler } from './compiler.js';
import type { RawKernel } from './kernel.js';

export class RawKernels {
  /** Those being compiled. The promises never reject. */
  readonly pending = new Map<number, Promise<void>>();
  readonly #compiled = new Map<number, RawKernel | Error>();
  #compiler: RawCompiler | undefined;
  #closed = false;

  define(id: number, program: RawProgram): Promise<void> {
    const compiling = this.#compile(program).then((result) => {
      if (this.pending.delete(id)) this.#compiled.set(id, result);
    });
    this.pending.set(id, compiling);
    return compiling;
  }

  /** Throws if it did not compile. */
  get(id: number): RawKernel {
    const result = this.#compiled.get(id) as RawKernel | Error;
    if (result instanceof Error) throw result;
    return result;
  }

  forget(id: number): void {
    this.pending.delete(id);
    this.#compiled.delete(id);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#compiler?.stop();
  }

  async #compile(program: RawProgram): Promise<RawKernel | Error> {
    try {
      const { RawCompiler } = await import('./compiler.js');
      if (this.#closed) return new Error('the device has closed');
      this.#compiler ??= new RawCompiler();
      return await this.#compiler.compile(program);
    } catch (error) {
      return new Error(messageOf(error));
    }
  }
}
