// Runs a program under the checker, in a process of its own, and collects what is found.

import { createReadStream, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { type Exit, type Program, supervise } from '../base/system/program.js';
import { Collection } from './report/collection.js';
import { FINDINGS_VARIABLE } from './session.js';

export interface Outcome extends Exit {
  readonly collection: Collection;
  /** False if the program never asked for the checker, as when it opens no device. */
  readonly checked: boolean;
  /** The GPUs that it opened, inside whose kernels nothing was checked. */
  readonly gpus: readonly string[];
}

async function collect(path: string): Promise<Pick<Outcome, 'collection' | 'gpus'>> {
  const collection = new Collection();
  const gpus = new Set<string>();
  if (!existsSync(path)) return { collection, gpus: [] };
  for await (const line of createInterface({ input: createReadStream(path) })) {
    try {
      const entry = JSON.parse(line);
      if ('unchecked' in entry) gpus.add(entry.unchecked);
      else collection.add(entry);
    } catch (error) {
      // A program that is killed may leave half a line, which is still a finding.
      if (!(error instanceof SyntaxError)) throw error;
      collection.count++;
    }
  }
  return { collection, gpus: [...gpus] };
}

export async function checkProgram(program: Program): Promise<Outcome> {
  const folder = mkdtempSync(join(tmpdir(), 'freshet-check-'));
  try {
    const findingsPath = join(folder, 'findings.jsonl');
    const exit = await supervise(program, { FRESHET_CHECK: '1', [FINDINGS_VARIABLE]: findingsPath });
    return { ...exit, checked: existsSync(findingsPath), ...(await collect(findingsPath)) };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
