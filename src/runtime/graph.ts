// Recorded steps, planned once and launched as one command.

import { type Access, covers, Kind, Mode } from '../command/command.js';
import { Storage } from './array.js';
import type { Context } from './context.js';
import { Order, planArena } from './graph-plan.js';
import type { Allocation } from './memory.js';
import { Command, type Queue, type Subject, Use } from './queue.js';
import type { Flow, Step } from './recording.js';

export const MOST_STEPS = 20_000;

/** A command, or a step of a graph with the memory of one launch. */
export interface BoundStep {
  readonly kind: Kind;
  readonly subject: Subject | undefined;
  readonly accesses: readonly Access<Allocation>[];
  readonly flows?: readonly Flow[];
}

export interface Binding {
  readonly memory: Allocation;
  readonly offset: number;
}

/** All that the steps do to one allocation, as one access. */
function summarise(accesses: readonly Access<Allocation>[]): Access<Allocation> {
  const [first] = accesses;
  const offset = accesses.reduce((least, access) => Math.min(least, access.offset), first.offset);
  const end = accesses.reduce((most, access) => Math.max(most, access.offset + access.bytes), offset);
  const hull = { memory: first.memory, offset, bytes: end - offset };
  if (first.mode === Mode.Overwrite && covers(first, hull)) return { ...hull, mode: Mode.Overwrite };
  return { ...hull, mode: accesses.reduce((mode, access) => mode | access.mode, 0) & Mode.Accumulate };
}

export class Graph {
  readonly type = 'graph';
  /** Their accesses name slots. The arena, if there is one, is the last. */
  readonly steps: readonly (Step<number> & { readonly after: readonly number[] })[];
  /** The recorded memory that each launch binds anew, and what the graph does to it. */
  readonly slots: readonly Access<Allocation>[];
  readonly arenaBytes: number;
  readonly #context: Context;
  /** Each stream has its own temporaries, so that launches on different streams can overlap. */
  readonly #arenas = new Map<Queue, Storage>();

  constructor(context: Context, recorded: readonly Step[], isTemporary: (memory: Allocation) => boolean) {
    if (recorded.length > MOST_STEPS) {
      throw new RangeError(
        `This graph has ${recorded.length} steps, and the limit is ${MOST_STEPS}. Compile a part of it.`,
      );
    }
    this.#context = context;
    const { offsets, bytes } = planArena(recorded, isTemporary);
    this.arenaBytes = offsets.size > 0 ? Math.max(bytes, 1) : 0;
    const external = new Map<Allocation, Access<Allocation>[]>();
    for (const access of recorded.flatMap((step) => step.accesses)) {
      if (offsets.has(access.memory)) continue;
      if (!external.has(access.memory)) external.set(access.memory, []);
      external.get(access.memory)?.push(access);
    }
    this.slots = [...external.values()].map(summarise);
    const slotOf = new Map(this.slots.map(({ memory }, slot) => [memory, slot]));
    const steps = recorded.map((step) => ({
      ...step,
      accesses: step.accesses.map(({ memory, offset, bytes, mode }) => {
        const slot = slotOf.get(memory) ?? this.slots.length;
        return { memory: slot, offset: offset + (offsets.get(memory) ?? -this.slots[slot].offset), bytes, mode };
      }),
    }));
    const { after } = new Order(steps);
    this.steps = steps.map((step, i) => ({ ...step, after: after[i] }));
  }

  /** `bound` has the memory for each slot and where in that it starts; `scalars` has two words for each scalar. */
  launch(queue: Queue, bound: readonly Binding[], scalars: readonly number[]): void {
    const context = this.#context;
    context.admit(queue);
    if (this.steps.length === 0) return;
    const accesses = this.slots.map(
      ({ offset, bytes, mode }, slot) => new Use(bound[slot].memory, bound[slot].offset + offset, bytes, mode),
    );
    if (this.arenaBytes > 0) accesses.push(new Use(this.#arenaOn(queue), 0, this.arenaBytes, Mode.Overwrite));
    context.timeline.enqueue(new Command(Kind.Graph, queue, this, accesses, scalars));
  }

  /** The steps as a launch with these accesses runs them. */
  boundSteps(slots: readonly Access<Allocation>[]): BoundStep[] {
    return this.steps.map(({ kind, subject, accesses, flows }) => ({
      kind,
      subject,
      flows,
      accesses: accesses.map(({ memory, offset, bytes, mode }) => ({
        memory: slots[memory].memory,
        offset: slots[memory].offset + offset,
        bytes,
        mode,
      })),
    }));
  }

  free(): void {
    const { allocator, timeline } = this.#context;
    for (const arena of this.#arenas.values()) allocator.free(arena.allocation);
    this.#arenas.clear();
    timeline.afterAll(timeline.queues, () => timeline.subjects.forget(this));
  }

  #arenaOn(queue: Queue): Allocation {
    const context = this.#context;
    const known = this.#arenas.get(queue)?.allocation;
    if (known && !known.block.fault) return known;
    // One that could not be had is asked for again.
    if (known) context.allocator.free(known);
    for (const other of this.#arenas.keys()) if (!other.open) this.#arenas.delete(other);
    const arena = new Storage(context, context.allocate(queue, this.arenaBytes));
    this.#arenas.set(queue, arena);
    return arena.allocation;
  }
}
