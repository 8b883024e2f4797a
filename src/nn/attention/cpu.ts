// Gives a pass of attention, with all its options, to the CPU device's SIMD code. The plain kernels are its fallback.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import { kernel, type Tensor, type Thread } from '../../index.js';
import { stridesOf } from './describe.js';
import { type AttentionCall, callOf } from './library.js';
import { plainAttention } from './plain.js';
import { plainGradients } from './plain-gradient.js';
import {
  type Arguments,
  type Backward,
  constantsOf,
  type Form,
  type Gradients,
  HELPERS,
  type Problem,
  type Results,
  type Shared,
  spanOf,
  wideOf,
} from './problem.js';

/** Writes a row's entries in the table of a ragged call. A bad length or page faults here, as it would in any other kernel. */
function tabulate(a: Arguments<'table'>, t: Thread, c: Shared): void {
  const row = t.i32(t.global.x);
  const at = row * Math.trunc(a.table.length / a.rows);
  const keys = c.keysOf(a, t, c, row);
  const offset = c.offsetOf(a, t, c, row, keys);
  a.table[at] = keys;
  a.table[at + 1] = offset;
  if (c.PAGE > 0) {
    const [start, end] = [c.startOf(a, c, offset), c.endOf(a, c, keys, offset + a.queries - 1)];
    for (let j = 0; j < a.keys; j += c.PAGE) {
      const isSeen = Math.max(j, start) < Math.min(j + c.PAGE, end);
      a.table[at + 2 + Math.trunc(j / c.PAGE)] = isSeen ? c.keyRowOf(a, t, c, row, j) : 0;
    }
  }
}

const SCALARS = ['rows', 'queries', 'keys', 'keyRows', 'offset', 'before', 'after', 'maskKeys'] as const;

const kernelFor = memoise((form: Form) => {
  const arrays = (['lengths', 'offsets', 'pages'] as const).filter((name) => form[name]);
  const schema = [...arrays.map((name) => [name, `${form[name]}[]`]), ...SCALARS.map((name) => [name, 'i32'])];
  return kernel({ ...Object.fromEntries(schema), table: 'i32[]' }, tabulate as never, {
    name: 'attentionRows',
    helpers: HELPERS,
    constants: constantsOf(form),
  });
});

function tableOf({ stream, form, sizes, inputs }: Problem): Tensor | undefined {
  if (!form.lengths && !form.offsets) return undefined;
  const table = stream.empty('i32', sizes.rows * (2 + (inputs.pages?.shape[1] ?? 0))).asTensor();
  const code = kernelFor(form);
  const known: Record<string, unknown> = { table, ...inputs };
  for (const name of SCALARS) known[name] = sizes[name];
  const args = Object.fromEntries(Object.keys(code.schema).map((name) => [name, known[name]]));
  stream.launch(code, { threads: sizes.rows }, args as never);
  return table;
}

/** A device that runs a GPU's kernels, for tests, gets those for attention too. */
export function suitsCpu({ stream: { device }, sizes }: Problem): boolean {
  return (
    device.kind === 'cpu' && !device.info.parallel && sizes.rows * sizes.heads * sizes.queries * sizes.maskKeys > 0
  );
}

/** A library call takes only arrays that start on a 16-byte boundary. Only a contiguous one can fail to. */
function aligned(x: Tensor): Tensor {
  return (x.offset * DTYPES[x.dtype].bytes) % 16 === 0 ? x : x.copy();
}

/** The problem, with operands that the call can take. */
function prepared(problem: Problem): Problem {
  const { form, sizes } = problem;
  const { q, k, v, mask } = problem.inputs;
  const inputs = { ...problem.inputs, q: aligned(q), k: aligned(k), v: aligned(v) };
  if (mask === undefined) return { ...problem, inputs };
  if (['bool', form.TYPE, wideOf(form)].includes(mask.dtype))
    return { ...problem, inputs: { ...inputs, mask: aligned(mask) } };
  const wide = mask.cast(wideOf(form)).reshape([1, 1, 1, ...mask.shape].slice(-4));
  const dense = wide.contiguous ? wide : wide.copy();
  const [maskRow, maskHead, maskStep] = stridesOf(dense.layout, 0);
  return {
    ...problem,
    inputs: { ...inputs, mask: dense },
    form: { ...form, mask: dense.dtype },
    sizes: { ...sizes, maskRow, maskHead, maskStep },
  };
}

/** Any window is a causal one that ends further on. */
function bandOf({ form, sizes }: Problem, isRagged: boolean): AttentionCall['causal'] {
  if (!form.LIMITS_BEFORE && !form.LIMITS_AFTER) return undefined;
  const after = form.LIMITS_AFTER ? sizes.after : sizes.queries + sizes.keys;
  const offset = (isRagged ? 0 : sizes.offset) + after;
  return form.LIMITS_BEFORE ? { offset, window: sizes.before + 1 + after } : { offset };
}

function extendedCall(problem: Problem, table: Tensor | undefined, into?: Gradients): AttentionCall {
  const { form, sizes } = problem;
  const ragged = table !== undefined;
  const keepsScores = into?.dScores !== undefined;
  return {
    ...callOf(problem, into),
    causal: bandOf(problem, ragged),
    mask: form.mask && { dtype: form.mask, strides: [sizes.maskRow, sizes.maskHead, sizes.maskStep] },
    extended: { visibleKeys: sizes.maskKeys, softCap: sizes.cap, ragged, page: form.PAGE, keepsScores },
  };
}

const spansOf = (...arrays: (Tensor | undefined)[]): Tensor[] => arrays.flatMap((x) => (x ? [spanOf(x)] : []));

export function forwardOnCpu(given: Problem, results: Results): void {
  const problem = prepared(given);
  const { q, k, v, mask } = problem.inputs;
  const table = tableOf(problem);
  const arrays = { reads: spansOf(q, k, v, mask, table), writes: [results.out, results.normalisers] };
  problem.stream.callOrLaunch(extendedCall(problem, table), arrays, plainAttention(problem, results) as never);
}

export function gradientsOnCpu(given: Problem, { out, normalisers, grad }: Backward, into: Gradients): void {
  const problem = prepared(given);
  const { q, k, v, mask } = problem.inputs;
  const { dq, dk, dv } = into.arrays;
  const backward = { out, normalisers, grad: aligned(grad) };
  const table = tableOf(problem);
  // The scores' gradient keeps its zeros, so it is not overwritten. The fallback's own access declares the write.
  const reads = spansOf(q, k, v, out, normalisers, backward.grad, mask, table, into.dScores);
  const fallback = plainGradients(problem, backward, into);
  problem.stream.callOrLaunch(extendedCall(problem, table, into), { reads, writes: [dq, dk, dv] }, fallback as never);
}
