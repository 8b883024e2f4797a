// The tiny models in test/fixtures/models, and altered copies of them.

import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../io/scratch.js';

export const MODELS = ['llama', 'llama-odd', 'qwen2', 'gpt2'];

export const modelFolder = (name) => fileURLToPath(new URL(`../fixtures/models/${name}`, import.meta.url));
export const jsonOf = (name, file) => JSON.parse(readFileSync(join(modelFolder(name), file), 'utf8'));

export function filesOf(name) {
  const folder = modelFolder(name);
  return Object.fromEntries(readdirSync(folder).map((file) => [file, readFileSync(join(folder, file))]));
}

/** A copy in which `changes` replace files, or remove those that are undefined. */
export function alteredModel(name, changes) {
  const files = Object.entries({ ...filesOf(name), ...changes });
  return folderOf(Object.fromEntries(files.filter(([, content]) => content !== undefined)));
}

export const configWith = (name, options) => ({
  'config.json': JSON.stringify({ ...jsonOf(name, 'config.json'), ...options }),
});

export const refusal = (message) => ({ name: 'InputError', message });

export async function collect(pieces) {
  const all = [];
  for await (const piece of pieces) all.push(piece);
  return all;
}

export const tokensOf = (pieces, row = 0) => pieces.filter((piece) => piece.row === row).map(({ token }) => token);
