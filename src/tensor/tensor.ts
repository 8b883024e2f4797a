// The tensor: a handle on an array with a shape. Its ops only enqueue; reading is the one thing that waits.

import { checkDType, type DType, type HostArray } from '../base/dtype.js';
import { checkSuitsF32 } from '../base/elements.js';
import { describe } from '../base/errors.js';
import { asOperand, Length, type Lengths } from '../base/length.js';
import { checkOptions } from '../base/options.js';
import { showShape, sizeOf } from '../base/shape.js';
import { Mode } from '../command/command.js';
import { DeviceArray, type Storage, scope } from '../runtime/api/array.js';
import { DeviceBuffer } from '../runtime/api/buffer.js';
import type { Device } from '../runtime/api/device.js';
import { Stream } from '../runtime/api/stream.js';
import type { Context } from '../runtime/context.js';
import { refuseRead } from '../runtime/graph/recording.js';
import type { ReadOptions } from '../runtime/memory/transfer.js';
import type { Use } from '../runtime/order/stream-state.js';
import { isBroadcast, memoryLength } from './autograd/regions.js';
import { reads, recordOp, tapes, withoutTapes } from './autograd/tape.js';
import { assign, dispatch, dispatched, streamFor } from './dispatch.js';
import { markHiddenCopy, refuseHiddenCopy } from './hidden-copy.js';
import { type Layout, layoutOf } from './layout.js';
import { type Gradient, type Operand, PASS_ON, type Primitive } from './primitive.js';
import { CASTS, ELEMENTWISE, WHERE } from './primitives/elementwise.js';
import {
  broadcastStrides,
  broadcastsTo,
  checkAxisOrScalar,
  checkShape,
  compose,
  dense,
  type Shape,
} from './strides.js';

let identities = 0;

/** @internal How an op is applied to tensors whose lengths vary. ranges/rules.ts sets it. */
export const paddedOps = {} as { apply(usual: Stream, primitive: Primitive, operands: readonly Operand[]): Tensor };

const isSymbolic = (operand: Operand): boolean => operand instanceof Length || (operand as Tensor)?.varies === true;

/** @internal */
export function applyOn(usual: Stream, primitive: Primitive, operands: readonly Operand[]): Tensor {
  if (operands.some(isSymbolic)) {
    return scope(() => {
      const given = operands.map(asOperand);
      return given.some(isSymbolic) ? paddedOps.apply(usual, primitive, given) : applyOn(usual, primitive, given);
    });
  }
  const stream = streamFor(primitive.name, operands, usual);
  const storage = dispatch(primitive, operands, stream);
  const result = new Tensor(stream, storage, 0, dispatched.layout);
  if (tapes.length > 0) recordOp(primitive.name, primitive.gradient, operands, result);
  return result;
}

export class Tensor extends DeviceArray {
  /** @internal */
  readonly layout: Layout;
  /** @internal The id by which gradients know this tensor. */
  readonly identity: number;
  /** @internal Zero, unless it is a detached tensor or a view of one. Only tensors that agree in this share a gradient. */
  readonly detachment: number;
  /** True for what `detach` gives: it is no parameter to `valueAndGrad` or to an optimiser. */
  get detached(): boolean {
    return this.identity < 0;
  }

  /** @internal Whether a gradient that is being found may flow through it. */
  get isTracked(): boolean {
    return tapes.some((tape) => tape.reaches(this.storage, this));
  }

  /** @internal */
  constructor(
    stream: Stream,
    storage: Storage,
    offset: number,
    layout: Layout,
    identity: number = ++identities,
    detachment = 0,
  ) {
    super(stream, storage, layout.dtype, offset);
    this.layout = layout;
    this.identity = identity;
    this.detachment = detachment;
  }

  get shape(): Shape {
    return this.layout.shape;
  }

  /** The shape as symbolic lengths. In a compiled function, using these lets one trace serve a range of shapes. */
  get lengths(): readonly Length[] {
    return this.shape.map(Length.of);
  }

  /** @internal Whether a length differs between the calls that the current trace serves. */
  get varies(): boolean {
    return false;
  }

  /** @internal The elements together with their padding, if its lengths vary. */
  get padded(): Tensor {
    return this;
  }

  /** The number of elements. */
  get size(): number {
    return this.layout.size;
  }

  /** @internal */
  get extent(): number {
    return this.layout.extent;
  }

  /** Whether the elements lie in row-major order with no gaps, as a kernel needs them. */
  get contiguous(): boolean {
    return this.layout.contiguous;
  }

  /** The elements in row-major order, as they are at this call. */
  read(options?: ReadOptions): Promise<HostArray> {
    refuseRead();
    if (this.contiguous) return this.stream.download(this, options);
    return this.copy().useOnce((copy) => copy.read(options));
  }

  /** The value of a tensor with one element. */
  item(options?: ReadOptions): Promise<number> {
    if (this.size !== 1) {
      throw new RangeError(`item() needs one element, but the shape is ${showShape(this.shape)}. Use read().`);
    }
    return this.read(options).then(([value]) => {
      if (typeof value === 'number' || Number.isSafeInteger(Number(value))) return Number(value);
      throw new RangeError(`item(): ${value} is too large for a number. Use read().`);
    });
  }

  /** Writes in place. The value is broadcast and cast to fit, and its gradient flows through. */
  assign(value: Operand | Length): this {
    assign(this, asOperand(value));
    return this;
  }

  /** The same memory, with its ops on another stream. */
  on(stream: Stream): Tensor {
    if (!(stream instanceof Stream)) throw new TypeError(`on takes a stream, not ${describe(stream)}.`);
    return this.viewAs('on', this.layout, (grad) => grad, stream);
  }

  /** On another stream, of any device: a view on the same device, and otherwise a copy. A gradient comes back the same way. */
  to(where: Device | Stream): Tensor {
    const stream = where instanceof Stream ? where : where?.main;
    if (!(stream instanceof Stream))
      throw new TypeError(`to takes a device or a stream, not ${describe(where)}. For a type, use cast.`);
    if (stream.context === this.stream.context) return this.on(stream);
    const moved = withoutTapes(() =>
      scope(() => {
        const target = stream.empty(this.dtype, this.size).asTensor(this.shape);
        stream.copy(target, this.contiguous ? this : this.copy());
        return target;
      }),
    );
    recordOp('to', (grad) => grad.to(this.stream), [this], moved);
    return moved;
  }

  /** A view where the strides allow one, else a copy that cannot be written to. One length may be -1. */
  reshape(shape: Lengths): Tensor {
    const free = Array.isArray(shape) ? shape.indexOf(-1) : -1;
    const known = checkShape(free < 0 ? shape : shape.with(free, 1));
    const target = free < 0 ? known : known.with(free, this.size / sizeOf(known));
    if (sizeOf(target) !== this.size || !target.every(Number.isInteger)) {
      throw new RangeError(
        `reshape: the ${this.size} elements of ${showShape(this.shape)} do not make ${showShape(free < 0 ? target : known.with(free, -1))}.`,
      );
    }
    const { layout } = this;
    const view = layout.contiguous
      ? dense(target)
      : compose(target, dense(target), layout.shape, { strides: layout.strides, offset: 0 });
    if (view === undefined) {
      return markHiddenCopy(this.copy(), this, 'a reshape of a strided view').useOnce((copy) => copy.reshape(target));
    }
    return this.viewAs('reshape', layoutOf(this.dtype, target, view.strides, layout.weak), (grad) =>
      grad.reshape(layout.shape),
    );
  }

  /** A view with two axes swapped: by default the last two. */
  transpose(first = -2, second = -1): Tensor {
    const { shape, strides, weak } = this.layout;
    const [i, j] = [first, second].map((axis) => checkAxisOrScalar(axis, shape, 'transpose'));
    const swap = (values: Shape): Shape => values.map((_, axis) => values[axis === i ? j : axis === j ? i : axis]);
    return this.viewAs('transpose', layoutOf(this.dtype, swap(shape), swap(strides), weak), (grad) =>
      grad.transpose(i, j),
    );
  }

  /** A view that repeats along new axes and those of length one. */
  broadcastTo(shape: Lengths): Tensor {
    const target = checkShape(shape);
    if (!broadcastsTo(this.shape, target)) {
      throw new RangeError(`broadcastTo: ${showShape(this.shape)} does not broadcast to ${showShape(target)}.`);
    }
    const { strides, weak } = this.layout;
    return this.viewAs(
      'broadcastTo',
      layoutOf(this.dtype, target, broadcastStrides(this.shape, strides, target), weak),
      (grad) => grad,
    );
  }

  /** The same memory, as a constant: no gradient flows through it, and none is found for it. */
  detach(): Tensor {
    this.check(this.stream.context, 'The operand of detach');
    return new Tensor(this.stream, this.storage, this.offset, this.layout, -++identities, identities);
  }

  /** A contiguous copy. */
  copy(): Tensor {
    return this.cast(this.layout.weak ? 'f32' : this.dtype);
  }

  /** A contiguous copy of another type. Floats become integers by truncation. */
  cast(dtype: DType): Tensor {
    return this.apply(CASTS[checkDType(dtype)]);
  }

  /** Real division, unless `rounding` asks for a whole quotient, which is exact for integers and keeps their type. */
  div(other: Operand | Length, options?: { rounding?: 'floor' | 'trunc' }): Tensor {
    if (options !== undefined) checkOptions(options, ['rounding'], 'div');
    const rounding = options?.rounding;
    if (rounding === undefined) return this.apply(ELEMENTWISE.div, other);
    if (rounding !== 'floor' && rounding !== 'trunc')
      throw new RangeError(`div: rounding is 'floor' or 'trunc', not ${describe(rounding)}.`);
    return this.apply(rounding === 'floor' ? ELEMENTWISE.floorDiv : ELEMENTWISE.quotient, other);
  }

  /** Where this bool tensor is true, `a`; elsewhere `b`. */
  where(a: Operand | Length, b: Operand | Length): Tensor {
    if (typeof a !== 'object' && typeof b !== 'object') {
      for (const choice of [a, b])
        checkSuitsF32(choice, 'where: a choice', 'Make one a tensor of the dtype that you want.');
    }
    return this.apply(WHERE, a, b);
  }

  /** @internal */
  apply(primitive: Primitive, ...others: (Operand | Length)[]): Tensor {
    return applyOn(this.stream, primitive, [this, ...(others as Operand[])]);
  }

  /** This changes no element, so it works on a hidden copy too. */
  override clearFault(): void {
    new DeviceBuffer(this.stream, this.storage, this.dtype, this.offset, this.extent, this).clearFault();
  }

  /** @internal */
  override use(context: Context, mode: Mode, what: string): Use {
    if (mode & Mode.Write) {
      refuseNumber(this, what);
      refuseHiddenCopy(this.storage, what);
    }
    if (mode & Mode.Read) reads.watch?.(this.storage, this);
    return super.use(context, mode, what);
  }

  /** @internal Throws if it cannot be assigned to. */
  checkWritable(what: string): void {
    refuseNumber(this, what);
    if (isBroadcast(this)) {
      throw new TypeError(`${what} is a broadcast view, whose elements share memory. Use a copy() of it.`);
    }
    refuseHiddenCopy(this.storage, what);
  }

  /** @internal Another handle that is, to gradients, the same tensor. */
  twin(): Tensor {
    return new Tensor(this.stream, this.storage, this.offset, this.layout, this.identity, this.detachment);
  }

  /** @internal A view that the tapes which are already recording follow, and that is a constant to any later one. */
  apart(): Tensor {
    const view = new Tensor(this.stream, this.storage, this.offset, this.layout, ++identities, identities);
    recordOp('on', PASS_ON, [this], view);
    return view;
  }

  /** @internal All of the memory that it lies in, as a vector that no tape knows. */
  wholeMemory(): Tensor {
    return new Tensor(this.stream, this.storage, 0, layoutOf(this.dtype, [memoryLength(this)]));
  }

  /** @internal The memory from its first element to its last, as a vector that no tape knows. */
  span(): Tensor {
    return new Tensor(
      this.stream,
      this.storage,
      this.offset,
      layoutOf(this.dtype, [this.extent]),
      undefined,
      this.detachment,
    );
  }

  [Symbol.toPrimitive](hint: string): string {
    // In a key or a template, a number's placeholder tensor would give different text from the number, so it throws.
    const { weak } = this.padded.layout;
    if (hint === 'string' && !weak) return this.#describe();
    throw new TypeError(
      weak
        ? "Inside compile, a number argument is a scalar tensor, since it changes from call to call. Use ops such as x.mul(n) on it, or do JavaScript's arithmetic outside."
        : "A tensor's value is on the device. Use its ops, such as a.add(b), or await its item().",
    );
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return this.#describe();
  }

  #describe(): string {
    return `Tensor(${this.dtype}${showShape(this.shape)} on ${this.device.name}${this.freed ? ', freed' : ''})`;
  }

  /** @internal The same memory, from `skipped` elements on. */
  viewAs(name: string, layout: Layout, gradient: Gradient, stream: Stream = this.stream, skipped = 0): Tensor {
    this.check(stream.context, `The operand of ${name}`);
    const view = new Tensor(stream, this.storage, this.offset + skipped, layout, undefined, this.detachment);
    if (tapes.length > 0) recordOp(name, gradient, [this], view, false);
    return view;
  }

  /** @internal Uses this temporary once, and frees it. */
  useOnce<T>(use: (tensor: Tensor) => T): T {
    try {
      return use(this);
    } finally {
      this.free();
    }
  }
}

/** @internal Gives tensors the methods of a class, so that each family of ops has a file of its own. */
export function addMethods({ prototype }: { prototype: object }): void {
  const { constructor: _, ...methods } = Object.getOwnPropertyDescriptors(prototype);
  Object.defineProperties(Tensor.prototype, methods);
}

function refuseNumber({ layout }: Tensor, what: string): void {
  if (layout.weak)
    throw new TypeError(`${what} is a number argument of a compiled function, which cannot be written to.`);
}
