// Prints a program as JavaScript for the CPU device.

import { DTYPES, type DType } from '../../../base/dtype.js';
import { isDynamic, type Program, type Statement, type Type } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { ORIGIN_SHIFT } from '../../monitor.js';
import { eachExpression, holdersOf } from '../../walk.js';
import { Lines } from '../lines.js';
import { wordsOf } from '../tables.js';
import { JsExpressions, type Layout, wrap, zero } from './expressions.js';
import { type Step, splitIntoPhases } from './phases.js';
import { JsStatements } from './statements.js';
import { SUPPORT } from './support.js';

const AXES = ['x', 'y', 'z'] as const;

export interface JsVariant {
  /** Indices are doubles, not 32-bit integers. */
  readonly wide: boolean;
  readonly warpSize: number;
  /** It uses the launch's `monitor`, and its `shuffle`. */
  readonly monitored?: boolean;
  readonly shuffled?: boolean;
}

/** The body of a function that takes `support` and returns the kernel. None of the user's text is in it. */
export function printJs(program: Program, variant: JsVariant): string {
  const { wide, warpSize, monitored = false } = variant;
  const { steps, layout } = splitIntoPhases(program);
  const js = new JsExpressions(program, wide, layout, monitored);
  const body = new Lines(2);
  const masked = steps.some(({ kind }) => kind !== 'phase');
  const used = new Set<number>();
  if (monitored) eachExpression(program.body, (it) => it.kind === 'variable' && used.add(it.id));
  printSteps(steps, { ...variant, program, layout, js, lines: body, masked, used });

  const lines = new Lines();
  lines.add("'use strict';");
  lines.add(`const { ${Object.keys(SUPPORT).join(', ')} } = support;`);
  for (const [id, array] of program.arrays.entries()) {
    if (array.space !== 'constant') continue;
    lines.add(`const a${id} = new ${DTYPES[array.dtype].storage.name}(new Uint32Array([${wordsOf(array)}]).buffer);`);
  }
  const monitoredShared = program.arrays.flatMap(({ space }, id) => (monitored && space === 'shared' ? id : []));
  const declare = (): void => {
    for (const [id, array] of program.arrays.entries()) {
      if (!isDynamic(array)) continue;
      const { storage, bytes } = DTYPES[array.dtype];
      lines.add(`const n${id} = launch.sharedBytes / ${bytes} | 0, a${id} = new ${storage.name}(n${id});`);
      lines.add(`const bytes${id} = new Uint8Array(a${id}.buffer);`);
    }
    for (const [id, { type }] of program.variables.entries()) {
      if (!layout.variables.has(id) && !program.tiling) lines.add(`let v${id} = ${zero(type)};`);
    }
    for (const id of layout.scattered) {
      lines.add(
        `let ${Array.from({ length: Number(js.length(id)) }, (_, i) => `${js.slot(id, `${i}`)} = 0`).join(', ')};`,
      );
    }
    for (let id = 0; id < js.subscripts && !program.tiling; id++) lines.add(`let k${id} = 0;`);
    for (const id of monitoredShared)
      lines.add(`const m${id} = monitor.shared(${js.length(id)}, ${program.cooperative ? 'undefined' : id});`);
  };
  const runBlock = (): void => {
    if (monitored && !program.cooperative) lines.add('monitor.enter(block);');
    for (const id of monitoredShared) lines.add(`m${id}.clear();`);
    printBlock(program, wide, masked, lines);
    lines.add(String(body).trimStart());
  };
  // Blocks that wait for each other each need their own storage. Other blocks run one at a time, and reuse one set.
  if (!program.cooperative) printStorage(program, layout, wide, String(LIMITS.blockThreads), lines);
  lines.nest(
    'return function run(launch, first, end, spawned)',
    () => {
      printLaunch(program, wide, warpSize, lines);
      if (monitored) printMonitors(program, lines);
      if (program.cooperative) {
        lines.nest('function* start(block)', () => {
          printStorage(program, layout, wide, 'count', lines);
          declare();
          runBlock();
        });
        lines.add('inLockstep(start, first, end, launch);');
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
    if (array.space === 'global' || array.space === 'constant' || array.dynamic || layout.scattered.has(id)) continue;
    allocate(
      `a${id}`,
      array.indices ? (wide ? 'f64' : 'i32') : array.dtype,
      `${array.length}${layout.arrays.has(id) ? ` * ${threads}` : ''}`,
    );
    if (array.space === 'shared') lines.add(`const bytes${id} = new Uint8Array(a${id}.buffer);`);
  }
}

/** Tells V8 that a narrow index is a 32-bit integer. */
function asIndex(value: string, wide: boolean): string {
  return wide ? value : `(${value}) | 0`;
}

function printLaunch(program: Program, wide: boolean, warpSize: number, lines: Lines): void {
  for (const [id, { dtype, array }] of program.params.entries()) {
    if (array) continue;
    lines.add(`const p${id} = ${wrap(dtype, `launch.args[${id}]`)};`);
    // Sizes and strides come as i64, and a bigint is slow to convert.
    if (dtype === 'i64') lines.add(`const index${id} = Number(BigInt.asIntN(${wide ? 64 : 32}, p${id}));`);
  }
  for (const [id, array] of program.arrays.entries()) {
    if (array.space !== 'global') continue;
    const length = array.lengthParameter === undefined ? `a${id}.length` : `p${array.lengthParameter}`;
    lines.add(`const a${id} = launch.args[${array.parameter}], n${id} = ${asIndex(length, wide)};`);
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

function printMonitors({ arrays }: Program, lines: Lines): void {
  lines.add(`const { monitor } = launch, firstActor = monitor.firstOrigin << ${ORIGIN_SHIFT};`);
  for (const [id, array] of arrays.entries()) {
    if (array.space === 'global') lines.add(`const m${id} = monitor.args[${array.parameter}];`);
  }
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
  // Shared memory starts as garbage on a GPU, so code that expects zeros should fail here too.
  for (const [id, { space }] of program.arrays.entries()) if (space === 'shared') lines.add(`bytes${id}.fill(255);`);
  if (masked) lines.add('let awake = count; waiting.fill(0, 0, count);');
}

interface Printer extends JsVariant {
  readonly program: Program;
  readonly layout: Layout;
  readonly js: JsExpressions;
  readonly lines: Lines;
  /** It has barriers or a warp's operations, so threads may be asleep. */
  readonly masked: boolean;
  /** The variables that a monitored kernel reads. */
  readonly used: ReadonlySet<number>;
}

function printSteps(steps: readonly Step[], printer: Printer): void {
  const { program, js, lines, warpSize, monitored } = printer;
  const tell = (call: string): void => {
    if (monitored) lines.add(`if (awake > 0) monitor.${call};`);
  };
  for (const step of steps) {
    switch (step.kind) {
      case 'wake':
        lines.add(`if (awake < count) awake += wake(waiting, count, ${step.label});`);
        break;
      case 'repeat':
        lines.nest('while (awake > 0)', () => {
          tell('turn(awake)');
          printSteps(step.steps, printer);
        });
        break;
      case 'yield':
        lines.add('if (awake > 0) yield;');
        break;
      case 'barrier':
        tell('barrier()');
        break;
      case 'warpBarrier':
        tell('warpBarrier(waiting)');
        break;
      case 'converge':
        if (monitored)
          lines.add(`if (awake > 0) monitor.converge(${step.origin}, awake < count ? waiting : undefined);`);
        break;
      case 'collective': {
        const { source, target, scope, scan, operator } = step;
        const combine = js.arithmetic(operator, program.variables[target].type as Exclude<Type, 'bool'>, ['a', 'b']);
        const how = `${warpSize}, ${scope === 'block'}, ${scan}, (a, b) => ${combine}`;
        lines.add(`if (awake > 0) collect(v${source}, v${target}, count, ${how});`);
        break;
      }
      case 'phase':
        (program.tiling ? printPhaseApart : printPhase)(step.body, printer);
    }
  }
}

/** A kernel with block tiles is too long for V8 to optimise as one function, so each of its phases is one. */
function printPhaseApart(body: readonly Statement[], printer: Printer): void {
  if (body.length === 0) return;
  const { program, layout, js, lines } = printer;
  const first = js.subscripts;
  const loop = new Lines(1);
  printPhase(body, { ...printer, lines: loop });
  const { reads, writes } = holdersOf({ kind: 'block', label: 0, body: [...body] }, program.arrays);
  const own = [...new Set([...reads, ...writes])].filter((id) => id >= 0 && !layout.variables.has(id));
  lines.nest(
    '(() =>',
    () => {
      for (const id of own) lines.add(`let v${id} = ${zero(program.variables[id].type)};`);
      for (let id = first; id < js.subscripts; id++) lines.add(`let k${id} = 0;`);
      lines.add(String(loop).trimStart());
    },
    ')();',
  );
}

/** A loop over the block's threads. */
function printPhase(body: readonly Statement[], printer: Printer): void {
  const { program, js, lines, wide, warpSize, masked, monitored, shuffled, used } = printer;
  const printThread = (): void => {
    if (masked) lines.add('if (waiting[thread] !== 0) continue;');
    lines.add(
      `const ${AXES.map((axis) => `global_${axis} = ${asIndex(`start_${axis} + local_${axis}`, wide)}`).join(', ')};`,
    );
    lines.add(`const lane_x = thread & ${warpSize - 1}, warp_x = thread >> ${Math.log2(warpSize)};`);
    if (monitored) lines.add('const me = firstActor + thread | 0;');
    new JsStatements(program, js, lines, warpSize, used).print(body);
  };
  const guard = masked ? 'if (awake > 0) ' : '';
  if (shuffled) {
    lines.nest(`${guard}threads: for (let turn = 0, threadAt = launch.shuffle(count); turn < count; turn++)`, () => {
      lines.add('const thread = threadAt(turn), row = thread / blockSize_x | 0;');
      lines.add('const local_x = thread % blockSize_x, local_y = row % blockSize_y, local_z = row / blockSize_y | 0;');
      lines.add('if (local_x >= size_x || local_y >= size_y || local_z >= size_z) continue;');
      printThread();
    });
    return;
  }
  const rows = 'for (let local_z = 0; local_z < size_z; local_z++) for (let local_y = 0; local_y < size_y; local_y++)';
  lines.nest(guard + rows, () => {
    lines.add('const row = (local_z * blockSize_y + local_y) * blockSize_x | 0;');
    lines.nest('threads: for (let local_x = 0; local_x < size_x; local_x++)', () => {
      lines.add('const thread = row + local_x | 0;');
      printThread();
    });
  });
}
