// Symbolic values: what primitives are written in, and what the fuser turns into kernels.

import { Lru } from '../base/containers/lru.js';
import { getOrInsert } from '../base/containers/memoise.js';
import { accumulatorOf, DTYPES, type DType, isFloat } from '../base/dtype.js';
import { toStored } from '../base/elements.js';
import { sizeOf } from '../base/shape.js';
import type { Sliced } from '../base/slices.js';
import type { LibraryCall } from '../command/library-calls.js';
import type { Step } from '../runtime/graph/recording.js';
import type { Allocation } from '../runtime/memory/memory.js';
import type { NumberTests } from './compile/number-tests.js';
import { isCheck, type Operator } from './fusion/operators.js';
import type { Weakness } from './layout.js';
import {
  broadcastShapes,
  broadcastStrides,
  denseStrides,
  isDense,
  type Shape,
  type Strided,
  sameNumbers,
} from './strides.js';

export type Reduction = 'sum' | 'prod' | 'max' | 'min';

/** A number that is given at each call. `sensitive` is set once a dtype has depended on whether it is an integer. */
export interface Parameter {
  readonly index: number;
  sensitive: boolean;
  /** The tests of the compiled functions and graphs that it has been passed to. */
  tests?: NumberTests[];
  /** The types that it has been cast to and that cannot hold every number. */
  integerTypes?: Set<DType>;
}

export type Operation =
  /** A `writer` is the command that fills the memory, where the fuser has to order the two. */
  | { readonly kind: 'input'; readonly memory: Allocation; readonly writer?: Node }
  /**
   * A launch or a fill that was recorded among the ops. It has no value. It reads each operand in place of the `replaced`
   * memory of the same index.
   */
  | { readonly kind: 'command'; readonly step: Step; readonly replaced: readonly Allocation[] }
  /** A `length` comes from a shape, so eager kernels take it as an argument and serve any shape. */
  | { readonly kind: 'constant'; readonly value: number | bigint; readonly length: boolean }
  | { readonly kind: 'scalar'; readonly parameter: Parameter }
  /** Each element is its own position. */
  | { readonly kind: 'position' }
  /** A check's `label` says in its fault where it comes from. */
  | { readonly kind: 'map'; readonly operator: Operator; readonly label?: string }
  | { readonly kind: 'reduce'; readonly reduction: Reduction; readonly axes: readonly number[] }
  /** Operands: the table's first row, an index, and the bound on that. Rows are `step` apart, and others read as zero. */
  | { readonly kind: 'gather'; readonly step: number }
  /**
   * Operands: the updates, an index, its bound, and optionally the table to start from, in the node's own shape. `into` finds each
   * update's place in the first row. With 'replace', no two updates may have one place.
   */
  | {
      readonly kind: 'scatter';
      readonly reduction: Exclude<Reduction, 'prod'> | 'replace';
      readonly step: number;
      readonly into: Strided;
    }
  /** Its operands are in memory, laid out as the call says. With `fewRows`, a generated kernel does the call. */
  | { readonly kind: 'library'; readonly call: LibraryCall; readonly fewRows?: boolean };

/** A dense array. Except in a library call or a scatter, its operands all have one shape, which for a map or gather is its own. */
export type Node = Operation & {
  readonly id: number;
  readonly dtype: DType;
  readonly shape: Shape;
  readonly operands: readonly Value[];
  /** The nodes whose newest operand is this one, so that the same work is never described twice. */
  derived: Node[] | undefined;
};

/** A view of a node. */
export interface Value extends Strided {
  readonly node: Node;
  readonly shape: Shape;
  readonly weak?: Weakness;
}

/** New work is compared with only this many of its operand's latest users, so that a trace takes linear time. */
const MOST_COMPARED = 256;
const NO_OPERANDS: readonly Value[] = [];

let count = 0;

/** Gives the label of the checks that are made while it is set. */
export const checkLabel: { current: (() => string) | undefined } = { current: undefined };

export function whole(node: Node): Value {
  const { shape } = node;
  return { node, shape, strides: shape.length === 0 ? shape : denseStrides(shape), offset: 0, weak: undefined };
}

/** Spreading an object is slow in cold code, and these kinds are most of a trace, so they are spelt out. */
function newNode(operation: Operation, dtype: DType, shape: Shape, operands: readonly Value[]): Node {
  const id = count++;
  const derived = undefined;
  const { kind } = operation;
  switch (kind) {
    case 'map':
      return { kind, operator: operation.operator, label: operation.label, id, dtype, shape, operands, derived };
    case 'constant':
      return { kind, value: operation.value, length: operation.length, id, dtype, shape, operands, derived };
    case 'input':
      return { kind, memory: operation.memory, writer: operation.writer, id, dtype, shape, operands, derived };
    case 'reduce':
      return { kind, reduction: operation.reduction, axes: operation.axes, id, dtype, shape, operands, derived };
    default:
      return { ...operation, id, dtype, shape, operands, derived };
  }
}

/** Makes a new node. Unlike `make`, it never reuses an equal one. */
export function fresh(
  operation: Operation,
  dtype: DType,
  shape: Shape,
  operands: readonly Value[] = NO_OPERANDS,
): Value {
  return whole(newNode(operation, dtype, shape, operands));
}

function identify({ node, shape, strides, offset }: Value): string {
  const name =
    node.kind === 'constant'
      ? `${node.dtype}=${Object.is(node.value, -0) ? '-0' : node.value}${node.length ? 'n' : ''}`
      : node.id;
  return `${node.kind === 'position' ? node.dtype : name}|${shape}|${strides}|${offset}`;
}

function isSameLeaf(a: Node, b: Node): boolean {
  if (a.dtype !== b.dtype) return false;
  if (a.kind === 'constant') return b.kind === 'constant' && Object.is(a.value, b.value) && a.length === b.length;
  return a.kind === 'position' && b.kind === 'position';
}

export function isSameValue(a: Value, b: Value): boolean {
  return (
    (a.node === b.node || isSameLeaf(a.node, b.node)) &&
    a.offset === b.offset &&
    sameNumbers(a.shape, b.shape) &&
    sameNumbers(a.strides, b.strides)
  );
}

function hasSettings(node: Node, operation: Operation): boolean {
  if (node.kind === 'reduce' && operation.kind === 'reduce')
    return node.reduction === operation.reduction && sameNumbers(node.axes, operation.axes);
  return Object.entries(operation).every(
    ([key, value]) => JSON.stringify(value) === JSON.stringify(Reflect.get(node, key)),
  );
}

function isSameWork(node: Node, operation: Operation, dtype: DType, shape: Shape, operands: readonly Value[]): boolean {
  if (node.kind !== operation.kind || node.dtype !== dtype || node.operands.length !== operands.length) return false;
  const isMap = node.kind === 'map' && operation.kind === 'map';
  if (isMap && node.operator !== operation.operator) return false;
  for (let i = 0; i < operands.length; i++) if (!isSameValue(operands[i], node.operands[i])) return false;
  return sameNumbers(node.shape, shape) && (isMap || hasSettings(node, operation));
}

/** The nodes that are made from numbers and positions alone. They outlive traces, so they keep no derived nodes. */
const pure = { byKey: new Lru<string, Node>(1024), all: new WeakSet<Node>() };

function makePure(operation: Operation, dtype: DType, shape: Shape, operands: readonly Value[]): Node {
  const key = `${JSON.stringify(operation)} ${dtype} ${shape} ${operands.map(identify).join(' ')}`;
  const node = getOrInsert(pure.byKey, key, () => newNode(operation, dtype, shape, operands));
  pure.all.add(node);
  return node;
}

export function make(operation: Operation, dtype: DType, shape: Shape, operands: readonly Value[]): Value {
  let host: Node | undefined;
  for (let i = 0; i < operands.length; i++) {
    const { node } = operands[i];
    if (node.kind === 'constant' || node.kind === 'position' || (host && host.id > node.id)) continue;
    if (node.derived || !pure.all.has(node)) host = node;
  }
  if (host === undefined) return whole(makePure(operation, dtype, shape, operands));
  const { derived } = host;
  for (let i = derived?.length ?? 0, least = Math.max(0, i - MOST_COMPARED); derived && i-- > least; )
    if (isSameWork(derived[i], operation, dtype, shape, operands)) return whole(derived[i]);
  const node = newNode(operation, dtype, shape, operands);
  if (derived) derived.push(node);
  else host.derived = [node];
  return whole(node);
}

export function constant(value: number | bigint, dtype: DType): Value {
  toStored(dtype, value, 'A number in this op');
  return fresh({ kind: 'constant', value, length: false }, dtype, []);
}

export function length(value: number, dtype: DType): Value {
  return fresh({ kind: 'constant', value, length: true }, dtype, []);
}

/** The index along one axis of a shape. */
export function indexAlong(shape: Shape, axis: number, dtype: DType): Value {
  const { node } = fresh({ kind: 'position' }, dtype, [shape[axis]]);
  return { node, shape, strides: shape.map((size, other) => (other === axis && size > 1 ? 1 : 0)), offset: 0 };
}

export function withAxis(value: Value, at: number): Value {
  return { ...value, shape: value.shape.toSpliced(at, 0, 1), strides: value.strides.toSpliced(at, 0, 0) };
}

export function broadcast(value: Value, shape: Shape): Value {
  const { node, offset, weak } = value;
  return { node, shape, strides: broadcastStrides(value.shape, value.strides, shape), offset, weak };
}

const shapeOf = ({ shape }: Value): Shape => shape;

/** Whether broadcasting the value to this shape would change nothing. */
function isPlainlyOf({ shape, strides }: Value, target: Shape): boolean {
  if (!sameNumbers(shape, target)) return false;
  for (let axis = 0; axis < shape.length; axis++) if (shape[axis] === 1 && strides[axis] !== 0) return false;
  return true;
}

export function map(operator: Operator, dtype: DType, ...operands: Value[]): Value {
  const shape = broadcastShapes(operands.map(shapeOf), operator);
  for (let i = 0; i < operands.length; i++)
    if (!isPlainlyOf(operands[i], shape)) operands[i] = broadcast(operands[i], shape);
  const label = checkLabel.current && isCheck(operator) ? checkLabel.current() : undefined;
  return make({ kind: 'map', operator, label }, dtype, shape, operands);
}

/** The same view of another node, with a type of its own. */
function typed({ shape, strides, offset }: Value, node: Node): Value {
  return { node, shape, strides, offset, weak: undefined };
}

export function cast(value: Value, dtype: DType): Value {
  const { node } = value;
  if (value.weak && node.kind === 'constant') return typed(value, constant(node.value, dtype).node);
  if (value.weak && node.kind === 'scalar') {
    const { parameter } = node;
    if (!isFloat(dtype)) parameter.integerTypes = (parameter.integerTypes ?? new Set<DType>()).add(dtype);
    return typed(value, fresh({ kind: 'scalar', parameter }, dtype, []).node);
  }
  if (node.dtype !== dtype) return map('copy', dtype, value);
  return value.weak ? typed(value, node) : value;
}

/** A number that has met no tensor becomes f32. */
export function strong(value: Value): Value {
  return value.weak ? cast(value, 'f32') : value;
}

/** The same elements in a node of their own. */
export function copy(value: Value): Value {
  return fresh({ kind: 'map', operator: 'copy' }, value.node.dtype, value.shape, [value]);
}

/** Returns the value in a node that can be stored in memory, copying it if it is a constant or an index. */
export function inMemory(value: Value): Value {
  return value.node.kind === 'input' || value.node.operands.length > 0 ? value : copy(value);
}

/** The node that holds exactly this value. */
export function nodeOf(value: Value): Node {
  const { node, shape, strides, offset } = value;
  const isWhole = offset === 0 && (shape === node.shape || sizeOf(shape) === sizeOf(node.shape));
  return isWhole && isDense(shape, strides) ? node : copy(value).node;
}

export function reshape(value: Value, shape: Shape): Value {
  return { node: nodeOf(value), shape, strides: denseStrides(shape), offset: 0, weak: undefined };
}

/** The nodes that these depend on, and themselves, in the order they were made. */
export function* nodesUnder(roots: readonly Node[]): Sliced<Node[]> {
  const found = new Set(roots);
  for (const node of found) {
    for (const operand of node.operands) found.add(operand.node);
    yield;
  }
  return [...found].sort((a, b) => a.id - b.id);
}

/** What a reduction starts from. */
export function neutralOf(reduction: Reduction, dtype: DType): number | bigint {
  const { kind, bytes } = DTYPES[dtype];
  if (reduction === 'sum' || reduction === 'prod') return Number(reduction === 'prod');
  if (kind === 'float') return reduction === 'max' ? -Infinity : Infinity;
  const limit = 1n << BigInt(8 * bytes - (kind === 'int' ? 1 : 0));
  const extreme = reduction === 'min' ? limit - 1n : kind === 'int' ? -limit : 0n;
  return bytes < 8 ? Number(extreme) : extreme;
}

/** Keeps the reduced axes, with length one. */
export function reduce(reduction: Reduction, value: Value, axes: readonly number[]): Value {
  const wide = cast(value, accumulatorOf(value.node.dtype));
  const { dtype } = wide.node;
  const shape = value.shape.map((size, axis) => (axes.includes(axis) ? 1 : size));
  const long = axes.filter((axis) => value.shape[axis] !== 1);
  if (sizeOf(value.shape) === 0) return broadcast(constant(reduction === 'prod' ? 1 : 0, dtype), shape);
  return long.length === 0 ? wide : make({ kind: 'reduce', reduction, axes: long }, dtype, shape, [wide]);
}
