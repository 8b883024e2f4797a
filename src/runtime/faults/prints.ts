// Writes out what kernels print, as their commands retire, and what tensors print.

import { getOrInsert } from '../../base/containers/memoise.js';
import { isFloat } from '../../base/dtype.js';
import type { DeviceInfo, Printed } from '../../command/protocol.js';
import type { Program } from '../../kernel/ir.js';
import type { Command } from '../order/stream-state.js';
import { programOf } from './culprit.js';

const bits = new BigUint64Array(1);
const double = new Float64Array(bits.buffer);

/** The shortest text that reads back as this f32. */
function showSingle(value: number): string {
  for (let digits = 1; digits < 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(Number(value.toPrecision(9)));
}

function lineOf({ parts, dtypes }: Program['prints'][number], { values, raw }: Printed): string {
  const shown = dtypes.map((dtype, i) => {
    let value = values[i];
    if (raw) bits[0] = BigInt(value);
    if (raw) value = isFloat(dtype) ? double[0] : dtype === 'u64' ? value : BigInt.asIntN(64, BigInt(value));
    if (dtype === 'bool') return String(Number(value) !== 0);
    return isFloat(dtype) && dtype !== 'f64' ? showSingle(Number(value)) : String(value);
  });
  return parts.map((part, i) => part + (shown[i] ?? '')).join('');
}

let logsUnderWay = 0;
let stdoutFailed = false;

/**
 * A reader that closes the pipe is not a failure. Any other error on stdout is, unless the program listens for it
 * itself.
 */
function noteFailure(error: NodeJS.ErrnoException): void {
  // The console's own listener is added with `once`, which wraps it.
  const heard = process.stdout.rawListeners('error').some((one) => one !== noteFailure && !('listener' in one));
  if (!stdoutFailed && error.code !== 'EPIPE' && !heard) {
    console.error('%s', `freshet: Cannot write to stdout, so what was printed is lost: ${error.message}`);
    process.exitCode = 2;
  }
  stdoutFailed = true;
}

/**
 * `console.log` survives only the first failed write, so a reader that closes the pipe, as `head` does, would crash the
 * program. This listens for errors while its writes are in flight, and permanently once one has failed.
 */
export function log(text: string): void {
  const { stdout } = process;
  if (logsUnderWay++ === 0 && !stdoutFailed) stdout.on('error', noteFailure);
  console.log('%s', text);
  // A write's error is emitted a tick after its callback.
  stdout.write('', () =>
    setImmediate(() => {
      if (--logsUnderWay === 0 && !stdoutFailed) stdout.off('error', noteFailure);
    }),
  );
}

export class Prints {
  readonly #waiting = new Map<number, Printed[]>();

  note(lines: readonly Printed[], dropped: boolean): void {
    for (const line of lines) getOrInsert(this.#waiting, line.number, () => []).push(line);
    if (dropped) console.error('freshet: kernels printed more than the log holds at once, so some lines are missing.');
  }

  flush({ number, subject }: Command, device: DeviceInfo): void {
    const lines = this.#waiting.size > 0 ? this.#waiting.get(number) : undefined;
    if (lines === undefined) return;
    this.#waiting.delete(number);
    const texts = lines.flatMap((line) => {
      if (line.text !== undefined) return line.text;
      const printer = subject?.type === 'graph' ? subject.allSteps[line.node ?? 0].subject : subject;
      const program = programOf(printer, device, line.part);
      return program ? lineOf(program.prints[line.print], line) : [];
    });
    log(texts.join('\n'));
  }
}
