// The longest time for which each kind of call holds the event loop, first calls included. Each runs in a new process.
// Usage: holds.js [NAME…]. MODEL names a language model's folder, or its name on the Hub. On a busy Linux machine,
// CLOCK=thread counts the thread's own CPU time in place of the wall clock's.

import { execFileSync } from 'node:child_process';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { compile, open } from 'freshet';
import { loadModel } from 'freshet/llm';
import { signedDistance } from 'freshet/mesh';
import { attention } from 'freshet/nn';
import koffi from 'koffi';
import { mlp } from '../dist/apps/bench/mlp.js';
import { median } from './median.js';
import { RATE, WORK } from './steps.js';

const RUNS = 3;
/** A whole training step does not fit on the CPU device, so there it fails, but only once its graph has been built. */
const ignoreOutOfMemory = (error) => (error.name === 'OutOfMemory' ? undefined : Promise.reject(error));

/** Milliseconds that this thread has run. Unlike the wall clock's, they do not depend on what else the machine does. */
function threadClock() {
  const THREAD_CPU_TIME = 3;
  const getTime = koffi.load('libc.so.6').func('int clock_gettime(int clock, void *time)');
  const time = new BigInt64Array(2);
  return () => getTime(THREAD_CPU_TIME, time) || Number(time[0]) * 1e3 + Number(time[1]) / 1e6;
}

const now = process.env.CLOCK === 'thread' ? threadClock() : () => performance.now();

/** `callMs` is the time until `work` returns, and `laterMs` the longest turn of the event loop from then until it settles. */
async function holdsOf(work) {
  await nextTurn();
  const startedAt = now();
  const done = work();
  let last = now();
  const holds = { callMs: last - startedAt, laterMs: 0 };
  const tick = () => {
    const time = now();
    holds.laterMs = Math.max(holds.laterMs, time - last);
    last = time;
  };
  const timer = setInterval(tick, 1);
  await done;
  tick();
  clearInterval(timer);
  return holds;
}

const wholeStep = (name) => (gpu) => {
  const step = WORK[name](gpu, gpu.random(1));
  return () => step(RATE).item().catch(ignoreOutOfMemory);
};

/** Each case prepares its inputs, and returns the work to watch. */
const CASES = {
  open: () => () => open(),
  'resnet50-step': wholeStep('resnet50'),
  'gpt2-step': wholeStep('gpt2'),
  'mlp-step'(gpu) {
    const { step } = mlp(gpu.random(1), [784, 256, 10], 128);
    return () => step().item();
  },
  'large-kernel'(gpu) {
    const x = gpu.full([64, 4096], 1);
    const rows = compile((x) => x.softmax().layerNorm().softmax().logSoftmax());
    return () => rows(x).read();
  },
  'eager-op'(gpu) {
    const x = gpu.full([64, 4096], 1);
    return () => x.layerNorm().read();
  },
  attention(gpu) {
    const x = gpu.full([1, 128, 256], 1);
    return () => attention(x, x, x, { heads: 4 }).read();
  },
  'signed-distance'(gpu) {
    const vertices = Float32Array.of(0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1);
    const faces = Int32Array.of(0, 2, 1, 0, 1, 3, 0, 3, 2, 1, 2, 3);
    const points = gpu.random(1).uniform([1000, 3]);
    return () => signedDistance({ vertices, faces }, points).read();
  },
  'load-model': (gpu) => () => loadModel(gpu, process.env.MODEL ?? 'HuggingFaceTB/SmolLM2-135M-Instruct'),
  'to-array'(gpu) {
    const x = gpu.full([2048, 2048], 0.5);
    return () => x.toArray();
  },
  'read-halves'(gpu) {
    const x = gpu.full([4096, 4096], 0.5).cast('f16');
    return () => x.read();
  },
  'read-256-mib'(gpu) {
    const x = gpu.full([2 ** 26], 0.5);
    return () => x.read();
  },
  'write-halves'(gpu) {
    const [x, data] = [gpu.main.empty('f16', 2 ** 24), new Float32Array(2 ** 24).fill(0.1)];
    return () => gpu.main.write(x, data);
  },
  'free-nothing'(gpu) {
    let x = gpu.zeros([1024]).add(1);
    return async () => {
      for (let i = 0; i < 200_000; i++) {
        x = x.add(1);
        if (i % 100 === 0) await nextTurn().then(() => gpu.main.ready);
      }
    };
  },
};

if (process.argv[2] === '--case') {
  const gpu = process.argv[3] === 'open' ? undefined : await open();
  const work = CASES[process.argv[3]](gpu);
  await gpu?.main.finished();
  process.stdout.write(JSON.stringify(await holdsOf(work)), () => process.exit());
} else {
  const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(CASES);
  const unknown = names.find((name) => !Object.hasOwn(CASES, name));
  if (unknown) throw new Error(`There is no case named ${unknown}. Choose from ${Object.keys(CASES).join(', ')}.`);
  console.log(`${`ms, median of ${RUNS}`.padEnd(18)}${'in the call'.padStart(12)}${'longest later turn'.padStart(20)}`);
  for (const name of names) {
    const run = () =>
      JSON.parse(execFileSync(process.execPath, [...process.execArgv, import.meta.filename, '--case', name]));
    const runs = Array.from({ length: RUNS }, run);
    const [call, later] = ['callMs', 'laterMs'].map((key) => median(runs.map((holds) => holds[key])).toFixed(1));
    console.log(`${name.padEnd(18)}${call.padStart(12)}${later.padStart(20)}`);
  }
}
