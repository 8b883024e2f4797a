// A repository's part of the Hugging Face cache, laid out as Python's huggingface_hub does, so that the two share it.

import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { copyFile, mkdir, open, readFile, rename, stat, symlink } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { replaceFile } from '../../base/system/replace-file.js';
import { writeAtomically } from '../atomic.js';
import { fileError } from '../errors.js';
import { draftOf, removeAbandoned, takeOver } from './drafts.js';
import { cacheRoot } from './settings.js';

export interface Repository {
  readonly type: 'model' | 'dataset';
  readonly name: string;
}

export interface RemoteFile {
  /** Its path in the repository. */
  readonly name: string;
  readonly bytes: number;
  /** The SHA-256 of a file in Git LFS, else Git's SHA-1 of the blob. It is the file's name in the cache. */
  readonly hash: string;
  readonly xet: boolean;
}

export const isCommit = (revision: string): boolean => /^[0-9a-f]{40}$/.test(revision);

async function sizeOf(path: string): Promise<number | undefined> {
  const found = await stat(path).catch(() => undefined);
  return found?.isFile() ? found.size : undefined;
}

export class RepositoryCache {
  readonly folder: string;

  constructor({ type, name }: Repository) {
    this.folder = join(cacheRoot(), `${type}s--${name.replace('/', '--')}`);
  }

  snapshot(commit: string): string {
    return join(this.folder, 'snapshots', commit);
  }

  /** The commit that a branch or tag was last seen at. */
  async commitOf(revision: string): Promise<string | undefined> {
    const commit = isCommit(revision) ? revision : (await this.#readNote('refs', revision)).trim();
    return isCommit(commit) ? commit : undefined;
  }

  async remember(revision: string, commit: string): Promise<void> {
    if ((await this.commitOf(revision)) !== commit) await this.#writeNote('refs', revision, commit);
  }

  async has(commit: string, name: string): Promise<boolean> {
    return (await sizeOf(join(this.snapshot(commit), name))) !== undefined;
  }

  /**
   * Records the names in a commit's top folder. They show later whether a missing file was not downloaded, or is not in
   * the repository.
   */
  async rememberNames(commit: string, names: Iterable<string>): Promise<void> {
    // A read-only cache can still be used, so a failure to write is ignored.
    if ((await this.#readNote('.names', commit)) === '')
      await this.#writeNote('.names', commit, [...names].join('\n')).catch(() => {});
  }

  /** Empty for a snapshot that another program made. */
  async namesOf(commit: string): Promise<string[]> {
    return (await this.#readNote('.names', commit)).split('\n');
  }

  /** Whether the snapshot has the file, or the cache has its blob from another snapshot. */
  async holds(commit: string, file: RemoteFile): Promise<boolean> {
    return (await this.#linked(commit, file)) || (await sizeOf(this.#blob(file))) === file.bytes;
  }

  /** Puts a file that the cache holds into the snapshot. */
  async link(commit: string, file: RemoteFile): Promise<void> {
    if (await this.#linked(commit, file)) return;
    const path = join(this.snapshot(commit), file.name);
    const blob = this.#blob(file);
    await this.#writing(async () => {
      await mkdir(dirname(path), { recursive: true });
      // Windows allows links only to some users.
      await replaceFile(path, (draft) =>
        symlink(relative(dirname(path), blob), draft).catch(() => copyFile(blob, draft)),
      );
    });
  }

  /**
   * `read` gives the file's bytes from a position on. If it fails, what has arrived is kept for a later call to `resume`.
   * Resolves to false, and keeps nothing, if the whole does not have the file's hash.
   */
  store(
    file: RemoteFile,
    resume: boolean,
    read: (start: number) => AsyncIterable<Uint8Array>,
    signal?: AbortSignal,
  ): Promise<boolean> {
    const blob = this.#blob(file);
    const hash = file.hash.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${file.bytes}\0`);
    const download = async (draft: string): Promise<boolean> => {
      if (resume) await takeOver(blob, draft);
      const handle = await open(draft, 'a');
      try {
        for await (const chunk of createReadStream(draft, { highWaterMark: 1 << 20 })) {
          signal?.throwIfAborted();
          hash.update(chunk);
        }
        for await (const chunk of read((await handle.stat()).size)) {
          hash.update(chunk);
          await handle.writeFile(chunk);
        }
        await handle.sync();
      } catch (error) {
        await handle.close();
        await rename(draft, draftOf(blob, 0)).catch(() => {});
        throw error;
      }
      await handle.close();
      return hash.digest('hex') === file.hash;
    };
    return this.#writing(async () => {
      await mkdir(dirname(blob), { recursive: true });
      const sound = await replaceFile(blob, download, draftOf(blob));
      await removeAbandoned(blob);
      return sound;
    });
  }

  #blob(file: RemoteFile): string {
    return join(this.folder, 'blobs', file.hash);
  }

  async #linked(commit: string, file: RemoteFile): Promise<boolean> {
    return (await sizeOf(join(this.snapshot(commit), file.name))) === file.bytes;
  }

  #readNote(kind: string, name: string): Promise<string> {
    return readFile(join(this.folder, kind, name), 'utf8').catch(() => '');
  }

  async #writeNote(kind: string, name: string, text: string): Promise<void> {
    const path = join(this.folder, kind, name);
    await this.#writing(() => mkdir(dirname(path), { recursive: true }));
    await writeAtomically(path, [Buffer.from(text)]);
  }

  #writing<T>(work: () => Promise<T>): Promise<T> {
    return work().catch((error: unknown) => {
      throw fileError('write', this.folder, error);
    });
  }
}
