// A stretch of a trace that the fuser sees whole: tensor ops, and the launches among them that it can order.

import { DTYPES, type DType } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { type Access, Kind, Launch, Mode, Trait } from '../../command/command.js';
import type { Step } from '../../runtime/graph/recording.js';
import type { Allocation } from '../../runtime/memory/memory.js';
import { skippedChecks } from '../fusion/checks.js';
import { lower, virtualMemory } from '../fusion/lower.js';
import type { ScalarSlots } from '../fusion/print/source.js';
import type { Tuning } from '../fusion/tuning.js';
import type { Write } from '../fusion/write-back.js';
import { dense } from '../strides.js';
import { copy, fresh, type Node, whole } from '../value.js';

/** Other commands end a segment. So does a collective, whose place among the ops decides what it overlaps. */
const ORDERED = [Kind.Launch, Kind.Library, Kind.Fill, Kind.Poison];

interface PartialWrite extends Write {
  readonly whole: Allocation;
  readonly skippedBytes: number;
}

function placedIn({ memory, whole, skippedBytes }: PartialWrite, step: Step): Step {
  if (!step.accesses.some((access) => access.memory === memory)) return step;
  const accesses = step.accesses.map((access) =>
    access.memory === memory ? { ...access, memory: whole, offset: access.offset + skippedBytes } : access,
  );
  const values = [...step.values];
  if (skippedBytes % 16 !== 0) values[Launch.Variant] &= ~Trait.Aligned;
  return { ...step, accesses, values };
}

export class Segment {
  /** What each allocation holds by the segment's end, if an op has set it here. */
  readonly contents = new Map<Allocation, Node>();
  /** The contents that something later needs in memory. */
  readonly needed = new Set<Allocation>();
  /** The `memory` of each stands for the bytes of `whole` that it spans, so that a fault's marks follow those alone. */
  readonly partialWrites: PartialWrite[] = [];
  /** Every node that was set, needed or not, since each may hold a check. */
  readonly made: Node[] = [];
  /** What ops read from memory, as it was at the segment's start or as a command here left it. */
  readonly #inputs = new Map<Allocation, Node>();
  readonly #commands: Node[] = [];
  /** The memory that commands use in place, with the last of them to write it. */
  readonly #writers = new Map<Allocation, Node | undefined>();
  /** Contents that must be put in their memory before a command changes them there. */
  readonly #placed: { node: Node; memory: Allocation }[] = [];

  get isEmpty(): boolean {
    return this.contents.size + this.partialWrites.length + this.#commands.length === 0;
  }

  /** The node for what the memory holds now. */
  read(memory: Allocation, dtype: DType): Node {
    const known = this.contents.get(memory) ?? this.#inputs.get(memory);
    if (known) return known;
    const writer = this.#writers.get(memory);
    const { node } = fresh({ kind: 'input', memory, writer }, dtype, [memory.bytes / DTYPES[dtype].bytes]);
    this.#inputs.set(memory, node);
    return node;
  }

  /** Ops are computed where their results are used, so a command cannot write what one of them has read. */
  canTake({ kind, subject, accesses }: Step): boolean {
    const isFree = (memory: Allocation): boolean =>
      !this.#inputs.has(memory) && !(this.contents.has(memory) && this.#writers.has(memory));
    return (
      ORDERED.includes(kind) &&
      subject?.type !== 'collective' &&
      accesses.every(({ memory, mode }) => memory.bytes > 0 && (!(mode & Mode.Write) || isFree(memory)))
    );
  }

  /** Makes a command a node, so that ops before and after it can share their work. */
  take(step: Step): void {
    const written = new Set(step.accesses.filter(({ mode }) => mode & Mode.Write).map(({ memory }) => memory));
    const computed = new Map<Allocation, Node>();
    for (const memory of new Set(step.accesses.map((access) => access.memory))) {
      const node = this.contents.get(memory);
      if (node === undefined) {
        this.#writers.set(memory, this.#writers.get(memory));
      } else if (written.has(memory)) {
        const own = copy(whole(node)).node;
        computed.set(memory, own);
        this.#placed.push({ node: own, memory });
        this.contents.delete(memory);
        this.needed.delete(memory);
      } else {
        computed.set(memory, node.operands.length > 0 ? node : copy(whole(node)).node);
      }
    }
    const operands = [...computed.values()].map(whole);
    const { node } = fresh({ kind: 'command', step, replaced: [...computed.keys()] }, 'u8', [], operands);
    this.#commands.push(node);
    for (const memory of written) this.#writers.set(memory, node);
  }

  /** Accesses that cover whatever its steps will do to the chosen memory, however they are fused. */
  accessesTo(isChosen: (memory: Allocation) => boolean): Access<Allocation>[] {
    const accesses: Access<Allocation>[] = [];
    const add = (memory: Allocation, mode: Mode): void => {
      if (isChosen(memory)) accesses.push({ memory, offset: 0, bytes: memory.bytes, mode });
    };
    for (const memory of this.#inputs.keys()) add(memory, Mode.Read);
    for (const memory of this.needed)
      if (this.#inputs.get(memory) !== this.contents.get(memory)) add(memory, Mode.Write);
    for (const { memory } of this.#placed) add(memory, Mode.Write);
    for (const { whole } of this.partialWrites) add(whole, Mode.Write);
    for (const node of this.#commands)
      if (node.kind === 'command') accesses.push(...node.step.accesses.filter(({ memory }) => isChosen(memory)));
    return accesses;
  }

  *lower(tuning: Tuning, scalars: ScalarSlots): Sliced<Step[]> {
    const inputs = this.#inputs;
    const commands = this.#commands;
    const isUsed = (memory: Allocation): boolean => inputs.has(memory) || this.#writers.has(memory);
    const set = [...this.needed].map((memory) => ({ memory, node: this.contents.get(memory) as Node }));
    const results = [...this.#placed, ...set.filter(({ memory }) => !isUsed(memory))];
    const writes = [
      ...set
        .filter(({ memory, node }) => isUsed(memory) && inputs.get(memory) !== node)
        .map(({ memory, node }) => ({ value: whole(node), memory, at: dense(node.shape) })),
      ...this.partialWrites,
    ];
    const wanted = [
      ...[...commands, ...results.map(({ node }) => node)].map(whole),
      ...writes.map(({ value }) => value),
    ];
    for (const node of yield* skippedChecks(this.made, wanted)) {
      results.push({ node, memory: virtualMemory(sizeOf(node.shape) * DTYPES[node.dtype].bytes) });
    }
    const steps = yield* lower({ results, writes, commands, tuning, scalars });
    return steps.map((step) => this.partialWrites.reduce((placed, write) => placedIn(write, placed), step));
  }
}
