// Batched products and convolutions through the device's libraries. Prints JSON. Usage: libraries.js [f32 | bf16]
// On a GPU it also runs bench/libraries.py, which times PyTorch on the same inputs and checks these results.

import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { measure } from '../dist/apps/bench/measure.js';
import { open } from '../dist/index.js';
import { convolution } from '../dist/tensor/primitives/convolution.js';

const gpu = await open();
const onGpu = gpu.kind !== 'cpu';
const random = gpu.random(1);
const folder = mkdtempSync(join(tmpdir(), 'freshet-libraries-'));

const PRODUCTS = { 'matmul 1024 x 32^3': [1024, 32, 2000], 'matmul 16 x 512^3': [16, 512, 600] };
const CONVOLUTIONS = onGpu
  ? {
      'many channels': { batch: 32, inputs: 256, outputs: 256, side: 28, stride: 1, groups: 1, count: 80 },
      strided: { batch: 32, inputs: 128, outputs: 256, side: 40, stride: 2, groups: 1, count: 200 },
      grouped: { batch: 32, inputs: 256, outputs: 256, side: 28, stride: 1, groups: 8, count: 200 },
      'small images': { batch: 256, inputs: 32, outputs: 64, side: 14, stride: 1, groups: 1, count: 600 },
    }
  : {
      'first layer': { batch: 32, inputs: 1, outputs: 32, side: 28, stride: 1, groups: 1 },
      'second layer': { batch: 32, inputs: 32, outputs: 64, side: 14, stride: 1, groups: 1 },
    };

const cases = [];

/** Times each step, and saves the inputs and the steps' results for the peer. */
async function run(description, count, inputs, steps) {
  const microseconds = {};
  const tensors = { ...inputs };
  for (const [name, make] of Object.entries(steps)) {
    Object.assign(tensors, make());
    const step = () => {
      for (const made of Object.values(make())) made.free();
    };
    const work = { count: onGpu ? count : 1, step, check: async () => {} };
    microseconds[name] = (await measure(gpu, '', '', work)).microseconds.median;
  }
  const shapes = {};
  for (const [name, tensor] of Object.entries(tensors)) {
    if (onGpu) writeFileSync(join(folder, `${cases.length}-${name}`), await tensor.read());
    shapes[name] = tensor.shape;
    tensor.free();
  }
  cases.push({ ...description, count, shapes, microseconds });
}

function product(name, [batch, side, count], dtype) {
  const [a, b] = [0, 1].map(() => random.normal([batch, side, side]).cast(dtype));
  return run({ name: `${name}, ${dtype}`, dtype }, count, { a, b }, { forward: () => ({ y: a.matmul(b) }) });
}

function convolve(name, { batch, inputs, outputs, side, stride, groups, count }, dtype, channelsLast) {
  const normal = (rows, channels, size) =>
    random.normal(channelsLast ? [rows, size, size, channels] : [rows, channels, size, size]).cast(dtype);
  const x = normal(batch, inputs, side);
  const dy = normal(batch, outputs, side / stride);
  // As PyTorch's is, the weight is stored in the layout that the convolution reads.
  const w = normal(outputs, inputs / groups, 3).permute(channelsLast ? [0, 3, 1, 2] : [0, 1, 2, 3]);
  const pairs = { image: side, window: 3, result: side / stride, stride, padding: 1, dilation: 1 };
  const geometry = { tf32: false, channelsLast, batch, inputs, outputs, groups };
  for (const [key, size] of Object.entries(pairs)) geometry[key] = [size, size];
  // The gradients' primitives are applied directly, so that no loss is timed with them.
  const [forInput, forWeight] = ['input', 'weight'].map((pass) => convolution(pass, geometry));
  return run(
    { name: `${name}, ${dtype}${channelsLast ? ' channels-last' : ''}`, dtype, channelsLast, stride, groups },
    dtype === 'f32' ? count : 1200,
    { x, w, dy },
    {
      forward: () => ({ y: x.conv2d(w, { stride, padding: 1, groups, channelsLast }) }),
      backward: () => ({ dx: dy.apply(forInput, w), dw: x.apply(forWeight, dy) }),
    },
  );
}

try {
  for (const dtype of process.argv[2] ? [process.argv[2]] : ['f32', 'bf16']) {
    if (onGpu) for (const [name, sizes] of Object.entries(PRODUCTS)) await product(name, sizes, dtype);
    for (const [name, sizes] of Object.entries(CONVOLUTIONS)) await convolve(name, sizes, dtype, dtype === 'bf16');
  }
  await gpu.close();
  writeFileSync(join(folder, 'cases.json'), JSON.stringify(cases));
  const script = fileURLToPath(new URL('libraries.py', import.meta.url));
  const peer = onGpu ? JSON.parse(execFileSync(process.env.PYTHON ?? 'python3', [script, folder])) : {};
  const results = Object.fromEntries(
    cases.map(({ name, microseconds }) => [name, { freshet: microseconds, ...peer[name] }]),
  );
  console.log(JSON.stringify({ device: gpu.info.model, results }));
  if (Object.values(peer).some(({ agrees }) => !agrees)) process.exitCode = 1;
} finally {
  rmSync(folder, { recursive: true });
}
