// Runs a program under the checker, in a process of its own, and collects what is found.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createReadStream, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { pathToFileURL } from 'node:url';
import { Collection } from './collection.js';
import { FINDINGS_VARIABLE } from './session.js';

export interface Program {
  readonly path: string;
  readonly args: readonly string[];
  readonly nodeFlags: readonly string[];
  readonly device: string | undefined;
  /** Keeps this process's stdout for the report. */
  readonly stdoutToStderr: boolean;
}

export interface Outcome {
  readonly collection: Collection;
  /** False if the program never asked for the checker, as when it opens no device. */
  readonly checked: boolean;
  readonly status: number | null;
  readonly signal: NodeJS.Signals | null;
  /** The signal that this process was sent meanwhile. */
  readonly interruption: NodeJS.Signals | undefined;
}

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
/** A terminal sends Ctrl-C to the program too, and many programs take a second one as an order to skip cleaning up. */
const FORWARD_AFTER_MS = 200;
const KILL_AFTER_MS = 3000;

/** The flags with which this Node runs a TypeScript file, or undefined if it cannot. */
export function typeScriptFlags(path: string): string[] | undefined {
  try {
    return ['--import', pathToFileURL(createRequire(resolve(path)).resolve('tsx')).href];
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'MODULE_NOT_FOUND') throw error;
  }
  const stripTypes = '--experimental-strip-types';
  if (process.allowedNodeEnvironmentFlags.has(stripTypes)) return [stripTypes];
  return /--(import|require|(experimental-)?loader)\b/.test(process.env.NODE_OPTIONS ?? '') ? [] : undefined;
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

async function supervise(program: Program, findingsPath: string): Promise<Omit<Outcome, 'collection' | 'checked'>> {
  const { path, args, nodeFlags, device, stdoutToStderr } = program;
  const child = spawn(process.execPath, [...nodeFlags, resolve(path), ...args], {
    stdio: ['inherit', stdoutToStderr ? 2 : 'inherit', 'inherit'],
    env: {
      ...process.env,
      FRESHET_CHECK: '1',
      FRESHET_DEVICE: device ?? process.env.FRESHET_DEVICE,
      [FINDINGS_VARIABLE]: findingsPath,
    },
  });
  let interruption: NodeJS.Signals | undefined;
  const interrupt = (signal: NodeJS.Signals): void => {
    interruption ??= signal;
    setTimeout(() => child.kill(signal), FORWARD_AFTER_MS).unref();
    setTimeout(() => child.kill('SIGKILL'), KILL_AFTER_MS).unref();
  };
  for (const signal of SIGNALS) process.on(signal, interrupt);
  try {
    const [status, signal] = await once(child, 'exit');
    return { status, signal, interruption };
  } finally {
    for (const signal of SIGNALS) process.off(signal, interrupt);
  }
}

export async function checkProgram(program: Program): Promise<Outcome> {
  const folder = mkdtempSync(join(tmpdir(), 'freshet-check-'));
  try {
    const findingsPath = join(folder, 'findings.jsonl');
    const ending = await supervise(program, findingsPath);
    return { ...ending, checked: existsSync(findingsPath), collection: await collect(findingsPath) };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
