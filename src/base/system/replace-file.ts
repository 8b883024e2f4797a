// The atomic write: a draft is made beside a file and renamed over it, so a reader sees the old content or all of the new.

import { createHash, randomBytes } from 'node:crypto';
import { readdir, rename, rm } from 'node:fs/promises';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';

/**
 * A draft's name is this prefix and then its writer's process id. The prefix depends on the host, since ids are per
 * host.
 */
function draftPrefix(target: string): string {
  const place = `${hostname()}/${basename(target)}`;
  return `.freshet-${createHash('sha256').update(place).digest('hex').slice(0, 12)}-`;
}

/**
 * `fill` makes the draft, which then replaces `target` unless `fill` resolves to false. Either way no draft is left.
 * Resolves to whether the file was replaced.
 */
export async function replaceFile(
  target: string,
  fill: (draft: string) => Promise<unknown>,
  draft = join(dirname(target), `${draftPrefix(target)}${process.pid}-${randomBytes(6).toString('hex')}.tmp`),
): Promise<boolean> {
  let replaced = false;
  try {
    if ((await fill(draft)) === false) return false;
    await rename(draft, target);
    replaced = true;
    return true;
  } finally {
    // A failure here must not hide the one above.
    if (!replaced) await rm(draft).catch(() => {});
  }
}

export function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== 'ESRCH';
  }
}

/** Removes what killed writers of this file left beside it. Nothing reads a draft, so failing here is harmless. */
export async function removeDrafts(target: string): Promise<void> {
  const prefix = draftPrefix(target);
  for (const name of await readdir(dirname(target)).catch(() => [])) {
    const pid = name.startsWith(prefix) && /^(\d+)-\w+\.tmp$/.exec(name.slice(prefix.length))?.[1];
    if (pid && !isRunning(Number(pid))) await rm(join(dirname(target), name)).catch(() => {});
  }
}
