// Pads odd lengths under `compile`. Tensor cores and wide loads need rows that start at multiples of 16 bytes, so a large
// matmul pads its operands with zeros and gives a slice of a wider result. Work on that slice is then done over the whole
// width, with the padding masked.

import { DTYPES } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import { isCheck } from '../fusion/operators.js';
import { coalesce, compose } from '../strides.js';
import {
  cast,
  constant,
  indexAlong,
  length,
  map,
  type Node,
  neutralOf,
  type Reduction,
  reduce,
  reshape,
  type Value,
} from '../value.js';

/** The most elementwise ops to look back through for a padded result. */
const DEEPEST = 48;

/** Long rows also start on a cache line. */
export function paddedLength(count: number): number {
  const multiple = count < 1024 ? 8 : 64;
  return count % 8 === 0 ? count : Math.ceil(count / multiple) * multiple;
}

interface Widened {
  readonly value: Value;
  /** Whether any of it comes from padded memory. */
  readonly reads: boolean;
}

const widenedNodes = new WeakMap<Node, Widened | undefined>();

/** The same ops over the padded length, where the node's last axis is the odd one. */
function widenNode(node: Node, depth: number): Widened | undefined {
  if (node.kind !== 'map' || isCheck(node.operator) || depth === 0) return undefined;
  if (widenedNodes.has(node)) return widenedNodes.get(node);
  const operands = node.operands.map((operand) => widen(operand, depth - 1));
  const widened = operands.every((operand) => operand !== undefined)
    ? {
        value: map(node.operator, node.dtype, ...operands.map(({ value }) => value)),
        reads: operands.some(({ reads }) => reads),
      }
    : undefined;
  widenedNodes.set(node, widened);
  return widened;
}

/** The value with its last axis padded by arbitrary elements, if that needs no copy. */
function widen(value: Value, depth: number): Widened | undefined {
  const { node, strides, offset } = value;
  const count = value.shape[value.shape.length - 1];
  const width = paddedLength(count);
  const shape = value.shape.with(-1, width);
  if (strides.at(-1) === 0 || node.kind === 'position') return { value: { ...value, shape }, reads: false };
  const stored = node.shape.at(-1) ?? 1;
  const takesRows = strides.at(-1) === 1 && [...strides.slice(0, -1), offset].every((step) => step % stored === 0);
  if (!takesRows) return undefined;
  if (stored === width && node.kind !== 'input') return { value: { ...value, shape }, reads: true };
  const whole = stored === count ? widenNode(node, depth) : undefined;
  const scaled = (step: number): number => (step / count) * width;
  return (
    whole && {
      value: { node: whole.value.node, shape, strides: strides.map(scaled).with(-1, 1), offset: scaled(offset) },
      reads: whole.reads,
    }
  );
}

/** The value with its last axis padded by `fill`, if it comes from a padded result and so needs no copy for that. */
export function filledOut(value: Value, fill: number | bigint): Value | undefined {
  const count = value.shape.at(-1) ?? 0;
  if (count % 8 === 0 || count < 8 || sizeOf(value.shape) === 0) return undefined;
  const { dtype } = value.node;
  // The matmuls and the sums that use one array in different shapes and types all come to share one padded node.
  const source = fill === 0 ? beforeCopy(value) : undefined;
  const shared = source && DTYPES[source.node.dtype].bytes <= DTYPES[dtype].bytes ? filledOut(source, 0) : undefined;
  if (shared) return cast(shared, dtype);
  const rows = coalesce(value.shape.slice(0, -1), [value.strides]);
  const strides = [...rows.lists[0], ...value.strides.slice(-1)];
  const widened = widen({ ...value, shape: [...rows.shape, count], strides }, DEEPEST);
  if (!widened?.reads) return undefined;
  const { shape } = widened.value;
  const inside = map('lt', 'bool', indexAlong(shape, shape.length - 1, 'i32'), length(count, 'i32'));
  const filled = map('where', dtype, inside, widened.value, constant(fill, dtype));
  return reshape(filled, value.shape.with(-1, paddedLength(count)));
}

/** As `reduce`, but over the padded length where the last axis is padded. */
export function reducePadded(reduction: Reduction, value: Value, axes: readonly number[]): Value {
  const filled = filledOut(value, neutralOf(reduction, value.node.dtype));
  const shape = value.shape.map((size, axis) => (axes.includes(axis) ? 1 : size));
  return { ...reduce(reduction, filled ?? value, axes), shape };
}

/** The operand of a cast or a copy, as this view of its result shows it. */
export function beforeCopy(value: Value): Value | undefined {
  const { node, shape } = value;
  if (node.kind !== 'map' || node.operator !== 'copy') return undefined;
  const at = compose(shape, value, node.shape, node.operands[0]);
  return at && { node: node.operands[0].node, shape, ...at };
}
