// Downloads some of a repository's files into the cache, and falls back to a cached copy when the Hub cannot be
// reached.

import { posix } from 'node:path';
import { InputError, printable, quote } from '../errors.js';
import { isCommit, type RemoteFile, type Repository, RepositoryCache } from './cache.js';
import { HubClient, type Listing } from './client.js';
import type { HubOptions } from './options.js';
import { findToken, HubError, isSet } from './settings.js';

/** Both become paths in the cache, so neither may climb out of it. */
export const isName = (text: string): boolean =>
  /^\w[\w.-]{0,95}(\/\w[\w.-]{0,95})?$/.test(text) && !/--|\.\./.test(text);
const isRevision = (text: string): boolean => /^\w[\w.+-]*(\/\w[\w.+-]*)*$/.test(text) && text.length <= 255;

/** What a caller wants of a repository. */
export interface Plan {
  /** For messages, as in "that model". */
  readonly what: string;
  /** The files that a cached snapshot must have to be usable. `known` is what the repository's top folder was last seen to have. */
  required(folder: string, known: readonly string[]): Promise<readonly string[]>;
  /** Files that it must also have, if the repository is known to have them. */
  readonly optional: readonly string[];
  download(snapshot: Snapshot): Promise<void>;
}

/** One commit of a repository, on the Hub and in the cache. */
export class Snapshot {
  readonly folder: string;
  readonly #cache: RepositoryCache;
  readonly #client: HubClient;
  readonly #commit: string;
  readonly #signal: AbortSignal | undefined;
  readonly #listings = new Map<string, Listing>();

  constructor(
    cache: RepositoryCache,
    client: HubClient,
    commit: string,
    top: Listing,
    signal: AbortSignal | undefined,
  ) {
    this.folder = cache.snapshot(commit);
    this.#cache = cache;
    this.#client = client;
    this.#commit = commit;
    this.#signal = signal;
    this.#listings.set('.', top);
  }

  /** Undefined if the repository has no such file. */
  async find(name: string): Promise<RemoteFile | undefined> {
    return (await this.#list(posix.dirname(name))).get(name);
  }

  /** The paths of the files in one of the repository's folders, where '.' is the top one. */
  async names(folder: string): Promise<string[]> {
    return [...(await this.#list(folder))].flatMap(([name, file]) => (file ? name : []));
  }

  /** The names of the folders in the top one. */
  async folders(): Promise<string[]> {
    return [...(await this.#list('.'))].flatMap(([name, file]) => (file ? [] : name));
  }

  /** Puts those of the files that the repository has into the folder, in order. */
  async fetch(names: readonly string[], onProgress?: HubOptions['onProgress']): Promise<void> {
    const [cache, client, commit] = [this.#cache, this.#client, this.#commit];
    const listed: RemoteFile[] = [];
    const wanted: RemoteFile[] = [];
    for (const name of names) {
      const file = await this.find(name);
      if (file === undefined) continue;
      client.checkReadable(file);
      listed.push(file);
      if (!(await cache.holds(commit, file))) wanted.push(file);
    }
    const totalBytes = wanted.reduce((sum, { bytes }) => sum + bytes, 0);
    let earlierBytes = 0;
    for (const file of listed) {
      if (wanted.includes(file)) {
        await this.#download(file, (bytes) =>
          onProgress?.({ stage: 'download', file: file.name, doneBytes: earlierBytes + bytes, totalBytes }),
        );
        earlierBytes += file.bytes;
      }
      await cache.link(commit, file);
    }
  }

  async #download(file: RemoteFile, report: (bytes: number) => void): Promise<void> {
    const [client, commit] = [this.#client, this.#commit];
    async function* read(start: number): AsyncGenerator<Uint8Array> {
      let done = start;
      for await (const chunk of client.read(commit, file, start)) {
        done = Math.min(done + chunk.length, file.bytes);
        yield chunk;
        report(done);
      }
    }
    if (await this.#cache.store(file, true, read, this.#signal)) return;
    // The hash is wrong. The resumed part or Xet may be the cause, so this starts again from nothing, over plain HTTP.
    client.useXet = false;
    if (await this.#cache.store(file, false, read, this.#signal)) return;
    throw new HubError(`${printable(file.name)} arrived damaged, twice: its hash is wrong. Try again later.`);
  }

  async #list(folder: string): Promise<Listing> {
    let listing = this.#listings.get(folder);
    if (listing) return listing;
    const parent = await this.#list(posix.dirname(folder));
    listing =
      parent.has(folder) && !parent.get(folder) ? await this.#client.list(this.#commit, folder, false) : new Map();
    this.#listings.set(folder, listing);
    return listing;
  }
}

async function cachedFolder(cache: RepositoryCache, revision: string, plan: Plan): Promise<string | undefined> {
  const commit = await cache.commitOf(revision);
  if (commit === undefined) return undefined;
  const known = await cache.namesOf(commit);
  const names = [
    ...(await plan.required(cache.snapshot(commit), known)),
    ...plan.optional.filter((name) => known.includes(name)),
  ];
  const found = await Promise.all(names.map((name) => cache.has(commit, name)));
  return found.every(Boolean) ? cache.snapshot(commit) : undefined;
}

/** Resolves to the snapshot's folder. */
export async function snapshotFolder(repo: Repository, options: HubOptions, plan: Plan): Promise<string> {
  const { revision = 'main', signal } = options;
  if (!isRevision(revision)) throw new InputError(`${quote(revision)} is not the name of a branch, a tag or a commit.`);
  signal?.throwIfAborted();
  const cache = new RepositoryCache(repo);
  const cached = await cachedFolder(cache, revision, plan);
  if (isSet('HF_HUB_OFFLINE') || isSet('TRANSFORMERS_OFFLINE')) {
    if (cached) return cached;
    throw new InputError(
      `There is no folder ${quote(repo.name)}, and ${printable(cache.folder)} has no whole copy of ${plan.what} at ` +
        `${quote(revision)}. To download it, unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE.`,
    );
  }
  try {
    const client = new HubClient(repo, await findToken(), signal);
    const commit = await client.commitOf(revision, cached !== undefined);
    const top = await client.list(commit, '', cached !== undefined);
    await cache.rememberNames(commit, top.keys());
    const snapshot = new Snapshot(cache, client, commit, top, signal);
    await plan.download(snapshot);
    // The revision is recorded last, so that an update that fails leaves the earlier snapshot in use.
    if (!isCommit(revision)) await cache.remember(revision, commit);
    return snapshot.folder;
  } catch (error) {
    if (cached && error instanceof HubError) return cached;
    throw error;
  }
}
