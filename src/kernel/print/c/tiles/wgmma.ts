// Products by Hopper's wgmma. Four warps multiply 64 rows together, and the instructions run on after they are issued.

import { DTYPES } from '../../../../base/dtype.js';
import { type Factor, heldBy, type TileProduct } from '../../../tiles.js';
import { braced, placeholders, sumAt, type TileContext, times, unrolled, wordsAt } from './context.js';
import { finishesAtOnce, instructionColumns, isInRegisters, operandType, termsAreAdjacent } from './cores.js';
import { tileOf } from './plan.js';

/** An instruction takes this many bytes of each sum's terms. */
const STEP_BYTES = 32;
const COMMIT = 'asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");';
const FENCE = 'asm volatile("wgmma.fence.sync.aligned;" ::: "memory");';

/** Waits until only this many of the latest products are still running. */
export function waitForProducts(running: number): string {
  return `asm volatile("wgmma.wait_group.sync.aligned ${running};" ::: "memory");`;
}

/** Each warpgroup has a named barrier, from 2 up, at which it meets the one before it. */
export const AWAIT_TURN = 'asm volatile("bar.sync %0, 256;" :: "r"(2 + warpgroup) : "memory");';

export function passTurn(warps: number): string {
  return `asm volatile("bar.arrive %0, 256;" :: "r"(warpgroup == ${warps / 4 - 1} ? 2 : 3 + warpgroup) : "memory");`;
}

/** Keeps the compiler from moving the uses of these registers across this point. */
export function pin(name: string): string {
  return `fr_pin(${name});`;
}

/** The matrix descriptor of an operand in shared memory, from its row or column `first`, for the terms of `step`. */
function descriptor({ program, c }: TileContext, { array }: Factor, adjacent: boolean, first: string): string {
  const { rows, panel } = tileOf(program, array);
  const { bytes } = DTYPES[program.arrays[array].dtype];
  const [width, panelBytes] = [panel * bytes, rows * panel * bytes];
  const offset = adjacent
    ? `step / ${width / STEP_BYTES} * ${panelBytes} + step % ${width / STEP_BYTES} * ${STEP_BYTES} + (${first}) * ${width}`
    : `(${first}) / ${panel} * ${panelBytes} + step * ${(STEP_BYTES / bytes) * width}`;
  const swizzle = { 128: 1, 64: 2, 32: 3 }[width];
  return `fr_descriptor<${adjacent ? 16 : panelBytes}, ${8 * width}, ${swizzle}>(${c.array(array)}_at, ${offset})`;
}

/** The instructions for all the terms of `columns` columns from `first`, into the registers that `sum` names. */
function steps(
  context: TileContext,
  product: TileProduct,
  { columns, first, adds }: { columns: number; first: string; adds: boolean },
  sum: (at: number) => string,
): string[] {
  const { program, plan, c } = context;
  const { a, b, dtype, terms } = product;
  const { bytes, kind } = DTYPES[dtype];
  const [aAdjacent, bAdjacent] = termsAreAdjacent(product);
  const held = isInRegisters(program, a);
  const count = columns / 2;
  const left = held
    ? wordsAt(c.array(a.array), terms).map((word) => `"r"(${word})`)
    : [`"l"(${descriptor(context, a, aAdjacent, `${16 * plan.warps} * band + 64 * warpgroup`)})`];
  const inputs = [...left, `"l"(${descriptor(context, b, bAdjacent, first)})`].join(', ');
  const type = operandType(dtype);
  const name = `wgmma.mma_async.sync.aligned.m64n${columns}k${STEP_BYTES / bytes}.${kind === 'float' ? 'f32' : 's32'}.${type}.${type}`;
  const transposes = bytes === 2 ? [...(held ? [] : [aAdjacent]), bAdjacent].map((it) => Number(!it)) : [];
  const instruction = (scale: 0 | 1): string => {
    const operands = [placeholders(0, count), held ? placeholders(count, 4) : `%${count}`, `%${count + left.length}`];
    const flags = [scale, ...(kind === 'float' ? [1, 1] : []), ...transposes];
    const outputs = times(count, (at) => `"${scale ? '+' : '='}${kind === 'float' ? 'f' : 'r'}"(${sum(at)})`);
    return `asm volatile("${name} ${[...operands, ...flags].join(', ')};" : ${outputs.join(', ')} : ${inputs});`;
  };
  const body = adds ? [instruction(1)] : [`if (step == 0) ${instruction(0)}`, `else ${instruction(1)}`];
  return unrolled('step', (terms * bytes) / STEP_BYTES, body);
}

export function wgmma(context: TileContext, product: TileProduct): string[] {
  const { program, plan, c } = context;
  const { accumulates, columns, a } = product;
  const held = heldBy(plan.warps, product);
  const sum = c.array(product.sum);
  if (!finishesAtOnce(product)) {
    const part = { columns, first: '0', adds: accumulates };
    return [
      ...(accumulates ? [pin(sum)] : []),
      ...(isInRegisters(program, a) ? [pin(`${c.array(a.array)}_words`)] : []),
      FENCE,
      ...unrolled(
        'band',
        held.rows / 2,
        steps(context, product, part, (at) => `${sum}[${sumAt(held.columns, at)}]`),
      ),
      COMMIT,
    ];
  }
  const width = instructionColumns(product);
  const part = { columns: width, first: `${width} * half`, adds: false };
  const add = (at: number): string =>
    `${sum}[${sumAt(held.columns, at, `${width / 8} * half`)}] ${accumulates ? '+=' : '='} part[${at}];`;
  const body = [
    `float part[${width / 2}];`,
    FENCE,
    ...steps(context, product, part, (at) => `part[${at}]`),
    COMMIT,
    waitForProducts(0),
    pin('part'),
    times(width / 2, add).join(' '),
    pin(sum),
  ];
  return braced('', unrolled('band', held.rows / 2, unrolled('half', columns / width, body)));
}
