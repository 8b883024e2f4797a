// One of Freshet's graphs as the driver's graphs: captured for each stream, and patched for each launch.

import { getOrInsert } from '../../../base/containers/memoise.js';
import {
  allNodes,
  bindNode,
  type GraphDefinition,
  type GraphNode,
  Kind,
  Mode,
  type Packet,
} from '../../../command/command.js';
import type { Encoder } from '../encoder.js';
import { nodeOrigin } from '../fault-log.js';
import type { Setting } from '../kernels/kernels.js';
import { STAMP } from '../kernels/own-kernels.js';
import { Workspace } from '../memory/workspace.js';
import type { GpuStream } from '../streams.js';
import { GraphCache, type Instance } from './cache.js';
import type { Capture } from './capture.js';
import { layOutWorkspaces, type Placement } from './workspaces.js';

/** Instances kept for each stream, for different addresses in nodes that cannot be patched. */
const MOST_INSTANCES = 8;
/**
 * Up to this many nodes have the replay's number patched in. A patch costs the device 0.4 µs, against 2 µs to write the
 * replay word before each launch.
 */
const MOST_NUMBERED = 2;

interface Patchable {
  /** The driver's node for each of our launches, by its number. */
  readonly handles: Map<number, number>;
  /** The slots' addresses and then the scalars' words, as last launched. */
  bindings: readonly number[];
}

interface OnStream {
  readonly instances: GraphCache<string, Patchable>;
  /** Each kernel node's own workspace, for its grid barrier. */
  readonly workspaces: Map<number, Workspace>;
  /** The workspace that the library calls share. */
  readonly shared: Workspace;
}

export class GpuGraph {
  /** The graph's nodes, with the kernel variants that they actually run as. */
  readonly nodes: readonly GraphNode[];
  readonly #encoder: Encoder;
  readonly #launches: readonly GraphNode[];
  /** The slots used by nodes that cannot be patched: copies, fills, library calls and conditions. */
  readonly #fixedSlots: readonly number[];
  /**
   * A fault must name its replay. If few nodes have bounds checks, the replay's number is patched into their arguments;
   * otherwise they read it from a word of pinned memory.
   */
  readonly #numbered: ReadonlySet<GraphNode>;
  readonly #usesWord: boolean;
  readonly #decides: boolean;
  readonly #updates: boolean;

  readonly #streams = new Map<GpuStream, OnStream>();
  readonly #predecessors = new Map<number, number[]>();
  #compiled = false;

  constructor(encoder: Encoder, { nodes }: GraphDefinition) {
    this.#encoder = encoder;
    this.nodes = this.#overlapping(nodes);
    const all = allNodes(this.nodes);
    this.#launches = all.filter((node) => node.kind === Kind.Launch);
    const fixed = all
      .filter((node) => node.kind !== Kind.Launch)
      .flatMap((node) => node.accesses.slice(0, node.bodies && 1));
    this.#fixedSlots = [...new Set(fixed.map((access) => access.memory))];
    const reporting = this.#launches.filter((node) => encoder.kernels.reports(node));
    this.#decides = all.some((node) => node.bodies);
    this.#updates = !this.#decides && !all.some((node) => encoder.libraries.planOf(node)?.tiedToCapture);

    this.#usesWord = this.#decides || reporting.length > MOST_NUMBERED;
    this.#numbered = new Set(this.#usesWord ? [] : reporting);
  }

  prepare(): Promise<void> | undefined {
    if (this.#compiled) return undefined;
    const { kernels, stamps } = this.#encoder;
    const modules = [
      ...this.#launches.map((node) => kernels.module(node)),
      ...(this.#decides ? [this.#encoder.decide] : []),
      ...(stamps ? [stamps.module] : []),
    ];
    const pending = modules.find((module) => module.pending)?.pending;
    this.#compiled = pending === undefined;
    return pending;
  }

  launch(stream: GpuStream, packet: Packet): void {
    const { driver, memory, log } = this.#encoder;
    const bindings: number[] = [];
    for (const range of packet.accesses) bindings.push(memory.address(range));
    for (const word of packet.values) bindings.push(word);
    const { instances } = this.#on(stream);
    let key = '';
    for (const slot of this.#fixedSlots) key += `${bindings[slot]} `;
    let instance = instances.get(key);
    if (instance === undefined || !this.#patch(instance, stream, packet, bindings))
      instance = this.#build(instances, key, stream, packet);
    instance.state.bindings = bindings;

    if (this.#usesWord) log.announce(stream, packet.number);
    driver.graphLaunch(instance.exec, stream.handle);
    this.#encoder.stamps?.launched(stream, this.#predecessors);
  }

  /** Frees what was kept for a stream, on which all has finished. */
  leave(stream: GpuStream): void {
    const state = this.#streams.get(stream);
    if (state === undefined) return;
    this.#streams.delete(stream);
    state.instances.clear();
    for (const workspace of [state.shared, ...state.workspaces.values()]) workspace.free();
  }

  destroy(): void {
    for (const stream of [...this.#streams.keys()]) this.leave(stream);
  }

  /**
   * Marks consecutive kernels for programmatic dependent launch, if they are small or have weights that they can load
   * early.
   */
  #overlapping(nodes: readonly GraphNode[]): GraphNode[] {
    const { kernels } = this.#encoder;
    const written = new Set(
      nodes.flatMap(({ accesses }) => accesses.filter(({ mode }) => mode & Mode.Write).map(({ memory }) => memory)),
    );
    const settledIn =
      ({ accesses }: GraphNode) =>
      (access: number) =>
        !written.has(accesses[access].memory);
    const able = nodes.map((node) => node.kind === Kind.Launch && kernels.canOverlap(node, settledIn(node)));
    const follows = (i: number): boolean => able[i] && nodes[i].after.length === 1 && able[nodes[i].after[0]];
    const paired = new Set(nodes.flatMap((node, i) => (follows(i) ? [i, node.after[0]] : [])));
    return nodes.map((node, i) => (paired.has(i) ? kernels.overlapped(node, settledIn(node)) : node));
  }

  #setting({ id }: GraphNode, stream: GpuStream, { number }: Packet, early = false): Setting {
    const { workspaces } = this.#on(stream);
    const workspace = getOrInsert(workspaces, id, () => this.#newWorkspace(stream));
    return { workspace, origin: nodeOrigin(id, this.#usesWord ? 0 : number), replay: stream.replayAddress, early };
  }

  #on(stream: GpuStream): OnStream {
    return getOrInsert(this.#streams, stream, () => ({
      instances: new GraphCache(this.#encoder, { capacity: MOST_INSTANCES, updates: this.#updates }),
      workspaces: new Map(),
      shared: this.#newWorkspace(stream),
    }));
  }

  #newWorkspace({ handle }: GpuStream): Workspace {
    return new Workspace(this.#encoder.driver, this.#encoder.memory, handle, true);
  }

  /** False if the driver refuses, and the instance has to be made again. */
  #patch(
    { exec, state }: Instance<Patchable>,
    stream: GpuStream,
    packet: Packet,
    bindings: readonly number[],
  ): boolean {
    const before = state.bindings;
    if (this.#numbered.size === 0 && bindings.every((value, i) => value === before[i])) return true;
    // If a patch fails, the next launch must not trust any node.
    state.bindings = [];
    const differs = (i: number): boolean => bindings[i] !== before[i];
    const words = packet.accesses.length;
    for (const node of this.#launches) {
      const changed =
        this.#numbered.has(node) ||
        node.accesses.some(({ memory }) => differs(memory)) ||
        node.scalars.some(({ scalar }) => differs(words + 2 * scalar) || differs(words + 2 * scalar + 1));
      if (!changed) continue;
      const handle = state.handles.get(node.id) as number;
      if (!this.#encoder.kernels.patch(exec, handle, bindNode(node, packet), this.#setting(node, stream, packet)))
        return false;
    }
    return true;
  }

  #build(cache: OnStream['instances'], key: string, stream: GpuStream, packet: Packet): Instance<Patchable> {
    const { kernels, libraries, capture, stamps } = this.#encoder;
    // Modules are loaded before the capture, where waiting for the device is allowed.
    for (const node of this.#launches) kernels.occupancy(node);
    if (this.#decides) this.#encoder.decide.function;
    stamps?.prepare(stream);
    const handles = new Map<number, number>();
    this.#beforeCapture(capture, this.nodes, stream, packet);
    const placements = new Map<GraphNode, Placement>();
    const bytesOf = (node: GraphNode): number => libraries.planOf(node)?.workspaceBytes?.(bindNode(node, packet)) ?? 0;
    const { shared } = this.#on(stream);
    shared.reserve(layOutWorkspaces(this.nodes, bytesOf, placements));
    const add = (into: Capture, nodes: readonly GraphNode[], base: number, startTag: number): void => {
      const tails: number[][] = [];
      stamps?.add(into.stream, stream, startTag);
      const start = stamps ? into.tail() : [];
      for (const node of nodes) {
        const { offset = 0, after: turns = [] } = placements.get(node) ?? {};
        const after = node.after.concat(turns);
        into.follow(after.length > 0 ? after.flatMap((earlier) => tails[earlier]) : start);
        const early = node.after.length === 1 && [node, nodes[node.after[0]]].every((one) => kernels.isOverlapped(one));
        if (node.bodies)
          this.#addControl(into, node, stream, packet, (inner, body) => add(inner, body, base + offset, node.id));
        else if (node.kind === Kind.Library)
          libraries.require(node).enqueue(into.stream, bindNode(node, packet), base + offset);
        else this.#encoder.encode(into.stream, bindNode(node, packet), this.#setting(node, stream, packet, early));
        const tail = into.tail();
        handles.set(node.id, tail[0]);
        stamps?.add(into.stream, stream, node.id, kernels.isOverlapped(node));
        if (stamps && !node.bodies)
          this.#predecessors.set(node.id, after.length > 0 ? after.map((earlier) => nodes[earlier].id) : [startTag]);
        tails.push(stamps ? into.tail() : tail);
      }
      // A capture must end with its branches joined; this adds no node.
      const followed = new Set(nodes.flatMap((node) => node.after));
      into.follow(nodes.length > 0 ? tails.filter((_, i) => !followed.has(i)).flat() : start);
    };
    const before = cache.instantiations;
    const instance = cache.build(key, () => {
      add(capture, this.nodes, shared.address, STAMP.start);
      return { handles, bindings: [] };
    });
    this.#encoder.instantiations += cache.instantiations - before;
    return instance;
  }

  #beforeCapture(into: Capture, nodes: readonly GraphNode[], stream: GpuStream, packet: Packet): void {
    const { libraries, capture } = this.#encoder;
    for (const node of nodes) {
      for (const body of node.bodies ?? []) this.#beforeCapture(into.inner, body, stream, packet);
      const inner = into === capture ? undefined : into.stream;
      libraries.planOf(node)?.beforeCapture?.(stream.handle, bindNode(node, packet), inner);
    }
  }

  #addControl(
    into: Capture,
    node: GraphNode,
    stream: GpuStream,
    packet: Packet,
    add: (into: Capture, nodes: readonly GraphNode[]) => void,
  ): void {
    const { kernels, memory, log, decide } = this.#encoder;
    const bodies = node.bodies as GraphNode[][];
    const loops = node.kind === Kind.Loop;
    const condition = into.condition();

    const values = [
      condition,
      memory.address(bindNode(node, packet).accesses[0]),
      loops ? log.stopWord(stream) : 0,
      stream.replayAddress,
    ];
    kernels.launchPlain(into.stream, decide, 1, values);
    const graphs = into.conditional(condition, loops, bodies.length);
    for (const [i, body] of bodies.entries()) {
      into.inner.run(() => {
        add(into.inner, body);
        if (loops) kernels.launchPlain(into.inner.stream, decide, 1, values);
      }, graphs[i]);
    }
  }
}
