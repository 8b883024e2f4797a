// Every public op, with its operands and its equivalent in PyTorch. A name is that of the op, and then that of any variant.

import { concat, einsum, stack, tensorScatter } from '../../dist/index.js';
import * as nn from '../../dist/nn/index.js';
import { activations, frames, heads, images, logits, sizeOf, vector } from './shapes.js';

/** Operands. A float has the case's type, and gets a gradient unless it is `fixed`. Numbers and arrays are passed as they are. */
const floats = (shape, [low, high] = [-2, 2], more = {}) => ({ shape, low, high, ...more });
const integers = (shape, high, more = {}) => ({ shape, low: 0, high, dtype: 'i32', ...more });
const bools = (shape) => integers(shape, 2, { dtype: 'bool' });
const POSITIVE = [0.25, 3];
const FIXED = { fixed: true };

/**
 * | key | |
 * | `shape`, `operands` | Draw a shape, and give the operands for it. The first has the case's layout. |
 * | `run` | Freshet's work. It also gets `gpu`, `random` and `dtype`. |
 * | `torch` | PyTorch's, as an expression of the same names and of those in sweep.py. |
 * | `exact` | An expression for the right result, where `torch` breaks ties in another way or does not pad. |
 * | `gradient` | False if the first result has none. |
 * | `dtypes` | The types that it is tried in, if not every float. |
 * | `moments` | The result is random, so only its moments are compared. |
 */
export const OPS = {};

const one = (range) => (shape) => ({ x: floats(shape, range) });
const two = (first, second) => (shape) => ({ x: floats(shape, first), y: floats(shape, second) });

function op(name, run, torch, more = {}) {
  OPS[name] = { shape: activations, operands: one(), gradient: true, run, torch, ...more };
}

const NO_GRADIENT = { gradient: false };
const WHOLE = { gradient: false, dtypes: ['i32', 'i64'] };
const ONCE = { gradient: false, dtypes: ['f32'] };

/** Methods with no arguments, or with the operand y. `names` maps each to PyTorch's function. */
function methods(names, more = {}, args = 'x') {
  for (const [name, torch] of Object.entries(names))
    op(name, ({ x, y }) => (y ? x[name](y) : x[name]()), `${torch}(${args})`, more);
}

const alike = (names, module = 'torch') =>
  Object.fromEntries(names.split(' ').map((name) => [name, `${module}.${name.toLowerCase()}`]));

// Elementwise

methods(alike('neg abs square exp expm1 sin cos atan sinh cosh tanh erf relu sigmoid'));
methods(alike('silu gelu elu softplus logSigmoid', 'F'));
methods({ leakyRelu: 'F.leaky_relu' });
methods(alike('sqrt rsqrt reciprocal log log1p log2 log10'), { operands: one(POSITIVE) });
methods(alike('tan asin acos'), { operands: one([-0.9, 0.9]) });
methods(alike('sign floor ceil trunc round isNaN isFinite'), NO_GRADIENT);
methods(alike('add sub mul maximum minimum'), { operands: two() }, 'x, y');
methods({ ...alike('div pow atan2'), mod: 'torch.remainder' }, { operands: two(POSITIVE, POSITIVE) }, 'x, y');
methods(alike('eq ne lt le gt ge'), { operands: two(), ...NO_GRADIENT }, 'x, y');
for (const name of ['And', 'Or', 'Xor', 'Not']) {
  const [lower, args] = [name.toLowerCase(), name === 'Not' ? 'x' : 'x, y'];
  const of = (make) => (shape) => ({ x: make(shape), ...(name !== 'Not' && { y: make(shape) }) });
  methods({ [lower]: `torch.logical_${lower}` }, { operands: of(bools), dtypes: ['bool'], ...NO_GRADIENT }, args);
  const words = of((shape) => integers(shape, 2 ** 20, { dtype: undefined }));
  methods({ [`bitwise${name}`]: `torch.bitwise_${lower}` }, { operands: words, ...WHOLE }, args);
}
const words = { operands: one([0, 2 ** 20]), ...WHOLE };
op('shiftLeft', ({ x }) => x.shiftLeft(5), 'x << 5', words);
op('shiftRight', ({ x }) => x.shiftRight(5), 'x >> 5', words);
op('gelu tanh', ({ x }) => x.gelu({ approximate: 'tanh' }), "F.gelu(x, approximate='tanh')");
op('mul by a number', ({ x }) => x.mul(0.125), 'x * 0.125');
op('pow of 2', ({ x }) => x.pow(2), 'x.pow(2)');
op('add a bias', ({ x, y }) => x.add(y), 'x + y', {
  operands: (shape) => ({ x: floats(shape), y: floats([shape[1]]) }),
});
op('clamp', ({ x }) => x.clamp(-1, 1), 'x.clamp(-1, 1)');
const masked = { operands: (shape) => ({ ...two()(shape), mask: bools(shape) }) };
const onlyMasked = { operands: (shape) => ({ x: floats(shape), mask: bools(shape) }) };
op('where', ({ x, y, mask }) => mask.where(x, y), 'torch.where(mask, x, y)', masked);
op('maskedFill', ({ x, mask }) => x.maskedFill(mask, -9), 'x.masked_fill(mask, -9)', onlyMasked);
op('cast', ({ x }) => x.cast('bf16'), 'x.to(torch.bfloat16, copy=True)');
op('cast to fp8', ({ x }) => x.cast('f8_e4m3'), 'x.to(torch.float8_e4m3fn)', {
  ...NO_GRADIENT,
  dtypes: ['f32', 'bf16'],
});
op('assign', ({ x, y }) => y.assign(x), 'y.copy_(x)', { operands: two(), ...NO_GRADIENT });

// Reductions and normalisation

const SMALL = [-0.001, 0.002];
const TOTALS = { ...alike('sum mean std logSumExp'), max: 'torch.amax', min: 'torch.amin', variance: 'torch.var' };
for (const [name, torch] of Object.entries(TOTALS))
  op(name, ({ x }) => x[name](1), `${torch}(x, 1)`, { operands: one([-1, 2]) });
op('sum of columns', ({ x }) => x.sum(0), 'x.sum(0)', { operands: one([-0.1, 0.2]) });
op('sum of all', ({ x }) => x.sum(), 'x.sum()', { operands: one(SMALL) });
op('mean of images', ({ x }) => x.mean([2, 3]), 'x.mean((2, 3))', { shape: images });
op('prod', ({ x }) => x.prod(1), 'x.prod(1)', { operands: one([0.99, 1.01]) });
op('norm', ({ x }) => x.norm(1), 'torch.linalg.vector_norm(x, dim=1)');
for (const name of ['any', 'all']) {
  const operands = (shape) => ({ x: bools(shape) });
  op(name, ({ x }) => x[name](1), `x.${name}(1)`, { operands, dtypes: ['bool'], ...NO_GRADIENT });
}
for (const name of ['argmax', 'argmin'])
  op(name, ({ x }) => x[name](1), `x.${name}(1)`, { shape: logits, ...NO_GRADIENT });
op('softmax', ({ x }) => x.softmax(), 'x.softmax(-1)');
op('logSoftmax', ({ x }) => x.logSoftmax(), 'x.log_softmax(-1)', { shape: logits });
const scaled = (shape) => ({ x: floats(shape), scale: floats([shape[1]]) });
op('rmsNorm', ({ x, scale }) => x.rmsNorm({ scale }), 'F.rms_norm(x, scale.shape, scale, 1e-5)', { operands: scaled });
op('layerNorm', ({ x, scale, shift }) => x.layerNorm({ scale, shift }), 'F.layer_norm(x, scale.shape, scale, shift)', {
  operands: (shape) => ({ ...scaled(shape), shift: floats([shape[1]]) }),
});
const labelled = {
  shape: logits,
  operands: (shape) => ({ x: floats(shape, [-4, 4]), labels: integers([shape[0]], shape[1]) }),
  // The gradient of a mean over many rows is too small for f16.
  dtypes: ['f32', 'bf16', 'f64'],
};
op('crossEntropy', ({ x, labels }) => x.crossEntropy(labels), 'F.cross_entropy(x, labels)', labelled);

// Order

const ONE_ROW = { shape: vector };
op('cumsum', ({ x }) => x.cumsum(), 'x.cumsum(-1)', { operands: one([-1, 2]) });
op('cumsum of columns', ({ x }) => x.cumsum(0), 'x.cumsum(0)', { operands: one([-0.1, 0.2]) });
op('cumsum of a vector', ({ x }) => x.cumsum(), 'x.cumsum(0)', { ...ONE_ROW, operands: one(SMALL) });
op('sort', ({ x }) => x.sort(), 'x.sort(stable=True)');
op('sort logits', ({ x }) => x.sort(1, { descending: true }), 'x.sort(descending=True, stable=True)', {
  shape: logits,
});
op('sort a vector', ({ x }) => x.sort(), 'x.sort(stable=True)', ONE_ROW);
op('argsort', ({ x }) => x.argsort(), 'x.argsort(stable=True)', NO_GRADIENT);
for (const [name, k, shape] of [
  ['topK', 50, logits],
  ['topK of a vector', 100, vector],
]) {
  const exact = `[part[..., :${k}] for part in x.sort(descending=True, stable=True)]`;
  op(name, ({ x }) => x.topK(k), `x.topk(${k})`, { shape, exact });
}
// PyTorch has no quantile in 16 bits, and does not say which of equal elements gets the gradient.
op('quantile', ({ x }) => x.quantile(0.9, 1), 'wide(x).quantile(0.9, 1)', { exact: 'quantile(x, 0.9)' });
op('searchsorted', ({ x, edges }) => edges.searchsorted(x), 'torch.searchsorted(edges, x, out_int32=True)', {
  operands: (shape) => ({ x: floats(shape), edges: floats([256], undefined, { sorted: true }) }),
  ...NO_GRADIENT,
});
const ids = (bound) => ({ ...ONE_ROW, operands: one([0, bound]), ...WHOLE });
op('bincount', ({ x }) => x.bincount(256), 'x.bincount(minlength=256)', ids(256));
op('unique', ({ x }) => x.unique().values, 'x.unique()', { ...ids(50257), exact: 'padded(x.unique(), x.numel(), 0)' });
op('nonzero', ({ x }) => x.nonzero().indices, 'x.nonzero()', {
  operands: (shape) => ({ x: bools(shape) }),
  dtypes: ['bool'],
  exact: 'padded(x.nonzero(), x.numel(), -1)',
  ...NO_GRADIENT,
});
op('maskedSelect', ({ x, mask }) => x.maskedSelect(mask).values, 'x.masked_select(mask)', {
  ...onlyMasked,
  exact: 'padded(x.masked_select(mask), x.numel(), 0)',
});

// Rearranging. A view costs nothing, so each is timed with a contiguous copy of it.

const view = (name, run, torch, more) => op(name, (all) => run(all).copy(), `dense(${torch})`, more);
view('copy', ({ x }) => x, 'x');
view('reshape', ({ x }) => x.reshape([-1, 64]), 'x.reshape(-1, 64)');
view('flatten', ({ x }) => x.flatten(1), 'x.flatten(1)', { shape: images });
view('unsqueeze', ({ x }) => x.unsqueeze(1), 'x.unsqueeze(1)');
view('squeeze', ({ x }) => x.unsqueeze(1).squeeze(1), 'x.unsqueeze(1).squeeze(1)');
view('transpose', ({ x }) => x.transpose(), 'x.mT');
view('permute heads', ({ x }) => x.permute([0, 2, 1, 3]), 'x.permute(0, 2, 1, 3)', { shape: heads });
view('permute images', ({ x }) => x.permute([0, 2, 3, 1]), 'x.permute(0, 2, 3, 1)', { shape: images });
view('broadcastTo', ({ x }) => x.broadcastTo([2, ...x.shape]), 'x.expand(2, -1, -1)');
view('slice', ({ x }) => x.slice(1, 0, undefined, 2), 'x[:, ::2]');
view('select', ({ x }) => x.select(1, 1), 'x[:, 1]', { shape: heads });
view('split', ({ x }) => x.split(2, 1)[1], 'x.chunk(2, 1)[1]');
op('flip', ({ x }) => x.flip(1), 'x.flip(1)');
op('roll', ({ x }) => x.roll(3, 1), 'x.roll(3, 1)');
op('tile', ({ x }) => x.tile([1, 2]), 'x.tile(1, 2)');
methods(alike('tril triu'));
const BORDER = [1, 1];
op('pad', ({ x }) => x.pad([BORDER, BORDER]), 'F.pad(x, (1, 1, 1, 1))', { shape: images });
op('pad reflect', ({ x }) => x.pad([BORDER, BORDER], { mode: 'reflect' }), "F.pad(x, (1, 1, 1, 1), 'reflect')", {
  shape: images,
});
op('concat', ({ x, y }) => concat([x, y], 1), 'torch.cat([x, y], 1)', { operands: two() });
op('stack', ({ x, y }) => stack([x, y]), 'torch.stack([x, y])', { operands: two() });

// Indices

const along = (axis) => ({ operands: (shape) => ({ x: floats(shape), ids: integers([shape[axis]], shape[axis]) }) });
op('gather', ({ x, ids }) => x.gather(ids), 'F.embedding(ids, x)', along(0));
op('take', ({ x, ids }) => x.take(ids, 1), 'x.index_select(1, ids)', along(1));
op('takeAlong', ({ x, ids }) => x.takeAlong(ids), 'x.gather(1, ids)', {
  operands: (shape) => ({ x: floats(shape), ids: integers(shape, shape[1]) }),
});
const updated = (count) => ({
  operands([rows, width]) {
    const shape = [rows, count ?? width];
    return { x: floats([rows, width]), ids: integers(shape, width), y: floats(shape) };
  },
});
// With one update a row there are no collisions, whose winner PyTorch leaves open.
op('scatter', ({ x, ids, y }) => x.scatter(ids, y), 'x.scatter(1, ids, y)', updated(1));
op('scatter add', ({ x, ids, y }) => x.scatter(ids, y, 1, { reduce: 'add' }), 'x.scatter_add(1, ids, y)', updated());
op(
  'scatter max',
  ({ x, ids, y }) => x.scatter(ids, y, 1, { reduce: 'max' }),
  "x.scatter_reduce(1, ids, y, 'amax')",
  updated(),
);
op('oneHot', ({ ids, classes, dtype }) => ids.oneHot(classes, dtype), 'F.one_hot(ids, classes).to(dtype)', {
  shape: logits,
  operands: ([rows, classes]) => ({ ids: integers([rows], classes), classes }),
  ...NO_GRADIENT,
});
op('tensorScatter', ({ x, cache }) => tensorScatter(cache, x), 'written(cache, x)', {
  shape: heads,
  operands: (shape) => ({ x: floats(shape), cache: floats(shape.with(2, 2 * shape[2])) }),
  ...NO_GRADIENT,
});

// Products, images and signals

const WEIGHTS = [-0.05, 0.05];
/** A layer's outputs: up to `most`, but so few that its weights, with `each` for an output, are no larger than its input. */
const outputsFor = (shape, each, most) => Math.min(most, 2 ** Math.max(0, Math.floor(Math.log2(sizeOf(shape) / each))));
const projected = (shape) => ({ x: floats(shape), w: floats([shape[1], outputsFor(shape, shape[1], 512)], WEIGHTS) });
op('matmul', ({ x, w }) => x.matmul(w), 'x @ w', { operands: projected });
op('einsum', ({ x, w }) => einsum('bhtd,hde->bthe', x, w), "torch.einsum('bhtd,hde->bthe', x, w)", {
  shape: heads,
  operands: (shape) => ({
    x: floats(shape),
    w: floats([shape[1], shape[3], outputsFor(shape, shape[1] * shape[3], 64)], WEIGHTS),
  }),
});
const filtered = (window, transposed) => ({
  shape: images,
  operands(shape) {
    const channels = [outputsFor(shape, shape[1] * sizeOf(window), shape[1]), shape[1]];
    return { x: floats(shape), w: floats([...(transposed ? channels.reverse() : channels), ...window], WEIGHTS) };
  },
});
op('conv2d', ({ x, w }) => x.conv2d(w, { padding: 1 }), 'F.conv2d(x, w, padding=1)', filtered([3, 3]));
op(
  'conv1d',
  ({ x, w }) => x.flatten(2).conv1d(w, { padding: 1 }),
  'F.conv1d(x.flatten(2), w, padding=1)',
  filtered([3]),
);
op(
  'convTranspose2d',
  ({ x, w }) => x.convTranspose2d(w, { stride: 2 }),
  'F.conv_transpose2d(x, w, stride=2)',
  filtered([2, 2], true),
);
const IMAGES = { shape: images };
op('maxPool2d', ({ x }) => x.maxPool2d(2), 'F.max_pool2d(x, 2)', IMAGES);
op('maxPool2d overlapping', ({ x }) => x.maxPool2d(3, { stride: 2, padding: 1 }), 'F.max_pool2d(x, 3, 2, 1)', IMAGES);
op('avgPool2d', ({ x }) => x.avgPool2d(2), 'F.avg_pool2d(x, 2)', IMAGES);
op('interpolate nearest', ({ x }) => x.interpolate({ scale: 2 }), 'F.interpolate(x, scale_factor=2)', IMAGES);
for (const mode of ['bilinear', 'bicubic']) {
  const torch = `F.interpolate(x, scale_factor=2, mode='${mode}')`;
  op(`interpolate ${mode}`, ({ x }) => x.interpolate({ scale: 2, mode }), torch, IMAGES);
}
op('rfft', ({ x }) => x.rfft(), 'pairs(torch.fft.rfft(wide(x)))', { shape: frames });
op('rfft of images', ({ x }) => x.rfft([2, 3]), 'pairs(torch.fft.rfft2(wide(x)))', IMAGES);
for (const name of ['fft', 'ifft', 'irfft']) {
  const operands = ([rows, length]) => ({
    x: floats(name === 'irfft' ? [rows, length / 2 + 1, 2] : [Math.ceil(rows / 2), length, 2]),
  });
  op(name, ({ x }) => x[name](), `pairs(torch.fft.${name}(as_complex(x)))`, { shape: frames, operands });
}

// Making tensors

const sized = { operands: (shape) => ({ shape, size: sizeOf(shape) }), ...NO_GRADIENT };
op(
  'zeros',
  ({ gpu, shape, dtype }) => gpu.zeros(shape, dtype),
  'torch.zeros(shape, dtype=dtype, device=device)',
  sized,
);
op('ones', ({ gpu, shape, dtype }) => gpu.ones(shape, dtype), 'torch.ones(shape, dtype=dtype, device=device)', sized);
op(
  'full',
  ({ gpu, shape, dtype }) => gpu.full(shape, 3, dtype),
  'torch.full(shape, 3, dtype=dtype, device=device)',
  sized,
);
op('eye', ({ gpu, side, dtype }) => gpu.eye(side, dtype), 'torch.eye(side, dtype=dtype, device=device)', {
  operands: ([rows, width]) => ({ side: Math.ceil(Math.sqrt(rows * width)) }),
  ...NO_GRADIENT,
});
op('arange', ({ gpu, size }) => gpu.arange(size), 'torch.arange(size, dtype=torch.int32, device=device)', {
  ...sized,
  dtypes: ['i32'],
});
op(
  'linspace',
  ({ gpu, size, dtype }) => gpu.linspace(-1, 3, size, dtype),
  'torch.linspace(-1, 3, size, dtype=dtype, device=device)',
  sized,
);
const drawn = { ...sized, ...ONCE, moments: true };
op('uniform', ({ random, shape }) => random.uniform(shape), 'torch.rand(shape, device=device)', drawn);
op('normal', ({ random, shape }) => random.normal(shape), 'torch.randn(shape, device=device)', drawn);
op(
  'integers',
  ({ random, shape }) => random.integers(shape, 10),
  'torch.randint(10, shape, dtype=torch.int32, device=device)',
  drawn,
);

// freshet/nn

const LOSSES = {
  mseLoss: 'mse_loss',
  l1Loss: 'l1_loss',
  huberLoss: 'huber_loss',
  binaryCrossEntropy: 'binary_cross_entropy_with_logits',
};
for (const [name, torch] of Object.entries(LOSSES)) {
  const operands = (shape) => ({ x: floats(shape), y: floats(shape, [0, 1], FIXED) });
  const { [name]: loss } = nn;
  op(name, ({ x, y }) => loss(x, y), `F.${torch}(x, y)`, { operands, dtypes: labelled.dtypes });
}
op(
  'crossEntropy smoothed',
  ({ x, labels }) => nn.crossEntropy(x, labels, { labelSmoothing: 0.1 }),
  'F.cross_entropy(x, labels, label_smoothing=0.1)',
  labelled,
);
op('swiglu', ({ x, y }) => nn.swiglu(x, y), 'F.silu(x) * y', { operands: two() });
op(
  'attention',
  ({ q, k, v }) => nn.attention(q, k, v, { causal: true }),
  'F.scaled_dot_product_attention(q, k, v, is_causal=True)',
  {
    shape: heads,
    operands: (shape) => ({ q: floats(shape), k: floats(shape), v: floats(shape) }),
  },
);
op('rotary', ({ x, cos, sin }) => nn.rotary(x, cos, sin), 'rotary(x, cos, sin)', {
  shape: heads,
  operands(shape) {
    const table = floats([shape[2], shape[3] / 2], [-1, 1], FIXED);
    return { x: floats(shape), cos: table, sin: table };
  },
});
op('lengthsOf', ({ mask }) => nn.lengthsOf(mask), 'mask.sum(1, dtype=torch.int32)', {
  operands: (shape) => ({ mask: { ...bools(shape), sorted: 'descending' } }),
  dtypes: ['bool'],
  ...NO_GRADIENT,
});
op(
  'clipGradients',
  ({ x }) => nn.clipGradients([x], 100).gradients,
  'x * (100 / (torch.linalg.vector_norm(x) + 1e-6)).clamp(max=1)',
  NO_GRADIENT,
);
