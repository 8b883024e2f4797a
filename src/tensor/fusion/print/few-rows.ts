// Prints a matmul of a few rows with its epilogue. Most of a block's warps split the inner dimension of its 16 columns. The others
// load the epilogue's inputs meanwhile, and then run it, with eight threads for each row and two adjacent columns for each thread.

import { getOrInsert } from '../../../base/containers/memoise.js';
import { widened } from '../../../base/dtype.js';
import { Mode } from '../../../command/command.js';
import type { Matmul } from '../../../command/library-calls.js';
import { packedProduct } from '../../packed/few-rows.js';
import { type Expression, keyOf, type Read } from '../expression.js';
import { COLUMNS } from '../few-rows.js';
import { Axes, type FewRows } from '../group.js';
import type { Tuning } from '../tuning.js';
import type { Store } from '../write-back.js';
import { literal, Place, Point, type Printing } from './point.js';
import { Body } from './source.js';

const SHORT_DEPTH = 4096;
const LIGHT_ROWS = 4;

interface Plan {
  /** The warps that multiply. */
  readonly warps: number;
  /** How many terms a warp takes at a time on tensor cores, or 0 without them. */
  readonly terms: number;
}

function planOf({ dtype, m, n, k }: Matmul, { processors, warpSize, tensorCores }: Tuning): Plan {
  // With few blocks, each needs more warps to use its multiprocessor's share of the memory bandwidth.
  const few = n / COLUMNS < 2 * processors;
  const light = m <= LIGHT_ROWS;
  const mostWarps = (few || light ? 512 : 256) / warpSize;
  // A warp loads its first step of weights while the previous kernel is still running, so it is best if one step covers
  // all its terms. More rows need more registers, and then short steps let several small kernels be resident on a
  // multiprocessor at once.
  const short = few && k <= (light ? 64 * mostWarps : SHORT_DEPTH);
  const terms = (tensorCores.includes(dtype) && (short ? [64, 32] : [128, 64, 32]).find((one) => k % one === 0)) || 0;
  return { terms, warps: terms > 0 ? Math.min(k / terms, mostWarps) : 8 };
}

/** An operand's array, where it starts, and the step from one of its vectors to the next. */
type Vectors = readonly [array: string, start: string, step: number];

/** Each warp writes its partial sums as [warp, row, column]. In a warp of 64, the upper lanes hold copies. */
function onTensorCores(
  { m, k }: Matmul,
  { warps, terms }: Plan,
  [w, wAt, wStep]: Vectors,
  [x, xAt, xStep]: Vectors,
): string {
  return `const tile = t.tile();
for (let k = t.warp * ${terms}; k < ${k}; k += ${warps * terms}) {
t.mmaTransposed(tile, ${w}, ${wAt} + k, ${wStep}, ${x}, ${xAt} + k, ${xStep}, ${terms}, ${m});
}
for (let e = 0; e < 8; e++) {
const own = 2 * (t.lane & 3) + (e & 1) + 2 * (e & 4);
if (own < ${m} && t.lane < 32) sums[(t.warp * ${m} + own) * 16 + ((t.lane >> 2) & 7) + 4 * (e & 2)] = tile[e];
}`;
}

/** Each of 8 warps takes two columns, and writes its sums as [row, column]. */
function onScalarCores({ m, k }: Matmul, [w, wAt, wStep]: Vectors, [x, xAt, xStep]: Vectors): string {
  return `const mine = t.array('f32', ${2 * m});
for (let k = t.lane * 4; k < ${k}; k += t.warpSize * 4) {
const upper = t.load(${w}, ${wAt} + t.warp * ${wStep} + k, 4);
const lower = t.load(${w}, ${wAt} + (t.warp + 8) * ${wStep} + k, 4);
for (let own = 0; own < ${m}; own++) {
const x = t.load(${x}, ${xAt} + own * ${xStep} + k, 4);
for (let e = 0; e < 4; e++) {
mine[2 * own] += upper[e] * x[e];
mine[2 * own + 1] += lower[e] * x[e];
}
}
}
for (let i = 0; i < ${2 * m}; i++) {
const sum = t.warpSum(mine[i]);
if (t.lane === 0) sums[(i >> 1) * 16 + (i & 1) * 8 + t.warp] = sum;
}`;
}

/** An epilogue's parts, down to the matmul's result and to sums of partial sums. */
function partsOf(roots: readonly Expression[], { sums }: FewRows): Expression[] {
  const seen = new Set(roots);
  for (const part of seen) if (!sums.has(part) && part.kind !== 'reduce') for (const arg of part.args) seen.add(arg);
  return [...seen];
}

const acrossRow = (total: string): string =>
  `for (let bit = 0; bit < 3; bit++) ${total} += t.shuffleXor(${total}, 1 << bit);`;

/** Returns the launch's shape. */
export function printFewRows(
  printing: Printing,
  fewRows: FewRows,
  stores: readonly Store[],
  tuning: Tuning,
): { blocks: number; block: number; registers?: number } {
  const { source, memoryOf } = printing;
  const { call, operands, domain, partials } = fewRows;
  const { m, n } = call;
  const packed = call.packed && packedProduct(call, call.packed, tuning);
  const plan = packed ? { warps: packed.warps, terms: 0 } : planOf(call, tuning);
  const [blocks, parts] = [n / COLUMNS, packed?.parts ?? (plan.terms > 0 ? plan.warps : 1)];
  const arrayOf = (read: Read): string => source.array(memoryOf(read.node), read.dtype, Mode.Read);
  const [a, b] = operands.args as Read[];
  const weights: Vectors = [arrayOf(b), `${b.at.offset} + t.block.x * ${COLUMNS * call.b.column}`, call.b.column];
  const rows: Vectors = [arrayOf(a), `${a.at.offset}`, call.a.row];

  const own = stores.filter(({ expression }) => expression === operands);
  const summed = stores.filter(({ expression }) => partials.has(expression));
  const maps = stores.filter((store) => !own.includes(store) && !summed.includes(store));
  const roots = [...maps.map(({ expression }) => expression), ...summed.map(({ expression }) => expression.args[0])];
  const known = new Map<Expression, readonly string[]>();
  for (const [sum, which] of fewRows.sums)
    known.set(sum, which === 'both' ? ['even', 'odd'] : [['even', 'odd'][which]]);
  const all = partsOf(roots, fewRows);
  const accesses = [...all, ...maps].flatMap((one) => ('at' in one ? [one.at] : []));
  const run = domain[1] === n ? 2 : 1;
  const places = [new Place(source, new Axes(domain, () => true, accesses), 'pair', run)];

  const body = new Body(source);
  body.add(`const sums = t.shared('f32', ${parts * m * COLUMNS});
const thread = Math.max(0, t.local.x - ${plan.warps} * t.warpSize);
const row = Math.min(thread >> 3, ${m - 1});
const pair = row * ${n / 2} + t.block.x * 8 + (thread & 7);`);
  const held = new Map<string, { input: Expression; names: string[] }>();
  for (const input of all.filter(({ kind }) => kind === 'load' || kind === 'reduce')) {
    const isSum = input.kind === 'reduce';
    const { names } = getOrInsert(held, isSum ? `sum ${keyOf(input.args[0])}` : keyOf(input), () => {
      const length = isSum ? 1 : run;
      return { input, names: Array.from({ length }, () => body.variable(literal(0, widened(input.dtype)))) };
    });
    known.set(input, names);
  }
  const product =
    packed?.text({ words: weights[0], x: rows[0], start: rows[1] }) ??
    (plan.terms > 0 ? onTensorCores(call, plan, weights, rows) : onScalarCores(call, weights, rows));
  body.nest(`if (t.warp < ${plan.warps})`, (inner) => inner.add(product));
  body.nest('else', (inner) => {
    const point = new Point(printing, inner, places, run);
    for (const { input, names } of held.values()) {
      if (input.kind === 'load') {
        for (const [i, value] of point.values(input).entries()) inner.add(`${names[i]} = ${value};`);
        continue;
      }
      const partial = input.args[0] as Read;
      const count = partial.node.shape[1];
      const term = `i + (thread & 7) < ${count} ? ${arrayOf(partial)}[row * ${count} + i + (thread & 7)] : 0`;
      inner.add(`for (let i = 0; i < ${count}; i += 8) ${names[0]} += ${term};`);
    }
    for (const { input, names } of held.values()) if (input.kind === 'reduce') inner.add(acrossRow(names[0]));
  });
  body.add(`t.barrier();
if (t.warp < ${plan.warps}) return;
let even = t.f32(0);
let odd = t.f32(0);
for (let part = 0; part < ${parts}; part++) {
even += sums[(part * ${m} + row) * 16 + 2 * (thread & 7)];
odd += sums[(part * ${m} + row) * 16 + 2 * (thread & 7) + 1];
}`);
  const totals = summed.map(({ expression }) => {
    const total = body.variable(new Point(printing, body, places, run, known).values(expression.args[0]).join(' + '));
    body.add(acrossRow(total));
    return total;
  });
  body.nest(`if (thread < ${8 * m})`, (inner) => {
    for (const { memory } of own)
      inner.add(`t.store(${source.array(memory, 'f32', Mode.Overwrite)}, 2 * pair, [even, odd]);`);
    new Point(printing, inner, places, run, known).store(maps);
    for (const [i, { memory }] of summed.entries()) {
      const array = source.array(memory, 'f32', Mode.Overwrite);
      inner.add(`if ((thread & 7) === 0) ${array}[row * ${blocks} + t.block.x] = ${totals[i]};`);
    }
  });
  const block = (plan.warps + Math.ceil((8 * m) / tuning.warpSize)) * tuning.warpSize;
  return { blocks, block, registers: packed?.registers };
}
