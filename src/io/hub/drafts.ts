// The temporary file (the draft) of a download in progress. Each download has its own, so none needs a lock, and each
// resumes from what an earlier one left.

import { createHash, randomBytes } from 'node:crypto';
import { copyFile, readdir, rename, rm, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { isRunning } from '../../base/system/replace-file.js';

/** A draft that has not grown for this long has no writer, on whichever host it was. */
const STALE_MS = 3_600_000;

interface Found {
  readonly path: string;
  readonly bytes: number;
  readonly abandoned: boolean;
}

const hostTag = (): string => createHash('sha256').update(hostname()).digest('hex').slice(0, 8);

/** The name has the writer's host and process id, or 0 for a draft that has been given up. */
export function draftOf(blob: string, pid = process.pid): string {
  return `${blob}.${hostTag()}-${pid}-${randomBytes(6).toString('hex')}.incomplete`;
}

/** The longest first. */
async function findDrafts(blob: string): Promise<Found[]> {
  const pattern = new RegExp(`^${basename(blob)}\\.(\\w{8})-(\\d+)-\\w+\\.incomplete$`);
  const drafts: Found[] = [];
  for (const name of await readdir(dirname(blob))) {
    const [, host, pid] = pattern.exec(name) ?? [];
    const path = join(dirname(blob), name);
    const found = host && (await stat(path).catch(() => undefined));
    if (!found) continue;
    const ended = pid === '0' || (host === hostTag() && !isRunning(Number(pid)));
    drafts.push({ path, bytes: found.size, abandoned: ended || Date.now() - found.mtimeMs > STALE_MS });
  }
  return drafts.sort((a, b) => b.bytes - a.bytes);
}

/**
 * Starts `draft` from the longest earlier draft, if there is one. That is renamed, or copied if its writer may still be
 * running.
 */
export async function takeOver(blob: string, draft: string): Promise<void> {
  const [longest] = await findDrafts(blob);
  // If another download takes it first, this one starts from nothing.
  if (longest) await (longest.abandoned ? rename : copyFile)(longest.path, draft).catch(() => {});
}

export async function removeAbandoned(blob: string): Promise<void> {
  for (const { path, abandoned } of await findDrafts(blob)) if (abandoned) await rm(path).catch(() => {});
}
