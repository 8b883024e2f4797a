// Gives a kernel with tiles its two roles: the warps that compute, and four more that load ahead of them.

import { DTYPES } from '../../../../base/dtype.js';
import { isLoad, loaderOf } from '../../../analysis/loader.js';
import type { Statement } from '../../../ir.js';
import { LOADERS, type TileLoad, type TileRun } from '../../../tiles.js';
import { bodiesOf, someStatement } from '../../../walk.js';
import { touchesMemory, WAIT_FOR_LAST } from '../overlap.js';
import { braced, printed, type TileContext } from './context.js';
import { copyBox, copyRun, loadAhead, PROXY_FENCE, point, startRun, waitForStores } from './copies.js';
import { REGISTERS } from './cores.js';
import { Schedule } from './schedule.js';
import { passTurn } from './wgmma.js';

/** Each copy of the control flow has its labels moved up by a multiple of this. */
const LABELS = 1_000_000;

/** The declarations of the tiles in shared memory, and of the state of their rings. */
export function declareTiles(context: TileContext): string[] {
  const { program, plan, c } = context;
  const lines = [
    'extern __shared__ __attribute__((aligned(1024))) unsigned char tile_memory[];',
    'const unsigned tile_base = fr_shared_address(tile_memory);',
    'const int lane = threadIdx.x & 31, warp = fr_warp_of_block(), warpgroup = warp >> 2;',
    'unsigned next_chunk = 0, again;',
  ];
  for (const [array, { offset }] of plan.rings) {
    const name = c.array(array);
    lines.push(`${DTYPES[program.arrays[array].dtype].c}* ${name}; unsigned ${name}_at, ${name}_empty, ${name}_last;`);
    lines.push(point(context, array, `${offset}`));
  }
  if (!plan.specialised) return lines;

  const rings = [...new Set(plan.rings.values())];
  const loaded = [...plan.mapOf].reduce((bits, [it, map]) => (it.operation === 'load' ? bits | (1 << map) : bits), 0);
  const start = rings.flatMap(({ barriers, stages }) =>
    braced(`for (int at = 0; at < ${stages}; at++)`, [
      `fr_start_barrier(tile_base + ${barriers} + 8 * at, solo ? 1 : ${LOADERS});`,
      `fr_start_barrier(tile_base + ${barriers + 8 * stages} + 8 * at, ${plan.warps});`,
    ]),
  );
  const prefetch = plan.maps.map(
    (_, map) => `if (bulk >> ${map} & 1) asm volatile("prefetch.tensormap [%0];" :: "l"(&map${map}));`,
  );
  return [
    ...lines,
    ...rings.map(({ number }) => `unsigned stage${number} = 0, phase${number} = 0;`),
    `const bool solo = ${plan.solo ? `(bulk & ${loaded}u) == ${loaded}u` : 'false'};`,
    ...braced(`if (threadIdx.x == ${32 * plan.warps})`, [
      ...prefetch,
      ...start,
      ...(plan.cores.loads === 'bulk' ? [PROXY_FENCE] : []),
    ]),
    'asm volatile("bar.sync 0;" ::: "memory");',
  ];
}

/** Copies control flow, with new labels, and with `replace` for any statement that it gives something for. */
function copyOf(
  body: readonly Statement[],
  labels: number,
  replace: (it: Statement) => Statement[] | undefined,
  rolled = false,
): Statement[] {
  const each = (inner: readonly Statement[]): Statement[] => copyOf(inner, labels, replace, rolled);
  return body.flatMap((it): Statement[] => {
    const replaced = replace(it);
    if (replaced) return replaced;
    if (it.kind === 'if') return [{ ...it, yes: each(it.yes), no: each(it.no) }];
    if (it.kind === 'block') return [{ ...it, label: it.label + labels * LABELS, body: each(it.body) }];
    if (it.kind === 'exit') return [{ ...it, label: it.label + labels * LABELS }];
    if (it.kind !== 'loop') return [it];
    const loads = someStatement(it.body, (inner) => inner.kind === 'tiled' && inner.operation === 'load');
    return [{ ...it, unroll: rolled || loads ? false : it.unroll, body: each(it.body) }];
  });
}

/**
 * The loaders' copies of a tile's runs. A warp that branched at each run would spend 200 cycles on it, so they first
 * start every copy as if it were whole, aligned and in range, and go over the runs again only if one was not.
 */
function fillOf(context: TileContext, load: TileLoad): Statement[] {
  const { yes } = load.body.at(-2) as Statement & { kind: 'if' };
  const isRun = (it: Statement): it is TileRun => it.kind === 'tiled' && it.operation === 'run';
  const hasRuns = someStatement(yes, isRun);
  const careful = copyOf(yes, 3, (it) => (isRun(it) ? [copyRun(context, it)] : undefined), hasRuns);
  if (!hasRuns || (context.plan.mapOf.has(load) && !load.box?.allRows)) return careful;
  if (load.box) return [copyBox(context, load, load.box), printed('else {'), ...careful, printed('}')];
  const hopeful = copyOf(yes, 4, (it) => {
    if (it.kind === 'if' && it.yes[0]?.kind === 'fail') return [printed(`again |= ${context.c.print(it.test)};`)];
    return isRun(it) ? [startRun(context, it)] : undefined;
  });
  return [
    printed('again = 0;'),
    ...hopeful,
    printed('if (__any_sync(0xffffffffu, again)) {', 'fr_finish_copies();'),
    ...careful,
    printed('}'),
  ];
}

/** The part that all four loading warps run together. */
function forLoaders(context: TileContext, body: readonly Statement[]): Statement[] {
  return copyOf(body, 1, (it) =>
    isLoad(it) ? [...it.body.slice(0, -3), ...loadAhead(context, it, fillOf(context, it))] : undefined,
  );
}

/**
 * Where every load is a bulk copy, one warp issues them. Streamed tiles get a second warp, which the other tiles' fewer stages do
 * not hold back. If nothing in memory decides what it loads, it does not `wait` for the kernel before.
 */
function forLoneLoaders(context: TileContext, body: readonly Statement[], wait: readonly string[]): Statement[] {
  const { program, plan } = context;
  const rings = (streamed: boolean): Set<unknown> =>
    new Set(
      [...plan.mapOf.keys()].flatMap((it) =>
        isLoad(it) && !!it.streamed === streamed ? [plan.rings.get(it.array)] : [],
      ),
    );
  const [streamed, plain] = [rings(true), rings(false)];
  const isEarly = (load: TileLoad): boolean => !plain.has(plan.rings.get(load.array));
  const decides = (some: readonly Statement[]): boolean =>
    some.some((it) => !isLoad(it) && (touchesMemory(it, program) || bodiesOf(it).some(decides)));
  const partOf = (early: boolean): Statement[] => [
    printed(`if (warp == ${plan.warps + Number(early)}) {`, ...(early && !decides(body) ? [] : wait)),
    ...copyOf(body, early ? 5 : 2, (it) => {
      if (!isLoad(it)) return undefined;
      return isEarly(it) === early ? [...it.body.slice(0, -3), ...loadAhead(context, it)] : [];
    }),
    printed('}'),
  ];
  return [...partOf(false), ...(streamed.size > 0 ? partOf(true) : [])];
}

/** Hopper lets the loaders hand most of their registers to the warps that compute. Gathers keep more for their subscripts. */
function moveRegisters({ program, plan }: TileContext): [loaders: string[], others: string[]] {
  const inEights = (count: number): number => Math.floor(count / 8) * 8;
  const given = inEights(REGISTERS / plan.blocksPerProcessor / plan.threads);
  if (plan.cores.loads !== 'bulk' || given > 232) return [[], []];
  // Moving them takes all of a processor's registers, and a kernel that starts early must fit beside the one before.
  const held = program.arrays.reduce((most, it) => Math.max(most, it.space === 'local' ? it.length : 0), 0);
  if (program.streamed?.length && held <= given / 2) return [[], []];
  const gathers = someStatement(program.body, (it) => it.kind === 'tiled' && it.operation === 'load' && !it.box);
  const kept = plan.warps > 8 ? 32 : gathers ? 72 : 40;
  const taken = inEights((given * plan.threads - kept * LOADERS) / (32 * plan.warps));
  const set = (way: string, count: number): string[] => [
    `asm volatile("setmaxnreg.${way}.sync.aligned.u32 ${count};");`,
  ];
  return [set('dec', kept), set('inc', taken)];
}

/**
 * The kernel's body, with every tile operation printed or made of ordinary statements. Each role has its own copy of the
 * `ending`, since code that they shared would have only the loaders' registers. With `ahead`, the kernel has not yet waited for the
 * one before it.
 */
export function assignRoles(context: TileContext, ending: readonly string[], ahead: boolean): Statement[] {
  const { program, plan } = context;
  const wait = ahead ? [WAIT_FOR_LAST] : [];
  const drains = plan.cores.loads === 'bulk' && plan.staging.chunks > 0;
  const schedule = new Schedule(context);
  const ordered = schedule.order(program.body);
  const compute = [
    printed(...wait, ...(schedule.rotates ? [`if (warpgroup == ${plan.warps / 4 - 1}) ${passTurn(plan.warps)}`] : [])),
    ...ordered,
    printed(...(drains ? [`if (lane == 0) ${waitForStores(0, true)}`] : [])),
  ];
  if (!plan.specialised) return compute;
  const [shrink, grow] = moveRegisters(context);
  const { body } = loaderOf(program);
  return [
    printed(`if (warp >= ${plan.warps}) {`, ...shrink),
    ...(plan.solo ? [printed('if (solo) {'), ...forLoneLoaders(context, body, wait), printed('} else')] : []),
    printed('{', ...wait),
    ...forLoaders(context, body),
    printed('fr_finish_copies();', '}', ...ending, 'return;', '}', ...grow),
    ...compute,
  ];
}
