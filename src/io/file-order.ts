// Makes a program's reads and writes of one file take effect in the order of their calls.

import { resolve } from 'node:path';

/** The newest unfinished read or write of each file. */
const newest = new Map<string, Promise<unknown>>();

/** Calls `use` at once, with a promise that resolves when the file's earlier reads and writes have settled. */
export function inTurn<T>(path: string, use: (earlier: Promise<unknown> | undefined) => Promise<T>): Promise<T> {
  const file = resolve(path);
  const earlier = newest.get(file);
  const result = use(earlier);
  const settled: Promise<unknown> = Promise.allSettled([earlier, result]).then(
    () => newest.get(file) === settled && newest.delete(file),
  );
  newest.set(file, settled);
  return result;
}
