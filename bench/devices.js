// Times the balancer on two devices, one of which does every item three times over, and copies between them.
// A chunk's kernel fills an eighth of a GPU, so that one card opened twice stands for two.

import { kernel, open } from 'freshet';
import { Balancer } from 'freshet/algorithms';

const [ITEMS, SLOWDOWN, ROUNDS, COPY_BYTES] = [960, 3, 5, 2 ** 28];
const churn = kernel({ turns: 'i32', y: 'f32[]' }, ({ turns, y }, t) => {
  let x = y[t.global.x];
  for (let turn = 0; turn < turns; turn++) x = x * 0.999 + 0.5;
  y[t.global.x] = x;
});

const fast = await open();
const slow = await open(fast.kind === 'cpu' ? 'cpu:1' : fast.name);
const [threads, turnsEach] = fast.kind === 'cpu' ? [1, 100_000] : [4096, 100_000];

async function medianMs(run) {
  const times = [];
  for (let round = -1; round < ROUNDS; round++) {
    const start = performance.now();
    await run();
    if (round >= 0) times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b)[ROUNDS >> 1];
}

function work({ start, end }, stream) {
  const y = stream.zeros('f32', threads);
  stream.launch(churn, { threads }, { turns: (end - start) * turnsEach * (stream.device === slow ? SLOWDOWN : 1), y });
  return y.asTensor();
}

/** All the items as one kernel, so that the ideal has none of the balancer's costs. */
const alone = ({ main }) => medianMs(() => work({ start: 0, end: ITEMS }, main).read());
const [fastMs, slowMs] = [await alone(fast), await alone(slow)];
const idealMs = 1 / (1 / fastMs + 1 / slowMs);
console.log(`alone: ${fastMs.toFixed(1)} and ${slowMs.toFixed(1)} ms; ideal split ${idealMs.toFixed(1)} ms`);
const kept = new Balancer([fast, slow]);
for (const [name, balancer] of [
  ['speeds unknown', () => new Balancer([fast, slow])],
  ['speeds remembered', () => kept],
]) {
  let report;
  const ms = await medianMs(async () => {
    report = await balancer().run({ items: ITEMS, work, merge() {} });
  });
  const shares = `items ${report.items.join(' and ')}, ${report.stolenChunks} chunks stolen`;
  console.log(`${name}: ${ms.toFixed(1)} ms, ${(ms / idealMs).toFixed(3)} of ideal; ${shares}`);
}

const [source, target] = [fast.main.zeros('u8', COPY_BYTES), slow.main.empty('u8', COPY_BYTES)];
const copyMs = await medianMs(() => {
  slow.main.copy(target, source);
  return slow.main.finished();
});
console.log(`${slow.reaches(fast) ? 'direct' : 'staged'} copy: ${(COPY_BYTES / copyMs / 1e6).toFixed(1)} GB/s`);
await Promise.all([fast.close(), slow.close()]);
