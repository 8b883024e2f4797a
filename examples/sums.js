// A sum in one launch across a grid barrier, and one that makes up for blocks that drop out.

import assert from 'node:assert/strict';
import { open } from 'freshet';
import { cooperativeSum, faultTolerantSum } from 'freshet/algorithms';

const gpu = await open();
const stream = gpu.stream();
const x = stream.upload(Int32Array.from({ length: 100_000 }, (_, i) => i + 1));

const [sum] = await stream.download(cooperativeSum(stream, x));
console.log(`Cooperative: ${sum}`);

const { total, recomputed } = faultTolerantSum(stream, x, { blocks: 40, deadlineMs: 20, drop: [3, 17, 18, 39] });
const [[again], flags] = await Promise.all([stream.download(total), stream.download(recomputed)]);
console.log(`Fault-tolerant: ${again}, with blocks ${[...flags.keys()].filter((block) => flags[block])} done again`);
assert.deepEqual([sum, again], [5_000_050_000n, 5_000_050_000n]);
await gpu.close();
