// Writes each view in terms of the kernel's arguments, where it can be, so that a launch can describe it to the copy engine.

import type { Expression, Statement } from '../../ir.js';
import type { View } from '../../tiles.js';
import { assignments, eachStatement, mapOperands, someExpression } from '../../walk.js';
import type { Builder } from '../builder.js';

export function resolveViews({ body, arrays }: Builder, views: Iterable<View>): (View | undefined)[] {
  const counts = assignments(body);
  const values = new Map<number, Expression>();
  const stores: (Statement & { kind: 'store' })[] = [];
  const zeroed = new Set<number>();
  eachStatement(body, (it) => {
    if (it.kind === 'zero') zeroed.add(it.array);
    if (it.kind === 'assign' && counts.get(it.target) === 1) values.set(it.target, it.value);
    if (it.kind === 'store' && arrays[it.access.array].space === 'local') stores.push(it);
  });

  const onlyValue = (array: number, index: Expression): Expression | undefined => {
    const differs = (other: Expression): boolean =>
      other.kind === 'constant' && index.kind === 'constant' && other.value !== index.value;
    const writers = stores.filter(({ access }) => access.array === array && !differs(access.index));
    return !zeroed.has(array) && writers.length === 1 && writers[0].access.index.kind === 'constant'
      ? writers[0].value
      : undefined;
  };
  /** The depth is bounded, since an element can be computed from itself. */
  const resolve = (it: Expression, depth = 0): Expression => {
    const isElement = it.kind === 'load' && it.access.index.kind === 'constant';
    const value = it.kind === 'variable' ? values.get(it.id) : isElement && onlyValue(it.access.array, it.access.index);
    return value && depth < 12 ? resolve(value, depth + 1) : mapOperands(it, (operand) => resolve(operand, depth));
  };
  const varies = (it: Expression): boolean =>
    ['variable', 'load', 'geometry', 'narrow'].includes(it.kind) || it.type === 'f32';

  return [...views].map((view) => {
    const [shape, strides] = [view.shape, view.strides].map((list) => list.map((it) => resolve(it)));
    const offset = resolve(view.offset);
    const known = ![offset, ...shape, ...strides].some((it) => someExpression(it, varies));
    return known ? { array: view.array, shape, strides, offset } : undefined;
  });
}
