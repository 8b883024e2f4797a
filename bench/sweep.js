// Every public op and its gradient beside eager PyTorch, at seeded sizes from real models. Prints the worst ratios first.
// Usage: node bench/sweep.js [--seed 1] [--only REGEX] [--worst 40] [--full] [--json FILE]
// It runs bench/sweep.py with $PYTHON, and fails if a result is wrong. The CPU device gets smaller sizes, and PyTorch's CPU as its peer.

import { spawn } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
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

/** Leaves each case's `summaries` and `freshet` times in it, or its `problem`. Resolves to the peer. */
async function runFreshet(folder) {
  const runner = new Runner(gpu, seed, most);
  writeFileSync(join(folder, 'uniform'), await runner.readUniform());
  const peer = startPyTorch(folder);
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
  await phase("the rest of PyTorch's first calls", peer.warmedUp);
  await phase('timing Freshet', async () => {
    for (const one of cases) if (!one.problem) one.freshet = await runner.time(one);
  });
  return peer;
}

/** It makes its first calls, which load and compile much, while Freshet compiles. `finish` has it check and time the cases. */
function startPyTorch(folder) {
  const save = () =>
    writeFileSync(
      join(folder, 'job.json'),
      JSON.stringify({ device: onGpu ? 'cuda' : 'cpu', most, timing: TIMING, cases }),
    );
  save();
  const script = fileURLToPath(new URL('sweep.py', import.meta.url));
  const child = spawn(process.env.PYTHON ?? 'python3', [script, folder], { stdio: ['pipe', 'pipe', 'inherit'] });
  process.on('exit', () => child.kill());
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  async function nextLine() {
    const { value, done } = await lines.next();
    if (done) throw new Error('sweep.py ended with no answer.');
    return value;
  }
  async function finish() {
    save();
    child.stdin.end('\n');
    const answers = [];
    while (answers.length < cases.length) answers.push(JSON.parse(await nextLine()));
    return answers;
  }
  return { warmedUp: nextLine, finish };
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
  const peer = await runFreshet(folder).finally(() => gpu.close());
  report(await phase('checking and timing PyTorch', peer.finish));
} finally {
  rmSync(folder, { recursive: true });
}
