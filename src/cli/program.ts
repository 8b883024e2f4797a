// What the commands that run a user's program share: its arguments, and how Node is to run it.

import { constants, type Stats } from 'node:fs';
import { access, stat } from 'node:fs/promises';
import { type Program, typeScriptFlags } from '../base/system/program.js';
import { InputError, printable, rethrowReading } from '../io/errors.js';
import type { Flags } from './arguments.js';

export const PROGRAM = /\.[cm]?[jt]s$/i;

/** After a program's path, all but the command's own options belong to the program. */
export function splitArguments(
  args: readonly string[],
  flags: Flags,
  started = false,
): { own: string[]; passed: string[] } {
  const own: string[] = [];
  const passed: string[] = [];
  const typeOf = (arg = ''): string | undefined => Object.entries(flags).find(([name]) => arg === `--${name}`)?.[1];
  let inProgram = started;
  for (const [index, arg] of args.entries()) {
    if (inProgram && arg === '--') return { own, passed: [...passed, ...args.slice(index + 1)] };
    const isOption = typeOf(arg.split('=')[0]) !== undefined || typeOf(args[index - 1]) === 'string';
    (inProgram && !isOption ? passed : own).push(arg);
    inProgram ||= !isOption && PROGRAM.test(arg);
  }
  return { own, passed };
}

/** The same, for a program that is known to be at this index. */
export function splitAfter(args: readonly string[], at: number, flags: Flags): { own: string[]; passed: string[] } {
  const { own, passed } = splitArguments(args.slice(at + 1), flags, true);
  return { own: [...args.slice(0, at + 1), ...own], passed };
}

export async function inspect(path: string): Promise<Stats> {
  await access(path, constants.R_OK).catch(rethrowReading(path));
  return stat(path).catch(rethrowReading(path));
}

/** With `json`, the program's stdout goes to stderr. */
export async function programAt(
  path: string,
  args: readonly string[],
  device: string | undefined,
  json: boolean,
): Promise<Program> {
  const name = printable(path);
  if ((await inspect(path)).isDirectory()) throw new InputError(`Cannot run ${name}: it is a folder. Name a file.`);
  const nodeFlags = /ts$/i.test(path) ? typeScriptFlags(path) : [];
  if (nodeFlags === undefined) {
    throw new InputError(
      `Node ${process.versions.node} cannot run ${name}, which is TypeScript. ` +
        'Run `npm install --save-dev tsx`, use Node 22.6 or later, or name the compiled file.',
    );
  }
  return { path, args, nodeFlags, device, stdoutToStderr: json };
}
