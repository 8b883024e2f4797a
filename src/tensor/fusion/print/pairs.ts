// Finds loads of the even and the odd elements of one array, such as a gated MLP's, so that one wide load can serve both.

import { type Expression, keyOf, type Read, readsOf, rewriteAll } from '../expression.js';
import type { Store } from '../write-back.js';

/** Marks each such load as one of two neighbours. Only elements that the stores read anyway are then loaded. */
export function withPairs(stores: readonly Store[]): readonly Store[] {
  const roots = stores.map(({ expression }) => expression);
  const strided = readsOf(roots).filter(
    ({ kind, at: { strides } }) => kind === 'load' && strides.includes(2) && strides.every((step) => step % 2 === 0),
  );
  const keys = new Set(strided.map(keyOf));
  const isPaired = (read: Read): boolean => {
    const offset = read.at.offset + (read.at.offset % 2 === 0 ? 1 : -1);
    return keys.has(keyOf({ ...read, at: { ...read.at, offset } }));
  };
  if (!strided.some(isPaired)) return stores;
  const marked = rewriteAll(roots, (part) =>
    part.kind === 'load' && isPaired(part) ? { ...part, among: { index: part.at.offset % 2, count: 2 } } : part,
  ) as Expression[];
  return stores.map((store, i) => ({ ...store, expression: marked[i] }));
}
