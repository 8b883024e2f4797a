// Sampling and the stop test, against their definitions.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Sampler } from '../../../dist/llm/engine/sampler.js';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const GREEDY = { temperature: 0, topK: Infinity, topP: 1, repetitionPenalty: 1, seed: 1, stopTokens: [] };

function probabilities(logits, { temperature, topK, topP }) {
  const sorted = logits.toSorted((a, b) => b - a);
  const weight = (logit) => Math.exp((logit - sorted[0]) / temperature);
  const sum = (list) => list.reduce((total, logit) => total + weight(logit), 0);
  const kept = sorted.filter((logit) => logit >= (sorted[topK - 1] ?? -Infinity));
  const floor = topP < 1 ? kept.find((_, i) => sum(kept.slice(0, i + 1)) >= topP * sum(kept)) : kept.at(-1);
  const total = sum(kept.filter((logit) => logit >= floor));
  return logits.map((logit) => (logit >= floor ? weight(logit) / total : 0));
}

for (const [name, gpu] of await tunedDevices()) {
  /** A token for each of `rows` copies of the logits. */
  async function draws(logits, rows, sampling, position = 0) {
    const stream = gpu.stream();
    const sampler = new Sampler(
      stream,
      Array(rows).fill(9),
      logits.length,
      { ...GREEDY, ...sampling },
      Array(rows).fill([0]),
    );
    sampler.choose(stream.tensor(logits).broadcastTo([rows, logits.length]).copy(), gpu.full([rows], position, 'i32'));
    return [...(await sampler.state.tokens.read().finally(() => stream.free()))];
  }

  test(`greedy takes the first of the highest, on ${name}`, async () => {
    const logits = Array.from({ length: 20_001 }, (_, i) => ([17_000, 300, 20_000].includes(i) ? -1 : -2 - i));
    assert.deepEqual(await draws(logits, 2, {}), [300, 300]);
    assert.deepEqual(await draws(logits.with(20_000, 0), 1, {}), [20_000]);
  });

  test(`the repetition penalty follows its definition, on ${name}`, async () => {
    for (const [seed, factor] of [1.3, 3, 0.6, 1.3].entries()) {
      const { next, below } = seeded(seed);
      const vocabulary = [33, 64, 95, 9000][seed];
      const rows = [1, 7, 40].map((length) => Array.from({ length }, () => below(vocabulary)));
      const stream = gpu.stream();
      const sampler = new Sampler(stream, [99, 99, 99], vocabulary, { ...GREEDY, repetitionPenalty: factor }, rows);
      // Signs differ by row, and the logits stay the same, so that only the penalty moves a row on.
      const logits = rows.map((_, row) => Array.from({ length: vocabulary }, () => Math.fround(4 * next() - 2 * row)));
      for (let step = 0; step < 12; step++) {
        sampler.choose(stream.tensor(logits), gpu.zeros([3], 'i32'));
        const expected = rows.map((seen, row) => {
          const scores = logits[row].map((x, token) => (!seen.includes(token) ? x : x < 0 ? x * factor : x / factor));
          return scores.indexOf(Math.max(...scores));
        });
        assert.deepEqual([...(await sampler.state.tokens.read())], expected, `seed ${seed}, step ${step}`);
        for (const [row, token] of expected.entries()) rows[row].push(token);
      }
      stream.free();
    }
  });

  for (const [seed, filter] of [
    {},
    { topK: 5 },
    { topP: 0.7 },
    { topK: 9, topP: 0.85 },
    { topK: 1 },
    { topP: 1e-9 },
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

  test(`logits that are not numbers are a fault, on ${name}`, async () => {
    for (const sampling of [{}, { temperature: 1 }, { temperature: 1, topK: 2, topP: 0.5 }]) {
      for (const logits of [
        [1, NaN, 2],
        [-Infinity, -Infinity, -Infinity],
      ]) {
        await assert.rejects(draws(logits, 1, sampling), {
          name: 'DeviceFault',
          row: 0,
          message: /NaN, or none is finite/,
        });
      }
    }
  });

  test(`a row stops at a stop token or at its budget, and then stays as it is, on ${name}`, async () => {
    const stream = gpu.stream();
    const sampler = new Sampler(stream, [9, 3], 4, { ...GREEDY, stopTokens: [7, 2] }, [[0], [0]]);
    const seen = [];
    for (const tokens of [
      [1, 1],
      [2, 3],
      [0, 0],
      [3, 1],
    ]) {
      sampler.choose(
        stream.tensor(tokens.map((token) => [0, 1, 2, 3].map((i) => Number(i === token)))),
        gpu.zeros([2], 'i32'),
      );
      seen.push([...(await stream.download(sampler.state.reports)), ...(await sampler.state.active.read())]);
    }
    assert.deepEqual(seen, [
      [1, 0, 1, 0, 1, 1],
      [2, 1, 3, 0, 0, 1],
      [2, 1, 0, 2, 0, 0],
      [2, 1, 0, 2, 0, 0],
    ]);
    stream.free();
  });
}
