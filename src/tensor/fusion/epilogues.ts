// Moves the elementwise work on a matmul's result into the matmul, where that is faster than the library and a pass of its own.

import { chooseTiling, estimate, type TileDevice } from '../../backend/fallback/tiling.js';
import { getOrInsert } from '../../base/containers/memoise.js';
import { DTYPES, type DType, isHalfFloat } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import type { Matmul } from '../../command/library-calls.js';
import { dense, type Shape, sameNumbers } from '../strides.js';
import type { Node } from '../value.js';
import { type Expression, isBulk, keyOf, type Read, readsOf, reindex, rewrite, walk } from './expression.js';
import { Group, type Member, readersOf } from './group.js';
import { costOf, isCheck, isSlow, type Operator } from './operators.js';
import { isLarge, type Tuning } from './tuning.js';

/** An H100's rates, for each microsecond. An epilogue's arithmetic does not overlap the tensor cores' work. */
const RATES = { bytes: 2.9e6, operations: 25e6 } as const;
const LAUNCH_US = 2;
/** The library stays unless fusing is expected to take less than this share of the time. */
const MARGIN = 0.97;
/** What an epilogue costs for each element, in plain operations, as measured there. */
const OPERATIONS = { always: 4, loadedByte: 8 } as const;
const COSTS: Partial<Record<Operator, number>> = {
  roughExp: 3,
  roughSigmoid: 8,
  roughNormalCdf: 12,
  roughSilu: 14,
  roughGeluTanh: 16,
  roughGelu: 14,
};
/** The most bytes for each element of the result that an epilogue's own inputs may take in shared memory. */
const MOST_LOADED_BYTES = 4;
const TILE_TYPES: readonly DType[] = ['f16', 'bf16', 'f32'];

const total = (numbers: readonly number[]): number => numbers.reduce((a, b) => a + b, 0);
const bytesOf = ({ dtype }: { dtype: DType }): number => DTYPES[dtype].bytes;

function operationsOf(parts: readonly Expression[], loadedBytes: number): number {
  const costs = parts.map((part) => (part.kind === 'map' ? (COSTS[part.operator] ?? costOf(part.operator)) : 0));
  return OPERATIONS.always + OPERATIONS.loadedByte * loadedBytes + total(costs);
}

/** Whether tiles can load the call's operands at full speed. */
function suitsTiles(call: Matmul, operands: readonly Read[]): boolean {
  const { dtype, tf32, batch, m, n, k, a, b, epilogue = 'bias' } = call;
  const lines = [a, b].map(({ row, column }) => (column === 1 ? row : row === 1 ? column : 1));
  const isAligned = [n, ...lines, ...operands.map(({ at }) => at.offset)].every((count) => count % 8 === 0);
  const isShort = Math.max(m * n, m * k, k * n) < 2 ** 30;
  // Tensor cores take tf32 at full speed only with each sum's terms side by side.
  const isFast = isHalfFloat(dtype) || (tf32 && a.column === 1 && b.row === 1);
  return isFast && batch === 1 && epilogue === 'bias' && isAligned && isShort;
}

/** Whether this part of an expression, over a matmul's rows and columns, can be computed on tiles. */
function suitsEpilogue(part: Expression): boolean {
  if (part.kind === 'number') return true;
  if (part.kind === 'map')
    return (
      !isCheck(part.operator) && !isSlow(part.operator) && (part.dtype === 'bool' || TILE_TYPES.includes(part.dtype))
    );
  if (part.kind !== 'load' || !TILE_TYPES.includes(part.dtype)) return false;
  const [row, column] = part.at.strides;
  return column === 0 || (column === 1 && row % 8 === 0 && part.at.offset % 8 === 0);
}

/** The distinct loads of these that are not broadcast. */
function bulkOf(roots: readonly Expression[], domain: Shape): Read[] {
  const reads = readsOf(roots).filter(({ at }) => isBulk(at, domain));
  return [...new Map(reads.map((read) => [keyOf(read), read])).values()];
}

/** The group's reductions, with loads in place of the results that the matmul will have stored. */
function reductionsAfter(group: Group, maps: readonly [Node, Member][]): [Node, Member][] {
  const loads = new Map<Expression, Expression>(
    maps.map(([node, { expression, at }]) => [expression, { kind: 'load', dtype: node.dtype, args: [], node, at }]),
  );
  const replaced = (part: Expression): Expression =>
    getOrInsert(loads, part, () => ({ ...part, args: part.args.map(replaced) }));
  return [...group.members]
    .filter(([, { expression }]) => expression.kind === 'reduce')
    .map(([node, member]) => [node, { ...member, expression: replaced(member.expression) }]);
}

/**
 * Returns a group that does the matmul and the elementwise members of `user`, which it then takes out of that, or undefined if that
 * would not pay. `isWanted` says whether anything besides `user` reads a node.
 */
function fuse(matmul: Group, user: Group, isWanted: (node: Node) => boolean, device: TileDevice): Group | undefined {
  const [[node, { expression: result }]] = matmul.members;
  if (node.kind !== 'library' || node.call.type !== 'matmul' || !suitsTiles(node.call, result.args as Read[]))
    return undefined;
  const { call } = node;
  const domain = [call.m, call.n];
  const [size, at] = [sizeOf(domain), dense(domain)];
  // Sums in several blocks, such as a bias's gradient, can be left behind. Work along rows is best left whole.
  if (user.closed || sizeOf(user.domain) !== size || user.spread?.splits === 1) return undefined;
  const maps = [...user.members].filter(([one, { expression }]) => expression.kind !== 'reduce' && isWanted(one));
  const bodies = maps.flatMap(([, { expression }]) => reindex(expression, user.domain, domain, at) ?? []);
  const parts = walk(bodies);
  const isResult = (part: Expression): boolean => part.kind === 'load' && part.node === node;
  const isInStep = (read: Read): boolean => read.at.offset === 0 && sameNumbers(read.at.strides, at.strides);
  const suits =
    bodies.length === maps.length &&
    bodies.length > 0 &&
    bodies.every((body) => walk([body]).some(isResult)) &&
    parts.every((part) => suitsEpilogue(part) && (!isResult(part) || isInStep(part as Read))) &&
    maps.every(([{ dtype }, { home }]) => TILE_TYPES.includes(dtype) && home === undefined);
  if (!suits) return undefined;

  const loaded = bulkOf(bodies, domain).filter((read) => !isResult(read));
  const extraBytes = total(loaded.map(bytesOf));
  if (extraBytes > MOST_LOADED_BYTES) return undefined;
  const reductions = reductionsAfter(user, maps);
  const left = bulkOf(
    reductions.map(([, { expression }]) => expression),
    user.domain,
  );
  const tiling = chooseTiling(call, device, { mostSplits: 1, extraBytes });
  const passUs = (bytes: number): number => (bytes === 0 ? 0 : LAUNCH_US + (size * bytes) / RATES.bytes);
  const stored = total(maps.map(([one]) => bytesOf(one)));
  const apartUs =
    estimate(call, chooseTiling(call, device), device) +
    passUs(total(bulkOf(user.expressions, user.domain).map(bytesOf)) + stored);
  const togetherUs =
    estimate(call, tiling, device) +
    (size * operationsOf(parts, extraBytes)) / RATES.operations +
    passUs(total(left.map(bytesOf)));
  if (togetherUs >= MARGIN * apartUs) return undefined;

  // It comes after all that `user` reads, and before `user`'s reductions.
  const fused = new Group(domain, user.level - 0.5);
  fused.closed = true;
  fused.product = { call, tiling, result };
  fused.members.set(node, { expression: result, at });
  for (const [i, [one]] of maps.entries()) {
    const expression = rewrite(bodies[i], (part) => (isResult(part) ? result : part)) as Expression;
    fused.members.set(one, { expression, at });
  }
  user.members.clear();
  for (const [one, member] of reductions) user.members.set(one, member);
  return fused;
}

/** `kept` has the nodes that must be stored even if no group reads them. */
export function* withEpilogues(
  groups: readonly Group[],
  kept: ReadonlySet<Node>,
  tuning: Tuning,
): Sliced<readonly Group[]> {
  const { tiles, segmented } = tuning;
  if (tiles === undefined || segmented) return groups;
  const readers = yield* readersOf(groups);
  const fused = [...groups];
  for (const [i, group] of groups.entries()) {
    const [node] = group.members.keys();
    // A matmul can wait until just before its first reader, if there is one that comes before all others.
    const [user, next] = readers.get(node) ?? [];
    if (
      node?.kind !== 'library' ||
      node.fewRows ||
      (node.call.type === 'matmul' && node.call.streams) ||
      !user ||
      next?.level === user.level ||
      !isLarge(tuning, sizeOf(node.shape))
    )
      continue;
    const isWanted = (one: Node): boolean =>
      kept.has(one) || [...(readers.get(one) ?? [])].some((reader) => reader !== user);
    fused[i] = fuse(group, user, isWanted, tiles) ?? group;
    yield;
  }
  return fused;
}
