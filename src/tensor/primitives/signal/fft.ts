// Fourier transforms of any length along one axis: Stockham passes where the length has only small factors, and otherwise
// Bluestein's algorithm, which writes the transform as a convolution of a length that has.

import { memoise } from '../../../base/containers/memoise.js';
import { DTYPES } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import type { Fourier } from '../../../command/library-calls.js';
import { kernel } from '../../../kernel/kernel.js';
import { customOp } from '../../autograd/custom.js';
import { full } from '../../create.js';
import type { Tensor } from '../../tensor.js';
import { BLOCK, fftPass, radicesOf } from './fft-pass.js';
import { type Form, flagsOf, readElement, times, writeElement } from './lines.js';

/** The input or the output of a transform. It has `count` places along the axis, and is cut or padded with zeros to the length. */
export interface End {
  readonly form: Form;
  readonly count: number;
}

export interface Transform {
  readonly axis: number;
  readonly length: number;
  readonly inverse: boolean;
  readonly scale: number;
  readonly from: End;
  readonly to: End;
}

/** A transform along the middle axis of [outer, count, inner]. */
interface Lines extends Omit<Transform, 'axis'> {
  readonly outer: number;
  readonly inner: number;
}

/** The bytes of shared memory that a block's lines may fill, and those that it fills where lines are short. */
const SHARED_BYTES = { most: 32_768, usual: 8192 } as const;
/** Where a line's points are far apart, a block takes at least this many neighbouring lines, so that it reads whole sectors. */
const LEAST_LINES = 8;

function empty({ stream, dtype }: Tensor, { outer, inner }: Lines, { form, count }: End): Tensor {
  return stream.empty(dtype, outer * count * inner * (form === 'real' ? 1 : 2)).asTensor();
}

/** Splits a length into the radices of as few passes as this greedy packing finds, each at most `most`. */
function passesOf(length: number, most: number): number[] {
  const radices = (radicesOf(length) as number[]).sort((a, b) => b - a);
  for (let count = 1; ; count++) {
    const passes = Array<number>(count).fill(1);
    for (const radix of radices) passes[passes.indexOf(Math.min(...passes))] *= radix;
    if (Math.max(...passes) <= most) return passes;
  }
}

/** What to tell a library, if the transform is one that it has: of whole contiguous rows, with no scale. */
function callOf(
  dtype: Fourier['dtype'],
  { from, to, length, inverse, scale, outer, inner }: Lines,
): Fourier | undefined {
  const real = from.form === 'real' && !inverse;
  const isWhole = from.count === length && to.count === (real ? (length >> 1) + 1 : length);
  const isPlain = (real || from.form === 'complex') && to.form === 'complex' && inner === 1 && scale === 1;
  return isWhole && isPlain ? { type: 'fourier', dtype, real, inverse, rows: outer, length } : undefined;
}

function stockham(x: Tensor, lines: Lines): Tensor {
  const { length, outer, inner } = lines;
  const { stream } = x;
  const dtype = x.dtype as 'f32';
  const [most, usual] = [SHARED_BYTES.most, SHARED_BYTES.usual].map((bytes) => bytes / (2 * DTYPES[dtype].bytes));
  const passes = inner === 1 && length <= most ? [length] : passesOf(length, most / LEAST_LINES);
  const ends = [lines.from, ...passes.slice(1).map((): End => ({ form: 'complex', count: length })), lines.to];
  const arrays = [x, ...ends.slice(1).map((end) => empty(x, lines, end))];
  // On the CPU device one thread does a block's work, in plain loops.
  const block = stream.device.info.parallel ? BLOCK : 1;
  const launches = passes.map((points, i) => {
    const [from, to, first] = [ends[i], ends[i + 1], i === 0];
    const [readsAlong, writesAlong] = [inner === 1 && passes.length === 1, inner === 1 && first];
    const together = Math.max(readsAlong ? 1 : LEAST_LINES, 2 ** Math.floor(Math.log2(usual / points)));
    const sizes = { length, done: sizeOf(passes.slice(0, i)), given: from.count, kept: to.count, outer, inner };
    const factors = { sign: lines.inverse ? -1 : 1, scale: i === passes.length - 1 ? lines.scale : 1 };
    return [
      fftPass({ dtype, points, lines: together, from: from.form, to: to.form, first, readsAlong, writesAlong }),
      { blocks: Math.ceil((outer * inner * (length / points)) / together), block },
      { x: arrays[i], y: arrays[i + 1], ...sizes, ...factors },
    ] as const;
  });
  const [y, call] = [arrays[passes.length], callOf(dtype, lines)];
  if (call) stream.callOrLaunch(call, { reads: [x], writes: [y] }, launches);
  else for (const [pass, shape, args] of launches) stream.launch(pass, shape, args);
  for (const temporary of arrays.slice(1, -1)) temporary.free();
  return y;
}

/** Fills `chirp` with e^(∓πi k² / length), and `filter` with its conjugate at both k and -k. */
const makeChirp = memoise((dtype: 'f32') =>
  kernel(
    { chirp: `${dtype}[]`, filter: `${dtype}[]`, length: 'i32', sign: 'f64' },
    ({ chirp, filter, length, sign }, t) => {
      const i = t.global.x;
      const k = Math.min(i, t.threads.x - i);
      // The square is reduced exactly, since the angle of a long transform would otherwise lose its digits.
      const angle = (-sign * Math.PI * t.f64((t.i64(k) * k) % (2 * length))) / length;
      filter[2 * i] = k < length ? Math.cos(angle) : 0;
      filter[2 * i + 1] = k < length ? -Math.sin(angle) : 0;
      if (i < length) {
        chirp[2 * i] = Math.cos(angle);
        chirp[2 * i + 1] = Math.sin(angle);
      }
    },
    { name: 'fftChirp', writes: ['chirp', 'filter'] },
  ),
);

/** Multiplies each line by a table, point by point. */
const multiplyLines = memoise((dtype: 'f32', from: Form, to: Form) =>
  kernel(
    {
      x: `${dtype}[]`,
      table: `${dtype}[]`,
      y: `${dtype}[]`,
      length: 'i32',
      given: 'i32',
      kept: 'i32',
      inner: 'i64',
      scale: dtype,
    },
    ({ x, table, y, length, given, kept, inner, scale }, t, c) => {
      const width = t.index(inner);
      const row = Math.trunc(t.global.x / width);
      const place = t.i32(row % kept);
      const source = { outer: Math.trunc(row / kept), column: t.global.x % width, count: given, inner: width, length };
      const factor = { re: table[2 * place], im: table[2 * place + 1] };
      const product = c.times(c.readElement(x, c.FROM, source, place), factor);
      c.writeElement(y, c.TO, { ...source, count: kept }, place, product, scale);
    },
    {
      name: 'fftMultiply',
      writes: ['y'],
      helpers: { times, readElement, writeElement },
      constants: { FROM: flagsOf(from), TO: flagsOf(to) },
    },
  ),
);

function multiplied(x: Tensor, table: Tensor, lines: Lines): Tensor {
  const { from, to, length, outer, inner, scale } = lines;
  const y = empty(x, lines, to);
  const args = { x, table, y, length, given: from.count, kept: to.count, inner, scale };
  x.stream.launch(multiplyLines(x.dtype as 'f32', from.form, to.form), { threads: outer * to.count * inner }, args);
  return y;
}

function bluestein(x: Tensor, lines: Lines): Tensor {
  const { stream, dtype } = x;
  const { length } = lines;
  const padded = 2 ** Math.ceil(Math.log2(2 * length - 1));
  const [chirp, filter] = [length, padded].map((count) => stream.empty(dtype, 2 * count).asTensor());
  stream.launch(
    makeChirp(dtype as 'f32'),
    { threads: padded },
    { chirp, filter, length, sign: lines.inverse ? -1 : 1 },
  );
  const [short, long] = [length, padded].map((count): End => ({ form: 'complex', count }));
  const cyclic = { ...lines, length: padded, inverse: false, scale: 1, from: long, to: long };
  const response = stockham(filter, { ...cyclic, outer: 1, inner: 1 });
  return multiplied(x, chirp, { ...lines, scale: 1, to: short })
    .useOnce((signal) => stockham(signal, { ...cyclic, from: short }))
    .useOnce((spectrum) => multiplied(spectrum, response, cyclic))
    .useOnce((product) => stockham(product, { ...cyclic, inverse: true, scale: 1 / padded, to: short }))
    .useOnce((convolved) => multiplied(convolved, chirp, { ...lines, from: short }));
}

/** The transform is linear, and its adjoint is the transform in the other direction with the two ends swapped. */
export const fourier: (x: Tensor, transform: Transform) => Tensor = customOp({
  name: 'fft',
  forward(x: Tensor, { axis, ...transform }: Transform): Tensor {
    const { from, to, length } = transform;
    const dtype = x.dtype === 'f64' ? 'f64' : 'f32';
    const axes = from.form === 'real' ? x.shape : x.shape.slice(0, -1);
    const shape = [...axes.with(axis, to.count), ...(to.form === 'real' ? [] : [2])];
    if (x.size === 0 || sizeOf(shape) === 0) return full(x.stream, shape, 0, dtype);
    const lines = { ...transform, outer: sizeOf(axes.slice(0, axis)), inner: sizeOf(axes.slice(axis + 1)) };
    const source = x.contiguous && x.dtype === dtype ? x : x.cast(dtype);
    return (radicesOf(length) ? stockham : bluestein)(source, lines).reshape(shape);
  },
  gradient: (grad, { inputs: [, transform] }) => [
    fourier(grad, { ...transform, inverse: !transform.inverse, from: transform.to, to: transform.from }),
  ],
});
