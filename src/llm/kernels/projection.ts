// A projection: a weight matrix times each token's vector, followed by an epilogue. For a few tokens both run in one
// fused kernel. For more, a library does the matmul and the epilogue is a second kernel.

import { memoise } from '../../base/containers/memoise.js';
import { type Kernel, kernel, type Stream, type Tensor, type Thread } from '../../index.js';
import type { Projection, WeightDType } from '../weights/weights.js';
import { cpuEpilogue } from './cpu-epilogues.js';
import {
  type Arrays,
  type Epilogue,
  type EpilogueForm,
  epilogueOf,
  type Fixed,
  type Numbers,
  type ProjectionForm,
} from './epilogues.js';

/** Each block of the fused kernel computes this many outputs for each token. */
export const TILE = 16;
const MOST_FUSED_TOKENS = 16;
const SHORT_ROWS = 4096;
const LIGHT_TOKENS = 4;

interface Plan {
  readonly TOKENS: number;
  readonly INPUTS: number;
  /** The number of warps that do the matmul. The block's remaining warps run the epilogue. */
  readonly WARPS: number;
  /** How many terms of the inner dimension a warp takes at a time on tensor cores, or 0 without tensor cores. */
  readonly TERMS: number;
  /**
   * The number of partial sums of squares for each token, or 0 if the input is already normalised. The epilogue divides
   * by the root mean square that they give.
   */
  readonly SQUARES: number;
}

type Steps = Pick<Epilogue, 'gather' | 'finish'> & {
  onTensorCores: typeof onTensorCores;
  onScalarCores: typeof onScalarCores;
};

/**
 * The matmul on tensor cores. The warps split the inner dimension of all 16 rows, and write partial sums as [warp,
 * token, row].
 */
function onTensorCores(a: Arrays, t: Thread, c: Fixed, first: number, sums: Numbers): void {
  const tile = t.tile();
  for (let k = t.warp * c.TERMS; k < c.INPUTS; k += c.WARPS * c.TERMS) {
    t.mmaTransposed(tile, a.weight, first + k, c.INPUTS, a.x, k, c.INPUTS, c.TERMS, c.TOKENS);
  }
  for (let e = 0; e < 8; e++) {
    const token = 2 * (t.lane & 3) + (e & 1) + 2 * (e & 4);
    if (token < c.TOKENS) sums[(t.warp * c.TOKENS + token) * 16 + ((t.lane >> 2) & 7) + 4 * (e & 2)] = tile[e];
  }
}

/** The matmul without tensor cores. Each of 8 warps takes two rows, and writes its sums as [token, row]. */
function onScalarCores(a: Arrays, t: Thread, c: Fixed, first: number, sums: Numbers): void {
  const mine = t.array('f32', 2 * c.TOKENS);
  for (let k = t.lane * c.RUN; k < c.INPUTS; k += t.warpSize * c.RUN) {
    const upper = t.load(a.weight, first + t.warp * c.INPUTS + k, c.RUN);
    const lower = t.load(a.weight, first + (t.warp + 8) * c.INPUTS + k, c.RUN);
    for (let token = 0; token < c.TOKENS; token++) {
      const x = t.load(a.x, token * c.INPUTS + k, c.RUN);
      for (let e = 0; e < c.RUN; e++) {
        mine[2 * token] += upper[e] * x[e];
        mine[2 * token + 1] += lower[e] * x[e];
      }
    }
  }
  for (let i = 0; i < 2 * c.TOKENS; i++) {
    const sum = t.warpSum(mine[i]);
    if (t.lane === 0) sums[(i >> 1) * 16 + (i & 1) * 8 + t.warp] = sum;
  }
}

function fused(a: Arrays, t: Thread, c: Fixed & Steps): void {
  const first = t.block.x * 16 * c.INPUTS;

  const sums = t.shared('f32', c.PARTS * c.TOKENS * 16);
  // The epilogue uses eight threads per token, each for two adjacent outputs.
  const thread = Math.max(0, t.local.x - c.WARPS * t.warpSize);
  const token = Math.min(thread >> 3, c.TOKENS - 1);
  const column = t.block.x * 16 + 2 * (thread & 7);
  const active = thread < 8 * c.TOKENS && column < c.OUTPUTS;
  const held = t.array('f32', 4);
  const bias = t.array('f32', 2);
  let factor = t.f32(1);
  if (t.warp < c.WARPS) {
    if (c.TERMS > 0) c.onTensorCores(a, t, c, first, sums);
    else c.onScalarCores(a, t, c, first, sums);
  } else {
    let squares = t.f32(0);
    if (c.SQUARES > 0) {
      for (let i = 0; i < c.SQUARES; i += 8) {
        squares += i + (thread & 7) < c.SQUARES ? a.squares[token * c.SQUARES + i + (thread & 7)] : 0;
      }
    }
    if (c.BIASED) for (let e = 0; e < 2; e++) bias[e] = a.bias[column + e];
    if (active) c.gather(a, t, c, token, column, held);
    if (c.SQUARES > 0) {
      for (let bit = 0; bit < 3; bit++) squares += t.shuffleXor(squares, 1 << bit);
      factor = t.rsqrt(squares / c.INPUTS + a.epsilon);
    }
  }
  t.barrier();
  if (t.warp < c.WARPS) return;
  let x = t.f32(0);
  let y = t.f32(0);
  for (let part = 0; part < c.PARTS; part++) {
    x += sums[(part * c.TOKENS + token) * 16 + 2 * (thread & 7)];
    y += sums[(part * c.TOKENS + token) * 16 + 2 * (thread & 7) + 1];
  }
  let squares = t.f32(0);
  if (active) squares = c.finish(a, t, c, token, column, x * factor + bias[0], y * factor + bias[1], held);
  if (c.PREPARES) {
    for (let bit = 0; bit < 3; bit++) squares += t.shuffleXor(squares, 1 << bit);
    if (active && (thread & 7) === 0) a.nextSquares[token * t.blocks.x + t.block.x] = squares;
  }
}

/** The epilogue alone, with a thread for each pair of outputs of a matmul whose rows are `PADDED` long. */
function afterMatmul(a: Arrays, t: Thread, c: Fixed & Steps): void {
  const token = Math.trunc((2 * t.global.x) / c.PADDED);
  const column = (2 * t.global.x) % c.PADDED;
  if (column >= c.OUTPUTS) return;
  const pair = t.load(a.result, 2 * t.global.x, 2);
  const held = t.array('f32', 4);
  if (c.BIASED) for (let e = 0; e < 2; e++) pair[e] += a.bias[column + e];
  c.gather(a, t, c, token, column, held);
  c.finish(a, t, c, token, column, pair[0], pair[1], held);
}

function define(
  form: ProjectionForm,
  body: typeof fused,
  schema: Kernel['schema'],
  constants: object,
  maxThreads?: number,
): Kernel {
  const { dtype, epilogue, OUTPUTS, BIASED } = form;
  const { gather, finish, ...own } = epilogueOf(dtype, epilogue);
  return kernel({ ...schema, ...own.schema, ...(BIASED && { bias: 'f32[]' }) }, body as never, {
    name: `${body === fused ? 'project' : 'finish'}_${epilogue.kind}`,
    writes: ['queries', 'keys', 'values', 'residual', 'next', 'nextSquares', 'out'],
    helpers: { gather, finish, onTensorCores, onScalarCores },
    constants: {
      ...own.constants,
      ...constants,
      OUTPUTS,
      BIASED,
      PREPARES: 'prepares' in epilogue && epilogue.prepares,
    },
    maxThreads,
  });
}

const fusedKernel = memoise((form: ProjectionForm, plan: Plan, block: number) => {
  const array = `${form.dtype}[]` as const;
  const schema = { weight: array, x: array, ...(plan.SQUARES > 0 && ({ squares: 'f32[]', epsilon: 'f32' } as const)) };
  return define(
    form,
    fused,
    schema,
    { ...plan, PARTS: plan.TERMS > 0 ? plan.WARPS : 1, RUN: plan.INPUTS % 4 === 0 ? 4 : 1 },
    block,
  );
});

const epilogueKernel = memoise((form: ProjectionForm, PADDED: number) =>
  define(form, afterMatmul, { result: `${form.dtype}[]` }, { PADDED }),
);

/** A projection's input, [tokens, inputs]. If `squares` is given, `x` has yet to be divided by its root mean square. */
export interface Input {
  readonly x: Tensor;
  readonly squares?: Tensor;
  readonly epsilon?: number;
}

export function canFuse({ device }: Stream, tokens: number): boolean {
  return device.info.parallel && tokens <= MOST_FUSED_TOKENS;
}

function planOf({ device: { info } }: Stream, weight: Tensor, { x, squares }: Input): Plan {
  const [rows, INPUTS] = weight.shape;
  const tensorCores =
    !info.emulatesTiles && (weight.dtype === 'f16' || (weight.dtype === 'bf16' && (info.arch ?? 80) >= 80));
  const [TOKENS] = x.shape;
  // With few blocks, each needs more warps to use its multiprocessor's share of the memory bandwidth.
  const few = rows / TILE < 2 * info.processors;
  const light = TOKENS <= LIGHT_TOKENS;
  const mostWarps = (few || light ? 512 : 256) / info.warpSize;
  // A warp loads its first step of weights while the previous kernel is still running, so it is best if one step covers
  // all its terms. More tokens need more registers, and then short steps let several small kernels be resident on a
  // multiprocessor at once.
  const short = few && INPUTS <= (light ? 64 * mostWarps : SHORT_ROWS);
  const TERMS = (tensorCores && (short ? [64, 32] : [128, 64, 32]).find((terms) => INPUTS % terms === 0)) || 0;
  const WARPS = TERMS > 0 ? Math.min(INPUTS / TERMS, mostWarps) : 8;
  return { TOKENS, INPUTS, WARPS, TERMS, SQUARES: squares?.shape[1] ?? 0 };
}

/** `args` are the arguments of the epilogue. */
export function project(
  stream: Stream,
  { weight, bias, outputs }: Projection,
  input: Input,
  epilogue: EpilogueForm,
  args: object,
): void {
  const form = { dtype: weight.dtype as WeightDType, epilogue, OUTPUTS: outputs, BIASED: bias !== undefined };
  const [rows] = weight.shape;
  const [tokens] = input.x.shape;
  const own = { ...args, ...(bias && { bias }) };
  if (canFuse(stream, tokens)) {
    const plan = planOf(stream, weight, input);
    const { warpSize } = stream.device.info;
    const block = (plan.WARPS + Math.ceil((8 * tokens) / warpSize)) * warpSize;
    stream.launch(fusedKernel(form, plan, block), { blocks: rows / TILE, block }, {
      weight,
      ...input,
      ...own,
    } as never);
  } else {
    const result = input.x.matmul(weight.transpose());
    const { code, width } = stream.device.info.parallel
      ? { code: epilogueKernel(form, rows), width: rows / 2 }
      : cpuEpilogue(form, rows);
    stream.launch(code, { threads: tokens * width }, { result, ...own } as never);
    result.free();
  }
}
