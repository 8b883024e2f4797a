// Matmuls and convolutions of 8-bit integers. Their differences from the zero points fit in tf32, so tensor cores multiply them exactly.

import { sizeOf } from '../../../base/shape.js';
import type { Tensor } from '../../../index.js';
import type { Node } from '../../node.js';
import { multiplyPatches, patchesOf, slidingsOfWeight } from '../images/convolution.js';
import { transposed } from '../matmul.js';
import { along, asType, axesFrom, flag, type Operators, rankOf, wide } from '../operands.js';
import { centred, quantiseDynamically, quantised, spread } from './linear.js';

/** So many products of up to 255 × 255 add up to less than 2²⁴, which f32 holds exactly. */
const MOST_EXACT_TERMS = 256;

/** For a result that is scaled as a float, whose rounding is as large as that of the sums. */
const product = (a: Tensor, b: Tensor): Tensor => a.matmul(b, { precision: 'tf32' });

/** Runs of the inner axis become a batch of matmuls, whose exact results are added as i32. */
function exactProduct(a: Tensor, b: Tensor): Tensor {
  if (rankOf(a) === 1) return exactProduct(a.unsqueeze(0), b).squeeze(rankOf(b) === 1 ? -1 : -2);
  if (rankOf(b) === 1) return exactProduct(a, b.unsqueeze(1)).squeeze(-1);
  const inner = a.lengths[rankOf(a) - 1];
  if (inner.most <= MOST_EXACT_TERMS) return product(a, b).cast('i32');
  if (rankOf(a) > 2 && rankOf(b) === 2)
    return exactProduct(a.flatten(0, -2), b).reshape([...a.lengths.slice(0, -1), b.lengths[1]]);
  const runs = Math.ceil(Number(inner) / MOST_EXACT_TERMS);
  const run = 4 * Math.ceil(Number(inner) / runs / 4);
  const missing = runs * run - Number(inner);
  const [left, right] =
    missing > 0
      ? [
          a.pad([[0, missing]]),
          b.pad([
            [0, missing],
            [0, 0],
          ]),
        ]
      : [a, b];
  const rows = left.reshape([...a.lengths.slice(0, -1), runs, run]).transpose(-3, -2);
  const columns = right.reshape([...b.lengths.slice(0, -2), runs, run, b.lengths[rankOf(b) - 1]]);
  return product(rows, columns).cast('i32').sum(-3);
}

/** A vector has an element for each row of the first operand, or for each column of the second. */
function perRow(node: Node, input: number): Tensor | undefined {
  const given = node.optional(input);
  return given && rankOf(given) === 1 ? (given.lengths[0].equals(1) ? given.reshape([]) : given.unsqueeze(1)) : given;
}

const perColumn = (node: Node, input: number): Tensor | undefined => {
  const given = node.optional(input);
  return given && rankOf(given) === 1 ? spread(given, given, 0) : given;
};

const leftOf = (node: Node, input: number, zero: number): Tensor => centred(node.tensor(input), perRow(node, zero));

const rightOf = (node: Node, input: number, zero: number): Tensor =>
  node.once('centred', [input, zero], () => centred(node.tensor(input), perColumn(node, zero)));

const scalesOf = (node: Node, left: number, right: number): Tensor =>
  wide(perRow(node, left) as Tensor).mul(perColumn(node, right) as Tensor);

const withBias = (y: Tensor, bias: Tensor | undefined): Tensor => (bias ? y.add(bias) : y);

/** A library's convolution may transform its operands, which would round them, so this one is a matmul of patches. */
function convolve(node: Node, inputs: readonly number[], multiply: typeof product): Tensor {
  const [input, inputZero, weights, weightZero] = inputs;
  const x = centred(node.tensor(input), node.optional(inputZero)?.reshape([]));
  const weight = node.once('centred', [weights, weightZero], () => {
    const [given, zero] = [node.tensor(weights), node.optional(weightZero)];
    return centred(given, zero && spread(zero, given, 0));
  });
  const patches = patchesOf(x, slidingsOfWeight(node, x, weight));
  const [outputs, inputsOfGroup, ...window] = weight.shape;
  const isDepthwise = inputsOfGroup === 1 && x.lengths[1].equals(outputs) && node.int('group', 1) === outputs;
  if (!isDepthwise || sizeOf(window) > MOST_EXACT_TERMS) return multiplyPatches(node, patches, weight, multiply);
  // This sum fuses with the gather, so no patches are stored.
  return patches.mul(weight.reshape([outputs, ...window, ...window.map(() => 1)])).sum(axesFrom(2, rankOf(x)));
}

function qLinearConv(node: Node): Tensor {
  const sums = convolve(node, [0, 2, 3, 5], product);
  const scale = node
    .tensor(1)
    .reshape([])
    .mul(spread(node.tensor(4), sums, 1))
    .div(node.tensor(6).reshape([]));
  const biased = node.has(8) ? sums.add(along(node.tensor(8), 1, rankOf(sums))) : sums;
  return quantised(node, biased.mul(scale), node.tensor(7).reshape([]));
}

function qLinearMatMul(node: Node): Tensor {
  const [a, b] = [leftOf(node, 0, 2), rightOf(node, 3, 5)];
  const scale = scalesOf(node, 1, 4).div(perRow(node, 6) as Tensor);
  return quantised(node, product(a, b).mul(scale), perRow(node, 7));
}

function qGemm(node: Node): Tensor {
  const [a] = transposed(node, leftOf(node, 0, 2), node.tensor(3));
  const b = node.once('centred', [3, 5], () =>
    centred(flag(node, 'transB') ? node.tensor(3).transpose() : node.tensor(3), perColumn(node, 5)),
  );
  const [sums, scale] = [withBias(product(a, b), node.optional(6)), scalesOf(node, 1, 4).mul(node.float('alpha', 1))];
  if (!node.has(7)) return sums.mul(scale);
  return quantised(node, sums.mul(scale.div(node.tensor(7))), node.optional(8), node.dtype(node.has(8) ? 8 : 0));
}

export const QUANTISED_PRODUCTS: Operators = {
  ConvInteger: (node) => asType(convolve(node, [0, 2, 1, 3], exactProduct), 'i32'),
  MatMulInteger: (node) => exactProduct(leftOf(node, 0, 2), rightOf(node, 1, 3)),
  QLinearConv: qLinearConv,
  QLinearMatMul: qLinearMatMul,
  'com.microsoft.QGemm': qGemm,
  'com.microsoft.MatMulIntegerToFloat'(node) {
    const y = product(leftOf(node, 0, 4), rightOf(node, 1, 5)).mul(scalesOf(node, 2, 3));
    return asType(withBias(y, node.optional(6)), node.dtype(2));
  },
  'com.microsoft.DynamicQuantizeMatMul'(node) {
    const [a, scale, zero] = quantiseDynamically(node, node.tensor(0));
    const y = product(centred(a, zero), rightOf(node, 1, 3)).mul(scale.mul(perColumn(node, 2) as Tensor));
    return withBias(y, node.optional(4));
  },
};
