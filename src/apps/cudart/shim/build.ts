// Builds the shim with the system's C compiler, once for each version of its source.

import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { cacheFolder } from '../../../backend/kernel-cache.js';
import { InputError } from '../../../io/errors.js';
import { EXPORTS, type Export } from '../api/exports.js';
import { definitions, Message } from './protocol.js';

const SOURCES = ['shim.h', 'link.c', 'accesses.c', 'cudart.c', 'driver.c'];
const CORE = 'libfreshet-shim.so';
const VERSIONS = [13, 12];
const FLAGS = ['-shared', '-fPIC', '-std=gnu11', '-fvisibility=hidden', '-U_FORTIFY_SOURCE', '-w', ...definitions()];

/** Preloaded, these win over a program's own search path. */
export const LIBRARIES = [CORE, ...VERSIONS.map((version) => `libcudart.so.${version}`), 'libcuda.so.1'];

function stubOf({ symbol, name, functions }: Export, index: number): string {
  const head = `${symbol}, ${Message.FirstCall + index}`;
  if (functions === undefined) return `REFUSE(${head})`;
  if (name === 'cudaMalloc3D') return `ALLOCATE_3D(${head})`;
  if (name.startsWith('cudaMemset3D')) return `FILL_3D(${head})`;
  const how = name.startsWith('__cudaRegister') ? 'register' : name.startsWith('__cudaUnreg') ? 'unregister' : 'call';
  return `FORWARD(${head}, freshet_${how})`;
}

function sources(): Map<string, string> {
  const files = new Map(SOURCES.map((name) => [name, readFileSync(new URL(name, import.meta.url), 'utf8')]));
  for (const version of VERSIONS) files.set(`${version}.map`, `libcudart.so.${version} { global: *; };\n`);
  return files.set('exports.h', `${EXPORTS.map(stubOf).join('\n')}\n`);
}

async function compile(folder: string, library: string, args: readonly string[]): Promise<void> {
  const compilers = process.env.CC?.trim() ? [process.env.CC.trim()] : ['cc', 'gcc', 'clang'];
  for (const compiler of compilers) {
    const [command, ...own] = compiler.split(/\s+/);
    try {
      const all = [...own, ...FLAGS, `-Wl,-soname,${library}`, '-o', library, ...args];
      await promisify(execFile)(command, all, { cwd: folder });
      return;
    } catch (error) {
      const { code, stderr } = error as { code?: unknown; stderr?: string };
      if (code !== 'ENOENT') throw new InputError(`${command} could not build the CUDA shim:\n${stderr}`.trim());
    }
  }
  throw new InputError(
    `Checking a CUDA program needs a C compiler, and there is no ${compilers.join(' or ')}. Install gcc, or set CC.`,
  );
}

async function build(folder: string, files: ReadonlyMap<string, string>): Promise<void> {
  for (const [name, text] of files) await writeFile(join(folder, name), text);
  // The others find the core's functions when they are loaded, so all can be built at once.
  const results = await Promise.allSettled([
    compile(folder, CORE, ['-O1', 'link.c', 'accesses.c', '-pthread', '-ldl']),
    compile(folder, 'libcuda.so.1', ['driver.c']),
    ...VERSIONS.map((version) =>
      compile(folder, `libcudart.so.${version}`, [
        `-DVERSION=${version}`,
        `-Wl,--version-script,${version}.map`,
        'cudart.c',
      ]),
    ),
  ]);
  for (const result of results) if (result.status === 'rejected') throw result.reason;
  for (const name of files.keys()) await rm(join(folder, name));
}

/** The folder of the libraries. If the cache cannot be written, they are built in `scratch`. */
export async function shimFolder(scratch: string): Promise<string> {
  const files = sources();
  const hash = createHash('sha256').update(JSON.stringify([process.arch, FLAGS, ...files]));
  const folder = join(cacheFolder(), `cudart-${hash.digest('hex').slice(0, 24)}`);
  const isWhole = (): boolean => LIBRARIES.every((name) => existsSync(join(folder, name)));
  if (isWhole()) return folder;
  const draft = await mkdir(cacheFolder(), { recursive: true, mode: 0o700 })
    .then(() => mkdtemp(`${folder}-`))
    .catch(() => undefined);
  if (draft === undefined) {
    await build(scratch, files);
    return scratch;
  }
  try {
    await build(draft, files);
    if (existsSync(folder) && !isWhole()) await rm(folder, { recursive: true, force: true });
    // Another run may have finished first, and its copy is as good.
    await rename(draft, folder).catch((error) => {
      if (!isWhole()) throw error;
    });
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
  return folder;
}
