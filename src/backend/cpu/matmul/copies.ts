// WebAssembly that widens blocks of a matmul's operands into scratch memory, and rounds its sums back out.

import { DTYPES, type DType } from '../../../base/dtype.js';
import type { Procedure } from '../wasm/encoding.js';
import { elementsOf, transpose } from '../wasm/floats.js';
import { i32, v128 } from '../wasm/instructions.js';
import { advance, procedure, repeat, set, times } from '../wasm/procedure.js';
import { GROUP_BYTES } from './layout.js';

// Steps and pitches are in bytes. A widened row's groups are `groupStep` apart: side by side, or each in its own panel.

/** Widens whole groups from an operand whose rows are contiguous. */
function widenRows(dtype: DType): Procedure {
  return procedure('widenRows', ['from', 'rowStep', 'rows', 'groups', 'to', 'pitch', 'groupStep'], (p, local) => {
    const { wide, loadGroup } = elementsOf(dtype, local);
    const [source, target] = times(2, () => local('i32'));
    const group = times(2, () => local('v128'));
    return repeat(local, p.rows, [
      set(source, p.from),
      set(target, p.to),
      repeat(local, p.groups, [
        loadGroup(group, source),
        group.map((vector, half) => v128.store(target, vector, 16 * half)),
        advance(source, 2 * wide.lanes * DTYPES[dtype].bytes),
        advance(target, p.groupStep),
      ]),
      advance(p.from, p.rowStep),
      advance(p.to, p.pitch),
    ]);
  });
}

/**
 * Widens an operand whose columns are contiguous, by transposing `down` × `groups` squares that are one group on a
 * side.
 */
function widenColumns(dtype: DType): Procedure {
  return procedure('widenColumns', ['from', 'columnStep', 'down', 'groups', 'to', 'pitch', 'groupStep'], (p, local) => {
    const { wide, loadGroup } = elementsOf(dtype, local);
    const [source, target] = times(2, () => local('i32'));
    const columns = times(wide.lanes, () => times(2, () => local('v128')));
    const rows = times(2, (half) => transpose(columns.map((group) => group[half]))).flat();
    return repeat(local, p.groups, [
      times(2, (half) => [
        set(source, p.from),
        set(target, p.to),
        repeat(local, p.down, [
          columns.map((group, column) => loadGroup(group, i32.add(source, i32.mul(p.columnStep, column)))),
          rows.map((row) => [v128.store(target, row, 16 * half), advance(target, p.pitch)]),
          advance(source, 2 * wide.lanes * DTYPES[dtype].bytes),
        ]),
        advance(p.from, i32.mul(p.columnStep, wide.lanes)),
      ]),
      advance(p.to, p.groupStep),
    ]);
  });
}

/** Widens a block of any layout, an element at a time. */
function widenEach(dtype: DType): Procedure {
  const params = ['from', 'rowStep', 'columnStep', 'rows', 'columns', 'to', 'pitch', 'groupStep'] as const;
  return procedure('widenEach', params, (p, local) => {
    const { wide, loadOne } = elementsOf(dtype, local);
    const [source, across] = times(2, () => local('i32'));
    const value = local('v128');
    const group = i32.mul(i32.shrU(across, Math.log2(GROUP_BYTES)), p.groupStep);
    return repeat(local, p.rows, [
      set(source, p.from),
      set(across, 0),
      repeat(local, p.columns, [
        loadOne(value, source),
        wide.storeOne(i32.add(p.to, i32.add(group, i32.and(across, GROUP_BYTES - 1))), value),
        advance(source, p.columnStep),
        advance(across, wide.bytes),
      ]),
      advance(p.from, p.rowStep),
      advance(p.to, p.pitch),
    ]);
  });
}

/** Each row is `groups` whole groups, which must be contiguous in the result, and then `rest` elements. */
function narrow(dtype: DType): Procedure {
  return procedure('narrow', ['from', 'pitch', 'rows', 'groups', 'rest', 'to', 'rowStep', 'columnStep'], (p, local) => {
    const { wide, storeGroup, storeOne } = elementsOf(dtype, local);
    const [source, target] = times(2, () => local('i32'));
    return repeat(local, p.rows, [
      set(source, p.from),
      set(target, p.to),
      repeat(local, p.groups, [
        storeGroup(target, v128.load(source), v128.load(source, 16)),
        advance(source, GROUP_BYTES),
        advance(target, 2 * wide.lanes * DTYPES[dtype].bytes),
      ]),
      repeat(local, p.rest, [
        storeOne(target, wide.loadOne(source)),
        advance(source, wide.bytes),
        advance(target, p.columnStep),
      ]),
      advance(p.from, p.pitch),
      advance(p.to, p.rowStep),
    ]);
  });
}

export function copies(dtype: DType): Procedure[] {
  return [widenRows(dtype), widenColumns(dtype), widenEach(dtype), narrow(dtype)];
}
