// A gated MLP's activation and its gradient as one kernel each, for training on a GPU. The gradient of its ops would spread two arrays
// among zeros, and add them up.

import { memoise } from '../../base/containers/memoise.js';
import { customOp, type DType, kernel, type Tensor } from '../../index.js';
import type { Config } from './config.js';

/** The pairs that a thread takes. */
const PAIRS = 4;
const GELU_SLOPE = 2 * Math.sqrt(2 / Math.PI);

interface Form {
  readonly LINEAR: number;
  readonly CUBIC: number;
}

/** Both activations are g × sigmoid(LINEAR g + CUBIC g³). */
const FORMS: Partial<Record<Config['activation'], Form>> = {
  silu: { LINEAR: 1, CUBIC: 0 },
  geluTanh: { LINEAR: GELU_SLOPE, CUBIC: 0.044715 * GELU_SLOPE },
};

const kernelFor = memoise((dtype: DType, form: Form, IS_GRADIENT: boolean) => {
  const array = `${dtype as 'f32'}[]` as const;
  return kernel(
    { x: array, ...((IS_GRADIENT && { grad: array }) as { grad: 'f32[]' }), out: array },
    (a, t, { PAIRS, LINEAR, CUBIC, IS_GRADIENT }) => {
      const at = t.index(t.global.x) * PAIRS;
      const pairs = t.load(a.x, 2 * at, 2 * PAIRS);
      const [sigmoids, gated] = [t.array('f32', PAIRS), t.array('f32', PAIRS)];
      for (let i = 0; i < PAIRS; i++) {
        const gate = t.f32(pairs[2 * i]);
        // A GPU's exact division takes several times the instructions.
        const root = t.rsqrt(1 + t.fastExp(-gate * (LINEAR + CUBIC * gate * gate)));
        sigmoids[i] = root * root;
        gated[i] = gate * sigmoids[i] * pairs[2 * i + 1];
      }
      if (IS_GRADIENT) {
        const grads = t.load(a.grad, at, PAIRS);
        const found = t.array('f32', 2 * PAIRS);
        for (let i = 0; i < PAIRS; i++) {
          const gate = t.f32(pairs[2 * i]);
          const slope = sigmoids[i] * (1 + gate * (1 - sigmoids[i]) * (LINEAR + 3 * CUBIC * gate * gate));
          found[2 * i] = slope * grads[i] * pairs[2 * i + 1];
          found[2 * i + 1] = gate * sigmoids[i] * grads[i];
        }
        t.store(a.out, 2 * at, found);
      } else t.store(a.out, at, gated);
    },
    { name: IS_GRADIENT ? 'gateGradient' : 'gate', writes: ['out'], constants: { PAIRS, ...form, IS_GRADIENT } },
  );
});

function launch(x: Tensor, activation: Config['activation'], grad?: Tensor): Tensor {
  const { stream, dtype, size, shape } = x;
  const out = stream
    .empty(dtype, grad ? size : size / 2)
    .asTensor(grad ? shape : shape.with(-1, shape[shape.length - 1] / 2));
  const code = kernelFor(dtype, FORMS[activation] as Form, grad !== undefined);
  stream.launch(code, { threads: size / (2 * PAIRS) }, { x, ...(grad && { grad }), out } as never);
  return out;
}

export function suitsGateKernels(x: Tensor, activation: Config['activation']): boolean {
  return x.device.info.parallel && activation in FORMS && x.contiguous && x.size % (2 * PAIRS) === 0;
}

export const gateByKernels = customOp<[x: Tensor, activation: Config['activation']]>({
  name: 'gate',
  forward: (x, activation) => launch(x, activation),
  gradient: (grad, { inputs: [x, activation] }) => [launch(x, activation, grad)],
});
