// Decides which of a model's matrices stay packed, and how.

import { isDeepStrictEqual } from 'node:util';
import { type Packing, type Quantization, TILE_ROWS } from '../../base/packing.js';
import { PackedMatrix } from '../../index.js';
import type { Target } from './layout.js';

export interface Packed {
  readonly sections: readonly { readonly packing: Packing; readonly rows: number }[];
  readonly order?: Int32Array;
  /** Set if floats are rounded to it as they load. */
  readonly form?: Quantization;
}

/** Neighbouring parts with one packing share a section. Undefined if parts that differ would share a tile. */
function sectionsOf({ parts, shape: [allRows], stacked }: Target): Packed['sections'] | undefined {
  const starts: { packing: Packing; firstRow: number }[] = [];
  for (const { stored, firstRow, rowStep } of parts) {
    const packing = stored.quantised?.packing;
    if (packing === undefined) return undefined;
    if (isDeepStrictEqual(packing, starts.at(-1)?.packing)) continue;
    if (starts.length > 0 && (stacked || rowStep > 1 || firstRow % TILE_ROWS !== 0)) return undefined;
    starts.push({ packing, firstRow });
  }
  return starts.map(({ packing, firstRow }, i) => ({ packing, rows: (starts[i + 1]?.firstRow ?? allRows) - firstRow }));
}

/**
 * Undefined for a target that is a tensor of floats. That includes the rare one whose quantised parts cannot be one packed matrix,
 * which are unpacked as they load.
 */
export function packedAs(target: Target, quantize: Quantization | undefined): Packed | undefined {
  const { shape, parts, role, stacked = TILE_ROWS } = target;
  if (shape.length === 1 || stacked % TILE_ROWS !== 0) return undefined;
  if (quantize && role) {
    // Every token's logit comes straight from a row of these, so they keep more bits.
    const form = role === 'tokens' ? 'int8' : quantize;
    return { sections: [{ packing: PackedMatrix.packingFor(form, shape[1]), rows: shape[0] }], form };
  }
  const sections = sectionsOf(target);
  const { order } = parts[0].stored.quantised ?? {};
  const agree = parts.every(({ stored }) => isDeepStrictEqual(stored.quantised?.order, order));
  return sections && agree ? { sections, order } : undefined;
}
