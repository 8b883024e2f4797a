// Plans a graph from its steps' accesses: which step follows which, and where each temporary lives.

import { type Access, conflict, covers, Kind, Mode } from '../../command/command.js';
import type { Allocation } from '../memory/memory.js';
import type { Step } from './recording.js';

const ALIGNMENT = 256;
/** Kernels over this much memory fill a GPU, so reusing it is worth an edge that keeps two of them apart. */
const LARGE_BYTES = 4 << 20;

/** The edges that accesses imply, without those that other edges imply. */
export class Order {
  readonly after: number[][] = [];
  readonly #ancestors: Uint32Array[] = [];

  constructor(steps: readonly Pick<Step<unknown>, 'kind' | 'accesses'>[]) {
    let lastCall: number | undefined;
    const histories = new Map<unknown, { access: Access<unknown>; step: number }[]>();
    for (const [step, { kind, accesses }] of steps.entries()) {
      // A call of the host may touch anything, so it comes after all before it and before all after it.
      const rivals = new Set<number>(kind === Kind.Hold ? this.after.keys() : lastCall === undefined ? [] : [lastCall]);
      if (kind === Kind.Hold) lastCall = step;
      for (const access of accesses) {
        for (const earlier of histories.get(access.memory) ?? [])
          if (conflict(earlier.access, access)) rivals.add(earlier.step);
      }
      this.#add([...rivals].sort((a, b) => b - a));
      for (const access of accesses) {
        let history = histories.get(access.memory) ?? [];
        if (access.mode & Mode.Write) history = history.filter((earlier) => !covers(access, earlier.access));
        history.push({ access, step });
        histories.set(access.memory, history);
      }
    }
  }

  precedes(earlier: number, later: number): boolean {
    return earlier < later && (this.#ancestors[later][earlier >> 5] & (1 << (earlier & 31))) !== 0;
  }

  #add(rivals: readonly number[]): void {
    const step = this.after.length;
    const ancestors = new Uint32Array((step >> 5) + 1);
    const direct: number[] = [];
    this.#ancestors.push(ancestors);
    this.after.push(direct);
    for (const rival of rivals) {
      if (this.precedes(rival, step)) continue;
      direct.push(rival);
      ancestors[rival >> 5] |= 1 << (rival & 31);
      const inherited = this.#ancestors[rival];
      for (let word = 0; word < inherited.length; word++) ancestors[word] |= inherited[word];
    }
  }
}

interface Tenant {
  readonly bytes: number;
  readonly users: number[];
  offset: number;
}

/** Lays temporaries out in one arena. Small ones share a place only where that adds no edge. */
export function planArena(
  steps: readonly Step[],
  isTemporary: (memory: Allocation) => boolean,
): { offsets: Map<Allocation, number>; bytes: number } {
  const order = new Order(steps);
  const tenants = new Map<Allocation, Tenant>();
  for (const [step, { accesses }] of steps.entries()) {
    for (const { memory } of accesses.filter((access) => isTemporary(access.memory))) {
      const tenant = tenants.get(memory) ?? {
        bytes: Math.ceil(memory.bytes / ALIGNMENT) * ALIGNMENT,
        users: [],
        offset: 0,
      };
      tenant.users.push(step);
      tenants.set(memory, tenant);
    }
  }
  const endsBefore = (a: Tenant, b: Tenant): boolean =>
    a.users[a.users.length - 1] < b.users[0] &&
    (Math.min(a.bytes, b.bytes) >= LARGE_BYTES || a.users.every((i) => b.users.every((j) => order.precedes(i, j))));
  /** By offset. */
  const placed: Tenant[] = [];
  let bytes = 0;
  for (const tenant of [...tenants.values()].sort((a, b) => b.bytes - a.bytes)) {
    for (const other of placed) {
      if (other.offset >= tenant.offset + tenant.bytes) break;
      if (other.offset + other.bytes <= tenant.offset || endsBefore(other, tenant) || endsBefore(tenant, other))
        continue;
      tenant.offset = other.offset + other.bytes;
    }
    placed.splice(placed.findLastIndex((other) => other.offset <= tenant.offset) + 1, 0, tenant);
    bytes = Math.max(bytes, tenant.offset + tenant.bytes);
  }
  return { offsets: new Map([...tenants].map(([memory, { offset }]) => [memory, offset])), bytes };
}
