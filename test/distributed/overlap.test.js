// The edges of a data-parallel step let gradients be summed while the backward pass goes on.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { needsMpi, runRanks } from './mpirun.js';

const DIGITS = fileURLToPath(new URL('../../examples/digits.csv', import.meta.url));

test("only the first layer's sum waits for the end of the backward pass", needsMpi, async () => {
  const { status, stdout, stderr } = await runRanks(2, 'overlap-rank.js', [DIGITS]);
  assert.equal(status, 0, stderr);
  const named = (label) => [...stdout.matchAll(new RegExp(`(n\\d+) \\[label="${label}`, 'g'))].map(([, node]) => node);
  const edges = [...stdout.matchAll(/(n\d+) -> (n\d+)/g)];
  const after = (node) => {
    const reached = new Set([node]);
    for (const one of reached) for (const [, from, to] of edges) if (from === one) reached.add(to);
    return reached;
  };
  const [sums, products] = [named('allReduce'), named('matmul')];
  // Four layers' weights and biases, and the loss with the accuracy.
  assert.equal(sums.length, 9);
  assert.deepEqual(
    sums.filter((sum) => after(products.at(-1)).has(sum)),
    sums.slice(-1),
  );
  assert.ok(!products.some((product) => after(sums[0]).has(product)));
});
