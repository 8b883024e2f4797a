// The CPU device against the WebAssembly back ends of TensorFlow.js and jax-js, in interleaved rounds. Prints JSON.

import { resolveObjectURL } from 'node:buffer';
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Worker } from 'node:worker_threads';
import { threadCount } from '../dist/backend/cpu/pool/size.js';
import { compile, open, valueAndGrad } from '../dist/index.js';

const PACKAGES = ['@tensorflow/tfjs', '@tensorflow/tfjs-backend-wasm', '@jax-js/jax'];
const ROUNDS = 9;
const ROUND_MS = 150;
const WARM_MS = 500;
const [BATCH, INPUTS, HIDDEN, CLASSES, RATE, SIDE] = [128, 784, 256, 10, 0.1, 1024];
const CHECKED_STEPS = 3;
const TOLERANCE = 1e-4;

const folder = resolve(process.argv[2] ?? '');
if (!process.argv[2] || !PACKAGES.every((name) => existsSync(join(folder, 'node_modules', name)))) {
  console.error(`Install the peers, and name their folder:
  npm install --prefix FOLDER ${PACKAGES.join(' ')}
  node bench/cpu-peers.js FOLDER [--no-web-workers]`);
  process.exit(2);
}
const require = createRequire(join(folder, 'index.js'));
const manifest = (name) => require(join(folder, 'node_modules', name, 'package.json'));

let seed = 1;
function filled(shape, scale) {
  const data = Float32Array.from({ length: shape.reduce((a, b) => a * b) }, () => {
    seed = (seed * 48271) % 2147483647;
    return (seed / 2 ** 30 - 1) * scale;
  });
  return { data, shape };
}

const labels = Int32Array.from({ length: BATCH }, (_, i) => (i * 7) % CLASSES);
const images = filled([BATCH, INPUTS], 1);
const weights = [[INPUTS, HIDDEN], [HIDDEN], [HIDDEN, CLASSES], [CLASSES]].map((shape) => filled(shape, 0.05));
const squares = [0, 1].map(() => filled([SIDE, SIDE], 1));

// A contender gives, for each task, a function that does it `calls` times and resolves to the last result's values.

async function freshet() {
  const cpu = await open('cpu');
  const make = ({ data, shape }) => cpu.tensor(data, { shape });
  const [x, y, params, [a, b]] = [make(images), cpu.tensor(labels), weights.map(make), squares.map(make)];
  const loss = ([w1, b1, w2, b2], x, y) => x.matmul(w1).add(b1).relu().matmul(w2).add(b2).crossEntropy(y);
  const step = compile((x, y) => {
    const [value, grads] = valueAndGrad((params) => loss(params, x, y))(params);
    for (const [i, param] of params.entries()) param.assign(param.sub(grads[i].mul(RATE)));
    return value;
  });
  const repeat = (make) => async (calls) => {
    for (let call = 1; call < calls; call++) make().free();
    const last = make();
    const values = await last.read();
    last.free();
    return values;
  };
  return { mlp: repeat(() => step(x, y)), matmul: repeat(() => a.matmul(b)), cpu };
}

/** It has no compiler, and turns its threads off under Node. */
async function tensorflow() {
  const tf = require('@tensorflow/tfjs');
  require('@tensorflow/tfjs-backend-wasm');
  tf.enableProdMode();
  if (!(await tf.setBackend('wasm'))) throw new Error('TensorFlow.js could not start its WebAssembly back end.');
  const make = ({ data, shape }) => tf.tensor(data, shape);
  const [x, y, [a, b]] = [make(images), tf.oneHot(labels, CLASSES).toFloat(), squares.map(make)];
  const [w1, b1, w2, b2] = weights.map((weight) => tf.variable(make(weight)));
  const optimiser = tf.train.sgd(RATE);
  const loss = () => {
    const hidden = tf.fused.matMul({ a: x, b: w1, bias: b1, activation: 'relu' });
    return tf.losses.softmaxCrossEntropy(y, tf.fused.matMul({ a: hidden, b: w2, bias: b2 }));
  };
  const repeat = (make) => async (calls) => {
    for (let call = 1; call < calls; call++) make().dispose();
    const last = make();
    const values = await last.data();
    last.dispose();
    return values;
  };
  return { mlp: repeat(() => optimiser.minimize(loss, true)), matmul: repeat(() => tf.matMul(a, b)) };
}

/** jax-js uses threads only where there are Web Workers, which Node lacks. */
class WebWorker {
  #worker;

  constructor(url) {
    const prelude = `const { parentPort } = require('node:worker_threads');
      globalThis.self = globalThis;
      globalThis.postMessage = (data) => parentPort.postMessage(data);
      parentPort.on('message', (data) => globalThis.onmessage({ data }));`;
    this.#worker = resolveObjectURL(url)
      .text()
      .then((source) => new Worker(prelude + source, { eval: true }).on('message', (data) => this.onmessage({ data })));
  }

  postMessage(data) {
    this.#worker.then((worker) => worker.postMessage(data));
  }
}

async function jaxJs(threaded) {
  const entry = join(folder, 'node_modules/@jax-js/jax', manifest('@jax-js/jax').module);
  if (threaded) {
    globalThis.Worker = WebWorker;
    globalThis.navigator ??= { hardwareConcurrency: availableParallelism() };
  }
  const jax = await import(pathToFileURL(entry));
  const { numpy: np, nn } = jax;
  await jax.init('wasm');
  jax.defaultDevice('wasm');
  const make = ({ data, shape }) => np.array(data, { shape });
  const [x, y, [a, b]] = [make(images), nn.oneHot(np.array(labels), CLASSES), squares.map(make)];
  let params = weights.map(make);
  const loss = ([w1, b1, w2, b2], x, y) => {
    const logits = np.matmul(nn.relu(np.matmul(x, w1).add(b1)), w2).add(b2);
    return nn
      .logSoftmax(logits)
      .mul(y)
      .sum()
      .mul(-1 / BATCH);
  };
  const step = jax.jit((params, x, y) => {
    const [value, grads] = jax.valueAndGrad(loss)(
      params.map((param) => param.ref),
      x,
      y,
    );
    return [value, params.map((param, i) => param.sub(grads[i].mul(RATE)))];
  });
  const product = jax.jit((a, b) => np.matmul(a, b));
  // Its arrays are lazy, so each result is awaited.
  const repeat = (make) => async (calls) => {
    for (let call = 1; call < calls; call++) (await make().blockUntilReady()).dispose();
    return make().data();
  };
  const mlp = () => {
    const [value, next] = step(params, x.ref, y.ref);
    params = next;
    return value;
  };
  return { mlp: repeat(mlp), matmul: repeat(() => product(a.ref, b.ref)) };
}

const contenders = {
  freshet: await freshet(),
  tfjs: await tensorflow(),
  jaxJs: await jaxJs(!process.argv.includes('--no-web-workers')),
};
const rounded = (value) => Number(value.toPrecision(3));

async function msEach(run, calls) {
  const startedAt = performance.now();
  await run(calls);
  return (performance.now() - startedAt) / calls;
}

async function measure(task, checkedCalls) {
  const entries = Object.entries(contenders).map(([name, tasks]) => ({ name, run: tasks[task], times: [] }));
  let expected;
  for (const entry of entries) {
    const values = await entry.run(checkedCalls);
    expected ??= values;
    const largest = expected.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    entry.error = expected.reduce((most, value, i) => Math.max(most, Math.abs(value - values[i])), 0) / largest;
    if (!(entry.error <= TOLERANCE)) throw new Error(`${task}: ${entry.name} differs from Freshet by ${entry.error}.`);
    entry.calls = 2;
    for (const until = performance.now() + WARM_MS; performance.now() < until; ) {
      entry.calls = Math.max(2, Math.round(ROUND_MS / (await msEach(entry.run, entry.calls))));
    }
  }
  for (let round = 0; round < ROUNDS; round++) {
    for (const { run, calls, times } of entries) times.push(await msEach(run, calls));
  }
  return Object.fromEntries(
    entries.map(({ name, times, error }) => {
      times.sort((a, b) => a - b);
      const [leastMs, medianMs, mostMs] = [times[0], times[ROUNDS >> 1], times.at(-1)].map(rounded);
      return [name, { medianMs, leastMs, mostMs, relativeError: rounded(error) }];
    }),
  );
}

const { cpu } = contenders.freshet;
const report = {
  model: cpu.info.model,
  node: process.version,
  threads: threadCount(process.env.FRESHET_THREADS),
  versions: Object.fromEntries(PACKAGES.map((name) => [name, manifest(name).version])),
  jaxJsWorkers: globalThis.Worker === WebWorker,
  mlpStep: await measure('mlp', CHECKED_STEPS),
  matmul1024: await measure('matmul', 1),
};
await cpu.close();
// jax-js has no way to end its workers.
process.stdout.write(`${JSON.stringify(report, null, 2)}\n`, () => process.exit());
