// Conversions between element types.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES, type DType, isDType, isFloat, isFp8, isNarrowFloat } from '../../base/dtype.js';
import { productOf } from '../../base/length.js';
import { kernel, type Tensor } from '../../index.js';
import type { Node, NodeProto, Operator } from '../node.js';
import { dtypeOfCode, typeNameOf } from '../values.js';
import { asType, dense, flag, type Operators, wide } from './operands.js';

const LARGEST_E5M2 = 57_344;
/** Halfway from the largest f8_e4m3 to the value that would follow it. */
const E4M3_OVERFLOW = 464;

/** Refuses, at load, a node whose attribute names a type that Freshet lacks. */
export function typedBy(attribute: string, operator: (node: Node) => ReturnType<Operator>): Operator {
  const check = ({ attributes }: NodeProto): string | undefined => {
    const code = attributes.get(attribute);
    if (typeof code !== 'number' || code === 0 || isDType(typeNameOf(code))) return undefined;
    return `Freshet has no element type for ${typeNameOf(code)}`;
  };
  return Object.assign((node: Node) => operator(node), { check });
}

/** The type that an attribute names, or the fallback where it is missing or zero. */
export const typeOf = (node: Node, attribute: string, fallback: DType): DType =>
  node.int(attribute, 0) === 0 ? fallback : dtypeOfCode(node.int(attribute));

/** Freshet's f8_e4m3 always saturates and its f8_e5m2 never does, while ONNX lets the node choose. */
export function convert(node: Node, x: Tensor, dtype: DType): Tensor {
  if (!isFp8(dtype) || x.dtype === dtype) return asType(x, dtype);
  const [value, saturates] = [wide(x), flag(node, 'saturate', 1)];
  if (dtype === 'f8_e5m2') return (saturates ? value.clamp(-LARGEST_E5M2, LARGEST_E5M2) : value).cast(dtype);
  return (saturates ? value : value.abs().gt(E4M3_OVERFLOW).where(NaN, value)).cast(dtype);
}

const reinterpret = memoise((from: DType, TO: DType) =>
  kernel(
    { x: `${from}[]`, y: `${TO}[]` },
    ({ x, y }, t, { TO }) => {
      y[t.global.x] = t.bitcast(x[t.global.x] as number, TO as 'u32');
    },
    { name: 'bitCast', writes: ['y'], constants: { TO } },
  ),
);

function bitCast(node: Node): Tensor {
  const [x, dtype] = [node.tensor(0), dtypeOfCode(node.int('to'))];
  if (DTYPES[x.dtype].bytes !== DTYPES[dtype].bytes) throw new TypeError(`${x.dtype} and ${dtype} differ in width.`);
  if (x.dtype === dtype || !(isFloat(x.dtype) || isFloat(dtype))) return asType(x, dtype);
  if (isNarrowFloat(x.dtype)) throw new TypeError(`Freshet cannot read the bits of ${x.dtype}.`);
  const y = node.device.zeros(x.lengths, dtype);
  x.stream.launch(reinterpret(x.dtype, dtype), { threads: productOf(x.lengths) }, { x: dense(x), y } as never);
  return y;
}

export const CASTS: Operators = {
  BitCast: typedBy('to', bitCast),
  Cast: typedBy('to', (node) => convert(node, node.tensor(0), dtypeOfCode(node.int('to')))),
  CastLike: (node) => convert(node, node.tensor(0), node.dtype(1)),
};
