// Writes a user's file atomically and durably: through links, never over a folder or a device, and with clear errors.

import { access, constants, open, realpath, stat, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { removeDrafts, replaceFile } from '../base/system/replace-file.js';
import { fileError, InputError, printable } from './errors.js';

/** Resolves symbolic links, since a rename would replace the link itself and not the file that it points to. */
const targetOf = (path: string): Promise<string> => realpath(path).catch(() => path);

export async function removeStaleDrafts(path: string): Promise<void> {
  await removeDrafts(await targetOf(path));
}

async function replace(path: string, fill: (draft: string) => Promise<unknown>): Promise<void> {
  const target = await targetOf(path);
  try {
    const existing = await stat(target).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== 'ENOENT') throw error;
    });
    if (existing ? !existing.isFile() : /(?:^|[/\\])$/.test(path)) {
      throw new InputError(`Cannot write ${printable(path)}: it is a folder or a device. Name a file.`);
    }
    if (existing) await access(target, constants.W_OK);
    if (!(await replaceFile(target, fill))) return;
    // This makes the rename outlast a power cut, on the systems that can sync a folder.
    const folder = await open(dirname(target)).catch(() => undefined);
    await folder?.sync().catch(() => {});
    await folder?.close();
  } catch (error) {
    throw fileError('write', path, error);
  }
}

/** Fails now, before long work, if `writeAtomically` would fail later. Changes nothing. */
export function checkWritable(path: string): Promise<void> {
  return replace(path, (draft) => writeFile(draft, '', { flag: 'wx' }).then(() => false));
}

export function writeAtomically(path: string, parts: Iterable<Uint8Array> | AsyncIterable<Uint8Array>): Promise<void> {
  return replace(path, async (draft) => {
    const file = await open(draft, 'wx');
    await writeFile(file, parts)
      .then(() => file.sync())
      .finally(() => file.close());
  });
}
