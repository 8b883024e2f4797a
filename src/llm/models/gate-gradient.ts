// The gradient of a gated MLP's activation as one kernel. That of its ops would spread two arrays among zeros, and add them up.

import { memoise } from '../../base/containers/memoise.js';
import { type DType, kernel, type Tensor } from '../../index.js';
import type { Config } from './config.js';

/** The pairs that a thread takes. */
const PAIRS = 4;
const GELU_SLOPE = 2 * Math.sqrt(2 / Math.PI);

/** Both activations are g × sigmoid(LINEAR g + CUBIC g³). */
const FORMS: Partial<Record<Config['activation'], { LINEAR: number; CUBIC: number }>> = {
  silu: { LINEAR: 1, CUBIC: 0 },
  geluTanh: { LINEAR: GELU_SLOPE, CUBIC: 0.044715 * GELU_SLOPE },
};

const kernelFor = memoise((dtype: DType, LINEAR: number, CUBIC: number) =>
  kernel(
    { x: `${dtype as 'f32'}[]`, grad: `${dtype as 'f32'}[]`, out: `${dtype as 'f32'}[]` },
    ({ x, grad, out }, t, { PAIRS, LINEAR, CUBIC }) => {
      const at = t.index(t.global.x) * PAIRS;
      const pairs = t.load(x, 2 * at, 2 * PAIRS);
      const grads = t.load(grad, at, PAIRS);
      const found = t.array('f32', 2 * PAIRS);
      for (let i = 0; i < PAIRS; i++) {
        const gate = t.f32(pairs[2 * i]);
        const sigmoid = t.rsqrt(1 + t.fastExp(-gate * (LINEAR + CUBIC * gate * gate))) ** 2;
        const slope = sigmoid * (1 + gate * (1 - sigmoid) * (LINEAR + 3 * CUBIC * gate * gate));
        found[2 * i] = slope * grads[i] * pairs[2 * i + 1];
        found[2 * i + 1] = gate * sigmoid * grads[i];
      }
      t.store(out, 2 * at, found);
    },
    { name: 'gateGradient', writes: ['out'], constants: { PAIRS, LINEAR, CUBIC } },
  ),
);

export function hasGateKernel(x: Tensor, activation: Config['activation']): boolean {
  return x.device.info.parallel && activation in FORMS && x.contiguous && x.size % (2 * PAIRS) === 0;
}

export function gateGradient(grad: Tensor, x: Tensor, activation: Config['activation']): Tensor {
  const { stream, dtype, size, shape } = x;
  const { LINEAR, CUBIC } = FORMS[activation] as { LINEAR: number; CUBIC: number };
  const out = stream.empty(dtype, size).asTensor(shape);
  stream.launch(kernelFor(dtype, LINEAR, CUBIC), { threads: size / (2 * PAIRS) }, { x, grad, out } as never);
  return out;
}
