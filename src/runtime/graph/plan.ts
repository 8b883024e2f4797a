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
    // The arena is one memory with a long history, so these loops make no garbage.
    for (const access of accesses) {
      const history = histories.get(access.memory) ?? [];
      for (let i = 0; i < history.length; i++)
        if (conflict(history[i].access, access)) dependencies.add(history[i].step);
    }
    this.#add([...dependencies].sort((a, b) => b - a));
    for (const access of accesses) {
      const history = getOrInsert(histories, access.memory, () => []);
      if (access.mode & Mode.Write) {
        let kept = 0;
        for (let i = 0; i < history.length; i++) if (!covers(access, history[i].access)) history[kept++] = history[i];
        history.length = kept;
      }
      history.push({ access, step });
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

function endsBefore(a: Temporary, b: Temporary, order: Order): boolean {
  if (a.users[a.users.length - 1] >= b.users[0]) return false;
  if (Math.min(a.bytes, b.bytes) >= LARGE_BYTES) return true;
  for (let i = 0; i < a.users.length; i++)
    for (let j = 0; j < b.users.length; j++) if (!order.precedes(a.users[i], b.users[j])) return false;
  return true;
}

/** Gives it the lowest offset at which it meets no temporary that may be in use at the same time. */
function place(temporary: Temporary, placed: Temporary[], order: Order): void {
  for (let i = 0; i < placed.length && placed[i].offset < temporary.offset + temporary.bytes; i++) {
    const other = placed[i];
    const end = other.offset + other.bytes;
    if (end > temporary.offset && !endsBefore(other, temporary, order) && !endsBefore(temporary, other, order))
      temporary.offset = end;
  }
  placed.splice(placed.findLastIndex((other) => other.offset <= temporary.offset) + 1, 0, temporary);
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
  /** Sorted by offset. */
  const placed: Temporary[] = [];
  let bytes = 0;
  for (const temporary of [...temporaries.values()].sort((a, b) => b.bytes - a.bytes)) {
    yield place(temporary, placed, order);
    bytes = Math.max(bytes, temporary.offset + temporary.bytes);
  }
  return { offsets: new Map([...temporaries].map(([memory, { offset }]) => [memory, offset])), bytes };
}
