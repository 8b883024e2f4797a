// Finds loads of the even and the odd elements of one array, such as a gated MLP's, so that one wide load can serve both.

import { type Expression, keyOf, readsOf, walk } from '../expression.js';
import type { Store } from '../write-back.js';

/** Marks each such load as one of two neighbours. Only elements that the stores read anyway are then loaded. */
export function withPairs(stores: readonly Store[]): readonly Store[] {
  const roots = stores.map(({ expression }) => expression);
  const strided = readsOf(roots).filter(
    ({ kind, at: { strides } }) => kind === 'load' && strides.includes(2) && strides.every((step) => step % 2 === 0),
  );
  const keys = new Set(strided.map(keyOf));
  const paired = new Set<Expression>(
    strided.filter((read) => {
      const offset = read.at.offset + (read.at.offset % 2 === 0 ? 1 : -1);
      return keys.has(keyOf({ ...read, at: { ...read.at, offset } }));
    }),
  );
  if (paired.size === 0) return stores;
  // Stores that share a reduction must still share it afterwards.
  const marked = new Map<Expression, Expression>();
  for (const part of walk(roots)) {
    const among = part.kind === 'load' && paired.has(part) && { among: { index: part.at.offset % 2, count: 2 } };
    marked.set(part, { ...part, ...among, args: part.args.map((arg) => marked.get(arg) as Expression) });
  }
  return stores.map((store) => ({ ...store, expression: marked.get(store.expression) as Expression }));
}
