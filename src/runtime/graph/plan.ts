// Plans a graph from its steps' accesses: which step follows which, and where each temporary lives.

import { getOrInsert } from '../../base/containers/memoise.js';
import type { Sliced } from '../../base/slices.js';
import { type Access, conflict, covers, Kind, Mode } from '../../command/command.js';
import type { Allocation } from '../memory/memory.js';
import type { Step } from './recording.js';

const ALIGNMENT = 256;
/**
 * Kernels that work on this much memory fill a GPU anyway, so sharing their temporaries is worth an extra edge that
 * serialises them.
 */
const LARGE_BYTES = 4 << 20;

type Ordered = Pick<Step<unknown>, 'kind' | 'accesses'>;

/** The dependencies that the steps' accesses imply, after transitive reduction. */
class Order {
  readonly after: number[][] = [];
  readonly #ancestors: Uint32Array[] = [];
  readonly #histories = new Map<unknown, { access: Access<unknown>; step: number }[]>();
  #lastCall: number | undefined;

  append({ kind, accesses }: Ordered): void {
    const step = this.after.length;
    const histories = this.#histories;
    // A host callback may touch anything, so it follows every earlier step and precedes every later one.
    const dependencies = new Set<number>(
      kind === Kind.Hold ? this.after.keys() : this.#lastCall === undefined ? [] : [this.#lastCall],
    );
    if (kind === Kind.Hold) this.#lastCall = step;
    for (const access of accesses) {
      for (const earlier of histories.get(access.memory) ?? [])
        if (conflict(earlier.access, access)) dependencies.add(earlier.step);
    }
    this.#add([...dependencies].sort((a, b) => b - a));
    for (const access of accesses) {
      let history = histories.get(access.memory) ?? [];
      if (access.mode & Mode.Write) history = history.filter((earlier) => !covers(access, earlier.access));
      history.push({ access, step });
      histories.set(access.memory, history);
    }
  }

  precedes(earlier: number, later: number): boolean {
    return earlier < later && (this.#ancestors[later][earlier >> 5] & (1 << (earlier & 31))) !== 0;
  }

  #add(dependencies: readonly number[]): void {
    const step = this.after.length;
    const ancestors = new Uint32Array((step >> 5) + 1);
    const direct: number[] = [];
    this.#ancestors.push(ancestors);
    this.after.push(direct);
    for (const dependency of dependencies) {
      if (this.precedes(dependency, step)) continue;
      direct.push(dependency);
      ancestors[dependency >> 5] |= 1 << (dependency & 31);
      const inherited = this.#ancestors[dependency];
      for (let word = 0; word < inherited.length; word++) ancestors[word] |= inherited[word];
    }
  }
}

export function* orderOf(steps: readonly Ordered[]): Sliced<Order> {
  const order = new Order();
  for (const step of steps) yield order.append(step);
  return order;
}

interface Temporary {
  readonly bytes: number;
  readonly users: number[];
  offset: number;
}

/** Lays temporaries out in one arena. Small ones share memory only where that adds no edge to the graph. */
export function* planArena(
  steps: readonly Step[],
  isTemporary: (memory: Allocation) => boolean,
): Sliced<{ offsets: Map<Allocation, number>; bytes: number }> {
  const order = yield* orderOf(steps);
  const temporaries = new Map<Allocation, Temporary>();
  for (const [step, { accesses }] of steps.entries()) {
    yield;
    for (const { memory } of accesses.filter((access) => isTemporary(access.memory))) {
      const bytes = Math.ceil(memory.bytes / ALIGNMENT) * ALIGNMENT;
      getOrInsert(temporaries, memory, () => ({ bytes, users: [], offset: 0 })).users.push(step);
    }
  }
  const endsBefore = (a: Temporary, b: Temporary): boolean =>
    a.users[a.users.length - 1] < b.users[0] &&
    (Math.min(a.bytes, b.bytes) >= LARGE_BYTES || a.users.every((i) => b.users.every((j) => order.precedes(i, j))));
  /** Sorted by offset. */
  const placed: Temporary[] = [];
  let bytes = 0;
  for (const temporary of [...temporaries.values()].sort((a, b) => b.bytes - a.bytes)) {
    yield;
    for (const other of placed) {
      if (other.offset >= temporary.offset + temporary.bytes) break;
      if (
        other.offset + other.bytes <= temporary.offset ||
        endsBefore(other, temporary) ||
        endsBefore(temporary, other)
      )
        continue;
      temporary.offset = other.offset + other.bytes;
    }
    placed.splice(placed.findLastIndex((other) => other.offset <= temporary.offset) + 1, 0, temporary);
    bytes = Math.max(bytes, temporary.offset + temporary.bytes);
  }
  return { offsets: new Map([...temporaries].map(([memory, { offset }]) => [memory, offset])), bytes };
}
