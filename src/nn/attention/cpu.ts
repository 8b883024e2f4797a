// Gives a pass of attention, with all its options, to the CPU device's SIMD code.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Tensor, type Thread } from '../../index.js';
import { flat } from '../operands.js';
import { stridesOf } from './describe.js';
import { type AttentionCall, callOf } from './library.js';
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
const ARRAYS = ['lengths', 'offsets', 'pages'] as const;

const kernelFor = memoise((form: Pick<Form, (typeof ARRAYS)[number] | 'PAGE' | 'LIMITS_BEFORE' | 'LIMITS_AFTER'>) => {
  const arrays = ARRAYS.flatMap((name) => (form[name] ? [[name, `${form[name]}[]`]] : []));
  const schema = Object.fromEntries([...arrays, ...SCALARS.map((name) => [name, 'i32']), ['table', 'i32[]']]);
  const constants = constantsOf({ ...form, TYPE: 'f32', FOLDED: false, POSITIONS: 1 } as Form);
  return kernel(schema, tabulate as never, { name: 'attentionRows', writes: ['table'], helpers: HELPERS, constants });
});

function tableOf({ stream, form, sizes, inputs }: Problem): Tensor | undefined {
  const { lengths, offsets, pages, PAGE, LIMITS_BEFORE, LIMITS_AFTER } = form;
  if (!lengths && !offsets) return undefined;
  const table = stream.empty('i32', sizes.rows * (2 + (inputs.pages?.shape[1] ?? 0))).asTensor();
  const args: Record<string, unknown> = { table };
  for (const name of SCALARS) args[name] = sizes[name];
  for (const name of ARRAYS) if (form[name]) args[name] = inputs[name];
  const code = kernelFor({ lengths, offsets, pages, PAGE, LIMITS_BEFORE, LIMITS_AFTER });
  stream.launch(code, { threads: sizes.rows }, args as never);
  return table;
}

/** A device that runs a GPU's kernels, for tests, gets those for attention too. */
export function suitsCpu({ stream, form, sizes }: Problem): boolean {
  const { attentionTypes, parallel } = stream.device.info;
  const isEmpty = sizes.rows * sizes.heads * sizes.queries * sizes.maskKeys === 0;
  return !parallel && !isEmpty && !form.narrow && attentionTypes?.includes(form.TYPE) === true;
}

/** The problem, with its mask in a type that the call takes. */
function withUsableMask(problem: Problem): Problem {
  const { form, sizes, inputs } = problem;
  if (!form.mask || ['bool', form.TYPE, wideOf(form)].includes(form.mask)) return problem;
  const mask = flat(inputs.mask.cast(wideOf(form))).reshape([1, 1, 1, ...inputs.mask.shape].slice(-4));
  const [maskRow, maskHead, maskStep] = stridesOf(mask.layout, 0);
  return {
    ...problem,
    inputs: { ...inputs, mask },
    form: { ...form, mask: mask.dtype },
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

/** `others` are read after q, k and v. */
function issue(given: Problem, others: readonly Tensor[], writes: readonly Tensor[], into?: Gradients): void {
  const problem = withUsableMask(given);
  const { stream, form, sizes, inputs } = problem;
  const table = tableOf(problem);
  const [ragged, keepsScores] = [table !== undefined, into?.dScores !== undefined];
  const call: AttentionCall = {
    ...callOf(problem, into),
    causal: bandOf(problem, ragged),
    mask: form.mask && { dtype: form.mask, strides: [sizes.maskRow, sizes.maskHead, sizes.maskStep] },
    extended: { visibleKeys: sizes.maskKeys, softCap: sizes.cap, ragged, page: form.PAGE, keepsScores },
  };
  const reads = [inputs.q, inputs.k, inputs.v, ...others, inputs.mask, table].filter((x) => x !== undefined);
  stream.callOrLaunch(call, { reads: reads.map(spanOf), writes }, []);
}

export function forwardOnCpu(problem: Problem, { out, normalisers }: Results): void {
  issue(problem, [], [out, normalisers]);
}

export function gradientsOnCpu(problem: Problem, { out, normalisers, grad }: Backward, into: Gradients): void {
  const { dq, dk, dv } = into.arrays;
  issue(problem, [out, normalisers, grad], into.dScores ? [dq, dk, dv, into.dScores] : [dq, dk, dv], into);
}
