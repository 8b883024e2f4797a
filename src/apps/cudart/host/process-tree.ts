// Runs a command, passes signals on to all that it starts, and leaves none of that behind.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import type { Exit } from '../../../base/system/program.js';
import { InputError, printable } from '../../../io/errors.js';

export interface Command {
  readonly path: string;
  readonly args: readonly string[];
  /** Keeps this process's stdout for the report. */
  readonly stdoutToStderr: boolean;
  readonly timeoutMs: number | undefined;
}

export interface Ending extends Exit {
  readonly timedOut: boolean;
}

export const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'] as const;
const KILL_AFTER_MS = 2000;
const REASONS: Readonly<Record<string, string>> = {
  EACCES: 'it is not executable. Run `chmod +x` on it',
  ENOENT: 'the interpreter or the loader that it names is not on this machine',
};

function signalIfAlive(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch {
    // It has already ended.
  }
}

/** The processes whose environment has this entry, which those that left the command's group still have. */
function processesWith(entry: string): number[] {
  const carries = (pid: string): boolean => {
    try {
      return readFileSync(`/proc/${pid}/environ`).includes(`${entry}\0`);
    } catch {
      return false;
    }
  };
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name) && carries(name))
    .map(Number);
}

/**
 * `mark` is an entry of `env`, as NAME=VALUE, that no other run has. `scratch` is a folder to remove if this process is
 * killed. `abort` kills the command at once.
 */
export async function runTree(
  { path, args, stdoutToStderr, timeoutMs }: Command,
  env: NodeJS.ProcessEnv,
  mark: string,
  scratch: string,
  abort: AbortSignal,
): Promise<Ending> {
  const child = spawn(path, args, {
    stdio: ['inherit', stdoutToStderr ? 2 : 'inherit', 'inherit'],
    env,
    detached: true,
  });
  const { pid } = child;
  if (pid === undefined) {
    const [error] = await once(child, 'error');
    const reason = REASONS[error.code] ?? error.message;
    throw new InputError(`Cannot run ${printable(path)}: ${printable(reason)}.`);
  }
  // If this process is killed, the pipe closes and the shell kills the group.
  const guard = spawn('/bin/sh', ['-c', `read _; kill -9 -${pid}; rm -rf "$1"`, 'sh', scratch], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  guard.on('error', () => {});
  const killAll = (): void => {
    for (const target of [-pid, ...processesWith(mark)]) signalIfAlive(target, 'SIGKILL');
  };
  const timers: NodeJS.Timeout[] = [];
  const stop = (signal: NodeJS.Signals): void => {
    signalIfAlive(-pid, signal);
    timers.push(setTimeout(killAll, KILL_AFTER_MS));
  };
  let interruption: NodeJS.Signals | undefined;
  let timedOut = false;
  const interrupt = (signal: NodeJS.Signals): void => {
    interruption ??= signal;
    stop(signal);
  };
  const expire = (): void => {
    timedOut = true;
    stop('SIGTERM');
  };
  if (timeoutMs !== undefined) timers.push(setTimeout(expire, Math.min(timeoutMs, 2 ** 31 - 1)));
  for (const signal of SIGNALS) process.on(signal, interrupt);
  process.on('exit', killAll);
  abort.addEventListener('abort', killAll);
  try {
    const [status, signal] = await once(child, 'exit');
    return { status, signal, interruption, timedOut };
  } finally {
    killAll();
    guard.kill('SIGKILL');
    for (const timer of timers) clearTimeout(timer);
    for (const signal of SIGNALS) process.off(signal, interrupt);
    process.off('exit', killAll);
    abort.removeEventListener('abort', killAll);
  }
}
