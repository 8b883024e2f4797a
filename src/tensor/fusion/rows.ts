// Prints a group with reductions: passes over each row, and then the stores.

import type { DType } from '../../base/dtype.js';
import type { Shape } from '../strides.js';
import { neutralOf, type Reduction } from '../value.js';
import { type Expression, readsOf, walk, weightOf } from './expression.js';
import { Axes, accessesOf } from './group.js';
import type { Part } from './parts.js';
import { literal, Place, Point, type Printing, runLength } from './point.js';
import type { Body } from './source.js';
import { BLOCK, MOST_TOTALS, type Spread, type Tuning } from './tuning.js';
import type { Store } from './write-back.js';

/** A row that is wanted more than once stays in registers, up to these counts of values and of operations for a thread. */
const HELD = { values: 64, weight: 2048 } as const;

/** Visits a thread's share of a row. `guard` says whether the point is in the row, where the scope does not ensure that. */
type Visit = (point: Point, scope: Body, guard?: string) => void;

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

interface Total {
  readonly name: string;
  readonly reduction: Reduction;
  readonly dtype: DType;
}

/** Leaves every thread of a row with the combination of all their values. */
function share(tuning: Tuning, { lanes, acrossRows }: Spread, body: Body, totals: readonly Total[]): void {
  const apart = acrossRows ? BLOCK / lanes : 1;
  let mask = apart;
  for (; mask < Math.min(apart * lanes, tuning.warpSize); mask *= 2) {
    for (const { name, reduction } of totals)
      body.add(`${name} = ${combine(reduction, name, `t.shuffleXor(${name}, ${mask})`)};`);
  }
  const remaining = (apart * lanes) / mask;
  if (remaining === 1) return;
  const cells = totals.map(({ name, dtype }) => body.bind(`t.shared('${dtype}', ${BLOCK}) /* ${name} */`));
  for (const [i, { name }] of totals.entries()) body.add(`${cells[i]}[t.local.x] = ${name};`);
  body.add('t.barrier();');
  const first = body.bind(`t.local.x & ${(BLOCK - 1) & ~(apart * lanes - mask)}`);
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
): Part {
  const { lanes, acrossRows, splits } = spread;
  const expressions = stores.map((store) => store.expression);
  const accesses = [...accessesOf(expressions), ...stores.map((store) => store.at)];
  const rows = new Axes(domain, (axis) => !reduced.includes(axis), accesses);
  const columns = new Axes(domain, (axis) => reduced.includes(axis), accesses);
  const isFull = ({ at }: Store): boolean => reduced.some((axis) => at.strides[axis] !== 0);
  const passes = passesOf(expressions);
  // A thread takes a run of neighbours, along its row or across rows.
  let run = tuning.parallel && !acrossRows ? runLength(columns, stores) : 1;
  while (run > 1 && run * lanes > columns.size) run /= 2;
  let rowRun = Math.min(spread.rowRun, runLength(rows, stores));
  while (rowRun > 1 && rowRun * passes.flat().length > MOST_TOTALS / 2) rowRun /= 2;
  const [runs, rowRuns, each] = [columns.size / run, rows.size / rowRun, run * rowRun];
  const rowsPerBlock = BLOCK / lanes;
  const rowBlocks = Math.ceil(rowRuns / rowsPerBlock);
  const turns = Math.ceil(runs / (splits * lanes));
  const full = stores.filter(isFull);
  const perRow = stores.filter((store) => !isFull(store));
  const streamed = readsOf(passes.flat()).filter(({ at }) => columns.stridesOf(at).some((stride) => stride !== 0));
  const holds =
    tuning.parallel &&
    splits === 1 &&
    passes.length + Math.sign(full.length) > 1 &&
    turns * each * new Set(streamed.map(({ node }) => node)).size <= HELD.values &&
    turns * each * weightOf(expressions) <= HELD.weight;

  function print(printing: Printing, body: Body, block: string): void {
    const { source } = printing;
    const inner = acrossRows ? rowsPerBlock : lanes;
    const [low, high] = [`t.local.x & ${inner - 1}`, `t.local.x >> ${Math.log2(inner)}`].map(body.bind);
    const [lane, rowInBlock] = acrossRows ? [high, low] : [low, high];
    const blocksAcross = splits > 1 ? source.size(rowBlocks) : '';
    const split = splits > 1 ? body.bind(`Math.trunc(${block} / ${blocksAcross})`) : undefined;
    const wanted = body.bind(`${split ? `(${block} % ${blocksAcross})` : block} * ${rowsPerBlock} + ${rowInBlock}`);
    const lastRow = source.size(rowRuns - 1);
    const inside = `${wanted} <= ${lastRow}`;
    const first = split ? body.bind(`${split} * ${lanes} + ${lane}`) : lane;
    const [count, step] = [source.size(runs), split ? source.size(splits * lanes) : lanes];
    source.reach(columns.size + splits * lanes * run);
    const known = new Map<Expression, string[]>();
    const exact = splits * lanes === 1 || (source.specialised && runs % (splits * lanes) === 0);
    const along = new Place(source, columns, first, run);
    const pointAt = (scope: Body, row: Place, column: string): Point =>
      new Point(printing, scope, rowRun > 1 ? [along.at(column), row] : [row, along.at(column)], each, known);

    const looping = (scope: Body, row: Place, visit: Visit): void => {
      const turn = source.name();
      scope.nest(`for (let ${turn} = t.index(0); ${turn} < ${source.size(turns)}; ${turn}++)`, (loop) => {
        const column = splits * lanes === 1 ? turn : loop.bind(`${turn} * ${step} + ${first}`);
        loop.nest(exact ? '' : `if (${column} < ${count})`, (guarded) => {
          visit(pointAt(guarded, row, column), guarded);
        });
      });
    };

    /** Every pass names the same loads, so only the first makes them. A thread that runs off the row's end repeats its last run. */
    const unrolled = (scope: Body, row: Place, visit: Visit, storing = false): void => {
      const held = Array.from({ length: turns }, (_, turn) => {
        const column = scope.bind(`${turn * lanes} + ${first}`);
        const guard = exact || turn < turns - 1 ? undefined : scope.bind(`${column} < ${count}`);
        return { guard, column: guard ? scope.bind(`Math.min(${column}, ${count} - 1)`) : column };
      });
      for (const { column } of held) pointAt(scope, row, column).fetch(streamed);
      for (const { column, guard } of held) {
        if (storing && guard) scope.nest(`if (${guard})`, (inner) => visit(pointAt(inner, row, column), inner));
        else visit(pointAt(scope, row, column), scope, guard);
      }
    };
    const overRow: typeof unrolled = holds ? unrolled : looping;

    const overPasses = (scope: Body, row: Place): void => {
      for (const pass of passes) {
        const totals = pass.map(({ dtype: given, reduction }) => {
          // One thread adding a long row needs the wider sum; many threads keep the error down as a tree does.
          const dtype = !tuning.parallel && given === 'f32' && reduction === 'sum' ? 'f64' : given;
          const start = literal(neutralOf(reduction, dtype), dtype);
          return Array.from({ length: rowRun }, (): Total => ({ name: scope.variable(start), reduction, dtype }));
        });
        overRow(scope, row, (point, loop, guard) => {
          for (const [i, { reduction, args }] of pass.entries()) {
            const values = point.values(args[0]);
            const terms = rowRun > 1 ? values : [values.reduce((a, b) => loop.bind(combine(reduction, a, b)))];
            for (const [k, { name }] of totals[i].entries())
              loop.add(`${guard ? `if (${guard}) ` : ''}${name} = ${combine(reduction, name, terms[k])};`);
          }
        });
        if (lanes > 1) share(tuning, spread, scope, totals.flat());
        for (const [i, reduce] of pass.entries())
          known.set(
            reduce,
            totals[i].map(({ name }) => scope.bind(`t.${reduce.dtype}(${name})`)),
          );
      }
    };

    const storeAll = (scope: Body, row: Place): void => {
      if (full.length > 0) overRow(scope, row, (point) => point.store(full), true);
      if (perRow.length === 0) return;
      scope.nest(lanes > 1 ? `if (${lane} === 0)` : '', (one) => {
        new Point(printing, one, [row], rowRun, known).store(
          perRow,
          split ? [`${split} * ${source.size(rows.size)}`] : [],
        );
      });
    };

    if (lanes === 1) {
      body.nest(`if (${inside})`, (scope) => {
        const row = new Place(source, rows, wanted, rowRun);
        overPasses(scope, row);
        storeAll(scope, row);
      });
    } else {
      // Threads past the last row work on it again, so that all reach the barriers.
      const row = new Place(source, rows, body.bind(`Math.min(${wanted}, ${lastRow})`), rowRun);
      overPasses(body, row);
      body.nest(`if (${inside})`, (scope) => storeAll(scope, row));
    }
  }

  return { blocks: rowBlocks * splits, totals: rowRun * passes.flat().length, print };
}
