// A user's project that has Freshet and transformers.js installed. FRESHET_TEST_TRANSFORMERS names a folder where npm has put the latter.

import { mkdirSync, symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../../io/scratch.js';

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));
const installed = process.env.FRESHET_TEST_TRANSFORMERS;

export const withoutTransformers = !installed && 'FRESHET_TEST_TRANSFORMERS names no folder';

export function projectOf(files) {
  const project = folderOf(files);
  const link = (target, name) => symlinkSync(target, join(project, 'node_modules', name), 'junction');
  mkdirSync(join(project, 'node_modules'));
  link(ROOT, 'freshet');
  if (installed) link(resolve(installed, 'node_modules/@huggingface'), '@huggingface');
  return project;
}
