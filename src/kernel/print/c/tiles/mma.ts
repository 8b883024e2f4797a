// Products by mma.sync. A warp multiplies 16 rows by 8 columns at a time, from fragments that it loads to registers.

import { DTYPES } from '../../../../base/dtype.js';
import { type Factor, heldBy, type TileProduct } from '../../../tiles.js';
import { placeholders, sumAt, type TileContext, times, unrolled, wordsAt } from './context.js';
import { isInRegisters, operandType, termsAreAdjacent } from './cores.js';
import { tileOf } from './plan.js';

const STEP_BYTES = 32;
/** The tensor cores round their sums towards zero, so in full f32 they sum only this many steps before an ordinary add. */
const EXACT_STEPS = 4;

/** The swizzled offset of a row's byte. The byte is a constant, plus a `part` that differs between lanes. */
function offsetIn({ program }: TileContext, array: number, row: string, byte: string, part: string): string {
  const { rows, panel } = tileOf(program, array);
  return `fr_swizzled<${rows}, ${panel * DTYPES[program.arrays[array].dtype].bytes}>(${row}, ${byte}, ${part})`;
}

/** Fills `words` with the fragment of 16 rows of the left operand, or of 16 columns of the right one, from `first`. */
function fragment(context: TileContext, product: TileProduct, side: 0 | 1, words: string, first: string): string[] {
  const { program, c } = context;
  const factor: Factor = side === 0 ? product.a : product.b;
  const { array } = factor;
  const name = c.array(array);
  const { bytes } = DTYPES[product.dtype];
  const adjacents = termsAreAdjacent(product);
  const adjacent = adjacents[side];
  const fill = (word: (at: number) => string): string[] => times(4, (at) => `${words}[${at}] = ${word(at)};`);
  if (isInRegisters(program, factor)) {
    if (bytes === 2) return fill((at) => wordsAt(name, product.terms)[at]);
    const across = product.terms / 4;
    return fill((at) => `__float_as_uint(${name}[${2 * across} * band + 2 * step + ${(at & 1) * across + (at >> 1)}])`);
  }
  // A sum may take its terms in any order. For tf32, a lane takes those that it would hold in a tile in registers.
  const permuted = bytes === 4 && (isInRegisters(program, product.a) || !adjacents.every(Boolean));
  if (bytes === 2 || (adjacent && !permuted)) {
    const [row, run] =
      adjacent === (side === 0)
        ? ['(lane & 15)', '(lane & 16)']
        : ['((lane & 7) | (lane >> 1 & 8))', '(lane << 1 & 16)'];
    const offset = adjacent
      ? offsetIn(context, array, `${first}, ${row}`, `${STEP_BYTES} * step`, run)
      : offsetIn(context, array, `16 * step, ${row}`, `2 * (${first})`, run);
    return [`fr_load_matrices<${!adjacent}>(${words}, ${name}_at + ${offset});`];
  }
  return fill((at) => {
    const [later, further] = side === 0 ? [at >> 1, at & 1] : [at & 1, at >> 1];
    const place = `${first} + ${8 * further}`;
    const read = (type: string, term: string): string => {
      const offset = adjacent
        ? offsetIn(context, array, `${place}, lane >> 2`, `${STEP_BYTES} * step`, `${bytes} * (${term})`)
        : offsetIn(
            context,
            array,
            `${STEP_BYTES / bytes} * step, ${term}`,
            `${bytes} * (${place})`,
            `${bytes} * (lane >> 2)`,
          );
      return `*(const ${type}*)((const char*)${name} + ${offset})`;
    };
    if (bytes === 4) return read('unsigned', `2 * (lane & 3) + ${later}`);
    return times(
      4,
      (byte) => `(unsigned)${read('unsigned char', `4 * (lane & 3) + ${16 * later + byte}`)} << ${8 * byte}`,
    ).join(' | ');
  });
}

/** Adds the product of the fragments `left` and `right` to the eight registers that `sum` names. */
function multiply(
  { plan }: TileContext,
  { dtype }: TileProduct,
  left: string,
  right: string,
  sum: (at: number) => string,
): string[] {
  const { bytes, kind } = DTYPES[dtype];
  const parts = plan.cores.longSteps ? 1 : 2;
  const [type, wide] = [operandType(dtype), kind === 'float' ? 'f32' : 's32'];
  const name = `mma.sync.aligned.m16n8k${STEP_BYTES / bytes / parts}.row.col.${wide}.${type}.${type}.${wide}`;
  const [lefts, rights] = [4 / parts, 2 / parts];
  const operands = [placeholders(0, 4), placeholders(4, lefts), placeholders(4 + lefts, rights), placeholders(0, 4)];
  return times(2 * parts, (turn) => {
    const [half, part] = [turn & 1, turn >> 1];
    const outputs = times(4, (at) => `"+${kind === 'float' ? 'f' : 'r'}"(${sum(4 * half + at)})`);
    const inputs = [
      ...times(lefts, (at) => `${left}[${2 * part + at}]`),
      ...times(rights, (at) => `${right}[${2 * half + part + at}]`),
    ];
    return `asm("${name} ${operands.join(', ')};" : ${outputs.join(', ')} : ${inputs.map((it) => `"r"(${it})`).join(', ')});`;
  });
}

export function mma(context: TileContext, product: TileProduct): string[] {
  const { plan, c } = context;
  const { dtype, tf32, terms, columns, accumulates } = product;
  const held = heldBy(plan.warps, product);
  const [bands, steps] = [held.rows / 2, (terms * DTYPES[dtype].bytes) / STEP_BYTES];
  const name = c.array(product.sum);
  const sum = (at: number): string => `${name}[${sumAt(held.columns, at, '2 * pair')}]`;
  const left = (words: string): string[] =>
    fragment(context, product, 0, words, `${16 * plan.warps} * band + 16 * warp`);
  const right = ['unsigned right[4];', ...fragment(context, product, 1, 'right', '16 * pair')];
  const zero = accumulates ? [] : unrolled('at', held.rows * held.columns, [`${name}[at] = 0;`]);
  if (dtype !== 'f32' || tf32) {
    const round = (words: string): string[] => (tf32 ? [`fr_round_tf32(${words});`] : []);
    const each = unrolled('band', bands, multiply(context, product, 'left[band]', 'right', sum));
    return [
      ...zero,
      ...unrolled('step', steps, [
        `unsigned left[${bands}][4];`,
        ...unrolled('band', bands, [...left('left[band]'), ...round('left[band]')]),
        ...unrolled('pair', columns / 16, [...right, ...round('right'), ...each]),
      ]),
    ];
  }

  // Each f32 is split in two tf32, and three products of those are as accurate as one in f32.
  const group = [EXACT_STEPS, 2, 1].find((count) => steps % count === 0) as number;
  const inGroup = (lines: readonly string[]): string[] =>
    unrolled('turn', group, [`const int step = ${group} * group + turn;`, ...lines]);
  const into = (array: string) => (at: number) => `${array}[band][${at}]`;
  const products = [
    ...multiply(context, product, 'rest[band][turn]', 'right', into('small')),
    ...multiply(context, product, 'left[band][turn]', 'right', into('large')),
    ...multiply(context, product, 'left[band][turn]', 'low', into('small')),
  ];
  return [
    ...zero,
    ...unrolled('group', steps / group, [
      `unsigned left[${bands}][${group}][4], rest[${bands}][${group}][4];`,
      ...inGroup(
        unrolled('band', bands, [...left('left[band][turn]'), 'fr_split_tf32(left[band][turn], rest[band][turn]);']),
      ),
      ...unrolled('pair', columns / 16, [
        `float large[${bands}][8] = {}, small[${bands}][8] = {};`,
        ...inGroup([...right, 'unsigned low[4];', 'fr_split_tf32(right, low);', ...unrolled('band', bands, products)]),
        ...unrolled('band', bands, [
          times(8, (at) => `${sum(at)} += large[band][${at}] + small[band][${at}];`).join(' '),
        ]),
      ]),
    ]),
  ];
}
