// Gets the binary for a source: from the disk cache, or from a pool of compiler threads.

import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { DeviceUnavailable, messageOf } from '../../base/errors.js';
import type { Startups } from '../../base/startups.js';
import { CacheEntry } from '../kernel-cache.js';
import type { Found } from '../libraries.js';
import { type Driver, formatVersion } from './driver.js';
import { Rtc } from './rtc.js';
import type { CodeOptions, Target, Vendor } from './vendor.js';

const MOST_THREADS = Math.max(1, Math.min(4, availableParallelism() - 2));

export class Compiler {
  compiles = 0;
  readonly target: Target;
  readonly #kind: Vendor['kind'];
  readonly #rtc: Found<Rtc>;
  readonly #version: string;
  readonly #startups: Startups;
  readonly #idle: Worker[] = [];
  readonly #waiting: (() => void)[] = [];
  readonly #replies = new Set<Promise<unknown>>();
  #working = 0;
  #stopped = false;

  constructor({ vendor, version }: Driver, target: Target, startups: Startups) {
    try {
      this.#rtc = Rtc.find(vendor.rtc, version);
    } catch (error) {
      throw new DeviceUnavailable(`${messageOf(error)}. Install it with: ${vendor.rtc.library.install}`);
    }
    this.target = target;
    this.#startups = startups;
    this.#kind = vendor.kind;
    this.#version = this.#rtc.api.version ?? formatVersion(version);
  }

  get path(): string {
    return this.#rtc.path;
  }

  binary(source: string, code: CodeOptions): Uint8Array | Promise<Uint8Array> {
    const options = this.target.options(code);
    const entry = new CacheEntry([source, ...options, this.#version]);
    return (
      entry.read() ??
      this.#compile(source, options).then((binary) => {
        entry.write(binary);
        return binary;
      })
    );
  }

  /**
   * Waits for the compiles that have begun, and refuses the rest. A thread that is ended in its first one cannot repair
   * the handlers of signals, and aborts the process if it is still loading koffi.
   */
  async stop(): Promise<void> {
    this.#stopped = true;
    await Promise.allSettled(this.#replies);
  }

  #startThread(): Worker {
    const entry = new URL('./compile-thread.js', import.meta.url);
    return this.#startups.start(
      (startup) => new Worker(entry, { workerData: { kind: this.#kind, path: this.path, startup } }),
    );
  }

  async #compile(source: string, options: readonly string[]): Promise<Uint8Array> {
    this.compiles++;
    if (this.#working < MOST_THREADS) this.#working++;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      if (this.#stopped) throw new Error('the device has stopped compiling');
      const worker = this.#idle.pop() ?? this.#startThread();
      worker.ref();
      worker.postMessage({ source, options });
      const reply = once(worker, 'message');
      this.#replies.add(reply);
      const [{ binary, error }] = await reply.finally(() => this.#replies.delete(reply));
      worker.unref();
      this.#idle.push(worker);
      if (error !== undefined) throw new Error(error);
      return binary;
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#working--;
    }
  }
}
