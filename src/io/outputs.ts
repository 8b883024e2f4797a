// Checks, before long work, that its results can be written, and will replace nothing but files of their own kinds.

import { open, realpath, stat, statfs } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { checkWritable, removeStaleDrafts } from './atomic.js';
import { fileError, InputError, printable } from './errors.js';

export interface FileKind {
  /** As in "it is not …". */
  readonly name: string;
  /** Whether a file that begins so is of this kind. */
  matches(head: Buffer): boolean;
}

const HEAD_BYTES = 1 << 16;

/**
 * The role of each file that the running command uses. It is module state because `--profile` claims its files
 * separately from the command.
 */
const roles = new Map<string, string>();

/** A key that is the same for all links to a file, and for all spellings of a path that does not exist yet. */
async function identity(path: string): Promise<string> {
  const found = await stat(path, { bigint: true }).catch(() => undefined);
  if (found?.ino) return `${found.dev}:${found.ino}`;
  return join(await realpath(dirname(path)).catch(() => resolve(dirname(path))), basename(path));
}

/** Empty if there is no file. */
async function headOf(path: string): Promise<Buffer> {
  try {
    const file = await open(path);
    const { buffer, bytesRead } = await file.read(Buffer.alloc(HEAD_BYTES)).finally(() => file.close());
    return buffer.subarray(0, bytesRead);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return Buffer.alloc(0);
    throw fileError('read', path, error);
  }
}

/** Throws unless the file can be written, and is absent, empty or of this kind. */
export async function checkReplaceable(path: string, kind: FileKind): Promise<void> {
  await checkWritable(path);
  const head = await headOf(path);
  if (head.length === 0 || kind.matches(head)) return;
  throw new InputError(
    `Cannot write ${printable(path)}: it is there already, and is not ${kind.name}. Name another file, or delete that one.`,
  );
}

/** Call this before claiming the command's outputs. `role` is what messages call the file, such as "data". */
export async function claimInput(path: string, role: string): Promise<void> {
  roles.set(await identity(path), role);
}

export async function claimOutput(path: string, role: string, kind: FileKind): Promise<void> {
  const file = await identity(path);
  const other = roles.get(file);
  if (other !== undefined)
    throw new InputError(`The ${role} would overwrite the ${other}, ${printable(path)}. Name another file.`);
  roles.set(file, role);
  await checkReplaceable(path, kind);
  await removeStaleDrafts(path);
}

export async function checkRoom(path: string, bytes: number): Promise<void> {
  const disk = await statfs(dirname(path)).catch(() => undefined);
  // Some network file systems report no size at all.
  if (!disk?.blocks || bytes <= disk.bfree * disk.bsize) return;
  const [needed, free] = [bytes, disk.bfree * disk.bsize].map((size) => `${(size / 2 ** 30).toFixed(1)} GiB`);
  throw new InputError(`Cannot write ${printable(path)}: it needs ${needed}, and its disk has ${free} free.`);
}
