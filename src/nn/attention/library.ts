// Offers a pass of attention to the card's library, where that is faster than Freshet's own kernels.

import { DTYPES } from '../../base/dtype.js';
import type { Stream } from '../../index.js';
import type { Backward, Gradients, Launch, Problem, Results } from './problem.js';

export type AttentionCall = Extract<Parameters<Stream['callOrLaunch']>[0], { type: 'attention' }>;

/** With fewer multiplications than this, a pass is too short to repay the second that the library takes to compile it. */
const LEAST_WORK = 2 ** 29;

/**
 * The library compiles for each shape, so it gets only shapes that are likely to repeat: those in a graph, and round
 * lengths. The choice never depends on what has run before, so a program gets the same bits each time.
 */
export function suitsLibrary({ stream, form, sizes }: Problem, isRecorded: boolean): boolean {
  const { rows, heads, queries, keys, offset, after } = sizes;
  const isPlain = !(form.mask || form.lengths || form.offsets || form.CAPPED || form.LIMITS_BEFORE) && form.RISING;
  const isTriangle = after === 0 && offset === Math.max(0, keys - queries);
  return (
    stream.device.kind === 'cuda' &&
    DTYPES[form.TYPE].bytes === 2 &&
    isPlain &&
    (!form.LIMITS_AFTER || isTriangle) &&
    Math.max(form.SIZE, form.VALUE_SIZE) <= 128 &&
    Math.min(queries, keys) >= 64 &&
    (isRecorded || (queries | keys) % 64 === 0) &&
    rows * heads * queries * keys * form.SIZE >= LEAST_WORK
  );
}

/** On Hopper, Freshet's gradient is the faster for small heads. */
export function gradientSuitsLibrary({ stream, form }: Problem): boolean {
  return form.MERGED && (stream.device.info.arch !== 90 || form.SIZE > 64);
}

/** `into` makes it the gradient's pass. */
export function callOf({ form, sizes }: Problem, into?: Gradients): AttentionCall {
  const { rows, heads, group, queries, keys, scale, offset } = sizes;
  const strides: (readonly [number, number, number])[] = [
    [sizes.qRow, sizes.qHead, sizes.qStep],
    [sizes.kRow, sizes.kHead, sizes.kStep],
    [sizes.vRow, sizes.vHead, sizes.vStep],
    [sizes.outRow, sizes.outHead, sizes.outStep],
  ];
  if (into) {
    const { dqRow, dqHead, dqStep, dkRow, dkHead, dkStep, dvRow, dvHead, dvStep } = into.strides;
    strides.push(strides[3], [dqRow, dqHead, dqStep], [dkRow, dkHead, dkStep], [dvRow, dvHead, dvStep]);
  }
  // biome-ignore format: the sizes read best in a line
  return {
    dtype: form.TYPE, rows, heads, kvHeads: heads / group, queries, keys, scale,
    type: 'attention',
    pass: into ? 'gradient' : 'forward',
    size: form.SIZE,
    valueSize: form.VALUE_SIZE,
    causal: form.LIMITS_AFTER ? { offset } : undefined,
    strides,
  };
}

/** `launches` run if no library takes the call. */
export function callForward(problem: Problem, { out, normalisers }: Results, launches: readonly Launch[]): void {
  const { q, k, v } = problem.inputs;
  problem.stream.callOrLaunch(callOf(problem), { reads: [q, k, v], writes: [out, normalisers] }, launches as never);
}

export function callGradient(problem: Problem, backward: Backward, into: Gradients, launches: readonly Launch[]): void {
  const { q, k, v } = problem.inputs;
  const { dq, dk, dv } = into.arrays;
  const reads = [q, k, v, backward.out, backward.normalisers, backward.grad];
  problem.stream.callOrLaunch(callOf(problem, into), { reads, writes: [dq, dk, dv] }, launches as never);
}
