// Runs a user's program in a process of its own, and passes signals on to it.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { isatty } from 'node:tty';
import { pathToFileURL } from 'node:url';

export interface Program {
  readonly path: string;
  readonly args: readonly string[];
  readonly nodeFlags: readonly string[];
  readonly device: string | undefined;
  /** Keeps this process's stdout for the report. */
  readonly stdoutToStderr: boolean;
}

export interface Exit {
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

/**
 * With `patient`, the program receives the first signal exactly once and is not killed after it, as if it ran alone.
 */
export async function supervise(
  program: Program,
  variables: Record<string, string>,
  { patient = false } = {},
): Promise<Exit> {
  const { path, args, nodeFlags, device, stdoutToStderr } = program;
  const child = spawn(process.execPath, [...nodeFlags, resolve(path), ...args], {
    stdio: ['inherit', stdoutToStderr ? 2 : 'inherit', 'inherit'],
    env: { ...process.env, FRESHET_DEVICE: device ?? process.env.FRESHET_DEVICE, ...variables },
  });
  let interruption: NodeJS.Signals | undefined;
  const interrupt = (signal: NodeJS.Signals): void => {
    const waits = patient && interruption === undefined;
    interruption ??= signal;
    if (waits && signal === 'SIGINT' && [0, 1, 2].some(isatty)) return;
    setTimeout(() => child.kill(signal), FORWARD_AFTER_MS).unref();
    if (!waits) setTimeout(() => child.kill('SIGKILL'), KILL_AFTER_MS).unref();
  };
  for (const signal of SIGNALS) process.on(signal, interrupt);
  try {
    const [status, signal] = await once(child, 'exit');
    return { status, signal, interruption };
  } finally {
    for (const signal of SIGNALS) process.off(signal, interrupt);
  }
}
