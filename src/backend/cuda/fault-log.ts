// Reads the records that failed checks leave in pinned memory. kernel/abi.ts has the device's side.

import { FAULT_LOG, type Triple } from '../../kernel/abi.js';
import type { FaultSink } from '../backend.js';
import type { Struct } from '../native.js';
import type { Driver } from './driver.js';
import type { Memory } from './memory.js';

/** Who faulted: a command's number, or `nodeOrigin` of a graph's node. */
export type Origin = number;

const MOST_NODES = 2 ** 15;

/** Without its launch's `number`, the node logs that from its stream's replay word. */
export function nodeOrigin(node: number, number = 0): Origin {
  return -1 - node - number * MOST_NODES;
}

const FRESH = 0;
const DROPPED = 1;
const RECORD = { full: 0, site: 4, replay: 8, thread: 12, block: 24, origin: 40, index: 48, bound: 56 } as const;

export class FaultLog {
  /** The device's part, which kernels are given. */
  readonly address: number;
  /** The highest number of a launched graph. Nodes log only the low 32 bits of theirs. */
  newestGraph = 0;
  readonly #host: Struct;
  readonly #sink: FaultSink;

  constructor(driver: Driver, memory: Memory, stream: number, sink: FaultSink) {
    this.#sink = sink;
    this.#host = memory.pinned(FAULT_LOG.recordsOffset + FAULT_LOG.records * FAULT_LOG.recordBytes);
    this.address = memory.require(stream, FAULT_LOG.deviceBytes);
    driver.fill8(this.address, 0, FAULT_LOG.deviceBytes, stream);
    driver.fill32(this.address, this.#host.address % 2 ** 32, 1, stream);
    driver.fill32(this.address + 4, Math.floor(this.#host.address / 2 ** 32), 1, stream);
    driver.streamSynchronize(stream);
  }

  /** Reports what has been logged. Records may be finished out of order, so all are looked at. */
  drain(): void {
    const host = this.#host;
    if (Atomics.load(host.words, FRESH) === 0) return;
    Atomics.store(host.words, FRESH, 0);
    const triple = (at: number): Triple => [host.get32(at), host.get32(at + 4), host.get32(at + 8)];
    for (let i = 0; i < FAULT_LOG.records; i++) {
      const at = FAULT_LOG.recordsOffset + i * FAULT_LOG.recordBytes;
      if (host.get32(at + RECORD.full) === 0) continue;
      const origin = host.get64(at + RECORD.origin);
      const replay = this.newestGraph - ((this.newestGraph - host.get32(at + RECORD.replay)) >>> 0);
      const code = -1 - origin;
      this.#sink.failure(origin < 0 ? Math.floor(code / MOST_NODES) || replay : origin, {
        cause: 'check',
        node: origin < 0 ? code % MOST_NODES : undefined,
        site: host.get32(at + RECORD.site),
        index: host.get64(at + RECORD.index),
        bound: host.get64(at + RECORD.bound),
        thread: triple(at + RECORD.thread),
        block: triple(at + RECORD.block),
      });
      host.set32(at + RECORD.full, 0);
    }
    if (Atomics.load(host.words, DROPPED) !== 0) {
      Atomics.store(host.words, DROPPED, 0);
      this.#sink.overflow();
    }
  }
}
