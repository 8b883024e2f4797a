// One of Freshet's graphs as the driver's graphs: captured for each stream, and patched for each launch.

import { getOrInsert } from '../../../base/containers/memoise.js';
import { allNodes, bindNode, type GraphNode, Kind, type Packet, type Work } from '../../../command/command.js';
import type { Encoder } from '../encoder.js';
import { nodeOrigin, partOrigin } from '../fault-log.js';
import type { Setting } from '../kernels/kernels.js';
import { STAMP } from '../kernels/own-kernels.js';
import { Workspace } from '../memory/workspace.js';
import type { GpuStream } from '../streams.js';
import { GraphCache, type Instance } from './cache.js';
import type { Capture } from './capture.js';
import { isLaunches, launchesOf, type PlannedNode, planNodes } from './launches.js';
import { layOutWorkspaces, type Placement } from './workspaces.js';

/** Instances kept for each stream, for different addresses in nodes that cannot be patched. */
const MOST_INSTANCES = 8;
/**
 * Up to this many nodes have the replay's number patched in. A patch costs the device 0.4 µs, against 2 µs to write the
 * replay word before each launch.
 */
const MOST_NUMBERED = 2;

/**
 * While nodes are being timed, one in this many launches of a graph with parallel branches runs its nodes one at a time,
 * which shows what each costs by itself. The first such launch is the second, since the very first is often slow.
 */
const SERIAL_EVERY = 8;

interface Patchable {
  /** For each of our nodes, by its number, the driver's node for each of its launches. */
  readonly handles: Map<number, number[]>;
  /** The address of each node's workspace, by its number. */
  workspaces: ReadonlyMap<number, number>;
  /** The slots' addresses and then the scalars' words, as last launched. */
  bindings: readonly number[];
}

interface OnStream {
  readonly instances: GraphCache<string, Patchable>;
  readonly serialInstances: GraphCache<string, Patchable>;
  /** Each kernel node's own workspace, for its grid barrier. */
  readonly workspaces: Map<number, Workspace>;
  /** The workspace that the library calls share. */
  readonly shared: Workspace;
}

function isChain(nodes: readonly GraphNode[]): boolean {
  return nodes.every(({ after, bodies = [] }, i) => (i === 0 || after.includes(i - 1)) && bodies.every(isChain));
}

export class GpuGraph {
  /** The graph's nodes, with the kernel variants that they actually run as. */
  readonly nodes: readonly PlannedNode[];
  readonly #encoder: Encoder;
  /** The nodes that are a launch, or a fallback's launches. */
  readonly #launches: readonly PlannedNode[];
  /** The slots used by nodes that cannot be patched: copies, fills, libraries' calls and conditions. */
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
  readonly #serialPredecessors = new Map<number, number[]>();
  readonly #branches: boolean;
  #launchCount = 0;
  #compiled = false;

  /** `first` is any launch of the graph, since all give its slots the same alignment. */
  constructor(encoder: Encoder, nodes: readonly GraphNode[], first: Work) {
    this.#encoder = encoder;
    this.nodes = planNodes(encoder, nodes);
    const all = allNodes(this.nodes);
    this.#launches = all.filter(isLaunches);
    const fixed = all.filter((node) => !isLaunches(node)).flatMap((node) => node.accesses.slice(0, node.bodies && 1));
    this.#fixedSlots = [...new Set(fixed.map((access) => access.memory))];
    const reporting = this.#launches.filter((node) =>
      launchesOf(node, first).some((one) => encoder.kernels.reports(one)),
    );
    this.#decides = all.some((node) => node.bodies);
    this.#branches = !isChain(this.nodes);
    this.#updates = !this.#decides && !all.some((node) => encoder.libraries.planOf(node)?.tiedToCapture);

    const hasParts = reporting.some(({ fallback }) => fallback && fallback.launches.length > 1);
    this.#usesWord = this.#decides || hasParts || reporting.length > MOST_NUMBERED;
    this.#numbered = new Set(this.#usesWord ? [] : reporting);
  }

  prepare(launch: Work): Promise<void> | undefined {
    if (this.#compiled) return undefined;
    const { stamps } = this.#encoder;
    const own = [...(this.#decides ? [this.#encoder.decide] : []), ...(stamps ? [stamps.module] : [])];
    const pending =
      this.#encoder.compile(this.#launches.flatMap((node) => launchesOf(node, launch))) ??
      own.find((module) => module.pending)?.pending;
    this.#compiled = pending === undefined;
    return pending;
  }

  launch(stream: GpuStream, packet: Packet): void {
    const { driver, memory, log, stamps } = this.#encoder;
    const serial = stamps !== undefined && this.#branches && this.#launchCount++ % SERIAL_EVERY === 1;
    const bindings: number[] = [];
    for (const range of packet.accesses) bindings.push(memory.address(range));
    for (const word of packet.values) bindings.push(word);
    const instances = this.#on(stream)[serial ? 'serialInstances' : 'instances'];
    let key = '';
    for (const slot of this.#fixedSlots) key += `${bindings[slot]} `;
    let instance = instances.get(key);
    if (instance === undefined || !this.#patch(instance, stream, packet, bindings))
      instance = this.#build(instances, key, stream, packet, serial);
    instance.state.bindings = bindings;

    if (this.#usesWord) log.announce(stream, packet.number);
    driver.graphLaunch(instance.exec, stream.handle);
    stamps?.launched(stream, serial ? this.#serialPredecessors : this.#predecessors, serial);
  }

  /** Frees what was kept for a stream, on which all has finished. */
  leave(stream: GpuStream): void {
    const state = this.#streams.get(stream);
    if (state === undefined) return;
    this.#streams.delete(stream);
    state.instances.clear();
    state.serialInstances.clear();
    for (const workspace of [state.shared, ...state.workspaces.values()]) workspace.free();
  }

  destroy(): void {
    for (const stream of [...this.#streams.keys()]) this.leave(stream);
  }

  #setting({ id }: GraphNode, part: number, stream: GpuStream, { number }: Packet, early = false): Setting {
    const { workspaces } = this.#on(stream);
    const workspace = getOrInsert(workspaces, id, () => this.#newWorkspace(stream));
    const origin = partOrigin(nodeOrigin(id, this.#usesWord ? 0 : number), part);
    return { workspace, origin, replay: stream.replayAddress, early };
  }

  #on(stream: GpuStream): OnStream {
    const policy = { capacity: MOST_INSTANCES, updates: this.#updates };
    return getOrInsert(this.#streams, stream, () => ({
      instances: new GraphCache(this.#encoder, policy),
      serialInstances: new GraphCache(this.#encoder, policy),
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
      const handles = state.handles.get(node.id) as number[];
      for (const [part, launch] of launchesOf(node, packet, state.workspaces.get(node.id)).entries()) {
        if (!this.#encoder.kernels.patch(exec, handles[part], launch, this.#setting(node, part, stream, packet)))
          return false;
      }
    }
    return true;
  }

  #build(
    cache: OnStream['instances'],
    key: string,
    stream: GpuStream,
    packet: Packet,
    serial: boolean,
  ): Instance<Patchable> {
    const { kernels, libraries, capture, stamps } = this.#encoder;
    // Modules are loaded before the capture, where waiting for the device is allowed.
    for (const node of this.#launches) for (const launch of launchesOf(node, packet)) kernels.occupancy(launch);
    if (this.#decides) this.#encoder.decide.function;
    stamps?.prepare(stream);
    const handles = new Map<number, number[]>();
    const workspaces = new Map<number, number>();
    const predecessors = serial ? this.#serialPredecessors : this.#predecessors;
    this.#beforeCapture(capture, this.nodes, stream, packet);
    const placements = new Map<GraphNode, Placement>();
    const bytesOf = (node: PlannedNode): number =>
      node.fallback?.scratchBytes ?? libraries.planOf(node)?.workspaceBytes?.(bindNode(node, packet)) ?? 0;
    const { shared } = this.#on(stream);
    shared.reserve(layOutWorkspaces(this.nodes, bytesOf, placements));
    const add = (into: Capture, nodes: readonly PlannedNode[], base: number, startTag: number): void => {
      const tails: number[][] = [];
      stamps?.add(into.stream, stream, startTag);
      const start = stamps ? into.tail() : [];
      for (const [i, node] of nodes.entries()) {
        const { offset = 0, after: turns = [] } = placements.get(node) ?? {};
        const after = serial && i > 0 ? [i - 1] : node.after.concat(turns);
        into.follow(after.length > 0 ? after.flatMap((earlier) => tails[earlier]) : start);
        workspaces.set(node.id, base + offset);
        if (node.bodies) {
          this.#addControl(into, node, stream, packet, (inner, body) => add(inner, body, base + offset, node.id));
        } else if (isLaunches(node)) {
          const follows = after.length === 1 && nodes[after[0]].overlapped;
          const added = launchesOf(node, packet, base + offset).map((launch, part) => {
            const early = node.overlapped && (part > 0 || follows);
            kernels.launch(into.stream, launch, this.#setting(node, part, stream, packet, early));
            return into.tail()[0];
          });
          handles.set(node.id, added);
        } else if (node.kind === Kind.Library) {
          libraries.require(node).enqueue(into.stream, bindNode(node, packet), base + offset);
        } else {
          this.#encoder.encode(into.stream, bindNode(node, packet), this.#setting(node, 0, stream, packet));
        }
        stamps?.add(into.stream, stream, node.id, node.overlapped);
        if (stamps && !node.bodies)
          predecessors.set(node.id, after.length > 0 ? after.map((earlier) => nodes[earlier].id) : [startTag]);
        tails.push(into.tail());
      }
      // A capture must end with its branches joined; this adds no node.
      const followed = new Set(nodes.flatMap((node) => node.after));
      into.follow(nodes.length > 0 ? tails.filter((_, i) => !followed.has(i)).flat() : start);
    };
    const before = cache.instantiations;
    const instance = cache.build(key, () => {
      add(capture, this.nodes, shared.address, STAMP.start);
      return { handles, workspaces, bindings: [] };
    });
    // An instance that was updated keeps its handles, but has the new capture's workspaces.
    instance.state.workspaces = workspaces;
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
