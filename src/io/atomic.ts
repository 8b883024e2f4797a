// Writes a file so that a reader, or a crash, sees either the old content or all of the new.

import { randomBytes } from 'node:crypto';
import { access, constants, open, realpath, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileError, InputError, printable } from './errors.js';

/** Runs `work` with the file to replace and a free name beside it, which is gone afterwards. */
async function withDraft(path: string, work: (target: string, draft: string) => Promise<void>): Promise<void> {
  // A rename would replace a link itself, or a device such as /dev/null, rather than write to it.
  const target = await realpath(path).catch(() => path);
  const draft = join(dirname(target), `.freshet-${randomBytes(6).toString('hex')}.tmp`);
  try {
    const existing = await stat(target).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== 'ENOENT') throw error;
    });
    if (existing ? !existing.isFile() : /(?:^|[/\\])$/.test(path)) {
      throw new InputError(`Cannot write ${printable(path)}: it is a folder or a device. Name a file.`);
    }
    if (existing) await access(target, constants.W_OK);
    await work(target, draft);
  } catch (error) {
    throw fileError('write', path, error);
  } finally {
    // The draft is usually gone already, and a failure here must not hide the one above.
    await rm(draft).catch(() => {});
  }
}

/** Fails now, before long work, if `writeAtomically` would fail later. Changes nothing. */
export function checkWritable(path: string): Promise<void> {
  return withDraft(path, (_, draft) => writeFile(draft, '', { flag: 'wx' }));
}

export function writeAtomically(path: string, parts: readonly Uint8Array[]): Promise<void> {
  return withDraft(path, async (target, draft) => {
    const file = await open(draft, 'wx');
    try {
      await writeFile(file, parts);
      await file.sync();
    } finally {
      await file.close();
    }
    await rename(draft, target);
  });
}
