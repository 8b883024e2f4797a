// Fuses work into matmuls of a few rows, as in a language model's decode step. Such a matmul only streams its weights, so a
// launch beside it costs a large share of its time. Each block computes 16 columns of every row, and then the epilogue for those.
//
// A sum along a row spans the blocks, so each stores a partial sum. The next such matmul adds them up in its own epilogue. With
// `primitives/few-rows.ts`, which moves an RMS norm's division behind the matmul, that leaves the norm no kernel of its own.

import { getOrInsert } from '../../base/containers/memoise.js';
import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import type { Matmul } from '../../command/library-calls.js';
import { compose, dense, type Shape, type Strided } from '../strides.js';
import { fresh, type Node } from '../value.js';
import { type Expression, readsOf, reindex, rewrite, walk } from './expression.js';
import { arraysOf, type FewRows, Group, MOST_ARRAYS, planReduction, readersOf } from './group.js';
import type { Tuning } from './tuning.js';

export const COLUMNS = 16;

const isReduction = ({ kind }: Expression): boolean => kind === 'reduce';

/** Whether an access over this domain has these strides. Those of an axis of one do not matter. */
function hasStrides({ strides }: Strided, domain: Shape, wanted: readonly number[]): boolean {
  return domain.every((length, axis) => length === 1 || strides[axis] === wanted[axis]);
}

/** A group's members over the matmul's rows and columns, or over its pairs of columns. */
interface Taken {
  readonly domain: Shape;
  readonly maps: [Node, Expression][];
  /** Those with one element for each row, which depend on sums along it. */
  readonly byRow: [Node, Expression][];
}

/** Undefined unless each thread of the epilogue can do its share of the group from its own two columns. */
function asEpilogue(user: Group, result: Node, { m, n }: Matmul, isWanted: (node: Node) => boolean): Taken | undefined {
  const step = (m * n) / sizeOf(user.domain);
  if (user.closed || (step !== 1 && step !== 2) || (user.spread?.splits ?? 1) > 1) return undefined;
  const domain = [m, n / step];
  if (user.axes.length > 0 && sizeOf(user.axes.map((axis) => user.domain[axis])) !== domain[1]) return undefined;
  const taken: Taken = { domain, maps: [], byRow: [] };
  for (const [node, { expression, at, home, columnBlocks }] of user.members) {
    if (!isWanted(node)) continue;
    const body = reindex(expression, user.domain, domain, dense(domain));
    const place = compose(domain, dense(domain), user.domain, at);
    if (!body || !place || home || columnBlocks) return undefined;
    const isAtHand = readsOf([body]).every(
      ({ node: read, kind, at }) =>
        read !== result || (kind === 'load' && at.offset < step && hasStrides(at, domain, [n, step])),
    );
    const sums = walk([body]).filter(isReduction);
    const arePlain = sums.every(
      (sum) =>
        'reduction' in sum && sum.reduction === 'sum' && sum.dtype === 'f32' && !walk(sum.args).some(isReduction),
    );
    if (!isAtHand || !arePlain) return undefined;
    if (sums.length === 0 && hasStrides(place, domain, [domain[1], 1])) taken.maps.push([node, body]);
    else if (sums.length > 0 && hasStrides(place, domain, [1, 0])) taken.byRow.push([node, body]);
    else return undefined;
  }
  return taken;
}

class Fusion {
  readonly added: Group[] = [];
  readonly #readers: Map<Node, Set<Group>>;
  readonly #kept: ReadonlySet<Node>;
  readonly #tuning: Tuning;
  /** The matmuls that have been fused, by their results. */
  readonly #matmuls = new Map<Node, Group>();
  /** How to compute each node of `Taken.byRow` from partial sums. */
  readonly #fromPartials = new Map<Node, Expression>();

  constructor(readers: Map<Node, Set<Group>>, kept: ReadonlySet<Node>, tuning: Tuning) {
    this.#readers = readers;
    this.#kept = kept;
    this.#tuning = tuning;
  }

  /** Takes in what it can of the first groups that read the result. The matmul then waits until just before those. */
  fuse(matmul: Group, result: Node, call: Matmul): void {
    const operands = matmul.expressions[0];
    const fewRows: FewRows = { call, operands, sums: new Map(), domain: [call.m, call.n], partials: new Set() };
    const users = [...(this.#readers.get(result) ?? [])];
    const level = Math.min(...users.map((user) => user.level));
    matmul.fewRows = fewRows;
    fewRows.sums.set(operands, 'both');
    for (const user of users.filter((one) => one.level === level)) {
      const isWanted = (node: Node): boolean => this.#kept.has(node) || this.#readers.has(node);
      const taken = asEpilogue(user, result, call, isWanted);
      const reads = readsOf(user.expressions).map(({ node }) => node);
      const suits =
        taken !== undefined &&
        (matmul.members.size === 1 || taken.domain[1] === fewRows.domain[1]) &&
        reads.every((node) => (this.#matmuls.get(node)?.level ?? 0) < level - 0.5) &&
        arraysOf([...matmul.expressions, ...user.expressions]) + matmul.members.size + user.members.size <= MOST_ARRAYS;
      if (!suits) continue;
      fewRows.domain = taken.domain;
      matmul.level = level - 0.5;
      user.members.clear();
      this.#absorb(matmul, result, taken, level);
      for (const node of reads) this.#readers.get(node)?.add(matmul).delete(user);
    }
    this.#matmuls.set(result, matmul);
  }

  #absorb(matmul: Group, result: Node, { domain, maps, byRow }: Taken, level: number): void {
    const { call, operands, sums, partials } = matmul.fewRows as FewRows;
    const inEpilogue = (body: Expression): Expression =>
      rewrite(body, (part) => {
        if (part.kind !== 'load') return part;
        const isOfRow =
          part.at.offset === 0 && sizeOf(part.node.shape) === call.m && hasStrides(part.at, domain, [1, 0]);
        if (part.node !== result) return (isOfRow && this.#fromPartials.get(part.node)) || part;
        const own = { ...operands };
        sums.set(own, domain[1] === call.n ? 'both' : part.at.offset);
        return own;
      }) as Expression;
    for (const [node, body] of maps) matmul.members.set(node, { expression: inEpilogue(body), at: dense(domain) });
    if (byRow.length === 0) return;

    // This group serves any reader that is not such a matmul, and is dropped if there is none.
    const shape = [call.m, call.n / COLUMNS];
    const merge = new Group(shape, level);
    for (const [node, body] of byRow) {
      const expression = rewrite(body, (part) => {
        if (!isReduction(part)) return part;
        const partial = fresh({ kind: 'position' }, 'f32', shape).node;
        const sum = { ...part, args: part.args.map(inEpilogue) };
        matmul.members.set(partial, { expression: sum, at: dense(shape) });
        partials.add(sum);
        return { ...part, args: [{ kind: 'load', dtype: 'f32', args: [], node: partial, at: dense(shape) }] };
      }) as Expression;
      merge.members.set(node, { expression, at: dense([call.m, 1]) });
      merge.spread = {
        ...planReduction(this.#tuning, { node, domain: shape, axes: [1], body: expression }),
        splits: 1,
      };
      this.#fromPartials.set(node, expression);
    }
    merge.axes = [1];
    merge.closed = true;
    this.added.push(merge);
    for (const { node } of readsOf(merge.expressions)) getOrInsert(this.#readers, node, () => new Set()).add(merge);
  }
}

/** `kept` has the nodes that must be stored even if no group reads them. */
export function* withFewRows(
  groups: readonly Group[],
  kept: ReadonlySet<Node>,
  tuning: Tuning,
): Sliced<readonly Group[]> {
  let fusion: Fusion | undefined;
  for (const group of groups) {
    const [node] = group.members.keys();
    if (node?.kind !== 'library' || !node.fewRows) continue;
    fusion ??= new Fusion(yield* readersOf(groups), kept, tuning);
    yield fusion.fuse(group, node, node.call as Matmul);
  }
  return fusion ? [...groups, ...fusion.added] : groups;
}
