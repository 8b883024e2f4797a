// Library calls in a graph share workspace only where one ends before the other starts.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { layOutWorkspaces } from '../../../dist/backend/gpu/graphs/workspaces.js';
import { seeded } from '../../support/random.js';

const MIB = 1 << 20;
const bytesOf = (node) => node.bytes;

test('a chain takes its largest need, and a branch that of its largest body', () => {
  const chain = (...sizes) => sizes.map((size, i) => ({ bytes: size * MIB, after: i > 0 ? [i - 1] : [] }));
  assert.equal(layOutWorkspaces(chain(1, 0, 30, 2), bytesOf, new Map()), 30 * MIB);
  const nodes = [...chain(3), { after: [0], bodies: [chain(1, 5), chain(4), []] }];
  assert.equal(layOutWorkspaces(nodes, bytesOf, new Map()), 5 * MIB);
});

test('in random graphs, calls that may overlap share no bytes, and the whole stays near the largest', () => {
  for (let seed = 0; seed < 200; seed++) {
    const { below, pick } = seeded(seed);
    const nodes = Array.from({ length: 20 }, (_, i) => ({
      bytes: pick([0, 100, MIB, 3 * MIB, 20 * MIB]),
      after: Array.from({ length: i && below(3) }, () => below(i)),
    }));
    const placements = new Map();
    const total = layOutWorkspaces(nodes, bytesOf, placements);
    assert.ok(total <= Math.max(...nodes.map(bytesOf)) + 8 * MIB);
    const before = [];
    for (const [i, node] of nodes.entries()) {
      const { offset, after = [] } = placements.get(node) ?? {};
      before[i] = new Set(node.after.concat(after).flatMap((j) => [j, ...before[j]]));
      if (node.bytes === 0) continue;
      assert.ok(offset % 256 === 0 && offset + node.bytes <= total);
      for (const [j, other] of nodes.slice(0, i).entries()) {
        if (other.bytes === 0 || before[i].has(j)) continue;
        const start = placements.get(other).offset;
        assert.ok(start + other.bytes <= offset || offset + node.bytes <= start, `seed ${seed}: ${j} and ${i}`);
      }
    }
  }
});
