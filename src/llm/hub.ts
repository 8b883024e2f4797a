// Finds the folder of a model or a tokenizer: the one named, or a snapshot in the Hugging Face cache, downloaded if need be.

import { readdir, stat } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { fileError, InputError, printable, quote } from '../io/errors.js';
import type { HubOptions } from '../io/hub/options.js';
import { isName, type Plan, type Snapshot, snapshotFolder } from '../io/hub/snapshot.js';
import { FILES, isGgufFile, sizeOfFile, TOKENIZER_FILES } from './files.js';
import { cachedParts, downloadGguf, findNamedGguf, modelsAmong, pickOrRefuse } from './gguf/find.js';
import { readPeftConfig } from './lora/peft.js';
import { readConfig } from './models/config.js';
import { noWeights, readIndex } from './weights/checkpoint.js';

const ADAPTER_FILES = [FILES.adapterConfig, FILES.adapterWeights];

/** Whether these files have what `mark` stands for as transformers or PEFT saves it. GGUF files often have a config beside them. */
function hasUsualLayout(names: readonly string[], mark: string): boolean {
  const usual = mark === FILES.config ? [FILES.weights, FILES.index] : [mark];
  return [...usual, FILES.adapterConfig].some((file) => names.includes(file));
}

const isOnlyGguf = (names: readonly string[], mark: string): boolean =>
  modelsAmong(names).length > 0 && !hasUsualLayout(names, mark);

async function orGguf(source: string, folder: string, mark: string): Promise<string> {
  const names = await readdir(folder).catch(() => []);
  return isOnlyGguf(names, mark) ? join(folder, pickOrRefuse(source, names)) : folder;
}

/** Follows the plan, unless the repository has only GGUF files. */
async function fromHub(name: string, options: HubOptions, plan: Plan, mark: string): Promise<string> {
  let gguf: string | undefined;
  const folder = await snapshotFolder({ type: 'model', name }, options, {
    ...plan,
    async required(folder, known) {
      const names = [...known, ...(await readdir(folder).catch(() => []))];
      const parts = hasUsualLayout(names, mark) ? undefined : await cachedParts(folder, known);
      gguf = parts?.[0];
      return parts ?? plan.required(folder, known);
    },
    async download(snapshot) {
      if (isOnlyGguf(await snapshot.names('.'), mark)) gguf = await downloadGguf(name, snapshot, options);
      else {
        await plan.download(snapshot);
        gguf = undefined;
      }
    },
  });
  return gguf === undefined ? folder : join(folder, gguf);
}

/** Gives a folder or a GGUF file. One that exists comes before a repository of the same name. `mark` is a file that folders have. */
async function findFolder(source: string, options: HubOptions, mark: string, plan: Plan): Promise<string> {
  const found = await stat(source).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ERR_INVALID_ARG_VALUE' || ['ENOENT', 'ENOTDIR', 'ENAMETOOLONG'].includes(error.code ?? ''))
      return;
    throw fileError('read', source, error);
  });
  if (found?.isDirectory()) return orGguf(source, source, mark);
  if (found && (await isGgufFile(source))) return source;
  if (found)
    throw new InputError(
      `${printable(source)} is a file. Name the folder that holds the model's files, or a GGUF file.`,
    );
  const named = await findNamedGguf(source, options);
  if (named !== undefined) return named;
  if (source.endsWith('.gguf')) throw new InputError(`There is no file "${printable(source)}".`);
  if (isName(source)) return fromHub(source, options, plan, mark);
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

/** Whether the folder has an adapter's config, and lacks this file. */
export async function hasOnlyAdapter(folder: string, lacked: string): Promise<boolean> {
  const [adapter, other] = await Promise.all(
    [FILES.adapterConfig, lacked].map((name) => sizeOfFile(join(folder, name))),
  );
  return adapter !== undefined && other === undefined;
}

export function findModel(source: string, options: HubOptions = {}): Promise<string> {
  return findFolder(source, options, FILES.config, {
    what: 'that model',
    async required(folder) {
      if (await hasOnlyAdapter(folder, FILES.config)) return ADAPTER_FILES;
      const single = (await sizeOfFile(join(folder, FILES.weights))) !== undefined;
      return [FILES.config, ...new Set((single ? undefined : await readIndex(folder))?.values() ?? [FILES.weights])];
    },
    optional: [FILES.generation, ...TOKENIZER_FILES, ...ADAPTER_FILES],
    async download(snapshot) {
      const isWhole = (await snapshot.find(FILES.weights)) ?? (await snapshot.find(FILES.index));
      if (await snapshot.find(FILES.adapterConfig)) {
        await snapshot.fetch([FILES.adapterConfig]);
        await readPeftConfig(snapshot.folder);
        await snapshot.fetch([...TOKENIZER_FILES, FILES.adapterWeights], options.onProgress);
        if (!isWhole) return;
      }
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
  return findFolder(source, options, FILES.tokenizer, {
    what: "that model's tokenizer",
    required: async (folder) => [
      (await hasOnlyAdapter(folder, FILES.tokenizer)) ? FILES.adapterConfig : FILES.tokenizer,
    ],
    optional: TOKENIZER_FILES,
    async download(snapshot) {
      // An adapter with no tokenizer has that of the model which it names.
      if (!(await snapshot.find(FILES.tokenizer))) await snapshot.fetch([FILES.adapterConfig]);
      await snapshot.fetch(TOKENIZER_FILES, options.onProgress);
    },
  });
}
