// Prints a group with reductions: passes over each row, and then the stores.

import type { DType } from '../../base/dtype.js';
import type { Shape } from '../strides.js';
import { neutralOf, type Reduction } from '../value.js';
import { type Expression, type Read, walk, weightOf } from './expression.js';
import { Axes, accessesOf } from './group.js';
import type { Part } from './parts.js';
import { literal, Place, Point, type Printing, runLength } from './point.js';
import type { Body } from './source.js';
import { BLOCK, MOST_TOTALS, type Spread, type Tuning } from './tuning.js';
import type { Store } from './write-back.js';

/** A row that is read more than once is kept in registers, up to these numbers of values and operations per thread. */
const HELD = { values: 128, weight: 3072 } as const;
/**
 * Longer rows are read again in each pass. They get larger blocks, so that fewer rows are in flight at once and each is
 * still in the cache.
 */
const WIDE = { block: 1024, fromValues: 64, values: 52, totals: MOST_TOTALS / 4 } as const;
/** A long loop is unrolled by several iterations, so that their loads are in flight together. */
const BATCH = { fromTurns: 16, turns: 8, values: 16, weight: 256 } as const;

/** Visits a thread's share of a row. `guard` says whether the point is in the row, where the scope does not ensure that. */
type Visit = (point: Point, scope: Body, guard?: string) => void;

/** What a visit will read, and whether it stores. */
interface RowAccess {
  readonly reads: readonly Read[];
  readonly storing?: boolean;
}

type Reduce = Extract<Expression, { kind: 'reduce' }>;

function combine(reduction: Reduction, a: string, b: string): string {
  return reduction === 'sum' ? `${a} + ${b}` : reduction === 'prod' ? `${a} * ${b}` : `Math.${reduction}(${a}, ${b})`;
}

/** The reductions in the order of the passes over a row that they need: each uses only those of earlier passes. */
function passesOf(expressions: readonly Expression[]): Reduce[][] {
  const depths = new Map<Expression, number>();
  const passes: Reduce[][] = [];
  for (const expression of walk(expressions)) {
    const depth = Math.max(0, ...expression.args.map((arg) => depths.get(arg) as number));
    depths.set(expression, depth + (expression.kind === 'reduce' ? 1 : 0));
    if (expression.kind === 'reduce') passes[depth] = [...(passes[depth] ?? []), expression];
  }
  return passes;
}

/** What these read at one point, where the reductions in them are already known. */
function pointReads(roots: readonly Expression[]): Read[] {
  const seen = new Set(roots);
  for (const { kind, args } of seen) if (kind !== 'reduce') for (const arg of args) seen.add(arg);
  return [...seen].filter((one) => one.kind === 'load' || one.kind === 'gather');
}

/**
 * Returns the buckets just below and at or above `turns`, from 0, 1, 2, 4, 6, 8, 12, 16 and so on. Rounding to a bucket
 * lets one kernel serve many row lengths.
 */
function bracket(turns: number): [below: number, from: number] {
  const power = 2 ** Math.ceil(Math.log2(turns));
  if (power <= 4) return [Math.floor(power / 2), power];
  return turns <= 0.75 * power ? [power / 2, 0.75 * power] : [0.75 * power, power];
}

interface Total {
  readonly name: string;
  readonly reduction: Reduction;
  readonly dtype: DType;
}

/** Reduces across a row's threads, by shuffles and then shared memory, and leaves the result in all of them. */
function share(
  tuning: Tuning,
  { rowThreads, acrossRows }: Spread,
  size: number,
  body: Body,
  totals: readonly Total[],
): void {
  const apart = acrossRows ? size / rowThreads : 1;
  let mask = apart;
  for (; mask < Math.min(apart * rowThreads, tuning.warpSize); mask *= 2) {
    for (const { name, reduction } of totals)
      body.add(`${name} = ${combine(reduction, name, `t.shuffleXor(${name}, ${mask})`)};`);
  }
  const remaining = (apart * rowThreads) / mask;
  if (remaining === 1) return;
  const cells = totals.map(({ name, dtype }) => body.bind(`t.shared('${dtype}', ${size}) /* ${name} */`));
  for (const [i, { name }] of totals.entries()) body.add(`${cells[i]}[t.local.x] = ${name};`);
  body.add('t.barrier();');
  const first = body.bind(`t.local.x & ${(size - 1) & ~(apart * rowThreads - mask)}`);
  for (const [i, { name, reduction }] of totals.entries()) {
    body.add(`${name} = ${cells[i]}[${first}];`);
    for (let other = 1; other < remaining; other++)
      body.add(`${name} = ${combine(reduction, name, `${cells[i]}[${first} + ${other * mask}]`)};`);
  }
}

export function reducePart(
  tuning: Tuning,
  domain: Shape,
  reduced: readonly number[],
  spread: Spread,
  stores: readonly Store[],
  size: number = BLOCK,
): Part {
  const { rowThreads, acrossRows, splits } = spread;
  const expressions = stores.map((store) => store.expression);
  const accesses = [...accessesOf(expressions), ...stores.map((store) => store.at)];
  const rows = new Axes(domain, (axis) => !reduced.includes(axis), accesses);
  const columns = new Axes(domain, (axis) => reduced.includes(axis), accesses);
  const isFull = ({ at }: Store): boolean => reduced.some((axis) => at.strides[axis] !== 0);
  const passes = passesOf(expressions);
  const reductions = passes.flat();
  // A thread takes a run of neighbours, along its row or across rows.
  let run = tuning.parallel && !acrossRows ? runLength(columns, stores) : 1;
  while (run > 1 && run * rowThreads > columns.size) run /= 2;
  let rowRun = Math.min(spread.rowRun, runLength(rows, stores));
  while (rowRun > 1 && rowRun * reductions.length > MOST_TOTALS / 2) rowRun /= 2;
  const [runs, rowRuns, each] = [columns.size / run, rows.size / rowRun, run * rowRun];
  const rowsPerBlock = size / rowThreads;
  const rowBlocks = Math.ceil(rowRuns / rowsPerBlock);
  const turns = Math.ceil(runs / (splits * rowThreads));
  const full = stores.filter(isFull);
  const perRow = stores.filter((store) => !isFull(store));
  const alongRow = (roots: readonly Expression[]): Read[] =>
    pointReads(roots).filter(({ at }) => columns.stridesOf(at).some((stride) => stride !== 0));
  const streamed = alongRow(reductions.flatMap(({ args }) => args));
  const weight = weightOf(expressions);
  const rereads = tuning.parallel && splits === 1 && passes.length + Math.sign(full.length) > 1;
  const values = each * new Set(streamed.map(({ node }) => node)).size;
  const mostHeld = Math.floor(Math.min((size === BLOCK ? HELD : WIDE).values / values, HELD.weight / (each * weight)));
  const holds = rereads && turns <= mostHeld;
  if (
    rereads &&
    !holds &&
    size === BLOCK &&
    rowThreads === BLOCK &&
    turns * run >= WIDE.fromValues &&
    reductions.length <= WIDE.totals
  )
    return reducePart(tuning, domain, reduced, { ...spread, rowThreads: WIDE.block }, stores, WIDE.block);
  let batch = tuning.parallel && turns >= BATCH.fromTurns ? BATCH.turns : 1;
  while (batch > 1 && (batch * each > BATCH.values || batch * each * weight > BATCH.weight)) batch /= 2;

  function print(printing: Printing, body: Body, block: string): void {
    const { source } = printing;
    const inner = acrossRows ? rowsPerBlock : rowThreads;
    const [low, high] = [`t.local.x & ${inner - 1}`, `t.local.x >> ${Math.log2(inner)}`].map(body.bind);
    const [thread, rowInBlock] = acrossRows ? [high, low] : [low, high];
    const blocksAcross = splits > 1 ? source.size(rowBlocks) : '';
    const split = splits > 1 ? body.bind(`Math.trunc(${block} / ${blocksAcross})`) : undefined;
    const wanted = body.bind(`${split ? `(${block} % ${blocksAcross})` : block} * ${rowsPerBlock} + ${rowInBlock}`);
    const lastRow = source.size(rowRuns - 1);
    const inside = `${wanted} <= ${lastRow}`;
    const first = split ? body.bind(`${split} * ${rowThreads} + ${thread}`) : thread;
    const [count, step] = [source.size(runs), split ? source.size(splits * rowThreads) : rowThreads];
    source.reach(columns.size + batch * splits * rowThreads * run);
    const known = new Map<Expression, string[]>();
    const exact = splits * rowThreads === 1 || (source.specialised && runs % (splits * rowThreads) === 0);
    const along = new Place(source, columns, first, run);
    const pointAt = (scope: Body, row: Place, column: string): Point =>
      new Point(printing, scope, rowRun > 1 ? [along.at(column), row] : [row, along.at(column)], each, known);

    /**
     * Visits these columns together. Those from index `safe` on may be past the row's end, and are clamped to its last
     * run.
     */
    const together = (
      scope: Body,
      row: Place,
      given: string[],
      safe: number,
      visit: Visit,
      { reads, storing }: RowAccess,
    ): void => {
      const all = given.map(scope.bind).map((column, i) => ({
        guard: i < safe ? undefined : scope.bind(`${column} < ${count}`),
        column: i < safe ? column : scope.bind(`Math.min(${column}, ${count} - 1)`),
      }));
      for (const { column } of all) pointAt(scope, row, column).fetch(reads);
      for (const { column, guard } of all) {
        if (storing && guard) scope.nest(`if (${guard})`, (inner) => visit(pointAt(inner, row, column), inner));
        else visit(pointAt(scope, row, column), scope, guard);
      }
    };

    /** A row that is kept in registers has the same loads in every pass, so only the first pass issues them. */
    const overRow = (scope: Body, row: Place, visit: Visit, access: RowAccess): void => {
      const from = (start: string, length: number): string[] =>
        Array.from({ length }, (_, turn) => `${start} + ${turn} * ${step}`);
      if (holds) {
        const [whole, most] = source.specialised ? [exact ? turns : turns - 1, turns] : bracket(turns);
        together(scope, row, from(first, Math.min(most, mostHeld)), whole, visit, { ...access, reads: streamed });
        return;
      }
      const turn = source.name();
      // In a wide block the trip count is passed as an argument. If the compiler saw it, it would unroll the passes and
      // keep the row in registers, which a wide block lacks.
      const rounds = source.size(Math.ceil(turns / batch), size !== BLOCK);
      scope.nest(`for (let ${turn} = t.index(0); ${turn} < ${rounds}; ${turn}++)`, (loop) => {
        if (batch > 1) {
          const safe = exact && source.specialised && turns % batch === 0 ? batch : 0;
          together(loop, row, from(loop.bind(`${turn} * ${batch} * ${step} + ${first}`), batch), safe, visit, access);
          return;
        }
        const column = splits * rowThreads === 1 ? turn : loop.bind(`${turn} * ${step} + ${first}`);
        loop.nest(exact ? '' : `if (${column} < ${count})`, (guarded) => visit(pointAt(guarded, row, column), guarded));
      });
    };

    const overPasses = (scope: Body, row: Place): void => {
      for (const pass of passes) {
        const totals = pass.map(({ dtype: given, reduction }) => {
          // One thread adding a long row needs the wider sum; many threads keep the error down as a tree does.
          const dtype = !tuning.parallel && given === 'f32' && reduction === 'sum' ? 'f64' : given;
          const start = literal(neutralOf(reduction, dtype), dtype);
          return Array.from({ length: rowRun }, (): Total => ({ name: scope.variable(start), reduction, dtype }));
        });
        overRow(
          scope,
          row,
          (point, loop, guard) => {
            for (const [i, { reduction, args }] of pass.entries()) {
              const values = point.values(args[0]);
              const terms = rowRun > 1 ? values : [values.reduce((a, b) => loop.bind(combine(reduction, a, b)))];
              for (const [k, { name }] of totals[i].entries())
                loop.add(`${guard ? `if (${guard}) ` : ''}${name} = ${combine(reduction, name, terms[k])};`);
            }
          },
          { reads: alongRow(pass.flatMap(({ args }) => args)) },
        );
        if (rowThreads > 1) share(tuning, spread, size, scope, totals.flat());
        for (const [i, reduce] of pass.entries())
          known.set(
            reduce,
            totals[i].map(({ name }) => scope.bind(`t.${reduce.dtype}(${name})`)),
          );
      }
    };

    const storeAll = (scope: Body, row: Place): void => {
      if (full.length > 0)
        overRow(scope, row, (point) => point.store(full), {
          reads: alongRow(full.map(({ expression }) => expression)),
          storing: true,
        });
      if (perRow.length === 0) return;
      scope.nest(rowThreads > 1 ? `if (${thread} === 0)` : '', (one) => {
        new Point(printing, one, [row], rowRun, known).store(
          perRow,
          split ? [`${split} * ${source.size(rows.size)}`] : [],
        );
      });
    };

    if (rowThreads === 1) {
      body.nest(`if (${inside})`, (scope) => {
        const row = new Place(source, rows, wanted, rowRun);
        overPasses(scope, row);
        storeAll(scope, row);
      });
    } else {
      // Threads past the last row repeat its work, so that every thread reaches the barriers.
      const row = new Place(source, rows, body.bind(`Math.min(${wanted}, ${lastRow})`), rowRun);
      overPasses(body, row);
      body.nest(`if (${inside})`, (scope) => storeAll(scope, row));
    }
  }

  return { blocks: rowBlocks * splits, block: size, totals: rowRun * reductions.length, print };
}
