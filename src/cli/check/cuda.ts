// `freshet check` for a compiled program, or a command that starts some.

import { accessSync, closeSync, constants, openSync, readSync, statSync } from 'node:fs';
import { constants as system } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { printable, quote } from '../../io/errors.js';
import { type Arguments, positiveNumber, UsageError, wholeNumber } from '../arguments.js';
import type { Review } from './review.js';

export const CUDA_FLAGS = {
  schedule: 'string',
  'non-blocking': 'boolean',
  devices: 'string',
  timeout: 'string',
} as const;

const USUAL_DEVICES = 2;
const MOST_DEVICES = 16;

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** The file to run, if the name is that of an ELF program or a script, here or on the PATH. */
export function executableAt(name: string): string | undefined {
  const head = Buffer.alloc(4);
  try {
    // Reading a pipe would take the start of a trace.
    if (statSync(name).isFile()) {
      const file = openSync(name, 'r');
      readSync(file, head);
      closeSync(file);
      const runs = head.toString('latin1') === '\x7fELF' || head.toString('latin1', 0, 2) === '#!';
      return runs ? (name.includes('/') ? name : `./${name}`) : undefined;
    }
  } catch {
    // It may be on the PATH, and otherwise reading it as a trace says what is wrong.
  }
  const folders = name.includes('/') ? [] : (process.env.PATH ?? '').split(delimiter);
  return folders.map((folder) => resolve(join(folder, name))).find(isExecutable);
}

function seedOf(flag: string | undefined): number | undefined {
  const schedule = flag ?? (process.env.FRESHET_SCHEDULE || 'normal');
  const [, name, seed = '0'] = /^(normal$|adversarial)(?::(\d{1,9}))?$/.exec(schedule) ?? [];
  if (name !== undefined) return name === 'normal' ? undefined : Number(seed);
  const source = flag === undefined ? 'FRESHET_SCHEDULE' : '--schedule';
  throw new UsageError(`${source} takes normal, adversarial or adversarial:SEED, not ${quote(schedule)}.`);
}

export async function runCuda(
  name: string,
  path: string,
  args: readonly string[],
  flags: Arguments<typeof CUDA_FLAGS>['flags'],
  review: Review,
): Promise<number> {
  const seconds = positiveNumber('timeout', flags.timeout);
  const settings = {
    seed: seedOf(flags.schedule),
    nonBlocking: flags['non-blocking'] === true,
    devices: wholeNumber('devices', flags.devices, 1, MOST_DEVICES) ?? USUAL_DEVICES,
  };
  const { checkCudaProgram } = await import('../../apps/cudart/check.js');
  const command = { path, args, stdoutToStderr: review.json, timeoutMs: seconds && 1000 * seconds };
  const outcome = await checkCudaProgram(command, settings);
  const { collection, status, signal, interruption, timedOut, processes, unsupported, notes } = outcome;
  const shown = printable(name);
  const complete = !interruption && !timedOut && signal === null && unsupported.length === 0;
  const rest = {
    program: { status, signal, checked: processes > 0, processes, timedOut },
    notes,
    ...(unsupported.length > 0 && { error: unsupported.join('\n') }),
  };
  const count = await review.report(
    collection,
    complete && status === 0 ? shown : `as much of ${shown} as ran`,
    rest,
    complete,
  );
  for (const text of [...notes, ...unsupported]) console.error(`freshet: ${printable(text)}`);
  if (interruption) return 128 + system.signals[interruption];
  if (unsupported.length > 0) return 2;
  if (timedOut) console.error(`freshet: ${shown} was stopped after ${seconds} s.`);
  else if (status !== 0) console.error(`freshet: ${shown} itself failed, with ${signal ?? `status ${status}`}.`);
  else if (processes === 0) console.error(`freshet: ${shown} made no CUDA calls, so there was nothing to check.`);
  return timedOut || status !== 0 || count > 0 ? 1 : 0;
}
