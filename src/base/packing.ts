// How quantised weights lie in memory. Every file format is repacked, exactly, into these words.
//
// A piece is as many neighbouring terms of a row as fill 16 bytes, which one lane of a GPU loads at once. The pieces of two rows
// alternate, so that eight lanes read a whole cache line. Only fp8 lies row by row, as a library's matmul takes it.
//
// Codes of 8 bits are signed bytes, in order. Narrower codes have their low four bits in the piece: terms 8i + 2j and 8i + 2j + 1
// are at bits 4j and 4j + 16 of word i, so that one mask gives a pair of 16-bit floats. Their other bits are in a second plane,
// paired in the same way.

/** What floats can be rounded to. */
export const QUANTIZATIONS = ['fp8', 'int8', 'int4'] as const;
export type Quantization = (typeof QUANTIZATIONS)[number];

export interface Packing {
  readonly bits: 4 | 5 | 6 | 8;
  /** The codes are floats, of the format e4m3. */
  readonly fp8?: boolean;
  /** How many terms of a row share a scale: 16, or a multiple of 32. */
  readonly group: number;
  /**
   * Nested scales are GGUF's K formats: a byte for each group, times an f16 for every 256 terms. With offsets, a group has 32
   * terms and a second such product, which is subtracted. Without, it has 16 and its byte is signed.
   */
  readonly scales: 'f16' | 'f32' | 'nested';
  /** A value is (code − zero) × scale, or code × scale + offset. With neither, the zero is 2^(bits − 1). */
  readonly shift?: 'zeros' | 'offsets';
}

/**
 * A plane with an entry for every `span` terms of a row, laid out as [tile, entry, row of the tile]. Unless it is `wide`, an entry
 * has 16 bits, and rows r and r + 8 of a tile share a word.
 */
export interface Field {
  readonly at: number;
  readonly span: number;
  readonly count: number;
  readonly wide: boolean;
}

/** Neighbouring rows with one packing. Places are counted in words. */
export interface Section {
  readonly packing: Packing;
  readonly firstRow: number;
  /** A multiple of `TILE_ROWS`. */
  readonly rows: number;
  /** A multiple of `RUN`. */
  readonly terms: number;
  /** The planes of the pieces, and of the bits past the fourth. */
  readonly low: number;
  readonly high: number;
  /** The scales and then any zeros or offsets; or if nested, the bytes, their factors, and any factors of the offsets. */
  readonly fields: readonly Field[];
  readonly end: number;
}

export const TILE_ROWS = 16;
export const RUN = 32;
const NESTED_TERMS = 256;

export const pieceTerms = ({ bits }: Packing): number => (bits === 8 ? 16 : 32);

/** The words of the second plane for each piece. */
export const highWords = ({ bits }: Packing): number => (bits === 8 ? 0 : bits - 4);

export function fieldsOf({ group, scales, shift }: Packing): Pick<Field, 'span' | 'wide'>[] {
  const spans = scales === 'nested' ? [RUN, NESTED_TERMS, NESTED_TERMS] : [group, group];
  return spans.slice(0, shift ? undefined : -1).map((span) => ({ span, wide: scales === 'f32' }));
}

/** Lays the sections out one after another. */
export function sectionsOf(parts: readonly Pick<Section, 'packing' | 'rows'>[], terms: number): Section[] {
  let [end, nextRow] = [0, 0];
  const take = (words: number): number => {
    end += words;
    return end - words;
  };
  return parts.map(({ packing, rows }) => {
    const pieces = (rows * terms) / pieceTerms(packing);
    const [low, high] = [take(4 * pieces), take(highWords(packing) * pieces)];
    const fields = fieldsOf(packing).map(({ span, wide }): Field => {
      const count = Math.ceil(terms / span);
      return { at: take((rows * count) / (wide ? 1 : 2)), span, count, wide };
    });
    // The next section starts on a cache line.
    take(-end & 31);
    nextRow += rows;
    return { packing, firstRow: nextRow - rows, rows, terms, low, high, fields, end };
  });
}
