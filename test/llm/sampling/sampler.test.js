// Sampling, against their definitions.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { planSampling, sample } from '../../../dist/llm/sampling/sampler.js';
import { Words } from '../../../dist/llm/sampling/words.js';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const GREEDY = {
  ...{ temperature: 0, topK: Infinity, topP: 1, minP: 0, seed: 1 },
  ...{ repetitionPenalty: 1, presencePenalty: 0, frequencyPenalty: 0, logitBias: [] },
};

function probabilities(logits, { temperature, topK, topP, minP }) {
  const sorted = logits.toSorted((a, b) => b - a);
  const weight = (logit) => Math.exp((logit - sorted[0]) / temperature);
  const sum = (list) => list.reduce((total, logit) => total + weight(logit), 0);
  const kept = sorted.filter((logit) => logit >= (sorted[topK - 1] ?? -Infinity));
  const nucleus = topP < 1 ? kept.find((_, i) => sum(kept.slice(0, i + 1)) >= topP * sum(kept)) : kept.at(-1);
  const floor = Math.max(
    nucleus,
    kept.findLast((logit) => weight(logit) >= minP),
  );
  const total = sum(kept.filter((logit) => logit >= floor));
  return logits.map((logit) => (logit >= floor ? weight(logit) / total : 0));
}

for (const [name, gpu] of await tunedDevices()) {
  /** Each row has `logits`, and may have its own `sampling`, `mask`, `row` and `length`. */
  async function sampleRows(rows) {
    const stream = gpu.stream();
    const words = new Words();
    const wanted = rows.map(({ logits, sampling, ...own }, row) => ({
      ...{ row, slot: row, length: 0, ...own },
      sampling: { ...GREEDY, ...sampling },
    }));
    const plan = planSampling(wanted, rows[0].logits.length, words);
    const logits = stream.tensor(rows.map((row) => row.logits));
    const latest = stream.empty('i32', rows.length);
    const { tokens } = await sample(logits, plan, stream.upload(words.join()), { latest });
    assert.deepEqual(
      await stream.download(latest),
      tokens.map((token) => Math.max(token, 0)),
    );
    stream.free();
    return [...tokens];
  }

  const draws = (logits, rows, sampling, length = 0) => sampleRows(Array(rows).fill({ logits, sampling, length }));

  test(`greedy takes the first of the highest, on ${name}`, async () => {
    const logits = Array.from({ length: 20_001 }, (_, i) => ([17_000, 300, 20_000].includes(i) ? -1 : -2 - i));
    assert.deepEqual(await draws(logits, 2, {}), [300, 300]);
    assert.deepEqual(await draws(logits.with(20_000, 0), 1, {}), [20_000]);
  });

  test(`a row's token is the same among rows with other settings, on ${name}`, async () => {
    const { next } = seeded(7);
    const samplings = [
      {},
      { temperature: 3 },
      { temperature: 2, topK: 4 },
      { temperature: 9, topP: 0.02 },
      { temperature: 1, minP: 0.9 },
    ];
    const rows = samplings.map((sampling, i) => ({
      logits: Array.from({ length: 700 }, () => 8 * next()),
      sampling: { ...sampling, seed: i },
      row: 0,
    }));
    const alone = await Promise.all(rows.map((row) => sampleRows([row])));
    assert.deepEqual(await sampleRows(rows), alone.flat());
  });

  test(`a mask and a bias apply to their own rows, on ${name}`, async () => {
    const logits = Array.from({ length: 70 }, (_, token) => -token);
    const only = (...tokens) =>
      Uint32Array.from([0, 1, 2], (word) => tokens.reduce((bits, t) => (t >> 5 === word ? bits | (1 << t) : bits), 0));
    const rows = [
      { mask: only(31, 69) },
      {},
      { mask: only(69), sampling: { temperature: 50, topK: 3 } },
      {
        sampling: {
          logitBias: [
            [0, -Infinity],
            [5, 4.5],
          ],
        },
      },
      { mask: only() },
    ];
    assert.deepEqual(await sampleRows(rows.map((row) => ({ ...row, logits }))), [31, 0, 69, 5, -1]);
  });

  for (const [seed, filter] of [
    {},
    { topK: 5 },
    { topP: 0.7 },
    { topK: 9, topP: 0.85 },
    { topK: 1 },
    { topP: 1e-9 },
    { minP: 0.2 },
    { topP: 0.97, minP: 0.01 },
  ].entries()) {
    test(`draws with ${JSON.stringify(filter)} have the right distribution, on ${name}`, async () => {
      const random = seeded(seed);
      // Some differ only in their last bits, and some are equal.
      const logits = Array.from({ length: 300 }, (_, i) =>
        i % 25 === 3 ? random.below(4) - 1 + random.below(3) * 2 ** -20 : i % 2 ? -9 * random.next() - 4 : -Infinity,
      ).map(Math.fround);
      const sampling = { ...GREEDY, temperature: 0.8, ...filter };
      const count = 1000;
      const tokens = await draws(logits, count, sampling);
      for (const [token, chance] of probabilities(logits, sampling).entries()) {
        const seen = tokens.filter((one) => one === token).length;
        const allowed = chance === 0 ? 0 : 4.5 * Math.sqrt(count * chance * (1 - chance)) + 2;
        assert.ok(
          Math.abs(seen - count * chance) <= allowed,
          `Token ${token} came ${seen} times, with chance ${chance}.`,
        );
        if (chance > 0.02) assert.ok(seen > 0);
      }
    });
  }

  test(`a draw depends on the seed and the position, and on nothing else, on ${name}`, async () => {
    const drawn = (seed, position) => draws(Array(1000).fill(0), 4, { temperature: 1, seed }, position);
    const first = await drawn(5, 3);
    assert.deepEqual(await drawn(5, 3), first);
    for (const other of [await drawn(6, 3), await drawn(5 + 2 ** 32, 3), await drawn(5, 4)])
      assert.notDeepEqual(other, first);
  });

  test(`logits that are not numbers spoil only their own row, on ${name}`, async () => {
    for (const sampling of [{}, { temperature: 1 }, { temperature: 1, topK: 2, topP: 0.5, minP: 0.1 }]) {
      const rows = [[1, NaN, 2], [0, 99, 0], Array(3).fill(-Infinity)].map((logits) => ({ logits, sampling }));
      assert.deepEqual(await sampleRows(rows), [-1, 1, -1]);
    }
  });
}
