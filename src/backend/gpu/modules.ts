// Loaded kernels. Each variant is compiled when it is first needed.

import { link } from '../cuda/linker.js';
import type { CodeOptions } from '../cuda/nvrtc.js';
import { addressOf, out, through } from '../native.js';
import type { Compiler } from './compiler.js';
import { CU, type Driver } from './driver.js';
import type { Occupancy } from './occupancy.js';

/** One compiled function. */
export class Module {
  /** Set while the compiler works on it. */
  pending: Promise<void> | undefined;
  /** Set by its first launch. */
  occupancy: Occupancy | undefined;
  readonly #driver: Driver;
  readonly #entry: string;
  /** NVRTC's path, while the code is still to be linked. */
  #unlinked: string | undefined;
  #cubin: Uint8Array | undefined;
  #error: unknown;
  #handle = 0;
  #function = 0;

  constructor(driver: Driver, compiler: Compiler, entry: string, source: () => string, options: CodeOptions = {}) {
    this.#unlinked = options.children ? compiler.path : undefined;
    this.#driver = driver;
    this.#entry = entry;
    try {
      const cubin = compiler.cubin(source(), options);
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
    const driver = this.#driver;
    if (this.#unlinked !== undefined) this.#cubin = link(driver, this.#cubin, this.#unlinked);
    this.#unlinked = undefined;
    this.#handle ||= out(driver.moduleLoad, addressOf(this.#cubin));
    this.#function = through((result) => {
      const status = driver.status.moduleFunction(result, this.#handle, this.#entry);
      if (status === CU.ERROR_NOT_FOUND)
        throw new Error(`its source has no extern "C" __global__ function ${this.#entry}`);
      driver.check('cuModuleGetFunction', status);
    });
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
