// Recorded steps, planned once and launched as one command.

import { getOrInsert } from '../../base/containers/memoise.js';
import { type Access, allNodes, covers, Kind, Mode } from '../../command/command.js';
import { Storage } from '../api/array.js';
import { serveCallbacks } from '../api/callback.js';
import type { Context } from '../context.js';
import type { Allocation } from '../memory/memory.js';
import { Command, type StreamState, type Subject, Use } from '../order/stream-state.js';
import { Order, planArena } from './plan.js';
import type { Flow, Step } from './recording.js';

const MOST_STEPS = 20_000;

/** A command, or a step of a graph with the memory of one launch. */
export interface BoundStep {
  readonly kind: Kind;
  readonly subject: Subject | undefined;
  readonly accesses: readonly Access<Allocation>[];
  readonly flows?: readonly Flow[];
}

/** Its accesses name the graph's slots. The arena, if there is one, is the last slot. */
export interface PlannedStep extends Step<number> {
  readonly id: number;
  readonly after: readonly number[];
  readonly bodies?: readonly (readonly PlannedStep[])[];
}

export interface Binding {
  readonly memory: Allocation;
  readonly offset: number;
}

/** Merges the accesses to each allocation into one access that covers them all. */
export function summarise(accesses: readonly Access<Allocation>[]): Access<Allocation>[] {
  const byMemory = new Map<Allocation, Access<Allocation>[]>();
  for (const access of accesses) getOrInsert(byMemory, access.memory, () => []).push(access);
  return [...byMemory.values()].map(hullOf);
}

function hullOf(accesses: readonly Access<Allocation>[]): Access<Allocation> {
  const [first] = accesses;
  const offset = accesses.reduce((least, access) => Math.min(least, access.offset), first.offset);
  const end = accesses.reduce((most, access) => Math.max(most, access.offset + access.bytes), offset);
  const hull = { memory: first.memory, offset, bytes: end - offset };
  if (first.mode === Mode.Overwrite && covers(first, hull)) return { ...hull, mode: Mode.Overwrite };
  return { ...hull, mode: accesses.reduce((mode, access) => mode | access.mode, 0) & Mode.Accumulate };
}

export class Graph {
  readonly type = 'graph';
  readonly name: string;
  readonly steps: readonly PlannedStep[];
  /** All steps, including those inside bodies, indexed by id. */
  readonly allSteps: readonly PlannedStep[];
  readonly callsHost: boolean;
  readonly loops: boolean;
  /** The recorded memory that each launch binds anew, and what the graph does to it. */
  readonly slots: readonly Access<Allocation>[];
  readonly arenaBytes: number;
  readonly #context: Context;
  /** Each stream has its own temporaries, so that launches on different streams can overlap. */
  readonly #arenas = new Map<StreamState, Storage>();

  constructor(context: Context, name: string, recorded: readonly Step[], isTemporary: (memory: Allocation) => boolean) {
    const { length } = allNodes(recorded);
    if (length > MOST_STEPS) {
      throw new RangeError(`This graph has ${length} steps, and the limit is ${MOST_STEPS}. Compile a part of it.`);
    }
    this.name = name;
    this.#context = context;
    const { offsets, bytes } = planArena(recorded, isTemporary);
    this.arenaBytes = offsets.size > 0 ? Math.max(bytes, 1) : 0;
    this.slots = summarise(recorded.flatMap((step) => step.accesses).filter(({ memory }) => !offsets.has(memory)));
    const slotOf = new Map(this.slots.map(({ memory }, slot) => [memory, slot]));
    const place = ({ memory, offset, bytes, mode }: Access<Allocation>): Access<number> => {
      const slot = slotOf.get(memory) ?? this.slots.length;
      return { memory: slot, offset: offset + (offsets.get(memory) ?? -this.slots[slot].offset), bytes, mode };
    };
    let count = 0;
    const plan = (list: readonly Step[]): PlannedStep[] => {
      const steps = list.map((step) => ({
        ...step,
        id: count++,
        accesses: step.accesses.map(place),
        bodies: step.bodies?.map(plan),
      }));
      const { after } = new Order(steps);
      return steps.map((step, i) => ({ ...step, after: after[i] }));
    };
    this.steps = plan(recorded);
    this.allSteps = allNodes(this.steps);
    this.callsHost = this.allSteps.some(({ callback }) => callback);
    this.loops = this.allSteps.some(({ kind }) => kind === Kind.Loop);
  }

  /** `bound` gives each slot's allocation and the offset into it. `scalars` has two words for each scalar. */
  launch(stream: StreamState, bound: readonly Binding[], scalars: readonly number[]): void {
    const context = this.#context;
    context.admit(stream);
    if (this.steps.length === 0) return;
    const accesses = this.slots.map(
      ({ offset, bytes, mode }, slot) => new Use(bound[slot].memory, bound[slot].offset + offset, bytes, mode),
    );
    if (this.arenaBytes > 0) accesses.push(new Use(this.#arenaOn(stream), 0, this.arenaBytes, Mode.Overwrite));
    if (this.callsHost) context.timeline.join(stream);
    const command = new Command(Kind.Graph, stream, this, accesses, scalars);
    context.timeline.enqueue(command);
    if (this.callsHost) serveCallbacks(context, this, command);
  }

  /** Resolves a step's slots to the memory of one launch. */
  bind({ kind, subject, accesses, flows }: PlannedStep, slots: readonly Access<Allocation>[]): BoundStep {
    const bound = accesses.map(({ memory, offset, bytes, mode }) => ({
      memory: slots[memory].memory,
      offset: slots[memory].offset + offset,
      bytes,
      mode,
    }));
    return { kind, subject, flows, accesses: bound };
  }

  free(): void {
    const { allocator, timeline } = this.#context;
    for (const arena of this.#arenas.values()) allocator.free(arena.allocation);
    this.#arenas.clear();
    timeline.afterAll(timeline.streams, () => timeline.subjects.forget(this));
  }

  #arenaOn(stream: StreamState): Allocation {
    const context = this.#context;
    const known = this.#arenas.get(stream)?.allocation;
    if (known && !known.block.fault) return known;
    // An arena whose allocation failed is freed and allocated again.
    if (known) context.allocator.free(known);
    for (const other of this.#arenas.keys()) if (!other.open) this.#arenas.delete(other);
    const arena = new Storage(context, context.allocate(stream, this.arenaBytes));
    this.#arenas.set(stream, arena);
    return arena.allocation;
  }
}
