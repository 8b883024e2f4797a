// Runs a program under the checker, in a process of its own, and collects what is found.

import { createReadStream, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { type Ending, type Program, supervise } from '../base/program.js';
import { Collection } from './collection.js';
import { FINDINGS_VARIABLE } from './session.js';

export interface Outcome extends Ending {
  readonly collection: Collection;
  /** False if the program never asked for the checker, as when it opens no device. */
  readonly checked: boolean;
}

async function collect(path: string): Promise<Collection> {
  const collection = new Collection();
  if (!existsSync(path)) return collection;
  for await (const line of createInterface({ input: createReadStream(path) })) {
    try {
      collection.add(JSON.parse(line));
    } catch (error) {
      // A program that is killed may leave half a line, which is still a finding.
      if (!(error instanceof SyntaxError)) throw error;
      collection.count++;
    }
  }
  return collection;
}

export async function checkProgram(program: Program): Promise<Outcome> {
  const folder = mkdtempSync(join(tmpdir(), 'freshet-check-'));
  try {
    const findingsPath = join(folder, 'findings.jsonl');
    const ending = await supervise(program, { FRESHET_CHECK: '1', [FINDINGS_VARIABLE]: findingsPath });
    return { ...ending, checked: existsSync(findingsPath), collection: await collect(findingsPath) };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
