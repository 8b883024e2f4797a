// One of Freshet's graphs as CUDA graphs: built by capture, with edges set by hand, and patched for each launch.

import { Lru } from '../../base/lru.js';
import { bindNode, type GraphDefinition, type GraphNode, Kind, type Packet } from '../../command/command.js';
import { out, Struct, through } from '../native.js';
import { CU, UPDATE_RESULT_BYTES } from './driver.js';
import type { Encoder } from './encoder.js';
import { nodeOrigin } from './fault-log.js';
import type { Setting } from './kernels.js';
import type { CudaStream } from './streams.js';
import { Workspace } from './workspace.js';

/** Instances kept for each stream, for different addresses in nodes that cannot be patched. */
const MOST_INSTANCES = 8;
/** Patching a node costs the device less than writing a word before each launch: 0.4 µs against 2. */
const MOST_NUMBERED = 2;

interface Captured {
  readonly graph: number;
  /** The driver's last node for each of ours. */
  readonly handles: readonly number[];
}

interface Instance extends Captured {
  readonly exec: number;
  /** The slots' addresses and then the scalars' words, as last launched. */
  bindings: readonly number[];
}

interface OnStream {
  readonly instances: Lru<string, Instance>;
  readonly workspaces: readonly Workspace[];
}

/** The status, the address of the nodes, their count, and the address of their edges. */
const captureResults = new Struct(32);
const updateResult = new Struct(UPDATE_RESULT_BYTES);

export class CudaGraph {
  readonly #encoder: Encoder;
  readonly #captureStream: number;
  readonly #nodes: readonly GraphNode[];
  readonly #launches: readonly GraphNode[];
  /** Slots of copies, fills and library calls. */
  readonly #fixedSlots: readonly number[];
  /** Faults must name their launch. If few nodes have checks, each is patched with its number. Else all read a word. */
  readonly #numbered: ReadonlySet<GraphNode>;
  readonly #usesWord: boolean;
  readonly #streams = new Map<CudaStream, OnStream>();
  #compiled = false;

  constructor(encoder: Encoder, captureStream: number, { nodes }: GraphDefinition) {
    this.#encoder = encoder;
    this.#captureStream = captureStream;
    this.#nodes = nodes;
    this.#launches = nodes.filter((node) => node.kind === Kind.Launch);
    const fixed = nodes.filter((node) => node.kind !== Kind.Launch);
    this.#fixedSlots = [...new Set(fixed.flatMap((node) => node.accesses.map((access) => access.memory)))];
    const checking = this.#launches.filter((node) => encoder.kernels.reports(node));
    this.#usesWord = checking.length > MOST_NUMBERED;
    this.#numbered = new Set(this.#usesWord ? [] : checking);
  }

  prepare(): Promise<void> | undefined {
    if (this.#compiled) return undefined;
    const pending = this.#launches.map((node) => this.#encoder.kernels.module(node).pending).find(Boolean);
    this.#compiled = pending === undefined;
    return pending;
  }

  launch(stream: CudaStream, packet: Packet): void {
    const { driver, memory } = this.#encoder;

    const bindings = [...packet.accesses.map((range) => memory.address(range)), ...packet.values];
    const { instances } = this.#on(stream);
    const key = this.#fixedSlots.map((slot) => bindings[slot]).join();
    let instance = instances.get(key);
    if (instance) {
      this.#patch(instance, stream, packet, bindings);
    } else {
      const captured = this.#capture(stream, packet);
      instance = this.#instantiate(captured, instances.size < MOST_INSTANCES ? undefined : instances.takeOldest());
      instances.set(key, instance);
    }
    instance.bindings = bindings;
    if (this.#usesWord) driver.streamWrite(stream.handle, stream.replayAddress, packet.number >>> 0, 0);
    driver.graphLaunch(instance.exec, stream.handle);
  }

  destroy(): void {
    for (const { instances, workspaces } of this.#streams.values()) {
      instances.clear();
      for (const workspace of workspaces) workspace.free();
    }
  }

  #setting(node: number, stream: CudaStream, { number }: Packet): Setting {
    const origin = nodeOrigin(node, this.#usesWord ? 0 : number);
    return { workspace: this.#on(stream).workspaces[node], origin, replay: stream.replayAddress };
  }

  #on(stream: CudaStream): OnStream {
    let state = this.#streams.get(stream);
    if (state === undefined) {
      state = {
        instances: new Lru(MOST_INSTANCES, (instance) => this.#discard(instance)),
        workspaces: this.#nodes.map(() => new Workspace(this.#encoder.driver, this.#encoder.memory, stream.handle)),
      };
      this.#streams.set(stream, state);
    }
    return state;
  }

  #patch(instance: Instance, stream: CudaStream, packet: Packet, bindings: readonly number[]): void {
    const before = instance.bindings;
    if (this.#numbered.size === 0 && bindings.every((value, i) => value === before[i])) return;
    // If a patch fails, the next launch must not trust any node.
    instance.bindings = [];
    const differs = (i: number): boolean => bindings[i] !== before[i];
    const words = packet.accesses.length;
    for (const [i, node] of this.#nodes.entries()) {
      if (
        node.kind === Kind.Launch &&
        (this.#numbered.has(node) ||
          node.accesses.some(({ memory }) => differs(memory)) ||
          node.scalars.some(({ scalar }) => differs(words + 2 * scalar) || differs(words + 2 * scalar + 1)))
      ) {
        const work = bindNode(node, packet);
        this.#encoder.kernels.patch(instance.exec, instance.handles[i], work, this.#setting(i, stream, packet));
      }
    }
  }

  #capture(stream: CudaStream, packet: Packet): Captured {
    const { driver, kernels } = this.#encoder;
    const capturing = this.#captureStream;
    // Modules are loaded before the capture, where waiting for the device is allowed.
    for (const node of this.#launches) kernels.occupancy(node);
    const tails: number[][] = [];
    driver.captureBegin(capturing, CU.STREAM_CAPTURE_MODE_RELAXED);
    try {
      for (const [i, node] of this.#nodes.entries()) {
        this.#follow(node.after.flatMap((earlier) => tails[earlier]));
        this.#encoder.encode(capturing, bindNode(node, packet), this.#setting(i, stream, packet));
        tails.push(this.#tail());
      }
    } catch (error) {
      const partial = through((address) => driver.status.captureEnd(capturing, address));
      if (partial !== 0) driver.graphDestroy(partial);
      throw error;
    }
    // A capture must end with its branches joined; this adds no node.
    const followed = new Set(this.#nodes.flatMap((node) => node.after));
    this.#follow(tails.filter((_, i) => !followed.has(i)).flat());
    const graph = through((address) => driver.captureEnd(capturing, address));
    return { graph, handles: tails.map((tail) => tail[0]) };
  }

  #follow(handles: readonly number[]): void {
    const list = new Struct(8 * handles.length + 8);
    for (const [i, handle] of handles.entries()) list.set64(8 * i, handle);
    this.#encoder.driver.captureFollow(
      this.#captureStream,
      list.address,
      0,
      handles.length,
      CU.STREAM_SET_CAPTURE_DEPENDENCIES,
    );
    list.words.fill(0);
  }

  #tail(): number[] {
    const at = captureResults.address;
    this.#encoder.driver.captureInfo(this.#captureStream, at, 0, 0, at + 8, at + 24, at + 16);
    const count = captureResults.get64(16);
    if (count === 0) return [];
    const list = new Struct(8 * count, captureResults.get64(8));
    return Array.from({ length: count }, (_, i) => list.get64(8 * i));
  }

  /** Updating a spare instance costs far less than making one. Its nodes keep the names they had at first. */
  #instantiate(captured: Captured, spare: Instance | undefined): Instance {
    const { driver } = this.#encoder;
    if (spare && driver.status.execUpdate(spare.exec, captured.graph, updateResult.address) === 0) {
      driver.graphDestroy(captured.graph);
      return spare;
    }
    if (spare) this.#discard(spare);
    try {
      return { ...captured, exec: out(driver.graphInstantiate, captured.graph, 0), bindings: [] };
    } catch (error) {
      driver.graphDestroy(captured.graph);
      throw error;
    }
  }

  #discard({ exec, graph }: Instance): void {
    this.#encoder.driver.execDestroy(exec);
    this.#encoder.driver.graphDestroy(graph);
  }
}
