// Scaled dot-product attention, with the meaning of ONNX's Attention.

import { DTYPES } from '../../base/dtype.js';
import { checkOptions } from '../../base/options.js';
import { sizeOf } from '../../base/shape.js';
import { concat, customOp, scope, type Tensor } from '../../index.js';
import { checkTensor, flat } from '../operands.js';
import { composedAttention, composedGradients } from './composed.js';
import { forwardOnCpu, gradientsOnCpu, suitsCpu } from './cpu.js';
import {
  type AttentionOptions,
  checkHeads,
  describeAttention,
  type Heads,
  outputShape,
  splitHeads,
  stridesOf,
} from './describe.js';
import { callForward, callGradient, gradientSuitsLibrary, suitsLibrary } from './library.js';
import { padded } from './padded.js';
import { plainAttention } from './plain.js';
import { plainGradients } from './plain-gradient.js';
import { type Gradients, type Launch, type Problem, type Results, spanOf, wideOf } from './problem.js';
import { attendOverRange, hasVaryingLengths } from './ranged.js';
import { emptyParts, mergeParts, splitAttention, suitsSplitting } from './split.js';
import { splitsFor, tiledAttention } from './tiled.js';
import { gradientPasses, tiledGradients } from './tiled-gradient.js';
import { LARGEST_TILED_SIZE, type Tile, tileFor } from './tiling.js';

/** Keys and values of shape [rows, kvHeads, length, size]. */
export interface KeysAndValues {
  readonly key: Tensor;
  readonly value: Tensor;
}

const OPERANDS = ['q', 'k', 'v', 'mask', 'lengths', 'offsets', 'pages'];
const OPTIONS = [
  'mask',
  'causal',
  'window',
  'softCap',
  'offset',
  'lengths',
  'pages',
  'scale',
  'heads',
  'kvHeads',
  'past',
  'precision',
];

/** With fewer elements of keys for each processor, starting a tile's pipeline costs more than it saves. */
const LEAST_FOLDED_ELEMENTS = 45_000;
const FEW_QUERIES = 8;
/** Every tile holds at least this many queries. */
const LEAST_TILE_QUERIES = 64;

function emptyOutput(problem: Problem): Tensor {
  const shape = outputShape(problem);
  return problem.stream.empty(problem.form.TYPE, sizeOf(shape)).asTensor(shape);
}

function run({ stream }: Problem, launches: readonly Launch[]): void {
  for (const [kernel, shape, args] of launches) stream.launch(kernel, shape, args as never);
}

function suitsTiles({ stream, form: { TYPE, SIZE, VALUE_SIZE, narrow } }: Problem): boolean {
  return (
    stream.device.info.parallel &&
    !narrow &&
    (TYPE === 'f32' || DTYPES[TYPE].mma === true) &&
    Math.max(SIZE, VALUE_SIZE) <= LARGEST_TILED_SIZE
  );
}

/** Whether a pass is faster as whole matmuls. In f32, tiles hold few queries of a wide head, and fewer in the gradient. */
function suitsMatmuls(problem: Problem, isGradient: boolean): boolean {
  const { stream, form, sizes } = problem;
  const isEmpty = sizes.rows * sizes.heads * sizes.queries * sizes.maskKeys === 0;
  if (!stream.device.info.parallel || form.PAGE > 0 || form.narrow || isEmpty) return false;
  if (!suitsTiles(problem) || !tileFor(problem, 'forward') || (isGradient && !gradientPasses(problem))) return true;
  return form.TYPE === 'f32' && Math.max(form.SIZE, form.VALUE_SIZE) > (isGradient ? 64 : 128);
}

/** Without a tile, it uses the plain kernel. */
function whole(problem: Problem, tile: Tile | undefined, out: Tensor = emptyOutput(problem)): Results {
  const { stream, form, sizes } = problem;
  const count = (form.MERGED ? 1 : 2) * sizes.rows * sizes.heads * sizes.queries;
  const results = { out, normalisers: stream.empty(wideOf(form), count).asTensor() };
  if (out.size === 0) return results;
  if (suitsCpu(problem)) {
    forwardOnCpu(problem, results);
    return results;
  }
  const launches = tile ? tiledAttention(problem, tile, results) : plainAttention(problem, results);
  if (form.MERGED) callForward(problem, results, launches);
  else run(problem, launches);
  return results;
}

/** The problem, with the statistics that a library keeps if one may take it. */
function forLibrary(problem: Problem, isRecorded: boolean): Problem {
  const suits = suitsLibrary(problem, isRecorded) && gradientPasses(problem) !== undefined;
  return suits ? { ...problem, form: { ...problem.form, MERGED: true } } : problem;
}

/** Whether each row has one query, or a few over pages, as when a language model checks drafted tokens. */
function isDecoding({ form, sizes: { queries }, inputs }: Problem): boolean {
  const isFew = queries > 1 && queries <= FEW_QUERIES && inputs.q.shape.length === 3;
  return queries === 1 || (isFew && form.PAGE > 0 && !form.mask);
}

function hasManyKeys({ stream, form, sizes: { rows, heads, group, queries, keys } }: Problem): boolean {
  return (rows * queries * heads * keys * form.SIZE) / group >= LEAST_FOLDED_ELEMENTS * stream.device.info.processors;
}

/** In decoding, the heads that share a key head become the queries of a tile, which reads the keys once. */
function folded(problem: Problem): Problem | undefined {
  const { form, sizes, inputs } = problem;
  const { heads, group, queries, qHead, outHead } = sizes;
  const suits = group > 1 && !form.mask && DTYPES[form.TYPE].bytes === 2 && suitsTiles(problem);
  if (!suits || !isDecoding(problem) || !hasManyKeys(problem)) return undefined;
  if (queries > 1 && group * queries > LEAST_TILE_QUERIES) return undefined;
  const q = queries > 1 ? flat(splitHeads(inputs.q, form.SIZE)) : inputs.q;
  const qStep = queries > 1 ? form.SIZE : qHead;
  const qRow = queries > 1 && sizes.rows > 1 ? heads * queries * qStep : sizes.qRow;
  const strides = { qRow, qHead: group * queries * qStep, qStep, outHead: group * outHead, outStep: outHead };
  return {
    ...problem,
    inputs: { ...inputs, q },
    form: { ...form, FOLDED: true, POSITIONS: queries },
    sizes: { ...sizes, ...strides, heads: heads / group, group: 1, queries: group * queries },
  };
}

/** The split kernel reads the keys for each query, so with several queries and many keys, tiles are faster if they can be used. */
function prefersSplitting(problem: Problem): boolean {
  const { stream, sizes } = problem;
  if (!stream.device.info.parallel || !isDecoding(problem) || !suitsSplitting(problem)) return false;
  return sizes.queries === 1 || !hasManyKeys(problem) || !suitsTiles(problem);
}

/** The output, and the statistics for the gradient if this way of finding it keeps them. */
function forward(given: Problem): [Tensor, ...Tensor[]] {
  const problem = folded(given) ?? given;
  if (problem === given && prefersSplitting(problem)) {
    const out = emptyOutput(given);
    if (out.size > 0) splitAttention(problem, out);
    return [out];
  }
  if (suitsMatmuls(problem, false)) return [composedAttention(given)];
  const out = emptyOutput(given);
  const tile = suitsTiles(problem) ? tileFor(problem, 'forward') : undefined;
  const splits = tile && out.size > 0 ? splitsFor(problem, tile) : 1;
  if (tile === undefined || splits === 1) {
    const { normalisers } = whole(problem.form.narrow ? problem : forLibrary(problem, out.storage.virtual), tile, out);
    return problem === given ? [out, normalisers] : [out];
  }
  const parts = emptyParts(problem, splits);
  run(problem, tiledAttention(problem, tile, { out: parts }, splits));
  mergeParts(problem, parts, splits, out);
  return [out];
}

/** Room for a gradient. If `x` has its heads side by side in memory, so does this, and undoing that needs no copy. */
function emptyLike({ stream }: Problem, x: Tensor): Tensor {
  const { shape, strides } = x.layout;
  const buffer = stream.empty(x.dtype, x.size);
  if (shape.length === 3 || strides[1] >= strides[2]) return buffer.asTensor(shape);
  return buffer.asTensor([shape[0], shape[2], shape[1], shape[3]]).transpose(1, 2);
}

function gradientsOf(problem: Problem, grad: Tensor, results: Results | undefined, forMask: boolean): Tensor[] {
  const { stream, form, sizes, inputs } = problem;
  if (form.PAGE > 0) throw new Error('attention has no gradient when its keys and values are in pages.');
  if (form.narrow) throw new Error('attention has no gradient when its keys and values are fp8. Cast them.');
  const { rows, heads, queries, maskKeys } = sizes;
  const scores = [rows, heads, queries, maskKeys];
  const make = suitsCpu(problem) ? 'empty' : 'zeros';
  const dScores = forMask ? stream[make](wideOf(form), sizeOf(scores)).asTensor(scores) : undefined;
  if (suitsMatmuls(problem, true)) return [...composedGradients(problem, grad, dScores), ...(dScores ? [dScores] : [])];
  const [dq, dk, dv] = [inputs.q, inputs.k, inputs.v].map((x) => emptyLike(problem, x));
  const [dqRow, dqHead, dqStep] = stridesOf(dq.layout, form.SIZE);
  const [dkRow, dkHead, dkStep] = stridesOf(dk.layout, form.SIZE);
  const [dvRow, dvHead, dvStep] = stridesOf(dv.layout, form.VALUE_SIZE);
  const into: Gradients = {
    arrays: { dq: spanOf(dq), dk: spanOf(dk), dv: spanOf(dv) },
    strides: { dqRow, dqHead, dqStep, dkRow, dkHead, dkStep, dvRow, dvHead, dvStep },
    dScores,
  };
  const tile = suitsTiles(problem) ? tileFor(problem, 'forward') : undefined;
  const passes = tile && gradientPasses(problem);
  const backward = { grad, ...(results ?? whole(problem, tile)) };
  if (suitsCpu(problem)) gradientsOnCpu(problem, backward, into);
  else {
    const launches = passes ? tiledGradients(problem, passes, backward, into) : plainGradients(problem, backward, into);
    if (gradientSuitsLibrary(problem)) callGradient(problem, backward, into, launches);
    else run(problem, launches);
  }
  return into.dScores ? [dq, dk, dv, into.dScores] : [dq, dk, dv];
}

/** The problem's input tensors are passed again as separate operands, so that autograd tracks them. */
const solve = customOp({
  name: 'attention',
  forward: (problem: Problem, ..._: (Tensor | undefined)[]) => forward(problem),
  gradient(grad, { inputs: [described, ...operands], output, saved: [normalisers], needed }) {
    const inputs = Object.fromEntries(OPERANDS.flatMap((name, i) => (operands[i] ? [[name, operands[i]]] : [])));
    const forMask = needed[1 + OPERANDS.indexOf('mask')];
    const { rows, heads, queries } = described.sizes;
    const form = { ...described.form, MERGED: output.size > 0 && normalisers?.size === rows * heads * queries };
    const results = normalisers && { out: output, normalisers };
    return [undefined, ...gradientsOf({ ...described, form, inputs }, grad, results, forMask)];
  },
});

function attend(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Tensor {
  if (hasVaryingLengths(q, k, v, options)) return attendOverRange(attend, q, k, v, options);
  const problem = describeAttention(q, k, v, options);
  const { form, sizes } = problem;
  const run = 16 / DTYPES[form.TYPE].bytes;
  const missing = (size: number): number => (run - (size % run)) % run;
  if (!suitsTiles(problem) || form.PAGE > 0 || missing(form.SIZE) + missing(form.VALUE_SIZE) === 0) {
    return solve(problem, ...OPERANDS.map((name) => problem.inputs[name]));
  }
  // Tiles load fastest in whole 16-byte runs, so heads of other sizes get zeros after them.
  const described = checkHeads(q, k, v, options);
  const [query, key, value] = ['q', 'k', 'v'].map((name, i) => {
    const { size } = described[i];
    const x = splitHeads(problem.inputs[name], size);
    return padded(x, size + missing(size), name === 'q' ? undefined : options.lengths);
  });
  const out = attend(query, key, value, { ...options, scale: sizes.scale }).slice(-1, 0, form.VALUE_SIZE);
  return (q.shape.length === 3 ? out.transpose(1, 2) : out).copy().reshape(outputShape(problem));
}

function append(past: Tensor, next: Tensor, heads: Heads): Tensor {
  return concat([checkTensor(past, "attention: each of the past's key and value"), splitHeads(next, heads.size)], 2);
}

/**
 * Each of q, k and v is [rows, heads, length, size], or [rows, length, heads × size]; the result is laid out as q is.
 * Several query heads may share a key head. A query that sees no key gives zeros.
 */
export function attention(q: Tensor, k: Tensor, v: Tensor, options?: AttentionOptions): Tensor;
/** With a `past`, the keys and values are appended to it, and returned as `present`. */
export function attention(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  options: AttentionOptions & { past: KeysAndValues },
): { output: Tensor; present: KeysAndValues };
export function attention(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  options: AttentionOptions & { past?: KeysAndValues } = {},
): Tensor | { output: Tensor; present: KeysAndValues } {
  checkOptions(options, OPTIONS, 'attention');
  const { past } = options;
  return scope(() => {
    if (past === undefined) return attend(q, k, v, options);
    if (options.lengths || options.pages)
      throw new TypeError('attention takes either a past, which grows, or the lengths of a fixed cache.');
    const [, key, value] = checkHeads(q?.padded ?? q, k?.padded ?? k, v?.padded ?? v, options);
    const present = { key: append(past.key, k, key), value: append(past.value, v, value) };
    return {
      output: attend(q, present.key, present.value, { ...options, offset: options.offset ?? past.key.lengths[2] }),
      present,
    };
  });
}
