// `freshet check`: finds ordering bugs in a trace, or in a program as it runs.

import { constants as fileModes, type Stats } from 'node:fs';
import { access, stat } from 'node:fs/promises';
import { constants } from 'node:os';
import { checkProgram, typeScriptFlags } from '../check/check-program.js';
import { assertTraceSize, checkTrace, MOST_TRACE_BYTES } from '../check/check-trace.js';
import type { Collection } from '../check/collection.js';
import { counted, formatCollection } from '../check/report.js';
import { TraceError } from '../check/trace.js';
import { readBytes } from '../io/bytes.js';
import { fileError, InputError, printable } from '../io/errors.js';
import { parseArguments } from './arguments.js';

export const usage = `Usage: freshet check TRACE [--json]
       freshet check PROGRAM [--json] [--device NAME] [--] [arguments]

Finds races, uses of freed or unwritten memory, and other ordering bugs. It needs no GPU.
TRACE is a JSON file of stream operations, as docs/checking.md describes.
PROGRAM is a .js, .mjs, .cjs or .ts file that uses Freshet. It is run with the arguments.

  --json         print {"findings": [...]}; the program's own output goes to stderr
  --device NAME  the program's device: cuda, cuda:1, cpu
  --             what follows is the program's, even --json and --device`;

const FLAGS = { json: 'boolean', device: 'string' } as const;
const PROGRAM = /\.[cm]?[jt]s$/i;
const FINDINGS_PER_WRITE = 1000;

/** After a program's path, all but this command's own options belong to the program. */
function splitArguments(args: readonly string[]): { own: string[]; passed: string[] } {
  const own: string[] = [];
  const passed: string[] = [];
  let inProgram = false;
  for (const [index, arg] of args.entries()) {
    if (inProgram && arg === '--') return { own, passed: [...passed, ...args.slice(index + 1)] };
    const isOption = /^--(json|device)(=|$)/.test(arg) || args[index - 1] === '--device';
    (inProgram && !isOption ? passed : own).push(arg);
    inProgram ||= !isOption && PROGRAM.test(arg);
  }
  return { own, passed };
}

async function inspect(path: string): Promise<Stats> {
  try {
    await access(path, fileModes.R_OK);
    return await stat(path);
  } catch (error) {
    throw fileError('read', path, error);
  }
}

/** Waits for each piece to be taken, so that a long report is never all in memory. */
function print(text: string): Promise<unknown> {
  return new Promise((resolve) => process.stdout.write(text, resolve));
}

async function printFindingsJson({ findings, count }: Collection, rest: object): Promise<void> {
  await print('{"findings": [');
  for (let start = 0; start < findings.length; start += FINDINGS_PER_WRITE) {
    const lines = findings.slice(start, start + FINDINGS_PER_WRITE).map((item) => printable(JSON.stringify(item)));
    await print(`${start > 0 ? ',' : ''}\n${lines.join(',\n')}`);
  }
  await print(`${findings.length > 0 ? '\n' : ''}], ${JSON.stringify({ count, ...rest }).slice(1)}\n`);
}

function printFindings(collection: Collection, where: string): Promise<unknown> {
  const total = collection.count === 0 ? 'No findings' : counted(collection.count, 'finding');
  return print(`${[...formatCollection(collection), `${total} in ${where}.`].join('\n\n')}\n`);
}

/** A pipe or a gzipped file holds more than its size says, so the buffer may have to grow. */
async function load(path: string): Promise<Buffer> {
  const { size } = await inspect(path);
  assertTraceSize(size);
  let bytes = Buffer.allocUnsafe(size);
  let length = 0;
  for await (const chunk of readBytes(path)) {
    const needed = length + chunk.length;
    assertTraceSize(needed);
    if (needed > bytes.length) {
      const larger = Buffer.allocUnsafe(Math.min(2 * needed, MOST_TRACE_BYTES));
      bytes.copy(larger, 0, 0, length);
      bytes = larger;
    }
    length += chunk.copy(bytes, length);
  }
  return bytes.subarray(0, length);
}

async function runTrace(path: string, json: boolean): Promise<number> {
  try {
    const { collection, opCount } = checkTrace(await load(path));
    await (json ? printFindingsJson(collection, { ops: opCount }) : printFindings(collection, counted(opCount, 'op')));
    return collection.count > 0 ? 1 : 0;
  } catch (error) {
    throw error instanceof TraceError
      ? new InputError(`${printable(path)}: ${error.message}`, { cause: error })
      : error;
  }
}

async function runProgram(path: string, args: string[], json: boolean, device: string | undefined): Promise<number> {
  const name = printable(path);
  if ((await inspect(path)).isDirectory()) throw new InputError(`Cannot run ${name}: it is a folder. Name a file.`);
  const nodeFlags = /ts$/i.test(path) ? typeScriptFlags(path) : [];
  if (nodeFlags === undefined) {
    throw new InputError(
      `Node ${process.versions.node} cannot run ${name}, which is TypeScript. ` +
        'Run `npm install --save-dev tsx`, use Node 22.6 or later, or check the compiled file.',
    );
  }
  const outcome = await checkProgram({ path, args, nodeFlags, device, stdoutToStderr: json });
  const { collection, checked, status, signal, interruption } = outcome;
  await (json
    ? printFindingsJson(collection, { program: { status, signal, checked } })
    : printFindings(collection, status === 0 && !interruption ? name : `as much of ${name} as ran`));
  if (interruption) return 128 + constants.signals[interruption];
  if (status !== 0) console.error(`freshet: ${name} itself failed, with ${signal ?? `status ${status}`}.`);
  else if (!checked) console.error(`freshet: ${name} opened no device, so there was nothing to check.`);
  return status !== 0 || collection.count > 0 ? 1 : 0;
}

export async function run(args: readonly string[]): Promise<number> {
  const { own, passed } = splitArguments(args);
  const { flags, operands } = parseArguments(own, FLAGS, ['The trace or program to check']);
  const [path] = operands;
  const json = flags.json === true;
  return PROGRAM.test(path) ? runProgram(path, passed, json, flags.device) : runTrace(path, json);
}
