// One pass of a Stockham FFT, whose radix may be thousands of points. A block loads several lines of that many points into shared
// memory, and transforms them there by decimation in frequency. A transform that fits is therefore a single launch.

import { memoise } from '../../../base/containers/memoise.js';
import { kernel } from '../../../kernel/kernel.js';
import type { KernelArray, Thread } from '../../../kernel/thread.js';
import { type Complex, type Form, flagsOf, readElement, times, writeElement } from './lines.js';

export const BLOCK = 256;

/** The radices of the butterflies, in the order of their stages. The kernel's text lists them too. */
const RADICES = [4, 2, 3, 5, 7, 11, 13] as const;

/** The roots of unity of each odd radix. */
const ROOTS = Object.fromEntries(
  RADICES.map((radix) => {
    const angles = Array.from({ length: radix }, (_, k) => (2 * Math.PI * k) / radix);
    return [`of${radix}`, { cos: angles.map(Math.cos), sin: angles.map(Math.sin) }];
  }),
);

/** The butterflies that make up a transform of this length, or undefined if it has a larger prime factor than any of them. */
export function radicesOf(length: number): number[] | undefined {
  const found: number[] = [];
  let rest = length;
  for (const radix of RADICES) for (; rest % radix === 0; rest /= radix) found.push(radix);
  return rest === 1 ? found : undefined;
}

export interface Pass {
  readonly dtype: 'f32' | 'f64';
  /** The radix of the pass, and the lines that a block takes. */
  readonly points: number;
  readonly lines: number;
  readonly from: Form;
  readonly to: Form;
  /** The first pass needs no twiddle factors. */
  readonly first: boolean;
  /** Whether the points of a line are neighbours in the source, and in the target. Otherwise neighbouring lines are. */
  readonly readsAlong: boolean;
  readonly writesAlong: boolean;
  /** The source is [count, outer], while the target is [outer, count]. */
  readonly transposed: boolean;
}

/** Pads shared memory, so that strides which are powers of two do not all fall in one bank. */
function slot(index: number): number {
  return index + (index >> 5) + (index >> 10);
}

/** e^(-2πi × part / whole). */
function twiddle(t: Thread, dtype: 'f32', part: number, whole: number): Complex {
  const angle = t.array(dtype, 1);
  angle[0] = part;
  angle[0] = (angle[0] / whole) * (-2 * Math.PI);
  return { re: Math.cos(angle[0]), im: Math.sin(angle[0]) };
}

interface Stages {
  readonly radix: number;
  readonly count: number;
  /** The length of the pieces that the first of these stages splits. */
  readonly span: number;
  readonly cos: readonly number[];
  readonly sin: readonly number[];
}

interface Environment {
  readonly TYPE: 'f32';
  readonly POINTS: number;
  readonly LINES: number;
  readonly slot: typeof slot;
  readonly times: typeof times;
  readonly twiddle: typeof twiddle;
  readonly butterfly: typeof butterfly;
}

/** The transform of one vector of `radix` points, from `a` to `b`. */
function butterfly(stages: Stages, a: { re: KernelArray; im: KernelArray }, b: typeof a): void {
  const { radix, cos, sin } = stages;
  if (radix === 2) {
    b.re[0] = a.re[0] + a.re[1];
    b.im[0] = a.im[0] + a.im[1];
    b.re[1] = a.re[0] - a.re[1];
    b.im[1] = a.im[0] - a.im[1];
  } else if (radix === 4) {
    b.re[0] = a.re[0] + a.re[2] + (a.re[1] + a.re[3]);
    b.im[0] = a.im[0] + a.im[2] + (a.im[1] + a.im[3]);
    b.re[1] = a.re[0] - a.re[2] + (a.im[1] - a.im[3]);
    b.im[1] = a.im[0] - a.im[2] - (a.re[1] - a.re[3]);
    b.re[2] = a.re[0] + a.re[2] - (a.re[1] + a.re[3]);
    b.im[2] = a.im[0] + a.im[2] - (a.im[1] + a.im[3]);
    b.re[3] = a.re[0] - a.re[2] - (a.im[1] - a.im[3]);
    b.im[3] = a.im[0] - a.im[2] + (a.re[1] - a.re[3]);
  } else {
    for (let k = 0; k < radix; k++) {
      b.re[k] = a.re[0];
      b.im[k] = a.im[0];
      for (let j = 1; j < radix; j++) {
        b.re[k] += a.re[j] * cos[(j * k) % radix] + a.im[j] * sin[(j * k) % radix];
        b.im[k] += a.im[j] * cos[(j * k) % radix] - a.re[j] * sin[(j * k) % radix];
      }
    }
  }
}

/** Runs all the stages of one radix, in place. */
function runStages(t: Thread, c: Environment, stages: Stages, re: KernelArray, im: KernelArray): void {
  const { radix, count } = stages;
  if (count > 0) {
    let span = stages.span;
    for (let stage = 0; stage < count; stage++) {
      const gap = Math.trunc(span / radix);
      for (let i = t.i32(t.local.x); i < Math.trunc((c.LINES * c.POINTS) / radix); i += t.i32(t.blockSize.x)) {
        const first = Math.trunc(i / gap) * span + (i % gap);
        const a = { re: t.array(c.TYPE, radix), im: t.array(c.TYPE, radix) };
        const b = { re: t.array(c.TYPE, radix), im: t.array(c.TYPE, radix) };
        for (let k = 0; k < radix; k++) {
          a.re[k] = re[c.slot(first + k * gap)];
          a.im[k] = im[c.slot(first + k * gap)];
        }
        c.butterfly(stages, a, b);
        if (gap > 1) {
          const root = c.twiddle(t, c.TYPE, i % gap, span);
          let power = { ...root };
          for (let k = 1; k < radix; k++) {
            const turned = c.times({ re: b.re[k], im: b.im[k] }, power);
            b.re[k] = turned.re;
            b.im[k] = turned.im;
            power = c.times(power, root);
          }
        }
        for (let k = 0; k < radix; k++) {
          re[c.slot(first + k * gap)] = b.re[k];
          im[c.slot(first + k * gap)] = b.im[k];
        }
      }
      span = gap;
      t.barrier();
    }
  }
}

/** Decimation in frequency leaves each result at its index with the digits reversed. This moves the digits of one radix. */
function reverseDigits(stages: Stages, digits: { rest: number; reversed: number }): void {
  for (let stage = 0; stage < stages.count; stage++) {
    digits.reversed = digits.reversed * stages.radix + (digits.rest % stages.radix);
    digits.rest = Math.trunc(digits.rest / stages.radix);
  }
}

function stagesOf(points: number): Record<string, Stages> {
  const radices = radicesOf(points) as number[];
  let span = points;
  return Object.fromEntries(
    RADICES.map((radix) => {
      const count = radices.filter((one) => one === radix).length;
      const stages = { radix, count, span, ...ROOTS[`of${radix}`] };
      span /= radix ** count;
      return [`of${radix}`, stages];
    }),
  );
}

/**
 * `done` is the product of the earlier passes' radices. The source has `given` places along the axis, and the target `kept`.
 * The kernel always computes a forward transform. An inverse one conjugates what goes in and what comes out, by a `sign` of -1.
 */
export const fftPass = memoise((pass: Pass) => {
  const TYPE = pass.dtype as 'f32';
  return kernel(
    {
      x: `${TYPE}[]`,
      y: `${TYPE}[]`,
      length: 'i32',
      done: 'i32',
      given: 'i32',
      kept: 'i32',
      outer: 'i64',
      inner: 'i64',
      sign: TYPE,
      scale: TYPE,
    },
    ({ x, y, length, done, given, kept, outer, inner, sign, scale }, t, c) => {
      const { POINTS, LINES, STAGES } = c;
      const re = t.shared(c.TYPE, c.SLOTS);
      const im = t.shared(c.TYPE, c.SLOTS);
      const parts = Math.trunc(length / POINTS);
      const width = c.READS_ALONG || c.WRITES_ALONG ? t.index(1) : t.index(inner);
      const lines = t.index(outer) * parts * width;

      for (let i = t.i32(t.local.x); i < LINES * POINTS; i += t.i32(t.blockSize.x)) {
        const ours = c.READS_ALONG ? Math.trunc(i / POINTS) : i % LINES;
        const point = c.READS_ALONG ? i % POINTS : Math.trunc(i / LINES);
        const line = t.block.x * LINES + ours;
        const row = Math.trunc(line / width);
        const part = c.READS_ALONG ? 0 : t.i32(row % parts);
        const which = c.READS_ALONG ? row : Math.trunc(row / parts);
        const source = {
          outer: c.TRANSPOSED ? 0 : which,
          column: c.TRANSPOSED ? which : line % width,
          count: line < lines ? given : 0,
          inner: c.TRANSPOSED ? t.index(outer) : width,
          length,
        };
        const read = c.readElement(x, c.FROM, source, part + point * parts);
        const signed = { re: read.re, im: sign * read.im };
        const value = c.FIRST ? signed : c.times(signed, c.twiddle(t, c.TYPE, point * (part % done), done * POINTS));
        re[c.slot(ours * POINTS + point)] = value.re;
        im[c.slot(ours * POINTS + point)] = value.im;
      }
      t.barrier();

      c.runStages(t, c, STAGES.of4, re, im);
      c.runStages(t, c, STAGES.of2, re, im);
      c.runStages(t, c, STAGES.of3, re, im);
      c.runStages(t, c, STAGES.of5, re, im);
      c.runStages(t, c, STAGES.of7, re, im);
      c.runStages(t, c, STAGES.of11, re, im);
      c.runStages(t, c, STAGES.of13, re, im);

      for (let i = t.i32(t.local.x); i < LINES * POINTS; i += t.i32(t.blockSize.x)) {
        const ours = c.WRITES_ALONG ? Math.trunc(i / POINTS) : i % LINES;
        const point = c.WRITES_ALONG ? i % POINTS : Math.trunc(i / LINES);
        const digits = { rest: point, reversed: 0 };
        c.reverseDigits(STAGES.of4, digits);
        c.reverseDigits(STAGES.of2, digits);
        c.reverseDigits(STAGES.of3, digits);
        c.reverseDigits(STAGES.of5, digits);
        c.reverseDigits(STAGES.of7, digits);
        c.reverseDigits(STAGES.of11, digits);
        c.reverseDigits(STAGES.of13, digits);
        const at = c.slot(ours * POINTS + digits.reversed);
        const line = t.block.x * LINES + ours;
        const row = Math.trunc(line / width);
        const part = c.READS_ALONG ? 0 : t.i32(row % parts);
        const target = {
          outer: c.READS_ALONG ? row : Math.trunc(row / parts),
          column: line % width,
          count: line < lines ? kept : 0,
          inner: width,
          length,
        };
        const within = c.FIRST ? 0 : part % done;
        c.writeElement(
          y,
          c.TO,
          target,
          (part - within) * POINTS + within + point * done,
          { re: re[at], im: sign * im[at] },
          scale,
        );
      }
    },
    {
      name: 'fft',
      writes: ['y'],
      maxThreads: BLOCK,
      helpers: { slot, times, twiddle, butterfly, runStages, reverseDigits, readElement, writeElement },
      constants: {
        TYPE,
        POINTS: pass.points,
        LINES: pass.lines,
        SLOTS: slot(pass.lines * pass.points),
        STAGES: stagesOf(pass.points) as never as Record<string, Stages>,
        FROM: flagsOf(pass.from),
        TO: flagsOf(pass.to),
        FIRST: pass.first,
        READS_ALONG: pass.readsAlong,
        WRITES_ALONG: pass.writesAlong,
        TRANSPOSED: pass.transposed,
      },
    },
  );
});
