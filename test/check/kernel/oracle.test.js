// The race check inside kernels, against a brute-force oracle, on 2,000 seeded kernels.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Detector } from '../../../dist/check/kernel/detector.js';
import { buildCpuKernel } from '../../../dist/kernel/print/js/run.js';
import { sweep } from '../../support/random.js';
import { judge, LENGTH, OFFSETS, WARP } from './oracle.js';
import { compiled, FIRST_LINE, randomTwins } from './random-kernel.js';

const SEEDS = Number(process.env.FRESHET_TEST_SEEDS ?? sweep(1000));

function hazardsOf(program, { blocks, block }, thorough) {
  const memory = new ArrayBuffer(4 * (OFFSETS.c + LENGTH));
  const spans = Object.values(OFFSETS).map((offset) => ({ memory, address: 4 * offset, bytes: 4 * LENGTH }));
  const grid = { blocks: [blocks, 1, 1], block: [block, 1, 1] };
  const detector = new Detector(program, grid, spans, {
    warpSize: WARP,
    steps: Infinity,
    thorough,
    unwritten: () => [],
  });
  const launch = {
    ...grid,
    threads: [blocks * block, 1, 1],
    args: spans.map(({ address }) => new Int32Array(memory, address, LENGTH)),
    fault: () => assert.fail('a subscript is out of range'),
    monitor: detector.monitor,
  };
  const run = buildCpuKernel(program, WARP);
  if (program.cooperative) run(launch, 0, blocks);
  else for (let i = 0; i < blocks; i++) run(launch, i, i + 1);
  return detector.hazards;
}

test('a kernel has a race just when the oracle finds one, and each race reported is one of those', () => {
  const kinds = new Set();
  for (let seed = 0; seed < SEEDS; seed++) {
    for (const description of randomTwins(seed)) {
      const { program } = compiled(description);
      const expected = judge(description);
      const lineOf = ({ origin }) => {
        const { kernel, line } = program.origins[origin];
        return line - FIRST_LINE + (kernel === 'child' ? description.lines.length : 0);
      };
      const hazards = hazardsOf(program, description, true);
      const races = hazards.filter(({ kind }) => kind !== 'uninitialized-read');
      const pairs = races.map(({ access, other }) =>
        [access, other]
          .map(lineOf)
          .sort((a, b) => a - b)
          .join(' '),
      );
      const about = `seed ${seed}: expected [${[...expected.races]}], and found [${pairs}]`;
      assert.equal(pairs.length > 0, expected.races.size > 0, about);
      assert.deepEqual(
        pairs.filter((pair) => !expected.races.has(pair)),
        [],
        about,
      );
      if (pairs.length === 0)
        assert.deepEqual(new Set(hazards.map(({ access }) => lineOf(access))), expected.unwritten, about);
      for (const { kind, scope = '' } of hazards) kinds.add(`${kind} ${scope}`.trim());
    }
  }
  for (const kind of ['warp', 'block', 'grid', 'launch'].map((scope) => `data-race ${scope}`))
    assert.ok(kinds.has(kind), kind);
  for (const kind of ['same-value-race grid', 'unfinished-copy warp', 'uninitialized-read'])
    assert.ok(kinds.has(kind), kind);
});
