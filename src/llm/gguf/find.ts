// Picks one model among the GGUF files of a folder or of a repository on the Hub.

import { readdir } from 'node:fs/promises';
import { join, posix, sep } from 'node:path';
import { InputError, printable, quote, quoteList } from '../../io/errors.js';
import { partsOf } from '../../io/gguf/header.js';
import type { HubOptions } from '../../io/hub/options.js';
import { isName, type Snapshot, snapshotFolder } from '../../io/hub/snapshot.js';
import { GGUF_TYPES } from './checkpoint.js';

const USUAL = 'Q4_K_M';
/** Files of these mixtures always have a type that is not supported, which is worth knowing before they are downloaded. */
const UNSUPPORTED = /[-._]([IT]Q\d\w*|Q[23]_K\w*|MXFP4\w*)(-\d{5}-of-\d{5})?\.gguf$/i;

/** A projector of images, an importance matrix, and what macOS leaves beside a file that it copies. */
const NO_MODEL = /mmproj|(^|[-._/])imatrix(_unsloth)?\.gguf$|(^|\/)\._/i;

/** The first part of each model. */
export const modelsAmong = (names: readonly string[]): string[] =>
  names.filter((name) => name.endsWith('.gguf') && !NO_MODEL.test(name) && partsOf(name)[0] === name).sort();

function hasLabel(name: string, label: string): boolean {
  const stem = posix.basename(name).replace(/(-\d{5}-of-\d{5})?\.gguf$/, '');
  return ['/', '-', '.', '_'].some((mark) => `/${stem}`.toUpperCase().endsWith(mark + label.toUpperCase()));
}

/** `wanted` is a file's name, or a label such as Q8_0. Without it, this takes the only model, or else the usual one. */
function pick(names: readonly string[], wanted: string | undefined): string | undefined {
  if (wanted?.endsWith('.gguf')) return names.includes(wanted) ? partsOf(wanted)[0] : undefined;
  const models = modelsAmong(names);
  const matches =
    wanted === undefined && models.length === 1 ? models : models.filter((name) => hasLabel(name, wanted ?? USUAL));
  return matches.length === 1 ? matches[0] : undefined;
}

export function pickOrRefuse(source: string, names: readonly string[], wanted?: string): string {
  const [name, models] = [pick(names, wanted), modelsAmong(names)];
  if (name !== undefined) return name;
  const problem = wanted === undefined ? 'has several GGUF files' : `has no one GGUF file for ${quote(wanted)}`;
  const advice = models.length === 0 ? '' : ` Add a slash and one of these to its name: ${quoteList(models, 40)}.`;
  throw new InputError(`${printable(source)} ${problem}.${advice}`);
}

async function namesIn(folder: string): Promise<string[]> {
  const names = await readdir(folder, { recursive: true }).catch(() => []);
  return names.map((name) => name.replaceAll(sep, '/'));
}

/** The files that a cached snapshot needs for this model, or undefined if neither it nor the `known` names have them. */
export async function cachedParts(
  folder: string,
  known: readonly string[],
  wanted?: string,
): Promise<string[] | undefined> {
  const name = pick([...new Set([...known, ...(await namesIn(folder))])], wanted);
  return name === undefined ? undefined : partsOf(name);
}

/** Resolves to the name of the first part. Large models are kept in a folder whose name ends with their label. */
export async function downloadGguf(
  source: string,
  snapshot: Snapshot,
  options: HubOptions,
  wanted?: string,
): Promise<string> {
  const inner = wanted?.endsWith('.gguf')
    ? [posix.dirname(wanted)]
    : (await snapshot.folders()).filter((folder) => hasLabel(folder, wanted ?? USUAL));
  const names = new Set<string>();
  for (const folder of ['.', ...inner]) for (const name of await snapshot.names(folder)) names.add(name);
  const name = pickOrRefuse(source, [...names], wanted);
  if (UNSUPPORTED.test(name)) {
    throw new InputError(
      `${printable(name)} is of a type that is not supported. Use a file of ${GGUF_TYPES.join(', ')}, such as a ${USUAL}.`,
    );
  }
  const missing = partsOf(name).find((part) => !names.has(part));
  if (missing) throw new InputError(`${source} lacks ${quote(missing)}, which is a part of that model.`);
  await snapshot.fetch(partsOf(name), options.onProgress);
  return name;
}

/** For a source such as owner/model:Q8_0 or owner/model/file.gguf, the path of that file in the cache. Undefined for any other. */
export async function findNamedGguf(source: string, options: HubOptions): Promise<string | undefined> {
  const [, name = '', label, file] =
    /^([^/:]+\/[^/:]+)(?::(\w[\w.-]*)|\/((?:\w[\w.+-]*\/)*\w[\w.+-]*\.gguf))$/.exec(source) ?? [];
  if (!isName(name)) return undefined;
  const wanted = label ?? file;
  let first: string | undefined;
  const folder = await snapshotFolder({ type: 'model', name }, options, {
    what: quote(wanted),
    required: async (folder, known) => (await cachedParts(folder, known, wanted)) ?? [wanted],
    optional: [],
    async download(snapshot) {
      first = await downloadGguf(name, snapshot, options, wanted);
    },
  });
  return join(folder, first ?? pickOrRefuse(name, await namesIn(folder), wanted));
}
