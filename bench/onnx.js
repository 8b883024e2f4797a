// Times ONNX models from host arrays to host arrays, with tf32 and without, and then a 1 ms timer beside 32 runs at once.
// DIR has minilm.onnx and bert-base.onnx, which take `ids` and `mask`, and resnet-50.onnx, which takes `images`.
// If bench/onnx.py has saved onnxruntime's outputs there, each error is measured against their largest element.
// It prints a line of JSON for each case. `ms` is the median of runs 6 to 25, and `laterMs` that of the last 20 of up to 200.
// Usage: node bench/onnx.js DIR [--tf32] [--small] [MODEL or timer...]

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { PerformanceObserver } from 'node:perf_hooks';
import { parseArgs } from 'node:util';
import { open } from 'freshet';
import { readNpy } from 'freshet/io';
import { loadOnnx } from 'freshet/onnx';
import { median } from './median.js';
import { summary, withTimer } from './timer-probe.js';

// biome-ignore format: a model to a line
const SIZES = {
  minilm: [[1, 32], [64, 128]],
  'bert-base': [[1, 128], [32, 512]],
  'resnet-50': [[1, 3, 224, 224], [64, 3, 224, 224]],
};
const TOLERANCES = { tf32: 1e-2, f32: 1e-4 };
const [LEAST_RUNS, MOST_RUNS, BUDGET_MS] = [25, 200, 1000];

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { tf32: { type: 'boolean' }, small: { type: 'boolean' } },
});
const [folder, ...names] = positionals;
const isWanted = (name) => names.length === 0 || names.includes(name);
const rounded = (ms) => Number(ms.toFixed(3));

function randomInputs(shape) {
  const length = shape.reduce((a, b) => a * b);
  if (shape.length === 4) return { images: { shape, data: new Float32Array(length).map(() => Math.random() - 0.5) } };
  const ids = new BigInt64Array(length).map(() => BigInt(1000 + Math.floor(29_000 * Math.random())));
  return { ids: { shape, data: ids }, mask: { shape, data: new BigInt64Array(length).fill(1n) } };
}

async function caseOf(name, shape, model) {
  const pathOf = (key) => join(folder, `${name}-${shape[0]}-${key}.npy`);
  if (!existsSync(pathOf('output'))) return { inputs: randomInputs(shape) };
  const inputs = await Promise.all(model.inputs.map(async (port) => [port.name, await readNpy(pathOf(port.name))]));
  return { inputs: Object.fromEntries(inputs), wanted: (await readNpy(pathOf('output'))).data };
}

async function infer(model, inputs) {
  const [output] = Object.values(await model.run(inputs));
  const values = await output.read();
  output.free();
  return values;
}

function errorOf(found, wanted) {
  const largest = (each) => wanted.reduce((most, value, i) => Math.max(most, Math.abs(each(value, i))), 0);
  return largest((value, i) => found[i] - value) / largest((value) => value);
}

async function time(model, name, size, precision) {
  const { inputs, wanted } = await caseOf(name, size, model);
  const times = [];
  let found;
  for (let total = 0; times.length < LEAST_RUNS || (times.length < MOST_RUNS && total < BUDGET_MS); ) {
    const start = performance.now();
    found = await infer(model, inputs);
    times.push(performance.now() - start);
    total += times.length > 1 ? times.at(-1) : 0;
  }
  const error = wanted && errorOf(found, wanted);
  if (wanted && !(error < TOLERANCES[precision])) process.exitCode = 1;
  const [firstMs, ms, laterMs] = [times[0], median(times.slice(5, LEAST_RUNS)), median(times.slice(-20))].map(rounded);
  console.log(JSON.stringify({ side: 'freshet', name, size, tf32: precision === 'tf32', ms, laterMs, firstMs, error }));
}

/** The model is new, so the timer also runs beside its tracing. `worstTick` and `longestGcMs` help to explain the latest tick. */
async function crowd(gpu) {
  const model = await loadOnnx(gpu, join(folder, 'minilm.onnx'), { precision: 'tf32' });
  const inputs = Array.from({ length: 121 }, (_, i) => randomInputs([1, 8 + ((37 * i) % 121)]));
  let started = 0;
  const user = async () => {
    while (started < (flags.small ? 100 : 3000)) await infer(model, inputs[started++ % inputs.length]);
  };
  const pauses = [0];
  const collections = new PerformanceObserver((list) => pauses.push(...list.getEntries().map((one) => one.duration)));
  collections.observe({ type: 'gc' });
  const start = performance.now();
  const [, delays] = await withTimer(() => Promise.all(Array.from({ length: 32 }, user)));
  collections.disconnect();
  const { p99, max, samples } = summary(delays);
  const [ms, p99LateMs, mostLateMs] = [performance.now() - start, p99, max].map(rounded);
  const causes = { worstTick: `${delays.indexOf(max) + 1} of ${samples}`, longestGcMs: rounded(Math.max(...pauses)) };
  console.log(JSON.stringify({ side: 'freshet', name: 'timer', runs: started, ms, p99LateMs, mostLateMs, ...causes }));
  await model.close();
}

const gpu = await open();
for (const [name, sizes] of Object.entries(SIZES).filter(([name]) => isWanted(name))) {
  for (const precision of flags.tf32 ? ['tf32'] : ['tf32', 'f32']) {
    const model = await loadOnnx(gpu, join(folder, `${name}.onnx`), { precision });
    for (const size of flags.small ? sizes.slice(0, 1) : sizes) await time(model, name, size, precision);
    await model.close();
  }
}
if (isWanted('timer')) await crowd(gpu);
await gpu.close();
