// Loaded kernels. Each variant is compiled when it is first needed.

import { addressOf, through } from '../../native.js';
import { CU } from '../driver/abi.js';
import type { Driver } from '../driver/driver.js';
import type { CodeOptions } from '../vendor.js';
import type { Compiler } from './compiler.js';
import type { Occupancy } from './occupancy.js';

/** One compiled function. */
export class Module {
  /** Set while the compiler works on it. */
  pending: Promise<void> | undefined;
  /** Set by its first launch. */
  occupancy: Occupancy | undefined;
  readonly #driver: Driver;
  readonly #entry: string;
  readonly #compiler: Compiler;
  #unlinked: boolean;
  #binary: Uint8Array | undefined;
  #error: unknown;
  #handle = 0;
  #function = 0;

  constructor(driver: Driver, compiler: Compiler, entry: string, source: () => string, options: CodeOptions = {}) {
    this.#compiler = compiler;
    this.#unlinked = options.children === true;
    this.#driver = driver;
    this.#entry = entry;
    try {
      const binary = compiler.binary(source(), options);
      if (binary instanceof Promise) this.pending = this.#receive(binary);
      else this.#binary = binary;
    } catch (error) {
      this.#error = error;
    }
  }

  /** Loads it if need be, which waits for running kernels. Throws if it did not compile. */
  get function(): number {
    if (this.#function !== 0) return this.#function;
    if (this.#binary === undefined) throw this.#error;
    const driver = this.#driver;
    const { target, path } = this.#compiler;
    if (this.#unlinked && driver.extensions.link)
      this.#binary = driver.extensions.link({ bytes: this.#binary, ptx: target.ptx }, path);
    this.#unlinked = false;
    this.#handle ||= driver.resources.create(driver.moduleLoad, driver.moduleUnload, addressOf(this.#binary));
    this.#function = through((result) => {
      const status = driver.status.moduleFunction(result, this.#handle, this.#entry);
      if (status === CU.ERROR_NOT_FOUND)
        throw new Error(`its source has no extern "C" __global__ function ${this.#entry}`);
      driver.check('moduleFunction', status);
    });
    return this.#function;
  }

  get loaded(): boolean {
    return this.#function !== 0;
  }

  unload(): void {
    this.#driver.resources.destroy(this.#handle);
    this.#handle = this.#function = 0;
  }

  async #receive(binary: Promise<Uint8Array>): Promise<void> {
    try {
      this.#binary = await binary;
    } catch (error) {
      this.#error = error;
    }
    this.pending = undefined;
  }
}
