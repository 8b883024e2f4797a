// Finds vendor libraries where people have them: the loader's path, a toolkit, conda, or the vendor's pip packages.

import { existsSync, readdirSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import koffi from 'koffi';
import { messageOf } from '../base/errors.js';
import { pythonPath } from './python.js';

export interface LibrarySpec {
  readonly name: string;
  readonly purpose: string;
  readonly required: boolean;
  /** File names, best first. */
  readonly files: readonly string[];
  /** Its folders under site-packages. */
  readonly pip: readonly string[];
  /** A device file without which it is of no use, and so is not worth starting Python for. */
  readonly needs?: string;
  /** Libraries in the same folder that it opens by bare name, which works only if they are loaded already. */
  readonly companions?: RegExp;
  readonly install: string;
}

export type Handle = ReturnType<typeof koffi.load>;

export interface Found<T> {
  readonly api: T;
  readonly path: string;
}

function list(folder: string): string[] {
  try {
    return readdirSync(folder);
  } catch {
    return [];
  }
}

function split(variable: string | undefined): string[] {
  return (variable ?? '').split(delimiter).filter((entry) => entry !== '');
}

function* installedFolders(spec: LibrarySpec): Generator<string> {
  const { env } = process;
  for (const root of [
    ...split(env.CUDA_HOME),
    ...split(env.CUDA_PATH),
    ...split(env.CONDA_PREFIX),
    '/usr/local/cuda',
    ...split(env.ROCM_PATH),
    '/opt/rocm',
  ]) {
    yield join(root, 'lib64');
    yield join(root, 'lib');
  }
  const pythons = [...split(env.VIRTUAL_ENV), ...split(env.CONDA_PREFIX), ...split(env.PATH).map(dirname)];
  for (const root of new Set([...pythons, join(homedir(), '.local')])) {
    for (const python of list(join(root, 'lib')).filter((name) => name.startsWith('python3'))) {
      for (const site of ['site-packages', 'dist-packages']) {
        for (const folder of spec.pip) yield join(root, 'lib', python, site, folder);
      }
    }
  }
  // Starting Python takes up to a tenth of a second, so it comes last.
  if (spec.pip.length === 0 || (spec.needs !== undefined && !existsSync(spec.needs))) return;
  for (const site of pythonPath()) yield* spec.pip.map((folder) => join(site, folder));
}

export function* candidates(spec: LibrarySpec): Generator<string> {
  const within = (folder: string): string[] => spec.files.map((file) => join(folder, file)).filter(existsSync);
  for (const folder of split(process.env.FRESHET_LIBRARY_PATH)) yield* within(folder);
  yield* spec.files;
  const seen = new Set<string>();
  for (const folder of installedFolders(spec)) {
    if (!seen.has(folder)) yield* within(folder);
    seen.add(folder);
  }
}

const RTLD_LAZY = 1;
const loaded: Handle[] = [];

/**
 * Loads a library for good. koffi closes a thread's libraries when the thread ends, so an extra `dlopen` keeps this one
 * open. Unloading a library whose threads or exit handlers remain would crash the process, and cuBLASLt leaks megabytes
 * each time it is loaded again.
 */
function load(path: string): Handle {
  const handle = koffi.load(path);
  loaded.push(handle);
  if (process.platform === 'linux') koffi.load(null).func('void *dlopen(const char *path, int flags)')(path, RTLD_LAZY);
  return handle;
}

export function loadLibrary(spec: LibrarySpec, path: string): Handle {
  if (spec.companions && path.includes('/')) {
    for (const file of list(dirname(path)).filter((name) => spec.companions?.test(name)))
      load(join(dirname(path), file));
  }
  return load(path);
}

/** The first copy that `bind` accepts. A copy that it refuses is named in the error, and passed over. */
export function findLibrary<T>(spec: LibrarySpec, bind: (handle: Handle, path: string) => T): Found<T> {
  const refused: string[] = [];
  for (const path of candidates(spec)) {
    let handle: Handle | undefined;
    try {
      handle = loadLibrary(spec, path);
      return { api: bind(handle, path), path };
    } catch (error) {
      if (handle || path.includes('/')) refused.push(`${path}: ${messageOf(error)}`);
    }
  }
  throw new Error(
    refused.length > 0 ? `${spec.name} cannot be used (${refused.join('; ')})` : `${spec.name} was not found`,
  );
}
