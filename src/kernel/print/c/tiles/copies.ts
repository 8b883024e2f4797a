// Moves tiles between arguments and shared memory: by the loading warps on the way in, and by each warp on the way out.

import { DTYPES } from '../../../../base/dtype.js';
import type { Statement } from '../../../ir.js';
import { type Box, heldBy, RUN_BYTES, type TileLoad, type TileRun, type TileStore } from '../../../tiles.js';
import { encode } from '../expressions.js';
import { braced, printed, type TileContext, times, unrolled } from './context.js';
import { CHUNK, elementBytes, type Ring, startsRun, tileOf } from './plan.js';

export const PROXY_FENCE = 'asm volatile("fence.proxy.async.shared::cta;" ::: "memory");';

/** Waits until all but this many of a thread's bulk stores have finished, or have at least `read` their chunks. */
export function waitForStores(running: number, read: boolean): string {
  return `asm volatile("cp.async.bulk.wait_group${read ? '.read' : ''} ${running};" ::: "memory");`;
}

/** The address of the ring's present stage, and of its two barriers. */
export function stageOf({ number, offset, bytes, barriers, stages }: Ring): Record<'at' | 'full' | 'empty', string> {
  const stage = stages > 1 ? `stage${number}` : '0';
  const full = `tile_base + ${barriers} + 8 * ${stage}`;
  return { at: `${offset} + ${bytes} * ${stage}`, full, empty: `${full} + ${8 * stages}` };
}

export function advance({ number, stages }: Ring): string {
  if (stages === 1) return `phase${number} ^= 1;`;
  return `if (++stage${number} == ${stages}) { stage${number} = 0; phase${number} ^= 1; }`;
}

/** Points a shared array, and its address in the shared window, at an offset. */
export function point({ program, c }: TileContext, array: number, offset: string): string {
  const name = c.array(array);
  return `${name} = (${DTYPES[program.arrays[array].dtype].c}*)(tile_memory + ${offset}); ${name}_at = tile_base + ${offset};`;
}

export function copyRun({ c }: TileContext, { array, index, first, end, shared, to }: TileRun): Statement {
  const [from, ...bounds] = [index, first, end].map((it) => c.print(it));
  return printed(`fr_copy_run(${c.array(shared)} + ${c.print(to)}, ${c.array(array)}, ${from}, ${bounds.join(', ')});`);
}

export function startRun({ program, c }: TileContext, { array, index, first, end, shared, to }: TileRun): Statement {
  const [from, ...bounds] = [index, first, end].map((it) => c.print(it));
  const place = `${c.array(shared)}_at + ${elementBytes(program, shared)} * ${c.print(to)}`;
  return printed(`again |= fr_start_run(${place}, ${c.array(array)}, ${from}, ${bounds.join(', ')});`);
}

/** An `if` that copies a tile whose runs are all aligned, and each wholly inside the view or wholly outside. */
export function copyBox({ program, c }: TileContext, { array }: TileLoad, box: Box): Statement {
  const { rows, columns, panel, swizzled } = tileOf(program, array);
  const bytes = elementBytes(program, array);
  const [top, left] = box.at.slice(-2).map((it) => c.print(it));
  const [base, stride, height, width] = [box.base, box.stride, box.rows, box.columns].map((it) => c.print(it));
  const corner = `${c.array(box.array)} + ${base} + ${left}`;
  const test = `((unsigned long long)(${corner}) & 15) == 0 && ((${stride} | (${width} - ${left})) & ${RUN_BYTES / bytes - 1}) == 0 && (${top} | ${left}) >= 0`;
  const room = (end: string, start: string, side: number): string =>
    `(int)fr_min<${c.type('index')}>(${end} - ${start}, ${side})`;
  const values = [
    `${c.array(array)}_at`,
    `${corner} + (long long)${top} * ${stride}`,
    stride,
    room(height, top, rows),
    room(width, left, columns),
  ];
  return printed(
    `if (${test}) fr_copy_box<${rows}, ${columns}, ${swizzled ? panel * bytes : 0}>(${values.join(', ')});`,
  );
}

/** The test of whether the copy engine can move a tile that has `rows` rows. */
function suitsBulk({ program, c }: TileContext, map: number, box: Box, rows: number): string[] {
  const [top, left] = box.at.slice(-2).map((it) => c.print(it));
  const limit = c.print(box.rows);
  return [
    `(bulk >> ${map} & 1)`,
    ...(startsRun(program, box) ? [] : [`(${left} & ${RUN_BYTES / elementBytes(program, box.array) - 1}) == 0`]),
    ...(box.allRows ? [`(${limit} == ${c.print(box.allRows)} || ${top} <= ${limit} - ${rows})`] : []),
  ];
}

/** The coordinates of a bulk copy, innermost first, as operands of an `asm` from `%first` on. */
function coordinates({ c }: TileContext, { at }: Box, first: number, down: string, across: string): [string, string] {
  const values = at.toReversed().map((it, axis) => `"r"((int)(${c.print(it)} + ${[across, down][axis] ?? 0}))`);
  return [`{${at.map((_, axis) => `%${first + axis}`).join(', ')}}`, values.join(', ')];
}

/** A test of whether this tile comes by a bulk copy. */
export function comesInBulk(context: TileContext, load: TileLoad): string {
  const map = context.plan.mapOf.get(load);
  const { rows } = tileOf(context.program, load.array);
  return map === undefined ? 'false' : suitsBulk(context, map, load.box as Box, rows).join(' && ');
}

/** What the loading warps do for one tile. `fill` copies its runs. Without it, one warp loads alone, always in bulk. */
export function loadAhead(context: TileContext, load: TileLoad, fill?: readonly Statement[]): Statement[] {
  const { program, plan, c } = context;
  const { array, box } = load;
  const ring = plan.rings.get(array) as Ring;
  const { at, full, empty } = stageOf(ring);
  const map = plan.mapOf.get(load);
  const start = printed(`fr_await(${empty}, phase${ring.number} ^ 1);`, point(context, array, at));
  const byRuns = [...(fill ?? []), printed(`fr_arrive_after_copies(${full});`)];
  if (map === undefined || box === undefined) return [start, ...byRuns, printed(advance(ring))];

  const { rows, columns, panel } = tileOf(program, array);
  const bytes = elementBytes(program, array);
  const [places, values] = coordinates(context, box, 3, '0', `${panel} * panel`);
  const name = `cp.async.bulk.tensor.${box.at.length}d.shared::cluster.global.mbarrier::complete_tx::bytes`;
  const operands = `"r"(${c.array(array)}_at + ${rows * panel * bytes} * panel), "l"(&map${map}), "r"(${full}), ${values}`;
  // The cache drops a streamed tile's lines first.
  const copy = load.streamed
    ? `{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; ${name}.L2::cache_hint [%0], [%1, ${places}], [%2], policy; }`
    : `${name} [%0], [%1, ${places}], [%2];`;
  const issue = [
    `fr_expect(${full}, ${rows * columns * bytes});`,
    ...unrolled('panel', columns / panel, [`asm volatile("${copy}" :: ${operands} : "memory");`]),
  ];
  if (fill === undefined) return [start, printed(...braced('if (fr_elect())', issue), advance(ring))];
  const inBulk = [...braced(`if (warp == ${plan.warps} && fr_elect())`, issue), `else fr_arrive(${full});`];
  return [
    start,
    printed(...braced(`if (${comesInBulk(context, load)})`, inBulk), 'else {'),
    ...byRuns,
    printed('}', advance(ring)),
  ];
}

/**
 * Each warp writes its rows to shared memory a chunk at a time, and then stores that in whole runs. `follows` says that
 * the warp's earlier bulk stores may be to the same elements.
 */
export function storeInChunks(context: TileContext, store: TileStore, width: number, follows: boolean): Statement {
  const { program, plan, c } = context;
  const { box, values, columns } = store;
  const { dtype } = program.arrays[box.array];
  const { bytes, c: type, mma } = DTYPES[dtype];
  const held = heldBy(plan.warps, store);
  const across = width / bytes;
  const { offset, chunks } = plan.staging;
  const map = plan.mapOf.get(store);
  const inBulk = plan.cores.loads === 'bulk';
  const [top, left] = box.at.slice(-2).map((it) => c.print(it));
  const [down, along] = [`${16 * plan.warps} * band + 16 * warp`, `${across} * panel`];

  const pair = times(
    2,
    (at) => `${c.array(values)}[${held.columns} * (2 * band + half) + ${across / 4} * panel + 2 * group + ${at}]`,
  );
  const to = `(chunk + fr_swizzled<${CHUNK.rows}, ${width}>(8 * half, lane >> 2, ${8 * bytes} * group, ${2 * bytes} * (lane & 3)))`;
  const write = mma
    ? `*(unsigned*)${to} = fr_pack_${dtype}(${pair.join(', ')});`
    : `*(fr_pair<${type}>*)${to} = {${pair.map((it) => encode(dtype, dtype === 'bool' ? `${it} != 0` : it)).join(', ')}};`;
  const place = [
    `${c.array(box.array)} + ${c.print(box.base)}`,
    c.print(box.stride),
    `${top} + ${down}`,
    `${left} + ${along}`,
  ];
  const byRuns = `fr_store_chunk<${width}, ${type}, ${c.type('index')}>(chunk, ${[...place, c.print(box.rows), c.print(box.columns)].join(', ')}, lane);`;
  let send = ['__syncwarp();', byRuns];
  const head: string[] = [];
  if (map !== undefined) {
    const [places, list] = coordinates(context, box, 2, down, along);
    const name = `cp.async.bulk.tensor.${box.at.length}d.global.shared::cta.bulk_group`;
    const tests = [
      ...suitsBulk(context, map, box, store.rows),
      `${top} >= 0`,
      `${left} >= 0`,
      `${c.print(box.rows)} > 0`,
    ];
    head.push(`const bool in_bulk = ${tests.join(' && ')};`);
    const copy = `asm volatile("${name} [%0, ${places}], [%1];" :: "l"(&map${map}), "r"(tile_base + at), ${list} : "memory");`;
    send = [PROXY_FENCE, '__syncwarp();', `if (!in_bulk) ${byRuns}`, `else if (lane == 0) ${copy}`];
  }
  if (inBulk && follows) head.push(`if (lane == 0) ${waitForStores(0, false)}`);
  const each = [
    `const unsigned at = ${offset} + (${chunks} * warp + next_chunk) * ${CHUNK.bytes};`,
    'unsigned char* const chunk = tile_memory + at;',
    `if (++next_chunk == ${chunks}) next_chunk = 0;`,
    ...(inBulk ? [`if (lane == 0) ${waitForStores(chunks - 1, true)}`] : []),
    '__syncwarp();',
    ...unrolled('group', across / 8, unrolled('half', 2, [write])),
    ...send,
    ...(inBulk ? ['if (lane == 0) asm volatile("cp.async.bulk.commit_group;" ::: "memory");'] : []),
  ];
  return printed(
    ...braced('', [
      ...head,
      ...unrolled('band', held.rows / 2, unrolled('panel', columns / across, each)),
      '__syncwarp();',
    ]),
  );
}
