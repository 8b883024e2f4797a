// Checked loads and stores of four lanes: one wide access where they are neighbours, else one for each.

import { DTYPES, type DType, isNarrowFloat } from '../../../base/dtype.js';
import { type Access, PROVED } from '../../../kernel/ir.js';
import type { Code } from '../wasm/encoding.js';
import { HALF_FORMATS, type HalfFormat } from '../wasm/floats.js';
import { codeOf, f32x4, i16x8, i32, i32x4, v128 } from '../wasm/instructions.js';
import { either, set, times, when } from '../wasm/procedure.js';
import { FRAME } from './frame.js';
import { both } from './operators.js';
import { type Affine, ALL_LANES, Inexpressible, LANES, type Mask, type Value, type Writer } from './writer.js';

export interface ArrayPlace {
  readonly dtype: DType;
  readonly address: Code;
  readonly length: Code;
  /** The number of indices at which a four-element access fits in the array. */
  readonly starts: Code;
}

/** Elements of one size, each moved to or from the low bits of a lane. */
interface Width {
  loadOne(address: Code): Code;
  storeOne(address: Code, value: Code): Code;
  load(address: Code): Code;
  store(address: Code, lanes: Code): Code;
}

const packed = (lanes: Code, count: number): Code =>
  v128.shuffle(
    lanes,
    lanes,
    times(count, (i) => (i % LANES) * (count / LANES)),
  );

const WIDTHS: Readonly<Record<number, Width>> = {
  1: {
    loadOne: i32.load8U,
    storeOne: i32.store8,
    load: (address) => i32x4.extendLowU(i16x8.extendLowU(v128.load32Zero(address))),
    store: (address, lanes) => v128.store32(address, packed(lanes, 16)),
  },
  2: {
    loadOne: i32.load16U,
    storeOne: i32.store16,
    load: v128.load16x4U,
    store: (address, lanes) => v128.store64(address, packed(lanes, 8)),
  },
  4: { loadOne: i32.load, storeOne: i32.store, load: v128.load, store: v128.store },
};

function formatOf(dtype: DType): HalfFormat {
  const format = HALF_FORMATS[dtype];
  if (!format) throw new Inexpressible(`converting ${dtype}`);
  return format;
}

/** From an element's bits, whatever lies above them, to the type that it computes in. */
export function decode(w: Writer, dtype: DType, bits: Code): Code {
  const { bytes, kind } = DTYPES[dtype];
  if (bytes === 4) return bits;
  if (dtype === 'bool') return w.vector(i32x4.ne(bits, w.integer(0)));
  if (isNarrowFloat(dtype)) {
    return w.vector(formatOf(dtype).widen(bits, (low, high) => v128.shuffle(low, high, [0, 8, 2, 10, 4, 12, 6, 14])));
  }
  const spare = 32 - 8 * bytes;
  return w.vector((kind === 'uint' ? i32x4.shrU : i32x4.shrS)(i32x4.shl(bits, spare), spare));
}

export function encode(w: Writer, dtype: DType, value: Code): Code {
  if (dtype === 'bool') return w.vector(v128.and(value, w.integer(1)));
  if (!isNarrowFloat(dtype)) return value;
  return w.vector(v128.bitselect(w.integer(0x7fff), formatOf(dtype).round(value), f32x4.ne(value, value)));
}

export class Accesses {
  readonly #w: Writer;
  readonly #arrays: readonly (ArrayPlace | undefined)[];
  readonly #thread: Code;

  /** `thread` is the first lane's place in the launch. */
  constructor(writer: Writer, arrays: readonly (ArrayPlace | undefined)[], thread: Code) {
    this.#w = writer;
    this.#arrays = arrays;
    this.#thread = thread;
  }

  array(id: number): ArrayPlace {
    const array = this.#arrays[id];
    if (!array || !WIDTHS[DTYPES[array.dtype].bytes]) throw new Inexpressible('a local or 64-bit array');
    return array;
  }

  load(access: Access, index: Value, mask: Mask): Value {
    const w = this.#w;
    const array = this.array(access.array);
    const width = WIDTHS[DTYPES[array.dtype].bytes];
    const bits = w.local('v128');
    const gather = w.capture(() => {
      const allowed = this.#check(access, index, mask);
      // The other lanes read the first element, which is in the heap even if the array is empty.
      const safe = w.vector(v128.and(index.vector, allowed));
      const [first, ...rest] = times(LANES, (lane) => width.loadOne(addressOf(array, i32x4.extract(safe, lane))));
      const lanes = rest.reduce<Code>((vector, one, i) => i32x4.replace(vector, i + 1, one), i32x4.splat(first));
      w.add(set(bits, v128.and(lanes, allowed)));
    });
    const { affine } = index;
    if (affine) {
      const at = addressOf(array, affine.base);
      const wide = affine.step === 1 ? width.load(at) : i32x4.splat(width.loadOne(at));
      w.add(either(fits(array, affine), set(bits, wide), gather));
    } else w.add(gather);
    return { vector: decode(w, array.dtype, bits) };
  }

  store(access: Access, index: Value, value: Value, mask: Mask): void {
    const w = this.#w;
    const array = this.array(access.array);
    const width = WIDTHS[DTYPES[array.dtype].bytes];
    const bits = encode(w, array.dtype, value.vector);
    const scatter = w.capture(() => {
      const allowed = w.scalar(i32x4.bitmask(this.#check(access, index, mask)));
      for (let lane = 0; lane < LANES; lane++) {
        const at = addressOf(array, i32x4.extract(index.vector, lane));
        w.add(when(i32.and(allowed, 1 << lane), width.storeOne(at, i32x4.extract(bits, lane))));
      }
    });
    const { affine } = index;
    if (affine?.step === 1) {
      const whole = i32.and(fits(array, affine), i32.eq(mask.bits, ALL_LANES));
      w.add(either(whole, width.store(addressOf(array, affine.base), bits), scatter));
    } else w.add(scatter);
  }

  /**
   * Records a fault, keeping the first fault of the lowest thread. That is the one that running the threads in order
   * would meet first.
   */
  fault(site: number, lanes: Code, details: readonly Code[], unsigned: readonly boolean[]): void {
    const w = this.#w;
    const lane = i32.ctz(i32x4.bitmask(lanes));
    const thread = i32.add(this.#thread, lane);
    const flags = unsigned.reduce((sum, flag, i) => sum | (Number(flag) << i), 0);
    const record = [
      i32.store(w.frame, thread, 4 * FRAME.thread),
      i32.store(w.frame, lane, 4 * FRAME.lane),
      i32.store(w.frame, codeOf(site), 4 * FRAME.site),
      i32.store(w.frame, codeOf(flags), 4 * FRAME.unsigned),
      times(3, (i) => v128.store(w.frame, details[i] ?? w.integer(0), 4 * FRAME.details + 16 * i)),
    ];
    w.add(when(v128.anyTrue(lanes), when(i32.ltU(thread, i32.load(w.frame, 4 * FRAME.thread)), record)));
  }

  /** The lanes that may make the access. */
  #check(access: Access, index: Value, mask: Mask): Code {
    if (access.site === PROVED) return mask.vector;
    const w = this.#w;
    const length = i32x4.splat(this.array(access.array).length);
    const inside = w.vector(i32x4.ltU(index.vector, length));
    this.fault(access.site, v128.andNot(mask.vector, inside), [index.vector, length], [access.index.type === 'u32']);
    return w.vector(v128.and(mask.vector, inside));
  }
}

function addressOf({ address, dtype }: ArrayPlace, index: Code): Code {
  return i32.add(address, i32.shl(index, Math.log2(DTYPES[dtype].bytes)));
}

/**
 * Whether a wide access stays inside the array. A proof of bounds covers only the active lanes, so even a proved access
 * is checked.
 */
function fits({ length, starts }: ArrayPlace, { base, step, holds }: Affine): Code {
  return both(i32.ltU(base, step === 1 ? starts : length), holds) as Code;
}
