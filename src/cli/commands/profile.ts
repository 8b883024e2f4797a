// `freshet profile`, and `--profile` on other commands: where the time goes on a program's devices.

import { mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { placeInJob } from '../../backend/group/launcher.js';
import { messageOf } from '../../base/errors.js';
import { supervise } from '../../base/system/program.js';
import { DETAILS } from '../../command/protocol.js';
import { InputError, printable, quote } from '../../io/errors.js';
import type { Profile } from '../../profile/model.js';
import { summaryData, summaryLines } from '../../profile/summary.js';
import { type Outputs, outputsFor, writeProfile } from '../../profile/write.js';
import { oneOf, parseArguments, UsageError } from '../arguments.js';
import { printJson } from '../output.js';
import { inspect, PROGRAM, programAt, splitArguments } from '../program.js';

export const usage = `Usage: freshet profile PROGRAM [options] [--] [arguments]
       freshet profile FOLDER [--out FILE] [--json]

Runs a program and times all that its devices do. Writes an HTML report, and a trace for Perfetto.
PROGRAM is a .js, .mjs, .cjs or .ts file that uses Freshet. It is run with the arguments, and its status is passed on.
FOLDER is one that FRESHET_PROFILE named while programs ran, such as the ranks of a job.

  --out FILE     the report (default: profile.html); the trace goes beside it, as profile.trace.json
  --detail WHAT  kernels (the default) times each node of a graph; graphs times them whole, and costs less
  --device NAME  the program's device: cuda, cuda:1, cpu
  --json         print the summary and the kernel table as one JSON object; the program's own output goes to stderr
  --             what follows is the program's, even these options`;

const FLAGS = { out: 'string', detail: 'string', device: 'string', json: 'boolean' } as const;

/** Reports a bad value as bad input. `open` would also refuse it, but with a stack trace, as a bug in the program. */
function checkDetailVariable(): void {
  const detail = process.env.FRESHET_PROFILE_DETAIL;
  if (detail && !DETAILS.some((one) => one === detail))
    throw new InputError(`FRESHET_PROFILE_DETAIL takes one of ${DETAILS.join(', ')}, not ${quote(detail)}.`);
}

/** Ranks that are each asked for a profile each write their own. */
function outputsOfRank(path: string): Promise<Outputs> {
  const { rank, size } = placeInJob();
  return outputsFor(path, size > 1 ? rank : undefined);
}

/** It lasts until the process exits. Only a signal that nothing handles leaves it behind. */
function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'freshet-profile-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

function report(folder: string, outputs: Outputs, title: string, notes: readonly string[]): Promise<Profile> {
  // The ceilings are measured in this process, which must not record that, or be slowed by the program's switches.
  for (const name of ['PROFILE', 'TRACE', 'CHECK', 'SYNC', 'SCHEDULE']) delete process.env[`FRESHET_${name}`];
  return writeProfile(folder, outputs, title, notes);
}

function textOf(profile: Profile, outputs: Outputs): string {
  return summaryLines(profile, outputs).map(printable).join('\n');
}

/** Profiles another command, whose output and status stay as they are. */
export async function profiled(path: string, title: string, command: () => Promise<number>): Promise<number> {
  checkDetailVariable();
  const outputs = await outputsOfRank(path);
  const folder = scratchFolder();
  const finish = async (...notes: string[]): Promise<void> => {
    const profile = await report(folder, outputs, title, notes);
    if (profile.devices.length > 0) console.error(textOf(profile, outputs));
  };
  process.env.FRESHET_PROFILE = folder;
  const status = await command().catch(async (error: unknown) => {
    // The command's own error is the one to report. A rank that has failed must exit at once, to end its job.
    // Bad input has nothing to show, and must not replace the report of an earlier run.
    if (placeInJob().size === 1 && !(error instanceof InputError))
      await finish(`The command failed: ${messageOf(error)}`).catch(() => {});
    throw error;
  });
  await finish();
  return status;
}

export async function run(args: readonly string[]): Promise<number> {
  const { own, passed } = splitArguments(args, FLAGS);
  const { flags, operands } = parseArguments(own, FLAGS, ['The program to profile']);
  const [path] = operands;
  const name = printable(path);
  const json = flags.json === true;
  const detail = oneOf('detail', flags.detail, DETAILS);
  const recorded = (await inspect(path)).isDirectory();
  if (!recorded && !PROGRAM.test(path))
    throw new UsageError(`${name} is not a program. Name a .js, .mjs, .cjs or .ts file, or a folder of recordings.`);
  if (recorded && (detail ?? flags.device) !== undefined)
    throw new UsageError(`${name} is a folder of recordings, so it is too late for --detail or --device.`);
  const outputs = await outputsOfRank(flags.out ?? 'profile.html');
  const print = (profile: Profile, rest?: object): void => {
    if (json) printJson({ ...summaryData(profile, outputs), ...rest });
    else if (profile.devices.length > 0) console.log(textOf(profile, outputs));
  };

  if (recorded) {
    const profile = await report(path, outputs, path, []);
    if (profile.devices.length === 0)
      throw new InputError(`${name} holds no recording. Run a program with FRESHET_PROFILE set to it.`);
    print(profile);
    return 0;
  }

  if (detail === undefined) checkDetailVariable();
  const program = await programAt(path, passed, flags.device, json);
  const folder = scratchFolder();
  const variables = { FRESHET_PROFILE: folder, ...(detail && { FRESHET_PROFILE_DETAIL: detail }) };
  const { status, signal, interruption } = await supervise(program, variables, { patient: true });
  const failure = status === 0 ? undefined : (signal ?? `status ${status}`);
  const notes = failure ? [`The program ended with ${failure}. This is what had run by then.`] : [];
  const profile = await report(folder, outputs, [path, ...passed].join(' '), notes);
  print(profile, { program: { status, signal } });
  if (profile.devices.length === 0) console.error(`freshet: ${name} opened no device, so there is no profile.`);
  const stop = interruption ?? signal;
  return stop ? 128 + constants.signals[stop] : (status as number);
}
