// Cumulative sums along the middle axis of a tensor of shape [outer, length, inner].

import { memoise } from '../../base/containers/memoise.js';
import { accumulatorOf, type DType } from '../../base/dtype.js';
import { kernel } from '../../kernel/kernel.js';
import type { Tensor } from '../tensor.js';

const BLOCK = 256;
/** Lines that are longer than this, and too few to fill a GPU, are cut into pieces of this length. */
const PIECE = 2048;

const byThread = memoise((dtype: DType, SUM: DType) =>
  kernel(
    { x: `${dtype}[]`, y: `${accumulatorOf(dtype)}[]`, length: 'i64', inner: 'i64' },
    ({ x, y, length, inner }, t, { SUM }) => {
      const step = t.index(inner);
      const first = Math.trunc(t.global.x / step) * t.index(length) * step + (t.global.x % step);
      const sum = t.array(SUM as 'f32', 1);
      for (let i = t.index(0); i < t.index(length); i++) {
        sum[0] += x[first + i * step] as number;
        y[first + i * step] = sum[0];
      }
    },
    { name: 'cumsum', constants: { SUM } },
  ),
);

const byBlock = memoise((dtype: DType) =>
  kernel(
    { x: `${dtype}[]`, y: `${accumulatorOf(dtype)}[]`, length: 'i64' },
    ({ x, y, length }, t, { SUM }) => {
      const count = t.index(length);
      const carried = t.shared(SUM as 'f32', 1);
      const mine = t.array(SUM as 'f32', 1);
      if (t.local.x === 0) carried[0] = 0;
      for (let start = t.index(0); start < count; start += t.blockSize.x) {
        const i = start + t.local.x;
        mine[0] = 0;
        if (i < count) mine[0] += x[t.block.x * count + i] as number;
        const sum = t.blockScan(mine[0]) + carried[0];
        if (i < count) y[t.block.x * count + i] = sum;
        t.barrier();
        if (t.local.x === t.blockSize.x - 1) carried[0] = sum;
      }
    },
    { name: 'cumsum', constants: { SUM: accumulatorOf(dtype) }, maxThreads: BLOCK },
  ),
);

/** Pads the middle axis with zeros. */
const padLines = (x: Tensor, ...widths: [before: number, after: number]): Tensor => x.pad([widths, [0, 0]]);

/** x is contiguous, and the sums have at least 32 bits. It leaves its temporaries to a scope. */
export function scan(x: Tensor): Tensor {
  const { stream, dtype } = x;
  const [outer, length, inner] = x.shape;
  const { parallel, processors } = stream.device.info;
  const wide = accumulatorOf(dtype);
  if (parallel && length > 4 * PIECE && outer * (inner > 1 ? inner / BLOCK : 1) < 4 * processors && x.size > 0) {
    const pieces = Math.ceil(length / PIECE);
    const padded = padLines(x, 0, pieces * PIECE - length).reshape([outer * pieces, PIECE, inner]);
    const within = scan(padded).reshape([outer, pieces, PIECE, inner]);
    const before = scan(padLines(within.select(2, -1), 1, -1));
    return within
      .add(before.unsqueeze(2))
      .reshape([outer, pieces * PIECE, inner])
      .slice(1, 0, length)
      .copy();
  }
  const y = stream.empty(wide, x.size).asTensor(x.shape);
  if (parallel && inner === 1 && length > 32)
    stream.launch(byBlock(dtype), { blocks: outer, block: BLOCK }, { x, y, length } as never);
  // One thread's long sum needs more bits than a tree of them does.
  else
    stream.launch(byThread(dtype, !parallel && wide === 'f32' ? 'f64' : wide), { threads: outer * inner }, {
      x,
      y,
      length,
      inner,
    } as never);
  return y;
}
