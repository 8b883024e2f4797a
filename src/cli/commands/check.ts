// `freshet check`: finds ordering bugs in a trace, or in a program as it runs.

import { constants } from 'node:os';
import { checkProgram } from '../../check/check-program.js';
import { assertTraceSize, checkTrace, MOST_TRACE_BYTES } from '../../check/check-trace.js';
import { counted } from '../../check/report/report.js';
import { TraceError } from '../../check/trace/trace.js';
import { readBytes } from '../../io/bytes.js';
import { InputError, printable } from '../../io/errors.js';
import { type Flags, parseArguments, UsageError } from '../arguments.js';
import { CUDA_FLAGS, executableAt, runCuda } from '../check/cuda.js';
import { REVIEW_FLAGS, Review } from '../check/review.js';
import { inspect, PROGRAM, programAt, splitAfter } from '../program.js';

export const usage = `Usage: freshet check [options] TRACE
       freshet check [options] PROGRAM [--] [arguments]

Finds races, uses of freed or unwritten memory, and other ordering bugs. It needs no GPU.
On the CPU device it also finds races between the threads of a kernel.
TRACE is a JSON file of stream operations, as docs/checking.md describes.
PROGRAM is run with the arguments. It is a .js, .mjs, .cjs or .ts file that uses Freshet, a CUDA
program linked with \`--cudart shared\`, or a command that starts such programs, such as ctest.

  --json                 print {"findings": [...]}; the program's own output goes to stderr
  --allow KIND           leave a kind of finding out of the count and the status; may be repeated
  --baseline FILE        leave out the findings that FILE lists
  --write-baseline FILE  accept this run's findings, by listing them in FILE
  --sarif FILE           also write the findings as SARIF
  --device NAME          a Freshet program's device: cuda, cuda:1, cpu
  --                     what follows is the program's, even --json and --device

For CUDA programs:
  --schedule NAME        normal, adversarial or adversarial:SEED, which makes a missing wait give wrong results
  --non-blocking         make every stream that the program creates non-blocking
  --devices N            how many devices it sees (2)
  --timeout SECONDS      stop it then, and report what was found`;

const FLAGS = { ...REVIEW_FLAGS, device: 'string', ...CUDA_FLAGS } as const;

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

async function runTrace(path: string, review: Review): Promise<number> {
  try {
    const { collection, opCount } = checkTrace(await load(path));
    return (await review.report(collection, counted(opCount, 'op'), { ops: opCount })) > 0 ? 1 : 0;
  } catch (error) {
    throw error instanceof TraceError
      ? new InputError(`${printable(path)}: ${error.message}`, { cause: error })
      : error;
  }
}

async function runProgram(path: string, args: string[], review: Review, device: string | undefined): Promise<number> {
  const name = printable(path);
  const outcome = await checkProgram(await programAt(path, args, device, review.json));
  const { collection, checked, gpus, status, signal, interruption } = outcome;
  const where = status === 0 && !interruption ? name : `as much of ${name} as ran`;
  const count = await review.report(
    collection,
    where,
    { program: { status, signal, checked } },
    !interruption && !signal,
  );
  if (interruption) return 128 + constants.signals[interruption];
  if (gpus.length > 0)
    console.error(`freshet: kernels ran on ${gpus.join(' and ')}. To find races inside them, add --device cpu.`);
  if (status !== 0) console.error(`freshet: ${name} itself failed, with ${signal ?? `status ${status}`}.`);
  else if (!checked) console.error(`freshet: ${name} opened no device, so there was nothing to check.`);
  return status !== 0 || count > 0 ? 1 : 0;
}

/** The place of the first argument that is neither an option nor an option's value. */
function operandIndex(args: readonly string[]): number {
  const takesValue = (arg = ''): boolean =>
    Object.entries(FLAGS).some(([name, type]) => arg === `--${name}` && type !== 'boolean');
  return args.findIndex((arg, at) => args[at - 1] === '--' || (!arg.startsWith('-') && !takesValue(args[at - 1])));
}

/** A compiled program may have a `-h` of its own. */
export function helpArguments(args: readonly string[]): readonly string[] {
  const at = operandIndex(args);
  return at >= 0 && !PROGRAM.test(args[at]) && executableAt(args[at]) ? args.slice(0, at) : args;
}

export async function run(args: readonly string[]): Promise<number> {
  const at = operandIndex(args);
  const isScript = PROGRAM.test(args[at] ?? '');
  const executable = at < 0 || isScript ? undefined : executableAt(args[at]);
  const runs = isScript || executable !== undefined;
  if (at >= 0 && /\.(?:cu|cpp|cc|so(?:\.\d+)*)$/.test(args[at])) {
    throw new InputError(
      `${printable(args[at])} is not a program. Build one with \`nvcc --cudart shared -g -lineinfo\`, and check that.`,
    );
  }
  // A program that is absent would otherwise be taken for a trace with too many arguments.
  if (!runs && at >= 0 && !args[at].includes('.json')) await inspect(args[at]);
  // After a program's path, few options are still this command's, and after `-- PROGRAM` none is.
  const later: Flags =
    args[at - 1] === '--' ? {} : isScript ? { json: 'boolean', device: 'string' } : { json: 'boolean' };
  const { own, passed } = runs ? splitAfter(args, at, later) : { own: args, passed: [] };
  const { flags, operands } = parseArguments(own, FLAGS, ['The trace or program to check']);
  const [path] = operands;
  const misplaced = Object.keys(flags).find((name) =>
    executable ? name === 'device' && flags.device !== 'cpu' : name in CUDA_FLAGS,
  );
  if (misplaced) throw new UsageError(`--${misplaced} is ${executable ? 'not' : 'only'} for CUDA programs.`);
  const review = await Review.open(flags, path);
  if (executable) return runCuda(path, executable, passed, flags, review);
  return isScript ? runProgram(path, passed, review, flags.device) : runTrace(path, review);
}
