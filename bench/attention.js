// Attention and its gradient over seeded shapes, with cuDNN and without, beside PyTorch's back ends.
// Usage: attention.js [--only FIRST-LAST] [--alone]. With --alone it runs no peer.

import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { compile, customOp, open, scope, valueAndGrad } from '../dist/index.js';
import { attention } from '../dist/nn/index.js';
import { seeded } from '../test/support/random.js';
import { deviceTimer, geometricMean, relativeError } from './device-time.js';

const { values } = parseArgs({ options: { only: { type: 'string', default: '0-999' }, alone: { type: 'boolean' } } });

function seededCase(dtype, kind, seed) {
  const { pick } = seeded(seed);
  const size = pick([32, 64, 64, 64, 80, 96, 128, 128, 128, 256]);
  const length = pick([197, 384, 512, 1024, 1500, 2048, ...(dtype === 'f32' ? [] : [4096, 8192])]);
  const heads = size === 256 ? 8 : pick([12, 16, 32]);
  const rows = Math.ceil(((dtype === 'f32' ? 2 : 8) * 2 ** 21) / (length * heads * size));
  const group = kind === 'causal' && dtype !== 'f32' ? pick([1, 1, 4]) : 1;
  return { dtype, kind, rows, heads, group, length, size, ...(kind === 'masked' && { mask: pick(['bool', dtype]) }) };
}

const given = (dtype, kind, [rows, heads, length, size], more) => ({
  dtype,
  kind,
  rows,
  heads,
  group: 1,
  length,
  size,
  ...more,
});
const COUNTS = { bf16: 4, f16: 2, f32: 2 };
const [first, last] = values.only.split('-').map(Number);
const CASES = [
  given('bf16', 'causal', [4, 32, 4096, 128]),
  given('bf16', 'causal', [2, 8, 2048, 256]),
  given('f32', 'plain', [32, 12, 512, 64]),
  ...Object.entries(COUNTS).flatMap(([dtype, count], type) =>
    ['plain', 'causal', 'masked'].flatMap((kind, at) =>
      Array.from({ length: count }, (_, i) => seededCase(dtype, kind, 100 * type + 10 * at + i)),
    ),
  ),
  given('bf16', 'flex', [2, 16, 8192, 128], { window: 1024 }),
  given('bf16', 'flex', [8, 16, 2048, 64], { window: 256 }),
  given('bf16', 'flex', [2, 16, 4096, 128], { softCap: 50, group: 2 }),
  given('bf16', 'flex', [4, 32, 2048, 128], { page: 128, group: 4 }),
  given('bf16', 'flex', [4, 32, 2048, 128], { page: 16, group: 4 }),
  given('bf16', 'flex', [32, 32, 2048, 128], { page: 16, group: 4, queries: 1 }),
].slice(first, (last ?? first) + 1);

// The peer compiles while this does, and times its cases when it is sent a line.
const script = fileURLToPath(new URL('attention.py', import.meta.url));
const peer = values.alone
  ? undefined
  : spawn('python3', [script, JSON.stringify(CASES)], { stdio: ['pipe', 'pipe', 'inherit'] });
const answers = peer && createInterface(peer.stdout)[Symbol.asyncIterator]();

/** A loss that costs nothing, and whose gradient is given. */
const lossWith = customOp({ forward: (x) => x.device.zeros([], x.dtype), gradient: (_, { inputs }) => [inputs[1]] });

/** Attention from its definition, for one head. */
function definition([q, k, v], { kind, window, softCap }, mask) {
  const [queries, keys] = [q.shape[2], k.shape[2]];
  const raw = q.matmul(k.transpose()).div(Math.sqrt(q.shape[3]));
  const scores = softCap ? raw.div(softCap).tanh().mul(softCap) : raw;
  const behind = q.device
    .arange(queries)
    .reshape([queries, 1])
    .add(keys - queries)
    .sub(q.device.arange(keys));
  if (kind === 'plain') return scores.softmax().matmul(v);
  if (kind === 'masked' && mask.dtype !== 'bool') return scores.add(mask).softmax().matmul(v);
  return (mask ?? behind.ge(0).and(behind.lt(window ?? keys))).where(scores, -Infinity).softmax().matmul(v);
}

async function measure({ gpu, time }, problem) {
  const { dtype, kind, rows, heads, group, length, queries = length, size, window, softCap, page } = problem;
  const random = gpu.random(1);
  const normal = (count, positions) => random.normal([rows, count, positions, size]).cast(dtype);
  const all = scope(() => {
    const [q, k, v, grad] = [
      normal(heads, queries),
      normal(heads / group, length),
      normal(heads / group, length),
      normal(heads, queries),
    ];
    const entries = problem.mask && random.normal([rows, 1, length, length]);
    const mask = entries && (problem.mask === 'bool' ? entries.gt(-1) : entries.cast(dtype));
    if (!page)
      return {
        operands: [q, k, v],
        grad,
        options: { causal: kind !== 'plain' && !mask, window, softCap, mask },
        keys: [k, v],
      };
    // The pages of different rows are interleaved.
    const paged = (x) =>
      x
        .reshape([rows, -1, length / page, page, size])
        .permute([2, 0, 1, 3, 4])
        .copy()
        .reshape([-1, heads / group, page, size]);
    const pages = gpu
      .arange((rows * length) / page)
      .reshape([-1, rows])
      .transpose()
      .copy();
    return {
      operands: [q, paged(k), paged(v)],
      grad,
      options: { causal: true, pages, lengths: gpu.full([rows], length, 'i32') },
      keys: [k, v],
    };
  });
  const { operands, grad, options, keys } = all;
  const gradients = (through, inputs, of) => valueAndGrad((xs) => lossWith(through(xs), of))(inputs)[1];
  const own = (xs) => attention(...xs, options);
  const forward = await time(() => own(operands).free());
  const step = compile((xs, of) => gradients(own, xs, of));
  const both = page ? undefined : await time(() => scope(() => void step(operands, grad)));
  const head = (x) => x.slice(0, 0, 1).slice(1, 0, 1).cast('f64');
  const exact = (xs) => definition(xs, problem, options.mask?.slice(0, 0, 1));
  const errors = [await relativeError(() => [head(own(operands)), exact([operands[0], ...keys].map(head))])];
  if (!page)
    errors.push(
      await relativeError(() => [head(step(operands, grad)[0]), gradients(exact, operands.map(head), head(grad))[0]]),
    );
  for (const tensor of [...operands, grad, ...keys, options.mask]) tensor?.free();
  step.free();
  return { forward, both, errors };
}

const withLibraries = await open();
process.env.FRESHET_BLAS = '0';
const sides = [];
for (const gpu of [withLibraries, await open()]) sides.push({ gpu, time: await deviceTimer(gpu) });
await answers?.next();
const ratios = {};
for (const problem of CASES) {
  const { dtype, kind, rows, heads, length, size, ...rest } = problem;
  const [best, own] = [await measure(sides[0], problem), await measure(sides[1], problem)];
  peer?.stdin.write('\n');
  const peers = peer ? JSON.parse((await answers.next()).value) : {};
  const show = ([name, { forward, both, errors }]) =>
    `${name} ${forward.toFixed(0)}, ${both?.toFixed(0) ?? '-'} (${errors.map((it) => it.toExponential(1)).join(' ')})`;
  const times = Object.entries({ freshet: best, 'without cuDNN': own, ...peers }).map(show);
  console.log(
    `${dtype} ${kind} [${[rows, heads, length, size].join(', ')}] ${JSON.stringify(rest)}\n  ${times.join('; ')}`,
  );

  const note = (name, ratio) =>
    Number.isFinite(ratio) && Object.assign(ratios, { [name]: [...(ratios[name] ?? []), ratio] });
  for (const pass of peer ? ['forward', 'both'] : []) {
    const fastest = Math.min(...Object.values(peers).map((it) => it[pass] ?? Number.NaN));
    note(`${pass}, ${kind === 'flex' ? 'against flex_attention' : "against PyTorch's fastest"}`, fastest / best[pass]);
  }
  if (dtype !== 'bf16') continue;
  note('forward in bf16 without cuDNN, against cuDNN', peers.cudnn?.forward / own.forward);
  note('both in bf16 without cuDNN, against flash', peers.flash?.both / own.both);
}
console.log(
  `\nMicroseconds forward and with the gradient, and errors of the output and of q's gradient, on ${withLibraries.info.model}.`,
);
for (const [name, found] of Object.entries(ratios)) {
  console.log(
    `${name}: ${geometricMean(found).toFixed(2)}, from ${Math.min(...found).toFixed(2)} to ${Math.max(...found).toFixed(2)}`,
  );
}
peer?.stdin.end();
for (const { gpu } of sides) await gpu.close();
