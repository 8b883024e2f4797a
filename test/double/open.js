// Opens a device on the double, from a test that is not itself running on one.

import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after } from 'node:test';
import { setEnvironmentData } from 'node:worker_threads';
import { open } from 'freshet';
import { Control, KEY } from './control.js';
import { PROFILES } from './profiles.js';

const folder = mkdtempSync(join(tmpdir(), 'freshet-double-'));
after(() => rmSync(folder, { recursive: true }));
writeFileSync(join(folder, 'libcudadevrt.a'), '12000');

/** The variables that put a program on the double. */
export const variablesFor = (profile) => ({
  NODE_OPTIONS: `--import=${new URL('./install.js', import.meta.url)}`,
  FRESHET_DOUBLE: profile,
  FRESHET_DEVICE: PROFILES[profile].vendor,
  FRESHET_CACHE: folder,
  FRESHET_LIBRARY_PATH: folder,
  FRESHET_SCHEDULE: 'normal',
  FRESHET_ARCH: '',
});

/**
 * `failAt` is the site of a call that is to fail once, and each new site is posted to `channel`. `drops` is a symbol
 * that is to do nothing, or 'edges' for those of graphs. The thread has copied all this by the time that the promise is returned.
 */
export function openDouble(profile, { control = new Control(), variables, options, ...setUp } = {}) {
  const before = { ...process.env };
  Object.assign(process.env, variablesFor(profile), variables);
  setEnvironmentData(KEY, { ...setUp, words: control.words });
  try {
    return open(undefined, options);
  } finally {
    for (const name of Object.keys(process.env)) if (!(name in before)) delete process.env[name];
    Object.assign(process.env, before);
  }
}
