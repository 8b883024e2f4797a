// Runs the test files whose paths contain any of the arguments, or the whole suite. Needs only Node.

import { spawn } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join, normalize } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = join(dirname(fileURLToPath(import.meta.url)), '..');
const timeoutSeconds = Number(process.env.FRESHET_TEST_TIMEOUT ?? 300);
// Each file opens devices with threads of their own, and on a GPU a context.
const jobs = Math.min(availableParallelism(), 6);
const running = new Set();
/**
 * Tests run much code briefly, and V8's background threads would spend a third of the suite's time on optimising it and on
 * sharing out small collections. Peeling loops doubles the size of a kernel's code. Later versions of V8 have no `--interrupt-budget`.
 */
const V8_FLAGS = [
  '--single-threaded-gc',
  ...(process.version.startsWith('v20.') ? ['--interrupt-budget=1000000', '--no-turbo-loop-peeling'] : []),
];
/** The mesh kernels are so large that optimising each again at every hot loop would take a third of these files' time. */
const LARGE_KERNELS = /^test.mesh/;
/** These start first, so that a run does not end on one of them alone. */
const LONGEST = /programs|attention|logits|train|pretrained|ordering|oracle|distance/;

/** These start many training runs, MPI jobs, devices or examples, or need nvcc or Python's cases. They run when named, or with FRESHET_TEST_LONG=1, as in CI. */
const LONG = new RegExp(
  `(${[
    'apps.(cudart.\\w+|train.predictor)',
    'backend.gpu.cards',
    'cli.(finetune|outputs|profile|published-tables|resume|run)',
    'distributed.(mishaps|mismatch|train)',
    'docs.(guides|programs)',
    'llm.(quantised.formats|speculation.(drafts|traffic)|training.\\w+)',
    'onnx.(core.rewrites|models.\\w+|operators.(cases|conformance|random)|session.transformers)',
  ].join('|')})\\.test\\.js$`,
);

function findTests(folder) {
  return readdirSync(join(root, folder), { withFileTypes: true }).flatMap((entry) => {
    const path = join(folder, entry.name);
    return entry.isDirectory() ? findTests(path) : path.endsWith('.test.js') ? [path] : [];
  });
}

/** Ends the file's whole process group: a test that hangs may have started programs of its own. */
function stop(child) {
  try {
    process.kill(process.platform === 'win32' ? child.pid : -child.pid, 'SIGKILL');
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}

/**
 * Most tests start processes and devices, so the cost of each start adds up. Naming the device spares it the search for a
 * GPU. Node parses any extra certificates at each start, and only the tests that download models need them.
 */
function environmentFor(file) {
  const { FRESHET_DEVICE, FRESHET_TEST_MODELS, NODE_EXTRA_CA_CERTS, ...env } = process.env;
  const downloads = FRESHET_TEST_MODELS && readFileSync(join(root, file), 'utf8').includes('FRESHET_TEST_MODELS');
  return {
    ...env,
    FRESHET_TEST_MODELS,
    FRESHET_DEVICE: FRESHET_DEVICE || 'cpu',
    ...(downloads && { NODE_EXTRA_CA_CERTS }),
  };
}

/** The timeout is kept here because Node's own means each file in some versions and each test in others. */
function runFile(file) {
  const flags = [...V8_FLAGS, ...(LARGE_KERNELS.test(file) ? ['--no-use-osr'] : [])];
  const child = spawn(process.execPath, [...flags, '--test-reporter=spec', file], {
    cwd: root,
    env: environmentFor(file),
    detached: process.platform !== 'win32',
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  running.add(child);
  let output = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text) => {
      output += text;
    });
  }
  const timer = setTimeout(() => {
    output += `\n✖ Stopped after ${timeoutSeconds} s. FRESHET_TEST_TIMEOUT sets the limit, in seconds.\n`;
    stop(child);
  }, timeoutSeconds * 1000);
  return new Promise((resolve) => {
    child.on('close', (status) => {
      clearTimeout(timer);
      running.delete(child);
      resolve({ passed: status === 0, output });
    });
  });
}

const filters = process.argv.slice(2).map((filter) => normalize(filter));
const all = findTests('test').sort((a, b) => LONGEST.test(b) - LONGEST.test(a) || a.localeCompare(b));
const unmatched = filters.find((filter) => !all.some((file) => file.includes(filter)));
if (unmatched !== undefined) {
  console.error(`No test file's path contains "${unmatched}". Give part of a path under test/, or nothing.`);
  process.exit(2);
}
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
  process.on(signal, () => {
    running.forEach(stop);
    process.exit(130);
  });
}

const leftOut = filters.length > 0 || process.env.FRESHET_TEST_LONG ? [] : all.filter((file) => LONG.test(file));
const queue = all.filter((file) =>
  filters.length > 0 ? filters.some((filter) => file.includes(filter)) : !leftOut.includes(file),
);
const fileCount = queue.length;
const totals = { pass: 0, fail: 0, skipped: 0 };
const failed = [];
const SUMMARY = /^.{0,6}ℹ (tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) ([\d.]+).*\n/gm;

async function work() {
  for (let file = queue.shift(); file !== undefined; file = queue.shift()) {
    const startedAt = performance.now();
    const { passed, output } = await runFile(file);
    const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
    for (const [, name, count] of output.matchAll(SUMMARY)) if (name in totals) totals[name] += Number(count);
    const report = `${file} (${seconds} s)\n${output.replace(SUMMARY, '').trimEnd()}\n`;
    console.log(report);
    if (!passed) failed.push({ file, report });
  }
}

await Promise.all(Array.from({ length: jobs }, work));
// A long log is read from its end, so that is where the causes of failures go too.
if (fileCount > 1) for (const { report } of failed) console.log(report.replace(/^\s*[✔﹣].*\n/gm, ''));
for (const file of leftOut) console.log(`﹣ ${file} # long; FRESHET_TEST_LONG=1 runs it`);
console.log(`${totals.pass} passed, ${totals.fail} failed, ${totals.skipped} skipped, in ${fileCount} files.`);
for (const { file } of failed) console.log(`Failed: ${file}`);
process.exitCode = failed.length > 0 ? 1 : 0;
