// `freshet check`: finds ordering bugs in a trace, or in a program as it runs.

import { constants } from 'node:os';
import { checkProgram } from '../../check/check-program.js';
import { assertTraceSize, checkTrace, MOST_TRACE_BYTES } from '../../check/check-trace.js';
import type { Collection } from '../../check/report/collection.js';
import { counted, formatCollection } from '../../check/report/report.js';
import { TraceError } from '../../check/trace/trace.js';
import { readBytes } from '../../io/bytes.js';
import { InputError, printable } from '../../io/errors.js';
import { parseArguments } from '../arguments.js';
import { inspect, PROGRAM, programAt, splitArguments } from '../program.js';

export const usage = `Usage: freshet check TRACE [--json]
       freshet check PROGRAM [--json] [--device NAME] [--] [arguments]

Finds races, uses of freed or unwritten memory, and other ordering bugs. It needs no GPU.
On the CPU device it also finds races between the threads of a kernel.
TRACE is a JSON file of stream operations, as docs/checking.md describes.
PROGRAM is a .js, .mjs, .cjs or .ts file that uses Freshet. It is run with the arguments.

  --json         print {"findings": [...]}; the program's own output goes to stderr
  --device NAME  the program's device: cuda, cuda:1, cpu
  --             what follows is the program's, even --json and --device`;

const FLAGS = { json: 'boolean', device: 'string' } as const;
const FINDINGS_PER_WRITE = 1000;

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
  const outcome = await checkProgram(await programAt(path, args, device, json));
  const { collection, checked, gpus, status, signal, interruption } = outcome;
  await (json
    ? printFindingsJson(collection, { program: { status, signal, checked } })
    : printFindings(collection, status === 0 && !interruption ? name : `as much of ${name} as ran`));
  if (interruption) return 128 + constants.signals[interruption];
  if (gpus.length > 0)
    console.error(`freshet: kernels ran on ${gpus.join(' and ')}. To find races inside them, add --device cpu.`);
  if (status !== 0) console.error(`freshet: ${name} itself failed, with ${signal ?? `status ${status}`}.`);
  else if (!checked) console.error(`freshet: ${name} opened no device, so there was nothing to check.`);
  return status !== 0 || collection.count > 0 ? 1 : 0;
}

export async function run(args: readonly string[]): Promise<number> {
  const { own, passed } = splitArguments(args, FLAGS);
  const { flags, operands } = parseArguments(own, FLAGS, ['The trace or program to check']);
  const [path] = operands;
  const json = flags.json === true;
  return PROGRAM.test(path) ? runProgram(path, passed, json, flags.device) : runTrace(path, json);
}
