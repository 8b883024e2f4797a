// Automatic graphs. A run of eager launches whose kernels have been seen in this order before is launched as one cached
// graph, and so is a single launch that repeats.

import { DeviceLost } from '../../../base/errors.js';
import { Kind, type Packet, type Work } from '../../../command/command.js';
import type { Encoder } from '../encoder.js';
import { batchOrigin, LONGEST_BATCH_SPAN, type Origin, partOrigin } from '../fault-log.js';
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

interface Node {
  readonly launch: Work;
  readonly origin: Origin;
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

  /** Returns false if the commands must be submitted one by one. None of them has then been started. */
  submit(stream: GpuStream, packets: readonly Packet[], workspace: Workspace): boolean {
    const { driver, kernels, log } = this.#encoder;
    const first = packets[0].number;
    if (packets[packets.length - 1].number - first >= LONGEST_BATCH_SPAN) return false;
    const setting = ({ origin }: Node): Setting => ({ workspace, origin, replay: stream.replayAddress });
    let key: number | undefined;
    try {
      const nodes = this.#nodesOf(packets, workspace);
      const codes = nodes.map(({ launch }) => kernels.codeOf(launch));
      key = codes.reduce((hash, code) => Math.imul(hash ^ code, 0x01000193), stream.counterAddress | 0);
      const instance =
        this.#graphs.get(key) ?? (this.#graphs.sighted(key) ? this.#build(key, nodes, codes, setting) : undefined);
      if (instance === undefined) return false;
      const { exec, state: batch } = instance;
      if (batch.kernels.length !== codes.length || batch.kernels.some((code, i) => code !== codes[i])) return false;
      for (let i = 0; i < nodes.length; i++) {
        if (!this.#update(batch.given[i], nodes[i])) continue;
        if (kernels.patch(exec, batch.handles[i], nodes[i].launch, setting(nodes[i]))) continue;
        throw new Error('A node could not be patched.');
      }
      log.announce(stream, first);
      driver.graphLaunch(exec, stream.handle);
      return true;
    } catch (error) {
      if (error instanceof DeviceLost) throw error;
      // When the commands are submitted one by one, the failing one reports the error as its own.
      if (key !== undefined) this.#graphs.ban(key);
      return false;
    }
  }

  /** Submits a command on an idle stream as a cached graph. Returns false if it must be submitted normally. */
  submitAlone(stream: GpuStream, packet: Packet, workspace: Workspace): boolean {
    const { driver, kernels, libraries, memory, log } = this.#encoder;
    if (packet.kind === Kind.Library && libraries.fallbackOf(packet) === undefined) return false;
    const nodes = this.#nodesOf([packet], workspace);
    const replay = stream.replayAddress;
    const values = [replay];
    for (const { launch } of nodes) {
      values.push(kernels.codeOf(launch), ...launch.values);
      for (const range of launch.accesses) values.push(memory.address(range), range.bytes);
    }
    const exec = this.#lone.graphOf(values, (capturing) => {
      for (const { launch, origin } of nodes) kernels.launch(capturing, launch, { workspace, origin, replay });
    });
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

  /** The nodes form a chain, so all the fallbacks among them use the start of the workspace. */
  #nodesOf(packets: readonly Packet[], workspace: Workspace): Node[] {
    const encoder = this.#encoder;
    for (const packet of packets)
      if (packet.kind === Kind.Library) workspace.reserve(encoder.libraries.fallbackOf(packet)?.scratchBytes ?? 0);
    const nodes: Node[] = [];
    for (const packet of packets) {
      const origin = batchOrigin(packet.number - packets[0].number);
      if (packet.kind === Kind.Launch) nodes.push({ launch: packet, origin });
      else
        for (const [part, launch] of (encoder.launchesOf(packet, workspace.address) as Work[]).entries())
          nodes.push({ launch, origin: partOrigin(origin, part) });
    }
    return nodes;
  }

  /** Notes what the node is given now, and says whether that has changed. */
  #update(given: number[], { launch: { accesses, values }, origin }: Node): boolean {
    const { memory } = this.#encoder;
    let changed = given[0] !== origin;
    given[0] = origin;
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
    nodes: readonly Node[],
    codes: number[],
    setting: (node: Node) => Setting,
  ): Instance<Batch> | undefined {
    const { kernels } = this.#encoder;
    const pending = nodes.flatMap(({ launch }) => kernels.module(launch).pending ?? []);
    for (const promise of pending) this.#encoder.track(promise);
    if (pending.length > 0) return undefined;
    for (const { launch } of nodes) kernels.occupancy(launch);
    return this.#graphs.build(key, (capture) => {
      const given = nodes.map((): number[] => []);
      const handles = nodes.map((node, i) => {
        kernels.launch(capture.stream, node.launch, setting(node));
        this.#update(given[i], node);
        return capture.tail()[0];
      });
      return { handles, kernels: codes, given };
    });
  }
}
