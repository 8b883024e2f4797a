// Public test data, which is kept outside the project.

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = process.env.FRESHET_TEST_DATA ?? fileURLToPath(new URL('../../../shared/data', import.meta.url));

/** Undefined if it is absent, which CI may not be. */
export function dataFolder(name) {
  const folder = join(root, name);
  if (existsSync(folder)) return folder;
  if (process.env.CI) throw new Error(`The test data is not in ${folder}. Set FRESHET_TEST_DATA.`);
}

/** The path of a table, which may also be among the inputs of the cases. Undefined if it is absent, even in CI. */
export function publicTable(name) {
  return ['tables', '../cases/inputs'].map((folder) => join(root, folder, name)).find(existsSync);
}
