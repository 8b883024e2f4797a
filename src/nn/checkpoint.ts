// Saves and loads the state of a training loop as a safetensors file.

import { resolve } from 'node:path';
import { describe } from '../base/errors.js';
import { isObject } from '../base/json.js';
import { checkOptions } from '../base/options.js';
import { removeStaleDrafts } from '../io/atomic.js';
import { InputError, printable, quote, quoteList } from '../io/errors.js';
import { readSafetensors, writeSafetensors } from '../io/safetensors.js';
import { namedTensors, restore, snapshot } from './state.js';

export interface SaveOptions {
  readonly metadata?: Readonly<Record<string, string>>;
  /** By default NaN or an infinity is refused, so that a run that has diverged keeps its last good file. */
  readonly allowNonFinite?: boolean;
}

export interface LoadOptions {
  /** True by default: the file and the tree must have the same names. Otherwise those in both are loaded. */
  readonly strict?: boolean;
}

export interface LoadedCheckpoint {
  readonly metadata: Readonly<Record<string, string>>;
  /** Names that only the tree has. */
  readonly missing: readonly string[];
  /** Names that only the file has. */
  readonly unexpected: readonly string[];
}

const VERSION_KEY = 'freshetCheckpoint';
const VERSION = 1;

/** The newest unfinished save to each file, so that an older one cannot land on top of it. */
const saving = new Map<string, Promise<unknown>>();

export function checkVersion(path: string, found: string | undefined, newest: number): void {
  if (/^[1-9]\d*$/.test(found ?? '') && Number(found) <= newest) return;
  throw new InputError(
    `${printable(path)} has format version ${quote(found ?? '')}, and this Freshet reads up to ${newest}. Upgrade Freshet.`,
  );
}

/** Saves the tensors as they are at this call, so training can go on before it resolves. A failure leaves the old file. */
export async function saveCheckpoint(path: string, tree: unknown, options: SaveOptions = {}): Promise<void> {
  checkOptions(options, ['metadata', 'allowNonFinite'], 'saveCheckpoint');
  if (!isObject(options.metadata ?? {}))
    throw new TypeError(`The metadata must be an object, not ${describe(options.metadata)}.`);
  const metadata = { ...options.metadata, [VERSION_KEY]: String(VERSION) };
  for (const [key, value] of Object.entries(metadata)) {
    if (typeof value !== 'string')
      throw new TypeError(
        `Metadata ${quote(key)} is ${describe(value)}. Make it a string, with String or JSON.stringify.`,
      );
  }
  const notFinite = (name: string): Error =>
    new RangeError(
      `${quote(name)} is not finite, so ${printable(path)} was not written. If that is meant, pass allowNonFinite.`,
    );
  const file = resolve(path);
  const earlier = saving.get(file);
  const save = Promise.all([
    snapshot(namedTensors(tree), options.allowNonFinite ? undefined : notFinite),
    earlier,
  ]).then(async ([tensors]) => {
    await removeStaleDrafts(path);
    await writeSafetensors(path, { tensors, metadata });
  });
  const settled: Promise<unknown> = Promise.allSettled([earlier, save]).then(
    () => saving.get(file) === settled && saving.delete(file),
  );
  saving.set(file, settled);
  await save;
}

/** Assigns in place, so compiled functions see the loaded values. A file that does not fit changes nothing. */
export async function loadCheckpoint(
  path: string,
  tree: unknown,
  options: LoadOptions = {},
): Promise<LoadedCheckpoint> {
  checkOptions(options, ['strict'], 'loadCheckpoint');
  const { strict = true } = options;
  const named = namedTensors(tree);
  await saving.get(resolve(path));
  const { tensors, metadata: all } = await readSafetensors(path);
  // A file from PyTorch has no version.
  const { [VERSION_KEY]: version = '1', ...metadata } = all;
  checkVersion(path, version, VERSION);
  const missing = [...named.keys()].filter((name) => !tensors.has(name));
  const unexpected = [...tensors.keys()].filter((name) => !named.has(name));
  if (strict && missing.length === 0 && unexpected.length > 0) {
    throw new InputError(
      `${printable(path)} also has ${quoteList(unexpected)}. To load only a part, pass { strict: false }.`,
    );
  }
  await restore(path, strict ? named : new Map([...named].filter(([name]) => tensors.has(name))), tensors);
  return { metadata, missing, unexpected };
}
