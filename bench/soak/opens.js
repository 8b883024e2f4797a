// Opens a device, works on it and closes it, round after round, and watches all that the process holds.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { compile, kernel, open } from '../../dist/index.js';
import { hostMemory, judge } from './flatness.js';

const SIDE = 64;
/** Each round touches this much pinned and device memory, so that a leak of either stands out. */
const LENGTH = 1 << 20;
const ALLOWED_GROWTH = { rssMiB: 16, heapMiB: 1, threads: 0, descriptors: 0, cardMiB: 4 };

const addIndex = kernel({ y: 'u32[]' }, ({ y }, t) => {
  y[t.global.x] += t.global.x;
});
const square = compile((x) => x.matmul(x).add(1).sum());

/** Frees nothing: that is for `close` to do. */
async function round(number) {
  const gpu = await open();
  const stream = gpu.stream();
  const [pinned, y] = [stream.pinned('u32', LENGTH), stream.empty('u32', LENGTH)];
  await pinned.access('write', (array) => void array.fill(number));
  stream.copy(y, pinned);
  stream.launch(addIndex, { threads: LENGTH }, { y });
  const x = gpu.full([SIDE, SIDE], 2);
  const [[last], product, sum] = await Promise.all([
    gpu.main.download(y.view(LENGTH - 1)),
    x.matmul(x).max().item(),
    square(x).item(),
  ]);
  assert.deepEqual([last, product, sum], [number + LENGTH - 1, 4 * SIDE, (4 * SIDE + 1) * SIDE * SIDE]);
  await gpu.close();
  return gpu.info;
}

const entries = (folder) => (existsSync(folder) ? readdirSync(folder).length : undefined);

/** Of all cards and all processes, so nothing else should be using them. */
function cardMiB() {
  const query = ['--query-gpu=memory.used', '--format=csv,noheader,nounits'];
  const { status, stdout } = spawnSync('nvidia-smi', query, { encoding: 'utf8' });
  const used =
    status === 0
      ? stdout
          .trim()
          .split('\n')
          .reduce((sum, line) => sum + Number(line), 0)
      : Number.NaN;
  return Number.isNaN(used) ? undefined : used;
}

async function series(rounds, alive) {
  const samples = [];
  const startedAt = performance.now();
  let info;
  for (let number = 0; number < rounds; number++) {
    info = await round(number);
    samples.push({
      ...(await hostMemory()),
      threads: entries('/proc/self/task'),
      descriptors: entries('/proc/self/fd'),
      cardMiB: info.kind === 'cuda' ? cardMiB() : undefined,
    });
    alive();
  }
  return { info, seconds: Math.round((performance.now() - startedAt) / 100) / 10, ...judge(samples, ALLOWED_GROWTH) };
}

export async function soakOpens(rounds, alive) {
  const { info, failures, ...alone } = await series(rounds, alive);
  // While another handle keeps a GPU's context, the driver cleans up nothing that `close` forgets.
  const keeper = await open();
  const kept = keeper.tensor([1, 2, 3]);
  const { info: _, failures: more, ...besideAnother } = await series(rounds, alive);
  assert.equal(await kept.sum().item(), 6);
  await keeper.close();
  return {
    failures: [...failures.map((text) => `Alone, ${text}`), ...more.map((text) => `Beside another, ${text}`)],
    device: info.model,
    rounds,
    alone,
    besideAnother,
  };
}
