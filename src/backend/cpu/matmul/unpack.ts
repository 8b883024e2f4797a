// WebAssembly that unpacks rows of quantised weights into scratch memory, as f32. base/packing.ts has their layout.

import { highWords, type Packing, pieceTerms, RUN, type Section } from '../../../base/packing.js';
import type { Code, Procedure } from '../wasm/encoding.js';
import { elementsOf, HALF_FORMATS, type HalfFormat, ZERO } from '../wasm/floats.js';
import { f32x4, i16x8, i32, i32x4, v128 } from '../wasm/instructions.js';
import { advance, type Declare, either, type Local, procedure, repeat, set, times } from '../wasm/procedure.js';

const real = (value: number): Code => v128.repeat(new Uint32Array(Float32Array.of(value).buffer)[0]);

/** Factors that bring a field of `bits`, of each of four pairs from the `first`, to the top of its 16-bit lane. */
const lifting = (bits: number, first: number): Code =>
  v128.words(times(4, (pair) => 0x10001 * 2 ** (16 - bits * (first + pair + 1))));

/** Eight codes as signed 16-bit lanes, less their centre. An fp8 becomes the bits of an f16 that is 256 times smaller. */
function eightCodes(packing: Packing, low: Code, high: Code, eighth: number): Code {
  if (packing.bits === 8) {
    const bytes = v128.load8x8S(low, 8 * (eighth % 2));
    return packing.fp8 ? v128.and(i16x8.shl(bytes, 7), v128.repeat(0xbf80bf80)) : bytes;
  }
  const extra = highWords(packing);
  let codes = i16x8.shrU(i16x8.mul(v128.load32Splat(low, 4 * eighth), lifting(4, 0)), 12);
  if (extra > 0) {
    const [word, first] = [(extra * eighth) >> 2, (4 * eighth) % (16 / extra)];
    const top = i16x8.mul(v128.load32Splat(high, 4 * word), lifting(extra, first));
    codes = v128.or(codes, i16x8.shl(i16x8.shrU(top, 16 - extra), 4));
  }
  return i16x8.sub(codes, v128.repeat(0x10001 * 2 ** (packing.bits - 1)));
}

function sectionCode(
  section: Section,
  p: Record<'words' | 'row' | 'start' | 'depth' | 'to', Local>,
  local: Declare,
): Code {
  const { packing, fields, terms, firstRow } = section;
  const { bits, fp8, scales, shift } = packing;
  const [row, term, low, high] = times(4, () => local('i32'));
  const [codes, scale, lift, offset] = times(4, () => local('v128'));
  const { wide } = elementsOf('f32', local);
  const [size, centre] = [pieceTerms(packing), real(2 ** (bits - 1))];
  const { widen } = HALF_FORMATS.f16 as HalfFormat;
  const join =
    (first: number) =>
    (a: Code, b: Code): Code =>
      v128.shuffle(
        a,
        b,
        times(8, (lane) => first + (lane >> 1) + 8 * (lane & 1)),
      );
  const entryAt = (index: number, half: number): Code => {
    const { at, span, count, wide } = fields[index];
    const entry = i32.add(i32.mul(i32.shrU(row, 4), count), i32.divU(i32.add(term, 16 * half), span));
    const inTile = wide
      ? i32.shl(i32.and(row, 15), 2)
      : i32.add(i32.shl(i32.and(row, 7), 2), i32.shrU(i32.and(row, 8), 2));
    return i32.add(i32.add(p.words, 4 * at), i32.add(i32.mul(entry, wide ? 64 : 32), inTile));
  };
  const load = (into: Local, index: number, half: number): Code =>
    scales === 'f32'
      ? set(into, v128.load32Splat(entryAt(index, half)))
      : [set(into, v128.load16Splat(entryAt(index, half))), set(into, widen(into, join(0)))];
  const byte = (index: number, signed: boolean): Code => {
    const loaded = i32x4.splat(i32.load8U(entryAt(0, 0), index));
    return f32x4.fromI32S(signed ? i32x4.shrS(i32x4.shl(loaded, 24), 24) : loaded);
  };
  const scaling = (half: number): Code => {
    if (scales !== 'nested') {
      const second =
        shift === 'zeros' ? [load(lift, 1, half), set(lift, f32x4.sub(centre, lift))] : shift && load(offset, 1, half);
      return [load(scale, 0, half), second ?? []];
    }
    const second = shift ? [load(offset, 2, 0), set(offset, f32x4.neg(f32x4.mul(offset, byte(1, false))))] : [];
    return [load(scale, 1, 0), set(scale, f32x4.mul(scale, byte(half, !shift))), second];
  };
  const value = (upper: number): Code => {
    if (fp8) return f32x4.mul(f32x4.mul(widen(codes, join(4 * upper)), real(256)), scale);
    const centred = f32x4.fromI32S((upper ? i32x4.extendHighS : i32x4.extendLowS)(codes));
    return shift ? wide.multiplyAdd(f32x4.add(centred, lift), scale, offset) : f32x4.mul(centred, scale);
  };
  const pieces = terms / size;
  const piece = fp8
    ? i32.add(i32.mul(row, pieces), i32.divU(term, size))
    : i32.add(i32.shl(i32.add(i32.mul(i32.shrU(row, 1), pieces), i32.divU(term, size)), 1), i32.and(row, 1));
  const step = fp8 ? 1 : 2;
  return [
    set(row, i32.sub(p.row, firstRow)),
    set(term, p.start),
    set(low, i32.add(i32.add(p.words, 4 * section.low), i32.shl(piece, 4))),
    set(high, i32.add(i32.add(p.words, 4 * section.high), i32.mul(piece, 4 * highWords(packing)))),
    set(lift, centre),
    set(offset, ZERO),
    repeat(local, i32.divU(p.depth, RUN), [
      times(4, (eighth) => [
        eighth === 0 || (eighth === 2 && packing.group === 16) ? scaling(eighth / 2) : [],
        set(codes, eightCodes(packing, low, high, eighth)),
        times(2, (upper) => v128.store(p.to, value(upper), 32 * eighth + 16 * upper)),
        (8 * (eighth + 1)) % size === 0 ? advance(low, 16 * step) : [],
      ]),
      advance(high, 8 * highWords(packing)),
      advance(term, RUN),
      advance(p.to, 4 * RUN),
    ]),
  ];
}

/** Unpacks `depth` terms of one row, from term `start`. Both are multiples of 32. */
export function unpackRow(sections: readonly Section[]): Procedure {
  return procedure('unpackRow', ['words', 'row', 'start', 'depth', 'to'], (p, local) =>
    sections.reduceRight<Code>(
      (later, section) =>
        either(i32.ltU(p.row, section.firstRow + section.rows), sectionCode(section, p, local), later),
      [],
    ),
  );
}
