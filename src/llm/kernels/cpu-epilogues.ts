// The projections' epilogues for the CPU device. Each has a thread for each output, and neither local arrays nor sines,
// so that it runs as SIMD.

import { memoise } from '../../base/containers/memoise.js';
import { type Kernel, kernel, type Stream, type Tensor, type Thread } from '../../index.js';
import { type Arrays, epilogueOf, type Fixed, type ProjectionForm } from './epilogues.js';

type Own = Fixed & { sumOf: typeof sumOf };

/** One of the matmul's results, whose rows are `PADDED` long, with its bias. */
function sumOf(a: Arrays, c: Fixed, token: number, column: number): number {
  if (c.BIASED) return a.result[token * c.PADDED + column] + a.bias[column];
  return a.result[token * c.PADDED + column];
}

function attention(a: Arrays, t: Thread, c: Own): void {
  const token = Math.trunc(t.global.x / c.WIDTH);
  const column = t.global.x % c.WIDTH;
  const past = column - c.QUERIES;
  let value = c.sumOf(a, c, token, column);
  if (c.ROTATES) {
    if (past < c.KEYS) {
      const at = 2 * token * c.SIZE + (column % c.SIZE);
      value = value * a.rotations[at] + c.sumOf(a, c, token, column ^ 1) * a.rotations[at + c.SIZE];
    }
  }
  const position = a.positions[token];
  if (past < 0) a.queries[token * c.QUERIES + column] = value;
  else if (position >= 0) {
    const head = t.index(a.pages[token]) * c.KV_HEADS + Math.trunc((past % c.KEYS) / c.SIZE);
    const at = (head * a.pageTokens + (position % a.pageTokens)) * c.SIZE + (past % c.SIZE);
    if (past < c.KEYS) a.keys[at] = value;
    else a.values[at] = value;
  }
}

function residual(a: Arrays, t: Thread, c: Own): void {
  a.residual[t.global.x] += c.sumOf(a, c, Math.trunc(t.global.x / c.WIDTH), t.global.x % c.WIDTH);
}

function activation(a: Arrays, t: Thread, c: Own): void {
  const token = Math.trunc(t.global.x / c.WIDTH);
  const column = t.global.x % c.WIDTH;
  if (c.GATED) {
    const x = c.sumOf(a, c, token, 2 * column);
    a.out[t.global.x] = (x / (1 + Math.exp(-x))) * c.sumOf(a, c, token, 2 * column + 1);
  } else {
    const z = c.sumOf(a, c, token, column);
    const slope = c.EXACT ? t.erf(z * Math.SQRT1_2) : Math.tanh(Math.sqrt(2 / Math.PI) * (z + 0.044715 * z * z * z));
    a.out[t.global.x] = 0.5 * z * (1 + slope);
  }
}

function logits(a: Arrays, t: Thread, c: Own): void {
  a.out[t.global.x] = c.sumOf(a, c, Math.trunc(t.global.x / c.WIDTH), t.global.x % c.WIDTH);
}

const BODIES = { attention, residual, activation, logits };

/** `width` is the number of threads for each token. */
export const cpuEpilogue = memoise((form: ProjectionForm, PADDED: number): { code: Kernel; width: number } => {
  const { dtype, epilogue, OUTPUTS, BIASED } = form;
  const { schema, constants } = epilogueOf(dtype, epilogue);
  const { frequencies, ...kept } = schema;
  const width = constants.GATED ? OUTPUTS / 2 : OUTPUTS;
  const arrays = { result: `${dtype}[]`, ...(BIASED && { bias: 'f32[]' }), ...(frequencies && { rotations: 'f32[]' }) };
  const code = kernel({ ...kept, ...arrays } as never, BODIES[epilogue.kind] as never, {
    name: `finish_${epilogue.kind}`,
    writes: ['queries', 'keys', 'values', 'residual', 'out'],
    helpers: { sumOf },
    constants: { ...constants, BIASED, PADDED, WIDTH: width },
  });
  return { code, width };
});

const rotationKernel = memoise(() =>
  kernel(
    { positions: 'i32[]', frequencies: 'f32[]', rotations: 'f32[]' },
    ({ positions, frequencies, rotations }, t) => {
      const token = Math.trunc(t.global.x / frequencies.length);
      const pair = t.global.x % frequencies.length;
      const angle = t.f32(positions[token]) * frequencies[pair];
      const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
      const at = 4 * token * frequencies.length + 2 * pair;
      rotations[at] = cos;
      rotations[at + 1] = cos;
      rotations[at + 2 * frequencies.length] = -sin;
      rotations[at + 2 * frequencies.length + 1] = sin;
    },
    { name: 'rotations', writes: ['rotations'] },
  ),
);

/**
 * The rotary embedding of each token, as [tokens, 2, headSize]: the factors of an output itself, and those of the other
 * output of its pair. All the layers share it.
 */
export function rotationsOf(stream: Stream, positions: Tensor, frequencies: Tensor): Tensor {
  const threads = positions.size * frequencies.size;
  const buffer = stream.empty('f32', 4 * threads);
  const rotations = buffer.asTensor();
  buffer.free();
  if (threads > 0) stream.launch(rotationKernel(), { threads }, { positions, frequencies, rotations });
  return rotations;
}
