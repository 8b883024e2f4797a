// Causal flash attention in block tiles. On Hopper it becomes wgmma, fed by bulk copies several stages ahead.

import assert from 'node:assert/strict';
import { kernel, open } from 'freshet';

const flash = kernel(
  { q: 'bf16[]', k: 'bf16[]', v: 'bf16[]', out: 'bf16[]', heads: 'i32', length: 'i32' },
  ({ q, k, v, out, heads, length }, t, { M, N, SIZE }) => {
    const shape = [heads, length, SIZE];
    const [Q, K, V, O] = [t.view(q, shape), t.view(k, shape), t.view(v, shape), t.view(out, shape)];
    // The last queries see the most keys, so their blocks start first.
    const [head, top] = [t.block.y, (t.blocks.x - 1 - t.block.x) * M];
    const queries = t.loadTile(Q, [head, top, 0], [M, SIZE]);
    const gain = Math.LOG2E / Math.sqrt(SIZE);

    let sum = t.tile([M, SIZE]);
    let highest = t.tile([M, 1], -Infinity);
    let total = t.tile([M, 1]);
    for (let left = 0; left < Math.min(top + M, length); left += N) {
      let scores = t.matmul(queries, t.transpose(t.loadTile(K, [head, left, 0], [N, SIZE])));
      if (left + N > top) scores = left + t.columns(N) <= top + t.rows(M) ? scores : -Infinity;
      const most = Math.max(highest, t.rowMax(scores));
      const weights = t.fastExp2((scores - most) * gain);
      const shrink = t.fastExp2((highest - most) * gain);
      highest = most;
      total = total * shrink + t.rowSum(weights);
      sum = t.matmul(weights, t.loadTile(V, [head, left, 0], [N, SIZE]), sum * shrink);
    }
    t.storeTile(O, [head, top, 0], sum / total);
  },
  { name: 'flash', constants: { M: 64, N: 32, SIZE: 16 } },
);

const gpu = await open();
const isSmall = gpu.kind === 'cpu';
const [heads, length, SIZE] = isSmall ? [2, 100, 16] : [32, 4000, 128];
const [M, N] = isSmall || gpu.info.arch !== 90 ? [64, 32] : [128, 128];
const random = gpu.random(1);
const [q, k, v] = [0, 1, 2].map(() => random.normal([heads, length, SIZE]).cast('bf16'));
const out = gpu.zeros(q.shape, 'bf16');

const sized = flash.with({ M, N, SIZE });
const run = () => gpu.main.launch(sized, { blocks: [Math.ceil(length / M), heads] }, { q, k, v, out, heads, length });
run();
const start = gpu.main.record({ timing: true });
run();
const ms = await gpu.main.record({ timing: true }).elapsedMs(start);

// The last head, from the definition.
const [query, key, value, found] = [q, k, v, out].map((x) => x.select(0, heads - 1).cast('f32'));
const seen = gpu.full([length, length], 1).tril().gt(0);
const expected = seen
  .where(query.matmul(key.transpose()).div(Math.sqrt(SIZE)), -Infinity)
  .softmax()
  .matmul(value);
const error = await found.sub(expected).abs().max().item();
assert.ok(error < 0.02, `The largest error is ${error}.`);
console.log(`[${q.shape.join(', ')}] took ${ms.toFixed(2)} ms, and its largest error is ${error.toFixed(4)}.`);
await gpu.close();
