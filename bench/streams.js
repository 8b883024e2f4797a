// Overlap between streams, and what must not wait for what. Needs a GPU with 10 GiB free. Prints JSON.

import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { kernel, open, pipeline } from '../dist/index.js';
import { calibrate } from './slow-kernel.js';

const gpu = await open('cuda');
const slow = await calibrate(gpu);
const [a, b] = [gpu.stream(), gpu.stream()];
const double = kernel({ x: 'f32[]' }, ({ x }, t) => {
  x[t.global.x] *= 2;
});

/** Milliseconds of `timed`, after `prepare`, over five rounds that follow one to warm up. */
async function median(timed, prepare = () => {}) {
  const times = [];
  for (let round = 0; round < 6; round++) {
    await prepare();
    const startedAt = performance.now();
    await timed();
    times.push(performance.now() - startedAt);
    await Promise.all([a.finished(), b.finished()]);
  }
  const [min, , middle, , max] = times.slice(1).sort((x, y) => x - y);
  return { median: middle, min, max };
}

async function overlap() {
  const [length, chunkLength] = [2 ** 30, 2 ** 23];
  const [from, to] = [a.pinned('f32', length), b.pinned('f32', length)];
  const [up, down] = [a.zeros('f32', length), b.zeros('f32', length)];
  await from.access('write', (array) => {
    for (let at = 0; at < length; at += chunkLength) array.fill(1 + at / chunkLength, at, at + chunkLength);
  });
  const uploadMs = await median(() => {
    a.copy(up, from);
    return a.finished();
  });
  const bothCopiesMs = await median(() => {
    a.copy(up, from);
    b.copy(to, down);
    return Promise.all([a.finished(), b.finished()]);
  });
  up.free();
  down.free();
  const state = a.zeros('u32', 1);
  const compute = (x, { stream }) => {
    stream.launch(double, { threads: x.length }, { x });
    slow(stream, (uploadMs.median * chunkLength) / length, state);
    return x;
  };
  const chunk = a.zeros('f32', chunkLength);
  const computeMs = await median(() => {
    for (let at = 0; at < length; at += chunkLength) compute(chunk, { stream: a });
    return a.finished();
  });
  const pipelineMs = await median(() => pipeline(gpu, { from, to, chunkLength }, compute));
  await to.access('read', (array) => {
    for (let at = 0; at < length; at += 4099) assert.equal(array[at], 2 * (1 + Math.floor(at / chunkLength)));
  });
  from.free();
  to.free();
  return { uploadMs, bothCopiesMs, computeMs, pipelineMs, ratio: pipelineMs.median / bothCopiesMs.median };
}

async function unified() {
  const x = a.unified('f32', 2 ** 26);
  const touchOnHost = () => x.access('write', (array) => array.fill(1));
  const run = (prefetches) => () => {
    if (prefetches) a.prefetch(x);
    a.launch(double, { threads: x.length }, { x });
    return a.finished();
  };
  const results = {
    bytes: x.bytes,
    onDemandMs: await median(run(false), touchOnHost),
    prefetchedMs: await median(run(true), touchOnHost),
  };
  assert.equal(await x.access('read', (array) => array.at(-1)), 2);
  return results;
}

function readerBesideSlowKernel() {
  const x = a.upload([1]);
  let expected = 1;
  return median(async () => {
    a.launch(double, { threads: 1 }, { x });
    slow(a, 200);
    expected *= 2;
    assert.equal((await b.download(x))[0], expected);
  });
}

function readerBesideSlowCallback() {
  const x = b.upload([1]);
  return median(
    () => b.download(x),
    () => void a.callback(() => sleep(200)),
  );
}

/** A short kernel, behind about 200 ms of many short blocks that fill the card. */
async function priorities() {
  const churn = kernel({ x: 'f32[]' }, ({ x }, t) => {
    let value = x[t.local.x];
    for (let i = 0; i < 20000; i++) value = value * 0.999 + 0.5;
    if (value === 0) x[0] = 0;
  });
  const busy = a.zeros('f32', 256);
  const fill = async () => {
    a.launch(churn, { blocks: gpu.info.processors * 8000, block: 256 }, { x: busy });
    await sleep(10);
  };
  const results = {};
  for (const priority of ['normal', 'high']) {
    const stream = gpu.stream({ priority });
    const x = stream.zeros('f32', 1 << 20);
    results[`${priority}Ms`] = await median(() => {
      stream.launch(double, { threads: x.length }, { x });
      return stream.finished();
    }, fill);
  }
  return results;
}

const results = {
  readerBeside200MsKernelMs: await readerBesideSlowKernel(),
  readerBeside200MsCallbackMs: await readerBesideSlowCallback(),
  priorities: await priorities(),
  unified: await unified(),
  overlap: await overlap(),
};
await gpu.close();
console.log(JSON.stringify(results));
