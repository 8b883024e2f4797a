// Rows times the transpose of a packed matrix, by the way that suits their number and the device, and the gradient for those rows.

import { memoise, memoiseWeakly } from '../../base/containers/memoise.js';
import type { DType } from '../../base/dtype.js';
import { type Section, TILE_ROWS } from '../../base/packing.js';
import { sizeOf } from '../../base/shape.js';
import type { Matmul } from '../../command/library-calls.js';
import { scope } from '../../runtime/api/array.js';
import type { Context } from '../../runtime/context.js';
import { recording } from '../../runtime/graph/recording.js';
import { customOp } from '../autograd/custom.js';
import { type Tuning, tuningOf } from '../fusion/tuning.js';
import { concat } from '../ops/joining.js';
import type { Primitive } from '../primitive.js';
import { fewRowsProduct } from '../primitives/few-rows.js';
import type { Tensor } from '../tensor.js';
import { cast, constant, inMemory, make, map, reduce, reshape, type Value } from '../value.js';
import { CHOICES, onTensorCores } from './choices.js';
import { byGroups } from './groups.js';
import { dense, emptyOn, type Packed, rowsOf } from './launching.js';
import { unpackRows } from './rows.js';

/** The most weights that are unpacked to memory at once. */
const SLAB = 2 ** 27;
const FP8 = { most: 448, fromArch: 89 } as const;

function callOf(dtype: DType, result: DType, [m, k]: readonly number[], n: number): Matmul {
  const [a, b] = [
    { batch: 0, row: k, column: 1 },
    { batch: 0, row: 1, column: k },
  ];
  return { type: 'matmul', dtype, result, tf32: false, batch: 1, m, n, k, a, b };
}

const whole = (x: Value): Value => inMemory(reshape(x, x.shape));

const part = (words: Value, start: number, length: number): Value => ({
  ...words,
  shape: [length],
  offset: words.offset + start,
});

/** Each row is scaled to the range of fp8. Its scale, and those of the weights' rows, are applied to the sums. */
function inFp8(x: Value, words: Value, [{ low, high, rows, fields }]: readonly Section[], { tiles }: Tuning): Value {
  const wide = cast(x, 'f32');
  const largest = map('maximum', 'f32', reduce('max', map('abs', 'f32', wide), [1]), constant(2 ** -100, 'f32'));
  const narrow = cast(map('mul', 'f32', wide, map('div', 'f32', constant(FP8.most, 'f32'), largest)), 'f8_e4m3');
  const streams = tiles !== undefined && x.shape[0] <= CHOICES.streamedRows;
  const call = { ...callOf('f8_e4m3', 'bf16', x.shape, rows), ...(streams && { streams }) };
  const sums = make({ kind: 'library', call }, 'bf16', [call.m, rows], [narrow, part(words, low, high - low)]);
  const scaled = map('mul', 'f32', cast(sums, 'f32'), map('fromBits', 'f32', part(words, fields[0].at, rows)));
  return map('mul', 'f32', scaled, map('mul', 'f32', largest, constant(1 / FP8.most, 'f32')));
}

/** The ways that the fuser sees through. Each gives sums in f32. */
const WAYS = {
  fewRows: (x: Value, words: Value, sections: readonly Section[]): Value =>
    fewRowsProduct(x, words, { ...callOf(x.node.dtype, 'f32', x.shape, rowsOf(sections)), packed: sections }),
  cpu(x: Value, words: Value, sections: readonly Section[]): Value {
    const call = { ...callOf('f32', 'f32', x.shape, rowsOf(sections)), packed: sections };
    return make({ kind: 'library', call }, 'f32', [call.m, call.n], [whole(cast(x, 'f32')), words]);
  },
  fp8: inFp8,
};

const primitivesOf = memoiseWeakly((sections: readonly Section[]) =>
  memoise(
    (way: keyof typeof WAYS): Primitive => ({
      name: 'packedMatmul',
      detail: `${way} ${JSON.stringify([sections, CHOICES])}`,
      build([x, words, bias], { tuning }) {
        const sums = WAYS[way](x, words, sections, tuning);
        return cast(bias ? map('add', 'f32', sums, cast(bias, 'f32')) : sums, x.node.dtype);
      },
    }),
  ),
);

/** The way for this many rows, if it is one that launches no kernel of its own. */
export function fusedWay({ words, sections }: Packed, rows: number, dtype: DType): keyof typeof WAYS | undefined {
  const { context } = words.stream;
  if (!tuningOf(context).parallel) return 'cpu';
  const [{ packing, fields }] = sections;
  const { kind, arch = kind === 'cpu' ? FP8.fromArch : 0 } = context.info;
  const suitsFp8 = sections.length === 1 && packing.fp8 && fields[0].count === 1 && dtype !== 'f32';
  if (suitsFp8 && arch >= FP8.fromArch && rows > CHOICES.fp8Rows) return 'fp8';
  return rows <= CHOICES.fewRows ? 'fewRows' : undefined;
}

const largestSlab = memoiseWeakly((_: Context) => ({ size: 0 }));

/** Eagerly, every slab takes as much memory as the largest so far, so that one cached block serves them all. */
function slabOn({ stream, dtype }: Tensor, shape: readonly number[]): Tensor {
  const [largest, size] = [largestSlab(stream.context), sizeOf(shape)];
  if (recording.current) return emptyOn(stream, dtype, shape);
  largest.size = Math.max(largest.size, size);
  return stream.empty(dtype, largest.size).view(0, size).asTensor(shape);
}

/** Calls `use` with the weights of some rows at a time, unpacked. */
function bySlabs(packed: Packed, like: Tensor, use: (weights: Tensor, first: number, end: number) => Tensor): Tensor[] {
  const [rows, { terms }] = [rowsOf(packed.sections), packed.sections[0]];
  const height = TILE_ROWS * Math.ceil(rows / Math.ceil((rows * terms) / SLAB) / TILE_ROWS);
  return Array.from({ length: Math.ceil(rows / height) }, (_, slab) => {
    const [first, end] = [slab * height, Math.min(rows, (slab + 1) * height)];
    return scope(() => unpackRows(packed, slabOn(like, [end - first, terms]), first)).useOnce((weights) =>
      use(weights, first, end),
    );
  });
}

/** The sum of the parts, which broadcast, in f32. */
export function addUp([first, ...rest]: readonly Tensor[], dtype: DType): Tensor {
  if (rest.length === 0 && first.dtype === dtype) return first;
  const compute = (first: Tensor, ...rest: Tensor[]): Tensor =>
    rest.reduce((sum, one) => sum.add(one), first.cast('f32')).cast(dtype);
  return first.applyFused({ name: 'addParts', detail: dtype, compute }, ...rest);
}

function forward(x: Tensor, packed: Packed, bias?: Tensor): Tensor {
  const [rows, biases] = [x.shape[0], bias ? [bias] : []];
  const way = fusedWay(packed, rows, x.dtype);
  if (way) return x.apply(primitivesOf(packed.sections)(way), packed.words, ...biases);
  if (rows <= CHOICES.registerRows && onTensorCores(tuningOf(x.stream.context), x.dtype))
    return addUp([...byGroups(dense(x), packed), ...biases], x.dtype);
  const parts = bySlabs(packed, x, (weights, first, end) =>
    x.matmul(weights.transpose(), { bias: bias?.slice(0, first, end).cast(x.dtype) }),
  );
  return parts.length === 1 ? parts[0] : concat(parts, 1);
}

const backward: (grad: Tensor, packed: Packed) => Tensor = customOp<[Tensor, Packed]>({
  name: 'packedMatmul',
  forward: (grad, packed) =>
    addUp(
      bySlabs(packed, grad, (weights, first, end) => grad.slice(1, first, end).matmul(weights)),
      grad.dtype,
    ),
  gradient: (grad, { inputs: [given, packed] }) => [packedMatmul(grad.cast(given.dtype), packed, undefined)],
});

/** `x` is [rows, terms], with at least one row. The result, and any bias, have a column for each row of the sections. */
export const packedMatmul = customOp<[x: Tensor, packed: Packed, bias: Tensor | undefined]>({
  name: 'packedMatmul',
  forward,
  gradient: (grad, { inputs: [x, packed], needed }) => [
    needed[0] ? backward(grad.dtype === x.dtype ? grad : grad.cast(x.dtype), packed) : undefined,
    undefined,
    needed[2] ? grad : undefined,
  ],
});
