// A projection with a LoRA adapter: x Wᵀ + (x Aᵀ) Bᵀ. The adapters of joined projections are joined too, so each is one pair of products.

import { memoise } from '../../base/containers/memoise.js';
import { roundUp } from '../../base/numbers.js';
import { customOp, type DType, kernel, PackedMatrix, type Tensor } from '../../index.js';
import type { Adapter, Projection } from '../weights/weights.js';

/** The elements that a thread moves at once. */
const RUN = 8;
/** The terms that a matmul's tile takes at once, and so the multiple at which its rows load fastest. */
const TILE_DEPTH = 64;
/** What copying an element of the operands costs, against an element of the result of a second matmul, which is slow for its size. */
const COPY_COST = 0.75;
/** Likewise for adding the adapter to an element of the weight. */
const MERGE_COST = 1.5;

const joiner = memoise((dtype: DType, LEFT: number, RIGHT: number, WIDTH: number) =>
  kernel(
    { left: `${dtype as 'f32'}[]`, right: `${dtype as 'f32'}[]`, out: `${dtype as 'f32'}[]` },
    ({ left, right, out }, t, { LEFT, RIGHT, WIDTH, RUN }) => {
      const row = t.index(Math.trunc(t.global.x / (WIDTH / RUN)));
      const column = (t.global.x - row * (WIDTH / RUN)) * RUN;
      const at = row * WIDTH + column;
      if (column < LEFT) t.store(out, at, t.load(left, row * LEFT + column, RUN));
      else if (column < LEFT + RIGHT) t.store(out, at, t.load(right, row * RIGHT + column - LEFT, RUN));
      else t.store(out, at, t.array('f32', RUN));
    },
    { name: 'joinColumns', writes: ['out'], constants: { LEFT, RIGHT, WIDTH, RUN } },
  ),
);

/** The columns of `left`, then those of `right`, and then zeros up to `width`. */
function sideBySide(left: Tensor, right: Tensor, width: number): Tensor {
  const { stream, dtype, shape } = left;
  const out = stream.empty(dtype, shape[0] * width).asTensor([shape[0], width]);
  const args = { left: left.contiguous ? left : left.copy(), right: right.contiguous ? right : right.copy(), out };
  stream.launch(joiner(dtype, shape[1], right.shape[1], width), { threads: out.size / RUN }, args as never);
  return out;
}

/**
 * The depth of one matmul that gives x W + u B as [x | u] [W; B], or undefined if two are faster. Two write the second's result and
 * read it again, and one copies x and W instead, which is faster unless the result is narrower than x.
 */
function joinedDepth(x: Tensor, rank: number, outputs: number): number | undefined {
  const [rows, depth] = x.shape;
  const suits = x.device.info.parallel && x.dtype !== 'f32' && [depth, rank, outputs].every((size) => size % RUN === 0);
  const pays = rows * outputs > COPY_COST * (rows + outputs) * depth;
  return suits && pays ? roundUp(depth + rank, TILE_DEPTH) : undefined;
}

type Operands = [x: Tensor, weight: Tensor, bias: Tensor | undefined, a: Tensor, b: Tensor];

const product = customOp<Operands>({
  name: 'an adapted projection',
  forward(x, weight, bias, a, b) {
    const u = x.matmul(a.transpose());
    const depth = joinedDepth(x, a.shape[0], weight.shape[0]);
    if (depth === undefined) return [x.matmul(weight.transpose(), { bias }).add(u.matmul(b.transpose())), u];
    return [sideBySide(x, u, depth).matmul(sideBySide(weight, b, depth).transpose(), { bias }), u];
  },
  gradient(grad, { inputs: [x, weight, , a, b], saved: [u], needed }) {
    const du = grad.matmul(b);
    // With many rows it is cheaper to add the adapter to the weight. That rounds the gradient as much as its own dtype does. In the
    // forward pass it would hide every update that is smaller than a weight's last place.
    const forX = (): Tensor =>
      x.shape[0] > MERGE_COST * weight.shape[0]
        ? grad.matmul(weight.add(b.matmul(a)))
        : grad.matmul(weight).add(du.matmul(a));
    return [
      forX,
      () => grad.transpose().matmul(x),
      () => grad,
      // The library is faster with the rank as the result's columns.
      () => x.transpose().matmul(du).transpose(),
      () => grad.transpose().matmul(u),
    ].map((find, i) => (needed[i] ? find() : undefined));
  },
});

/** `x` is [tokens, inputs], in the weight's dtype. The result has a column for each row of the weight. */
export function adapted(x: Tensor, { weight, bias }: Projection, { a, b, scales }: Adapter): Tensor {
  const { dtype } = weight;
  const blocks = b.unsqueeze(1).mul(scales.unsqueeze(2)).reshape([b.shape[0], -1]);
  const [down, up] = [a, blocks].map((factor) => (factor.dtype === dtype ? factor : factor.cast(dtype)));
  if (weight instanceof PackedMatrix)
    return weight.multiply(x, { bias }).add(x.matmul(down.transpose()).matmul(up.transpose()));
  return product(x, weight, bias, down, up);
}
