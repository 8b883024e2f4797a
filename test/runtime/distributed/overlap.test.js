// The edges of a data-parallel step let gradients be summed while the backward pass goes on.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { needsMpi, runRanks } from './mpirun.js';

const DIGITS = fileURLToPath(new URL('../../../examples/digits.csv', import.meta.url));

test("only the first layer's sums wait for the end of the backward pass", needsMpi, async () => {
  const { status, stdout, stderr } = await runRanks(2, 'overlap-rank.js', [DIGITS]);
  assert.equal(status, 0, stderr);
  const named = (label) => [...stdout.matchAll(new RegExp(`(n\\d+) \\[label="${label}`, 'g'))].map(([, node]) => node);
  const edges = [...stdout.matchAll(/(n\d+) -> (n\d+)/g)];
  const after = (node) => {
    const reached = new Set([node]);
    for (const one of reached) for (const [, from, to] of edges) if (from === one) reached.add(to);
    return reached;
  };
  const sums = named('allReduce');
  // A GPU fuses small products into other kernels, so the pass's end is found by what it feeds.
  const end = named('(?:matmul|fused)').findLast((node) => after(node).has(sums.at(-1)));
  // Four layers' weights and biases, and the loss with the accuracy.
  assert.equal(sums.length, 9);
  const late = sums.filter((sum) => after(end).has(sum));
  assert.ok(late.length === 1 || late.length === 2, `${late} wait for ${end}.`);
  assert.ok(!after(sums[0]).has(end));
});
