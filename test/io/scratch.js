// Scratch files and seeded random choices for tests.

import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

const root = mkdtempSync(join(tmpdir(), 'freshet-test-'));
process.on('exit', () => rmSync(root, { recursive: true, force: true }));

/** A new folder that holds `files`, a map from relative paths to contents. */
export function folderOf(files = {}) {
  const folder = mkdtempSync(join(root, 'case-'));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export function fileOf(content, name = 'data.csv') {
  return join(folderOf({ [name]: content }), name);
}

/** Park and Miller's generator. */
export function seeded(seed) {
  let state = seed * 7919 + 12345;
  const next = () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
  const below = (bound) => Math.floor(next() * bound);
  return { next, below, pick: (items) => items[below(items.length)] };
}

/** An IDX file, encoded from the format's description. */
export function idxOf(shape, values, code = 8) {
  const [setter, bytes] = {
    8: ['setUint8', 1],
    9: ['setInt8', 1],
    11: ['setInt16', 2],
    12: ['setInt32', 4],
    13: ['setFloat32', 4],
    14: ['setFloat64', 8],
  }[code];
  const start = 4 + 4 * shape.length;
  const view = new DataView(new ArrayBuffer(start + bytes * values.length));
  view.setUint32(0, (code << 8) | shape.length);
  for (const [axis, size] of shape.entries()) view.setUint32(4 + 4 * axis, size);
  for (const [index, value] of values.entries()) view[setter](start + bytes * index, value);
  return Buffer.from(view.buffer);
}
