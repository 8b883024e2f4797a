// Matrix products and determinants.

import { memoise } from '../../base/containers/memoise.js';
import { type DType, isFloat } from '../../base/dtype.js';
import { productOf } from '../../base/length.js';
import { einsum, kernel, type Tensor } from '../../index.js';
import type { Node } from '../node.js';
import { asType, dense, expectRank, flag, moveAxis, type Operators, rankOf, wide, widely } from './operands.js';

const scaled = (x: Tensor, factor: number): Tensor =>
  factor === 1 ? x : asType((isFloat(x.dtype) ? x : x.cast('f64')).mul(factor), x.dtype);

/** The first two of Gemm's operands, as its attributes transpose them. */
export function transposed(node: Node, a: Tensor, b: Tensor): Tensor[] {
  return [a, b].map((x, i) => (flag(node, i === 0 ? 'transA' : 'transB') && rankOf(x) > 1 ? x.transpose() : x));
}

function gemm(node: Node): Tensor {
  const [a, b] = transposed(node, node.tensor(0), expectRank(node.tensor(1), 'B', 2));
  const [alpha, beta, { precision }] = [node.float('alpha', 1), node.float('beta', 1), node];
  const c = node.has(2) && beta !== 0 ? scaled(node.tensor(2), beta) : undefined;
  if (alpha === 1 && c && rankOf(c) === 1 && c.lengths[0].equals(b.lengths[1]))
    return a.matmul(b, { precision, bias: c });
  const product = scaled(a.matmul(b, { precision }), alpha);
  return c ? product.add(c.broadcastTo(product.lengths)) : product;
}

function fusedMatMul(node: Node): Tensor {
  const [first, second] = node
    .tensors()
    .map((x, i) => (flag(node, i === 0 ? 'transBatchA' : 'transBatchB') ? moveAxis(x, 0, rankOf(x) - 2) : x));
  const [a, b] = transposed(node, first, second);
  return scaled(a.matmul(b, { precision: node.precision }), node.float('alpha', 1));
}

/** With few tokens it reads only the chosen weights. With many, one product by all the groups reads each just once. */
function groupedMatMul(node: Node): Tensor {
  const [x, given, groups] = [0, 1, 2].map((input) => node.tensor(input));
  const weights = flag(node, 'transB') ? given.transpose() : given;
  const [[count, inner, columns], [tokens, chosen]] = [weights.lengths, groups.lengths];
  let product: Tensor;
  if (tokens.mul(chosen).atLeast(count.add(1))) {
    const all = x.matmul(weights, { precision: node.precision }).reshape([count.mul(tokens), columns]);
    product = all.gather(
      node.device.arange(count).gather(groups).mul(tokens).add(node.device.arange(tokens).unsqueeze(1)),
    );
  } else product = wide(x).reshape([tokens, 1, inner, 1]).mul(weights.gather(groups)).sum(2);
  return asType(node.has(3) ? product.add(node.tensor(3).gather(groups)) : product, x.dtype);
}

/** Gaussian elimination with partial pivoting, in place, by a block for each matrix. */
const eliminate = memoise((dtype: DType) =>
  kernel(
    { a: `${dtype as 'f32'}[]`, determinants: `${dtype as 'f32'}[]`, n: 'i32' },
    ({ a, determinants, n }, t) => {
      const first = t.block.x * n * n;
      let product = 1;
      for (let k = 0; k < n; k++) {
        let best = k;
        for (let i = k + 1; i < n; i++)
          if (Math.abs(a[first + i * n + k]) > Math.abs(a[first + best * n + k])) best = i;
        const [pivot, displaced] = [a[first + best * n + k], a[first + k * n + k]];
        product *= best === k ? pivot : -pivot;
        // Each thread has columns of its own, and none writes to column k.
        for (let j = k + 1 + t.local.x; j < n && pivot !== 0; j += t.blockSize.x) {
          const top = a[first + best * n + j];
          a[first + best * n + j] = a[first + k * n + j];
          for (let i = k + 1; i < n; i++)
            a[first + i * n + j] -= ((i === best ? displaced : a[first + i * n + k]) / pivot) * top;
        }
        t.barrier();
      }
      if (t.local.x === 0) determinants[t.block.x] = product;
    },
    { name: 'determinant', writes: ['a', 'determinants'] },
  ),
);

function determinant(x: Tensor): Tensor {
  const [rows, n] = expectRank(x, 'X', 2, Infinity).lengths.slice(-2).map(Number);
  if (rows !== n) throw new RangeError(`Its matrices must be square, but are ${rows} × ${n}.`);
  const determinants = dense(x.device.zeros(x.lengths.slice(0, -2), x.dtype));
  const shape = { blocks: productOf(determinants.lengths), block: 64 };
  x.stream.launch(eliminate(x.dtype), shape, { a: x.copy(), determinants, n });
  return determinants;
}

export const MATMULS: Operators = {
  MatMul: (node) => node.tensor(0).matmul(node.tensor(1), { precision: node.precision }),
  Gemm: gemm,
  Einsum: (node) =>
    asType(einsum(node.string('equation'), ...node.tensors(), { precision: node.precision }), node.dtype(0)),
  GroupedMatMul: groupedMatMul,
  Det: widely(determinant),
  'com.microsoft.FusedMatMul': fusedMatMul,
};
