// exp, log, tanh and erf of four f32, each within 2 ulp. Nothing is fused, so every engine gives the same bits.

import { SUPPORT } from '../../../kernel/print/js/support.js';
import type { Code } from '../wasm/encoding.js';
import { f32x4, i32x4, v128 } from '../wasm/instructions.js';
import { set, times } from '../wasm/procedure.js';
import { bitsOf, type Writer } from './writer.js';

const { add, sub, mul, div, lt } = f32x4;

/** The polynomial that meets `f` at Chebyshev's nodes, which is nearly the best one. Lowest power first. */
function fit(f: (x: number) => number, from: number, to: number, terms: number): number[] {
  const nodes = times(terms, (i) => from + ((to - from) * (1 - Math.cos((Math.PI * (i + 0.5)) / terms))) / 2);
  const c = nodes.map(f);
  for (let k = 1; k < terms; k++) {
    for (let i = terms - 1; i >= k; i--) c[i] = (c[i] - c[i - 1]) / (nodes[i] - nodes[i - k]);
  }
  // From Newton's form to powers.
  for (let k = terms - 2; k >= 0; k--) for (let i = k; i < terms - 1; i++) c[i] -= nodes[k] * c[i + 1];
  return c;
}

/** For an even function: a polynomial in x², where x² is from zero to `to`. */
const fitInSquares = (f: (x: number) => number, to: number, terms: number): number[] =>
  fit((square) => f(Math.sqrt(square)), 0, to, terms);

const TANH_NEAR = 0.75;
/** Past this, erf rounds to 1. */
const ERF_FAR = 4;
const EXP = fit((r) => (Math.expm1(r) - r) / r ** 2, -0.35, 0.351, 5);
const LOG = fitInSquares((s) => (2 * (Math.atanh(s) - s)) / s ** 3, 0.03, 3);
const TANH = fitInSquares((x) => (Math.tanh(x) - x) / x ** 3, TANH_NEAR ** 2, 6);
const ERF = fitInSquares((x) => SUPPORT.erf(x) / x - 1, 1, 7);
const LOG_ERFC = fit((past) => Math.log(1 - SUPPORT.erf(1 + past)), 0, ERF_FAR - 1, 10);

/** The high part of ln 2, with few enough bits that its product with any exponent is exact. */
const LN2_HIGH = Math.round(Math.LN2 * 2 ** 12) / 2 ** 12;
const LN2_LOW = Math.LN2 - LN2_HIGH;
/** Adding this leaves the nearest integer in the low bits. */
const ROUNDER = 1.5 * 2 ** 23;
const FRACTION_BITS = 23;

/** Uses Estrin's scheme, since the time goes on the latency of dependent operations. */
function polynomial(w: Writer, coefficients: readonly number[], x: Code): Code {
  let terms = coefficients.map((c) => w.real(c));
  for (let power = x; terms.length > 1; power = w.vector(mul(power, power))) {
    const pairs = times(Math.ceil(terms.length / 2), (i) => terms.slice(2 * i, 2 * i + 2));
    terms = pairs.map(([low, high]) => (high ? add(low, mul(high, power)) : low));
  }
  return terms[0];
}

function exp(w: Writer, argument: Code): Code {
  // Underflow is slow on many processors, and a masked softmax is full of it.
  const vanishes = w.vector(lt(argument, w.real(-104)));
  const x = w.vector(v128.andNot(f32x4.pmin(argument, w.real(89)), vanishes));
  const rounded = w.vector(add(mul(x, w.real(Math.LOG2E)), w.real(ROUNDER)));
  const n = w.vector(sub(rounded, w.real(ROUNDER)));
  const r = w.vector(sub(sub(x, mul(n, w.real(LN2_HIGH))), mul(n, w.real(LN2_LOW))));
  const near = add(add(mul(polynomial(w, EXP, r), mul(r, r)), r), w.real(1));
  // The power of two is applied as two factors, so that the result can reach both the subnormals and infinity.
  const exponent = w.vector(i32x4.sub(rounded, w.real(ROUNDER)));
  const half = w.vector(i32x4.shrS(exponent, 1));
  const power = (of: Code): Code => i32x4.add(i32x4.shl(of, FRACTION_BITS), w.real(1));
  return v128.andNot(mul(mul(near, power(half)), power(i32x4.sub(exponent, half))), vanishes);
}

function log(w: Writer, x: Code): Code {
  const subnormal = w.vector(lt(x, w.real(2 ** -126)));
  const normal = w.vector(v128.bitselect(mul(x, w.real(2 ** FRACTION_BITS)), x, subnormal));
  const exponent = w.vector(i32x4.shrS(i32x4.sub(normal, w.integer(bitsOf(Math.SQRT1_2))), FRACTION_BITS));
  const f = w.vector(sub(i32x4.sub(normal, i32x4.shl(exponent, FRACTION_BITS)), w.real(1)));
  const n = w.vector(f32x4.fromI32S(i32x4.sub(exponent, v128.and(subnormal, w.integer(FRACTION_BITS)))));
  // log(1 + f) is 2 atanh(s), and 2s is f - sf.
  const s = w.vector(div(f, add(f, w.real(2))));
  const square = w.vector(mul(s, s));
  const shortfall = mul(s, sub(f, mul(square, polynomial(w, LOG, square))));
  const value = add(mul(n, w.real(LN2_HIGH)), sub(f, sub(shortfall, mul(n, w.real(LN2_LOW)))));
  const zero = w.real(0);
  const finite = v128.bitselect(value, x, lt(x, w.real(Number.POSITIVE_INFINITY)));
  // All ones is a NaN.
  return v128.or(v128.bitselect(w.real(Number.NEGATIVE_INFINITY), finite, f32x4.eq(x, zero)), lt(x, zero));
}

/**
 * Evaluates an odd function, using `near` for magnitudes below `limit` and `far` for the rest. `far` is skipped if no
 * lane needs it.
 */
function odd(
  w: Writer,
  x: Code,
  limit: number,
  near: (size: Code, square: Code) => Code,
  far: (size: Code) => Code,
): Code {
  const size = w.vector(f32x4.abs(x));
  const value = w.vector(near(size, w.vector(mul(x, x))));
  const beyond = w.vector(f32x4.le(w.real(limit), size));
  w.when(i32x4.bitmask(beyond), () => w.add(set(value, v128.bitselect(far(size), value, beyond))));
  return v128.or(value, v128.and(x, w.real(-0)));
}

function tanh(w: Writer, x: Code): Code {
  return odd(
    w,
    x,
    TANH_NEAR,
    (size, square) => add(size, mul(mul(size, square), polynomial(w, TANH, square))),
    (size) => sub(w.real(1), div(w.real(2), add(exp(w, w.vector(add(size, size))), w.real(1)))),
  );
}

function erf(w: Writer, x: Code): Code {
  return odd(
    w,
    x,
    1,
    (size, square) => add(size, mul(size, polynomial(w, ERF, square))),
    (size) => {
      const past = w.vector(sub(f32x4.pmin(size, w.real(ERF_FAR)), w.real(1)));
      return sub(w.real(1), exp(w, w.vector(polynomial(w, LOG_ERFC, past))));
    },
  );
}

/** Each reads its argument several times, so that should be a local. */
export const FUNCTIONS: Readonly<Record<string, (w: Writer, x: Code) => Code>> = { exp, log, tanh, erf };
