// Takes a call's tensors into a range's trace, and its results out. Both cross the boundary packed: in row-major order
// at the start of memory that fits the longest. The graph itself spreads them out, so a new length plans no kernel.

import { getOrInsert } from '../../base/containers/memoise.js';
import { Length, productOf, type Values, varies } from '../../base/length.js';
import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { DeviceArray, type Storage } from '../../runtime/api/array.js';
import { DeviceBuffer } from '../../runtime/api/buffer.js';
import type { Stream } from '../../runtime/api/stream.js';
import { leavesOf, mapTree } from '../../runtime/tree.js';
import { memoryLength } from '../autograd/regions.js';
import { NONE_PLAIN } from '../compile/plain-numbers.js';
import { isSealed } from '../compile/signature.js';
import { callGuarded } from '../compile/traced-call.js';
import { layoutOf } from '../layout.js';
import { Tensor } from '../tensor.js';
import { withLengths } from './padded.js';
import type { Range } from './range.js';
import { relaid } from './reshape.js';

type AnyFunction = (...args: unknown[]) => unknown;

/** The variable of each axis that has one. */
type Variables = readonly (number | undefined)[];

/** For each array of a signature, its variables. They are undefined if the array is not padded. */
export type Pattern = readonly (Variables | undefined)[];

/** Replaces the arrays that a signature lists, in its order. */
export function mapArrays(args: readonly unknown[], map: (array: DeviceArray, index: number) => unknown): unknown[] {
  let index = 0;
  const isArray = (value: unknown): value is DeviceArray =>
    value instanceof DeviceArray && !(value instanceof Tensor && value.padded.layout.weak);
  return args.map((arg) => mapTree(arg, { isLeaf: isSealed, leaf: (one) => (isArray(one) ? map(one, index++) : one) }));
}

const detachedAs = (model: Tensor, x: Tensor): Tensor => (model.detached ? x.detach() : x);

/** With the axes merged up to the last that varies, no padding lies between the elements. */
function packed(lengths: readonly Length[]): Length[] {
  const count = lengths.findLastIndex(varies) + 1;
  return [productOf(lengths.slice(0, count)), ...lengths.slice(count)];
}

/** The memory of packed results. All of it has been written, so it can be a room as it is. */
const packedResults = new WeakSet<Storage>();

/**
 * Room for a tensor at the longest lengths of the range. A result of another range, such as a growing cache, is often its
 * own room, provided that it `isAlone` among the arguments in using its memory.
 */
export function roomFor(x: Tensor, variables: Variables, range: Range, stream: Stream, isAlone: boolean): Tensor {
  const shape = x.shape.map((count, axis) => range.variables[variables[axis] ?? -1]?.most ?? count);
  const { storage, dtype } = x;
  const isRoom = isAlone && packedResults.has(storage) && storage.version === 0 && x.offset === 0 && x.contiguous;
  if (isRoom && memoryLength(x) >= sizeOf(shape))
    return detachedAs(x, new Tensor(stream, storage, 0, layoutOf(dtype, shape)));
  return detachedAs(x, stream.allocate(x.dtype, sizeOf(shape)).asTensor(shape));
}

export function fillRoom({ storage, dtype, size }: Tensor, x: Tensor, stream: Stream): void {
  if (storage === x.storage) return;
  stream.copy(new DeviceBuffer(stream, storage, dtype, 0, x.size), x.contiguous ? x : x.on(stream).copy());
  if (size > x.size) stream.fill(new DeviceBuffer(stream, storage, dtype, x.size, size - x.size), 0);
}

/** A result whose lengths vary, as a trace keeps it. */
class PackedResult {
  readonly room: Tensor;
  readonly lengths: readonly Length[];

  constructor(x: Tensor) {
    const { padded } = relaid(x, packed(x.lengths));
    this.room = detachedAs(x, padded.contiguous ? padded : padded.copy());
    this.lengths = x.lengths;
  }
}

/** The function that is traced for a range. It takes the rooms in place of the arguments. */
export function overRange(
  fn: AnyFunction,
  pattern: Pattern,
  range: Range,
  main: Stream,
): (args: unknown[]) => Sliced<unknown> {
  const unpack = (room: DeviceArray, index: number): DeviceArray => {
    const variables = pattern[index];
    if (variables === undefined || !(room instanceof Tensor)) return room;
    const lengths = room.shape.map((count, axis) => range.variables[variables[axis] ?? -1] ?? Length.of(count));
    const merged = packed(lengths);
    const x = relaid(withLengths(room.reshape(merged.map(({ most }) => most)), merged), lengths);
    return detachedAs(room, x);
  };
  // A decoder has dozens of arguments and results that vary, so this may pause after each.
  function* call(args: unknown[]): Sliced<unknown> {
    // A tensor that is passed twice stays one tensor.
    const unpacked = new Map<unknown, DeviceArray>();
    const arrays: DeviceArray[] = [];
    mapArrays(args, (room, index) => {
      arrays[index] = room;
      return room;
    });
    for (const [index, room] of arrays.entries()) {
      if (pattern[index]) arrays[index] = getOrInsert(unpacked, room.storage, () => unpack(room, index));
      yield range.noteArgument(arrays[index], pattern[index] !== undefined);
    }
    const given = mapArrays(args, (_, index) => arrays[index]);
    const returned = yield* callGuarded(fn, given, NONE_PLAIN);
    const results: PackedResult[] = [];
    for (const x of leavesOf(returned, Tensor)) if (x.varies) yield void results.push(new PackedResult(x));
    return mapTree(returned, { leaf: (value) => (value instanceof Tensor && value.varies ? results.shift() : value) });
  }
  return (args) => range.trace(main, call(args));
}

/** The results of a replay, as the function would have given them for these lengths. */
export function cutResults(results: unknown, values: Values): unknown {
  const leaf = (value: unknown): unknown => {
    if (value instanceof Length) return Length.of(value.at(values));
    if (!(value instanceof PackedResult)) return value;
    const { room, lengths } = value;
    const shape = lengths.map((length) => length.at(values));
    packedResults.add(room.storage);
    return detachedAs(room, new Tensor(room.stream, room.storage, room.offset, layoutOf(room.dtype, shape)));
  };
  return mapTree(results, { leaf, isLeaf: (instance) => instance instanceof PackedResult });
}
