// exp and tanh for attention's scores, in f32 or f64. Only exponents up to zero arise, which makes them short.

import { getOrInsert } from '../../../base/containers/memoise.js';
import type { Code } from '../wasm/encoding.js';
import type { Arithmetic } from '../wasm/floats.js';
import { i32x4, i64x2, v128 } from '../wasm/instructions.js';
import { type Declare, type Local, set, times } from '../wasm/procedure.js';
import { FRAME } from './layout.js';

/**
 * `terms` counts those of Taylor's series. An exponent under `least` gives zero, well before a weight times a value would
 * be subnormal, which is slow on many processors.
 */
const SINGLE = { array: Float32Array, shift: i32x4.shl, fractionBits: 23, bias: 127, terms: 7, least: -70 };
const DOUBLE = { array: Float64Array, shift: i64x2.shl, fractionBits: 52, bias: 1023, terms: 13, least: -600 };

/** The high part of ln 2, with few enough bits that its product with any exponent is exact, and the rest. */
const LN2_HIGH = 0.693359375;
const LN2_LOW = -2.1219444005469057e-4;

const factorial = (n: number): number => (n < 2 ? 1 : n * factorial(n - 1));

/** For use within one procedure, which must run `prologue` first. */
export class Exponentials {
  readonly prologue: Code[] = [];
  readonly #wide: Arithmetic;
  readonly #format: typeof SINGLE | typeof DOUBLE;
  readonly #frame: Local;
  readonly #local: Declare;
  readonly #constants = new Map<string, Local>();

  constructor(wide: Arithmetic, frame: Local, local: Declare) {
    this.#wide = wide;
    this.#format = wide.lanes === 4 ? SINGLE : DOUBLE;
    this.#frame = frame;
    this.#local = local;
  }

  /** A constant passes through the frame, since V8 builds a literal vector anew in several instructions at each use. */
  words(words: readonly number[]): Local {
    return getOrInsert(this.#constants, String(words), () => {
      const [made, offset] = [this.#local('v128'), FRAME.constants + 16 * this.#constants.size];
      this.prologue.push(v128.store(this.#frame, v128.words(words), offset), set(made, v128.load(this.#frame, offset)));
      return made;
    });
  }

  real(value: number): Local {
    return this.words([...new Uint32Array(new this.#format.array(this.#wide.lanes).fill(value).buffer)]);
  }

  /** Replaces `x`, which is not positive, with its exponential. */
  exp(x: Local): Code {
    return this.#reduced(x, (power, rest) => this.#wide.multiplyAdd(power, rest, power), 0);
  }

  /** Replaces `x` with its hyperbolic tangent, which comes from exp(-2|x|) - 1 so as to stay accurate near zero. */
  tanh(x: Local): Code {
    const { add, sub, mul, div, abs, multiplyAdd } = this.#wide;
    const less = this.#local('v128');
    return [
      set(less, mul(abs(x), this.real(-2))),
      this.#reduced(less, (power, rest) => multiplyAdd(power, rest, sub(power, this.real(1))), -1),
      set(x, v128.or(abs(div(less, add(less, this.real(2)))), v128.and(x, this.real(-0)))),
    ];
  }

  /** Writes exp(x) as `power` × (1 + `rest`), and replaces `x` with what `join` makes of those, or with `limit`. */
  #reduced(x: Local, join: (power: Code, rest: Code) => Code, limit: number): Code {
    const { sub, mul, lt, multiplyAdd } = this.#wide;
    const { shift, fractionBits, bias, terms, least } = this.#format;
    const [rounded, n, r, square] = times(4, () => this.#local('v128'));
    // Adding this leaves the nearest integer in the low bits, with the bias of an exponent.
    const rounder = this.real(1.5 * 2 ** fractionBits + bias);
    const coefficient = (power: number): Code => this.real(1 / factorial(power));
    // Even and odd powers are summed apart, since the time goes on the latency of dependent operations.
    const series = (power: number): Code =>
      power + 2 > terms ? coefficient(power) : multiplyAdd(series(power + 2), square, coefficient(power));
    const rest = multiplyAdd(multiplyAdd(series(3), r, series(2)), square, r);
    const [value, vanishes] = [join(shift(rounded, fractionBits), rest), lt(x, this.real(least))];
    return [
      set(rounded, multiplyAdd(x, this.real(Math.LOG2E), rounder)),
      set(n, sub(rounded, rounder)),
      set(r, multiplyAdd(n, this.real(-LN2_LOW), multiplyAdd(n, this.real(-LN2_HIGH), x))),
      set(square, mul(r, r)),
      set(x, limit === 0 ? v128.andNot(value, vanishes) : v128.bitselect(this.real(limit), value, vanishes)),
    ];
  }
}
