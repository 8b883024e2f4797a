// Gets the cubin for a source: from the disk cache, or from a pool of compiler threads.

import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { type CodeOptions, compileOptions, type Nvrtc } from '../cuda/nvrtc.js';
import { CacheEntry } from '../kernel-cache.js';
import type { Found } from '../libraries.js';

const MOST_THREADS = Math.max(1, Math.min(4, availableParallelism() - 2));

export class Compiler {
  compiles = 0;
  readonly #nvrtc: Found<Nvrtc>;
  readonly #arch: number;
  readonly #idle: Worker[] = [];
  readonly #waiting: (() => void)[] = [];
  #working = 0;

  constructor(nvrtc: Found<Nvrtc>, arch: number) {
    this.#nvrtc = nvrtc;
    this.#arch = arch;
  }

  get path(): string {
    return this.#nvrtc.path;
  }

  cubin(source: string, code: CodeOptions): Uint8Array | Promise<Uint8Array> {
    const options = compileOptions(this.#arch, code);
    const entry = new CacheEntry([source, ...options, this.#nvrtc.api.version]);
    return (
      entry.read() ??
      this.#compile(source, options).then((cubin) => {
        entry.write(cubin);
        return cubin;
      })
    );
  }

  async #compile(source: string, options: readonly string[]): Promise<Uint8Array> {
    this.compiles++;
    if (this.#working < MOST_THREADS) this.#working++;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      const worker =
        this.#idle.pop() ??
        new Worker(new URL('./compile-thread.js', import.meta.url), { workerData: this.#nvrtc.path });
      worker.ref();
      worker.postMessage({ source, options });
      const [{ cubin, error }] = await once(worker, 'message');
      worker.unref();
      this.#idle.push(worker);
      if (error !== undefined) throw new Error(error);
      return cubin;
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#working--;
    }
  }
}
