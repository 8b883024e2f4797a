// Judges each step's accesses against the history of their buffers, and then adds them to it.

import { blank, firstUnwritten, note, type Visitor, visitConflicts, visitWriters } from './history.js';
import {
  type Access,
  type Allocation,
  MEMORY_KINDS,
  type MemoryHazard,
  type MemoryKind,
  type Step,
  type Use,
} from './model.js';
import { type Moment, type Relation, relation } from './timeline.js';

function relate({ source, tick, replayed }: Step, later: Step, now: Moment): Relation {
  if (source.stream === undefined) return 'ordered';
  if (source === later.source && replayed && later.replayed) {
    return relation(replayed.position.id, replayed.position.tick, later.replayed.position);
  }
  return relation(source.stream.id, tick, now);
}

/** Checks one access against the earlier accesses that conflict with it, and keeps the worst hazard. */
class ConflictCheck implements Visitor {
  kind: MemoryKind | undefined;
  earlier: Access | undefined;
  readonly #access: Access;
  readonly #now: Moment;

  constructor(access: Access, now: Moment) {
    this.#access = access;
    this.#now = now;
  }

  follows(earlier: Access): boolean {
    return relate(earlier.step, this.#access.step, this.#now) === 'ordered';
  }

  writer(earlier: Access): void {
    const { mode } = this.#access;
    this.requireOrdered(
      earlier,
      mode === 'free' ? 'use-after-free' : mode === 'write' ? 'write-after-write' : 'read-after-write',
    );
  }

  reader(earlier: Access): void {
    this.requireOrdered(earlier, this.#access.mode === 'free' ? 'use-after-free' : 'write-after-read');
  }

  requireOrdered(earlier: Access, ifUnordered: MemoryKind): void {
    const found = relate(earlier.step, this.#access.step, this.#now);
    if (found !== 'ordered') this.report(found === 'lucky' ? 'implicit-sync' : ifUnordered, earlier);
  }

  /**
   * Of two hazards of one kind, this keeps the one with the newer access, since a wait for that is likelier to cover
   * both.
   */
  report(kind: MemoryKind, earlier: Access | undefined): void {
    if (kind === this.kind ? (earlier?.serial ?? 0) <= (this.earlier?.serial ?? 0) : !outranks(kind, this.kind)) return;
    this.kind = kind;
    this.earlier = earlier;
  }
}

function outranks(kind: MemoryKind, other: MemoryKind | undefined): boolean {
  return other === undefined || MEMORY_KINDS.indexOf(kind) < MEMORY_KINDS.indexOf(other);
}

export class Judge {
  /** The hazards that the current op has caused. The caller empties this between ops. */
  readonly hazards: Map<Allocation, MemoryHazard> = new Map();
  #serial = 0;

  /** `now` is the step's place among the streams, and `uses` has its reads first. */
  step(step: Step, now: Moment, uses: readonly Use[]): void {
    const accesses = uses.map(({ mode, start, end }): Access => ({ step, mode, start, end, serial: ++this.#serial }));
    for (let index = 0; index < uses.length; index++) this.#judge(uses[index].buffer, accesses[index], now);
    for (let index = 0; index < uses.length; index++) apply(uses[index].buffer, accesses[index]);
  }

  #judge(buffer: Allocation, access: Access, now: Moment): void {
    const { mode, start, end } = access;
    if (mode === 'alloc' || (start === end && mode !== 'free')) return;
    const { made, freed, history } = buffer;
    const check = new ConflictCheck(access, now);
    if (freed) check.report(mode === 'free' ? 'double-free' : 'use-after-free', freed);
    else if (made === undefined) check.report('use-before-alloc', undefined);
    else {
      check.requireOrdered(made, 'use-before-alloc');
      let written = false;
      if (history && mode === 'read') written = visitWriters(history, access, check);
      else if (history) written = visitConflicts(history, access, check) > 0;
      if (!written && (mode === 'read' || mode === 'accumulate')) check.report('uninitialized-read', undefined);
    }
    const { kind, earlier } = check;
    if (kind === undefined || !outranks(kind, this.hazards.get(buffer)?.kind)) return;
    const gap = kind === 'uninitialized-read' ? ((history && firstUnwritten(history, access)) ?? start) : undefined;
    this.hazards.set(buffer, { kind, buffer, source: access.step.source, access, earlier, firstUnwritten: gap });
  }
}

function apply(buffer: Allocation, access: Access): void {
  if (access.mode === 'alloc') {
    buffer.made = access;
    buffer.freed = undefined;
    buffer.history = undefined;
    return;
  }
  if (buffer.made === undefined || buffer.freed) return;
  if (access.mode === 'free') {
    buffer.freed = access;
    buffer.history = undefined;
  } else if (access.start < access.end) {
    buffer.history = note(buffer.history ?? blank(buffer.bytes), access);
  }
}
