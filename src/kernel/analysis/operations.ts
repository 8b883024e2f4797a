// Estimates a launch's operations and memory traffic by interpreting a sample of its threads, with every loaded value
// unknown.

import { memoiseWeakly } from '../../base/containers/memoise.js';
import { DTYPES, type DType } from '../../base/dtype.js';
import { placeIn, type Triple } from '../abi.js';
import {
  type Access,
  type Expression,
  isReal,
  type Loop,
  type Operator,
  type Program,
  type Statement,
  TILE,
} from '../ir.js';
import { assignments, expressionsOf, operandsOf } from '../walk.js';
import { evaluate, type Known, type Thread } from './evaluate.js';

export interface LaunchSizes {
  readonly blocks: Triple;
  readonly block: Triple;
  readonly threads: Triple;
  readonly warpSize: number;
  /** For each parameter: an array's length, or a scalar's value. */
  readonly args: readonly Known[];
}

export interface Estimate {
  /** Floating-point operations, by precision. A multiply-add is two, and a function such as exp one. */
  readonly operations: Partial<Record<DType, number>>;
  /** For each parameter, counting every access, though a cache would serve the repeats. */
  readonly loadedBytes: number[];
  readonly storedBytes: number[];
}

const FREE: ReadonlySet<Operator> = new Set(['select', 'cast', 'bitcast', 'neg', 'abs']);
const MOST_SAMPLES = 256;
/**
 * Limits on the statements interpreted. Past the first in one thread there is no estimate, and past the second in all,
 * fewer threads are sampled.
 */
const MOST_STEPS = 50_000;
const STEPS_WANTED = 60_000;

/** Thrown when a loop's trip count cannot be determined. */
class Unknowable extends Error {}

/** A variable to which each iteration of a loop adds `by`, times `sign`. */
interface Counter {
  readonly id: number;
  readonly by: Expression;
  readonly sign: 1 | -1;
}

const assignedIn = memoiseWeakly(assignments);

function bare(expression: Expression): Expression {
  return expression.kind === 'operation' && expression.operator === 'cast' ? bare(expression.operands[0]) : expression;
}

function countersOf({ body }: Loop): Counter[] {
  return body.flatMap((statement): Counter[] => {
    if (statement.kind !== 'assign') return [];
    const [id, value] = [statement.target, bare(statement.value)];
    if (value.kind !== 'operation' || (value.operator !== 'add' && value.operator !== 'sub')) return [];
    const from = bare(value.operands[0]);
    const once = assignedIn(body).get(id) === 1;
    if (from.kind !== 'variable' || from.id !== id || !once) return [];
    return [{ id, by: value.operands[1], sign: value.operator === 'add' ? 1 : -1 }];
  });
}

/** The first iteration at which `goesOn` is false, if it is known up to there and stays false. */
function firstStop(goesOn: (turn: number) => Known): number | undefined {
  let [low, high] = [-1, 0];
  for (let going = goesOn(0); going !== 0; going = goesOn(high)) {
    if (going === undefined || high > 2 ** 40) return undefined;
    [low, high] = [high, 2 * high + 1];
  }
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    if (goesOn(middle)) low = middle;
    else high = middle;
  }
  return high;
}

/**
 * One thread's path through a kernel. Only one iteration of a counted loop is interpreted, and it is counted for all of
 * them.
 */
class Walk {
  steps = 0;
  readonly #program: Program;
  readonly #thread: Thread;
  readonly #totals: Estimate;
  /** The thread's number in the sample, which chooses the iteration of each counted loop to interpret. */
  readonly #sample: number;
  /** How many loops are around the present statement, and were around each label. */
  #depth = 0;
  readonly #depths = new Map<number, number>();

  constructor(program: Program, thread: Thread, totals: Estimate, sample: number) {
    this.#program = program;
    this.#thread = thread;
    this.#totals = totals;
    this.#sample = sample;
  }

  /** Counts the statements `times` times. Returns the label of an exit that leaves them. */
  run(body: readonly Statement[], times: number): number | undefined {
    for (const statement of body) {
      if (++this.steps > MOST_STEPS) throw new Unknowable();
      for (const expression of expressionsOf(statement)) this.#count(expression, times);
      const exit = this.#step(statement, times);
      if (exit !== undefined) return exit;
    }
    return undefined;
  }

  #step(statement: Statement, times: number): number | undefined {
    const { variables } = this.#thread;
    if ('target' in statement)
      variables[statement.target] = statement.kind === 'assign' ? evaluate(statement.value, this.#thread) : undefined;
    switch (statement.kind) {
      case 'exit':
        return statement.label;
      case 'block': {
        this.#depths.set(statement.label, this.#depth);
        const exit = this.run(statement.body, times);
        return exit === statement.label ? undefined : exit;
      }
      case 'if': {
        const test = evaluate(statement.test, this.#thread);
        if (test !== undefined) return this.run(test ? statement.yes : statement.no, times);
        // Both branches are counted, as both run in a warp whose lanes diverge.
        for (const side of [statement.yes, statement.no]) {
          const exit = this.run(side, times);
          if (exit !== undefined && (this.#depths.get(exit) as number) < this.#depth) throw new Unknowable();
          this.#forget(side);
        }
        return undefined;
      }
      case 'loop': {
        this.#depth++;
        const exit = this.#loop(statement, times);
        this.#depth--;
        return exit;
      }
      case 'tiled':
        if (statement.operation !== 'product') return this.run(statement.body, times);
        this.#compute(
          statement.dtype,
          (times * 2 * statement.rows * statement.columns * statement.terms) / this.#thread.launch.block[0],
        );
        return undefined;
      case 'vector':
        return this.run(statement.body, times);
      default:
        this.#countEffect(statement, times);
        return undefined;
    }
  }

  #loop(loop: Loop, times: number): number | undefined {
    const thread = this.#thread;
    const { variables } = thread;
    const before = [...assignedIn(loop.body).keys()].map((id) => [id, variables[id]] as const);
    const starts = countersOf(loop).map((counter) => ({ ...counter, start: variables[counter.id] }));
    this.#forget(loop.body);
    const counters = starts.map(({ id, by, sign, start }) => ({ id, start, sign, step: evaluate(by, thread) }));
    const goTo = (turn: number): Known => {
      for (const { id, start, sign, step } of counters)
        variables[id] = start === undefined || step === undefined ? undefined : start + sign * step * turn;
      return evaluate(loop.test, thread);
    };
    const turns = firstStop(goTo);
    if (turns === undefined || turns === 0) {
      for (const [id, value] of before) variables[id] = value;
      return this.#eachTurn(loop, times);
    }
    // Multiples of an irrational number spread the chosen iterations evenly. Each loop depth uses a different one.
    goTo(Math.floor(turns * (((this.#sample + 0.5) * Math.sqrt(this.#depth + 0.5)) % 1)));
    const exit = this.run(loop.body, times * turns);
    this.#forget(loop.body);
    if (exit === undefined) goTo(turns);
    return exit;
  }

  #eachTurn({ test, body }: Loop, times: number): number | undefined {
    for (let going = evaluate(test, this.#thread); going !== 0; going = evaluate(test, this.#thread)) {
      if (going === undefined || ++this.steps > MOST_STEPS) throw new Unknowable();
      const exit = this.run(body, times);
      if (exit !== undefined) return exit;
    }
    return undefined;
  }

  #forget(body: readonly Statement[]): void {
    for (const id of assignedIn(body).keys()) this.#thread.variables[id] = undefined;
  }

  #count(expression: Expression, times: number): void {
    if (expression.kind === 'load') this.#move(this.#totals.loadedBytes, expression.access, times);
    if (expression.kind === 'operation' && isReal(expression.type) && !FREE.has(expression.operator))
      this.#compute(expression.type, expression.operator === 'fma' ? 2 * times : times);
    for (const operand of operandsOf(expression)) this.#count(operand, times);
  }

  #countEffect(statement: Statement, times: number): void {
    const { loadedBytes, storedBytes } = this.#totals;
    if (statement.kind === 'store' || statement.kind === 'atomic') this.#move(storedBytes, statement.access, times);
    if (statement.kind === 'atomic') this.#move(loadedBytes, statement.access, times);
    if (statement.kind === 'atomic' || statement.kind === 'collective') {
      const type = this.#program.variables[statement.target]?.type;
      if (isReal(type)) this.#compute(type, times);
    }
    if (statement.kind !== 'mma' && statement.kind !== 'storeTile') return;
    // A warp does these together, so each of its threads has a share.
    const share = times / this.#thread.launch.warpSize;
    if (statement.held) return void this.#compute(statement.held, share * TILE.side ** 3);
    const { terms = TILE.side, rows = TILE.side } = statement.transposed ?? {};
    const [first, second] = statement.places;
    this.#move(second ? loadedBytes : storedBytes, first, share * TILE.side * terms);
    if (second === undefined) return;
    this.#move(loadedBytes, second, share * rows * terms);
    this.#compute(this.#program.arrays[first.array].dtype, share * 2 * TILE.side * rows * terms);
  }

  #compute(precision: DType, count: number): void {
    const { operations } = this.#totals;
    operations[precision] = (operations[precision] ?? 0) + count;
  }

  #move(totals: number[], { array }: Pick<Access, 'array'>, elements: number): void {
    const info = this.#program.arrays[array];
    if (info.space === 'global') totals[info.parameter] += elements * DTYPES[info.dtype].bytes;
  }
}

const volume = ([x, y, z]: Triple): number => x * y * z;

/** Undefined where a loop depends on data, and for kernels whose work the IR does not show. */
export function estimateLaunch(
  program: Program,
  launch: LaunchSizes,
  mostSamples = MOST_SAMPLES,
): Estimate | undefined {
  if (program.children || 'raw' in program) return undefined;
  const zeros = (): number[] => program.params.map(() => 0);
  const empty = (): Estimate => ({ operations: {}, loadedBytes: zeros(), storedBytes: zeros() });
  const [x, y, z] = launch.block.map((size, axis) => Math.min(size, launch.threads[axis]));
  const [perBlock, all] = [x * y * z, x * y * z * volume(launch.blocks)];
  if (all === 0) return empty();
  const follow = (block: number, local: number, times: number, sample: number, totals: Estimate): number => {
    const thread = {
      program,
      launch,
      block: placeIn(launch.blocks, block),
      local: placeIn([x, y, z], local),
      variables: [],
    };
    const runs = thread.local.every((at, axis) => thread.block[axis] * launch.block[axis] + at < launch.threads[axis]);
    const walk = new Walk(program, thread, totals, sample);
    if (runs) walk.run(program.body, times);
    return walk.steps;
  };
  try {
    const affordable = STEPS_WANTED / (1 + follow(0, 0, 1, 0, empty()));
    const samples = Math.min(all, mostSamples, 2 ** Math.floor(Math.log2(Math.max(8, affordable))));
    const totals = empty();
    for (let i = 0; i < samples; i++) {
      // Blocks and places in a block are each covered evenly, in different orders.
      const block = Math.floor(((i + 0.5) / samples) * volume(launch.blocks));
      const local = samples === all ? i % perBlock : Math.floor((((i * 157) % samples) / samples) * perBlock);
      follow(block, local, all / samples, i, totals);
    }
    return totals;
  } catch (error) {
    if (error instanceof Unknowable) return undefined;
    throw error;
  }
}
