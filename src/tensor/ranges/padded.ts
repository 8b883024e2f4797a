// A tensor whose lengths vary between the calls of one trace. Its memory is laid out for the longest, and the elements
// past its lengths are padding.
//
// Padding may hold anything, NaN included, so each op that mixes elements along an axis masks it first. The gradient of
// padding is always zero. An op with no rule for padding reads `layout`, which pins the lengths.

import { type Count, Length, varies } from '../../base/length.js';
import { type Layout, layoutOf } from '../layout.js';
import type { Shape } from '../strides.js';
import { Tensor } from '../tensor.js';
import { type Range, tracing, unsuited } from './range.js';

class PaddedTensor extends Tensor {
  readonly #whole: Layout;
  readonly #lengths: readonly Length[];

  constructor(whole: Tensor, lengths: readonly Length[], range: Range) {
    super(whole.stream, whole.storage, whole.offset, whole.layout, whole.identity, whole.detachment);
    this.#whole = whole.layout;
    this.#lengths = Object.freeze([...lengths]);
    const get = (): Layout => (range.tracing ? range.pin(lengths) : layoutOf(this.dtype, lengths.map(Number)));
    Object.defineProperty(this, 'layout', { get });
    range.notePadded(this);
  }

  override get varies(): boolean {
    return true;
  }

  override get padded(): Tensor {
    return new Tensor(this.stream, this.storage, this.offset, this.#whole, this.identity, this.detachment);
  }

  override get lengths(): readonly Length[] {
    // As in eager code, no two lengths are the same object, so that `===` cannot tell the two apart.
    return this.#lengths.map((length) => length.fresh());
  }

  /** Only reading an axis that varies pins it. */
  override get shape(): Shape {
    const shape = [...this.#whole.shape];
    for (const [axis, length] of this.#lengths.entries()) {
      if (length.variables.length > 0) Object.defineProperty(shape, axis, { get: () => length.valueOf() });
    }
    return Object.freeze(shape);
  }

  override get contiguous(): boolean {
    return this.#whole.contiguous && isPrefix(this.#lengths);
  }
}

/** Whether, in row-major order, all of the elements come before all of the padding. */
export function isPrefix(lengths: readonly Length[]): boolean {
  const long = lengths.filter((length) => length.varies || length.most !== 1);
  return !long.slice(1).some(varies);
}

/** The start of `whole` along each axis, as a view. */
export function withLengths(whole: Tensor, counts: readonly Count[]): Tensor {
  const lengths = counts.map(Length.of);
  const fitted = narrowed(
    whole,
    lengths.map(({ most }) => most),
  );
  if (!lengths.some(varies)) return fitted;
  // Lengths of zero and one broadcast and reduce in ways of their own.
  if (!lengths.every((length) => length.atLeast(length.varies ? 2 : 1))) unsuited('an axis is nearly empty');
  return new PaddedTensor(fitted, lengths, tracing.range as Range);
}

/** A view of a plain tensor that is no longer than `most` along any axis. */
export function narrowed(whole: Tensor, most: Shape): Tensor {
  return most.reduce((x, count, axis) => (x.shape[axis] > count ? x.slice(axis, 0, count) : x), whole);
}

/** The result of an op on `x.padded` that kept the axes which vary in their places. */
export function withLengthsOf(x: Tensor, result: Tensor): Tensor {
  const { lengths } = x;
  return withLengths(
    result,
    result.shape.map((count, axis) => (lengths[axis]?.varies ? lengths[axis] : count)),
  );
}

export interface Aligned {
  readonly tensors: Tensor[];
  readonly lengths: ReadonlyMap<Label, Length>;
}

/** Axes with one label have one length. A negative label is a place from the last axis, and also broadcasts. */
export type Label = number | string;

/** Labels for the last axes, as broadcasting lines them up. */
export const fromLast = (count: number): Label[] => Array.from({ length: count }, (_, axis) => axis - count);

/** Checks that axes with one label agree, and cuts their padding to the same size. */
export function aligned(tensors: readonly Tensor[], labelsOf: (x: Tensor, index: number) => readonly Label[]): Aligned {
  const labels = tensors.map(labelsOf);
  const lengths = new Map<Label, Length>();
  const sizes = new Map<Label, number>();
  const repeats = (label: Label, length: Length): boolean => Number(label) < 0 && !length.varies && length.most === 1;
  for (const [index, x] of tensors.entries()) {
    const { shape } = x.padded;
    for (const [axis, length] of x.lengths.entries()) {
      const label = labels[index][axis];
      const known = lengths.get(label);
      if (known === undefined || repeats(label, known)) lengths.set(label, length);
      if (repeats(label, length)) continue;
      if (!length.equals(lengths.get(label) as Length)) unsuited("the operands' shapes differ");
      sizes.set(label, Math.min(shape[axis], sizes.get(label) ?? Infinity));
    }
  }
  const cut = (x: Tensor, index: number): Tensor => {
    const most = labels[index].map((label) => sizes.get(label) ?? 1);
    return withLengths(narrowed(x.padded, most), x.lengths);
  };
  return { tensors: tensors.map(cut), lengths };
}

/** The lengths of a shape as a user gave it, if any of them varies. */
export function varyingShape(shape: unknown): Length[] | undefined {
  const counts = Array.isArray(shape) ? shape : [shape];
  return counts.some(varies) ? counts.map(Length.of) : undefined;
}
