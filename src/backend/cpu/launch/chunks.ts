// The pool's routines for launches. A chunk is a run of blocks, and its finding is its first fault.

import { Launch } from '../../../command/command.js';
import type { FailedCheck } from '../../../command/protocol.js';
import type { Triple } from '../../../kernel/abi.js';
import type { Program } from '../../../kernel/ir.js';
import type { Finding, Routine } from '../pool/board.js';
import { FRAME, NO_FAULT } from '../simd/frame.js';
import { bufferUpTo, type WasmMemory } from '../wasm/engine.js';
import { bindLaunch, type Span, scriptOf } from './script.js';

export function faultOf([site, index, bound, row, ...places]: Finding): FailedCheck {
  const [thread, block] = [0, 3].map((at): Triple => [places[at], places[at + 1], places[at + 2]]);
  return { site, index, bound, row, thread, block };
}

/** The blocks from `first` up to `end`, in chunks of `each`. */
export interface Share {
  readonly first: number;
  readonly end: number;
  readonly each: number;
}

const HEADER = 5;

/** A job's arguments: its share, two counts, each array's address and bytes, and the command's values. */
export function packLaunch({ first, end, each }: Share, spans: readonly Span[], values: readonly number[]): number[] {
  const args = [first, end, each, spans.length, values.length];
  for (const { address, bytes } of spans) args.push(address, bytes);
  for (const value of values) args.push(value);
  return args;
}

function unpackLaunch(args: ArrayLike<number>, heap: WasmMemory): Share & { spans: Span[]; values: number[] } {
  const spans: Span[] = [];
  const values: number[] = [];
  let at = HEADER;
  for (; spans.length < args[3]; at += 2) {
    spans.push({ buffer: bufferUpTo(heap, args[at] + args[at + 1]), address: args[at], bytes: args[at + 1] });
  }
  while (values.length < args[4]) values.push(args[at++]);
  return { first: args[0], end: args[1], each: args[2], spans, values };
}

export const runScript: Routine = (_kernels, args, _scratch, { heap, kernel }) => {
  const { first, end, each, spans, values } = unpackLaunch(args, heap);
  const script = scriptOf(kernel as Program);
  let finding: Finding | undefined;
  const launch = bindLaunch(
    kernel as Program,
    spans,
    values,
    (site, index, bound, thread, block, row) => {
      finding ??= [site, index, bound, row, ...thread, ...block];
    },
    () => {},
  );
  return (chunk) => {
    finding = undefined;
    script(launch, first + chunk * each, Math.min(end, first + (chunk + 1) * each));
    return finding;
  };
};

export const runVectors: Routine = ({ run }, args, scratch, { heap }) => {
  const { first, end, each, spans, values } = unpackLaunch(args, heap);
  const frame = new Int32Array(heap.buffer, scratch, FRAME.constants);
  const size = values[Launch.Block];
  return (chunk) => {
    // Scratch does not last between chunks.
    for (let i = 0; i < spans.length; i++) {
      frame[FRAME.arrays + 2 * i] = spans[i].address;
      frame[FRAME.arrays + 2 * i + 1] = spans[i].bytes;
    }
    frame.set(values, FRAME.values);
    frame[FRAME.thread] = NO_FAULT;
    run(scratch, first + chunk * each, Math.min(end, first + (chunk + 1) * each));
    const thread = frame[FRAME.thread];
    if (thread === NO_FAULT) return;
    const [index, bound, row] = [0, 1, 2].map((i) => {
      const word = frame[FRAME.details + 4 * i + frame[FRAME.lane]];
      return frame[FRAME.unsigned] & (1 << i) ? word >>> 0 : word;
    });
    return [frame[FRAME.site], index, bound, row, thread % size, 0, 0, Math.floor(thread / size), 0, 0];
  };
};
