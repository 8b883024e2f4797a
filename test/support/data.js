// Public test data, which is kept outside the project.

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** Undefined if it is absent, which CI may not be. */
export function dataFolder(name) {
  const folder = join(
    process.env.FRESHET_TEST_DATA ?? fileURLToPath(new URL('../../../shared/data', import.meta.url)),
    name,
  );
  if (existsSync(folder)) return folder;
  if (process.env.CI) throw new Error(`The test data is not in ${folder}. Set FRESHET_TEST_DATA.`);
}
