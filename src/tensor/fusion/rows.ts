// Prints a group with reductions: passes over each row, and then the stores.

import type { DType } from '../../base/dtype.js';
import type { Shape } from '../strides.js';
import { neutralOf, type Reduction } from '../value.js';
import { type Expression, readsOf, walk, weightOf } from './expression.js';
import { Axes, accessesOf } from './group.js';
import type { Part } from './parts.js';
import { literal, Place, Point, type Printing, runLength } from './point.js';
import type { Body } from './source.js';
import { BLOCK, type Spread, type Tuning } from './tuning.js';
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

/** Leaves every thread of a row with the combination of all their values. */
function share(
  tuning: Tuning,
  { lanes, acrossRows }: Spread,
  body: Body,
  { reduction }: Reduce,
  dtype: DType,
  total: string,
): void {
  const apart = acrossRows ? BLOCK / lanes : 1;
  let mask = apart;
  for (; mask < Math.min(apart * lanes, tuning.warpSize); mask *= 2) {
    body.add(`${total} = ${combine(reduction, total, `t.shuffleXor(${total}, ${mask})`)};`);
  }
  const remaining = (apart * lanes) / mask;
  if (remaining === 1) return;
  const cells = body.bind(`t.shared('${dtype}', ${BLOCK}) /* ${total} */`);
  body.add(`${cells}[t.local.x] = ${total};`);
  body.add('t.barrier();');
  const first = body.bind(`t.local.x & ${(BLOCK - 1) & ~(apart * lanes - mask)}`);
  body.add(`${total} = ${cells}[${first}];`);
  for (let i = 1; i < remaining; i++)
    body.add(`${total} = ${combine(reduction, total, `${cells}[${first} + ${i * mask}]`)};`);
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
  let run = tuning.parallel && !acrossRows ? runLength(columns, stores) : 1;
  while (run > 1 && run * lanes > columns.size) run /= 2;
  const runs = columns.size / run;
  const rowsPerBlock = BLOCK / lanes;
  const rowBlocks = Math.ceil(rows.size / rowsPerBlock);
  const turns = Math.ceil(runs / (splits * lanes));
  const passes = passesOf(expressions);
  const full = stores.filter(isFull);
  const perRow = stores.filter((store) => !isFull(store));
  const streamed = readsOf(passes.flat()).filter(({ at }) => columns.stridesOf(at).some((stride) => stride !== 0));
  const holds =
    tuning.parallel &&
    splits === 1 &&
    passes.length + Math.sign(full.length) > 1 &&
    turns * run * new Set(streamed.map(({ node }) => node)).size <= HELD.values &&
    turns * run * weightOf(expressions) <= HELD.weight;

  function print(printing: Printing, body: Body, block: string): void {
    const { source } = printing;
    const inner = acrossRows ? rowsPerBlock : lanes;
    const [low, high] = [`t.local.x & ${inner - 1}`, `t.local.x >> ${Math.log2(inner)}`].map(body.bind);
    const [lane, rowInBlock] = acrossRows ? [high, low] : [low, high];
    const blocksAcross = splits > 1 ? source.size(rowBlocks) : '';
    const split = splits > 1 ? body.bind(`Math.trunc(${block} / ${blocksAcross})`) : undefined;
    const wanted = body.bind(`${split ? `(${block} % ${blocksAcross})` : block} * ${rowsPerBlock} + ${rowInBlock}`);
    const lastRow = source.size(rows.size - 1);
    const inside = `${wanted} <= ${lastRow}`;
    const first = split ? body.bind(`${split} * ${lanes} + ${lane}`) : lane;
    const [count, step] = [source.size(runs), split ? source.size(splits * lanes) : lanes];
    source.reach(columns.size + splits * lanes * run);
    const known = new Map<Expression, string>();
    const exact = splits * lanes === 1 || (source.specialised && runs % (splits * lanes) === 0);
    const along = new Place(source, columns, first, run);

    const looping = (scope: Body, row: Place, visit: Visit): void => {
      const turn = source.name();
      scope.nest(`for (let ${turn} = t.index(0); ${turn} < ${source.size(turns)}; ${turn}++)`, (loop) => {
        const column = splits * lanes === 1 ? turn : loop.bind(`${turn} * ${step} + ${first}`);
        loop.nest(exact ? '' : `if (${column} < ${count})`, (guarded) => {
          visit(new Point(printing, guarded, [row, along.at(column)], run, known), guarded);
        });
      });
    };

    /** Every pass names the same loads, so only the first makes them. A thread that runs off the row's end repeats its last run. */
    const unrolled = (scope: Body, row: Place, visit: Visit, storing = false): void => {
      const held = Array.from({ length: turns }, (_, turn) => {
        const column = scope.bind(`${turn * lanes} + ${first}`);
        const guard = exact || turn < turns - 1 ? undefined : scope.bind(`${column} < ${count}`);
        const places = [row, along.at(guard ? scope.bind(`Math.min(${column}, ${count} - 1)`) : column)];
        return { guard, pointIn: (inner: Body) => new Point(printing, inner, places, run, known) };
      });
      for (const { pointIn } of held) pointIn(scope).fetch(streamed);
      for (const { pointIn, guard } of held) {
        if (storing && guard) scope.nest(`if (${guard})`, (inner) => visit(pointIn(inner), inner));
        else visit(pointIn(scope), scope, guard);
      }
    };
    const overRow: typeof unrolled = holds ? unrolled : looping;

    const overPasses = (scope: Body, row: Place): void => {
      for (const pass of passes) {
        // One thread adding a long row needs the wider sum; many threads keep the error down as a tree does.
        const types = pass.map(({ dtype, reduction }) =>
          !tuning.parallel && dtype === 'f32' && reduction === 'sum' ? 'f64' : dtype,
        );
        const totals = pass.map(({ reduction }, i) =>
          scope.variable(literal(neutralOf(reduction, types[i]), types[i])),
        );
        overRow(scope, row, (point, loop, guard) => {
          for (const [i, { reduction, args }] of pass.entries()) {
            const joined = point.values(args[0]).reduce((a, b) => loop.bind(combine(reduction, a, b)));
            loop.add(`${guard ? `if (${guard}) ` : ''}${totals[i]} = ${combine(reduction, totals[i], joined)};`);
          }
        });
        for (const [i, reduce] of pass.entries()) {
          if (lanes > 1) share(tuning, spread, scope, reduce, types[i], totals[i]);
          known.set(reduce, scope.bind(`t.${reduce.dtype}(${totals[i]})`));
        }
      }
    };

    const storeAll = (scope: Body, row: Place): void => {
      if (full.length > 0) overRow(scope, row, (point) => point.store(full), true);
      if (perRow.length === 0) return;
      scope.nest(lanes > 1 ? `if (${lane} === 0)` : '', (one) => {
        new Point(printing, one, [row], 1, known).store(perRow, split ? [`${split} * ${source.size(rows.size)}`] : []);
      });
    };

    if (lanes === 1) {
      body.nest(`if (${inside})`, (scope) => {
        const row = new Place(source, rows, wanted);
        overPasses(scope, row);
        storeAll(scope, row);
      });
    } else {
      // Threads past the last row work on it again, so that all reach the barriers.
      const row = new Place(source, rows, body.bind(`Math.min(${wanted}, ${lastRow})`));
      overPasses(body, row);
      body.nest(`if (${inside})`, (scope) => storeAll(scope, row));
    }
  }

  return { blocks: rowBlocks * splits, print };
}
