// One of two ranks that fall out of step. The argument names the way.

import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { compile, kernel, openGroup, whileLoop } from 'freshet';

const LIMIT_BYTES = 64 << 20;
const struck = process.env.OMPI_COMM_WORLD_RANK === '1';
const group = await openGroup(undefined, struck ? { memoryLimitBytes: LIMIT_BYTES } : {});
const { device: gpu, rank } = group;
const { main } = gpu;
const say = (text) => writeSync(1, `${rank}: ${text}\n`);
const LENGTH = (0.6 * LIMIT_BYTES) >> 2;

/** Rank 1 has room for one of two arrays, and `reduce` gets the other. */
async function withoutMemory(reduce) {
  const kept = gpu.zeros([LENGTH]);
  await group.agree(main.finished());
  const first = gpu.zeros([LENGTH]);
  reduce(first);
  group.allReduce(kept);
  await Promise.allSettled([first, kept].map((x) => x.read().then(() => say('read'))));
  process.exit();
}

const mishaps = {
  skipped: () => withoutMemory((x) => group.allReduce(x)),

  skippedGraph: () => withoutMemory(compile((x) => group.allReduce(x))),

  async cutLoop() {
    const poke = kernel({ x: 'f32[]', at: 'i32' }, ({ x, at }) => {
      x[at] = 1;
    });
    const grow = compile((start) =>
      whileLoop(
        (x) => x.lt(20),
        (x) => {
          const next = x.add(1);
          main.launch(poke, { threads: 1 }, { x: main.zeros('f32', 1), at: 5 * rank });
          group.allReduce(next);
          return next;
        },
        start,
      ),
    );
    const grown = grow(gpu.tensor(0));
    for (let i = 0; i < 4; i++) group.allReduce(gpu.tensor(100));
    if (struck) await main.finished();
    else await grown.item().then(() => say('read'));
    await sleep(500);
    process.exit();
  },

  async closesEarly() {
    // The second stands for a read that waits for the rank that has left.
    for (const work of struck ? [] : ['yes', new Promise(() => {})]) {
      await group.agree(work).then(say, (error) => say(error.message));
    }
    await group.close();
    say('closed');
  },

  async unmatched() {
    if (struck) return sleep(10_000).then(() => process.exit(2));
    // The limit is a minute at least.
    const { setTimeout } = globalThis;
    globalThis.setTimeout = (callback, ms) => setTimeout(callback, Math.min(ms, 200));
    group.allReduce(main.zeros('f32', 1));
    await group.close();
  },
};

await mishaps[process.argv[2]]();
