// Text in the kernel language that turns packed weights into the left operands of tensor cores, in registers.
//
// A warp takes a chunk: four pieces of each row of a tile. Lane 4g + q has piece q of rows g and g + 8. A sum may take its terms in
// any order, so the lane gives them to the instruction as if they were the terms that it expects, and loads the same ones of the
// right operand. No lane then needs another's scales.

import { type Codec, DTYPES } from '../../base/dtype.js';
import { highWords, pieceTerms, type Section } from '../../base/packing.js';
import { fieldAt, pieceAt, piecesOf, scalingOf } from './unpacking.js';

export type Half = 'f16' | 'bf16';

/** `unit` is the float whose last place is 1. `fp8` moves a byte's exponent and fraction into place, for a factor to correct. */
const HALVES = {
  f16: { unit: 1024, unitBits: 0x64006400, fp8: { shift: 1, factor: 2 ** 8 } },
  bf16: { unit: 128, unitBits: 0x43004300, fp8: { shift: 4, factor: 2 ** 120 } },
} as const;

export const LANES = 'const lane = t.lane & 31, g = lane >> 2, q = lane & 3;';

export const chunksOf = (section: Section): number => Math.ceil(piecesOf(section) / 4);

const ROWS = [0, 1] as const;

/** `count` words from `at` + `skip`. */
interface Load {
  readonly name: string;
  readonly at: string;
  readonly skip: number;
  readonly count: number;
  readonly stride: number;
}

export interface Chunk {
  readonly first: string;
  readonly step: number;
  readonly count: string;
  readonly ragged: boolean;
}

/** A lane's registers for one chunk. The names of its variables start with `name`. */
export class Fragments {
  readonly #section: Section;
  readonly #dtype: Half;
  readonly #name: string;
  /** The groups in a piece. */
  readonly #groups: number;

  constructor(section: Section, dtype: Half, name: string) {
    this.#section = section;
    this.#dtype = dtype;
    this.#name = name;
    this.#groups = Math.max(1, pieceTerms(section.packing) / section.packing.group);
  }

  /** Each load, for these expressions of the tile and the piece. `stride` is how far it moves for each piece, on average. */
  #loads(tile = '', piece = ''): Load[] {
    const section = this.#section;
    const { packing, low, high, fields } = section;
    const [terms, extra, rows] = [pieceTerms(packing), highWords(packing), packing.fp8 ? 1 : 2];
    const planes = ROWS.flatMap((row) => {
      const plane = (name: string, start: number, count: number): Load => ({
        ...{ name: name + row, count, stride: rows * count, skip: 8 * row * piecesOf(section) * count },
        at: `${start} + ${count} * ${pieceAt(section, `16 * (${tile}) + g`, piece)}`,
      });
      return [plane('Low', low, 4), ...(extra > 0 ? [plane('High', high, extra)] : [])];
    });
    const entries = fields.flatMap((field, i) =>
      (field.span < terms ? [0, 1] : [0]).flatMap((group) =>
        (field.wide ? ROWS : [0]).map((row): Load => {
          const words = field.wide ? 16 : 8;
          return {
            ...{ name: `Field${i}${group}${row}`, count: 1, skip: words * group + 8 * row },
            at: fieldAt(field, tile, 'g', `${terms} * ${piece}`),
            stride: field.count === 1 ? 0 : (words * terms) / field.span,
          };
        }),
      ),
    );
    return [...planes, ...entries].map((load) => ({ ...load, name: this.#name + load.name }));
  }

  get registers(): number {
    return this.#loads().reduce((sum, { count }) => sum + count, 0);
  }

  declare(): string {
    return this.#loads()
      .map(({ name, count }) => `const ${name} = t.array('u32', ${count});`)
      .join('\n');
  }

  /**
   * Loads chunk `first` + `step` × `count`. If it may be `ragged`, a lane that is past the end of the row loads its last piece.
   * Otherwise loads from one `first` share their addresses.
   */
  load(words: string, tile: string, { first, step, count, ragged }: Chunk): string {
    const { fields, packing } = this.#section;
    const isLinear =
      !ragged && fields.every(({ span, count }) => count === 1 || (4 * step * pieceTerms(packing)) % span === 0);
    const piece = isLinear
      ? `4 * (${first}) + q`
      : `Math.min(4 * (${first} + ${step} * (${count})) + q, ${piecesOf(this.#section) - 1})`;
    const loads = this.#loads(tile, 'piece').map(({ name, at, count: length, skip, stride }) => {
      const further = isLinear ? `${skip} + ${Math.round(4 * step * stride)} * (${count})` : skip;
      return `{ const got = t.streamWords(${words}, ${at}, ${length}, ${further}); for (let i = 0; i < ${length}; i++) ${name}[i] = got[i]; }`;
    });
    return `{\nconst piece = ${piece};\n${loads.join('\n')}\n}`;
  }

  copyFrom(other: Fragments): string {
    const from = other.#loads();
    return this.#loads()
      .map(({ name, count }, at) => `for (let i = 0; i < ${count}; i++) ${name}[i] = ${from[at].name}[i];`)
      .join('\n');
  }

  /** Declares the scales and offsets, as pairs. If the chunk is `ragged`, they are zero past the end of the row. */
  scale({ first, step, count, ragged }: Chunk): string {
    const [section, dtype, name] = [this.#section, this.#dtype, this.#name];
    const { packing, fields } = section;
    const live = (value: string): string =>
      ragged ? `4 * (${first} + ${step} * (${count})) + q < ${piecesOf(section)} ? ${value} : 0` : value;
    const lines = ROWS.flatMap((row) =>
      Array.from({ length: this.#groups }, (_, group) => {
        const entries = fields.map(({ span, wide }, i) => {
          const word = `${name}Field${i}${span < pieceTerms(packing) ? group : 0}${wide ? row : 0}[0]`;
          return wide || row === 0 ? word : `(${word} >>> 16)`;
        });
        const { scale, lift, offset } = scalingOf(section, entries, `${group}`);
        const [s, o] = [`${name}Scale${row}${group}`, `${name}Offset${row}${group}`];
        const shift = lift ? `${lift} * ${s}Wide${offset ? ` + ${offset}` : ''}` : '0';
        return `const ${s}Wide = ${scale}, ${s}Live = ${live(`${s}Wide`)}, ${o}Live = t.f32(${live(shift)});
const ${s} = t.pair(${s}Live, ${s}Live, '${dtype}'), ${o} = t.pair(${o}Live, ${o}Live, '${dtype}');`;
      }),
    );
    return lines.join('\n');
  }

  /** The codes of pair `j` of the eight terms from 8 × `i` on, less their centre. Both must be constants once loops are unrolled. */
  #centred(row: number, i: string, j: string): string {
    const [dtype, low, high] = [this.#dtype, `${this.#name}Low${row}`, `${this.#name}High${row}`];
    const { bits, fp8 } = this.#section.packing;
    const { unit, unitBits, fp8: moved } = HALVES[dtype];
    const fma = (a: string, b: string, c: string): string => `t.pairFma(${a}, ${b}, ${c}, '${dtype}')`;
    const both = (value: number): string => `${0x10001 * (DTYPES[dtype].codec as Codec).encode(value)}`;
    const bytes = (picks: string): string =>
      `t.pickBytes(${low}[2 * ${i} + (${j} >> 1)], 0, (${j} & 1) === 0 ? ${picks})`;
    if (fp8) {
      const upper = bytes('0x1404 : 0x3424');
      const rest = `(${upper} >>> ${moved.shift}) & ${0x7f007f00 >>> moved.shift}`;
      return fma(`t.andOr(${upper}, 0x80008000, ${rest})`, both(moved.factor), '0');
    }
    if (bits === 8) {
      // bf16 has room for only seven bits, so the sign bit is a second float, which is subtracted.
      const lower = bytes('0x4140 : 0x4342');
      return fma(`t.andOr(${lower}, 0x800080, ${unitBits})`, both(-1), `t.andOr(${lower}, 0x7f007f, ${unitBits})`);
    }
    let biased = `t.andOr(${low}[${i}] >>> (4 * ${j}), 0xf000f, ${unitBits})`;
    if (bits > 4) {
      const place = `(${bits - 4} * (4 * ${i} + ${j}))`;
      const [word, bit] = [`${high}[${place} >> 4]`, `(${place} & 15)`];
      const aligned = `${bit} < 4 ? t.u32(${word} << (4 - ${bit})) : ${word} >>> (${bit} - 4)`;
      biased = `t.andOr(${aligned}, ${(2 ** (bits - 4) - 1) * 0x100010}, ${biased})`;
    }
    return fma(biased, both(1), both(-unit - 2 ** (bits - 1)));
  }

  /** Declares `into`, the left operand for half `h` of the eight terms from 8 × `i` on. */
  left(into: string, i: string, h: number): string {
    const words = [0, 1].flatMap((j) =>
      ROWS.map((row) => {
        const [scale, offset] = ['Scale', 'Offset'].map((what) => {
          const first = `${this.#name}${what}${row}`;
          return this.#groups === 1 ? `${first}0` : `${i} < 2 ? ${first}0 : ${first}1`;
        });
        const centred = this.#centred(row, i, `${2 * h + j}`);
        return `${into}[${2 * j + row}] = t.pairFma(${centred}, ${scale}, ${offset}, '${this.#dtype}');`;
      }),
    );
    return `const ${into} = t.array('u32', 4);\n${words.join('\n')}`;
  }
}

/** Adds half `h` of eight terms to a lane's four `sums`. `terms` names four words of the right operand. */
export function multiply(sums: string, left: string, terms: string, h: number, dtype: Half): string {
  const right = `const right = t.array('u32', 2); right[0] = ${terms}[${2 * h}]; right[1] = ${terms}[${2 * h + 1}];`;
  return `{ ${right} t.mmaWords(${sums}, ${left}, right, '${dtype}'); }`;
}
