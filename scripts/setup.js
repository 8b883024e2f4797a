// Makes a clone ready to run: installs the dependencies if they are missing or stale, then builds.

import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = join(dirname(fileURLToPath(import.meta.url)), '..');

function readJson(path) {
  return existsSync(join(root, path)) ? JSON.parse(readFileSync(join(root, path), 'utf8')) : undefined;
}

/** Compares versions rather than times, which a checkout or a copy changes. */
function isInstalled() {
  return Object.entries(readJson('package-lock.json').packages).every(([folder, locked]) => {
    const installed = readJson(join(folder, 'package.json'));
    // Optional packages are binaries, mostly for other platforms.
    return folder === '' || (installed ? installed.version === locked.version : locked.optional);
  });
}

/** Shows a command's output only if it fails. */
function run(command) {
  const { status, stdout, stderr, error } = spawnSync(command, { cwd: root, shell: true, encoding: 'utf8' });
  if (status === 0) return;
  console.error(`${stdout ?? ''}${stderr ?? ''}\n\`${command}\` failed${error ? `: ${error.message}` : ''}.`);
  process.exit(1);
}

if (!isInstalled()) {
  console.error('Installing dependencies…');
  // The compiler is a development dependency, which NODE_ENV=production would leave out.
  run('npm ci --include=dev --no-audit --no-fund');
}
run('npm run build');
