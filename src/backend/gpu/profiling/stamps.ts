// Times the nodes of graphs by a tiny timestamp kernel (a stamp) after each. Events cost more in a graph, and a
// conditional body cannot contain them.

import type { Struct } from '../../native.js';
import type { NodeTiming } from '../../stopwatch.js';
import type { Driver } from '../driver/driver.js';
import type { Kernels } from '../kernels/kernels.js';
import type { Module } from '../kernels/modules.js';
import { STAMP } from '../kernels/own-kernels.js';
import type { Memory } from '../memory/memory.js';
import type { GpuStream } from '../streams.js';

/** For each node that does work, the stamps that it follows. A branch or loop stamps its bodies' starts and its own end. */
export type Predecessors = ReadonlyMap<number, readonly number[]>;

/** Times from a launch's first stamp. */
export interface Stamped {
  readonly nodes: NodeTiming[];
  readonly lengthUs: number;
  readonly incomplete: boolean;
  readonly serial?: boolean;
}

interface Log {
  readonly entries: Struct;
  /** The address of the device's counts of entries and of launches. */
  readonly counts: number;
  read: number;
  launches: number;
}

export class Stamps {
  /**
   * Reads the stamps of the most recent graph launch, once that has ended. The stopwatch takes it right after the
   * launch.
   */
  latest: (() => Stamped) | undefined;
  readonly module: Module;
  readonly #driver: Driver;
  readonly #memory: Memory;
  readonly #kernels: Kernels;
  readonly #logs = new Map<GpuStream, Log>();

  constructor(driver: Driver, memory: Memory, kernels: Kernels, module: Module) {
    this.#driver = driver;
    this.#memory = memory;
    this.#kernels = kernels;
    this.module = module;
  }

  /** Does what cannot be done during a capture for this stream. */
  prepare(stream: GpuStream): void {
    this.module.function;
    if (this.#logs.has(stream)) return;
    const counts = this.#memory.require(stream.handle, 8);
    this.#driver.fill8(counts, 0, 8, stream.handle);
    this.#logs.set(stream, { entries: this.#memory.pinned(16 * STAMP.entries), counts, read: 0, launches: 0 });
  }

  /** Adds a stamp to a capture of a graph for `stream`. An `early` one keeps the kernels around it overlapped. */
  add(capturing: number, stream: GpuStream, tag: number, early = false): void {
    const { entries, counts } = this.#logs.get(stream) as Log;
    this.#kernels.launchPlain(capturing, this.module, 1, [entries.address, counts, tag], early);
  }

  launched(stream: GpuStream, predecessors: Predecessors, serial = false): void {
    const log = this.#logs.get(stream) as Log;
    const launch = log.launches++;
    this.latest = () => ({ ...read(log, launch, predecessors), serial });
  }
}

function read(log: Log, launch: number, predecessors: Predecessors): Stamped {
  const { words } = log.entries;
  const nodes: NodeTiming[] = [];
  const ends = new Map<number, number>();
  let first: readonly [low: number, high: number] | undefined;
  let lengthUs = 0;
  let lost = false;
  for (;;) {
    const at = 4 * (log.read % STAMP.entries);
    const [count, label, low, high] = words.subarray(at, at + 4);
    const ahead = (count - 1 - log.read) | 0;
    if (ahead < 0 || (low | high) === 0) break;
    if (ahead > 0 || words[at] !== count) {
      // The device has gone round the ring. It may still be writing, so reading goes on half a ring behind it.
      log.read += Math.max(ahead, STAMP.entries) - STAMP.entries / 2;
      lost = true;
      ends.clear();
      continue;
    }
    const later = ((label - (launch << 16)) | 0) >> 16;
    if (later > 0) break;
    log.read++;
    if (later < 0) continue;
    const node = label & 0xffff;
    lost ||= first === undefined && node !== STAMP.start;
    first ??= [low, high];
    const endUs = ((high - first[1]) * 2 ** 32 + low - first[0]) / 1000;
    const startUs = Math.max(...(predecessors.get(node) ?? []).map((tag) => ends.get(tag) ?? Number.NaN));
    if (Number.isFinite(startUs)) nodes.push({ node, startUs, endUs });
    ends.set(node, endUs);
    lengthUs = Math.max(lengthUs, endUs);
  }
  return { nodes, lengthUs, incomplete: lost || first === undefined };
}
