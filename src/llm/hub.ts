// Finds a model's folder: the one named, or a snapshot in the Hugging Face cache, downloaded if need be.

import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { fileError, InputError, printable, quote } from '../io/errors.js';
import { noWeights, readIndex } from './checkpoint.js';
import { readConfig } from './config.js';
import { FILES, sizeOfFile, type Watch } from './files.js';
import { isCommit, ModelCache, type RemoteFile } from './hub-cache.js';
import { HubClient, HubError, isSet, type Listing } from './hub-client.js';

const TOKENIZER_FILES = [FILES.tokenizerConfig, FILES.specialTokens, FILES.chatTemplate, FILES.tokenizer];

/** Both become paths in the cache, so neither may climb out of it. */
const isName = (text: string): boolean => /^\w[\w.-]{0,95}(\/\w[\w.-]{0,95})?$/.test(text) && !/--|\.\./.test(text);
const isRevision = (text: string): boolean => /^\w[\w.+-]*(\/\w[\w.+-]*)*$/.test(text) && text.length <= 255;

/** How long the Hub may take to say whether a cached model is current. */
function patienceMs(): number {
  const seconds = Number(process.env.HF_HUB_ETAG_TIMEOUT);
  return Math.min(seconds > 0 ? 1000 * seconds : 10_000, 2 ** 31 - 1);
}

/** Weights are downloaded last, so a snapshot that has them all is whole. */
async function wholeSnapshot(cache: ModelCache, revision: string): Promise<string | undefined> {
  const commit = await cache.commitOf(revision);
  if (commit === undefined) return undefined;
  const folder = cache.snapshot(commit);
  const has = async (name: string): Promise<boolean> => (await sizeOfFile(join(folder, name))) !== undefined;
  const shards = (await has(FILES.weights)) ? [] : ((await readIndex(folder))?.values() ?? [FILES.weights]);
  const found = await Promise.all([FILES.config, ...new Set(shards)].map(has));
  return found.every(Boolean) ? folder : undefined;
}

class Download {
  readonly #model: string;
  readonly #cache: ModelCache;
  readonly #client: HubClient;
  readonly #listing: Listing;

  constructor(model: string, cache: ModelCache, client: HubClient, listing: Listing) {
    this.#model = model;
    this.#cache = cache;
    this.#client = client;
    this.#listing = listing;
  }

  /** Resolves to the snapshot's folder. A model that cannot run is refused before its weights are fetched. */
  async run(onProgress: Watch['onProgress']): Promise<string> {
    const { commit, files } = this.#listing;
    const folder = this.#cache.snapshot(commit);
    if (!files.has(FILES.config)) {
      throw new InputError(`${this.#model} has no ${FILES.config}. Name a model that transformers has saved.`);
    }
    await this.#fetch([FILES.config, FILES.generation]);
    await readConfig(folder);
    await this.#fetch([...TOKENIZER_FILES, ...(await this.#weightFiles(folder))], onProgress);
    return folder;
  }

  async #weightFiles(folder: string): Promise<string[]> {
    const { files } = this.#listing;
    if (files.has(FILES.weights)) return [FILES.weights];
    await this.#fetch([FILES.index]);
    const shards = [...new Set((await readIndex(folder))?.values())];
    if (shards.length === 0) throw noWeights(this.#model);
    const absent = shards.find((name) => !files.has(name));
    if (absent)
      throw new InputError(`${this.#model} lacks ${quote(absent)}, which its index names. Try another revision.`);
    return shards;
  }

  /** Puts those of the files that the model has into the snapshot, in order. */
  async #fetch(names: readonly string[], onProgress?: Watch['onProgress']): Promise<void> {
    const { commit, files } = this.#listing;
    const client = this.#client;
    const wanted: RemoteFile[] = [];
    const listed = names.flatMap((name) => files.get(name) ?? []);
    for (const file of listed) {
      client.checkReadable(file);
      if (!(await this.#cache.holds(commit, file))) wanted.push(file);
    }
    const totalBytes = wanted.reduce((sum, { bytes }) => sum + bytes, 0);
    let doneBytes = 0;
    async function* counted(file: RemoteFile): AsyncGenerator<Uint8Array> {
      for await (const chunk of client.read(commit, file)) {
        doneBytes = Math.min(doneBytes + chunk.length, totalBytes);
        onProgress?.({ stage: 'download', file: file.name, doneBytes, totalBytes });
        yield chunk;
      }
    }
    for (const file of listed) {
      if (!wanted.includes(file)) await this.#cache.link(commit, file);
      else if (!(await this.#cache.store(commit, file, counted(file)))) {
        throw new HubError(`${printable(file.name)} of ${this.#model} arrived damaged: its hash is wrong. Try again.`);
      }
    }
  }
}

async function fromHub(model: string, revision: string, { signal, onProgress }: Watch): Promise<string> {
  const cache = new ModelCache(model);
  const cached = await wholeSnapshot(cache, revision);
  if (isSet('HF_HUB_OFFLINE') || isSet('TRANSFORMERS_OFFLINE')) {
    if (cached) return cached;
    throw new InputError(
      `There is no folder ${quote(model)}, and ${printable(cache.folder)} has no whole copy of that model at ` +
        `${quote(revision)}. To download it, unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE.`,
    );
  }
  try {
    const client = new HubClient(model, signal);
    const listing = await client.list(revision, cached ? patienceMs() : undefined);
    const folder = await new Download(model, cache, client, listing).run(onProgress);
    // Only now, so that an update that fails leaves the earlier snapshot in use.
    if (!isCommit(revision)) await cache.remember(revision, listing.commit);
    return folder;
  } catch (error) {
    if (cached && error instanceof HubError) return cached;
    throw error;
  }
}

/** A folder that exists comes before a model of the same name. */
export async function findModel(source: string, options: Watch & { readonly revision?: string } = {}): Promise<string> {
  const found = await stat(source).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ERR_INVALID_ARG_VALUE' || ['ENOENT', 'ENOTDIR', 'ENAMETOOLONG'].includes(error.code ?? ''))
      return;
    throw fileError('read', source, error);
  });
  if (found?.isDirectory()) return source;
  if (found) throw new InputError(`${printable(source)} is a file. Name the folder that holds the model's files.`);
  if (!isName(source)) {
    throw new InputError(
      `There is no folder "${printable(source)}", and that is not a model's name, such as "owner/model".`,
    );
  }
  const { revision = 'main' } = options;
  if (!isRevision(revision)) throw new InputError(`${quote(revision)} is not the name of a branch, a tag or a commit.`);
  return fromHub(source, revision, options);
}
