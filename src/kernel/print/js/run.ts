// Builds the function that runs a program on the CPU device, with its children.

import type { CpuKernel, CpuLaunch } from '../../abi.js';
import type { Program } from '../../ir.js';
import { WIDE_FROM } from '../../limits.js';
import type { Monitor } from '../../monitor.js';
import { printJs } from './print.js';
import { SUPPORT } from './support.js';

/** What printed code passes on for each `t.launch`. */
type Spawn = [kernel: number, blocks: number, block: number, threads: number, args: unknown[], monitor?: Monitor];
type Printed = (launch: CpuLaunch, first: number, end: number, spawned: Spawn[]) => void;
type Runner = (launch: CpuLaunch, first: number, end: number, wide: boolean) => void;

export function buildCpuKernel(program: Program, warpSize: 32 | 64 = 32): CpuKernel {
  const arrays = program.params.flatMap((param, at) => (param.array ? [at] : []));
  const run = runner(program, warpSize);
  const isWide = ({ args, threads }: CpuLaunch): boolean =>
    threads[0] * threads[1] * threads[2] >= WIDE_FROM ||
    arrays.some((at) => (args[at] as ArrayLike<unknown>).length >= WIDE_FROM);
  return (launch, first, end) => run(launch, first, end, isWide(launch));
}

/** Each variant is printed when a launch first needs it. Children run after the blocks that launched them. */
function runner(program: Program, warpSize: number): Runner {
  const built: Printed[] = [];
  const children = (program.kernels ?? []).map((child) => ({ ...child, run: runner(child.program, warpSize) }));
  return (launch, first, end, wide) => {
    const { shuffle } = launch;
    const [monitored, shuffled] = [launch.monitor !== undefined, shuffle !== undefined];
    const variant = Number(wide) + 2 * Number(monitored) + 4 * Number(shuffled);
    const spawned: Spawn[] = [];
    built[variant] ??= new Function('support', printJs(program, { wide, warpSize, monitored, shuffled }))(SUPPORT);
    built[variant](launch, first, end, spawned);
    if (spawned.length === 0) return;
    const order = shuffle?.(spawned.length);
    for (let turn = 0; turn < spawned.length; turn++) {
      const [kernel, blocks, block, threads, args, monitor] = spawned[order?.(turn) ?? turn];
      const { run, firstSite, firstPrint } = children[kernel];
      const child: CpuLaunch = {
        args,
        blocks: [blocks, 1, 1],
        block: [block, 1, 1],
        threads: [threads, 1, 1],
        sharedBytes: 0,
        fault: (site, ...rest) => launch.fault(firstSite + site, ...rest),
        print: (print, values) => launch.print(firstPrint + print, values),
        monitor,
        shuffle,
      };
      const blockAt = shuffle?.(blocks);
      if (blockAt === undefined) run(child, 0, blocks, wide);
      else for (let i = 0; i < blocks; i++) run(child, blockAt(i), blockAt(i) + 1, wide);
    }
  };
}
