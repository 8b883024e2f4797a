// Rounds rows of floats to codes and scales.

import type { Packing, Quantization } from '../../base/packing.js';
import type { Tensor } from '../tensor.js';

/** What `writeRows` takes. */
export interface Rounded {
  readonly codes: Tensor;
  readonly fields: readonly Tensor[];
}

const GROUP = 32;
const REFITS = 3;
/** Keeps a group of zeros from dividing by zero. */
const TINY = 1e-30;

export function packingFor(form: Quantization, terms: number): Packing {
  if (form === 'fp8') return { bits: 8, fp8: true, group: terms, scales: 'f32' };
  return form === 'int8'
    ? { bits: 8, group: GROUP, scales: 'f16' }
    : { bits: 4, group: GROUP, scales: 'f16', shift: 'offsets' };
}

const fused = (name: string, compute: (...operands: Tensor[]) => Tensor, x: Tensor, ...rest: Tensor[]): Tensor =>
  x.applyFused({ name, compute }, ...rest);

const ALONG = { keepDims: true } as const;

const largestOf = (x: Tensor): Tensor => x.cast('f32').abs().max(-1, ALONG);

const nibbles = (x: Tensor, scale: Tensor, offset: Tensor): Tensor =>
  x.sub(offset).div(scale.cast('f32').maximum(TINY)).round().clamp(0, 15);

/** From a group's range, it rounds and then fits the line through the codes by least squares, several times over. */
function fitLine(x: Tensor): Tensor[] {
  let offset = x.min(-1, ALONG);
  let scale = fused('spread', (x, least) => x.max(-1, ALONG).sub(least).div(15), x, offset);
  const mean = x.mean(-1, ALONG);
  for (let refit = 0; refit < REFITS; refit++) {
    const codes = fused('nibbles', nibbles, x, scale, offset);
    const middle = codes.mean(-1, ALONG);
    const slope = (x: Tensor, codes: Tensor, middle: Tensor): Tensor =>
      codes.sub(middle).mul(x).sum(-1, ALONG).div(codes.sub(middle).square().sum(-1, ALONG).maximum(TINY));
    scale = fused('slope', slope, x, codes, middle);
    offset = mean.sub(scale.mul(middle));
  }
  return [scale.cast('f16'), offset.cast('f16')];
}

/** `rows` is [rows, terms]. Within a scope, which frees the temporaries. */
export function roundRows(rows: Tensor, form: Quantization): Rounded {
  if (form === 'fp8') {
    const scales = fused('fp8Scales', (x) => largestOf(x).div(448).maximum(TINY), rows);
    return { codes: fused('toFp8', (x, scales) => x.div(scales).cast('f8_e4m3'), rows, scales), fields: [scales] };
  }
  const [count, terms] = rows.shape;
  const whole = terms % GROUP === 0 ? rows : rows.pad([[0, GROUP - (terms % GROUP)]], { mode: 'edge' });
  const x = whole.cast('f32').reshape([count, -1, GROUP]);
  const fields = form === 'int4' ? fitLine(x) : [fused('byteScales', (x) => largestOf(x).div(127).cast('f16'), x)];
  const bytes = (x: Tensor, scale: Tensor): Tensor =>
    x.div(scale.cast('f32').maximum(TINY)).round().clamp(-127, 127).add(128);
  const codes = fused(
    `${form}Codes`,
    (...all) => Reflect.apply(form === 'int4' ? nibbles : bytes, undefined, all).cast('u8'),
    x,
    ...fields,
  );
  return { codes: codes.reshape([count, -1]), fields: fields.map((field) => field.reshape([count, -1])) };
}
