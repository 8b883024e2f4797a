// Decides which pinned and managed pages fault: those with device work that the program has not waited for.

import { roundUp } from '../../../base/numbers.js';
import { wordAt } from '../host/connection.js';
import type { Stack } from '../host/stacks.js';
import { Fault } from '../shim/protocol.js';
import type { Task } from '../work/task.js';
import type { AddressSpace } from './address-space.js';
import type { Allocation } from './allocation.js';

/** As for `mprotect`. */
const NONE = 0;
const READ = 1;
const OPEN = 3;

/**
 * Opening a page at its first fault would hide the accesses after it, so an instruction's first faults are
 * single-stepped and the page stays protected. Each costs about 0.1 ms.
 */
const STEPS_FOR_EACH_INSTRUCTION = 1024;
const STEPS_IN_ALL = 16_384;

/** Larger memory is not searched for pointers. */
const LARGEST_TABLE = 4096;

interface Guard {
  readonly start: number;
  readonly pages: Uint8Array;
  /** The tasks, not yet waited for, that are known to touch the allocation. */
  holds: number;
  /** The protection of every page, if they are all alike. */
  level: number | undefined;
}

type Change = [address: number, bytes: number, protection: number];

export class Protection {
  readonly #space: AddressSpace;
  readonly #pageBytes: number;
  readonly #guards = new Map<Allocation, Guard>();
  /** What a kernel that has not run might touch: managed memory, and pinned memory whose address it can have. */
  readonly #exposed = new Set<Allocation>();
  /** Those of them that have a page which is not shut. */
  readonly #ajar = new Set<Allocation>();
  readonly #steps = new Map<number, number>();
  #stepsLeft = STEPS_IN_ALL;
  #unfinishedKernels = 0;
  #changes: Change[] = [];

  constructor(space: AddressSpace) {
    this.#space = space;
    this.#pageBytes = space.arena.pageBytes;
  }

  /** What the shim has yet to do. */
  takeChanges(): readonly Change[] {
    const changes = this.#changes;
    if (changes.length > 0) this.#changes = [];
    return changes;
  }

  add(allocation: Allocation): void {
    const { kind, base, bytes } = allocation;
    if (kind === 'device') return;
    // Registered memory shares its first and last pages with other data, so those are left alone.
    const start = roundUp(base, this.#pageBytes);
    const end = base + (kind === 'registered' ? bytes : this.#space.extentOf(allocation));
    const pages = new Uint8Array(Math.max(0, Math.floor((end - start) / this.#pageBytes))).fill(OPEN);
    this.#guards.set(allocation, { start, pages, holds: 0, level: OPEN });
    if (kind !== 'registered') this.#change(start, end - start, OPEN);
    if (kind === 'managed') this.expose(allocation);
  }

  remove(allocation: Allocation): void {
    this.#setAll(allocation, allocation.kind === 'registered' ? OPEN : NONE);
    for (const collection of [this.#guards, this.#exposed, this.#ajar]) collection.delete(allocation);
  }

  expose(allocation: Allocation): void {
    if (!this.#guards.has(allocation) || this.#exposed.has(allocation)) return;
    this.#exposed.add(allocation);
    this.#ajar.add(allocation);
  }

  /** Exposes what a small table that the device can read points to. `load` is called only if that can matter. */
  exposeTargets(bytes: number, load: () => Uint8Array): void {
    if (bytes > LARGEST_TABLE || this.#exposed.size === this.#guards.size) return;
    const table = Buffer.from(load());
    for (let at = 0; at + 8 <= table.length; at += 8) {
      const target = this.#space.nearest(wordAt(table, at));
      if (target) this.expose(target);
    }
  }

  kernelQueued(): void {
    this.#unfinishedKernels++;
    for (const allocation of this.#ajar) this.#setAll(allocation, NONE);
  }

  /** Call `hold` first, for what it touched. */
  kernelFinished(): void {
    if (--this.#unfinishedKernels === 0) for (const allocation of this.#exposed) this.#openIfIdle(allocation);
  }

  /** Protects some bytes until the program has waited for the task. */
  hold(task: Task, allocation: Allocation, start: number, end: number, writes: boolean): void {
    const guard = this.#guards.get(allocation);
    if (guard === undefined) return;
    const level = writes ? NONE : READ;
    if (guard.level !== NONE && guard.level !== level) {
      this.#setRange(allocation, guard, allocation.base + start, end - start, (old) => Math.min(old, level));
    }
    guard.holds++;
    task.whenWaited(() => {
      guard.holds--;
      this.#openIfIdle(allocation);
    });
  }

  isBusy(allocation: Allocation): boolean {
    const holds = this.#guards.get(allocation)?.holds ?? 0;
    return holds > 0 || (this.#unfinishedKernels > 0 && this.#exposed.has(allocation));
  }

  /** Lets the host make an access, and no more than that if it is a read. */
  admit(allocation: Allocation, address: number, bytes: number, writes: boolean): void {
    const guard = this.#guards.get(allocation);
    if (guard) this.#setRange(allocation, guard, address, bytes, (old) => Math.max(old, writes ? OPEN : READ));
  }

  /** The answer to a fault at an allocation. */
  resolve(allocation: Allocation, address: number, writes: boolean, steppable: Stack | undefined): number[] {
    const page = address - (address % this.#pageBytes);
    const guard = this.#guards.get(allocation);
    const index = guard ? (page - guard.start) / this.#pageBytes : 0;
    const level = guard?.pages[index];
    if (allocation.kind === 'registered' && level === undefined) return [Fault.Foreign];
    const wanted = writes || level === undefined ? OPEN : Math.max(level, READ);
    const steps = level !== undefined && level < wanted && steppable !== undefined && this.#mayStep(steppable);
    if (!steps) this.admit(allocation, address, 1, writes);
    // Threads apply their changes in any order, so the page may not be as it is recorded.
    this.#change(page, this.#pageBytes, wanted);
    return steps ? [Fault.Step, page, this.#pageBytes, level] : [Fault.Retry];
  }

  #mayStep({ frames }: Stack): boolean {
    const instruction = frames[0]?.address ?? 0;
    const taken = this.#steps.get(instruction) ?? 0;
    this.#steps.set(instruction, taken + 1);
    return taken < STEPS_FOR_EACH_INSTRUCTION && this.#stepsLeft-- > 0;
  }

  #openIfIdle(allocation: Allocation): void {
    if (!this.isBusy(allocation)) this.#setAll(allocation, OPEN);
  }

  #setAll(allocation: Allocation, level: number): void {
    const guard = this.#guards.get(allocation);
    if (guard === undefined) return;
    if (guard.level !== level) this.#change(guard.start, guard.pages.fill(level).length * this.#pageBytes, level);
    guard.level = level;
    if (level === NONE) this.#ajar.delete(allocation);
    else if (this.#exposed.has(allocation)) this.#ajar.add(allocation);
  }

  #setRange(allocation: Allocation, guard: Guard, address: number, bytes: number, to: (old: number) => number): void {
    const { start, pages } = guard;
    const first = Math.max(0, Math.floor((address - start) / this.#pageBytes));
    const end = Math.min(pages.length, Math.ceil((address + bytes - start) / this.#pageBytes));
    for (let page = first; page < end; page++) {
      const level = to(pages[page]);
      if (level === pages[page]) continue;
      pages[page] = level;
      guard.level = undefined;
      this.#change(start + page * this.#pageBytes, this.#pageBytes, level);
    }
    if (guard.level !== NONE && this.#exposed.has(allocation)) this.#ajar.add(allocation);
  }

  #change(address: number, bytes: number, level: number): void {
    const last = this.#changes.at(-1);
    if (last && last[0] + last[1] === address && last[2] === level) last[1] += bytes;
    else if (bytes > 0) this.#changes.push([address, bytes, level]);
  }
}
