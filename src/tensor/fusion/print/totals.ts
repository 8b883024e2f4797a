// Running totals: how a kernel adds to them, and how the threads of a block combine theirs.

import type { DType } from '../../../base/dtype.js';
import type { Reduction } from '../../value.js';
import type { Spread, Tuning } from '../tuning.js';
import type { Body } from './source.js';

export interface Total {
  readonly name: string;
  readonly reduction: Reduction;
  readonly dtype: DType;
}

export function combine(reduction: Reduction, a: string, b: string): string {
  return reduction === 'sum' ? `${a} + ${b}` : reduction === 'prod' ? `${a} * ${b}` : `Math.${reduction}(${a}, ${b})`;
}

/**
 * Reduces across a row's threads, by shuffles and then shared memory. It leaves the result in all of them, or in those
 * for which the condition `only` holds.
 */
export function share(
  tuning: Tuning,
  { rowThreads, acrossRows }: Spread,
  size: number,
  body: Body,
  totals: readonly Total[],
  only?: string,
): void {
  const apart = acrossRows ? size / rowThreads : 1;
  const shuffle = (from: number, to: number): void => {
    for (let bit = from; bit < to; bit *= 2) {
      for (const { name, reduction } of totals)
        body.add(`${name} = ${combine(reduction, name, `t.shuffleXor(${name}, ${bit})`)};`);
    }
  };
  const mask = Math.max(apart, Math.min(apart * rowThreads, tuning.warpSize));
  shuffle(apart, mask);
  const remaining = (apart * rowThreads) / mask;
  if (remaining === 1) return;
  const cells = totals.map(({ name, dtype }) => body.bind(`t.shared('${dtype}', ${size}) /* ${name} */`));
  for (const [i, { name }] of totals.entries()) body.add(`${cells[i]}[t.local.x] = ${name};`);
  body.add('t.barrier();');
  const first = body.bind(`t.local.x & ${(size - 1) & ~(apart * rowThreads - mask)}`);
  if (!acrossRows && remaining >= 16) {
    // Each lane takes one warp's total, which is less work than every lane taking all.
    for (const [i, { name }] of totals.entries())
      body.add(`${name} = ${cells[i]}[${first} + (t.local.x & ${remaining - 1}) * ${mask}];`);
    shuffle(1, remaining);
    return;
  }
  body.nest(only ? `if (${only})` : '', (scope) => {
    for (const [i, { name, reduction }] of totals.entries()) {
      const parts = Array.from({ length: remaining }, (_, other) => `${cells[i]}[${first} + ${other * mask}]`);
      scope.add(`${name} = ${parts.reduce((a, b) => combine(reduction, a, b))};`);
    }
  });
}

/**
 * Reduces across a block's rows, whose threads each have f32 totals for their columns. Each list of `totals` takes its
 * turn in shared memory. The results are left in the threads of the first row.
 */
export function shareColumns(
  rowThreads: number,
  size: number,
  body: Body,
  lists: readonly (readonly Total[])[],
  row: string,
): void {
  if (rowThreads === size) return;
  const cells = body.bind(`t.shared('f32', ${lists[0].length * size}) /* columns */`);
  for (const totals of lists) {
    for (const [i, { name }] of totals.entries()) body.add(`${cells}[${i * size} + t.local.x] = ${name};`);
    body.add('t.barrier();');
    body.nest(`if (t.local.x < ${rowThreads})`, (first) => {
      first.nest(`for (let ${row} = 1; ${row} < ${size / rowThreads}; ${row}++)`, (loop) => {
        for (const [i, { name, reduction }] of totals.entries())
          loop.add(
            `${name} = ${combine(reduction, name, `${cells}[${i * size} + ${row} * ${rowThreads} + t.local.x]`)};`,
          );
      });
    });
    body.add('t.barrier();');
  }
}
