// Finds the folder of a model or a tokenizer: the one named, or a snapshot in the Hugging Face cache, downloaded if need be.

import { stat } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { fileError, InputError, printable, quote } from '../io/errors.js';
import type { HubOptions } from '../io/hub/options.js';
import { isName, type Plan, type Snapshot, snapshotFolder } from '../io/hub/snapshot.js';
import { FILES, sizeOfFile } from './files.js';
import { readConfig } from './models/config.js';
import { noWeights, readIndex } from './weights/checkpoint.js';

const TOKENIZER_FILES = [
  FILES.tokenizerConfig,
  FILES.specialTokens,
  FILES.chatTemplate,
  FILES.toolTemplate,
  FILES.tokenizer,
];

/** A folder that exists comes before a repository of the same name. */
async function findFolder(source: string, options: HubOptions, plan: Plan): Promise<string> {
  const found = await stat(source).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ERR_INVALID_ARG_VALUE' || ['ENOENT', 'ENOTDIR', 'ENAMETOOLONG'].includes(error.code ?? ''))
      return;
    throw fileError('read', source, error);
  });
  if (found?.isDirectory()) return source;
  if (found) throw new InputError(`${printable(source)} is a file. Name the folder that holds the model's files.`);
  if (isName(source)) return snapshotFolder({ type: 'model', name: source }, options, plan);
  throw new InputError(
    `There is no folder "${printable(source)}", and that is not a model's name, such as "owner/model".`,
  );
}

async function weightFiles(model: string, snapshot: Snapshot): Promise<string[]> {
  if (await snapshot.find(FILES.weights)) return [FILES.weights];
  await snapshot.fetch([FILES.index]);
  const shards = [...new Set((await readIndex(snapshot.folder))?.values())];
  if (shards.length === 0) throw noWeights(model);
  for (const name of shards) {
    if (await snapshot.find(name)) continue;
    throw new InputError(`${model} lacks ${quote(name)}, which its index names. Try another revision.`);
  }
  return shards;
}

export function findModel(source: string, options: HubOptions = {}): Promise<string> {
  return findFolder(source, options, {
    what: 'that model',
    async required(folder) {
      const single = (await sizeOfFile(join(folder, FILES.weights))) !== undefined;
      return [FILES.config, ...new Set((single ? undefined : await readIndex(folder))?.values() ?? [FILES.weights])];
    },
    optional: [FILES.generation, ...TOKENIZER_FILES],
    async download(snapshot) {
      if (!(await snapshot.find(FILES.config))) {
        throw new InputError(`${source} has no ${FILES.config}. Name a model that transformers has saved.`);
      }
      await snapshot.fetch([FILES.config, FILES.generation]);
      // A model that cannot run is refused before its weights are fetched.
      const { pipeline } = await readConfig(snapshot.folder, (names) => snapshot.fetch(names));
      const dense = (pipeline?.steps ?? []).flatMap((step) =>
        step.kind === 'dense' ? `${step.folder}/${FILES.weights}` : [],
      );
      for (const name of dense) if (!(await snapshot.find(name))) throw noWeights(`${source}/${posix.dirname(name)}`);
      // The model's own weights come last, so a snapshot that has them has the rest.
      await snapshot.fetch(
        [...TOKENIZER_FILES, ...dense, ...(await weightFiles(source, snapshot))],
        options.onProgress,
      );
    },
  });
}

export function findTokenizer(source: string, options: HubOptions): Promise<string> {
  return findFolder(source, options, {
    what: "that model's tokenizer",
    required: async () => [FILES.tokenizer],
    optional: TOKENIZER_FILES,
    download: (snapshot) => snapshot.fetch(TOKENIZER_FILES, options.onProgress),
  });
}
