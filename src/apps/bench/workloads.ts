// What `freshet bench` measures. bench/peers.py does the same work in PyTorch and CuPy.

import { compile, type Device, type DType, type Random, scope, type Tensor } from '../../index.js';
import { expectClose, numbers, type Workload } from './measure.js';
import { mlpWorkload } from './mlp.js';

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

/** Some rows of a tensor, spread from the first to the last. */
function sampleRows(tensor: Tensor, count: number): Promise<Float32Array> {
  const last = tensor.shape[0] - 1;
  const rows = Int32Array.from({ length: count }, (_, i) => Math.round((i * last) / (count - 1)));
  return numbers(tensor.gather(tensor.device.tensor(rows)));
}

/** Checks that a copy matches its source, at 1,000 places. */
async function checkCopy(from: Tensor, to: Tensor): Promise<void> {
  const [x, y] = await Promise.all([from, to].map((tensor) => sampleRows(tensor, 1000)));
  for (const [i, value] of y.entries()) expectClose(`Sample ${i}`, value, x[i], 0);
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

function mlpStep(widths: readonly number[], batch: number): Benchmark {
  return {
    about: () => `MLP ${widths.join('-')}, batch ${batch}, tf32, one SGD step`,
    make: ({ random, large }) => mlpWorkload(random, widths, batch, large ? 1000 : 3),
  };
}

const copy: Benchmark = {
  about: (large) => `device copy of ${showElements(large)}`,
  make({ device, random, large }) {
    const from = random.normal([elements(large)]);
    const to = device.zeros(from.shape);
    return {
      count: large ? 200 : 5,
      bytes: 8 * from.size,
      step: () => device.main.copy(to, from),
      check: () => checkCopy(from, to),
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
        check: () => checkCopy(data, direction === 'upload' ? onDevice : host.asTensor()),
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

function total(op: 'sum' | 'mean'): Benchmark {
  return {
    about: (large) => `${op} of ${showElements(large)}`,
    make({ random, large }) {
      const x = random.uniform([elements(large)]);
      return {
        count: large ? 400 : 5,
        bytes: 4 * x.size,
        step: () => x[op]().free(),
        async check() {
          const values = await numbers(x);
          let sum = 0;
          for (let i = 0; i < values.length; i++) sum += values[i];
          const expected = op === 'sum' ? sum : sum / x.size;
          expectClose(`The ${op}`, await x[op]().item(), expected, 2e-6 * expected);
        },
      };
    },
  };
}

const ROW = 4096;
const sumOf = (values: readonly number[]): number => values.reduce((sum, value) => sum + value);

/** An op on each row, and the same on the host. Errors may be `floor` plus 1e-5 of the value. */
interface RowOp {
  onDevice(x: Tensor): Tensor;
  onHost(row: number[]): number[] | Promise<number[]>;
  readonly floor: number;
}

function alongRows(name: string, opOf: (random: Random) => RowOp): Benchmark {
  return {
    about: (large) => `${name} of ${showElements(large)} in rows of 4,096`,
    make({ random, large }) {
      const x = random.normal([elements(large) / ROW, ROW]);
      const { onDevice, onHost, floor } = opOf(random);
      return {
        count: large ? 200 : 5,
        bytes: 8 * x.size,
        step: () => onDevice(x).free(),
        async check() {
          const [given, result] = await Promise.all([x, onDevice(x)].map((tensor) => sampleRows(tensor, 4)));
          for (let start = 0; start < given.length; start += ROW) {
            for (const [i, value] of (await onHost([...given.subarray(start, start + ROW)])).entries())
              expectClose(`Element ${i}`, result[start + i], value, floor + 1e-5 * Math.abs(value));
          }
        },
      };
    },
  };
}

const softmax = alongRows('softmax', () => ({
  onDevice: (x) => x.softmax(),
  onHost(row) {
    const powers = row.map(Math.exp);
    const sum = sumOf(powers);
    return powers.map((power) => power / sum);
  },
  floor: 0,
}));

const layerNorm = alongRows('layer norm', (random) => {
  const [scale, shift] = [random.normal([ROW]), random.normal([ROW])];
  return {
    onDevice: (x) => x.layerNorm({ scale, shift, epsilon: 1e-5 }),
    async onHost(row) {
      const [scales, shifts] = await Promise.all([scale, shift].map(numbers));
      const mean = sumOf(row) / ROW;
      const deviation = Math.sqrt(sumOf(row.map((value) => (value - mean) ** 2)) / ROW + 1e-5);
      return row.map((value, i) => ((value - mean) / deviation) * scales[i] + shifts[i]);
    },
    floor: 1e-5,
  };
});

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
  'mlp-step': mlpStep([784, 256, 10], 128),
  'mlp-small': mlpStep([64, 128, 10], 32),
  'mlp-deep': mlpStep([1024, 512, 512, 512, 100], 256),
  copy,
  'pinned-upload': pinnedCopy('upload'),
  'pinned-download': pinnedCopy('download'),
  chain,
  sum: total('sum'),
  mean: total('mean'),
  softmax,
  'layer-norm': layerNorm,
  'matmul-f32': matmul('f32', 'f32', 'f32', 5e-5, 50),
  'matmul-tf32': matmul('tf32', 'f32', 'tf32', 5e-3, 300),
  'matmul-bf16': matmul('bf16', 'bf16', 'f32', 2e-2, 600),
};
