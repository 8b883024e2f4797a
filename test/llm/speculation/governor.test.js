// The choice of widths, on a simulated device whose results come six steps late.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Governor, WIDTHS } from '../../../dist/llm/speculation/governor.js';
import { lookedUp } from '../../../dist/llm/speculation/lookup.js';
import { seeded } from '../../support/random.js';

const COSTS = {
  'a draft that is almost free': (width) => 1 + 0.03 * (width - 1),
  'a small draft': (width) => 1 + 0.2 * (width - 1),
  'a draft of half the size': (width) => 1 + 0.55 * (width - 1),
  'a draft as slow as the model': (width) => 1.1 * width - 0.1,
};

/** Runs that many steps at an acceptance rate, and gives their tokens for each unit of time, as a share of the best width's. */
function simulation(costOf) {
  const [governor, { next, chance }, inFlight, seen] = [new Governor('model'), seeded(1), [], new Set()];
  return (rate, steps) => {
    let [tokens, time] = [0, 0];
    for (let step = 0; step < steps; step++) {
      const width = governor.choose(1, 1);
      let accepted = 0;
      while (accepted < width - 1 && chance(rate)) accepted++;
      // The first step of a width waits for a compile, and any other may be a little slow.
      inFlight.push({ width, accepted, ms: seen.has(width) ? costOf(width) * (1 + 0.05 * next()) : 1000 });
      seen.add(width);
      tokens += 1 + accepted;
      time += costOf(width);
      if (inFlight.length < 6) continue;
      const read = inFlight.shift();
      governor.timed(1, read.width, read.ms);
      if (read.width > 1) governor.judged(read.width - 1, read.accepted);
    }
    return tokens / time / Math.max(...WIDTHS.map((width) => (1 - rate ** width) / (1 - rate) / costOf(width)));
  };
}

for (const [name, costOf] of Object.entries(COSTS)) {
  test(`with ${name}, it turns off, comes back and stays near the best width as the acceptance rate changes`, () => {
    const run = simulation(costOf);
    for (const rate of [0.9, 0.01, 0.95, 0.3, 0.6]) {
      run(rate, 1500);
      const share = run(rate, 4000);
      assert.ok(share > 0.93, `${share} of the best speed at a rate of ${rate}`);
    }
  });
}

test('on the CPU device, a lookup takes no wide step while it finds little, and starts when the text repeats', () => {
  const [governor, { chance }] = [new Governor('lookup', false), seeded(1)];
  const widthsAt = (rate, length) =>
    Array.from({ length }, () => {
      const width = governor.choose(1, 1);
      let accepted = 0;
      while (accepted < Math.max(1, width - 1) && chance(rate)) accepted++;
      governor.timed(1, width, 0.65 + 0.35 * width);
      governor.judged(Math.max(1, width - 1), accepted);
      return width;
    });
  assert.deepEqual(widthsAt(0.15, 500), Array(500).fill(1));
  assert.ok(
    widthsAt(0.95, 40)
      .slice(-20)
      .every((width) => width > 1),
  );
  assert.deepEqual(widthsAt(0.02, 600).slice(-500), Array(500).fill(1));
});

test('a device that gets faster does not make the current width look better than it is', () => {
  const [governor, widths] = [new Governor('lookup', true), []];
  for (let step = 0; step < 70; step++) {
    const width = governor.choose(1, 1);
    governor.timed(1, width, (0.5 + 0.5 * width) * (step < 20 ? 3 : 1));
    const drafted = Math.max(1, width - 1);
    governor.judged(drafted, step < 20 ? drafted : 0);
    widths.push(width);
  }
  assert.deepEqual([widths[19], widths.slice(-5)], [5, [1, 1, 1, 1, 1]], widths.join(''));
});

test('each size of crowd has its own costs, and rows that cannot speculate gain nothing', () => {
  const governor = new Governor('model');
  for (let step = 0; step < 3; step++) {
    for (const [rows, width, ms] of [
      [1, 1, 1],
      [1, 5, 2],
      [8, 1, 1],
      [8, 5, 6],
      [4, 1, 1],
      [4, 5, 3],
    ])
      governor.timed(rows, width, ms);
    for (let i = 0; i < 9; i++) governor.judged(4, 4);
  }
  assert.deepEqual(
    [governor.choose(1, 1), governor.choose(7, 1), governor.choose(4, 1 / 4), governor.choose(4, 1)],
    [5, 1, 1, 5],
  );
});

test('in plain steps, the host finds what a lookup would have drafted', () => {
  assert.equal(lookedUp([1, 2, 3, 9, 2, 4, 1, 2]), 3);
  assert.equal(lookedUp([2, 3, 2, 4, 2]), 4);
  assert.equal(lookedUp([1, 2, 3]), undefined);
  assert.equal(lookedUp([1, 2, ...Array(9000).fill(3), 1], false), 2);
});
