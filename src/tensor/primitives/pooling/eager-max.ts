// Eager max pooling on a GPU. The forward pass saves which tap of each window won, as a byte, so the gradient reads neither the image
// nor any table. `compile` uses the pooling in overlapping.ts and windows.ts instead, which fuses with the ops around it.

import { Lru } from '../../../base/containers/lru.js';
import { getOrInsert, memoise } from '../../../base/containers/memoise.js';
import { accumulatorOf } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import { kernel } from '../../../kernel/kernel.js';
import type { Thread } from '../../../kernel/thread.js';
import type { DeviceBuffer } from '../../../runtime/api/buffer.js';
import { recording } from '../../../runtime/graph/recording.js';
import { customOp } from '../../autograd/custom.js';
import { tapes } from '../../autograd/tape.js';
import { isLarge, tuningOf } from '../../fusion/tuning.js';
import { layoutOf } from '../../layout.js';
import { floating } from '../../promotion.js';
import { coalesce } from '../../strides.js';
import { Tensor } from '../../tensor.js';
import type { Pooling } from './overlapping.js';

/** Larger windows are reductions, which many threads share. */
const MOST = { span: 15, stride: 4 } as const;

/** How windows slide along one axis, whatever its length. */
interface Axis {
  readonly size: number;
  readonly stride: number;
  readonly dilation: number;
  readonly padding: number;
  /** The most windows that reach over an element. */
  readonly reach: number;
}

/** An image is [outer, height, width, inner], and has [rows, columns] windows. */
const SIZES = { height: 'i32', width: 'i32', inner: 'i32', rows: 'i32', columns: 'i32' } as const;

/** Where its elements lie. The outer axis may be two, of which the second has `planes` indices. */
const STEPS = {
  planes: 'i32',
  byBatch: 'i32',
  byPlane: 'i32',
  byRow: 'i32',
  byColumn: 'i32',
  byChannel: 'i32',
} as const;

/** The thread's place in a launch of [outer, down, across, inner]. */
function placeOf(t: Thread, c: { readonly INNER: boolean }, down: number, across: number, inner: number) {
  const pixel = c.INNER ? Math.trunc(t.global.x / inner) : t.global.x;
  const line = Math.trunc(pixel / across);
  const outer = Math.trunc(line / down);
  return {
    outer,
    row: line - outer * down,
    column: pixel - line * across,
    channel: c.INNER ? t.global.x - pixel * inner : 0,
  };
}

const findWinners = memoise((dtype: 'f32', [Y, X]: readonly Axis[], INNER: boolean, SAVES: boolean) =>
  kernel(
    { x: `${dtype}[]`, y: `${dtype}[]`, winners: 'u8[]', ...SIZES, ...STEPS },
    (
      { x, y, winners, height, width, inner, rows, columns, planes, byBatch, byPlane, byRow, byColumn, byChannel },
      t,
      c,
    ) => {
      const { Y, X } = c;
      const { outer, row, column, channel } = c.placeOf(t, c, rows, columns, inner);
      const batch = planes > 1 ? Math.trunc(outer / planes) : outer;
      const start = batch * byBatch + (outer - batch * planes) * byPlane + channel * byChannel;
      const best = t.array(c.HELD, 1);
      best[0] = -Infinity;
      let winner = 255;
      for (let i = 0; i < Y.size; i++) {
        for (let j = 0; j < X.size; j++) {
          const down = row * Y.stride + i * Y.dilation - Y.padding;
          const across = column * X.stride + j * X.dilation - X.padding;
          const isInside = down >= 0 && down < height && across >= 0 && across < width;
          const value = x[isInside ? start + down * byRow + across * byColumn : 0];
          // The last NaN wins, and otherwise the first of the largest.
          const wins = winner === 255 || value > best[0] || Number.isNaN(value);
          winner = isInside && wins ? i * X.size + j : winner;
          best[0] = isInside ? Math.max(best[0], value) : best[0];
        }
      }
      y[t.global.x] = best[0];
      if (c.SAVES) winners[t.global.x] = winner;
    },
    {
      name: 'maxPool',
      writes: ['y', 'winners'],
      helpers: { placeOf },
      constants: { Y: { ...Y }, X: { ...X }, INNER, SAVES, HELD: accumulatorOf(dtype) as 'f32' },
    },
  ),
);

/** A thread takes a cell of the padded image that is one stride on each side, since the same windows reach over all of it. */
const gatherGradient = memoise((dtype: 'f32', [Y, X]: readonly Axis[], INNER: boolean) =>
  kernel(
    { grad: `${dtype}[]`, winners: 'u8[]', result: `${dtype}[]`, ...SIZES, cellsDown: 'i32', cellsAcross: 'i32' },
    ({ grad, winners, result, height, width, inner, rows, columns, cellsDown, cellsAcross }, t, c) => {
      const { Y, X } = c;
      const { outer, row, column, channel } = c.placeOf(t, c, cellsDown, cellsAcross, inner);
      const depth = c.INNER ? inner : 1;
      const sums = t.array(c.HELD, Y.stride * X.stride);
      for (let up = 0; up < Y.reach; up++) {
        for (let back = 0; back < X.reach; back++) {
          const exists = row >= up && row - up < rows && column >= back && column - back < columns;
          const at = exists ? ((outer * rows + row - up) * columns + column - back) * depth + channel : 0;
          const winner = winners[at];
          const share = grad[at];
          for (let place = 0; place < sums.length; place++) {
            const i = up * Y.stride + Math.trunc(place / X.stride);
            const j = back * X.stride + (place % X.stride);
            const isTap =
              i % Y.dilation === 0 && j % X.dilation === 0 && i < Y.size * Y.dilation && j < X.size * X.dilation;
            if (isTap && exists && winner === Math.trunc(i / Y.dilation) * X.size + Math.trunc(j / X.dilation))
              sums[place] += share;
          }
        }
      }
      for (let place = 0; place < sums.length; place++) {
        const down = row * Y.stride + Math.trunc(place / X.stride) - Y.padding;
        const across = column * X.stride + (place % X.stride) - X.padding;
        if (down >= 0 && down < height && across >= 0 && across < width)
          result[((outer * height + down) * width + across) * depth + channel] = sums[place];
      }
    },
    {
      name: 'maxPoolGradient',
      writes: ['result'],
      helpers: { placeOf },
      constants: { Y: { ...Y }, X: { ...X }, INNER, HELD: accumulatorOf(dtype) as 'f32' },
    },
  ),
);

function geometryOf({ shape }: Tensor, { axis, slidings, paddings }: Pooling) {
  const axes = slidings.map(({ size, stride, dilation }, i): Axis => {
    const reach = Math.ceil((dilation * (size - 1) + 1) / stride);
    return { size, stride, dilation, padding: paddings[i], reach };
  });
  const [height, width, ...rest] = shape.slice(axis);
  return { axes, sizes: { height, width, inner: sizeOf(rest), rows: slidings[0].count, columns: slidings[1].count } };
}

/** Its gradient cannot be differentiated again, so it does not suit nested ones. */
export function suitsMaxPool({ dtype, size, device }: Tensor, { slidings }: Pooling): boolean {
  const isEager = !recording.current && tapes.length < 2;
  const isSmall = slidings.every(
    ({ size, stride, dilation }) => dilation * (size - 1) < MOST.span && stride <= MOST.stride,
  );
  return isEager && isSmall && device.info.parallel && floating(dtype) === dtype && size > 0 && size < 2 ** 31;
}

/** Undefined if the kernel cannot read the image as it lies, or if a large one is better copied, since its reads would not coalesce. */
function stepsOf({ layout, stream }: Tensor, axis: number): Record<keyof typeof STEPS, number> | undefined {
  const { shape, strides, size, extent } = layout;
  const outer = coalesce(shape.slice(0, axis), [strides]);
  const inner = coalesce(shape.slice(axis + 2), [strides.slice(axis + 2)]);
  const [[byBatch = 0, byPlane = 0], [byChannel = 0]] = [outer.lists[0], inner.lists[0]];
  const [byRow, byColumn] = [strides[axis], strides[axis + 1]];
  const coalesces = (byChannel || byColumn || byRow) <= 1 || !isLarge(tuningOf(stream.context), size);
  if (outer.shape.length > 2 || inner.shape.length > 1 || extent >= 2 ** 31 || !coalesces) return undefined;
  return { planes: outer.shape[1] ?? 1, byBatch, byPlane, byRow, byColumn, byChannel };
}

/** What a launch needs besides memory, or null if the image must be copied first. */
function setUp(x: Tensor, pooling: Pooling, saves: boolean) {
  const steps = stepsOf(x, pooling.axis);
  if (steps === undefined) return null;
  const { axes, sizes } = geometryOf(x, pooling);
  const layout = layoutOf(x.dtype, x.shape.toSpliced(pooling.axis, 2, sizes.rows, sizes.columns));
  return { find: findWinners(x.dtype as 'f32', axes, sizes.inner > 1, saves), layout, numbers: { ...sizes, ...steps } };
}

/** Working one out takes longer than a small image's kernel does. */
const setups = new Lru<string, ReturnType<typeof setUp>>(256);

/** Gives the result, and with `saves` the winners too. It leaves its temporaries to a scope. */
export function poolLargest(x: Tensor, pooling: Pooling, saves: boolean): [Tensor, DeviceBuffer] {
  const { stream, dtype } = x;
  let key = `${x.layout.id} ${pooling.axis} ${saves} ${isLarge(tuningOf(stream.context), x.size)}`;
  for (const [i, { count, size, stride, dilation }] of pooling.slidings.entries())
    key += ` ${count} ${size} ${stride} ${dilation} ${pooling.paddings[i]}`;
  const setup = getOrInsert(setups, key, () => setUp(x, pooling, saves));
  if (setup === null) return poolLargest(x.copy(), pooling, saves);
  const { find, layout, numbers } = setup;
  const y = new Tensor(stream, stream.empty(dtype, layout.size).storage, 0, layout);
  const winners = stream.empty('u8', saves ? y.size : 0);
  stream.launch(find, { threads: y.size }, { x: x.contiguous ? x : x.span(), y, winners, ...numbers });
  return [y, winners];
}

export const maxPool = customOp({
  name: 'maxPool2d',
  forward(x: Tensor, pooling: Pooling): [Tensor, Tensor] {
    const [y, winners] = poolLargest(x, pooling, true);
    return [y, winners.asTensor()];
  },
  gradient(grad, { inputs: [x, pooling], saved: [winners] }) {
    const { stream, dtype } = grad;
    const { axes, sizes } = geometryOf(x, pooling);
    const { height, width, inner } = sizes;
    const [cellsDown, cellsAcross] = [height, width].map((length, i) =>
      Math.ceil((length + axes[i].padding) / axes[i].stride),
    );
    const result = stream.empty(dtype, x.size).asTensor(x.shape);
    const threads = (x.size / (height * width)) * cellsDown * cellsAcross;
    const args = { grad, winners, result, ...sizes, cellsDown, cellsAcross };
    stream.launch(gatherGradient(dtype as 'f32', axes, inner > 1), { threads }, args);
    return [result];
  },
});
