// Integers of a few bits that are packed into bytes, and the weights that are stored so.

import { DTYPES } from '../../../base/dtype.js';
import { PackedMatrix, type Tensor } from '../../../index.js';
import type { Node } from '../../node.js';
import { typeOf } from '../casts.js';
import { asType, axisOf, expectLengths, flag, moveAxis, type Operators, rankOf, wide, without } from '../operands.js';
import { repeated } from '../shapes.js';
import { dequantised } from './linear.js';

/** Splits each byte or word of the last axis into fields of so many bits, from the lowest, and keeps `count` of them. */
function fieldsOf(words: Tensor, bits: number, count: number): Tensor {
  const each = (8 * DTYPES[words.dtype].bytes) / bits;
  if (!Number.isInteger(each)) throw new RangeError(`Fields of ${bits} bits do not fill ${words.dtype}.`);
  const shifts = words.device.arange(each).mul(bits).cast(words.dtype);
  const fields =
    each === 1
      ? words
      : words
          .unsqueeze(-1)
          .shiftRight(shifts)
          .bitwiseAnd(2 ** bits - 1)
          .flatten(-2);
  if (fields.lengths[rankOf(fields) - 1].atLeast(count)) return fields.slice(-1, 0, count);
  throw new RangeError(
    `${words.lengths.at(-1)} elements of ${words.dtype} do not hold ${count} fields of ${bits} bits.`,
  );
}

/** Pads the last axis with zeros to whole groups, and gives the number that each group's digits make, lowest first. */
function numbersOf(digits: Tensor, radix: number, size: number): Tensor {
  const groups = Math.ceil(digits.shape[rankOf(digits) - 1] / size);
  const whole = digits.cast('i64').pad([[0, groups * size - digits.shape[rankOf(digits) - 1]]]);
  return whole
    .reshape([...digits.lengths.slice(0, -1), groups, size])
    .mul(powersOf(digits, radix, size))
    .sum(-1);
}

/** The opposite: each number of the last axis becomes its digits. */
const digitsOf = (numbers: Tensor, radix: number, size: number): Tensor =>
  numbers
    .unsqueeze(-1)
    .div(powersOf(numbers, radix, size), { rounding: 'floor' })
    .mod(radix)
    .flatten(-2);

const powersOf = ({ device }: Tensor, radix: number, count: number): Tensor =>
  device.tensor(BigInt64Array.from({ length: count }, (_, i) => BigInt(radix) ** BigInt(i)));

/** Gives `convert` the tensor with the packed axis last, and how its codes are grouped. */
function packing(node: Node, convert: (x: Tensor, radix: number, size: number, bits: number) => Tensor): Tensor {
  const x = node.tensor(0);
  const [axis, last] = [axisOf(node.int('axis', -1), rankOf(x)), rankOf(x) - 1];
  const [radix, size] = node.hasAttribute('bits')
    ? [2 ** node.int('bits'), 1]
    : [node.int('radix'), node.int('group_size')];
  if (radix < 2 || radix > 256 || size < 1 || radix ** size >= 2 ** 63)
    throw new RangeError(`Groups of ${size} codes in radix ${radix} are out of range.`);
  const bits = (BigInt(radix) ** BigInt(size) - 1n).toString(2).length;
  return moveAxis(convert(moveAxis(x, axis, last), radix, size, bits), last, axis);
}

const pack = (node: Node): Tensor =>
  packing(node, (codes, radix, size, bits) => {
    const dtype = typeOf(node, 'output_type', 'u8');
    return numbersOf(digitsOf(numbersOf(codes, radix, size), 2, bits), 2, 8 * DTYPES[dtype].bytes).cast(dtype);
  });

const unpack = (node: Node): Tensor =>
  packing(node, (words, radix, size, bits) => {
    const count = node.number(1);
    const groups = numbersOf(fieldsOf(words, 1, Math.ceil(count / size) * bits), 2, bits);
    return digitsOf(groups, radix, size).slice(-1, 0, count).cast('u8');
  });

/** MatMulNBits's codes as [outputs, inputs], and its scales and zero points as [outputs, blocks]. */
function blockWeightsOf(node: Node): { codes: Tensor; scales: Tensor; zeros: Tensor } {
  const [inner, columns, block] = ['K', 'N', 'block_size'].map((name) => node.int(name));
  const [bits, blocks] = [node.int('bits', 4), Math.ceil(inner / block)];
  const rowsOf = (input: number): Tensor => node.tensor(input).reshape([columns, -1]);
  const given = node.has(3) && (node.dtype(3) === 'u8' ? fieldsOf(rowsOf(3), bits, blocks) : rowsOf(3));
  const zeros = given || node.device.full([columns, blocks], 2 ** (bits - 1), 'u8');
  return {
    codes: fieldsOf(rowsOf(1), bits, inner),
    scales: expectLengths(rowsOf(2), 'scales', [columns, blocks]),
    zeros: expectLengths(zeros, 'zero_points', [columns, blocks]),
  };
}

/** Constant weights stay packed, unless g_idx has shuffled their blocks. */
function matMulNBits(node: Node): Tensor {
  const [x, bias, group] = [node.tensor(0), node.optional(5), node.int('block_size')];
  if (!node.has(4) && [1, 2, 3].every((input) => !node.has(input) || node.isConstant(input))) {
    const bits = node.int('bits', 4) > 4 ? 8 : 4;
    const pack = (): PackedMatrix => PackedMatrix.from({ ...blockWeightsOf(node), bits, group });
    return node.once('packed', [1, 2, 3], pack).multiply(x, { bias });
  }
  const weights = node.once('weights', [1, 2, 3, 4], () => {
    const { codes, scales, zeros } = blockWeightsOf(node);
    const blocks = node.optional(4) ?? node.device.arange(codes.shape[1]).div(group, { rounding: 'floor' });
    const each = (part: Tensor): Tensor => part.take(blocks.slice(0, 0, codes.shape[1]), 1);
    return asType(dequantised(codes, each(scales), each(zeros)), x.dtype);
  });
  return x.matmul(weights.transpose(), { precision: node.precision, bias });
}

/** The values of bitsandbytes's two 4-bit types, by their codes. */
const FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4];
const NF4 = [
  -1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
  -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
  0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
];

function matMulBnb4(node: Node): Tensor {
  const [inner, columns, block] = ['K', 'N', 'block_size'].map((name) => node.int(name));
  const weights = node.once('weights', [1, 2], () => {
    const values = node.device.tensor(node.int('quant_type') === 1 ? NF4 : [...FP4, ...FP4.map((value) => -value)]);
    // The first code of a byte is in its high bits.
    const codes = fieldsOf(node.tensor(1).reshape([-1, 1]), 4, 2)
      .flip(1)
      .flatten()
      .slice(0, 0, inner * columns);
    const scales = repeated(node.tensor(2), 0, block).slice(0, 0, inner * columns);
    return values.gather(codes).mul(scales).cast(node.dtype(2)).reshape([columns, inner]);
  });
  return node.tensor(0).matmul(flag(node, 'transB', 1) ? weights.transpose() : weights, { precision: node.precision });
}

/** Only the slices that are chosen are unpacked. Bytes hold several codes, while 4-bit types were widened at load. */
function gatherBlockQuantized(node: Node): Tensor {
  const [data, indices, scales] = [0, 1, 2].map((input) => node.tensor(input));
  const [axis, blocked] = [node.int('gather_axis', 0), node.int('quantize_axis', 1)].map((one) =>
    axisOf(one, rankOf(data)),
  );
  const isPacked = data.dtype === 'u8' && node.packedBits(0) === undefined;
  const bits = isPacked ? node.int('bits', 4) : 8;
  const length = data.shape[blocked] * (8 / bits);
  const block = node.int('block_size', 128) || length;
  const picked = (x: Tensor, count: number): Tensor =>
    bits < 8 ? fieldsOf(x.take(indices, axis), bits, count) : x.take(indices, axis);
  const blocks = node.device.arange(length).div(block, { rounding: 'floor' });
  const each = (x: Tensor, isCoded: boolean): Tensor => {
    if (axis === blocked) return x.take(blocks.take(indices), axis);
    const slices = isCoded ? picked(x, scales.shape[blocked]) : x.take(indices, axis);
    return slices.take(blocks, blocked < axis ? blocked : blocked + rankOf(indices) - 1);
  };
  const zero = node.has(3) ? each(node.tensor(3), true) : node.device.full([], isPacked ? 2 ** (bits - 1) : 0);
  const whole = scales.broadcastTo(data.shape.with(blocked, scales.shape[blocked]));
  return asType(dequantised(picked(data, length), wide(each(whole, false)), zero), scales.dtype);
}

export const PACKED: Operators = {
  Pack: pack,
  Unpack: unpack,
  'com.microsoft.GatherBlockQuantized': gatherBlockQuantized,
  'com.microsoft.MatMulBnb4': matMulBnb4,
  'com.microsoft.MatMulNBits': without(['weight_prepacked'], matMulNBits),
};
