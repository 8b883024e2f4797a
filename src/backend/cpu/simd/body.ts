// Prints a kernel's statements and expressions for four threads at once. A branch narrows the mask of lanes.

import { getOrInsert } from '../../../base/containers/memoise.js';
import type { Constant, Expression, Geometry, Operation, Program, Statement } from '../../../kernel/ir.js';
import { isLong } from '../../../kernel/ir.js';
import { someExpression } from '../../../kernel/walk.js';
import type { Code } from '../wasm/encoding.js';
import { codeOf, i32x4, v128 } from '../wasm/instructions.js';
import { type Local, set, whileLoop } from '../wasm/procedure.js';
import { type Accesses, decode, encode } from './memory.js';
import { cast, isWord, operate, select } from './operators.js';
import { Variables } from './variables.js';
import { type Affine, Inexpressible, type Mask, type Value, type Writer } from './writer.js';

/** What the launch gives a body. */
export interface LaunchInputs {
  readonly accesses: Accesses;
  /** By parameter. */
  readonly scalars: readonly (Value | undefined)[];
  /** Thread and block indices along x, which is the only axis that vector code has. */
  readonly geometry: Readonly<Partial<Record<Geometry, Affine>>>;
}

const SIZES: ReadonlySet<Geometry> = new Set(['blockSize', 'blocks', 'threads']);

export class Body {
  readonly #w: Writer;
  readonly #program: Program;
  readonly #inputs: LaunchInputs;
  readonly #variables: Variables;
  readonly #constants = new Map<number, Value>();
  readonly #cells = new Map<number, { readonly vector: Local; readonly high?: Local }>();

  constructor(writer: Writer, program: Program, inputs: LaunchInputs) {
    this.#w = writer;
    this.#program = program;
    this.#inputs = inputs;
    this.#variables = new Variables(program.body);
  }

  print(body: readonly Statement[], mask: Mask): void {
    for (const statement of body) this.#statement(statement, mask);
  }

  #statement(statement: Statement, mask: Mask): void {
    const w = this.#w;
    switch (statement.kind) {
      case 'assign':
        this.#assign(statement.target, this.#value(statement.value, mask), mask);
        break;
      case 'store': {
        const value = this.#value(statement.value, mask);
        this.#inputs.accesses.store(statement.access, this.#value(statement.access.index, mask), value, mask);
        break;
      }
      case 'if': {
        const test = this.#value(statement.test, mask).vector;
        this.#branch(statement.yes, v128.and(mask.vector, test));
        this.#branch(statement.no, v128.andNot(mask.vector, test));
        break;
      }
      case 'loop': {
        if (!this.#variables.isUniform(statement.test)) throw new Inexpressible('a loop that threads leave apart');
        const more = w.local('i32');
        const prepare = w.capture(() => w.add(set(more, i32x4.extract(this.#value(statement.test, mask).vector, 0))));
        w.add(
          whileLoop(
            prepare,
            more,
            w.capture(() => this.print(statement.body, mask)),
          ),
        );
        break;
      }
      case 'block':
        this.print(statement.body, mask);
        break;
      case 'fail': {
        const { site, value, bound, row } = statement;
        const details = row ? [value, bound, row] : [value, bound];
        if (!details.every(({ type }) => isWord(type))) throw new Inexpressible('a fault with such details');
        const vectors = details.map((detail) => this.#value(detail, mask).vector);
        this.#inputs.accesses.fault(
          site,
          mask.vector,
          vectors,
          details.map(({ type }) => type === 'u32'),
        );
        break;
      }
      default:
        throw new Inexpressible(statement.kind);
    }
  }

  #branch(body: readonly Statement[], lanes: Code): void {
    if (body.length === 0) return;
    const mask = this.#w.mask(lanes);
    this.#w.when(mask.bits, () => this.print(body, mask));
  }

  #cell(id: number): { readonly vector: Local; readonly high?: Local } {
    const w = this.#w;
    const double = this.#program.variables[id].type === 'f64';
    return getOrInsert(this.#cells, id, () => ({
      vector: w.local('v128'),
      high: double ? w.local('v128') : undefined,
    }));
  }

  #assign(id: number, value: Value, mask: Mask): void {
    if (this.#variables.isConstant(id)) {
      this.#constants.set(id, value);
      return;
    }
    const cell = this.#cell(id);
    const { vector, high } = this.#variables.isMasked(id) ? select(this.#w, mask.vector, value, cell) : value;
    this.#w.add(set(cell.vector, vector), cell.high && high ? set(cell.high, high) : []);
  }

  #value(expression: Expression, mask: Mask): Value {
    if (isLong(expression.type)) throw new Inexpressible('a 64-bit integer');
    const value = this.#compute(expression, mask);
    if (value.affine || !isWord(expression.type) || !this.#variables.isUniform(expression)) return value;
    return { ...value, affine: { base: this.#w.scalar(i32x4.extract(value.vector, 0)), step: 0 } };
  }

  #compute(expression: Expression, mask: Mask): Value {
    const w = this.#w;
    const { accesses, scalars, geometry } = this.#inputs;
    const along = (affine: Affine): Value => ({ vector: w.vector(w.spread(affine)), affine });
    switch (expression.kind) {
      case 'constant':
        return this.#constant(expression);
      case 'variable': {
        const known = this.#constants.get(expression.id);
        if (known) return known;
        if (this.#variables.isConstant(expression.id)) throw new Inexpressible('a read before the assignment');
        const { vector, high } = this.#cell(expression.id);
        return { vector: w.vector(vector), high: high && w.vector(high) };
      }
      case 'parameter':
        return scalars[expression.id] as Value;
      case 'geometry': {
        const affine = geometry[expression.name];
        if (!affine) throw new Inexpressible(expression.name);
        return along(expression.axis === 0 ? affine : { base: codeOf(Number(SIZES.has(expression.name))), step: 0 });
      }
      case 'length':
        return along({ base: accesses.array(expression.array).length, step: 0 });
      case 'load':
        return accesses.load(expression.access, this.#value(expression.access.index, mask), mask);
      case 'narrow': {
        const { dtype, bits, operand } = expression;
        const { vector, high } = this.#value(operand, mask);
        if (high) throw new Inexpressible('narrowing an f64');
        return { vector: decode(w, dtype, bits ? vector : encode(w, dtype, vector)) };
      }
      case 'operation':
        return this.#operation(expression, mask);
    }
  }

  #constant({ type, value }: Constant): Value {
    const w = this.#w;
    const number = Number(value);
    if (type === 'f32') return { vector: w.real(number) };
    if (type === 'bool') return { vector: w.integer(-number) };
    if (type !== 'f64') return { vector: w.integer(number), affine: { base: codeOf(number), step: 0 } };
    const vector = w.words([...new Uint32Array(Float64Array.of(number, number).buffer)]);
    return { vector, high: vector };
  }

  #operation({ operator, type, operands }: Operation, mask: Mask): Value {
    const w = this.#w;
    const from = operands[0].type;
    const first = this.#value(operands[0], mask);
    // All lanes evaluate a conditional operand, but only the lanes that need it may fault in it.
    const onlyIf = (wanted: boolean, operand: Expression): Value => {
      if (!someExpression(operand, ({ kind }) => kind === 'load')) return this.#value(operand, mask);
      return this.#value(operand, w.mask((wanted ? v128.and : v128.andNot)(mask.vector, first.vector)));
    };
    switch (operator) {
      case 'cast':
        return cast(w, first, from, type);
      case 'bitcast':
        return { vector: first.vector };
      case 'select':
        return select(w, first.vector, onlyIf(true, operands[1]), onlyIf(false, operands[2]));
      case 'and':
      case 'or':
        return operate(w, operator, from, [first, onlyIf(operator === 'and', operands[1])]);
      default:
        return operate(w, operator, from, [first, ...operands.slice(1).map((operand) => this.#value(operand, mask))]);
    }
  }
}
