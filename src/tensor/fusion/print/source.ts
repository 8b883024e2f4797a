// Builds a fused kernel's source text and its list of arguments.

import { Lru } from '../../../base/containers/lru.js';
import { getOrInsert } from '../../../base/containers/memoise.js';
import { DTYPES, type DType, widened } from '../../../base/dtype.js';
import { pushBits } from '../../../base/elements.js';
import { divisor } from '../../../base/numbers.js';
import { Kind, Mode, Trait } from '../../../command/command.js';
import { flatLaunch } from '../../../command/launch.js';
import { DeferredProgram } from '../../../kernel/deferred.js';
import type { Schema } from '../../../kernel/kernel.js';
import { REGISTERS } from '../../../kernel/print/c/tiles/cores.js';
import { definitionOf } from '../../../runtime/api/launch.js';
import type { Step } from '../../../runtime/graph/recording.js';
import type { Allocation } from '../../../runtime/memory/memory.js';
import type { Parameter } from '../../value.js';
import type { Statements } from '../operators.js';

/** Leaves room for indices that run a little past the end before a guard stops them. */
const NARROW_LIMIT = 2 ** 31 - 2 ** 26;

/** Statements, with each value computed once for as long as it stays in scope. */
export class Body implements Statements {
  readonly #source: Source;
  readonly #parent: Body | undefined;
  readonly #names = new Map<string, string>();

  constructor(source: Source, parent?: Body) {
    this.#source = source;
    this.#parent = parent;
  }

  readonly bind = (expression: string): string => {
    if (/^[a-z]\w*$/.test(expression)) return expression;
    let name = this.#find(expression);
    if (name === undefined) {
      name = this.#source.name();
      this.#source.lines.push(`const ${name} = ${expression};`);
      // An array may be changed, so each is a new one.
      if (!expression.startsWith('[')) this.#names.set(expression, name);
    }
    return name;
  };

  add(statement: string): void {
    if (this.#find(statement) !== undefined) return;
    this.#source.lines.push(statement);
    if (statement.startsWith('t.assert')) this.#names.set(statement, '');
  }

  variable(initial: string): string {
    const name = this.#source.name();
    this.add(`let ${name} = ${initial};`);
    return name;
  }

  /** A block under `head`, such as a loop or a condition; or with none, just a scope. */
  nest(head: string, fill: (body: Body) => void): void {
    this.#source.lines.push(`${head} {`.trim());
    fill(new Body(this.#source, this));
    this.#source.lines.push('}');
  }

  #find(text: string): string | undefined {
    return this.#names.get(text) ?? (this.#parent ? this.#parent.#find(text) : undefined);
  }
}

interface ArrayArgument {
  readonly name: string;
  readonly dtype: DType;
  mode: Mode;
}

interface ScalarArgument {
  readonly name: string;
  readonly dtype: DType;
  readonly value: number | bigint;
  readonly parameter?: Parameter;
}

export type Divider = Readonly<Record<'quotient' | 'remainder', (index: string, body: Body) => string>>;

/** Gives the number under which a launch passes this parameter, as this type. */
export type ScalarSlots = (parameter: Parameter, dtype: DType) => number;

/** A specialised kernel serves one shape, so few are worth keeping beyond the graphs that hold them. */
const KERNELS = { general: new Lru<string, DeferredProgram>(2048), specialised: new Lru<string, DeferredProgram>(64) };

export class Source {
  readonly lines: string[] = [];
  /** Sizes are written into the text. Otherwise they are arguments, and one kernel serves many shapes. */
  readonly specialised: boolean;
  /** If set, the kernel is compiled to use about this many registers at most. */
  registers: number | undefined;
  readonly #parallel: boolean;
  readonly #arrays = new Map<Allocation, ArrayArgument>();
  readonly #scalars: ScalarArgument[] = [];
  readonly #prelude: string[] = [];
  readonly #shared = new Map<unknown, string>();
  #names = 0;
  #reach = 0;

  /** `parallel` is set for a GPU, which has no instruction that divides integers. */
  constructor(specialised: boolean, parallel = true) {
    this.specialised = specialised;
    this.#parallel = parallel;
  }

  name(): string {
    return `v${this.#names++}`;
  }

  array(memory: Allocation, dtype: DType, mode: Mode): string {
    const array = getOrInsert(this.#arrays, memory, () => ({ name: `a${this.#arrays.size}`, dtype, mode }));
    if (array.mode !== mode) array.mode = (array.mode | mode) & Mode.Accumulate;

    this.reach(memory.bytes / DTYPES[dtype].bytes);
    return array.name;
  }

  /** Notes a value that an index may take. */
  reach(count: number): void {
    this.#reach = Math.max(this.#reach, count);
  }

  /**
   * Prints a size or a stride as an index. If `hidden` is set, it is passed as an argument even to a specialised
   * kernel.
   */
  size(value: number, hidden = false): string {
    this.reach(value);
    if (this.specialised && !hidden) return String(value);
    const name = this.name();
    this.#prelude.push(`const ${name} = t.index(${this.scalar(value < 2 ** 31 ? 'i32' : 'i64', value)});`);
    return name;
  }

  /** Divides indices from 0 up to about `most` by this length. An eager kernel on a GPU multiplies by its reciprocal. */
  divider(length: number, most: number): Divider {
    const size = this.size(length);
    if (this.specialised || !this.#parallel || most >= 2 ** 30) {
      return {
        quotient: (index, { bind }) => bind(`Math.trunc(${index} / ${size})`),
        remainder: (index, { bind }) => bind(`${index} % ${size}`),
      };
    }
    const { byMagic, byShift } = divisor('by', length);
    const [magic, shift] = [byMagic, byShift].map((value) => this.scalar('u32', value));
    const quotient: Divider['quotient'] = (index, { bind }) =>
      bind(`t.index(t.mulHi(t.u32(${index}) << 1, ${magic}) >>> ${shift})`);
    return { quotient, remainder: (index, body) => body.bind(`${index} - ${quotient(index, body)} * ${size}`) };
  }

  /** The same text for the same key, so that what is computed from it can be used again. */
  shared(key: unknown, make: () => string): string {
    return getOrInsert(this.#shared, key, make);
  }

  scalar(dtype: DType, value: number | bigint, parameter?: Parameter): string {
    const known = parameter && this.#scalars.find((scalar) => scalar.parameter === parameter && scalar.dtype === dtype);
    if (known) return known.name;
    const name = `s${this.#scalars.length}`;
    this.#scalars.push({ name, dtype, value, parameter });
    return name;
  }

  /** A kernel that is `tiled` is promised no size of block, since its tiles decide that. */
  finish(name: string, blocks: number, block: number, slots: ScalarSlots, tiled = false): Step {
    const arrays = [...this.#arrays];
    const all = [...this.#arrays.values(), ...this.#scalars];
    const schema: Schema = Object.fromEntries(
      all.map((one) => [one.name, 'mode' in one ? `${one.dtype}[]` : one.dtype]),
    );
    const text = [`({ ${Object.keys(schema).join(', ')} }, t) => {`, ...this.#prelude, ...this.lines, '}'].join('\n');
    const lengths = Object.fromEntries(
      arrays.map(([memory, { name, dtype }]) => [name, memory.bytes / DTYPES[dtype].bytes]),
    );
    const given = tiled ? undefined : block;
    const promises = { block: given, ...(this.specialised && { blocks, threads: given && blocks * given, lengths }) };
    const writes = arrays.flatMap(([, { name, mode }]) => (mode & Mode.Write ? name : []));
    const tuning = this.registers
      ? { maxThreads: block, minBlocks: Math.floor(REGISTERS / this.registers / block) || 1 }
      : undefined;
    const program = getOrInsert(
      this.specialised ? KERNELS.specialised : KERNELS.general,
      `${JSON.stringify([name, schema, promises, tuning])}${text}`,
      () => new DeferredProgram({ name, schema, text, promises, writes, tuning }),
    );
    const wide = Math.max(this.#reach, blocks * block) >= NARROW_LIMIT;
    const values = flatLaunch(blocks, block, Trait.Distinct | Trait.Aligned | (wide ? Trait.Wide : 0));
    const scalars: { scalar: number; at: number }[] = [];
    for (const { dtype, value, parameter } of this.#scalars) {
      if (parameter) scalars.push({ scalar: slots(parameter, widened(dtype)), at: values.length });
      pushBits(values, widened(dtype), value, 'A size');
    }
    const accesses = arrays.map(([memory, { mode }]) => ({ memory, offset: 0, bytes: memory.bytes, mode }));
    return { kind: Kind.Launch, subject: definitionOf(program), accesses, values, scalars };
  }
}
