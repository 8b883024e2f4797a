// Compiled kernels on disk. The cache only saves time: what is wrong with it never changes a result.

import { createHash } from 'node:crypto';
import { opendirSync, readFileSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { replaceFile } from '../base/system/replace-file.js';

const DIGEST_BYTES = 32;

export function cacheFolder(): string {
  const { FRESHET_CACHE, XDG_CACHE_HOME } = process.env;
  return FRESHET_CACHE || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'freshet');
}

export function isCacheEmpty(): boolean {
  try {
    const folder = opendirSync(cacheFolder());
    const first = folder.readSync();
    folder.closeSync();
    return first === null;
  } catch {
    return true;
  }
}

function digest(...parts: (string | Uint8Array)[]): Buffer {
  return parts.reduce((hash, part) => hash.update(part), createHash('sha256')).digest();
}

export class CacheEntry {
  readonly #name: string;

  /** The key holds all that the compiled code depends on. */
  constructor(key: readonly string[]) {
    this.#name = `${digest(JSON.stringify(key)).toString('hex').slice(0, 40)}.v1`;
  }

  /** Undefined if the entry is absent or damaged. */
  read(): Uint8Array | undefined {
    try {
      const file = readFileSync(join(cacheFolder(), this.#name));
      const code = file.subarray(DIGEST_BYTES);
      // Copy the code, so that it is aligned as the driver's loader expects.
      return digest(this.#name, code).equals(file.subarray(0, DIGEST_BYTES)) ? new Uint8Array(code) : undefined;
    } catch {
      return undefined;
    }
  }

  /** Never rejects. It does not wait for the disk, since the digest shows an entry that a power cut has damaged. */
  async write(code: Uint8Array): Promise<void> {
    const file = Buffer.concat([digest(this.#name, code), code]);
    await mkdir(cacheFolder(), { recursive: true, mode: 0o700 })
      .then(() => replaceFile(join(cacheFolder(), this.#name), (draft) => writeFile(draft, file)))
      .catch(() => {});
  }
}
