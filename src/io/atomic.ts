// Writes a file so that a reader, or a crash, sees either the old content or all of the new.

import { createHash, randomBytes } from 'node:crypto';
import { access, constants, open, readdir, realpath, rename, rm, stat, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { fileError, InputError, printable } from './errors.js';

/** A draft's name goes on with its writer's process id, which means something only on the same host. */
function draftPrefix(target: string): string {
  return `.freshet-${createHash('sha256')
    .update(`${hostname()}/${basename(target)}`)
    .digest('hex')
    .slice(0, 12)}-`;
}

export function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== 'ESRCH';
  }
}

/** Removes what killed writers of this file left beside it. Nothing reads a draft, so failing here is harmless. */
export async function removeStaleDrafts(path: string): Promise<void> {
  const target = await realpath(path).catch(() => path);
  const prefix = draftPrefix(target);
  for (const name of await readdir(dirname(target)).catch(() => [])) {
    const pid = name.startsWith(prefix) && /^(\d+)-\w+\.tmp$/.exec(name.slice(prefix.length))?.[1];
    if (pid && !isRunning(Number(pid))) await rm(join(dirname(target), name)).catch(() => {});
  }
}

/** Makes a rename outlast a power cut, on the systems that can sync a folder. */
async function syncFolder(path: string): Promise<void> {
  const folder = await open(path).catch(() => undefined);
  await folder?.sync().catch(() => {});
  await folder?.close();
}

/** Runs `work` with the file to replace and a free name beside it, which is gone afterwards. */
async function withDraft(path: string, work: (target: string, draft: string) => Promise<void>): Promise<void> {
  // A rename would replace a link itself, or a device such as /dev/null, rather than write to it.
  const target = await realpath(path).catch(() => path);
  const draft = join(dirname(target), `${draftPrefix(target)}${process.pid}-${randomBytes(6).toString('hex')}.tmp`);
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

export function writeAtomically(path: string, parts: Iterable<Uint8Array> | AsyncIterable<Uint8Array>): Promise<void> {
  return withDraft(path, async (target, draft) => {
    const file = await open(draft, 'wx');
    try {
      await writeFile(file, parts);
      await file.sync();
    } finally {
      await file.close();
    }
    await rename(draft, target);
    await syncFolder(dirname(target));
  });
}
