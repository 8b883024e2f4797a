// A model's part of the Hugging Face cache, laid out as Python's huggingface_hub does, so that the two share it.

import { createHash, randomBytes } from 'node:crypto';
import { copyFile, mkdir, open, readdir, rename, rm, stat, symlink } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { writeAtomically } from '../io/atomic.js';
import { fileError } from '../io/errors.js';
import { readText, sizeOfFile } from './files.js';

export interface RemoteFile {
  readonly name: string;
  readonly bytes: number;
  /** The SHA-256 of a file in Git LFS, else Git's SHA-1 of the blob. It is the file's name in the cache. */
  readonly hash: string;
  readonly xet: boolean;
}

/** A draft that has not grown for this long was left by a process that was killed. */
const STALE_MS = 3_600_000;

export const isCommit = (revision: string): boolean => /^[0-9a-f]{40}$/.test(revision);

/** The path in the first of these variables that is set. */
export function pathFrom(...variables: readonly string[]): string | undefined {
  const path = variables.map((name) => process.env[name]).find(Boolean);
  return path?.replace(/^~(?=$|[/\\])/, homedir);
}

export function hubHome(): string {
  return pathFrom('HF_HOME') ?? join(pathFrom('XDG_CACHE_HOME') ?? join(homedir(), '.cache'), 'huggingface');
}

const draftOf = (path: string): string => `${path}.${randomBytes(6).toString('hex')}.incomplete`;

export class ModelCache {
  readonly folder: string;

  constructor(model: string) {
    const root = pathFrom('HF_HUB_CACHE', 'HUGGINGFACE_HUB_CACHE') ?? join(hubHome(), 'hub');
    this.folder = join(root, `models--${model.replace('/', '--')}`);
  }

  snapshot(commit: string): string {
    return join(this.folder, 'snapshots', commit);
  }

  /** The commit that a branch or tag was last seen at. */
  async commitOf(revision: string): Promise<string | undefined> {
    const commit = isCommit(revision) ? revision : (await readText(join(this.folder, 'refs', revision)))?.trim();
    return commit !== undefined && isCommit(commit) ? commit : undefined;
  }

  async remember(revision: string, commit: string): Promise<void> {
    if ((await this.commitOf(revision)) === commit) return;
    const path = join(this.folder, 'refs', revision);
    await this.#writing(() => mkdir(dirname(path), { recursive: true }));
    await writeAtomically(path, [Buffer.from(commit)]);
  }

  /** Whether the snapshot has the file, or could take it from another's. */
  async holds(commit: string, file: RemoteFile): Promise<boolean> {
    return (
      (await this.#linked(commit, file)) || (await sizeOfFile(join(this.folder, 'blobs', file.hash))) === file.bytes
    );
  }

  /** Puts a file that the cache holds into the snapshot. */
  async link(commit: string, file: RemoteFile): Promise<void> {
    if (!(await this.#linked(commit, file))) await this.#writing(() => this.#link(commit, file));
  }

  /** Resolves to false, and keeps nothing, unless the chunks have the file's hash. */
  store(commit: string, file: RemoteFile, chunks: AsyncIterable<Uint8Array>): Promise<boolean> {
    const blob = join(this.folder, 'blobs', file.hash);
    const draft = draftOf(blob);
    const hash = file.hash.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${file.bytes}\0`);
    return this.#writing(async () => {
      await mkdir(dirname(blob), { recursive: true });
      await this.#dropStaleDrafts(file);
      const handle = await open(draft, 'wx');
      try {
        for await (const chunk of chunks) {
          hash.update(chunk);
          await handle.writeFile(chunk);
        }
        if (hash.digest('hex') !== file.hash) return false;
        await handle.sync();
        await handle.close();
        await rename(draft, blob);
      } finally {
        await handle.close();
        await rm(draft, { force: true });
      }
      await this.#link(commit, file);
      return true;
    });
  }

  async #linked(commit: string, file: RemoteFile): Promise<boolean> {
    return (await sizeOfFile(join(this.snapshot(commit), file.name))) === file.bytes;
  }

  async #link(commit: string, file: RemoteFile): Promise<void> {
    const path = join(this.snapshot(commit), file.name);
    const draft = draftOf(path);
    await mkdir(dirname(path), { recursive: true });
    // Windows allows links only to some users.
    await symlink(join('..', '..', 'blobs', file.hash), draft).catch(() =>
      copyFile(join(this.folder, 'blobs', file.hash), draft),
    );
    await rename(draft, path);
  }

  async #dropStaleDrafts({ hash }: RemoteFile): Promise<void> {
    const blobs = join(this.folder, 'blobs');
    const ours = new RegExp(`^${hash}\\.[0-9a-f]{12}\\.incomplete$`);
    for (const name of (await readdir(blobs)).filter((name) => ours.test(name))) {
      const found = await stat(join(blobs, name)).catch(() => undefined);
      if (found && Date.now() - found.mtimeMs > STALE_MS) await rm(join(blobs, name), { force: true });
    }
  }

  #writing<T>(work: () => Promise<T>): Promise<T> {
    return work().catch((error: unknown) => {
      throw fileError('write', this.folder, error);
    });
  }
}
