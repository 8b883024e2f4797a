// Fourier transforms of any length: Stockham passes where the length has only small factors, and otherwise
// Bluestein's algorithm, which writes the transform as a convolution of a length that has.

import { Lru } from '../../../base/containers/lru.js';
import { getOrInsert, memoise } from '../../../base/containers/memoise.js';
import { DTYPES } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import { MOST_FALLBACK_LAUNCHES } from '../../../command/fallback.js';
import type { Fourier } from '../../../command/library-calls.js';
import { kernel } from '../../../kernel/kernel.js';
import type { DeviceBuffer } from '../../../runtime/api/buffer.js';
import { customOp } from '../../autograd/custom.js';
import { full } from '../../create.js';
import { isLarge, tuningOf } from '../../fusion/tuning.js';
import type { Shape } from '../../strides.js';
import type { Tensor } from '../../tensor.js';
import { BLOCK, fftPass, radicesOf } from './fft-pass.js';
import { type Form, flagsOf, readElement, times, writeElement } from './lines.js';
import { weighted } from './weights.js';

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
  /** The source is [count, outer] instead, and `inner` is 1. */
  readonly transposed?: boolean;
  /** In the source, the bins that are their own mirror images are known to be real. */
  readonly hermitian?: boolean;
}

/** The bytes of shared memory that a block's lines may fill, and those that it fills where lines are short. */
const SHARED_BYTES = { most: 32_768, usual: 8192 } as const;
/** Where a line's points are far apart, a block takes at least this many neighbouring lines, so that it reads whole sectors. */
const LEAST_LINES = 8;

function sizeAt({ outer, inner }: Lines, { form, count }: End): number {
  return outer * count * inner * (form === 'real' ? 1 : 2);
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

/** Whether a library has this transform, apart from its scale and the weights of its bins. */
function isWhole({ from, to, length, inverse }: Lines): boolean {
  const [signal, spectrum] = inverse ? [to, from] : [from, to];
  if (signal.count !== length || signal.form === 'half' || spectrum.form === 'real') return false;
  return signal.form === 'real'
    ? spectrum.count === (length >> 1) + 1
    : spectrum.form === 'complex' && spectrum.count === length;
}

/** What to tell a library, if these transforms are one that it has: along the last axes, from the last one back, with no scale. */
function callOf(dtype: Fourier['dtype'], all: readonly Lines[]): Fourier | undefined {
  const [{ from, to, inverse, transposed = false }] = all;
  const real = from.form === 'real' || to.form === 'real';
  const fits = (lines: Lines, i: number): boolean =>
    isWhole(lines) &&
    lines.scale === 1 &&
    (lines.to.form === 'complex' || lines.hermitian === true) &&
    lines.inner === (i === 0 ? 1 : all[i - 1].inner * all[i - 1].to.count) &&
    (i === 0 || (lines.to.form === 'complex' && all[i - 1].outer === lines.outer * lines.length));
  if (all.length > 3 || !all.every(fits) || all.some(({ length }) => length === 1)) return undefined;
  const lengths = all.map(({ length }) => length).reverse();
  return { type: 'fourier', dtype, real, inverse, rows: all[all.length - 1].outer, lengths, transposed };
}

/** The launches of a transform, each without its two arrays, and with the size of its target. */
function launchesOf(dtype: 'f32', lines: Lines, parallel: boolean) {
  const { length, outer, inner } = lines;
  const [most, usual] = [SHARED_BYTES.most, SHARED_BYTES.usual].map((bytes) => bytes / (2 * DTYPES[dtype].bytes));
  const passes = inner === 1 && length <= most ? [length] : passesOf(length, most / LEAST_LINES);
  const ends = [lines.from, ...passes.slice(1).map((): End => ({ form: 'complex', count: length })), lines.to];
  // On the CPU device one thread does a block's work, in plain loops.
  const block = parallel ? BLOCK : 1;
  return passes.map((points, i) => {
    const [from, to, first] = [ends[i], ends[i + 1], i === 0];
    const [readsAlong, writesAlong] = [inner === 1 && passes.length === 1, inner === 1 && first];
    const layout = { first, readsAlong, writesAlong, transposed: first && lines.transposed === true };
    const together = Math.max(readsAlong ? 1 : LEAST_LINES, 2 ** Math.floor(Math.log2(usual / points)));
    const sizes = { length, done: sizeOf(passes.slice(0, i)), given: from.count, kept: to.count, outer, inner };
    return {
      pass: fftPass({ dtype, points, lines: together, from: from.form, to: to.form, ...layout }),
      shape: { blocks: Math.ceil((outer * inner * (length / points)) / together), block },
      numbers: { ...sizes, sign: lines.inverse ? -1 : 1, scale: i === passes.length - 1 ? lines.scale : 1 },
      size: sizeAt(lines, to),
    };
  });
}

/** Planning takes longer than a small transform does. */
const plans = new Lru<string, { passes: ReturnType<typeof launchesOf>; call: Fourier | undefined }>(256);

/** Runs these transforms one after another, as one call of a library if it has them. */
function stockham(x: Tensor, ...all: Lines[]): Tensor {
  const { stream } = x;
  const dtype = x.dtype as 'f32';
  const { parallel } = stream.device.info;
  const { passes, call } = getOrInsert(plans, `${dtype} ${parallel} ${all.map(keyOf)}`, () => ({
    passes: all.flatMap((lines) => launchesOf(dtype, lines, parallel)),
    call: callOf(dtype, all),
  }));
  const arrays = [x, ...passes.map(({ size }) => stream.empty(dtype, size))];
  const launches = passes.map(
    ({ pass, shape, numbers }, i) => [pass, shape, { x: arrays[i], y: arrays[i + 1], ...numbers }] as const,
  );
  const y = arrays[passes.length] as DeviceBuffer;
  if (call && passes.length <= MOST_FALLBACK_LAUNCHES) stream.callOrLaunch(call, { reads: [x], writes: [y] }, launches);
  else for (const [pass, shape, args] of launches) stream.launch(pass, shape, args);
  const result = y.asTensor();
  for (const buffer of arrays.slice(1)) buffer.free();
  return result;
}

function keyOf({ length, inverse, scale, from, to, outer, inner, transposed, hermitian }: Lines): string {
  return `${length} ${inverse} ${scale} ${from.form} ${from.count} ${to.form} ${to.count} ${outer} ${inner} ${transposed} ${hermitian}`;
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
  const y = x.stream.empty(x.dtype, sizeAt(lines, to)).asTensor();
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

/**
 * For large operands a library is faster than Freshet's passes, even with another pass for the scale and the weights of the bins.
 * That pass also does the operand's cast or copy. Gives undefined if no library has the transforms.
 */
function withWeightsApart(
  x: Tensor,
  dtype: Fourier['dtype'],
  all: readonly (Lines & Transform)[],
  shape: Shape,
): Tensor | undefined {
  const [{ from, to, axis, length }] = all;
  const plain = all.map(
    (lines): Lines => ({
      ...lines,
      scale: 1,
      hermitian: lines.to.form === 'real',
      from: { ...lines.from, form: lines.to.form === 'real' ? 'half' : lines.from.form },
      to: { ...lines.to, form: lines.to.form === 'half' ? 'complex' : lines.to.form },
    }),
  );
  if (!callOf(dtype, plain)) return undefined;
  const scale = all.reduce((product, lines) => product * lines.scale, 1);
  const isReady = x.contiguous && x.dtype === dtype;
  const bins = { axis, points: length, hermitian: to.form === 'real' };
  if (to.form === 'real') {
    const inner = from.form === 'half' ? scale : scale / 2;
    return x.apply(weighted(dtype, bins), scale, inner).useOnce((half) => stockham(half, ...plain));
  }
  if (to.form !== 'half' && scale === 1) return undefined;
  if (to.form !== 'half' && !isReady)
    return x.apply(weighted(dtype), scale).useOnce((signal) => stockham(signal, ...plain));
  const spectrum = stockham(isReady ? x : x.cast(dtype), ...plain).reshape(shape);
  return to.form === 'half'
    ? spectrum.apply(weighted(dtype, bins), scale, 2 * scale)
    : spectrum.apply(weighted(dtype), scale);
}

/** x is [outer, count, 2]. Gives it as a contiguous [count, outer, 2] if it lies so, since a copy of pairs would not coalesce. */
function asTransposed(x: Tensor, dtype: Fourier['dtype'], [lines, ...others]: readonly Lines[]): Tensor | undefined {
  const isRows =
    others.length === 0 && lines.inner === 1 && lines.from.form === 'complex' && lines.to.form === 'complex';
  if (x.contiguous || x.dtype !== dtype || x.shape.length !== 3 || !isRows || x.shape[0] !== lines.outer)
    return undefined;
  const swapped = x.transpose(0, 1);
  return swapped.contiguous ? swapped : undefined;
}

/** Runs the transforms in turn. Each is linear, and its adjoint is the transform in the other direction with the two ends swapped. */
export const fourier: (x: Tensor, transforms: readonly Transform[]) => Tensor = customOp({
  name: 'fft',
  forward(x: Tensor, transforms: readonly Transform[]): Tensor {
    const dtype = x.dtype === 'f64' ? 'f64' : 'f32';
    const counts = x.shape.slice(0, transforms[0].from.form === 'real' ? undefined : -1);
    const all = transforms.map(({ axis, length, inverse, scale, from, to }): Lines & Transform => {
      counts[axis] = to.count;
      return {
        axis,
        length,
        inverse,
        scale,
        from,
        to,
        outer: sizeOf(counts.slice(0, axis)),
        inner: sizeOf(counts.slice(axis + 1)),
      };
    });
    const shape = all[all.length - 1].to.form === 'real' ? counts : [...counts, 2];
    if (x.size === 0 || sizeOf(shape) === 0) return full(x.stream, shape, 0, dtype);
    const isSmooth = all.every(({ length }) => radicesOf(length));
    const swapped = isSmooth ? asTransposed(x, dtype, all) : undefined;
    if (swapped) all[0] = { ...all[0], transposed: true };
    const source = swapped ?? x;
    const isWorthPasses = isSmooth && isLarge(tuningOf(x.stream.context), x.size);
    const result = (isWorthPasses && withWeightsApart(source, dtype, all, shape)) || inTurn(source, dtype, all);
    return result.reshape(shape);
  },
  gradient: (grad, { inputs: [, transforms] }) => [fourier(grad, adjointOf(transforms))],
});

function adjointOf(transforms: readonly Transform[]): Transform[] {
  const adjoints = transforms.map((one) => ({ ...one, inverse: !one.inverse, from: one.to, to: one.from }));
  // Complex transforms along different axes commute, and a library takes them in the order that they have.
  return adjoints.some(({ from, to }) => from.form === 'real' || to.form === 'real') ? adjoints.reverse() : adjoints;
}

function inTurn(x: Tensor, dtype: Fourier['dtype'], all: readonly Lines[]): Tensor {
  const source = x.contiguous && x.dtype === dtype ? x : x.cast(dtype);
  if (all.every(({ length }) => radicesOf(length))) return stockham(source, ...all);
  return all.reduce((signal, lines) => (radicesOf(lines.length) ? stockham : bluestein)(signal, lines), source);
}
