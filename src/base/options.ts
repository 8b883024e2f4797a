// Checks options, since one that is misspelt or given by position would be ignored in silence.

import { describe } from './errors.js';

export function checkOptions(options: object | undefined, known: readonly string[], op: string): void {
  if (options === undefined) return;
  if (typeof options !== 'object' || options === null || Array.isArray(options) || 'storage' in options) {
    throw new TypeError(`${op} takes its options by name, as in { ${known[0]} }, not ${describe(options)}.`);
  }
  for (const key in options) {
    if (!known.includes(key)) throw new TypeError(`${op} has no option ${describe(key)}. It has ${known.join(', ')}.`);
  }
}
