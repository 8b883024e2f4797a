// A function with several equivalent implementations, which keeps to the fastest.

import { Lru } from '../../base/containers/lru.js';
import { describe } from '../../base/errors.js';
import { Chooser } from '../../runtime/graph/chooser.js';
import { recording } from '../../runtime/graph/recording.js';
import { runChosen } from '../../runtime/graph/timed.js';
import { mainStreamFor } from './compile.js';
import { Signature } from './signature.js';

export interface Adaptive<Args extends unknown[], Result> {
  (...args: Args): Result;
  /** The variant that arguments like these get now. */
  choice(...args: Args): number;
}

/**
 * Times the variants by events on live calls, without waiting, and chooses for each shape of the arguments. They must
 * give the same results, and do their work on the stream of the first argument that is not on the main one.
 */
export function adaptive<Args extends unknown[], Result>(
  variants: readonly ((...args: Args) => Result)[],
): Adaptive<Args, Result> {
  if (!Array.isArray(variants) || variants.length === 0 || variants.some((variant) => typeof variant !== 'function')) {
    throw new TypeError(`adaptive takes an array of functions, not ${describe(variants)}.`);
  }
  const choosers = new Lru<string, Chooser>(256);
  const chooserFor = ({ key }: Signature): Chooser =>
    choosers.get(key) ?? choosers.set(key, new Chooser(variants.length));
  const call = (...args: Args): Result => {
    const signature = new Signature(args);
    const chooser = chooserFor(signature);
    // A recording cannot be timed by parts, so it takes the best so far.
    if (recording.current) return variants[chooser.best](...args);
    const main = mainStreamFor(signature);
    const stream = signature.arrays.find((array) => array.stream !== main)?.stream ?? main;
    return runChosen(chooser, stream, (variant) => variants[variant](...args));
  };
  return Object.assign(call, { choice: (...args: Args): number => chooserFor(new Signature(args)).best });
}
