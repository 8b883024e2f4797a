// Checks, before long work, that its results can be written and will destroy nothing that it reads.

import { stat, statfs } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { checkWritable, removeStaleDrafts } from '../atomic.js';
import { InputError, printable } from '../errors.js';

/** The same for all links to a file. */
async function identity(path: string): Promise<string> {
  const found = await stat(path, { bigint: true }).catch(() => undefined);
  return found?.ino ? `${found.dev}:${found.ino}` : resolve(path);
}

export async function checkOutputs(outputs: readonly string[], inputs: readonly string[]): Promise<void> {
  const taken = await Promise.all(inputs.map(identity));
  for (const path of outputs) {
    const file = await identity(path);
    if (taken.includes(file))
      throw new InputError(
        `Cannot write ${printable(path)}: this run also uses it for something else. Name another file.`,
      );
    taken.push(file);
    await checkWritable(path);
    await removeStaleDrafts(path);
  }
}

export async function checkRoom(path: string, bytes: number): Promise<void> {
  const disk = await statfs(dirname(path)).catch(() => undefined);
  // Some network file systems report no size at all.
  if (!disk?.blocks || bytes <= disk.bfree * disk.bsize) return;
  const [needed, free] = [bytes, disk.bfree * disk.bsize].map((size) => `${(size / 2 ** 30).toFixed(1)} GiB`);
  throw new InputError(`Cannot write ${printable(path)}: it needs ${needed}, and its disk has ${free} free.`);
}
