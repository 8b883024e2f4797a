// The fallback matmul, for integers and for machines without cuBLAS.

import { memoise } from '../../base/containers/memoise.js';
import { accumulatorOf, type DType } from '../../base/dtype.js';
import { pushBits } from '../../base/elements.js';
import { type KernelDefinition, Trait } from '../../command/command.js';
import type { Fallback } from '../../command/fallback.js';
import { flatLaunch } from '../../command/launch.js';
import type { Matmul } from '../../command/library-calls.js';
import { generatedKernel } from '../../kernel/kernel.js';

export const TILE = 64;
export const DEPTH = 16;
export const THREADS = 256;
// Rows are padded so that a column of stores does not land in one bank of shared memory.
export const PITCH = TILE + 4;
const SIZES = ['m', 'n', 'k', 'aBatch', 'aRow', 'aColumn', 'bBatch', 'bRow', 'bColumn'] as const;

/**
 * Returns statements that locate a block and a thread in a batch of `m` by `n` results, and declare their shared tiles
 * and sums.
 */
export function tileMemory(sum: DType, matrix: string): string {
  return `const across = Math.trunc((n + ${TILE - 1}) / ${TILE});
  const tiles = across * Math.trunc((m + ${TILE - 1}) / ${TILE});
  const ${matrix} = Math.trunc(t.block.x / tiles);
  const top = Math.trunc((t.block.x % tiles) / across) * ${TILE};
  const left = (t.block.x % across) * ${TILE};
  const aTile = t.shared('${sum}', ${DEPTH * PITCH});
  const bTile = t.shared('${sum}', ${DEPTH * PITCH});
  const sums = t.array('${sum}', 16);
  const y = (t.local.x >> 4) * 4;
  const x = (t.local.x & 15) * 4;`;
}

/** Statements that add the product of the two tiles, once they are loaded, to the sums. */
export const MULTIPLY_TILES = `t.barrier();
    for (let depth = 0; depth < ${DEPTH}; depth++) {
      const p = t.load(aTile, depth * ${PITCH} + y, 4);
      const q = t.load(bTile, depth * ${PITCH} + x, 4);
      for (let i = 0; i < 4; i++) for (let j = 0; j < 4; j++) sums[i * 4 + j] += p[i] * q[j];
    }
    t.barrier();`;

/** Returns a launch's values, with `sizes` as its scalars. `reach` is the largest index that the kernel may compute. */
export function launchOf(blocks: number, reach: number, sizes: readonly number[]): number[] {
  const wide = reach + TILE >= 2 ** 31 || blocks * THREADS >= 2 ** 31;
  const values = flatLaunch(blocks, THREADS, Trait.Distinct | (wide ? Trait.Wide : 0));
  for (const size of sizes) pushBits(values, 'i64', size, 'A size');
  return values;
}

/** A kernel that takes these arrays, of which it writes all of `c`, and then these sizes. */
export function tiledKernel(
  name: string,
  dtype: DType,
  arrays: readonly string[],
  sizes: readonly string[],
  text: string,
  result = dtype,
): KernelDefinition {
  const typeOf = (name: string): DType => (name === 'a' || name === 'b' ? dtype : result);
  const schema = Object.fromEntries([
    ...arrays.map((it) => [it, `${typeOf(it)}[]`]),
    ...sizes.map((it) => [it, 'i64']),
  ]);
  return { type: 'kernel', program: generatedKernel(schema, text, { name, block: THREADS, whole: ['c'] }).program };
}

/** The epilogues, applied to a sum `z` that already includes its bias. NaN is preserved. */
const ACTIVATIONS = {
  bias: 'z',
  relu: 'z < 0 ? 0 : z',
  geluTanh: `0.5 * z * (1 + Math.tanh(${Math.sqrt(2 / Math.PI)} * (z + 0.044715 * z * z * z)))`,
} as const;

/** Each block computes a 64 × 64 tile of one matrix in the batch, and each thread computes 4 × 4 elements of it. */
function source(sum: DType, epilogue: Matmul['epilogue']): string {
  return `({ a, b, ${epilogue ? 'bias, ' : ''}c, ${SIZES.map((name) => `${name}: ${name}64`).join(', ')} }, t) => {
  ${SIZES.map((name) => `const ${name} = t.index(${name}64);`).join('\n  ')}
  ${tileMemory(sum, 'matrix')}
  for (let start = t.index(0); start < k; start += ${DEPTH}) {
    for (let part = 0; part < 4; part++) {
      // Neighbouring threads load along whichever axis is contiguous.
      const at = part * ${THREADS} + t.local.x;
      const row = (aColumn === 1 ? at >> 4 : at) & 63;
      const aDepth = (aColumn === 1 ? at : at >> 6) & 15;
      const aInside = top + row < m && start + aDepth < k;
      aTile[aDepth * ${PITCH} + row] = aInside ? a[matrix * aBatch + (top + row) * aRow + (start + aDepth) * aColumn] : 0;
      const column = (bColumn === 1 ? at : at >> 4) & 63;
      const bDepth = (bColumn === 1 ? at >> 6 : at) & 15;
      const bInside = left + column < n && start + bDepth < k;
      bTile[bDepth * ${PITCH} + column] = bInside ? b[matrix * bBatch + (start + bDepth) * bRow + (left + column) * bColumn] : 0;
    }
    ${MULTIPLY_TILES}
  }
  for (let i = 0; i < 4; i++) {
    for (let j = 0; j < 4; j++) {
      if (top + y + i < m && left + x + j < n) {
        const z = sums[i * 4 + j]${epilogue ? ' + bias[left + x + j]' : ''};
        c[(matrix * m + top + y + i) * n + left + x + j] = ${ACTIVATIONS[epilogue ?? 'bias']};
      }
    }
  }
}`;
}

const kernelFor = memoise((dtype: DType, result: DType, epilogue: Matmul['epilogue']) =>
  tiledKernel(
    'matmul',
    dtype,
    epilogue ? ['a', 'b', 'bias', 'c'] : ['a', 'b', 'c'],
    SIZES,
    source(accumulatorOf(dtype), epilogue),
    result,
  ),
);

export function tiledMatmul({ dtype, result, batch, m, n, k, a, b, epilogue }: Matmul): Fallback {
  const blocks = batch * Math.ceil(m / TILE) * Math.ceil(n / TILE);
  const reach = Math.max(
    batch * m * n,
    batch * a.batch + m * a.row + k * a.column,
    batch * b.batch + k * b.row + n * b.column,
  );
  const values = launchOf(blocks, reach, [m, n, k, a.batch, a.row, a.column, b.batch, b.row, b.column]);
  const arrays = epilogue ? [0, 1, 2, 3] : [0, 1, 2];
  return { scratchBytes: 0, launches: [{ kernel: kernelFor(dtype, result, epilogue), values, arrays }] };
}
