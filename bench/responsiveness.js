// How late a 1 ms timer runs while a program works behind a 200 ms kernel, and the processor time of waiting.

import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { kernel, open } from '../dist/index.js';
import { calibrate } from './slow-kernel.js';
import { summary, withTimer } from './timer-probe.js';

const gpu = await open();
const stream = gpu.main;
const slow = await calibrate(gpu);

async function busyRound() {
  slow(stream, 200);
  // A constant that no cache has seen, so that the kernel is really compiled.
  const constants = { SALT: 1 + Math.floor(Math.random() * 2 ** 30) };
  const add = kernel(
    { x: 'u32[]' },
    ({ x }, t, { SALT }) => {
      x[t.global.x] += SALT;
    },
    { constants },
  );
  const x = stream.zeros('u32', 1024);
  const reads = [];
  for (let turn = 0; turn < 50; turn++) {
    for (let i = 0; i < 100; i++) stream.launch(add, { threads: 1024 }, { x });
    const scratch = stream.zeros('f32', 4096 * (turn + 1));
    reads.push(stream.download(scratch));
    scratch.free();
    await nextTurn();
  }
  await Promise.all(reads);
  const [value] = await stream.download(x);
  if (value !== (5000 * constants.SALT) % 2 ** 32) throw new Error(`5,000 launches gave ${value}.`);
  x.free();
}

async function shareOfCore(wait) {
  const [before, startedAt] = [process.cpuUsage(), performance.now()];
  await wait();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1000 / (performance.now() - startedAt);
}

const [firstRound, delays] = await withTimer(async (soFar) => {
  await busyRound();
  const first = [...soFar];
  for (let round = 0; round < 4; round++) await busyRound();
  return first;
});

await sleep(200);
const idleShareOfCore = await shareOfCore(() => sleep(1000));
const waitingShareOfCore = await shareOfCore(() => {
  for (let i = 0; i < 5; i++) slow(stream, 200);
  return stream.finished();
});
const backlogShareOfCore = await shareOfCore(() =>
  Promise.all(
    Array.from({ length: 5 }, () => {
      slow(stream, 200);
      return stream.finished();
    }),
  ),
);
await gpu.close();
console.log(
  JSON.stringify({
    timerDelayMs: summary(delays),
    firstRound: summary(firstRound),
    idleShareOfCore,
    waitingShareOfCore,
    backlogShareOfCore,
  }),
);
