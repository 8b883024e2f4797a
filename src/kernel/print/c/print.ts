// Prints a program as GPU C that needs no headers, with the entry point that abi.ts describes.

import { DTYPES } from '../../../base/dtype.js';
import { FAULT_PRELUDE, PRINT_PRELUDE, type Variant } from '../../abi.js';
import { type Child, computeType, isReal, PROVED, type Program, type Statement, type Type } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { eachAccess, eachStatement, someStatement } from '../../walk.js';
import { Lines } from '../lines.js';
import { wordsOf } from '../tables.js';
import { type CudaTarget, cudaDialect } from './cuda.js';
import type { Dialect } from './dialect.js';
import { CExpressions } from './expressions.js';
import { type HipTarget, hipDialect } from './hip.js';
import { CStatements } from './statements.js';
import { supportFor } from './support.js';
import { planTiles, type TilePlan } from './tiles/plan.js';
import { assignRoles, declareTiles } from './tiles/roles.js';

const SHARED = '__shared__ __attribute__((aligned(16))) ';

export function printCuda(program: Program, variant: Variant, target: CudaTarget): string {
  return printC(program, variant, cudaDialect(target));
}

export function printHip(program: Program, variant: Variant, target: HipTarget): string {
  if (program.children) throw new Error('it launches kernels, which HIP cannot do. Launch its children from the host');
  return printC(program, { ...variant, overlapped: false, ahead: false }, hipDialect(target));
}

function printC(program: Program, variant: Variant, dialect: Dialect): string {
  const plan = program.tiling && planTiles(program, dialect.cores, dialect.sharedBytes);
  const code = printKernel({ program, firstSite: 0, firstPrint: 0 }, program.entry, variant, dialect, plan);
  const text = [
    program.sites.length + program.prints.length > 0 ? FAULT_PRELUDE : 'struct FreshetLog;',
    ...(program.prints.length > 0 ? [PRINT_PRELUDE] : []),
    ...supportFor(code, dialect),
    code,
  ].join('\n');
  if (!plan?.specialised) return text;
  // The loaders take no part in barriers. Registers can move between warps only in a kernel that has no calls.
  const barrier = `asm volatile("bar.sync 1, ${program.block};" ::: "memory")`;
  return text.replaceAll('__syncthreads()', barrier).replaceAll('__noinline__', '__forceinline__');
}

/**
 * Prints a kernel after its descendants. Its first site and first print are numbered from those of the module's entry
 * point.
 */
function printKernel(
  { program, firstSite, firstPrint }: Omit<Child, 'firstOrigin'>,
  entry: string,
  variant: Variant,
  dialect: Dialect,
  plan?: TilePlan,
): string {
  const { kernels = [] } = program;
  const entries = kernels.map((_, at) => `${entry}_child${at}`);
  const children = kernels.map((child, at) => {
    const placed = { ...child, firstSite: firstSite + child.firstSite, firstPrint: firstPrint + child.firstPrint };
    // One array may be passed twice, and siblings run at once.
    return printKernel(placed, entries[at], { ...variant, distinct: false, wholeWarps: false }, dialect);
  });
  const c = new CExpressions(program, variant.wide);
  const tiled = plan && { program, plan, c };
  const [head, state, tail] = [new Lines(1), new Lines(1), new Lines(1)];
  if (program.sites.length > 0) printFaultReport(program, firstSite, c, state, tail);
  const body = tiled ? assignRoles(tiled, [String(tail)], variant.ahead === true) : program.body;
  const statements = new CStatements({ ...program, body }, variant, c, dialect, { firstPrint, entries });
  statements.printKernel();

  const grid = variant.wide && dialect.foldsGrids ? unfoldGrid(head) : GRID;
  if (!program.needsBlocks) head.add(`if (${outsideLaunch(program, variant, grid)}) return;`);
  for (const name of c.geometry) {
    head.add(
      `const ${name === 'lanes' || name === 'warps' ? 'int' : c.type('index')} ${name} = ${coordinate(name, program, variant, dialect, grid)};`,
    );
  }
  const packed = new Set<number>();
  eachStatement(program.body, (it) => {
    if (it.kind === 'tiled' && it.operation === 'pack') packed.add(it.to);
    const left = it.kind === 'tiled' && it.operation === 'product' ? it.a.array : undefined;
    if (left !== undefined && DTYPES[program.arrays[left].dtype].mma) packed.add(left);
  });
  for (const [id, array] of program.arrays.entries()) {
    if (array.space === 'global' || 'tile' in array) continue;
    const type = array.space === 'local' && array.indices ? c.type('index') : DTYPES[array.dtype].c;
    if (packed.has(id)) {
      head.add(`unsigned ${c.array(id)}_words[${array.length / 2}];`);
      head.add(`${type}* const ${c.array(id)} = (${type}*)${c.array(id)}_words;`);
    } else if (array.space === 'constant') {
      head.add(`static const unsigned __attribute__((aligned(8))) table${id}[] = {${wordsOf(array)}};`);
      head.add(`const ${type}* const ${c.array(id)} = (const ${type}*)table${id};`);
    } else if (array.dynamic) {
      head.add(`extern ${SHARED}unsigned char shared_bytes[];`);
      head.add(`${type}* const ${c.array(id)} = (${type}*)shared_bytes;`);
      head.add(`const int shared_length = fr_shared_bytes() / sizeof(${type});`);
    } else head.add(`${array.space === 'shared' ? SHARED : ''}${type} ${c.array(id)}[${array.length}];`);
  }
  if (c.geometry.has('warps')) head.add(`__shared__ unsigned long long scratch[${LIMITS.collectiveBytes / 8}];`);
  if (program.cooperative) head.add('bool gave_up = false;');
  for (const line of tiled ? declareTiles(tiled) : []) head.add(line);
  for (const [id, { type }] of program.variables.entries()) head.add(`${c.type(type)} ${c.variable(id)};`);

  const threads = plan?.threads ?? program.block ?? program.maxThreads;
  const limits = [threads, dialect.boundsBlocks && (plan?.blocksPerProcessor ?? program.minBlocks)].filter(Boolean);
  const bounds = limits.length > 0 ? `__launch_bounds__(${limits.join(', ')}) ` : '';
  const signature = `extern "C" __global__ void ${bounds}${entry}(\n    ${[...parameters(program, variant, c), ...mapParameters(plan)].join(',\n    ')})`;
  return [...children, `${signature} {`, head, state, statements.lines, tail, '}\n']
    .map(String)
    .filter(Boolean)
    .join('\n');
}

function parameters(program: Program, variant: Variant, c: CExpressions): string[] {
  const signals = (it: Statement): boolean =>
    it.kind === 'fence' || (it.kind === 'atomic' && (it.operator === 'load' || it.operator === 'store'));
  const communicates = program.cooperative || program.children || someStatement(program.body, signals);
  const own = program.params.map(({ dtype, array, writes }, id) => {
    if (!array)
      return `${isReal(computeType(dtype)) ? c.type(computeType(dtype)) : DTYPES[dtype].c} ${c.parameter(id)}`;
    // With `__restrict__`, the compiler may keep loaded values in registers across a barrier, and miss other threads'
    // writes. It may also move such loads ahead of the wait for the previous kernel.
    const restricted = variant.distinct && !variant.overlapped && !communicates && !(writes && program.needsBlocks);
    const pointer = `${writes ? '' : 'const '}${DTYPES[dtype].c}*${restricted ? ' __restrict__' : ''}`;
    return `${pointer} ${c.parameter(id)}, long long length${id}`;
  });
  return [
    ...own,
    'long long extent_x, unsigned extent_y, unsigned extent_z',
    'FreshetLog* fault_log, unsigned long long origin, const unsigned* replay',
    ...(program.cooperative ? ['unsigned* grid_words'] : []),
  ];
}

function mapParameters(plan: TilePlan | undefined): string[] {
  const maps = plan?.maps.map((_, at) => `const __grid_constant__ fr_map map${at}`) ?? [];
  return maps.length > 0 ? ['unsigned bulk', ...maps] : [];
}

/** Expressions for a block's place and for the number of blocks, by axis. */
type Grid = Readonly<Record<'block' | 'blocks', Readonly<Record<string, string>>>>;

const GRID: Grid = {
  block: { x: 'blockIdx.x', y: 'blockIdx.y', z: 'blockIdx.z' },
  blocks: { x: 'gridDim.x', y: 'gridDim.y', z: 'gridDim.z' },
};

/** The back end may have moved blocks from x to z. The launch's threads give the grid that was asked for. */
function unfoldGrid(head: Lines): Grid {
  head.add(
    'const unsigned grid_x = (extent_x + blockDim.x - 1) / blockDim.x, grid_z = (extent_z + blockDim.z - 1) / blockDim.z;',
  );
  head.add('const unsigned place_x = blockIdx.z / grid_z * gridDim.x + blockIdx.x, place_z = blockIdx.z % grid_z;');
  head.add('if (place_x >= grid_x) return;');
  return { block: { ...GRID.block, x: 'place_x', z: 'place_z' }, blocks: { ...GRID.blocks, x: 'grid_x', z: 'grid_z' } };
}

function globalIndex(axis: string, program: Program, { wide }: Variant, grid: Grid): string {
  const size = axis === 'x' && program.block ? `${program.block}u` : `blockDim.${axis}`;
  return `${wide && axis === 'x' ? '(long long)' : ''}${grid.block[axis]} * ${size} + threadIdx.${axis}`;
}

function outsideLaunch(program: Program, variant: Variant, grid: Grid): string {
  const x = `${globalIndex('x', program, variant, grid)} >= ${variant.wide ? '' : '(unsigned)'}extent_x`;
  if (program.block) return x;
  // One branch, not three.
  return [x, ...['y', 'z'].map((axis) => `${globalIndex(axis, program, variant, grid)} >= extent_${axis}`)]
    .map((it) => `(${it})`)
    .join(' | ');
}

function coordinate(name: string, program: Program, variant: Variant, { warpSize }: Dialect, grid: Grid): string {
  const [what, axis] = name.split('_');
  const flat = program.block ? 'threadIdx.x' : '(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z))';
  if (what === 'lanes') {
    if (variant.wholeWarps || (program.block && program.block % warpSize === 0)) return String(warpSize);
    return `fr_min(${warpSize}u, blockDim.x * blockDim.y * blockDim.z - ${flat} / ${warpSize}u * ${warpSize}u)`;
  }
  const values: Record<string, string> = {
    global: globalIndex(axis, program, variant, grid),
    local: `threadIdx.${axis}`,
    block: grid.block[axis],
    blockSize: axis === 'x' && program.block ? `${program.block}` : `blockDim.${axis}`,
    blocks: grid.blocks[axis],
    threads: `extent_${axis}`,
    lane: `${flat} % ${warpSize}u`,
    warp: `${flat} / ${warpSize}u`,
    warps: `(${program.block ?? 'blockDim.x * blockDim.y * blockDim.z'} + ${warpSize - 1}u) / ${warpSize}u`,
    warpSize: String(warpSize),
  };
  return values[what];
}

/**
 * A thread keeps its first failed check in registers and reports it when it ends, so that no check contains a call. It
 * keeps as little as it can, since a subscript's bound and signedness can be found from the site.
 */
function printFaultReport(program: Program, firstSite: number, c: CExpressions, head: Lines, tail: Lines): void {
  const types = new Map<number, Type>();
  const bounds = new Map<number, string>();
  eachAccess(program.body, ({ site, array, index }) => {
    if (site === PROVED) return;
    types.set(site, c.sized(index.type));
    bounds.set(site, c.length(array));
  });
  eachStatement(program.body, (it) => it.kind === 'fail' && types.set(it.site, c.sized(it.value.type)));
  const short = [...types.values()].every((type) => type === 'i32' || type === 'u32');
  head.add(
    `struct { unsigned site; ${short ? 'int' : 'long long'} index; long long bound; int row; } fault = {~0u, 0, 0, 0};`,
  );

  const cases = new Map<string, number[]>();
  for (const [site, type] of types) {
    const bound = bounds.has(site) ? `fault.bound = ${bounds.get(site)}; ` : '';
    const action = `${bound}${type === 'u32' ? 'index = (unsigned)index; ' : ''}break;`;
    const sites = cases.get(action) ?? [];
    cases.set(action, sites);
    sites.push(site);
  }
  tail.nest('if (fault.site != ~0u)', () => {
    tail.add('long long index = fault.index;');
    tail.nest('switch (fault.site)', () => {
      for (const [action, sites] of cases) tail.add(`${sites.map((site) => `case ${site}:`).join(' ')} ${action}`);
    });
    const site = firstSite > 0 ? `${firstSite}u + fault.site` : 'fault.site';
    tail.add(`freshet_fault(fault_log, origin, replay, ${site}, index, fault.bound, fault.row);`);
  });
}
