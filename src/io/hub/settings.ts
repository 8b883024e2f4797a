// The environment variables that Python's huggingface_hub reads, with the same meanings.

import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { InputError, printable } from '../errors.js';

/** The Hub was out of reach, or refused. A cached copy may serve instead. */
export class HubError extends InputError {}

export interface Token {
  readonly value: string;
  /** The variable or the file that it came from. */
  readonly source: string;
}

export const isSet = (variable: string): boolean => /^(1|on|yes|true)$/i.test(process.env[variable] ?? '');
export const endpoint = (): string => (process.env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/+$/, '');

/** The path in the first of these variables that is set. */
function pathFrom(...variables: readonly string[]): string | undefined {
  const path = variables.map((name) => process.env[name]).find(Boolean);
  return path?.replace(/^~(?=$|[/\\])/, homedir);
}

function home(): string {
  return pathFrom('HF_HOME') ?? join(pathFrom('XDG_CACHE_HOME') ?? join(homedir(), '.cache'), 'huggingface');
}

export const cacheRoot = (): string => pathFrom('HF_HUB_CACHE', 'HUGGINGFACE_HUB_CACHE') ?? join(home(), 'hub');

/** The first is for questions about a repository, and the second for its files. */
export type Timeout = 'HF_HUB_ETAG_TIMEOUT' | 'HF_HUB_DOWNLOAD_TIMEOUT';

/** How long a server may be silent. */
export function timeoutMs(variable: Timeout): number {
  const seconds = Number(process.env[variable]);
  return Math.min(seconds > 0 ? 1000 * seconds : 10_000, 2 ** 31 - 1);
}

/** Mirrors issue tokens of their own, so any text that a header can hold will do. */
export async function findToken(): Promise<Token | undefined> {
  if (isSet('HF_HUB_DISABLE_IMPLICIT_TOKEN')) return undefined;
  const path = pathFrom('HF_TOKEN_PATH') ?? join(home(), 'token');
  const variable = ['HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN'].find((name) => process.env[name]);
  const value = (variable ? String(process.env[variable]) : await readFile(path, 'utf8').catch(() => '')).trim();
  const source = variable ?? printable(path);
  // Checked here, since fetch would quote a malformed header in its error.
  if (/^[\x20-\x7e]*$/.test(value)) return value ? { value, source } : undefined;
  throw new HubError(`The token in ${source} is not one line of ASCII. Correct or remove it.`);
}
