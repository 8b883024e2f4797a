// What `freshet bench` measures. bench/peers.py does the same work in PyTorch and CuPy.

import { compile, type Device, type DType, type Random, scope, type Tensor, valueAndGrad } from '../index.js';
import { Linear, SGD } from '../nn/index.js';
import { expectClose, type Workload, WrongResult } from './measure.js';

export interface Setup {
  readonly device: Device;
  readonly random: Random;
  /** A GPU gets the full sizes; the CPU device gets small ones. */
  readonly large: boolean;
}

export interface Benchmark {
  about(large: boolean): string;
  make(setup: Setup): Workload;
}

const elements = (large: boolean): number => (large ? 2 ** 28 : 2 ** 20);
const showElements = (large: boolean): string => `2^${Math.log2(elements(large))} f32`;
const numbers = (tensor: Tensor): Promise<Float32Array> => tensor.read() as Promise<Float32Array>;

/** Some rows of a tensor, spread from the first to the last. */
function sampleRows(tensor: Tensor, count: number): Promise<Float32Array> {
  const last = tensor.shape[0] - 1;
  const rows = Int32Array.from({ length: count }, (_, i) => Math.round((i * last) / (count - 1)));
  return numbers(tensor.gather(tensor.device.tensor(rows)));
}

const eagerAdd: Benchmark = {
  about: () => 'eager add of 1,024 f32',
  make({ random, large }) {
    const [a, b] = [random.normal([1024]), random.normal([1024])];
    return {
      count: large ? 5000 : 1000,
      step: () => a.add(b).free(),
      async check() {
        const [x, y, sum] = await Promise.all([a, b, a.add(b)].map(numbers));
        for (const [i, value] of sum.entries()) expectClose(`Sum ${i}`, value, Math.fround(x[i] + y[i]), 0);
      },
    };
  },
};

const roundTrip: Benchmark = {
  about: () => 'add of one f32, then its read',
  make({ device }) {
    const x = device.tensor([1.5]);
    let last = 0;
    return {
      count: 1000,
      async step() {
        const sum = x.add(x);
        last = await sum.item();
        sum.free();
      },
      check: async () => expectClose('The sum', last, 3, 0),
    };
  },
};

/** The loss of the two layers on a batch, in f64 on the host. */
async function hostLoss(layers: readonly Linear[], x: Tensor, labels: Tensor): Promise<number> {
  const [inputs, classes] = await Promise.all([x, labels].map(numbers));
  const weights = await Promise.all(
    layers.map(({ weight, bias }) => Promise.all([weight, bias as Tensor].map(numbers))),
  );
  const dense = (row: readonly number[], [weight, bias]: Float32Array[]): number[] =>
    Array.from(bias, (sum, j) => row.reduce((total, value, i) => total + value * weight[j * row.length + i], sum));
  let total = 0;
  for (const [i, label] of classes.entries()) {
    const row = [...inputs.subarray(i * x.shape[1], (i + 1) * x.shape[1])];
    const logits = dense(
      dense(row, weights[0]).map((value) => Math.max(value, 0)),
      weights[1],
    );
    total += Math.log(logits.reduce((sum, value) => sum + Math.exp(value), 0)) - logits[label];
  }
  return total / classes.length;
}

const mlpStep: Benchmark = {
  about: () => 'MLP 784-256-10, batch 128, tf32, one SGD step',
  make({ random, large }) {
    const layers = [
      new Linear(784, 256, random, { precision: 'tf32' }),
      new Linear(256, 10, random, { precision: 'tf32' }),
    ];
    const x = random.normal([128, 784]);
    const labels = random.uniform([128]).mul(10).cast('i32');
    const optimiser = new SGD(layers, { lr: 0.01 });
    const lossOf = ([first, second]: Linear[]): Tensor => second.forward(first.forward(x).relu()).crossEntropy(labels);
    const step = compile(() => {
      const [loss, grads] = valueAndGrad(lossOf)(layers);
      optimiser.step(grads);
      return loss;
    });
    const initial = hostLoss(layers, x, labels);
    return {
      count: large ? 1000 : 3,
      step: () => step().free(),
      async check() {
        const expected = await hostLoss(layers, x, labels);
        expectClose('The loss', await step().item(), expected, 2e-3 * expected + 1e-5);
        if (!(expected < (await initial))) throw new WrongResult(`The loss went from ${await initial} to ${expected}.`);
        step.free();
      },
    };
  },
};

const copy: Benchmark = {
  about: (large) => `device copy of ${showElements(large)}`,
  make({ device, random, large }) {
    const from = random.normal([elements(large)]);
    const to = device.zeros(from.shape);
    return {
      count: large ? 200 : 5,
      bytes: 8 * from.size,
      step: () => device.main.copy(to, from),
      async check() {
        const [x, y] = await Promise.all([from, to].map((tensor) => sampleRows(tensor, 1000)));
        for (const [i, value] of y.entries()) expectClose(`Sample ${i}`, value, x[i], 0);
      },
    };
  },
};

function pinnedCopy(direction: 'upload' | 'download'): Benchmark {
  return {
    about: (large) => `pinned ${direction} of ${showElements(large)}`,
    make({ device, random, large }) {
      const stream = device.main;
      const data = random.normal([elements(large)]);
      const host = stream.pinned('f32', data.size);
      const onDevice = direction === 'upload' ? device.zeros(data.shape) : data;
      if (direction === 'upload') stream.copy(host, data);
      return {
        count: 6,
        bytes: host.bytes,
        step: () => (direction === 'upload' ? stream.copy(onDevice, host) : stream.copy(host, onDevice)),
        async check() {
          const [x, y] = await Promise.all(
            [data, direction === 'upload' ? onDevice : host.asTensor()].map((one) => sampleRows(one, 1000)),
          );
          for (const [i, value] of y.entries()) expectClose(`Sample ${i}`, value, x[i], 0);
        },
      };
    },
  };
}

const chain: Benchmark = {
  about: (large) => `fused relu(1.5 a + b)^2 - a over ${showElements(large)}`,
  make({ random, large }) {
    const [a, b] = [random.normal([elements(large)]), random.normal([elements(large)])];
    const fused = compile((x: Tensor, y: Tensor) => x.mul(1.5).add(y).relu().square().sub(x));
    return {
      count: large ? 200 : 5,
      bytes: 12 * a.size,
      step: () => fused(a, b).free(),
      async check() {
        const [x, y, z] = await Promise.all([a, b, fused(a, b)].map((tensor) => sampleRows(tensor, 1000)));
        for (const [i, value] of z.entries())
          expectClose(`Sample ${i}`, value, Math.max(1.5 * x[i] + y[i], 0) ** 2 - x[i], 1e-4);
        fused.free();
      },
    };
  },
};

const mean: Benchmark = {
  about: (large) => `mean of ${showElements(large)}`,
  make({ random, large }) {
    const x = random.uniform([elements(large)]);
    return {
      count: large ? 400 : 5,
      bytes: 4 * x.size,
      step: () => x.mean().free(),
      async check() {
        const values = await numbers(x);
        let total = 0;
        for (let i = 0; i < values.length; i++) total += values[i];
        expectClose('The mean', await x.mean().item(), total / x.size, 1e-6);
      },
    };
  },
};

const softmax: Benchmark = {
  about: (large) => `softmax of ${showElements(large)} in rows of 4,096`,
  make({ random, large }) {
    const x = random.normal([elements(large) / 4096, 4096]);
    return {
      count: large ? 200 : 5,
      bytes: 8 * x.size,
      step: () => x.softmax().free(),
      async check() {
        const [logits, result] = await Promise.all([x, x.softmax()].map((tensor) => sampleRows(tensor, 4)));
        for (let start = 0; start < logits.length; start += 4096) {
          const powers = Array.from(logits.subarray(start, start + 4096), Math.exp);
          const total = powers.reduce((sum, value) => sum + value);
          for (const [i, power] of powers.entries())
            expectClose(`Element ${i}`, result[start + i], power / total, (1e-5 * power) / total);
        }
      },
    };
  },
};

function matmul(name: string, dtype: DType, precision: 'f32' | 'tf32', tolerance: number, repeats: number): Benchmark {
  const side = (large: boolean): number => (large ? 4096 : 256);
  return {
    about: (large) => `matmul ${side(large)}^3, ${name}`,
    make({ random, large }) {
      const n = side(large);
      const [a, b] = [0, 1].map(() => scope(() => random.normal([n, n]).cast(dtype)));
      return {
        count: large ? repeats : 2,
        operations: 2 * n ** 3,
        step: () => a.matmul(b, { precision }).free(),
        async check() {
          const [rows, columns, product] = await Promise.all([
            sampleRows(a, 3),
            numbers(b),
            sampleRows(a.matmul(b, { precision }), 3),
          ]);
          for (let at = 0; at < product.length; at += 37) {
            const [row, column] = [Math.floor(at / n), at % n];
            let expected = 0;
            for (let k = 0; k < n; k++) expected += rows[row * n + k] * columns[k * n + column];
            expectClose(`Element ${at}`, product[at], expected, tolerance * Math.sqrt(n));
          }
        },
      };
    },
  };
}

export const BENCHMARKS: Readonly<Record<string, Benchmark>> = {
  'eager-add': eagerAdd,
  'round-trip': roundTrip,
  'mlp-step': mlpStep,
  copy,
  'pinned-upload': pinnedCopy('upload'),
  'pinned-download': pinnedCopy('download'),
  chain,
  mean,
  softmax,
  'matmul-f32': matmul('f32', 'f32', 'f32', 5e-5, 50),
  'matmul-tf32': matmul('tf32', 'f32', 'tf32', 5e-3, 300),
  'matmul-bf16': matmul('bf16', 'bf16', 'f32', 2e-2, 600),
};
