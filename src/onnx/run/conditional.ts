// If and Loop as conditional nodes of the graph, which the device decides. Their results' shapes must not depend on the path taken.

import { type Length, sameLengths } from '../../base/length.js';
import { sizeOf } from '../../base/shape.js';
import { cond, type Tensor, tensorScatter, whileLoop } from '../../index.js';
import type { Graph, NodeProto } from '../graph.js';
import { isTensor, Known, type Value } from '../values.js';
import { bodyOf, branchOf, scalar } from './control.js';
import type { Frame } from './frame.js';
import type { Weights } from './weights.js';

/** A loop that may end early has room for all of its rows, up to this many elements. */
const MOST_SPARE_ELEMENTS = 2 ** 26;

/** Traces a subgraph, with no pause. */
type Inline = (graph: Graph, inputs: readonly Value[]) => Value[];

function refuse(reason: string): never {
  throw new RangeError(`The device cannot decide it, since ${reason}.`);
}

function tensorsIn(weights: Weights, values: readonly (Value | undefined)[]): Tensor[] {
  return values.map((value) =>
    isTensor(value) || value instanceof Known ? weights.tensorOf(value) : refuse('a result is no tensor'),
  );
}

/** Branches and loops take plain tensors, so each goes through with all the padding that its lengths may need. */
class Shapes {
  #lengths: (readonly Length[])[] | undefined;

  /** The first call sets the lengths, and later ones must agree. */
  padded(tensors: readonly Tensor[]): Tensor[] {
    const known = this.#lengths ?? tensors.map(({ lengths }) => lengths);
    this.#lengths = known;
    if (!tensors.every((x, i) => sameLengths(x.lengths, known[i]))) refuse('a shape changes');
    return tensors.map((x) => x.padded);
  }

  at(index: number): readonly Length[] {
    return this.#lengths?.[index] ?? [];
  }

  cut(wholes: readonly Tensor[]): Tensor[] {
    return wholes.map((whole, i) => whole.cutTo(this.at(i)));
  }
}

function branchOnDevice(weights: Weights, node: NodeProto, frame: Frame, inline: Inline): Value[] {
  const shapes = new Shapes();
  const side = (holds: boolean) => (): Tensor[] => shapes.padded(tensorsIn(weights, inline(branchOf(node, holds), [])));
  return shapes.cut(cond(frame.get(node.inputs[0]) as Tensor, side(true), side(false)));
}

function loopOnDevice(weights: Weights, node: NodeProto, frame: Frame, inline: Inline): Value[] {
  const { device } = weights;
  const [limit, given, ...rest] = node.inputs.map((name) => frame.get(name));
  const body = bodyOf(node);
  const initial = tensorsIn(weights, rest);
  const [trips, starts] = tensorsIn(weights, [limit ?? scalar('i64', 2 ** 53), given ?? scalar('bool', 1)]);
  const goes = (count: Tensor, going: Tensor): Tensor => going.reshape([]).and(count.lt(trips.reshape([])));
  const isTrue = (value: Value | undefined): boolean => value instanceof Known && value.elements[0] === 1;
  let runsAll = given === undefined || isTrue(given);
  const turn = (count: Tensor, state: readonly Tensor[]): { going: Tensor; next: Tensor[]; rows: Tensor[] } => {
    const [condition, ...results] = inline(body, [count, scalar('bool', 1), ...state]);
    runsAll &&= given === undefined || isTrue(condition);
    const [going, ...next] = tensorsIn(weights, [given === undefined ? starts : condition, ...results]);
    return { going: going.reshape([]), next, rows: next.splice(state.length) };
  };

  const zero = device.zeros([], 'i64');
  const [shapes, rowShapes] = [new Shapes(), new Shapes()];
  const most = limit instanceof Known ? limit.elements[0] : undefined;
  const height = typeof most === 'object' ? most.most : Number(most);
  let forms: Pick<Tensor, 'shape' | 'dtype'>[] = [];
  if (body.outputs.length > 1 + initial.length) {
    if (!(height > 0)) refuse('the number of its rows has no bound');
    // A first turn gives the rows' shapes. Nothing uses its results, so only its checks stay in the graph.
    const probe = (): void => {
      forms = rowShapes.padded(turn(zero, initial).rows).map(({ shape, dtype }) => ({ shape, dtype }));
    };
    if (runsAll && (typeof most !== 'object' || most.atLeast(1))) probe();
    else cond(goes(zero, starts), probe);
    if (!runsAll && forms.some(({ shape }) => height * sizeOf(shape) > MOST_SPARE_ELEMENTS))
      refuse('the bound on its rows is too large');
  }
  const scans = forms.map(({ shape, dtype }) => device.zeros([1, height, ...shape], dtype));
  const last = whileLoop(
    ({ count, going }) => goes(count, going),
    ({ count, state }) => {
      const { going, next, rows } = turn(count, shapes.cut(state));
      for (const [i, row] of rowShapes.padded(rows).entries())
        tensorScatter(scans[i], row.reshape([1, 1, ...row.shape]), count.reshape([1]), { axis: 1 });
      return { count: count.add(1), going, state: shapes.padded(next) };
    },
    { count: zero, going: starts.reshape([]), state: shapes.padded(initial) },
  );
  const filled = scans.map((scan, i) =>
    scan.squeeze(0).cutTo([runsAll ? (most as number) : height, ...rowShapes.at(i)]),
  );
  return [...shapes.cut(last.state), ...filled, runsAll && limit instanceof Known ? limit : last.count];
}

/** Gives the node's outputs, or throws if the device cannot decide it. */
export function controlOnDevice(weights: Weights, node: NodeProto, frame: Frame, inline: Inline): Value[] {
  return (node.type === 'If' ? branchOnDevice : loopOnDevice)(weights, node, frame, inline);
}
