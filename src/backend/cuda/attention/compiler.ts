// Gets cuDNN's compiled plan for a pass of attention: from the disk cache, or from a child process. cuDNN runs NVRTC for
// about a second for each shape, and aborts its process on some errors.

import { availableParallelism } from 'node:os';
import { getOrInsert } from '../../../base/containers/memoise.js';
import type { Attention } from '../../../command/library-calls.js';
import { CompileProcess } from '../../gpu/kernels/compile-process.js';
import { CacheEntry } from '../../kernel-cache.js';
import { operationsOf } from './passes.js';

const ENTRY = new URL('./plan-main.js', import.meta.url);
const MOST_PROCESSES = Math.max(1, Math.min(4, availableParallelism() - 2));

export interface PlanJob {
  readonly call: Attention;
  /** cuDNN's own description of the card. */
  readonly card: Uint8Array;
  readonly driverVersion: number;
}

export class PlanCompiler {
  readonly #target: Omit<PlanJob, 'call'>;
  readonly #release: number;
  readonly #unfinished = new Map<string, Promise<Uint8Array>>();
  readonly #running = new Set<CompileProcess<PlanJob>>();
  #stopped = false;

  constructor(target: Omit<PlanJob, 'call'>, release: number) {
    this.#target = target;
    this.#release = release;
  }

  /** Rejects if cuDNN refuses the call, and after `stop`. */
  async compile(call: Attention): Promise<Uint8Array> {
    const { key } = operationsOf(call, this.#release);
    const entry = new CacheEntry([`cuDNN ${this.#release}`, Buffer.from(this.#target.card).toString(), key]);
    const compile = async (): Promise<Uint8Array> => {
      try {
        const plan = await this.#run(call);
        await entry.write(plan);
        return plan;
      } finally {
        this.#unfinished.delete(key);
      }
    };
    return entry.read() ?? getOrInsert(this.#unfinished, key, compile);
  }

  get stopped(): boolean {
    return this.#stopped;
  }

  stop(): void {
    this.#stopped = true;
    for (const child of this.#running) child.kill();
  }

  async #run(call: Attention): Promise<Uint8Array> {
    while (this.#running.size >= MOST_PROCESSES) await Promise.race([...this.#running].map(({ ended }) => ended));
    if (this.#stopped) throw new Error('the device has stopped compiling');
    return new Promise((resolve, reject) => {
      const refuse = (why: string): void => reject(new Error(`cuDNN cannot run ${JSON.stringify(call)}: ${why}`));
      const child = new CompileProcess<PlanJob>(
        { ...this.#target, call },
        (message) => {
          if (message.type === 'compiled') resolve(message.binary);
          else if (message.type === 'failed') refuse(message.log);
          child.kill();
        },
        ENTRY,
      );
      this.#running.add(child);
      void child.ended.then((how) => {
        this.#running.delete(child);
        refuse(`its process ended with ${how}`);
      });
    });
  }
}
