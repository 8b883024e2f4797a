// Prints a program as JavaScript for the CPU device, and builds the function that runs it.

import { DTYPES, type DType } from '../base/dtype.js';
import type { CpuKernel, CpuLaunch } from './abi.js';
import { isDynamic, type Program, type Type } from './ir.js';
import { JsExpressions, type Layout, wrap, zero } from './js/expressions.js';
import { type Step, splitIntoPhases } from './js/phases.js';
import { JsStatements } from './js/statements.js';
import { SUPPORT } from './js/support.js';
import { LIMITS, WIDE_FROM } from './limits.js';
import { Lines } from './lines.js';

const AXES = ['x', 'y', 'z'] as const;

/** What printed code passes on for each `t.launch`. */
type Spawn = [kernel: number, blocks: number, block: number, threads: number, args: unknown[]];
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

/** Each width of index is printed when a launch first needs it. Children run after the blocks that launched them. */
function runner(program: Program, warpSize: number): Runner {
  const built: Printed[] = [];
  const children = (program.kernels ?? []).map((child) => ({ ...child, run: runner(child.program, warpSize) }));
  return (launch, first, end, wide) => {
    const spawned: Spawn[] = [];
    built[Number(wide)] ??= new Function('support', printJs(program, wide, warpSize))(SUPPORT);
    built[Number(wide)](launch, first, end, spawned);
    for (const [kernel, blocks, block, threads, args] of spawned) {
      const { run, firstSite, firstPrint } = children[kernel];
      const child: CpuLaunch = {
        args,
        blocks: [blocks, 1, 1],
        block: [block, 1, 1],
        threads: [threads, 1, 1],
        sharedBytes: 0,
        fault: (site, ...rest) => launch.fault(firstSite + site, ...rest),
        print: (print, values) => launch.print(firstPrint + print, values),
      };
      run(child, 0, blocks, wide);
    }
  };
}

/** The body of a function that takes `support` and returns the kernel. None of the user's text is in it. */
export function printJs(program: Program, wide: boolean, warpSize: number): string {
  const { steps, layout } = splitIntoPhases(program);
  const js = new JsExpressions(program, wide, layout);
  const body = new Lines(2);
  printSteps(steps, { program, js, lines: body, wide, warpSize, masked: steps.length > 1 });

  const lines = new Lines();
  lines.add("'use strict';");
  lines.add(`const { ${Object.keys(SUPPORT).join(', ')} } = support;`);
  const declare = (): void => {
    for (const [id, array] of program.arrays.entries()) {
      if (!isDynamic(array)) continue;
      const { storage, bytes } = DTYPES[array.dtype];
      lines.add(`const n${id} = launch.sharedBytes / ${bytes} | 0, a${id} = new ${storage.name}(n${id});`);
      lines.add(`const bytes${id} = new Uint8Array(a${id}.buffer);`);
    }
    for (const [id, { type }] of program.variables.entries()) {
      if (!layout.variables.has(id)) lines.add(`let v${id} = ${zero(type)};`);
    }
    for (const id of layout.scattered) {
      lines.add(
        `let ${Array.from({ length: Number(js.length(id)) }, (_, i) => `${js.slot(id, `${i}`)} = 0`).join(', ')};`,
      );
    }
    for (let id = 0; id < js.subscripts; id++) lines.add(`let k${id} = 0;`);
  };
  const runBlock = (): void => {
    printBlock(program, wide, steps.length > 1, lines);
    lines.add(String(body).trimStart());
  };
  // Blocks that wait for each other need storage of their own. Others take turns with one set.
  if (!program.cooperative) printStorage(program, layout, wide, String(LIMITS.blockThreads), lines);
  lines.nest(
    'return function run(launch, first, end, spawned)',
    () => {
      printLaunch(program, wide, warpSize, lines);
      if (program.cooperative) {
        lines.nest('function* start(block)', () => {
          printStorage(program, layout, wide, 'count', lines);
          declare();
          runBlock();
        });
        lines.add('inLockstep(start, first, end);');
      } else {
        declare();
        lines.nest('for (let block = first; block < end; block++)', runBlock);
      }
    },
    ';',
  );
  return `${lines}\n`;
}

function printStorage(program: Program, layout: Layout, wide: boolean, threads: string, lines: Lines): void {
  const allocate = (name: string, dtype: DType, length: string): void =>
    lines.add(`const ${name} = new ${DTYPES[dtype].storage.name}(${length});`);
  if (program.needsBlocks) allocate('waiting', 'i32', threads);
  for (const id of layout.variables) {
    const { type } = program.variables[id];
    allocate(`v${id}`, type === 'index' ? (wide ? 'f64' : 'i32') : type, threads);
  }
  for (const [id, array] of program.arrays.entries()) {
    if (array.space === 'global' || array.dynamic || layout.scattered.has(id)) continue;
    allocate(`a${id}`, array.dtype, `${array.length}${layout.arrays.has(id) ? ` * ${threads}` : ''}`);
    if (array.space === 'shared') lines.add(`const bytes${id} = new Uint8Array(a${id}.buffer);`);
  }
}

/** Tells V8 that a narrow index is a 32-bit integer. */
function asIndex(value: string, wide: boolean): string {
  return wide ? value : `(${value}) | 0`;
}

function printLaunch(program: Program, wide: boolean, warpSize: number, lines: Lines): void {
  for (const [id, { dtype, array }] of program.params.entries()) {
    if (!array) lines.add(`const p${id} = ${wrap(dtype, `launch.args[${id}]`)};`);
  }
  for (const [id, array] of program.arrays.entries()) {
    if (array.space !== 'global') continue;
    lines.add(`const a${id} = launch.args[${array.parameter}], n${id} = ${asIndex(`a${id}.length`, wide)};`);
  }
  for (const [name, field] of [
    ['blockSize', 'block'],
    ['blocks', 'blocks'],
    ['threads', 'threads'],
  ]) {
    lines.add(
      `const ${AXES.map((axis, at) => `${name}_${axis} = ${asIndex(`launch.${field}[${at}]`, wide)}`).join(', ')};`,
    );
  }
  lines.add(`const count = blockSize_x * blockSize_y * blockSize_z | 0, warpSize_x = ${warpSize};`);
}

function printBlock(program: Program, wide: boolean, masked: boolean, lines: Lines): void {
  const places = [
    'block % blocks_x',
    'Math.floor(block / blocks_x) % blocks_y',
    'Math.floor(block / (blocks_x * blocks_y))',
  ];
  for (const [at, axis] of AXES.entries()) {
    lines.add(
      `const block_${axis} = ${asIndex(places[at], wide)}, start_${axis} = ${asIndex(`block_${axis} * blockSize_${axis}`, wide)};`,
    );
    lines.add(`const size_${axis} = Math.max(0, Math.min(blockSize_${axis}, threads_${axis} - start_${axis})) | 0;`);
  }
  // A GPU leaves shared memory as it was, so code that counts on zeros should fail here too.
  for (const [id, { space }] of program.arrays.entries()) if (space === 'shared') lines.add(`bytes${id}.fill(255);`);
  if (masked) lines.add('let awake = count; waiting.fill(0, 0, count);');
}

interface Printer {
  readonly program: Program;
  readonly js: JsExpressions;
  readonly lines: Lines;
  readonly wide: boolean;
  readonly warpSize: number;
  /** There are several phases, so threads may be asleep. */
  readonly masked: boolean;
}

function printSteps(steps: readonly Step[], printer: Printer): void {
  const { program, js, lines, wide, warpSize, masked } = printer;
  for (const step of steps) {
    if (step.kind === 'wake') lines.add(`if (awake < count) awake += wake(waiting, count, ${step.label});`);
    else if (step.kind === 'repeat') lines.nest('while (awake > 0)', () => printSteps(step.steps, printer));
    else if (step.kind === 'yield') lines.add('if (awake > 0) yield;');
    else if (step.kind === 'collective') {
      const { source, target, scope, scan, operator } = step;
      const combine = js.arithmetic(operator, program.variables[target].type as Exclude<Type, 'bool'>, ['a', 'b']);
      const how = `${warpSize}, ${scope === 'block'}, ${scan}, (a, b) => ${combine}`;
      lines.add(`if (awake > 0) collect(v${source}, v${target}, count, ${how});`);
    } else if (step.body.length > 0) {
      const rows = `${masked ? 'if (awake > 0) ' : ''}for (let local_z = 0; local_z < size_z; local_z++) for (let local_y = 0; local_y < size_y; local_y++)`;
      lines.nest(rows, () => {
        lines.add('const row = (local_z * blockSize_y + local_y) * blockSize_x | 0;');
        lines.nest('threads: for (let local_x = 0; local_x < size_x; local_x++)', () => {
          lines.add('const thread = row + local_x | 0;');
          if (masked) lines.add('if (waiting[thread] !== 0) continue;');
          lines.add(
            `const ${AXES.map((axis) => `global_${axis} = ${asIndex(`start_${axis} + local_${axis}`, wide)}`).join(', ')};`,
          );
          lines.add(`const lane_x = thread & ${warpSize - 1}, warp_x = thread >> ${Math.log2(warpSize)};`);
          new JsStatements(program, js, lines, warpSize).print(step.body);
        });
      });
    }
  }
}
