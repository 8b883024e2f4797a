// Turns one piece of work into driver calls on a stream, whether that stream runs them or captures them.

import { Kind, misplaced, type Work } from '../../command/command.js';
import { bindFallback } from '../../command/fallback.js';
import type { Driver } from './driver/driver.js';
import { type FaultLog, partOrigin } from './fault-log.js';
import type { Capture } from './graphs/capture.js';
import type { Compiler } from './kernels/compiler.js';
import type { Kernels, Setting } from './kernels/kernels.js';
import { Module } from './kernels/modules.js';
import { DECIDE } from './kernels/own-kernels.js';
import type { Libraries } from './libraries/libraries.js';
import type { Memory } from './memory/memory.js';
import type { Stamps } from './profiling/stamps.js';

const MOST_BYTES_BY_ROWS = 1 << 16;

export class Encoder {
  readonly driver: Driver;
  readonly memory: Memory;
  readonly kernels: Kernels;
  readonly libraries: Libraries;
  readonly log: FaultLog;
  readonly capture: Capture;
  /** Set while the profiler times the nodes of graphs. */
  stamps: Stamps | undefined;
  instantiations = 0;
  track: (promise: Promise<void>) => void = () => {};
  readonly #compiler: Compiler;
  #decide: Module | undefined;

  constructor(
    parts: Pick<Encoder, 'driver' | 'memory' | 'kernels' | 'libraries' | 'log' | 'capture'>,
    compiler: Compiler,
  ) {
    this.driver = parts.driver;
    this.memory = parts.memory;
    this.kernels = parts.kernels;
    this.libraries = parts.libraries;
    this.log = parts.log;
    this.capture = parts.capture;
    this.#compiler = compiler;
  }

  /** The kernel that sets a conditional node's variable. Asking for it starts its compilation. */
  get decide(): Module {
    this.#decide ??= new Module(this.driver, this.#compiler, DECIDE.entry, () => DECIDE.source);
    return this.#decide;
  }

  /** The launches of a call that runs as its fallback, with its scratch at that address. Undefined for other work. */
  launchesOf(call: Work, scratch = 0): Work[] | undefined {
    return this.libraries.fallbackOf(call)?.launches.map((launch) => bindFallback(launch, call, scratch));
  }

  /** Starts compiling the kernels of all these launches, and returns a promise for one that is not ready. */
  compile(launches: readonly Work[]): Promise<void> | undefined {
    return launches.map((launch) => this.kernels.module(launch)).find((module) => module.pending)?.pending;
  }

  encode(stream: number, work: Work, setting: Setting): void {
    const { kind, accesses, values } = work;
    const { memory } = this;
    switch (kind) {
      case Kind.Launch:
        this.kernels.launch(stream, work, setting);
        break;
      case Kind.Library:
        this.#call(stream, work, setting);
        break;
      case Kind.Copy:
        this.driver.copy(memory.address(accesses[1]), memory.address(accesses[0]), accesses[0].bytes, stream);
        break;
      case Kind.Fill:
        this.#fill(stream, work);
        break;
      case Kind.Advise:
        memory.advise(stream, accesses[0], values[0], values[1]);
        break;
      default:
        throw misplaced<Kind.Graph | Kind.Timestamp | Kind.Poison>(kind);
    }
  }

  #call(stream: number, work: Work, setting: Setting): void {
    const { workspace, origin } = setting;
    const fallback = this.libraries.fallbackOf(work);
    if (fallback === undefined) {
      this.libraries.run(stream, work, workspace);
      return;
    }
    workspace.reserve(fallback.scratchBytes);
    for (const [part, launch] of fallback.launches.entries()) {
      const bound = bindFallback(launch, work, workspace.address);
      this.kernels.launch(stream, bound, { ...setting, origin: partOrigin(origin, part) });
    }
  }

  #fill(stream: number, { accesses: [range], values: [width, low, high] }: Work): void {
    const { driver } = this;
    const address = this.memory.address(range);
    if (width === 1) driver.fill8(address, low, range.bytes, stream);
    else if (width === 2) driver.fill16(address, low, range.bytes / 2, stream);
    else if (width === 4 || low === high) driver.fill32(address, low, range.bytes / 4, stream);
    else {
      // There is no 64-bit memset, so the first elements are treated as rows, and each part of the pattern is filled as one
      // column. That is slow, so copies then double what has been filled.
      const [step, first] = [driver.vendor.rowFillBytes, Math.min(range.bytes, MOST_BYTES_BY_ROWS)];
      for (let at = 0; at < 8; at += step) {
        const part = ((at < 4 ? low : high) >>> (8 * (at % 4))) % 2 ** (8 * step);
        driver.fillRows(address + at, 8, part, 1, first / 8, stream);
      }
      for (let done = first; done < range.bytes; done *= 2)
        driver.copy(address + done, address, Math.min(done, range.bytes - done), stream);
    }
  }
}
