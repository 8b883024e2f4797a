// The dtype in which operands of different dtypes meet.

import { DTYPES, type DType, isFloat, isFp8 } from '../base/dtype.js';
import { atOnce } from '../base/slices.js';
import { nodesUnder, type Value } from './value.js';

const SIGNED: Readonly<Record<number, DType>> = { 1: 'i8', 2: 'i16', 4: 'i32', 8: 'i64' };

export function join(a: DType, b: DType): DType {
  if (a === b || b === 'bool') return a;
  if (a === 'bool') return b;
  const [x, y] = [DTYPES[a], DTYPES[b]];
  if (isFloat(a) !== isFloat(b)) return isFloat(a) ? a : b;
  if (x.kind === y.kind) return x.bytes === y.bytes ? 'f32' : x.bytes > y.bytes ? a : b;
  const [signed, unsigned] = x.kind === 'int' ? [x, y] : [y, x];
  return SIGNED[Math.max(signed.bytes, 2 * unsigned.bytes)] ?? 'f64';
}

export function promote(values: readonly Value[]): DType {
  let dtype: DType | undefined;
  let hasNumber = false;
  for (let i = 0; i < values.length; i++) {
    const { weak, node } = values[i];
    if (weak) hasNumber = true;
    else dtype = dtype ? join(dtype, node.dtype) : node.dtype;
  }
  if (dtype === undefined) return 'f32';
  if (!hasNumber || isFloat(dtype)) return dtype;
  const numbers = atOnce(nodesUnder(values.filter((value) => value.weak).map((value) => value.node)));
  for (const node of numbers) if (node.kind === 'scalar') node.parameter.sensitive = true;
  if (values.some((value) => value.weak === 'fraction')) return 'f32';
  return dtype === 'bool' ? 'i32' : dtype;
}

/** Arithmetic never gives fp8, in which a sum would saturate and a scaled value would lose its digits. */
export function floating(dtype: DType): DType {
  return isFloat(dtype) && !isFp8(dtype) ? dtype : 'f32';
}

export function numeric(dtype: DType): DType {
  return dtype === 'bool' ? 'i32' : isFloat(dtype) ? floating(dtype) : dtype;
}
