// One rank of a job whose last rank makes a mistake, which the argument names. It says so if it can read a result.

import { writeSync } from 'node:fs';
import { compile, openGroup, whileLoop } from 'freshet';

const group = await openGroup();
const { device: gpu, rank, size } = group;
const wrong = rank === size - 1;
const x = gpu.ones([2]);
const ones = (length, dtype) => gpu.ones([length], dtype);
const reduced = (array, options) => {
  group.allReduce(array, options);
  return array;
};

const mistakes = {
  length: () => reduced(ones(wrong ? 1 << 20 : 2)),
  empty: () => reduced(ones(wrong ? 0 : 2)),
  kind: () => (wrong ? group.broadcast(x) : group.allReduce(x)),
  root: () => group.broadcast(x, rank),
  dtype: () => group.broadcast(ones(2, wrong ? 'i32' : 'f32')),
  bothSend: () => group.send(x, 1 - rank),
  ring: () => {
    group.send(ones(1 << 20), (rank + 1) % size);
    group.receive(ones(1 << 20), (rank + size - 1) % size);
  },
  compiled: compile(() => reduced(reduced(x.add(1)), { reduction: wrong ? 'max' : 'sum' })),
  loop: compile(() =>
    whileLoop(
      (turn) => turn.lt(wrong ? 2 : 3),
      (turn) => reduced(turn.add(1), { reduction: 'max' }),
      gpu.tensor(0),
    ),
  ),
  omission: () => (wrong ? undefined : group.allReduce(ones(2))),
};

// Whether a mistake is found must not depend on its being among the first calls.
for (let i = 0; i < 5; i++) group.allReduce(x, { reduction: 'max' });
await x.read();
const name = process.argv[2];
const result = mistakes[name]();
// On another stream, which has to be held back too. A rank that only gave data has no result but the next call's.
const reading = gpu.stream().download(result?.size > 0 ? result : reduced(x));
// Until the next call that differs, a rank that is one short can only be paired in order.
await (name === 'omission' || name === 'loop' ? group.agree(reading) : reading);
writeSync(1, `${rank}: read\n`);
await group.close();
