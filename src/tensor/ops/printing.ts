// Tensor methods that show values. Each is a snapshot at its call.

import { type HostArray, isFloat } from '../../base/dtype.js';
import { showShape, sizeOf } from '../../base/shape.js';
import { inSlices, type Sliced } from '../../base/slices.js';
import { scope } from '../../runtime/api/array.js';
import { log } from '../../runtime/faults/prints.js';
import type { ReadOptions } from '../../runtime/memory/transfer.js';
import type { Shape } from '../strides.js';
import { addMethods, type Tensor } from '../tensor.js';
import { concat } from './joining.js';

export type Nested = number | bigint | boolean | Nested[];

/** A tensor with more elements shows only the ends of its long axes, and only those are read. */
const MOST_SHOWN = 1000;
const ENDS = 3;
/** `toArray` may pause after this many elements. */
const RUN = 4096;

function nest<T>(shape: Shape, leaf: (at: number) => T, branch: (parts: T[], axis: number) => T): T {
  let at = 0;
  const make = (axis: number): T =>
    axis === shape.length
      ? leaf(at++)
      : branch(
          Array.from({ length: shape[axis] }, () => make(axis + 1)),
          axis,
        );
  return make(0);
}

function copyRun(into: Nested[], from: number, to: number, values: HostArray, start: number, isBool: boolean): void {
  for (let i = from; i < to; i++) into[i] = isBool ? values[start + i] !== 0 : values[start + i];
}

function* toNested(values: HostArray, shape: Shape, isBool: boolean): Sliced<Nested> {
  if (shape.length === 0) return isBool ? values[0] !== 0 : values[0];
  const width = shape[shape.length - 1];
  let level: Nested[] = [];
  let copied = 0;
  for (let row = 0, rows = sizeOf(shape.slice(0, -1)); row < rows; row++) {
    const line: Nested[] = new Array(width);
    for (let from = 0; from < width; from += RUN) {
      const to = Math.min(width, from + RUN);
      copyRun(line, from, to, values, row * width, isBool);
      copied += to - from;
      if (copied < RUN) continue;
      copied = 0;
      yield;
    }
    level.push(line);
  }
  for (let axis = shape.length - 2; axis >= 0; axis--) {
    const [parts, length] = [level, shape[axis]];
    level = [];
    for (let i = 0, count = sizeOf(shape.slice(0, axis)); i < count; i++) {
      level.push(parts.slice(i * length, (i + 1) * length));
      if (i % 64 === 63) yield;
    }
  }
  return level[0];
}

function textOf(value: number | bigint, { dtype }: Tensor): string {
  if (dtype === 'bool') return String(value !== 0);
  if (!isFloat(dtype) || !Number.isFinite(value) || value === 0) return String(value);
  const rounded = Number((value as number).toPrecision(5));
  return Math.abs(rounded) >= 1e5 || Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

class PrintingOps {
  /** The elements as nested arrays. */
  toArray(this: Tensor, options?: ReadOptions): Promise<Nested> {
    const { shape, dtype } = this;
    return this.read(options).then((values) => inSlices(toNested(values, shape, dtype === 'bool')));
  }

  /** The type, the shape and the values, to five digits. */
  format(this: Tensor, options?: ReadOptions): Promise<string> {
    const { shape, dtype, size } = this;
    const cut = shape.map((length) => size > MOST_SHOWN && length > 2 * ENDS);
    const shown = scope(() =>
      cut.reduce(
        (x, cuts, axis) => (cuts ? concat([x.slice(axis, 0, ENDS), x.slice(axis, -ENDS)], axis) : x),
        this.detach(),
      ),
    );
    return shown
      .useOnce((x) => x.read(options))
      .then((values) => {
        const texts = Array.from(values as ArrayLike<number | bigint>, (value) => textOf(value, this));
        const width = texts.reduce((most, text) => Math.max(most, text.length), 0);
        const join = (parts: string[], axis: number): string => {
          const depth = shape.length - 1 - axis;
          return `[${(cut[axis] ? parts.toSpliced(ENDS, 0, '…') : parts).join(depth === 0 ? ', ' : `,${'\n'.repeat(Math.min(depth, 2))}${' '.repeat(axis + 1)}`)}]`;
        };
        const body = size === 0 ? '[]' : nest(shown.shape, (at) => texts[at].padStart(width), join);
        return `${dtype}${showShape(shape)}${shape.length > 1 && size > 0 ? '\n' : ' '}${body}`;
      });
  }

  /** Writes what `format` gives to the console. */
  print(this: Tensor, options?: ReadOptions): Promise<void> {
    return this.format(options).then(log);
  }
}

declare module '../tensor.js' {
  interface Tensor extends PrintingOps {}
}

addMethods(PrintingOps);
