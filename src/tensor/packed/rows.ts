// Moves whole rows into and out of a packed matrix.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES, type DType } from '../../base/dtype.js';
import { type Field, highWords, pieceTerms, type Section } from '../../base/packing.js';
import { layoutOf } from '../layout.js';
import { Tensor } from '../tensor.js';
import { dense, emptyOn, kernelOver, type Packed } from './launching.js';
import { bySection, fieldAt, pieceAt, piecesOf, unpackEight, within } from './unpacking.js';

const BLOCK = 256;

/** A thread unpacks eight terms. */
const unpacking = memoise((sections: readonly Section[], dtype: DType, gathers: boolean) => {
  const { terms } = sections[0];
  const unpack = (section: Section): string => `const own = ${within(`row - ${section.firstRow}`, section.rows)};
${unpackEight(section, 'words', 'own', 'eighth', 'values')}`;
  const body = `const line = Math.trunc(t.global.x / ${terms / 8}), eighth = t.global.x % ${terms / 8};
const row = ${gathers ? 't.index(ids[line])' : 'first + line'};
${gathers ? "t.assert(row >= 0 && row < count, 'a row index is out of range', row, count);" : ''}
const values = t.array('f32', 8);
${bySection(sections, 'row', ({ firstRow, rows }) => firstRow + rows, unpack)}
t.store(out, 8 * t.global.x, values);`;
  const schema = { out: `${dtype}[]`, ...(gathers ? { ids: 'i32[]', count: 'i32' } : { first: 'i32' }) };
  return kernelOver(sections, { name: 'unpackRows', schema: schema as never, writes: 'out', block: BLOCK, body });
});

function unpack({ words, sections }: Packed, out: Tensor, args: object): Tensor {
  const kernel = unpacking(sections, out.dtype, 'ids' in args);
  if (out.size > 0)
    out.stream.launch(kernel, { threads: out.size / 8, block: BLOCK }, { words, out, ...args } as never);
  return out;
}

/** Fills `out`, which is [rows, terms] and contiguous, with the rows from `first` on, and returns it. */
export function unpackRows(packed: Packed, out: Tensor, first = 0): Tensor {
  return unpack(packed, out, { first });
}

/** `ids` are i32, and one that is not below `count` is a fault. */
export function gatherRows(packed: Packed, ids: Tensor, dtype: DType, count: number): Tensor {
  return unpack(packed, emptyOn(ids.stream, dtype, [ids.size, packed.sections[0].terms]), { ids: dense(ids), count });
}

/** A thread packs one piece. Terms past the codes' end repeat the last, since they meet only zeros. */
const packingCodes = memoise((sections: readonly Section[], index: number) => {
  const section = sections[index];
  const { packing, low, high } = section;
  const [terms, pieces, extra] = [pieceTerms(packing), piecesOf(section), highWords(packing)];
  const place =
    packing.bits === 8
      ? `lows[j >> 2] |= (code ^ ${packing.fp8 ? 0 : 128}) << (8 * (j & 3));`
      : `lows[j >> 3] |= (code & 15) << (2 * (j & 6) + 16 * (j & 1));
highs[(${extra} * (j >> 1)) >> 4] |= (code >>> 4) << (((${extra} * (j >> 1)) & 15) + 16 * (j & 1));`;
  const body = `const line = Math.trunc(t.global.x / ${pieces}), piece = t.global.x % ${pieces};
const row = ${within(`t.index(places[line]) - ${section.firstRow}`, section.rows)}, at = ${pieceAt(section, 'row', 'piece')};
const lows = t.array('u32', 4), highs = t.array('u32', 2);
let all = t.u32(0);
for (let j = 0; j < ${terms}; j++) {
const code = t.u32(codes[line * width + Math.min(${terms} * piece + j, width - 1)]);
all |= code;
${place}
}
t.assert(all < ${2 ** packing.bits}, 'a code has more than ${packing.bits} bits');
t.store(words, ${low} + 4 * at, lows);
for (let i = 0; i < ${extra}; i++) words[${high} + ${extra} * at + i] = highs[i];`;
  const schema = { codes: 'u8[]', places: 'i32[]', width: 'i32' };
  return kernelOver(sections, { name: 'packCodes', schema, writes: 'words', block: BLOCK, body });
});

const packingField = memoise((sections: readonly Section[], index: number, field: Field) => {
  const { firstRow, rows } = sections[index];
  const body = `const line = Math.trunc(t.global.x / ${field.count}), entry = t.global.x % ${field.count};
const row = ${within(`t.index(places[line]) - ${firstRow}`, rows)};
const bits = t.u32(entries[line * width + Math.min(entry, width - 1)]);
const at = ${fieldAt(field, 'row >> 4', 'row', `${field.span} * entry`)};
${field.wide ? 'words[at] = bits;' : 't.atomicOr(words, at, bits << (2 * t.i32(row & 8)));'}`;
  const schema = { entries: field.wide ? 'u32[]' : 'u16[]', places: 'i32[]', width: 'i32' };
  return kernelOver(sections, { name: 'packScales', schema, writes: 'words', block: BLOCK, body });
});

/** The same bits as unsigned integers. A trace knows memory by one dtype, so this is not for use in one. */
function bitsOf(given: Tensor): Tensor {
  const { stream, storage, offset, dtype, shape } = dense(given);
  return new Tensor(stream, storage, offset, layoutOf(`u${8 * DTYPES[dtype].bytes}` as DType, shape));
}

/**
 * Packs rows that are still zero, all in one section. `places` says where each goes. `fields` are that section's, in order, each
 * [rows, entries] of any dtype of the right width.
 */
export function writeRows(
  packed: Packed,
  index: number,
  places: Tensor,
  codes: Tensor,
  fields: readonly Tensor[],
): void {
  const { words, sections } = packed;
  const launch = (kernel: ReturnType<typeof kernelOver>, each: number, name: string, from: Tensor): void => {
    const args = { words, places, [name]: bitsOf(from), width: from.shape[1] };
    words.stream.launch(kernel, { threads: places.size * each, block: BLOCK }, args as never);
  };
  launch(packingCodes(sections, index), piecesOf(sections[index]), 'codes', codes);
  for (const [i, field] of sections[index].fields.entries())
    launch(packingField(sections, index, field), field.count, 'entries', fields[i]);
}
