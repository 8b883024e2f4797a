// Installs the package into empty projects, from `npm pack` and from a git repository of these files, and uses it there.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { brokenLinks } from '../test/docs/links.js';

const MOST_PACKED_BYTES = 2_200_000;
const PACKED =
  /^(LICENSE|(README|CHANGELOG)\.md|package\.json|dist\/.*\.(js|d\.ts|css|html|c|h)|docs\/.*|examples\/.*|bench\/.*)$/;
const VITEST = ['vitest@4.1.12', '@vitest/coverage-istanbul@4.1.12'];
const RESULTS = { doubled: [2, 4, 6], faultAt: 3, slope: [2, 4, 6], sum: 6, distance: 2, outputs: [1, 5], text: true };

const root = join(dirname(fileURLToPath(import.meta.url)), '..');
const scratch = mkdtempSync(join(tmpdir(), 'freshet-release-'));
const { version } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));

async function run(cwd, command, ...args) {
  try {
    return (await promisify(execFile)(command, args, { cwd })).stdout.trim();
  } catch ({ message, stdout }) {
    throw new Error(`${message}\n${stdout}`);
  }
}

async function pack() {
  const [{ filename, files, size }] = JSON.parse(
    await run(root, 'npm', 'pack', '--json', '--silent', '--pack-destination', scratch),
  );
  const sourceOf = (path) =>
    join(root, path.replace(/^dist\/(.*?)(\.d\.ts|\.js)$/, 'src/$1.ts').replace(/^dist/, 'src'));
  const strays = files.map(({ path }) => path).filter((path) => !PACKED.test(path) || !existsSync(sourceOf(path)));
  assert.deepEqual(strays, [], 'These should not be in the package. If their sources have gone, delete dist/.');
  assert.ok(size < MOST_PACKED_BYTES, `The tarball has ${size} bytes.`);
  console.log(`The tarball has ${files.length} files, in ${Math.round(size / 1000)} kB.`);
  return join(scratch, filename);
}

/** With no types but the package's own and the language's, and all of those checked. */
function typeCheck(project, options) {
  const strict = { strict: true, skipLibCheck: false, declaration: true, target: 'es2022', types: [] };
  const config = { compilerOptions: { ...strict, ...options }, files: ['program.ts'] };
  writeFileSync(join(project, 'tsconfig.json'), JSON.stringify(config));
  return run(project, join(root, 'node_modules/.bin/tsc'));
}

async function check(name, source) {
  const project = join(scratch, name);
  const installed = join(project, 'node_modules/freshet');
  mkdirSync(project);
  writeFileSync(join(project, 'package.json'), JSON.stringify({ private: true, type: 'module' }));
  await run(project, 'npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', source);
  assert.deepEqual(brokenLinks(installed), []);

  copyFileSync(join(root, 'test/release/program.ts'), join(project, 'program.ts'));
  await typeCheck(project, { module: 'esnext', moduleResolution: 'bundler' });
  await typeCheck(project, { module: 'nodenext' });
  const main = `import('./program.js').then(({ main }) => main(process.argv[1])).then(JSON.stringify).then(console.log)`;
  const results = await run(project, process.execPath, '--eval', main, join(root, 'test/fixtures/models/llama'));
  assert.deepEqual(JSON.parse(results), RESULTS);

  const freshet = (...args) => run(project, join(project, 'node_modules/.bin/freshet'), ...args);
  assert.ok((await freshet('--version')).includes(version));
  const digits = join(installed, 'examples/digits.csv');
  const trained = await freshet(
    'train',
    digits,
    '--epochs',
    '2',
    '--device',
    'cpu',
    '--profile',
    'report.html',
    '--json',
  );
  assert.ok(JSON.parse(trained).testAccuracy > 0.5, trained);
  assert.match(readFileSync(join(project, 'report.html'), 'utf8'), /<script/);
  assert.match(await run(project, process.execPath, join(installed, 'examples/sums.js')), /\d/);
  assert.match(await freshet('serve', '--help'), /--api-key/);
  console.log(`From ${name}: the command, the library, its types, an example and the manual's links work.`);
  return project;
}

/** vitest is large, so it is installed here and is not a development dependency. */
async function checkVitest(project) {
  await run(project, 'npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', ...VITEST);
  const files = ['kernel-tests.ts', 'helpers.js'];
  for (const file of files) copyFileSync(join(root, 'test/release', file), join(project, file));
  // Coverage leaves a test file alone, so the kernels are in one that it imports.
  writeFileSync(join(project, 'kernels.test.js'), "import './kernel-tests.ts';");
  const vitest = (...args) => run(project, join(project, 'node_modules/.bin/vitest'), 'run', ...args);
  await vitest();
  assert.match(await vitest('--coverage.enabled', '--coverage.provider=istanbul'), /-tests\.ts/);
  console.log("Kernels work under vitest, with and without istanbul's coverage.");
}

/** A repository of its own has what is not yet committed too, and needs no history here. */
async function snapshot() {
  const folder = join(scratch, 'freshet.git');
  await run(scratch, 'git', 'init', '--quiet', '--bare', folder);
  const git = (...args) => run(root, 'git', `--git-dir=${folder}`, `--work-tree=${root}`, ...args);
  await git('add', '--', ':(glob)[!.]*', ':(glob)[!.]*/**', '.gitignore');
  await git(
    '-c',
    'user.name=freshet',
    '-c',
    'user.email=',
    '-c',
    'commit.gpgSign=false',
    'commit',
    '--message=Snapshot',
  );
  return `git+${pathToFileURL(folder)}`;
}

try {
  const checks = [
    pack()
      .then((tarball) => check('tarball', tarball))
      .then(checkVitest),
    snapshot().then((url) => check('git', url)),
  ];
  // Both must end before their folder goes.
  await Promise.allSettled(checks);
  await Promise.all(checks);
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
