// One record for each kind of tensor core: what it multiplies, and how tiles reach it.

import { DTYPES, type DType } from '../../../../base/dtype.js';
import type { Program } from '../../../ir.js';
import { type Factor, LOADERS, type SharedTile, type TileProduct, type Tiling } from '../../../tiles.js';

export interface TensorCores {
  /**
   * With `inline`, the block's own threads load a tile between two barriers. Otherwise four more warps load ahead into
   * a ring of stages, with `cp.async` or, where they can, with bulk tensor copies.
   */
  readonly loads: 'inline' | 'async' | 'bulk';
  /** The operands of `mma.sync` and of `wgmma`. Products of any other type are loops. */
  readonly mma: readonly DType[];
  readonly wgmma: readonly DType[];
  /** Whether `mma.sync` takes 16 terms of a 16-bit float at once, and not 8. */
  readonly longSteps?: boolean;
}

const AMPERE_TYPES: readonly DType[] = ['f16', 'bf16', 'f32', 'i8'];
const ADA_TYPES: readonly DType[] = [...AMPERE_TYPES, 'f8_e4m3', 'f8_e5m2'];

export const CORES = {
  none: { loads: 'inline', mma: [], wgmma: [] },
  turing: { loads: 'inline', mma: ['f16'], wgmma: [] },
  ampere: { loads: 'async', mma: AMPERE_TYPES, wgmma: [], longSteps: true },
  ada: { loads: 'async', mma: ADA_TYPES, wgmma: [], longSteps: true },
  hopper: { loads: 'bulk', mma: ADA_TYPES, wgmma: ADA_TYPES, longSteps: true },
} as const satisfies Record<string, TensorCores>;

/** Hopper's own instructions exist only in machine code for sm_90a. */
export function coresOf(arch: number, ptx = false): TensorCores {
  if (arch === 90 && !ptx) return CORES.hopper;
  return arch >= 89 ? CORES.ada : arch >= 80 ? CORES.ampere : CORES.turing;
}

/** An operand's type, as PTX spells it. */
export function operandType(dtype: DType): string {
  return { f32: 'tf32', i8: 's8' }[dtype as string] ?? dtype.replace('f8_', '');
}

export function isInRegisters({ arrays }: Program, { array }: Factor): boolean {
  return arrays[array].space === 'local';
}

/** Whether the terms of a sum are neighbours in memory, in the left operand and in the right one. */
export function termsAreAdjacent({ a, b }: TileProduct): [left: boolean, right: boolean] {
  return [!a.transposed, b.transposed];
}

export const REGISTERS = 65536;

/** The tensor cores keep only about 14 bits of a sum of fp8 products, so each product is added up apart, in f32. */
export function finishesAtOnce({ dtype }: TileProduct): boolean {
  return DTYPES[dtype].kind === 'float' && DTYPES[dtype].bytes === 1;
}

/** The columns of one wgmma. */
export function instructionColumns(product: TileProduct): number {
  return finishesAtOnce(product) && product.columns > 128 ? product.columns / 2 : product.columns;
}

/** The assembler wants one wgmma to fit the registers that a thread starts with, whatever it is handed later. */
export function fitsRegisters(program: Program, product: TileProduct, blocksPerProcessor: number): boolean {
  const threads = blocksPerProcessor * (32 * (program.tiling as Tiling).warps + LOADERS);
  return instructionColumns(product) / 2 + 32 <= 8 * Math.floor(REGISTERS / threads / 8);
}

export function instructionFor(cores: TensorCores, program: Program, product: TileProduct): 'wgmma' | 'mma' | 'loops' {
  const { dtype, tf32, a, b } = product;
  const isPlain = ({ array }: Factor): boolean =>
    (program.arrays[array] as { tile?: SharedTile }).tile?.swizzled === false;
  if (isPlain(a) || isPlain(b)) return 'loops';
  // wgmma transposes only 16-bit operands.
  const suits = DTYPES[dtype].bytes === 2 || (termsAreAdjacent(product).every(Boolean) && !isInRegisters(program, a));
  if (cores.wgmma.includes(dtype) && suits && (dtype !== 'f32' || tf32) && fitsRegisters(program, product, 1))
    return 'wgmma';
  return cores.mma.includes(dtype) ? 'mma' : 'loops';
}
