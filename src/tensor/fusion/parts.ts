// Prints one group's share of a kernel. A part gets its own range of blocks, so several can share a launch.

import type { DType } from '../../base/dtype.js';
import { Mode } from '../../command/command.js';
import type { Allocation } from '../../runtime/memory.js';
import type { Shape } from '../strides.js';
import { type Node, neutralOf, type Reduction } from '../value.js';
import { type Expression, walk } from './expression.js';
import { Axes, accessesOf } from './group.js';
import { literal, Place, Point, type Printing, runLength } from './point.js';
import type { Body } from './source.js';
import { BLOCK, type Spread, type Tuning } from './tuning.js';
import type { Store } from './write-back.js';

export interface Part {
  readonly blocks: number;
  /** `block` names the block's number within the part. */
  print(printing: Printing, body: Body, block: string): void;
}

const ATOMICS = { sum: 'Add', max: 'Max', min: 'Min' } as const;

/** Below this many elements, more threads matter more than wider loads. */
const LEAST_FOR_RUNS = 8192;

function eachElement(axes: Axes, run: number, print: (point: Point, body: Body, printing: Printing) => void): Part {
  const count = axes.size / run;
  return {
    blocks: Math.ceil(count / BLOCK),
    print(printing, outer, block) {
      const { source } = printing;
      const index = outer.bind(block === 't.block.x' ? 't.global.x' : `${block} * ${BLOCK} + t.local.x`);
      outer.nest(`if (${index} < ${source.size(count)})`, (body) => {
        print(new Point(printing, body, [new Place(source, axes, index, run)], run), body, printing);
      });
    },
  };
}

export function mapPart(tuning: Tuning, domain: Shape, stores: readonly Store[]): Part {
  const accesses = [...accessesOf(stores.map((store) => store.expression)), ...stores.map((store) => store.at)];
  const axes = new Axes(domain, () => true, accesses);
  const run = tuning.parallel && axes.size >= LEAST_FOR_RUNS ? runLength(axes, stores) : 1;
  return eachElement(axes, run, (point) => point.store(stores));
}

/** Combines each update with its row of memory, which starts as the reduction's neutral value. */
export function scatterPart(
  node: Extract<Node, { kind: 'scatter' }>,
  args: readonly Expression[],
  memory: Allocation,
): Part {
  const axes = new Axes(node.operands[0].shape, () => true, [...accessesOf(args), node.into]);
  return eachElement(axes, 1, (point, body, { source }) => {
    const [update, index, bound] = args.map((arg) => point.values(arg)[0]);
    const { inside, offset } = point.row(index, bound, node.step);
    const array = source.array(memory, node.dtype, Mode.Accumulate);
    body.add(
      `if (${inside}) t.atomic${ATOMICS[node.reduction]}(${array}, ${offset} + ${point.index(node.into, 0)}, ${update});`,
    );
  });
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
    const turns = source.size(Math.ceil(runs / (splits * lanes)));
    source.reach(columns.size + splits * lanes * run);
    const known = new Map<Expression, string>();

    const overRow = (scope: Body, row: Place, visit: (point: Point, loop: Body) => void): void => {
      const turn = source.name();
      scope.nest(`for (let ${turn} = t.index(0); ${turn} < ${turns}; ${turn}++)`, (loop) => {
        const column = splits * lanes === 1 ? turn : loop.bind(`${turn} * ${step} + ${first}`);
        const exact = splits * lanes === 1 || (source.specialised && runs % (splits * lanes) === 0);
        loop.nest(exact ? '' : `if (${column} < ${count})`, (guarded) => {
          visit(new Point(printing, guarded, [row, new Place(source, columns, column, run)], run, known), guarded);
        });
      });
    };

    const overPasses = (scope: Body, row: Place): void => {
      for (const pass of passesOf(expressions)) {
        // One thread adding a long row needs the wider sum; many threads keep the error down as a tree does.
        const types = pass.map(({ dtype, reduction }) =>
          !tuning.parallel && dtype === 'f32' && reduction === 'sum' ? 'f64' : dtype,
        );
        const totals = pass.map(({ reduction }, i) =>
          scope.variable(literal(neutralOf(reduction, types[i]), types[i])),
        );
        overRow(scope, row, (point, loop) => {
          for (const [i, { reduction, args }] of pass.entries()) {
            const joined = point.values(args[0]).reduce((a, b) => loop.bind(combine(reduction, a, b)));
            loop.add(`${totals[i]} = ${combine(reduction, totals[i], joined)};`);
          }
        });
        for (const [i, reduce] of pass.entries()) {
          if (lanes > 1) share(tuning, spread, scope, reduce, types[i], totals[i]);
          known.set(reduce, scope.bind(`t.${reduce.dtype}(${totals[i]})`));
        }
      }
    };

    const storeAll = (scope: Body, row: Place): void => {
      const full = stores.filter(isFull);
      const perRow = stores.filter((store) => !isFull(store));
      if (full.length > 0) overRow(scope, row, (point) => point.store(full));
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
