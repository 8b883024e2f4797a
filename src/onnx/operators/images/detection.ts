// Operators on boxes: suppressing those that overlap, and pooling the regions that they mark.

import { memoise } from '../../../base/containers/memoise.js';
import type { DType } from '../../../base/dtype.js';
import { productOf } from '../../../base/length.js';
import { concat, kernel, type Tensor } from '../../../index.js';
import type { Node } from '../../node.js';
import { asType, choiceOf, dense, expectLengths, expectRank, flag, type Operators, widely } from '../operands.js';
import { placesOfTrue } from '../selecting.js';

const [DROPPED, WAITING, KEPT] = [0, 1, 2];

/**
 * A block takes the boxes of one class, in descending order of score. Each round keeps the first that still waits, and drops
 * those that overlap it. A thread reads and writes the states of its own boxes alone.
 */
const suppress = kernel(
  { boxes: 'f32[]', states: 'i32[]', most: 'i32[]', overlap: 'f32[]', count: 'i32' },
  ({ boxes, states, most, overlap, count }, t, { DROPPED, WAITING, KEPT }) => {
    const first = t.block.x * count;
    let best = -1;
    for (let round = 0; round < count; round++) {
      const [top, left, bottom, right] = t.load(boxes, 4 * (first + Math.max(best, 0)), 4);
      let next = count;
      for (let i = t.i32(t.local.x); i < count; i += t.i32(t.blockSize.x)) {
        if (states[first + i] !== WAITING) continue;
        const box = t.load(boxes, 4 * (first + i), 4);
        const height = Math.min(bottom, box[2]) - Math.max(top, box[0]);
        const width = Math.min(right, box[3]) - Math.max(left, box[1]);
        const union = (bottom - top) * (right - left) + (box[2] - box[0]) * (box[3] - box[1]) - height * width;
        const overlaps = best >= 0 && height > 0 && width > 0 && (height * width) / union > overlap[0];
        if (overlaps) states[first + i] = DROPPED;
        else next = Math.min(next, i);
      }
      best = t.blockMin(round < most[0] ? next : count);
      if (best === count) break;
      if (best % t.blockSize.x === t.local.x) states[first + best] = KEPT;
    }
  },
  { name: 'nonMaxSuppression', writes: ['states'], constants: { DROPPED, WAITING, KEPT } },
);

function nonMaxSuppression(node: Node): Tensor {
  const { device } = node;
  const scores = expectRank(node.tensor(1), 'scores', 3);
  const [batch, classes, count] = scores.lengths;
  const [first, second] = expectLengths(node.tensor(0), 'boxes', [batch, count, 4]).cast('f32').split(2, 2);
  if (productOf(scores.lengths).equals(0) || !node.has(2)) return device.zeros([0, 3], 'i64');
  const corners = flag(node, 'center_point_box')
    ? [first.sub(second.div(2)), first.add(second.div(2))]
    : [first.minimum(second), first.maximum(second)];
  const { values, indices } = scores.sort(2, { descending: true });
  const boxes = concat(corners, 2)
    .unsqueeze(1)
    .broadcastTo([batch, classes, count, 4])
    .takeAlong(indices.unsqueeze(3).broadcastTo([batch, classes, count, 4]), 2);
  const states = node.has(4) ? values.gt(node.tensor(4)).cast('i32') : device.full(scores.lengths, WAITING, 'i32');
  const most = node.tensor(2).minimum(count).maximum(0).cast('i32');
  const overlap = node.optional(3)?.cast('f32') ?? device.zeros([1]);
  scores.stream.launch(suppress, { blocks: batch.mul(classes), block: 256 }, { boxes, states, most, overlap, count });
  const kept = placesOfTrue(node, states.eq(KEPT));
  const [row, label, rank] = [0, 1, 2].map((column) => kept.slice(1, column, column + 1));
  const box = indices.flatten().take(row.mul(classes).add(label).mul(count).add(rank));
  return concat([row, label, box], 1).cast('i64');
}

/** A thread for each bin of each channel of each region. */
const alignRegions = memoise((dtype: DType, ROWS: number, COLUMNS: number, SAMPLES: number, IS_MAX: boolean) =>
  kernel(
    {
      x: `${dtype as 'f32'}[]`,
      regions: `${dtype as 'f32'}[]`,
      images: 'i32[]',
      y: `${dtype as 'f32'}[]`,
      channels: 'i32',
      height: 'i32',
      width: 'i32',
      least: 'f32',
    },
    ({ x, regions, images, y, channels, height, width, least }, t, { ROWS, COLUMNS, SAMPLES, IS_MAX }) => {
      const plane = Math.trunc(t.global.x / (ROWS * COLUMNS));
      const region = Math.trunc(plane / channels);
      const [row, column] = [Math.trunc(t.global.x / COLUMNS) % ROWS, t.global.x % COLUMNS];
      const [left, top, right, bottom] = t.load(regions, 4 * region, 4);
      const binHeight = Math.max(bottom - top, least) / ROWS;
      const binWidth = Math.max(right - left, least) / COLUMNS;
      const rows = SAMPLES > 0 ? SAMPLES : t.i32(Math.ceil(binHeight));
      const columns = SAMPLES > 0 ? SAMPLES : t.i32(Math.ceil(binWidth));
      const isHuge = t.f32(Math.max(rows, 1)) * t.f32(Math.max(columns, 1)) > 2 ** 24;
      t.assert(!isHuge, 'a region needs over 2²⁴ samples for each bin');
      if (isHuge) return;
      const first = (t.index(images[region]) * channels + (plane % channels)) * height * width;
      let total = 0;
      for (let i = 0; i < rows; i++) {
        for (let j = 0; j < columns; j++) {
          const down = top + row * binHeight + ((t.f32(i) + 0.5) * binHeight) / rows;
          const across = left + column * binWidth + ((t.f32(j) + 0.5) * binWidth) / columns;
          let value = 0;
          if (down >= -1 && down <= height && across >= -1 && across <= width) {
            const [v, u] = [Math.min(Math.max(down, 0), height - 1), Math.min(Math.max(across, 0), width - 1)];
            const [above, before] = [t.i32(v), t.i32(u)];
            const [below, after] = [Math.min(above + 1, height - 1), Math.min(before + 1, width - 1)];
            const [dv, du] = [v - above, u - before];
            const a = (1 - dv) * (1 - du) * x[first + above * width + before];
            const b = (1 - dv) * du * x[first + above * width + after];
            const c = dv * (1 - du) * x[first + below * width + before];
            const d = dv * du * x[first + below * width + after];
            value = IS_MAX ? Math.max(a, b, c, d) : a + b + c + d;
          }
          total = i + j === 0 ? value : IS_MAX ? Math.max(total, value) : total + value;
        }
      }
      y[t.global.x] = IS_MAX ? total : total / Math.max(rows * columns, 1);
    },
    { name: 'roiAlign', writes: ['y'], constants: { ROWS, COLUMNS, SAMPLES, IS_MAX } },
  ),
);

function roiAlign(x: Tensor, node: Node): Tensor {
  const [batch, channels, height, width] = expectRank(x, 'X', 4).lengths;
  const [count] = expectRank(node.tensor(2), 'batch_indices', 1).lengths;
  const [rows, columns] = [node.int('output_height', 1), node.int('output_width', 1)];
  const isCentred =
    node.opset >= 16 &&
    choiceOf(node, 'coordinate_transformation_mode', ['half_pixel', 'output_half_pixel']) === 'half_pixel';
  const regions = asType(expectLengths(node.tensor(1), 'rois', [count, 4]), x.dtype)
    .mul(node.float('spatial_scale', 1))
    .sub(isCentred ? 0.5 : 0);
  const y = node.device.zeros([count, channels, rows, columns], x.dtype);
  const images = node.device.arange(batch).gather(node.tensor(2));
  const isMax = choiceOf(node, 'mode', ['avg', 'max']) === 'max';
  x.stream.launch(
    alignRegions(x.dtype, rows, columns, node.int('sampling_ratio', 0), isMax),
    { threads: productOf(y.lengths) },
    { x: dense(x), regions: dense(regions), images, y, channels, height, width, least: isCentred ? -Infinity : 1 },
  );
  return y;
}

export const DETECTION: Operators = { NonMaxSuppression: nonMaxSuppression, RoiAlign: widely(roiAlign) };
