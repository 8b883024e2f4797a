// Prints a group with reductions: passes over each row, and then the stores.

import { DTYPES } from '../../../base/dtype.js';
import type { Shape } from '../../strides.js';
import { neutralOf } from '../../value.js';
import { type Expression, isBulk, type Read, walk, weightOf } from '../expression.js';
import { Axes, accessesOf } from '../group.js';
import { BLOCK, MOST_TOTALS, type Spread, type Tuning } from '../tuning.js';
import type { Store } from '../write-back.js';
import type { Part } from './parts.js';
import { literal, Place, Point, type Printing, runLength, widthOf } from './point.js';
import type { Body } from './source.js';
import { combine, share, shareColumns, type Total } from './totals.js';

/** A row that is read more than once is kept in registers, up to these numbers of values and operations per thread. */
const HELD = { values: 128, weight: 3072 } as const;
/**
 * Longer rows are read again in each pass. They get larger blocks, so that fewer rows are in flight at once and each is
 * still in the cache. Past `aloneFromBytes`, 16-bit ones gain if each processor takes one row at a time. Rows that are too few to fill the
 * device get such blocks too, from `fewFrom` elements.
 */
const WIDE = {
  ...{ block: 1024, fromValues: 64, values: 52, totals: MOST_TOTALS / 4 },
  ...{ aloneFromBytes: 2 ** 17, fewFrom: 4096 },
} as const;
/**
 * The registers that a thread of an eager kernel's wide block gives to its loads. Such a kernel does not know its sizes, so it needs
 * the others for indices and guards. For the same reason it never keeps a long row in a usual block, which would fill a processor alone.
 */
const EAGER_WIDE_REGISTERS = 32;
/** A long loop is unrolled by several iterations, so that their loads are in flight together. */
const BATCH = { fromTurns: 16, turns: 8, values: 16, weight: 256, loads: 4, mostWeight: 1536 } as const;

/** The most totals that a thread keeps when it takes several rows at once. */
const MOST_ROW_TOTALS = 32;

/**
 * Visits one of a thread's runs in a row. `pointIn` gives its point in the scope or in one inside that. `guard` says whether it
 * is in the row, where the scope does not ensure that. `turn` counts the runs of a row that is kept in registers.
 */
type Visit = (pointIn: (scope: Body) => Point, scope: Body, turn: number, guard?: string) => void;

/** What a visit will compute, and whether it stores. */
interface RowAccess {
  readonly roots: readonly Expression[];
  readonly storing?: boolean;
}

/** The lower bound lets the compiler prove a subscript in range even where a loop's length is hidden from it. */
const clamped = (index: string, last: string): string => `Math.min(Math.max(${index}, 0), ${last})`;

type Reduce = Extract<Expression, { kind: 'reduce' }>;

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

/** The largest parts of these that are the same all along a row, given the reductions that have finished. */
function invariantsOf(
  roots: readonly Expression[],
  columns: Axes,
  known: ReadonlyMap<Expression, unknown>,
): Expression[] {
  const varying = new Set<Expression>();
  for (const part of walk(roots)) {
    const moves = 'at' in part && columns.stridesOf(part.at).some((stride) => stride !== 0);
    if (part.kind === 'reduce' ? !known.has(part) : moves || part.args.some((arg) => varying.has(arg)))
      varying.add(part);
  }
  const seen = new Set(roots);
  for (const part of seen) if (varying.has(part)) for (const arg of part.args) seen.add(arg);
  return [...seen].filter((part) => !varying.has(part));
}

export function reducePart(
  tuning: Tuning,
  domain: Shape,
  reduced: readonly number[],
  spread: Spread,
  all: readonly Store[],
  specialised: boolean,
  size: number = BLOCK,
): Part {
  const { rowThreads, acrossRows, splits } = spread;
  const stores = all.filter(({ columnBlocks }) => !columnBlocks);
  const columnStores = all.filter(({ columnBlocks }) => columnBlocks);
  const columnTerms = columnStores.map(({ expression }) => expression.args[0]);
  const expressions = [...stores.map((store) => store.expression), ...columnTerms];
  const accesses = [...accessesOf(expressions), ...all.map((store) => store.at)];
  const rows = new Axes(domain, (axis) => !reduced.includes(axis), accesses);
  const columns = new Axes(domain, (axis) => reduced.includes(axis), accesses);
  const isFull = ({ at }: Store): boolean => reduced.some((axis) => at.strides[axis] !== 0);
  const passes = passesOf(expressions);
  const reductions = passes.flat();
  // A thread takes a run of neighbours, along its row or across rows.
  let run = tuning.parallel && !acrossRows ? runLength(columns, all, domain) : 1;
  while (run > 1 && run * rowThreads > columns.size) run /= 2;
  // In units of the 2 KiB that a block's f64 totals take.
  const sharedFor = (count: number): number =>
    (count * reductions.reduce((sum, { dtype }) => sum + DTYPES[dtype].bytes, 0)) / 8;
  let rowRun = Math.min(spread.rowRun, runLength(rows, all, domain));
  while (rowRun > 1 && (rowRun * reductions.length > MOST_ROW_TOTALS || sharedFor(rowRun) > MOST_TOTALS)) rowRun /= 2;
  const [runs, rowRuns, each] = [columns.size / run, rows.size / rowRun, run * rowRun];
  const rowsPerBlock = size / rowThreads;
  const rowBlocks = Math.ceil(rowRuns / rowsPerBlock);
  const columnBlocks = columnStores[0]?.columnBlocks;
  const turns = Math.ceil(runs / (splits * rowThreads));
  const full = stores.filter(isFull);
  const perRow = stores.filter((store) => !isFull(store));
  const rootsOf = (list: readonly Store[]): Expression[] => list.map(({ expression }) => expression);
  const alongRow = (roots: readonly Expression[]): Read[] =>
    pointReads(roots).filter(({ at }) => columns.stridesOf(at).some((stride) => stride !== 0));
  const terms = reductions.flatMap(({ args }) => args);
  // Blocks that take many rows in turn are few, so each starts all the loads of a row at once.
  const inPasses = alongRow(columnBlocks ? [...terms, ...rootsOf(full), ...columnTerms] : terms);
  // An eager kernel also starts those of large arrays that only its stores need, since each would otherwise wait for the last store.
  const forStores = specialised ? [] : alongRow(rootsOf(full)).filter(({ at }) => isBulk(at, domain));
  const streamed = [...new Set([...inPasses, ...forStores])];
  const weight = weightOf(expressions);
  const dependent = full.filter(({ expression }) => passesOf([expression]).length > 0);
  const rereads = tuning.parallel && splits === 1 && passes.length + Math.sign(dependent.length) > 1;
  const arrays = new Set(streamed.map(({ node }) => node)).size;
  const mayWiden = rowThreads === BLOCK && reductions.length <= WIDE.totals;
  const isLong = turns * run * Math.max(1, ...streamed.map(widthOf)) >= WIDE.fromValues;
  const eagerValues = EAGER_WIDE_REGISTERS / (streamed.some(({ dtype }) => DTYPES[dtype].bytes === 8) ? 2 : 1);
  const mostValues = size === BLOCK ? HELD.values : specialised ? WIDE.values : eagerValues;
  const mostHeld = columnBlocks
    ? turns
    : Math.floor(Math.min(mostValues / (each * arrays), HELD.weight / (each * weight)));
  const holds = columnBlocks !== undefined || (rereads && turns <= mostHeld);
  const isFew = specialised && !columnBlocks && rowBlocks <= 2 * tuning.processors && columns.size >= WIDE.fewFrom;
  if (rereads && mayWiden && (isFew || (isLong && !(holds && specialised))))
    return reducePart(tuning, domain, reduced, { ...spread, rowThreads: WIDE.block }, all, specialised, WIDE.block);
  // What needs no total is stored in the first pass, so that it needs no pass of its own.
  const late = holds || !tuning.parallel || passes.length === 0 ? full : dependent;
  const early = full.filter((store) => !late.includes(store));
  let batch = tuning.parallel && turns >= BATCH.fromTurns ? BATCH.turns : 1;
  if (size !== BLOCK && !specialised)
    batch = 2 ** Math.floor(Math.log2(Math.max(1, Math.min(BATCH.turns, turns, eagerValues / (each * arrays)))));
  while (batch > 1 && (batch * each > BATCH.values || batch * each * weight > BATCH.weight)) batch /= 2;
  // With wide runs there are few threads, and each needs several loads in flight.
  const isWide = size === BLOCK && (each === 8 || rowRun > 1);
  while (
    isWide &&
    2 * batch <= turns &&
    2 * batch * arrays <= BATCH.loads &&
    2 * batch * each * weight <= BATCH.mostWeight
  )
    batch *= 2;
  const rowBytes = columns.size * alongRow(terms).reduce((sum, { dtype }) => sum + DTYPES[dtype].bytes, 0);
  const isCrowded =
    size !== BLOCK && !holds && each === 8 && rowBytes > WIDE.aloneFromBytes && rowBlocks > tuning.processors;
  /** If set, this many blocks take the rows in turn. */
  const roundBlocks = columnBlocks ?? (isCrowded ? tuning.processors : undefined);
  // A wide block has few turns, and does best when its batches leave few of them over.
  const wholeTurns = Math.floor(runs / rowThreads);
  if (size !== BLOCK && each === 8 && arrays === 1 && specialised) batch = wholeTurns % 3 <= wholeTurns % 4 ? 3 : 4;

  function print(printing: Printing, body: Body, block: string): void {
    const { source } = printing;
    const inner = acrossRows ? rowsPerBlock : rowThreads;
    const [low, high] = [`t.local.x & ${inner - 1}`, `t.local.x >> ${Math.log2(inner)}`].map(body.bind);
    const [thread, rowInBlock] = acrossRows ? [high, low] : [low, high];
    const blocksAcross = splits > 1 ? source.size(rowBlocks) : '';
    const split = splits > 1 ? body.bind(`Math.trunc(${block} / ${blocksAcross})`) : undefined;
    const lastRow = source.size(rowRuns - 1);
    const first = split ? body.bind(`${split} * ${rowThreads} + ${thread}`) : thread;
    const [count, step] = [source.size(runs), split ? source.size(splits * rowThreads) : rowThreads];
    source.reach(columns.size + batch * splits * rowThreads * run);
    const known = new Map<Expression, string[]>();
    let sweeps = 0;
    const exact = splits * rowThreads === 1 || (specialised && runs % (splits * rowThreads) === 0);
    const along = new Place(source, columns, first, run);
    const pointAt = (scope: Body, row: Place, column: string): Point =>
      new Point(printing, scope, rowRun > 1 ? [along.at(column), row] : [row, along.at(column)], each, known);
    const from = (start: string, length: number): string[] =>
      Array.from({ length }, (_, turn) => `${start} + ${turn} * ${step}`);
    const totalsFor = (scope: Body, { dtype: given, reduction }: Reduce, length: number): Total[] => {
      // One thread adding a long row needs the wider sum; many threads keep the error down as a tree does.
      const dtype = !tuning.parallel && given === 'f32' && reduction === 'sum' ? 'f64' : given;
      const start = literal(neutralOf(reduction, dtype), dtype);
      return Array.from({ length }, () => ({ name: scope.variable(start), reduction, dtype }));
    };
    const columnTotals = columnStores.map(({ expression }) => totalsFor(body, expression as Reduce, turns * run));

    /**
     * Visits these columns together. Those from index `safe` on may be past the row's end. They are moved to the thread's own
     * first run where it has one, since a result may be overwriting those of other threads.
     */
    const together = (
      scope: Body,
      row: Place,
      given: string[],
      safe: number,
      visit: Visit,
      { roots, storing }: RowAccess,
    ): void => {
      const placed = given.map(scope.bind).map((column, i) => {
        if (i < safe) return { column, guard: undefined };
        const guard = scope.bind(`${column} < ${count}`);
        const own = storing && specialised && rowThreads === size ? `${guard} ? ${column} : ${first}` : column;
        return { column: scope.bind(`Math.min(${own}, ${count} - 1)`), guard };
      });
      for (const { column } of placed) pointAt(scope, row, column).fetch(holds ? streamed : alongRow(roots));
      for (const [turn, { column, guard }] of placed.entries()) {
        const pointIn = (inside: Body): Point => pointAt(inside, row, column);
        if (storing && guard) scope.nest(`if (${guard})`, (guarded) => visit(pointIn, guarded, turn));
        else visit(pointIn, scope, turn, guard);
      }
    };

    /** A row that is kept in registers has the same loads in every pass, so only the first pass issues them. */
    const overRow = (scope: Body, row: Place, visit: Visit, access: RowAccess): void => {
      if (tuning.parallel) {
        const point = pointAt(scope, row, first);
        for (const invariant of invariantsOf(access.roots, columns, known)) point.values(invariant);
      }
      if (holds) {
        const [whole, most] = specialised ? [exact ? turns : turns - 1, turns] : bracket(turns);
        together(scope, row, from(first, Math.min(most, mostHeld)), whole, visit, access);
        return;
      }
      const counter = source.name();
      // In a wide block the trip count is passed as an argument. If the compiler saw it, it would unroll the passes and
      // keep the row in registers, which a wide block lacks.
      const isWideBlock = size !== BLOCK;
      // What was touched last is still in the cache: the end of an array that has just been written, or of the pass before.
      const isBackwards = split !== undefined || (isWideBlock && sweeps++ % 2 === 1);
      // A wide block has few turns, so those that are left over after its whole batches are done apart, without waste.
      const batches = isWideBlock && specialised ? Math.floor(wholeTurns / batch) : undefined;
      const rounds = source.size(batches ?? Math.ceil(turns / batch), isWideBlock);
      scope.nest(`for (let ${counter} = t.index(0); ${counter} < ${rounds}; ${counter}++)`, (loop) => {
        const turn = isBackwards ? loop.bind(`${rounds} - 1 - ${counter}`) : counter;
        if (batches !== undefined) {
          const start = loop.bind(`${clamped(turn, `${Math.max(0, batches - 1)}`)} * ${batch * rowThreads} + ${first}`);
          together(loop, row, from(start, batch), batch, visit, access);
          return;
        }
        if (batch > 1) {
          const safe = exact && specialised && turns % batch === 0 ? batch : 0;
          together(loop, row, from(loop.bind(`${turn} * ${batch} * ${step} + ${first}`), batch), safe, visit, access);
          return;
        }
        const column = splits * rowThreads === 1 ? turn : loop.bind(`${turn} * ${step} + ${first}`);
        loop.nest(exact ? '' : `if (${column} < ${count})`, (guarded) =>
          visit((inside) => pointAt(inside, row, column), guarded, 0),
        );
      });
      if (batches === undefined) return;
      // The condition is always true, and is hidden for the same reason as the trip count.
      const rest = from(`${batches * batch * rowThreads} + ${first}`, turns - batches * batch);
      if (rest.length === 0) return;
      scope.nest(`if (${source.size(1, true)} > 0)`, (end) =>
        together(end, row, rest, rest.length - (exact ? 0 : 1), visit, { ...access, storing: true }),
      );
    };

    const accumulate = (scope: Body, totals: readonly Total[], values: readonly string[], guard?: string): void => {
      for (const [k, { name, reduction }] of totals.entries())
        scope.add(`${guard ? `if (${guard}) ` : ''}${name} = ${combine(reduction, name, values[k])};`);
    };

    /** `inside` opens the scope in which the row is the thread's own, and not a repeat. */
    const overPasses = (scope: Body, row: Place, inside: string): void => {
      for (const [depth, pass] of passes.entries()) {
        const totals = pass.map((reduce) => totalsFor(scope, reduce, rowRun));
        const stored = depth === 0 ? early : [];
        const visit: Visit = (pointIn, loop, _, guard) => {
          const point = pointIn(loop);
          for (const [i, { reduction, args }] of pass.entries()) {
            const values = point.values(args[0]);
            const merged = rowRun > 1 ? values : [values.reduce((a, b) => loop.bind(combine(reduction, a, b)))];
            accumulate(loop, totals[i], merged, guard);
          }
          if (stored.length > 0) loop.nest(inside, (own) => pointIn(own).store(stored));
        };
        const roots = [...pass.flatMap(({ args }) => args), ...rootsOf(stored)];
        overRow(scope, row, visit, { roots, storing: stored.length > 0 });
        const isLast = depth === passes.length - 1 && late.length + columnStores.length === 0;
        if (rowThreads > 1) share(tuning, spread, size, scope, totals.flat(), isLast ? `${thread} === 0` : undefined);
        for (const [i, reduce] of pass.entries())
          known.set(
            reduce,
            totals[i].map(({ name }) => scope.bind(`t.${reduce.dtype}(${name})`)),
          );
      }
    };

    const storeAll = (scope: Body, row: Place): void => {
      const visit: Visit = (pointIn, inner, turn) => {
        const point = pointIn(inner);
        for (const [i, totals] of columnTotals.entries())
          accumulate(inner, totals.slice(turn * run, (turn + 1) * run), point.values(columnTerms[i]));
        point.store(late);
      };
      const roots = [...rootsOf(late), ...columnTerms];
      if (roots.length > 0) overRow(scope, row, visit, { roots, storing: true });
      if (perRow.length === 0) return;
      scope.nest(rowThreads > 1 ? `if (${thread} === 0)` : '', (one) => {
        new Point(printing, one, [row], rowRun, known).store(
          perRow,
          split ? [`${split} * ${source.size(rows.size)}`] : [],
        );
      });
    };

    const overBlockOfRows = (scope: Body, number: string): void => {
      const wanted = scope.bind(`${number} * ${rowsPerBlock} + ${rowInBlock}`);
      const inside = `if (${wanted} <= ${lastRow})`;
      if (rowThreads === 1) {
        scope.nest(inside, (own) => {
          const row = new Place(source, rows, wanted, rowRun);
          overPasses(own, row, '');
          storeAll(own, row);
        });
        return;
      }
      // Threads past the last row repeat its work, so that every thread reaches the barriers.
      const row = new Place(source, rows, scope.bind(clamped(wanted, lastRow)), rowRun);
      overPasses(scope, row, inside);
      scope.nest(inside, (own) => storeAll(own, row));
    };

    if (roundBlocks === undefined) {
      overBlockOfRows(body, split ? `(${block} % ${blocksAcross})` : block);
      return;
    }
    const round = source.name();
    const rounds = source.size(Math.ceil(rowBlocks / roundBlocks), true);
    source.reach((rowBlocks + roundBlocks) * rowsPerBlock);
    body.nest(`for (let ${round} = t.index(0); ${round} < ${rounds}; ${round}++)`, (loop) => {
      const number = `(${round} * ${roundBlocks} + ${block})`;
      // A wide block may overwrite its row, so another must not repeat that.
      if (columnBlocks) overBlockOfRows(loop, number);
      else loop.nest(`if (${number} <= ${lastRow})`, (own) => overBlockOfRows(own, number));
      // The next rows use the same shared memory.
      if (rowThreads > tuning.warpSize) loop.add('t.barrier();');
    });
    if (columnBlocks === undefined) return;
    shareColumns(rowThreads, size, body, columnTotals, source.name());
    for (const [turn, column] of from(first, turns).map(body.bind).entries()) {
      body.nest(`if (${rowInBlock} === 0 && ${column} < ${count})`, (own) => {
        const namesOf = (i: number): string[] =>
          columnTotals[i].slice(turn * run, (turn + 1) * run).map(({ name }) => name);
        const finished = new Map(columnStores.map(({ expression }, i) => [expression, namesOf(i)]));
        new Point(printing, own, [along.at(column)], run, finished).store(columnStores, [`${block} * ${columns.size}`]);
      });
    }
  }

  const totals = sharedFor(rowRun) + (columnBlocks ? (turns * run) / 2 : 0);
  return { blocks: roundBlocks ?? rowBlocks * splits, block: size, totals, print };
}
