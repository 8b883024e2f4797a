// Recorded steps, planned once and launched as one command.

import { getOrInsert } from '../../base/containers/memoise.js';
import type { Sliced } from '../../base/slices.js';
import { type Access, allNodes, covers, Kind, Mode } from '../../command/command.js';
import { serveCallbacks } from '../api/callback.js';
import type { Context } from '../context.js';
import type { Allocation } from '../memory/memory.js';
import { rememberLate } from '../order/ordering.js';
import { Command, NONE, type StreamState, type Subject, Use } from '../order/stream-state.js';
import type { Arenas } from './arenas.js';
import type { PendingLaunch } from './pending-launch.js';
import { orderOf, planArena } from './plan.js';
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

/** What differs between the launches of a graph. */
export interface Bindings {
  /** The memory that stands for some recorded memory. A temporary has none. */
  of(memory: Allocation): Binding | undefined;
  /** Two for each of the graph's scalars. */
  words(): number[];
}

export function usesOf(recorded: readonly Access<Allocation>[], bindings: Bindings): Use[] {
  return recorded.map(({ memory, offset, bytes, mode }) => {
    const binding = bindings.of(memory) as Binding;
    return new Use(binding.memory, binding.offset + offset, bytes, mode);
  });
}

export function checkStepCount(count: number): void {
  if (count > MOST_STEPS)
    throw new RangeError(
      `This graph has ${count} steps or more, and the limit is ${MOST_STEPS}. Compile a part of it.`,
    );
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

type Plan = Pick<Graph, 'steps' | 'slots' | 'arenaBytes'>;

export function* planGraph(recorded: readonly Step[], isTemporary: (memory: Allocation) => boolean): Sliced<Plan> {
  checkStepCount(allNodes(recorded).length);
  const { offsets, bytes } = yield* planArena(recorded, isTemporary);
  yield;
  const slots = summarise(recorded.flatMap((step) => step.accesses.filter(({ memory }) => !offsets.has(memory))));
  const slotOf = new Map(slots.map(({ memory }, slot) => [memory, slot]));
  const place = ({ memory, offset, bytes, mode }: Access<Allocation>): Access<number> => {
    const slot = slotOf.get(memory) ?? slots.length;
    return { memory: slot, offset: offset + (offsets.get(memory) ?? -slots[slot].offset), bytes, mode };
  };
  let count = 0;
  function* plan(list: readonly Step[]): Sliced<PlannedStep[]> {
    const steps: (PlannedStep & { after: readonly number[] })[] = [];
    for (const step of list) {
      yield;
      const id = count++;
      const bodies: PlannedStep[][] = [];
      for (const body of step.bodies ?? []) bodies.push(yield* plan(body));
      steps.push({ ...step, id, accesses: step.accesses.map(place), bodies: step.bodies && bodies, after: NONE });
    }
    const { after } = yield* orderOf(steps);
    for (const [i, step] of steps.entries()) step.after = after[i];
    return steps;
  }
  return { steps: yield* plan(recorded), slots, arenaBytes: offsets.size > 0 ? Math.max(bytes, 1) : 0 };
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
  readonly #arenas: Arenas;

  constructor(context: Context, name: string, { steps, slots, arenaBytes }: Plan, arenas: Arenas) {
    this.name = name;
    this.steps = steps;
    this.slots = slots;
    this.arenaBytes = arenaBytes;
    this.allSteps = allNodes(steps);
    this.callsHost = this.allSteps.some(({ callback }) => callback);
    this.loops = this.allSteps.some(({ kind }) => kind === Kind.Loop);
    this.#context = context;
    this.#arenas = arenas;
    arenas.retain(arenaBytes);
  }

  launch(stream: StreamState, bindings: Bindings): void {
    const context = this.#context;
    const words = bindings.words();
    context.admit(stream);
    if (this.steps.length === 0) return;
    const accesses = usesOf(this.slots, bindings);
    if (this.arenaBytes > 0) accesses.push(this.#useOfArena(stream));
    if (this.callsHost) context.timeline.join(stream);
    const command = new Command(Kind.Graph, stream, this, accesses, words);
    context.timeline.enqueue(command);
    if (this.callsHost) serveCallbacks(context, this, command);
  }

  /** Becomes the work of a launch that was enqueued before this graph was built. */
  complete(pending: PendingLaunch, bindings: Bindings): void {
    const context = this.#context;
    const { timeline, allocator } = context;
    const { setup, command } = pending;
    if (this.steps.length === 0 || command.finished) {
      pending.abandon();
      return;
    }
    const words = bindings.words();
    const accesses = usesOf(this.slots, bindings);
    if (this.arenaBytes > 0) {
      const arena = this.#useOfArena(command.stream, pending);
      rememberLate(arena, command);
      accesses.push(arena);
      if (!command.stream.open) allocator.free(arena.memory);
    }
    if (setup.kind === Kind.Pending) timeline.complete(setup, Kind.Marker, undefined, NONE, NONE);
    timeline.complete(command, Kind.Graph, this, accesses, words);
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
    const { timeline } = this.#context;
    this.#arenas.release(this.arenaBytes);
    timeline.afterAll(timeline.streams, () => timeline.subjects.forget(this));
  }

  #useOfArena(stream: StreamState, pending?: PendingLaunch): Use {
    const [context, arenas, bytes] = [this.#context, this.#arenas, this.arenaBytes];
    const position = pending ? pending.command.position : stream.enqueued + 1;
    let arena = arenas.find(stream, position, bytes);
    if (arena === undefined) {
      arenas.makeRoom(stream, bytes);
      arena = pending ? context.allocator.allocateAt(pending.setup, bytes) : context.allocate(stream, bytes);
      arenas.add(context, stream, position, arena);
    }
    return new Use(arena, 0, bytes, Mode.Overwrite);
  }
}
