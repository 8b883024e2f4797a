// Every public op and its gradient beside eager PyTorch, at seeded sizes from real models. Prints the worst ratios first.
// Usage: node bench/sweep.js [--seed 1] [--only REGEX] [--worst 40] [--full] [--json FILE]
// It runs bench/sweep.py with $PYTHON, and fails if a result is wrong. The CPU device gets smaller sizes, and PyTorch's CPU as its peer.

import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { open } from '../dist/index.js';
import { geometricMean } from './device-time.js';
import { planOf, SIZES } from './sweep/plan.js';
import { Runner, TIMING } from './sweep/run.js';
import { sizeOf } from './sweep/shapes.js';

const { values: flags } = parseArgs({
  options: {
    seed: { type: 'string', default: '1' },
    only: { type: 'string', default: '.' },
    worst: { type: 'string', default: '40' },
    full: { type: 'boolean' },
    json: { type: 'string' },
  },
});
const [seed, worst] = ['seed', 'worst'].map((name) => {
  if (!/^\d+$/.test(flags[name])) throw new RangeError(`--${name} takes a whole number, not "${flags[name]}".`);
  return Number(flags[name]);
});

const gpu = await open();
const onGpu = gpu.kind !== 'cpu';
const sizes = onGpu ? SIZES.gpu : SIZES.cpu;
const cases = planOf({ seed, sizes, only: new RegExp(flags.only), full: flags.full });
/** A result has up to four times the elements of its case's shape, and a sliced operand twice. */
const most = 5 * Math.max(...cases.map(({ shape }) => sizeOf(shape)));
const seconds = {};

async function phase(name, work) {
  const startedAt = performance.now();
  const result = await work();
  seconds[name] = (performance.now() - startedAt) / 1000;
  console.error(`${name}: ${seconds[name].toFixed(0)} s`);
  return result;
}

/** Leaves each case's `summaries` and `freshet` times in it, or its `problem`. */
async function runFreshet(folder) {
  const runner = new Runner(gpu, seed, most);
  writeFileSync(join(folder, 'uniform'), await runner.readUniform());
  const summarise = async (one) => {
    try {
      one.summaries = await runner.summarise(one);
    } catch (error) {
      one.problem = `Freshet: ${error.message}`;
    }
  };
  await phase('compiling and running', async () => {
    // Nothing waits for a result here, so that many kernels compile at once.
    const pending = [];
    for (const one of cases) {
      pending.push(summarise(one));
      await runner.ready;
    }
    await Promise.all(pending);
  });
  await phase('timing Freshet', async () => {
    for (const one of cases) if (!one.problem) one.freshet = await runner.time(one);
  });
}

function runPyTorch(folder) {
  const job = { device: onGpu ? 'cuda' : 'cpu', most, timing: TIMING, cases };
  writeFileSync(join(folder, 'job.json'), JSON.stringify(job));
  const script = fileURLToPath(new URL('sweep.py', import.meta.url));
  execFileSync(process.env.PYTHON ?? 'python3', [script, folder], { stdio: 'inherit' });
  return JSON.parse(readFileSync(join(folder, 'peer.json'), 'utf8'));
}

function report(peers) {
  const titleOf = ({ name, dtype, layout, shape }) => `${name}, ${dtype} ${layout} [${shape.join(', ')}]`;
  const rows = cases.flatMap((one, i) =>
    Object.entries(peers[i].pytorch ?? {}).map(([pass, pytorch]) => {
      const { name, size, dtype, layout, shape } = one;
      const freshet = one.freshet[pass];
      return { name, pass, size, dtype, layout, shape, freshet, pytorch, ratio: pytorch / freshet };
    }),
  );
  rows.sort((a, b) => a.ratio - b.ratio);
  const problems = cases.flatMap((one, i) => {
    const problem = one.problem ?? peers[i].problem;
    return problem ? `${titleOf(one)}: ${problem}` : [];
  });
  const line = (...cells) => console.log(cells.map((cell, i) => (i < 3 ? cell.padStart(12) : `  ${cell}`)).join(''));
  line('speed-up', 'Freshet, µs', 'PyTorch, µs', `${gpu.info.model}, seed ${seed}`);
  for (const row of rows.slice(0, worst)) {
    const what = `${row.pass === 'gradient' ? 'gradient of ' : ''}${titleOf(row)}`;
    line(`${row.ratio.toFixed(2)}×`, row.freshet.toFixed(1), row.pytorch.toFixed(1), what);
  }
  const titles = onGpu ? { small: 'under 1 MB', large: 'over 32 MB' } : { small: 'of a few kB', large: 'over 32 kB' };
  for (const [size, title] of Object.entries(titles)) {
    const ratios = rows.filter((row) => row.size === size).map(({ ratio }) => ratio);
    const slow = ratios.filter((ratio) => ratio < 0.75).length;
    console.log(
      `Operands ${title}: a geometric mean of ${geometricMean(ratios).toFixed(2)}×, and ${slow} of ${ratios.length} under 0.75×.`,
    );
  }
  for (const problem of problems) console.log(`Failed: ${problem}`);
  console.log(`${cases.length - problems.length} of ${cases.length} cases agree with PyTorch.`);
  if (flags.json) writeFileSync(flags.json, JSON.stringify({ device: gpu.info.model, seed, seconds, problems, rows }));
  if (problems.length > 0) process.exitCode = 1;
}

const folder = mkdtempSync(join(tmpdir(), 'freshet-sweep-'));
try {
  if (cases.length === 0) throw new RangeError(`No op's name matches ${flags.only}.`);
  await runFreshet(folder).finally(() => gpu.close());
  report(await phase('checking and timing PyTorch', () => runPyTorch(folder)));
} finally {
  rmSync(folder, { recursive: true });
}
