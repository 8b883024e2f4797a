// Branches and loops that the device decides.

import { identityOf } from '../../base/containers/memoise.js';
import { describe } from '../../base/errors.js';
import { showShape } from '../../base/shape.js';
import { Kind } from '../../command/command.js';
import { Storage, scope } from '../../runtime/api/array.js';
import { mapTree, refusePromise } from '../../runtime/tree.js';
import { tapes } from '../autograd/tape.js';
import { currentTrace } from '../dispatch.js';
import { layoutOf } from '../layout.js';
import type { Primitive } from '../primitive.js';
import { asIndices } from '../primitives/indexing.js';
import { Tensor } from '../tensor.js';
import { mapTensors, tensorsOf } from '../trees.js';
import { cast, constant, map, reshape, strong } from '../value.js';
import { compile } from './compile.js';
import type { Trace } from './trace.js';

const MOST_BRANCHES = 256;

/**
 * Outside a recording, the branch or loop is compiled for this one call, so that the host still never waits for its
 * condition.
 */
function recorded<T>(name: string, build: (trace: Trace) => T): T {
  if (tapes.length > 0)
    throw new Error(`${name} has no gradient. Use where(), or call valueAndGrad inside its functions.`);
  const trace = currentTrace();
  if (trace) return scope(() => build(trace));
  const once = compile(() => build(currentTrace() as Trace));
  try {
    return once();
  } finally {
    once.free();
  }
}

function single(value: unknown, what: string): Tensor {
  if (value instanceof Tensor && value.size === 1) return value;
  const found = value instanceof Tensor ? `has the shape ${showShape(value.shape)}` : `is ${describe(value)}`;
  throw new TypeError(`${what} must be a tensor of one element, but ${found}.`);
}

/** Converts a condition to an i32 that is 1 for true and 0 for false. */
const truthOf = (value: unknown, what: string): Tensor => single(value, what).ne(0).cast('i32');

function checkedIndex(count: number): Primitive {
  return {
    name: 'branch',
    detail: `${count}`,
    build([operand]) {
      const index = asIndices(operand, 'branch', 'the index');
      const { dtype } = index.node;
      return reshape(cast(map('checkBranch', dtype, index, constant(count, dtype)), 'i32'), []);
    },
  };
}

/** The structure of a tree, with each tensor's type and shape. */
function outlineOf(tree: unknown): string {
  const parts: string[] = [];
  mapTree(tree, {
    enter: (branch, keys) => void parts.push(keys ? `{${keys}}` : `[${[...(branch as unknown[])].length}]`),
    leaf(leaf) {
      parts.push(
        leaf instanceof Tensor
          ? `${leaf.layout.weak ? 'f32' : leaf.dtype}${showShape(leaf.shape)}`
          : typeof leaf === 'object' && leaf !== null
            ? `${describe(leaf)} #${identityOf(leaf)} (only tensors may differ: use asTensor())`
            : describe(leaf),
      );
      return leaf;
    },
  });
  return parts.join(' ');
}

/** The same tree with its objects' keys in one order. */
function sorted(tree: unknown): unknown {
  if (Array.isArray(tree)) return tree.map(sorted);
  if (typeof tree !== 'object' || tree === null || Object.getPrototypeOf(tree) !== Object.prototype) return tree;
  return Object.fromEntries(
    Object.entries(tree)
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .map(([key, value]) => [key, sorted(value)]),
  );
}

/** Sets all the targets at once, so that a value may be another's old contents. */
function setAll(trace: Trace, to: unknown, from: unknown, what: string): void {
  const [targets, values] = [to, from].map(sorted);
  if (outlineOf(values) !== outlineOf(targets)) {
    throw new TypeError(
      `${what} must agree in structure, types and shapes, but are ${outlineOf(targets)} and ${outlineOf(values)}.`,
    );
  }
  const nodes = tensorsOf(values).map((value) => {
    value.check(trace.context, what);
    trace.noteResult(value);
    return strong(trace.valueOf(value));
  });
  for (const [i, target] of tensorsOf(targets).entries()) trace.assign(target, nodes[i]);
}

function chooseBy<T>(trace: Trace, index: Tensor, branches: readonly (() => T)[], name: string): T {
  let results: T | undefined;
  const bodies = branches.map((branch, i) => () => {
    if (typeof branch !== 'function')
      throw new TypeError(`Each branch of ${name} must be a function, not ${describe(branch)}.`);
    const values = branch();
    refusePromise(values, name);
    if (i === 0) {
      results = mapTensors(values, ({ layout, dtype, shape }) => {
        const like = layoutOf(layout.weak ? 'f32' : dtype, shape);
        return new Tensor(index.stream, new Storage(trace.context, trace.allocateOutside(like)), 0, like);
      });
    }
    setAll(trace, results, values, `The results of ${name}'s branches`);
  });
  trace.control(Kind.Branch, index, bodies);
  return results as T;
}

/** Runs one of two functions, as the device finds `condition` to be non-zero or zero. Their results must be alike. */
export function cond<T>(condition: Tensor, ifTrue: () => T, ifFalse: () => T = (() => {}) as () => T): T {
  return recorded('cond', (trace) =>
    chooseBy(trace, truthOf(condition, "cond's condition"), [ifFalse, ifTrue], 'cond'),
  );
}

/** Runs the function that `index` names. An index out of range is a fault. */
export function branch<T>(index: Tensor, branches: readonly (() => T)[]): T {
  if (!Array.isArray(branches) || branches.length < 1 || branches.length > MOST_BRANCHES) {
    throw new RangeError(`branch takes an array of 1 to ${MOST_BRANCHES} functions.`);
  }
  return recorded('branch', (trace) =>
    chooseBy(trace, single(index, "branch's index").apply(checkedIndex(branches.length)), branches, 'branch'),
  );
}

/** Replaces the state with `body(state)` for as long as the device finds `test(state)` non-zero. Gives the last state. */
export function whileLoop<State>(
  test: (state: State) => Tensor,
  body: (state: State) => State,
  initial?: State,
): State {
  if (typeof test !== 'function' || typeof body !== 'function')
    throw new TypeError('whileLoop takes two functions, and then the first state.');
  return recorded('whileLoop', (trace) => {
    const state = mapTensors(initial as State, (tensor) => tensor.copy());
    // The functions get handles of their own, which they may free.
    const given = (): State => mapTensors(state, (tensor) => tensor.twin());
    const tested = (): Tensor => truthOf(test(given()), "The result of whileLoop's test").reshape([]);
    const going = tested();
    const turn = (): void => {
      const next = body(given());
      refusePromise(next, 'whileLoop');
      setAll(trace, state, next, "The states before and after whileLoop's body");
      going.assign(tested());
    };
    trace.control(Kind.Loop, going, [turn]);
    return state;
  });
}
