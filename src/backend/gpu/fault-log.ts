// Reads the records that failed checks and prints leave in pinned memory. kernel/abi.ts has the device's side.

import type { Printed } from '../../command/protocol.js';
import { FAULT_LOG, PRINT_LOG, type Triple } from '../../kernel/abi.js';
import type { FaultSink } from '../backend.js';
import type { Struct } from '../native.js';
import type { Driver } from './driver/driver.js';
import type { Memory } from './memory/memory.js';
import type { GpuStream } from './streams.js';

/** Identifies what faulted: a command's number, or the `nodeOrigin` of a graph's node. */
export type Origin = number;

const MOST_NODES = 2 ** 15;

/** If the launch's `number` is not given, the node reads it from its stream's replay word when it logs a fault. */
export function nodeOrigin(node: number, number = 0): Origin {
  return -1 - node - number * MOST_NODES;
}

/**
 * Node ids from here up are launches in an automatic graph. The excess is the launch's command number minus that of the
 * graph's first launch.
 */
const FIRST_BATCHED = 20480;
export const LONGEST_BATCH_SPAN = MOST_NODES - FIRST_BATCHED;

export function batchOrigin(offset: number): Origin {
  return nodeOrigin(FIRST_BATCHED + offset);
}

const PART_UNIT = 2 ** 48;

/**
 * The origin of one launch of a fallback. Past the first launch, a node's origin must not hold its graph's number, which
 * would leave no room.
 */
export function partOrigin(origin: Origin, part: number): Origin {
  return origin + part * PART_UNIT;
}

const FRESH = 0;
const DROPPED = 1;
const RECORD = {
  full: 0,
  site: 4,
  replay: 8,
  thread: 12,
  block: 24,
  row: 36,
  origin: 40,
  index: 48,
  bound: 56,
} as const;

const PRINT = { full: 0, print: 4, replay: 8, order: 12, origin: 16, values: 32 } as const;
const DEVICE_PART = { faults: 0, prints: 16 } as const;

export class FaultLog {
  /** The address of the log's part in device memory, which is passed to kernels. */
  readonly address: number;
  /**
   * The highest command number passed to `announce`. Nodes log only the low 32 bits of theirs, and this supplies the
   * rest.
   */
  #newest = 0;
  readonly #driver: Driver;
  readonly #faults: Struct;
  readonly #prints: Struct;
  readonly #sink: FaultSink;

  constructor(driver: Driver, memory: Memory, stream: number, sink: FaultSink) {
    this.#driver = driver;
    this.#sink = sink;
    [this.#faults, this.#prints] = [FAULT_LOG, PRINT_LOG].map((log) =>
      memory.pinned(log.recordsOffset + log.records * log.recordBytes),
    );
    this.address = memory.require(stream, FAULT_LOG.deviceBytes);
    driver.fill8(this.address, 0, FAULT_LOG.deviceBytes, stream);
    for (const [at, { address }] of [
      [DEVICE_PART.faults, this.#faults],
      [DEVICE_PART.prints, this.#prints],
    ] as const) {
      driver.fill32(this.address + at, address % 2 ** 32, 1, stream);
      driver.fill32(this.address + at + 4, Math.floor(address / 2 ** 32), 1, stream);
    }
    driver.streamSynchronize(stream);
  }

  /** Writes a command number to the stream's replay word, in stream order, for the graph that is launched next. */
  announce(stream: GpuStream, number: number): void {
    this.#newest = Math.max(this.#newest, number);
    this.#driver.streamWrite(stream.handle, stream.replayAddress, number >>> 0, 0);
  }

  /** Like `announce`, but writes the word directly. The stream must be idle. */
  announceNow(stream: GpuStream, number: number): void {
    this.#newest = Math.max(this.#newest, number);
    stream.setReplay(number);
  }

  /** Returns the address of the stream's stop word, which holds the number of a launch whose loops must end. */
  stopWord({ replayAddress }: GpuStream): number {
    return this.address + FAULT_LOG.stopsOffset + 4 * ((replayAddress >>> 6) & 255);
  }

  /** Reports what has been logged. */
  drain(): void {
    if (Atomics.load(this.#faults.words, FRESH) !== 0) this.#drainFaults();
    if (Atomics.load(this.#prints.words, FRESH) !== 0) this.#drainPrints();
  }

  #drainFaults(): void {
    const host = this.#faults;
    const triple = (at: number): Triple => [host.get32(at), host.get32(at + 4), host.get32(at + 8)];
    const dropped = take(host, FAULT_LOG, (at) => {
      const { number, node, part } = this.#decode(host.get64(at + RECORD.origin), host.get32(at + RECORD.replay));
      this.#sink.failure(number, {
        cause: 'check',
        node,
        part,
        site: host.get32(at + RECORD.site),
        index: host.get64(at + RECORD.index),
        bound: host.get64(at + RECORD.bound),
        row: host.get32(at + RECORD.row) | 0,
        thread: triple(at + RECORD.thread),
        block: triple(at + RECORD.block),
      });
    });
    if (dropped) this.#sink.overflow();
  }

  #drainPrints(): void {
    const host = this.#prints;
    const lines: (Printed & { order: number })[] = [];
    const dropped = take(host, PRINT_LOG, (at) => {
      lines.push({
        ...this.#decode(host.get64(at + PRINT.origin), host.get32(at + PRINT.replay)),
        print: host.get32(at + PRINT.print),
        order: host.get32(at + PRINT.order),
        values: [...new BigUint64Array(host.words.buffer, at + PRINT.values, PRINT_LOG.mostValues)],
        raw: true,
      });
    });
    this.#sink.printed(
      lines.sort((a, b) => (a.order - b.order) | 0),
      dropped,
    );
  }

  #decode(logged: Origin, replay: number): { number: number; node?: number; part: number } {
    const part = Math.max(0, Math.round(logged / PART_UNIT));
    const origin = logged - part * PART_UNIT;
    if (origin >= 0) return { number: origin, part };
    const code = -1 - origin;
    const number = Math.floor(code / MOST_NODES) || this.#newest - ((this.#newest - replay) >>> 0);
    const node = code % MOST_NODES;
    return node < FIRST_BATCHED ? { number, node, part } : { number: number + node - FIRST_BATCHED, part };
  }
}

/**
 * Reads and clears each completed record; kernels may complete them out of order. Returns whether any records were
 * dropped.
 */
function take(host: Struct, log: typeof FAULT_LOG | typeof PRINT_LOG, read: (at: number) => void): boolean {
  Atomics.store(host.words, FRESH, 0);
  for (let i = 0; i < log.records; i++) {
    const at = log.recordsOffset + i * log.recordBytes;
    if (host.get32(at + RECORD.full) === 0) continue;
    read(at);
    host.set32(at + RECORD.full, 0);
  }
  const dropped = Atomics.load(host.words, DROPPED) !== 0;
  if (dropped) Atomics.store(host.words, DROPPED, 0);
  return dropped;
}
