// Readies a launch of a kernel as JavaScript, on whichever thread will run it.

import { memoiseWeakly } from '../../../base/containers/memoise.js';
import { DTYPES, widened } from '../../../base/dtype.js';
import { fromBits } from '../../../base/elements.js';
import { Launch } from '../../../command/command.js';
import { tripleAt } from '../../../command/launch.js';
import type { CpuLaunch } from '../../../kernel/abi.js';
import type { Program } from '../../../kernel/ir.js';
import { buildCpuKernel } from '../../../kernel/print/js/run.js';
import { cpuWarpSize } from '../info.js';

export interface Span {
  readonly buffer: SharedArrayBuffer;
  readonly address: number;
  readonly bytes: number;
}

export const scriptOf = memoiseWeakly((program: Program) => buildCpuKernel(program, cpuWarpSize()));

/** `spans` and `values` are the command's. */
export function bindLaunch(
  { params }: Program,
  spans: readonly Span[],
  values: readonly number[],
  fault: CpuLaunch['fault'],
  print: CpuLaunch['print'],
): CpuLaunch {
  let array = 0;
  let word: number = Launch.Scalars;
  const args = params.map((param) => {
    if (!param.array) return fromBits(widened(param.dtype), values[word++], values[word++]);
    const { storage, bytes: width } = DTYPES[param.dtype];
    const { buffer, address, bytes } = spans[array++];
    return new storage(buffer, address, bytes / width);
  });
  return {
    args,
    blocks: tripleAt(values, Launch.Blocks),
    block: tripleAt(values, Launch.Block),
    threads: tripleAt(values, Launch.Threads),
    sharedBytes: values[Launch.SharedBytes],
    fault,
    print,
  };
}
