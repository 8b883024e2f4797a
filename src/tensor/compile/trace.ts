// Traces a function: tensor ops become nodes to be fused, and any other command is kept as it is, among them.

import { DTYPES, type DType } from '../../base/dtype.js';
import { Length } from '../../base/length.js';
import type { Sliced } from '../../base/slices.js';
import { type Access, allNodes, Kind, Mode } from '../../command/command.js';
import { DeviceArray, Storage } from '../../runtime/api/array.js';
import type { Stream } from '../../runtime/api/stream.js';
import type { Context } from '../../runtime/context.js';
import { checkStepCount, summarise } from '../../runtime/graph/graph.js';
import { type Bounds, type Recorder, recording, type Step } from '../../runtime/graph/recording.js';
import type { Allocation } from '../../runtime/memory/memory.js';
import { mapTree } from '../../runtime/tree.js';
import { virtualMemory } from '../fusion/lower.js';
import type { Tuning } from '../fusion/tuning.js';
import { type Layout, layoutOfNumber } from '../layout.js';
import type { Operand, Primitive } from '../primitive.js';
import { dense } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { copy, fresh, type Node, nodeOf, type Parameter, type Value, whole } from '../value.js';
import { NumberPlaceholder, type Outline } from './outline.js';
import { Segment } from './segment.js';

/** A branch or a loop. */
interface Control {
  readonly kind: Kind;
  /** The i32 that decides it. */
  readonly decider: Allocation;
  readonly bodies: readonly Item[][];
}

type Item = Segment | Control | Step;

export interface Scalar {
  readonly parameter: Parameter;
  readonly dtype: DType;
  readonly bounds: Bounds | undefined;
}

const DEEPEST_CONTROL = 16;

/** Thrown to trace again, when the device that was guessed for a function turns out to be the wrong one. */
export class WrongDevice extends Error {
  readonly context: Context;

  constructor(context: Context) {
    super('The function is being traced again, on the device that it uses.');
    this.context = context;
  }
}

export class Trace implements Recorder {
  readonly context: Context;
  /** Memory from outside the function. */
  readonly captured = new Set<Storage>();
  /** The streams of the arrays that it used, but for the main one. */
  readonly streams = new Set<Stream>();
  /**
   * The memory of the parameters of gradients. A use of it contributes to the gradient whether it is reached by
   * argument or by closure.
   */
  readonly differentiated = new Set<Allocation>();
  readonly constants: Storage[] = [];
  /** The number and the type behind each of the graph's scalars. */
  readonly scalars: Scalar[] = [];
  readonly outline: Outline | undefined;
  callsHost = false;
  #recordedCount = 0;
  readonly #parameters: Parameter[] = [];
  /**
   * Each storage's version when it was first used. They are restored afterwards, since a recorded write has not
   * happened yet.
   */
  readonly #versions = new Map<Storage, number>();
  /** Whether it can meet another trace's memory, whose versions must be restored too. */
  readonly #nested = recording.current !== undefined;
  #guessed: boolean;
  readonly #made: Allocation[] = [];
  /** The memory made inside bodies, with the number of those that were open at the time. */
  readonly #depths = new Map<Allocation, number>();
  readonly #holds: boolean;
  #depth = 0;
  readonly #numbers = new Map<Allocation, Node>();
  #items: Item[] = [];
  /** Of the closed segments, the one that last set each allocation. */
  readonly #setIn = new Map<Allocation, Segment>();
  #segment = new Segment();

  /** With `holds`, it takes a handle on all that it captures. */
  constructor(context: Context, guessed: boolean, holds: boolean, outline?: Outline) {
    this.outline = outline;
    this.#holds = holds;
    this.context = context;
    this.#guessed = guessed;
  }

  allocate(context: Context, bytes: number): Allocation {
    this.#meet(context, false);
    const memory = virtualMemory(bytes);
    this.#made.push(memory);
    if (this.#depth > 0) this.#depths.set(memory, this.#depth);
    return memory;
  }

  /** Memory for a result of the body that is open. */
  allocateOutside({ size, dtype }: Layout): Allocation {
    const memory = this.allocate(this.context, size * DTYPES[dtype].bytes);
    this.#depths.set(memory, this.#depth - 1);
    return memory;
  }

  /** Records each function as a body of a branch or a loop. */
  control(kind: Kind, decider: Tensor, bodies: readonly (() => void)[]): void {
    if (this.#depth >= DEEPEST_CONTROL)
      throw new RangeError(`Branches and loops may be nested ${DEEPEST_CONTROL} deep at most.`);
    this.#close();
    this.#need(decider.storage.allocation);
    const outer = this.#items;
    const recorded = bodies.map((body) => {
      const items: Item[] = [];
      this.#items = items;
      this.outline?.add(['body', kind]);
      this.#note(decider);
      this.#depth++;
      try {
        body();
        return items;
      } finally {
        this.#close();
        // What a body made exists only when that body runs.
        for (const [memory, depth] of this.#depths) if (depth === this.#depth) memory.live = false;
        this.outline?.add(['end']);
        this.#depth--;
        this.#items = outer;
      }
    });
    outer.push({ kind, decider: decider.storage.allocation, bodies: recorded });
  }

  record(context: Context, step: Step): void {
    this.#meet(context, true);
    checkStepCount(++this.#recordedCount);
    this.callsHost ||= allNodes([step]).some(({ kind }) => kind === Kind.Hold);
    // Ops take a number argument as a scalar, so its memory is filled only for a command that reads it as an array.
    for (const { memory } of step.accesses) {
      const number = this.#numbers.get(memory);
      if (number) this.set(memory, copy(whole(number)));
    }
    const joins = this.#segment.canTake(step);
    if (!joins) this.#close();
    for (const { memory, mode, bytes } of step.accesses) {
      if (this.#segment.contents.has(memory)) continue;
      if (mode !== Mode.Overwrite || bytes < memory.bytes || this.#isOuter(memory)) this.#need(memory);
    }
    for (const { memory, mode } of step.accesses) if (mode & Mode.Write) this.#setIn.delete(memory);
    if (joins) this.#segment.take(step);
    else this.#items.push(step);
    this.outline?.addStep(step, (scalar, word) => {
      const { parameter, dtype } = this.scalars[scalar];
      return new NumberPlaceholder(parameter.index, { dtype, word });
    });
  }

  constant(constant: Storage, target: DeviceArray): void {
    constant.handles++;
    this.constants.push(constant);
    this.outline?.add([target.storage.allocation, constant.allocation]);
    this.set(target.storage.allocation, whole(this.#contents(constant.allocation, target.dtype)));
  }

  capture({ storage, stream }: Pick<DeviceArray, 'storage' | 'stream'>): void {
    if (stream.state.id !== 0) this.streams.add(stream);
    if (storage.virtual && !this.#nested) return;
    if (!this.#versions.has(storage)) this.#versions.set(storage, storage.version);
    if (storage.virtual) return;
    this.#meet(storage.context, true);
    if (this.#holds && !this.captured.has(storage)) storage.handles++;
    this.captured.add(storage);
  }

  scalarOf(value: unknown, dtype: DType, bounds?: Bounds): number | undefined {
    const parameter = this.parameterOf(value);
    return parameter && this.#slot(parameter, dtype, bounds);
  }

  /** The number argument that a value stands for, if it does. */
  parameterOf(value: unknown): Parameter | undefined {
    const node = this.#numbers.get((value as Tensor | undefined)?.storage?.allocation as Allocation);
    return node?.kind === 'scalar' ? node.parameter : undefined;
  }

  /** Notes an op and its operands in the outline. */
  noteOp({ name, detail }: Primitive, operands: readonly Operand[], result: Storage): void {
    const { outline } = this;
    if (outline === undefined) return;
    outline.push(name);
    outline.push(detail);
    for (let i = 0; i < operands.length; i++) this.#note(operands[i]);
    outline.push(result.allocation);
  }

  noteResult(result: unknown): void {
    const { outline } = this;
    if (outline === undefined) return;
    mapTree(result, {
      enter: (branch, keys) =>
        outline.add([Object.getPrototypeOf(branch), ...(keys ?? [[...(branch as unknown[])].length])]),
      leaf: (leaf) => this.#note(leaf) ?? leaf,
    });
  }

  /** Storage that stands for a number: a parameter of each call, or a constant. */
  number(source: Parameter | number): Storage {
    const memory = this.allocate(this.context, 8);
    this.#numbers.set(
      memory,
      typeof source === 'number'
        ? this.valueOf(source).node
        : fresh({ kind: 'scalar', parameter: source }, 'f64', []).node,
    );
    const storage = new Storage(this.context, memory);
    if (typeof source === 'number') storage.number = source;
    else this.#parameters.push(source);
    return storage;
  }

  valueOf(operand: Operand): Value {
    if (typeof operand !== 'object') {
      const { node, shape, strides } = fresh({ kind: 'constant', value: operand, length: false }, 'f64', []);
      return { node, shape, strides, offset: 0, weak: layoutOfNumber(operand).weak };
    }
    const { storage, offset, layout } = operand;
    const node = this.#numbers.get(storage.allocation) ?? this.#contents(storage.allocation, layout.dtype);
    return { node, shape: layout.shape, strides: layout.strides, offset, weak: layout.weak };
  }

  /** The allocation holds this value from now on. */
  set(memory: Allocation, value: Value): void {
    // A body may not run, or may run again, so what it changes outside itself must be in memory both before and after.
    const outer = this.#isOuter(memory);
    if (outer) this.#need(memory);
    const node = nodeOf(value);
    this.#segment.contents.set(memory, node);
    this.#segment.made.push(node);
    if (outer) this.#need(memory);
  }

  assign(target: Tensor, value: Value): void {
    const { storage, layout, offset } = target;
    const memory = storage.allocation;
    this.#note(target);
    if (layout.contiguous && layout.size * DTYPES[layout.dtype].bytes === memory.bytes) {
      this.set(memory, value);
      return;
    }
    // The rest of the memory must be there before this part is written over it.
    const staged = this.allocate(this.context, layout.size * DTYPES[layout.dtype].bytes);
    this.set(staged, copy(value));
    this.#close();
    this.#need(memory);
    const source = { node: this.#contents(staged, layout.dtype), shape: layout.shape, ...dense(layout.shape) };
    const { bytes } = DTYPES[layout.dtype];
    const span = { memory: virtualMemory(layout.extent * bytes), whole: memory, skippedBytes: offset * bytes };
    this.#segment.partialWrites.push({ value: source, at: { strides: layout.strides, offset: 0 }, ...span });
    this.#setIn.delete(memory);
    this.#close();
  }

  /**
   * Notes that `kept`, and all memory from outside, must be left as the function left them. Returns accesses that cover
   * whatever the steps will do to those.
   */
  finish(kept: readonly Allocation[]): Access<Allocation>[] {
    const outside = new Set([...kept, ...[...this.captured].map((storage) => storage.allocation)]);
    for (const memory of outside) this.#need(memory);
    if (!this.#segment.isEmpty) this.#items.push(this.#segment);
    // With their scalars known now, the call itself can refuse a number that its type cannot hold.
    for (const parameter of this.#parameters)
      for (const dtype of parameter.integerTypes ?? []) this.#slot(parameter, dtype);
    const isOutside = (memory: Allocation): boolean => memory.stream !== undefined || outside.has(memory);
    const accessesOf = (item: Item): Access<Allocation>[] => {
      if (item instanceof Segment) return item.accessesTo(isOutside);
      const own = 'decider' in item ? [{ memory: item.decider, offset: 0, bytes: 4, mode: Mode.Read }] : item.accesses;
      const inner = 'decider' in item ? item.bodies.flat().flatMap(accessesOf) : [];
      return [...own.filter(({ memory }) => isOutside(memory)), ...inner];
    };
    return summarise(this.#items.flatMap(accessesOf));
  }

  /** Fuses a finished trace into steps. */
  lower(tuning: Tuning): Sliced<Step[]> {
    return this.#stepsOf(this.#items, tuning, 0);
  }

  /** Ends the trace, and invalidates any handles that were made inside it and escaped. */
  end(): void {
    for (let i = 0; i < this.#made.length; i++) this.#made[i].live = false;
    this.#versions.forEach((version, storage) => {
      storage.version = version;
    });
  }

  /** Adds a value's tokens to the outline. A number and its placeholder tensor give the same tokens. */
  #note(value: unknown): void {
    const { outline } = this;
    if (outline === undefined) return;
    if (!(value instanceof DeviceArray)) {
      outline.push(value instanceof Length ? value.key : value);
      return;
    }
    const { storage, layout } = value as Tensor;
    const node = this.#numbers.get(storage.allocation);
    const number = node?.kind === 'scalar' ? new NumberPlaceholder(node.parameter.index) : storage.number;
    outline.push(number ?? storage.allocation);
    if (number === undefined) outline.push(value.offset);
    if (number === undefined || layout.shape.length > 0) outline.push(layout?.key ?? value.extent);
  }

  #meet(context: Context, firm: boolean): void {
    if (context !== this.context) {
      if (this.#guessed) throw new WrongDevice(context);
      throw new Error(
        `A compiled function works on one device, but this one uses ${this.context.info.name} and another, ${context.info.name}.`,
      );
    }
    if (firm) this.#guessed = false;
  }

  #isOuter(memory: Allocation): boolean {
    return this.#depth > 0 && (this.#depths.get(memory) ?? 0) < this.#depth;
  }

  #slot(parameter: Parameter, dtype: DType, bounds?: Bounds): number {
    const slot = this.scalars.findIndex(
      (one) => one.parameter === parameter && one.dtype === dtype && `${one.bounds}` === `${bounds}`,
    );
    return slot >= 0 ? slot : this.scalars.push({ parameter, dtype, bounds }) - 1;
  }

  *#stepsOf(items: readonly Item[], tuning: Tuning, depth: number): Sliced<Step[]> {
    const steps: (Step | Step[])[] = [];
    for (const item of items) {
      if (item instanceof Segment)
        steps.push(yield* item.lower(tuning, (parameter, dtype) => this.#slot(parameter, dtype)));
      else steps.push('decider' in item ? yield* this.#stepOf(item, tuning, depth) : item);
    }
    return steps.flat();
  }

  *#stepOf(control: Control, tuning: Tuning, depth: number): Sliced<Step> {
    const bodies: Step[][] = [];
    for (const body of control.bodies) bodies.push(yield* this.#stepsOf(body, tuning, depth + 1));
    // A body may not run, so none of its writes counts as a full overwrite. Its own temporaries have no earlier
    // contents to read.
    const modeOf = ({ memory, mode }: Access<Allocation>): Mode =>
      (this.#depths.get(memory) ?? 0) > depth ? Mode.Write : mode & Mode.Accumulate;
    const touched = bodies.flatMap((body) => summarise(body.flatMap((step) => step.accesses)));
    const accesses = [
      { memory: control.decider, offset: 0, bytes: 4, mode: Mode.Read },
      ...touched.map((access) => ({ ...access, mode: modeOf(access) })),
    ];
    return { kind: control.kind, subject: undefined, accesses, values: [], scalars: [], bodies };
  }

  #contents(memory: Allocation, dtype: DType): Node {
    const known = this.#segment.contents.get(memory);
    if (known) return known;
    this.#need(memory);
    return this.#segment.read(memory, dtype);
  }

  #need(memory: Allocation): void {
    (this.#segment.contents.has(memory) ? this.#segment : this.#setIn.get(memory))?.needed.add(memory);
  }

  #close(): void {
    for (const memory of this.#segment.contents.keys()) this.#setIn.set(memory, this.#segment);
    if (!this.#segment.isEmpty) this.#items.push(this.#segment);
    this.#segment = new Segment();
  }
}
