// The CPU device's matrix products, through the public API. Prints JSON. FRESHET_THREADS sets the threads.

import { threadCount } from '../dist/backend/cpu/pool/size.js';
import { open, scope } from '../dist/index.js';

const ROUNDS = 7;
const ROUND_MS = 60;
/** A model's weights do not stay in cache, so thin products take turns among this many bytes of them. */
const WEIGHT_BYTES = 256 << 20;
const BYTES = { f16: 2, bf16: 2, f32: 4, f64: 8 };

/** A layout has a letter for each operand: `n` as stored, `t` transposed. */
const CASES = [
  ...['f32', 'bf16', 'f16'].flatMap((dtype) => [
    ...[1, 4, 16, 32, 512].map((m) => [dtype, m, 2048, 2048, 'nt']),
    [dtype, 1, 2048, 2048, 'nn'],
  ]),
  ['f32', 1, 576, 1536, 'nt'],
  ['f32', 1024, 1024, 1024, 'nn'],
  ['f64', 1024, 1024, 1024, 'nn'],
  ...['nn', 'nt', 'tn', 'tt'].map((layout) => ['f32', 128, 784, 256, layout]),
];

const cpu = await open('cpu');

/** Zeros are quick to make, and the kernels take no short cuts for them. */
function matrices(count, dtype, rows, columns, letter) {
  const shape = letter === 't' ? [columns, rows] : [rows, columns];
  return scope(() =>
    Array.from({ length: count }, () => {
      const matrix = cpu.main.zeros(dtype, rows * columns).asTensor(shape);
      return letter === 't' ? matrix.transpose() : matrix;
    }),
  );
}

async function measure([dtype, m, k, n, layout]) {
  const bytes = k * n * BYTES[dtype];
  const [x] = matrices(1, dtype, m, k, layout[0]);
  const weights = matrices(m <= 32 ? Math.ceil(WEIGHT_BYTES / bytes) : 1, dtype, k, n, layout[1]);
  let turn = 0;
  async function msEach(calls) {
    await cpu.main.finished();
    const startedAt = performance.now();
    for (let call = 0; call < calls; call++) x.matmul(weights[turn++ % weights.length]).free();
    await cpu.main.finished();
    return (performance.now() - startedAt) / calls;
  }
  let calls = 1;
  while (calls * (await msEach(calls)) < ROUND_MS) calls *= 2;
  const times = [];
  for (let round = 0; round < ROUNDS; round++) times.push(await msEach(calls));
  for (const tensor of [x, ...weights]) tensor.free();
  const ms = times.sort((a, b) => a - b)[ROUNDS >> 1];
  const [medianMs, gflops, weightGBs] = [ms, (2 * m * k * n) / ms / 1e6, bytes / ms / 1e6].map((value) =>
    Number(value.toPrecision(3)),
  );
  return { product: `${dtype} ${m}x${k}x${n} ${layout}`, medianMs, gflops, weightGBs };
}

const results = [];
for (const entry of CASES) results.push(await measure(entry));
const threads = threadCount(process.env.FRESHET_THREADS);
console.log(JSON.stringify({ model: cpu.info.model, node: process.version, threads, results }));
await cpu.close();
