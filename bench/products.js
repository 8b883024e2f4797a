// Freshet's own matmul and convolution, beside the libraries'. Usage: products.js [bf16] [f8_e4m3] [f32] [convolution]
// With FRESHET_ARCH=80, Freshet's kernels are built for that card, and the libraries still use the real one's.

import { open, scope } from '../dist/index.js';
import { convolution } from '../dist/tensor/primitives/convolution.js';
import { seeded } from '../test/support/random.js';
import { deviceTimer, geometricMean, relativeError } from './device-time.js';

/** The width of each model, of its projection to queries, keys and values, and of its hidden layer. */
const MODELS = [
  ...[
    [384, 1152, 1536],
    [768, 2304, 3072],
    [1024, 3072, 4096],
    [1600, 4800, 6400],
  ],
  ...[
    [2048, 3072, 8192],
    [3584, 4608, 18944],
    [4096, 6144, 14336],
    [5120, 7168, 13824],
  ],
];
const TOKENS = [1, 8, 32, 128, 512, 1000, 2048, 4096, 8192, 16384];

/** Inputs, outputs, the image's side, the window's, and the stride. */
const RESNET_50 = [
  [3, 64, 224, 7, 2],
  [64, 64, 56, 1, 1],
  ...[64, 128, 256, 512].flatMap((width, stage) => {
    const side = 56 >> stage;
    const first = [
      [2 * width, width, 2 * side, 1, 1],
      [width, width, 2 * side, 3, 2],
      [2 * width, 4 * width, 2 * side, 1, 2],
    ];
    return [
      ...(stage > 0 ? first : []),
      [width, width, side, 3, 1],
      [width, 4 * width, side, 1, 1],
      [4 * width, width, side, 1, 1],
    ];
  }),
];

const withLibraries = await open();
process.env.FRESHET_BLAS = '0';
const sides = [];
for (const gpu of [withLibraries, await open()]) sides.push({ gpu, time: await deviceTimer(gpu) });

/** `prepare` gives the step, and a function that gives a sample of its result and of the same in f64. */
async function compare(name, operations, prepare) {
  const found = [];
  for (const { gpu, time } of sides) {
    const random = gpu.random(1);
    const { step, sample, kept } = scope(() => prepare((shape, dtype) => random.normal(shape).cast(dtype)));
    found.push({ us: await time((i) => step(i).free()), error: await relativeError(sample) });
    for (const tensor of kept) tensor.free();
  }
  const [library, own] = found;
  const rate = (operations / own.us / 1e6).toFixed(0);
  const errors = found.map(({ error }) => error.toExponential(1)).join(' and ');
  console.log(
    `${name}: library ${library.us.toFixed(1)} µs, own ${own.us.toFixed(1)} (${rate} TFLOP/s), errors ${errors}`,
  );
  return { speed: library.us / own.us, error: own.error / library.error };
}

/** A layer's forward product, or one of the two in its gradient. Few tokens read weights that are not in the cache. */
function matmul(dtype, seed) {
  const { pick } = seeded(seed);
  const [width, projection, hidden] = pick(MODELS);
  const tokens = pick(dtype === 'f32' ? TOKENS.slice(0, -2) : TOKENS);
  const [inputs, outputs] = pick([
    [width, projection],
    [width, width],
    [width, hidden],
    [hidden, width],
  ]);
  const pass = tokens < 512 || dtype.startsWith('f8') ? 'forward' : pick(['forward', 'forward', 'input', 'weight']);
  const [m, n, k] = {
    forward: [tokens, outputs, inputs],
    input: [tokens, inputs, outputs],
    weight: [outputs, inputs, tokens],
  }[pass];
  return compare(`${dtype} ${pass} ${m} × ${n} × ${k}`, 2 * m * n * k, (normal) => {
    const a = pass === 'weight' ? normal([k, m], dtype).transpose() : normal([m, k], dtype);
    const copies = tokens < 512 ? Math.min(8, Math.ceil(1e8 / (n * k))) : 1;
    const bs = Array.from({ length: copies }, () =>
      pass === 'forward' ? normal([n, k], dtype).transpose() : normal([k, n], dtype),
    );
    const rows = Math.min(m, 32);
    return {
      kept: [a, ...bs],
      step: (i) => a.matmul(bs[i % copies]),
      sample: () => [
        a
          .matmul(bs[0])
          .slice(0, m - rows)
          .slice(1, n - 64),
        a
          .slice(0, m - rows)
          .cast('f64')
          .matmul(bs[0].slice(1, n - 64).cast('f64')),
      ],
    };
  });
}

function convolve([inputs, outputs, side, window, stride], pass) {
  const [batch, result] = [128, side / stride];
  const geometry = { tf32: false, channelsLast: true, batch, inputs, outputs, groups: 1 };
  for (const [key, size] of Object.entries({ image: side, window, result, stride, padding: window >> 1, dilation: 1 }))
    geometry[key] = [size, size];
  const name = `${pass} ${inputs} to ${outputs} channels, ${side}², window ${window}, stride ${stride}`;
  return compare(name, 2 * batch * inputs * outputs * (result * window) ** 2, (normal) => {
    const [x, y] = [normal([batch, side, side, inputs], 'bf16'), normal([batch, result, result, outputs], 'bf16')];
    const w = normal([outputs, window, window, inputs], 'bf16').permute([0, 3, 1, 2]);
    const [a, b] = { forward: [x, w], input: [y, w], weight: [x, y] }[pass];
    const primitive = convolution(pass, geometry);
    // The reference is in f32, whose error is a ten-thousandth of bf16's.
    return {
      kept: [x, y, w],
      step: () => a.apply(primitive, b),
      sample: () => [a.apply(primitive, b), a.cast('f32').apply(primitive, b.cast('f32'))],
    };
  });
}

for (const what of process.argv.length > 2 ? process.argv.slice(2) : ['bf16', 'f8_e4m3', 'f32', 'convolution']) {
  const results = [];
  for (let seed = 0; what !== 'convolution' && seed < (what === 'f32' ? 16 : 32); seed++)
    results.push(await matmul(what, seed));
  for (const layer of what === 'convolution' ? RESNET_50 : []) {
    for (const pass of ['forward', ...(layer[0] > 3 ? ['input'] : []), 'weight'])
      results.push(await convolve(layer, pass));
  }
  const [speeds, errors] = ['speed', 'error'].map((key) => results.map((it) => it[key]));
  const range = (values) =>
    `${geometricMean(values).toFixed(2)}, from ${Math.min(...values).toFixed(2)} to ${Math.max(...values).toFixed(2)}`;
  console.log(
    `${what} on ${withLibraries.info.model}, for ${sides[1].gpu.info.target}: speed ${range(speeds)}; error ${range(errors)}\n`,
  );
}
for (const { gpu } of sides) await gpu.close();
