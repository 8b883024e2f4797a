// Automatic graphs. A run of eager launches whose kernels have been seen in this order before is launched as one cached
// graph, and so is a single launch that repeats.

import { DeviceLost } from '../../../base/errors.js';
import type { Packet } from '../../../command/command.js';
import type { Encoder } from '../encoder.js';
import { batchOrigin, LONGEST_BATCH_SPAN } from '../fault-log.js';
import type { Setting } from '../kernels/kernels.js';
import type { Workspace } from '../memory/workspace.js';
import type { GpuStream } from '../streams.js';
import { GraphCache, type Instance } from './cache.js';
import { Repeats } from './repeats.js';

/** Building a graph costs about as much as launching its kernels twice, so a pattern must be seen a few times first. */
const POLICY = { capacity: 32, sightings: 3 } as const;

interface Batch {
  readonly handles: readonly number[];
  /** For each node, `kernels` has its kernel and `given` has the arguments that it was last launched with. */
  readonly kernels: readonly number[];
  readonly given: number[][];
}

export class Batches {
  readonly #encoder: Encoder;
  /** An instance belongs to one stream, since launches of it cannot overlap. */
  readonly #graphs: GraphCache<number, Batch>;
  readonly #lone: Repeats;

  constructor(encoder: Encoder) {
    this.#encoder = encoder;
    this.#graphs = new GraphCache(encoder, POLICY);
    this.#lone = new Repeats(encoder);
  }

  /** Returns false if the launches must be submitted one by one. None of them has then been started. */
  submit(stream: GpuStream, packets: readonly Packet[], workspace: Workspace): boolean {
    const { driver, kernels, log } = this.#encoder;
    const first = packets[0].number;
    if (packets[packets.length - 1].number - first >= LONGEST_BATCH_SPAN) return false;
    const codes = packets.map((packet) => kernels.codeOf(packet));
    const key = codes.reduce((hash, code) => Math.imul(hash ^ code, 0x01000193), stream.counterAddress | 0);
    const setting = (i: number): Setting => ({
      workspace,
      origin: batchOrigin(packets[i].number - first),
      replay: stream.replayAddress,
    });
    try {
      const instance =
        this.#graphs.get(key) ?? (this.#graphs.sighted(key) ? this.#build(key, packets, codes, setting) : undefined);
      if (instance === undefined) return false;
      const { exec, state: batch } = instance;
      if (batch.kernels.length !== codes.length || batch.kernels.some((code, i) => code !== codes[i])) return false;
      for (let i = 0; i < packets.length; i++) {
        if (!this.#update(batch.given[i], packets[i], first)) continue;
        if (kernels.patch(exec, batch.handles[i], packets[i], setting(i))) continue;
        throw new Error('A node could not be patched.');
      }
      log.announce(stream, first);
      driver.graphLaunch(exec, stream.handle);
      return true;
    } catch (error) {
      if (error instanceof DeviceLost) throw error;
      // When the launches are submitted one by one, the failing one reports the error as its own.
      this.#graphs.ban(key);
      return false;
    }
  }

  /** Submits a launch on an idle stream as a cached graph. Returns false if it must be launched normally. */
  submitAlone(stream: GpuStream, packet: Packet, workspace: Workspace): boolean {
    const { driver, kernels, memory, log } = this.#encoder;
    const values = [stream.replayAddress, kernels.codeOf(packet), ...packet.values];
    for (const range of packet.accesses) values.push(memory.address(range), range.bytes);
    const exec = this.#lone.graphOf(values, (capturing) =>
      kernels.launch(capturing, packet, { workspace, origin: batchOrigin(0), replay: stream.replayAddress }),
    );
    if (exec === 0) return false;
    log.announceNow(stream, packet.number);
    driver.graphLaunch(exec, stream.handle);
    return true;
  }

  /** Must be called before kernels are unloaded. */
  clear(): void {
    this.#lone.clear();
    this.#graphs.clear();
  }

  /** Notes what the node is given now, and says whether that has changed. */
  #update(given: number[], { accesses, values, number }: Packet, first: number): boolean {
    const { memory } = this.#encoder;
    let changed = given[0] !== number - first;
    given[0] = number - first;
    let at = 1;
    for (let i = 0; i < accesses.length; i++, at += 2) {
      const address = memory.address(accesses[i]);
      changed ||= given[at] !== address || given[at + 1] !== accesses[i].bytes;
      given[at] = address;
      given[at + 1] = accesses[i].bytes;
    }
    for (let i = 0; i < values.length; i++, at++) {
      changed ||= given[at] !== values[i];
      given[at] = values[i];
    }
    return changed;
  }

  /**
   * Returns undefined while a kernel is being compiled. The graph's kernels are not overlapped, since that adds 1.2 µs
   * to each patched node.
   */
  #build(
    key: number,
    packets: readonly Packet[],
    codes: number[],
    setting: (i: number) => Setting,
  ): Instance<Batch> | undefined {
    const { kernels } = this.#encoder;
    const pending = packets.flatMap((packet) => kernels.module(packet).pending ?? []);
    for (const promise of pending) this.#encoder.track(promise);
    if (pending.length > 0) return undefined;
    for (const packet of packets) kernels.occupancy(packet);
    return this.#graphs.build(key, (capture) => {
      const given = packets.map((): number[] => []);
      const handles = packets.map((packet, i) => {
        kernels.launch(capture.stream, packet, setting(i));
        this.#update(given[i], packet, packets[0].number);
        return capture.tail()[0];
      });
      return { handles, kernels: codes, given };
    });
  }
}
