// Prints expressions at one point of a domain, or at a short run of points that wide loads can serve.

import { getOrInsert } from '../../../base/containers/memoise.js';
import { DTYPES, type DType, isNarrowFloat } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import { Mode } from '../../../command/command.js';
import type { Allocation } from '../../../runtime/memory/memory.js';
import type { Shape, Strided } from '../../strides.js';
import type { Node } from '../../value.js';
import { constantOf, type Expression, isBulk, type Read, readsOf } from '../expression.js';
import type { Axes } from '../group.js';
import { OPERATORS } from '../operators.js';
import type { Store } from '../write-back.js';
import type { Body, Divider, Source } from './source.js';

export interface Printing {
  readonly source: Source;
  memoryOf(node: Node): Allocation;
}

/** The most neighbours that a thread takes at once. */
export const LONGEST_RUN = 8;

type Mapping = Extract<Expression, { kind: 'map' }>;

/** Whether the result is always one of the operands, or zero. It then needs no rounding, and may come before theirs. */
function selects({ operator, dtype, args }: Mapping): boolean {
  const choices = operator === 'where' ? args.slice(1) : args;
  return ['where', 'relu', 'maximum', 'minimum'].includes(operator) && choices.every((arg) => arg.dtype === dtype);
}

export function literal(value: number | bigint, dtype: DType): string {
  if (dtype === 'bool') return String(Number(value) !== 0);
  const { kind, bytes } = DTYPES[dtype];
  if (kind !== 'float' && bytes === 8) return `t.${dtype}(${BigInt(value)}n)`;
  return `t.${dtype}(${Object.is(value, -0) && kind === 'float' ? '-0.0' : Number(value)})`;
}

/** The elements of memory that a load takes for each of its own. */
export const widthOf = (read: Read): number => (read.kind === 'load' && read.among?.count) || 1;

/**
 * How many elements along the last of these axes a thread takes at once: up to 16 bytes of the widest type. Arrays that
 * are broadcast over the domain come from the cache, so they count only if there is no other.
 */
export function runLength(axes: Axes, stores: readonly Store[], domain: Shape): number {
  const expressions = stores.map((store) => store.expression);
  const moving = [
    ...readsOf(expressions).map((read) => ({ ...read, width: widthOf(read) })),
    ...stores.map(({ at, expression }) => ({ at, dtype: expression.dtype, width: 1 })),
  ].filter(({ at, width }) => axes.stridesOf(at).at(-1) === width);
  const bulk = moving.filter((access) => 'step' in access || isBulk(access.at, domain));
  let run = Math.min(
    LONGEST_RUN,
    16 / Math.max(1, ...(bulk.length > 0 ? bulk : moving).map(({ dtype, width }) => width * DTYPES[dtype].bytes)),
  );
  while ((axes.shape.at(-1) ?? 1) % run !== 0) run /= 2;
  return moving.length > 0 ? run : 1;
}

/**
 * A position along some axes, given by the linear index `count`. The index along each axis is computed when it is first
 * needed.
 */
export class Place {
  readonly axes: Axes;
  readonly #count: string;
  readonly #run: number;
  readonly #source: Source;
  #sizes = new Map<string, string>();
  #dividers: Divider[] = [];

  /** With a `run`, `count` counts runs of that many elements. */
  constructor(source: Source, axes: Axes, count: string, run = 1) {
    this.#source = source;
    this.axes = axes;
    this.#count = count;
    this.#run = run;
  }

  /** Another place along the same axes. */
  at(count: string): Place {
    const place = new Place(this.#source, this.axes, count, this.#run);
    place.#sizes = this.#sizes;
    place.#dividers = this.#dividers;
    return place;
  }

  terms(at: Strided, body: Body): string[] {
    const { shape } = this.axes;
    const scaled = (index: string): string => (this.#run > 1 ? `${index} * ${this.#run}` : index);
    if (shape.length > 0 && this.axes.isDense(at)) return [scaled(this.#count)];
    const strides = this.axes.stridesOf(at);
    const first = strides.findIndex((stride) => stride !== 0);
    const terms: string[] = [];
    let rest = this.#count;
    for (let axis = shape.length - 1; first >= 0 && axis >= first; axis--) {
      const last = axis === shape.length - 1;
      if (strides[axis] !== 0) {
        const index = axis > 0 ? this.#divider(axis).remainder(rest, body) : rest;
        const step = strides[axis] === 1 ? '' : ` * ${this.#size(`${axis} ${strides}`, strides[axis])}`;
        terms.push(`${last ? scaled(index) : index}${step}`);
      }
      if (axis > first) rest = this.#divider(axis).quotient(rest, body);
    }
    return terms;
  }

  #divider(axis: number): Divider {
    const { shape, size } = this.axes;
    this.#dividers[axis] ??= this.#source.divider(shape[axis] / (axis === shape.length - 1 ? this.#run : 1), size);
    return this.#dividers[axis];
  }

  #size(key: string, value: number): string {
    return getOrInsert(this.#sizes, key, () => this.#source.size(value));
  }
}

export class Point {
  readonly #printing: Printing;
  readonly #body: Body;
  readonly #places: readonly Place[];
  /** Elements along the last place's last axis. */
  readonly #run: number;
  readonly #known: ReadonlyMap<Expression, readonly string[]>;
  readonly #values = new Map<Expression, string[]>();

  /**
   * `known` has the variable names of values that were computed outside, such as finished reductions. Each has either
   * one name for the whole run, or one per element.
   */
  constructor(
    printing: Printing,
    body: Body,
    places: readonly Place[],
    run: number,
    known: ReadonlyMap<Expression, readonly string[]> = new Map(),
  ) {
    this.#printing = printing;
    this.#body = body;
    this.#places = places;
    this.#run = run;
    this.#known = known;
  }

  /** The name of the expression's value at each element of the run. */
  values(expression: Expression): string[] {
    const known = this.#known.get(expression);
    return getOrInsert(this.#values, expression, () =>
      known ? this.#each((k) => known[k % known.length]) : this.#compute(expression),
    );
  }

  /** Starts the loads among these without using them, so that all are in flight together. */
  fetch(reads: readonly Read[]): void {
    for (const read of reads.filter(({ kind }) => kind === 'load')) {
      if (this.#isRun(read)) this.#loadRun(read);
      else if (this.#run === 1) this.values(read);
    }
  }

  /** All values are computed before any is stored, since a store may be to what another reads. */
  store(stores: readonly Store[], extra: readonly string[] = []): void {
    this.write(
      stores,
      stores.map(({ expression }) => this.unrounded(expression)),
      extra,
    );
  }

  /** Stores values that `unrounded` has given. */
  write(stores: readonly Store[], computed: readonly string[][], extra: readonly string[] = []): void {
    for (const [i, { expression, memory, at, fills }] of stores.entries()) {
      const covers = this.#places.reduce((size, place) => size * place.axes.size, 1) * DTYPES[expression.dtype].bytes;
      const mode = covers === memory.bytes || fills || extra.length > 0 ? Mode.Overwrite : Mode.Write;
      const array = this.#printing.source.array(memory, expression.dtype, mode);
      if (this.#run > 1 && this.#step(at) === 1) {
        this.#body.add(`t.store(${array}, ${this.index(at, 0, extra)}, [${computed[i].join(', ')}]);`);
      } else {
        for (const [k, value] of computed[i].entries())
          this.#body.add(`${array}[${this.index(at, k, extra)}] = ${value};`);
      }
    }
  }

  /** Where element `k` of the run lies. */
  index(at: Strided, k: number, extra: readonly string[] = [], offset = at.offset): string {
    const terms = [...extra, ...this.#places.flatMap((place) => place.terms(at, this.#body))];
    if (offset !== 0) terms.push(this.#size(offset));
    const base = this.#body.bind(terms.length > 0 ? terms.join(' + ') : 't.index(0)');
    const step = this.#step(at);
    return k * step === 0 ? base : this.#body.bind(`${base} + ${step === 1 ? k : this.#size(k * step)}`);
  }

  /** A row's offset, and whether the row is in range. */
  row(index: string, bound: string, step: number): { inside: string; offset: string } {
    const inside = this.#body.bind(`${index} >= 0 && ${index} < ${bound}`);

    return { inside, offset: `t.index(${index}) * ${this.#size(step)}` };
  }

  #size(value: number): string {
    const { source } = this.#printing;
    return source.shared(value, () => source.size(value));
  }

  #step(at: Strided): number {
    return this.#run === 1 ? 0 : (this.#places.at(-1)?.axes.stridesOf(at).at(-1) ?? 0);
  }

  /** Whether one load can take the elements for all the run, with any neighbours that lie between them. */
  #isRun(read: Read): boolean {
    const width = widthOf(read);
    return this.#step(read.at) === width && width <= 2;
  }

  /** The text of each of the run's elements. */
  #loadRun(read: Read): (k: number) => string {
    const { source, memoryOf } = this.#printing;
    const [{ node, dtype, at }, width] = [read, widthOf(read)];
    const own = (read.kind === 'load' && read.among?.index) || 0;
    const first = this.index(at, 0, [], at.offset - own);
    const run = this.#body.bind(
      `t.load(${source.array(memoryOf(node), dtype, Mode.Read)}, ${first}, ${width * this.#run})`,
    );
    return (k) => `${run}[${width * k + own}]`;
  }

  /**
   * If one wide load can serve a gather's whole run, returns the offset of its row, which is clamped into the table. That
   * is so if all elements take the same row, or if they take neighbouring rows and so are all inside or all outside.
   */
  #startOfRun(gather: Extract<Expression, { kind: 'gather' }>, [indices, bounds]: string[][]): string | undefined {
    const run = this.#run;
    const [index, bound] = gather.args;
    const count = constantOf(bound);
    if (run === 1 || !(count > 0) || sizeOf(gather.node.shape) === 0) return undefined;
    const clamped = (row: string, rows: string): string => `t.index(Math.min(Math.max(${row}, 0), ${rows} - 1))`;
    if (this.#step(gather.at) === 1 && indices.every((name) => name === indices[0]))
      return `${clamped(indices[0], bounds[0])} * ${this.#size(gather.step)}`;
    const isShifted = index.kind === 'map' && index.operator === 'sub';
    const [place, shift] = isShifted ? index.args : [index];
    const by = shift ? constantOf(shift) : 0;
    if (gather.step !== 1 || this.#step(gather.at) !== 0 || place.kind !== 'position' || this.#step(place.at) !== 1)
      return undefined;
    const strides = this.#places.flatMap(({ axes }) => axes.stridesOf(place.at)).slice(0, -1);
    if ([...strides, place.at.offset, by, count].some((number) => number % run !== 0)) return undefined;
    return `${clamped(`${indices[0]} >> ${Math.log2(run)}`, `(${bounds[0]} >> ${Math.log2(run)})`)} * ${run}`;
  }

  #each(print: (k: number) => string): string[] {
    return Array.from({ length: this.#run }, (_, k) => this.#body.bind(print(k)));
  }

  #apply({ operator, dtype, label }: Mapping, args: readonly string[][], type: DType): string[] {
    const operandsAt = (k: number): string[] => args.map((arg) => arg[k]);
    return this.#each((k) => `t.${type}(${OPERATORS[operator](operandsAt(k), dtype, this.#body, label)})`);
  }

  /** As `values`, without a last rounding to a narrow float. A store does that itself, and on a GPU four times as fast. */
  unrounded(expression: Expression): string[] {
    const isPlain = ({ dtype }: Expression): boolean => dtype === 'bool' || DTYPES[dtype].compute === 'f32';
    if (
      expression.kind !== 'map' ||
      this.#known.has(expression) ||
      !isNarrowFloat(expression.dtype) ||
      !expression.args.every(isPlain)
    )
      return this.values(expression);
    const args = expression.args.map((arg) => (selects(expression) ? this.unrounded(arg) : this.values(arg)));
    return this.#apply(expression, args, 'f32');
  }

  #compute(expression: Expression): string[] {
    const { source, memoryOf } = this.#printing;
    const { dtype } = expression;
    const args = expression.args.map((arg) => this.values(arg));
    switch (expression.kind) {
      case 'number': {
        const { node } = expression;
        const text =
          node.kind === 'scalar'
            ? `t.${dtype}(${source.scalar(dtype, 0, node.parameter)})`
            : node.length && !source.specialised
              ? source.shared(node, () => source.scalar(dtype, node.value))
              : literal(node.value, dtype);
        return this.#each(() => text);
      }
      case 'position':
        return this.#each((k) => `t.${dtype}(${this.index(expression.at, k)})`);
      case 'map':
        return this.#apply(expression, args, isNarrowFloat(dtype) && selects(expression) ? 'f32' : dtype);
      case 'load': {
        const array = source.array(memoryOf(expression.node), dtype, Mode.Read);
        const { at, among } = expression;
        if (this.#isRun(expression)) return this.#each(this.#loadRun(expression));
        if (among) {
          const across = (k: number): string =>
            `t.load(${array}, ${this.index(at, k, [], at.offset - among.index)}, ${among.count})`;
          return this.#each((k) => `${this.#body.bind(across(k))}[${among.index}]`);
        }
        return this.#each((k) => `${array}[${this.index(at, k)}]`);
      }
      case 'gather': {
        const array = source.array(memoryOf(expression.node), dtype, Mode.Read);
        const start = this.#startOfRun(expression, args);
        if (start !== undefined) {
          const { inside } = this.row(args[0][0], args[1][0], expression.step);
          const first = `${start} + ${this.index(expression.at, 0)}`;
          // All runs that are outside load one address, which is then in the cache.
          const run = this.#body.bind(`t.load(${array}, (${inside} ? ${first} : 0), ${this.#run})`);
          return this.#each((k) => `${inside} ? ${run}[${k}] : ${literal(0, dtype)}`);
        }
        return this.#each((k) => {
          const { inside, offset } = this.row(args[0][k], args[1][k], expression.step);
          return `${inside} ? ${array}[${offset} + ${this.index(expression.at, k)}] : ${literal(0, dtype)}`;
        });
      }
      case 'reduce':
        throw new Error('A reduction was used before its pass had run.');
    }
  }
}
