// Dense copies of attention's operands, with zeros in their padding. The padding itself may hold anything, and is not read.

import { memoise } from '../../base/containers/memoise.js';
import { sizeOf } from '../../base/shape.js';
import { customOp, type DType, kernel, type Tensor, type Thread } from '../../index.js';
import { flat, streamOf } from '../operands.js';
import { stridesOf } from './describe.js';
import { type Numbers, type Strides, spanOf, stridesSchema } from './problem.js';

type Given = Strides<'x'> & Record<'x' | 'lengths' | 'out', Numbers> & Record<'heads' | 'length', number>;
type Fixed = Record<'SIZE' | 'WIDTH', number> & { LENGTHS: boolean };

function pad(a: Given, t: Thread, c: Fixed): void {
  const [vector, d] = [Math.trunc(t.global.x / c.WIDTH), t.global.x % c.WIDTH];
  const [pair, j] = [Math.trunc(vector / a.length), vector % a.length];
  const row = Math.trunc(pair / a.heads);
  const from = row * t.index(a.xRow) + (pair % a.heads) * t.index(a.xHead) + j * t.index(a.xStep);
  a.out[t.global.x] = d < c.SIZE && (!c.LENGTHS || j < t.f64(a.lengths[row])) ? a.x[from + d] : 0;
}

const kernelFor = memoise((dtype: DType, lengths: DType | undefined, SIZE: number, WIDTH: number) => {
  const arrays = { x: `${dtype}[]`, out: `${dtype}[]`, ...(lengths && { lengths: `${lengths}[]` }) };
  return kernel({ ...arrays, heads: 'i32', length: 'i32', ...stridesSchema('x') } as never, pad as never, {
    name: 'padHeads',
    writes: ['out'],
    constants: { SIZE, WIDTH, LENGTHS: lengths !== undefined },
  });
});

/**
 * `x` is [rows, heads, length, size], with contiguous vectors. Each is lengthened to `width`, and those past their row's
 * length are cleared. Attention gives no gradient to these, so theirs needs no clearing.
 */
export const padded: (x: Tensor, width: number, lengths: Tensor | undefined) => Tensor = customOp({
  name: 'padHeads',
  forward(x: Tensor, width: number, lengths: Tensor | undefined) {
    const [rows, heads, length, size] = x.shape;
    const [stream, shape] = [streamOf(x, lengths), [rows, heads, length, width]];
    const out = stream.empty(x.dtype, sizeOf(shape)).asTensor(shape);
    const [xRow, xHead, xStep] = stridesOf(x.layout, size);
    const args = { x: spanOf(x), out, ...(lengths && { lengths: flat(lengths) }), heads, length, xRow, xHead, xStep };
    if (out.size > 0)
      stream.launch(kernelFor(x.dtype, lengths?.dtype, size, width), { threads: out.size }, args as never);
    return out;
  },
  gradient: (grad, { inputs: [x] }) => [grad.slice(-1, 0, x.shape[3]), undefined, undefined],
});
