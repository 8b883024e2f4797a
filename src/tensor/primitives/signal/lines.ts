// How the kernels of Fourier transforms read and write an element of an array of shape [outer, count, inner].

import type { KernelArray } from '../../../kernel/thread.js';

/** How the elements at one end of a transform are stored. */
export type Form =
  /** As a real and an imaginary part. */
  | 'complex'
  /** With no imaginary part, which reads as zero and is not written. */
  | 'real'
  /** As the first half of a real signal's spectrum, in which a bin counts twice if it also stands for its mirror image. */
  | 'half';

/** A form as a kernel's constant. */
export interface Flags {
  readonly real: boolean;
  readonly half: boolean;
}

export const flagsOf = (form: Form): Flags => ({ real: form === 'real', half: form === 'half' });

/** One line of an array, in a transform of `length` points. Places from `count` on read as zero, and are not written. */
export interface Line {
  readonly outer: number;
  readonly column: number;
  readonly count: number;
  readonly inner: number;
  readonly length: number;
}

export interface Complex {
  re: number;
  im: number;
}

export function times(a: Complex, b: Complex): Complex {
  return { re: a.re * b.re - a.im * b.im, im: a.re * b.im + a.im * b.re };
}

export function readElement(x: KernelArray, form: Flags, line: Line, place: number): Complex {
  const at = (line.outer * line.count + place) * line.inner + line.column;
  const weight = form.half && place > 0 && 2 * place !== line.length ? 2 : 1;
  const value = { re: 0, im: 0 };
  if (place < line.count) {
    value.re = weight * x[form.real ? at : 2 * at];
    if (!form.real) value.im = weight * x[2 * at + 1];
  }
  return value;
}

export function writeElement(
  y: KernelArray,
  form: Flags,
  line: Line,
  place: number,
  value: Complex,
  scale: number,
): void {
  const at = (line.outer * line.count + place) * line.inner + line.column;
  const weight = form.half && place > 0 && 2 * place !== line.length ? 2 * scale : scale;
  if (place < line.count) {
    y[form.real ? at : 2 * at] = weight * value.re;
    if (!form.real) y[2 * at + 1] = weight * value.im;
  }
}
