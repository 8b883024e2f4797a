// Loaded kernels. Each variant is compiled when it is first needed.

import { addressOf, out } from '../native.js';
import type { Compiler } from './compiler.js';
import type { Driver } from './driver.js';

/** One compiled function. */
export class Module {
  /** Set while the compiler works on it. */
  pending: Promise<void> | undefined;
  readonly #driver: Driver;
  readonly #entry: string;
  #cubin: Uint8Array | undefined;
  #error: unknown;
  #handle = 0;
  #function = 0;

  constructor(driver: Driver, compiler: Compiler, entry: string, source: () => string) {
    this.#driver = driver;
    this.#entry = entry;
    try {
      const cubin = compiler.cubin(source());
      if (cubin instanceof Promise) this.pending = this.#receive(cubin);
      else this.#cubin = cubin;
    } catch (error) {
      this.#error = error;
    }
  }

  /** Loads it if need be, which waits for running kernels. Throws if it did not compile. */
  get function(): number {
    if (this.#function !== 0) return this.#function;
    if (this.#cubin === undefined) throw this.#error;
    this.#handle ||= out(this.#driver.moduleLoad, addressOf(this.#cubin));
    this.#function = out(this.#driver.moduleFunction, this.#handle, this.#entry);
    return this.#function;
  }

  get loaded(): boolean {
    return this.#function !== 0;
  }

  unload(): void {
    if (this.#handle !== 0) this.#driver.moduleUnload(this.#handle);
    this.#handle = this.#function = 0;
  }

  async #receive(cubin: Promise<Uint8Array>): Promise<void> {
    try {
      this.#cubin = await cubin;
    } catch (error) {
      this.#error = error;
    }
    this.pending = undefined;
  }
}
