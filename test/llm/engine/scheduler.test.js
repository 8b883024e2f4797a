// Seeded traffic through the scheduler and the step's layout, on a simulated device. A place in its cache holds the text of
// the prefix that ends there, so any wrong, stale or shared page shows as a wrong prefix.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { PagePool } from '../../../dist/llm/engine/pages.js';
import { planStep } from '../../../dist/llm/engine/plan.js';
import { Scheduler } from '../../../dist/llm/engine/scheduler.js';
import { Sequence } from '../../../dist/llm/engine/sequence.js';
import { seeded } from '../../support/random.js';

const SAMPLING = { temperature: 0, repetitionPenalty: 1, presencePenalty: 0, frequencyPenalty: 0, logitBias: [] };
const tokenAfter = (text) => [...text].reduce((sum, digit) => (sum * 31 + Number(digit)) % 1009, 0) % 3;

/** Runs a plan from its words alone, and gives the prefix that each chunk's last token has seen. */
function execute({ data, layout }, pageTokens, cache, latest) {
  const read = ({ start, length }) => data.subarray(start, start + length);
  const [ids, positions, pages, lengths, table, offsets] = [
    'ids',
    'positions',
    'pages',
    'lengths',
    'table',
    'offsets',
  ].map((name) => read(layout[name]));
  const { singles, tileQueries, columns, moves } = layout;
  const seen = [...ids.keys()].map((token) => {
    if (positions[token] < 0) return undefined;
    const query = moves && token >= singles ? singles + read(moves.scatter)[token] : token;
    if (moves && query >= singles) assert.equal(read(moves.gather)[query - singles], token);
    const row = query < singles ? query : singles + Math.floor((query - singles) / tileQueries);
    const position = query < singles ? lengths[row] - 1 : offsets[row - singles] + ((query - singles) % tileQueries);
    assert.ok(position === positions[token] && position < lengths[row]);
    const placeOf = (at) => table[row * columns + Math.floor(at / pageTokens)] * pageTokens + (at % pageTokens);
    assert.equal(placeOf(position), pages[token] * pageTokens + (position % pageTokens));
    const text =
      (position > 0 ? cache[placeOf(position - 1)] : '') + (ids[token] < 0 ? latest[-1 - ids[token]] : ids[token]);
    cache[placeOf(position)] = text;
    for (let at = 0; at < position; at++)
      if (cache[placeOf(at)] !== text.slice(0, at + 1)) assert.fail(`position ${at}`);
    return text;
  });
  return layout.lasts ? Array.from(read(layout.lasts), (token) => seen[token]) : seen;
}

function simulate(seed) {
  const { below } = seeded(seed);
  const pageTokens = [1, 4, 16][below(3)];
  const scheduler = new Scheduler({
    pageTokens,
    slots: 1 + below(9),
    recomputeAfter: 1 + below(100),
    stepTokens: 1 + below(300),
    mixedTokens: 1 + below(40),
  });
  const { pool } = scheduler;
  const longest = [12, 60, 200][below(3)];
  const mostPages = Math.ceil(longest / pageTokens) * (1 + below(3));
  const [cache, latest, inFlight, history, live] = [[], [], [], [[]], new Set()];
  const totals = { preemptions: 0, copies: 0, cached: 0, finished: 0 };
  const end = (sequence) => {
    sequence.ended = true;
    scheduler.remove(sequence);
    live.delete(sequence);
    history.push(sequence.tokens);
    totals.cached += sequence.cachedTokens ?? 0;
  };
  for (let turn = 0; turn < 150 || live.size > 0; turn++) {
    assert.ok(turn < 20_000, 'The scheduler makes no progress.');
    if (turn < 150 && below(5) === 0) {
      const start = history[below(history.length)].slice(0, below(longest));
      const prompt = [...start, ...Array.from({ length: 1 + below(longest) }, () => below(3))].slice(
        0,
        1 + below(longest - 1),
      );
      const maxTokens = 1 + below(Math.min(30, longest - prompt.length));
      const sequence = new Sequence({ paused: false }, 0, prompt, maxTokens, SAMPLING);
      live.add(sequence);
      scheduler.add(sequence);
    }
    for (const sequence of live) {
      sequence.reader.paused = turn < 150 && below(sequence.reader.paused ? 2 : 40) === 0;
      if (turn < 150 && below(200) === 0) end(sequence);
    }
    const step = scheduler.next(
      pool.size >= mostPages ? 'evict, then preempt' : seed % 2 ? 'grow' : 'evict, then grow',
    );
    assert.deepEqual(step.tooLong, []);
    pool.growTo(Math.min(mostPages, pool.size + step.missingPages));
    totals.preemptions += step.preemptions;
    totals.copies += step.copies.length;
    for (const { from, to } of step.copies)
      for (let i = 0; i < pageTokens; i++) cache[to * pageTokens + i] = cache[from * pageTokens + i];
    if (step.chunks.length > 0) {
      const plan = planStep(step.chunks, pageTokens, 3, seed % 4 < 2);
      const texts = execute(plan, pageTokens, cache, latest);
      for (const [i, { samples, sequence }] of plan.chunks.entries())
        if (samples) latest[sequence.slot] = tokenAfter(texts[i]);
      inFlight.push({ chunks: plan.chunks, texts });
    }
    while (inFlight.length > below(6)) {
      const { chunks, texts } = inFlight.shift();
      for (const [i, chunk] of chunks.entries()) {
        const { sequence, start, count } = chunk;
        if (sequence.ended) continue;
        assert.equal(texts[i], sequence.tokens.slice(0, start + count).join(''));
        scheduler.verify(chunk);
        if (!chunk.samples) continue;
        sequence.unread--;
        if (sequence.tokens.push(tokenAfter(texts[i])) < sequence.mostTokens) continue;
        totals.finished++;
        end(sequence);
      }
    }
  }
  assert.equal(pool.empty + pool.reusable, pool.size, 'A page has leaked.');
  pool.evictAll();
  assert.equal(pool.roots[0].children.length + pool.roots[1].children.length, 0);
  assert.equal(new Set(Array.from({ length: pool.size }, () => pool.take().index)).size, pool.size);
  return totals;
}

test('every token sees its own prefix, every request ends, and no page leaks', () => {
  const seeds = process.env.FRESHET_TEST_FULL ? 600 : 40;
  const totals = Array.from({ length: seeds }, (_, seed) => {
    try {
      return simulate(seed);
    } catch (error) {
      error.message = `Seed ${seed}: ${error.message}`;
      throw error;
    }
  });
  for (const name of Object.keys(totals[0])) assert.ok(totals.filter((one) => one[name] > 0).length > 3, name);
});

test('a short prompt starts beside a long one, and decoding bounds the prompt tokens in a step', () => {
  const scheduler = new Scheduler({ pageTokens: 16, slots: 4, stepTokens: 100, mixedTokens: 10 });
  scheduler.pool.growTo(99);
  for (const length of [1000, 5]) scheduler.add(new Sequence({}, 0, Array(length).fill(length), 9, SAMPLING));
  const counts = () => scheduler.next('grow').chunks.map(({ count }) => count);
  assert.deepEqual(
    [counts(), counts()],
    [
      [95, 5],
      [1, 9],
    ],
  );
});

test('calls take turns at admission, however many rows the first has', () => {
  const scheduler = new Scheduler({ pageTokens: 16, slots: 1, stepTokens: 100, mixedTokens: 10 });
  scheduler.pool.growTo(9);
  for (const [name, rows] of Object.entries({ a: 4, b: 1, c: 2 })) {
    const reader = { name };
    for (let row = 0; row < rows; row++) scheduler.add(new Sequence(reader, row, [1], 1, SAMPLING));
  }
  let order = '';
  while (!scheduler.isIdle) {
    const [{ sequence }] = scheduler.next('grow').chunks;
    order += sequence.reader.name + sequence.row;
    scheduler.remove(sequence);
  }
  assert.equal(order, 'a0b0c0a1c1a2a3');
});

test('the prefix cache finds as long a match as a search of every page does', () => {
  const { below } = seeded(1);
  const pool = new PagePool(6);
  const [root] = pool.roots;
  const draw = () => Array.from({ length: 1 + below(6) }, () => below(3));
  const common = (a, b) => [...a, -1].findIndex((token, i) => token !== b[i]);
  const stored = new Map();
  pool.growTo(60);
  for (let turn = 0; turn < 2000; turn++) {
    const [page, tokens] = [pool.take(), draw()];
    stored.delete(page.index);
    const longest = Math.max(0, ...[...stored.values()].map((one) => common(tokens, one)));
    assert.equal(pool.match(root, [9, ...tokens, 0], 1, 1 + tokens.length)?.count ?? 0, longest);
    const kept = pool.publish(root, page, tokens);
    if (kept === page) stored.set(page.index, tokens);
    pool.release([kept]);
  }
});
