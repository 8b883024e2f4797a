// Issues the library call for attention, and computes the same in f64.

import { kernel } from 'freshet';

/** Stands in for the fallback, and says that it ran. */
const mark = kernel({ fellBack: 'i32[]' }, ({ fellBack }) => {
  fellBack[0] += 1;
});

/** With `packed`, q, k and v are slices of one [rows, length, all heads, size], and the output is [rows, length, heads, size]. */
export function emptyArrays(stream, { dtype, rows, heads, kvHeads, queries, keys, size, valueSize, packed }) {
  const empty = (...shape) =>
    stream
      .empty(
        dtype,
        shape.reduce((a, b) => a * b),
      )
      .asTensor(shape);
  if (!packed) {
    const sizes = [
      [heads, queries, size],
      [kvHeads, keys, size],
      [kvHeads, keys, valueSize],
      [heads, queries, valueSize],
    ];
    return sizes.map((shape) => empty(rows, ...shape));
  }
  const parts = empty(rows, queries, heads + 2 * kvHeads, size).split([heads, kvHeads, kvHeads], 2);
  return [...parts, empty(rows, queries, heads, size)].map((x) => x.transpose(1, 2));
}

function issue({ packed: _, ...problem }, pass, { strided, reads, writes, mask, fellBack }) {
  const stridesOf = (x) => x.layout.strides.slice(0, 3);
  const broadcast = mask && stridesOf(mask).map((stride, i) => (mask.shape[i] === 1 ? 0 : stride));
  const call = {
    ...problem,
    type: 'attention',
    pass,
    strides: strided.map(stridesOf),
    mask: mask && { dtype: mask.dtype, strides: broadcast },
  };
  const arrays = { reads: mask ? [...reads, mask] : reads, writes };
  fellBack.stream.callOrLaunch(call, arrays, [[mark, { threads: 1 }, { fellBack }]]);
}

export function forward(problem, { q, k, v, mask, fellBack }) {
  const out = emptyArrays(q.stream, problem)[3];
  const logs = q.stream.empty('f32', problem.rows * problem.heads * problem.queries).asTensor();
  issue(problem, 'forward', { strided: [q, k, v, out], reads: [q, k, v], writes: [out, logs], mask, fellBack });
  return { out, logs };
}

export function gradient(problem, { q, k, v, dOut, mask, fellBack }, { out, logs }) {
  const [dq, dk, dv] = emptyArrays(q.stream, problem);
  const [reads, writes] = [
    [q, k, v, out, logs, dOut],
    [dq, dk, dv],
  ];
  issue(problem, 'gradient', { strided: [q, k, v, out, dOut, dq, dk, dv], reads, writes, mask, fellBack });
  return { dq, dk, dv };
}

/** All arrays are dense, as [rows, heads, length, size]. The mask is [rows, heads, queries, keys]. */
export function reference(
  { rows, heads, kvHeads, queries, keys, size, valueSize, scale, causal },
  { q, k, v, dOut, mask },
) {
  const [out, dq, dk, dv] = [dOut, q, k, v].map(({ length }) => new Float64Array(length));
  const logs = new Float64Array(rows * heads * queries);
  const dot = (a, i, b, j, length) => {
    let sum = 0;
    for (let t = 0; t < length; t++) sum += a[i * length + t] * b[j * length + t];
    return sum;
  };
  const add = (a, i, factor, b, j, length) => {
    for (let t = 0; t < length; t++) a[i * length + t] += factor * b[j * length + t];
  };
  const { offset = keys, window = Infinity } = causal ?? {};
  for (let at = 0; at < logs.length; at++) {
    const last = (at % queries) + offset;
    const first = Math.floor(at / queries / (heads / kvHeads)) * keys;
    const scores = Array.from({ length: keys }, (_, j) =>
      j > last || j <= last - window
        ? -Infinity
        : scale * dot(q, at, k, first + j, size) + (mask?.[at * keys + j] ?? 0),
    );
    const highest = Math.max(...scores);
    logs[at] = highest;
    if (highest === -Infinity) continue;
    logs[at] += Math.log(scores.reduce((sum, score) => sum + Math.exp(score - highest), 0));
    const weights = scores.map((score) => Math.exp(score - logs[at]));
    for (const [j, weight] of weights.entries()) add(out, at, weight, v, first + j, valueSize);
    const mean = dot(dOut, at, out, at, valueSize);
    for (const [j, weight] of weights.entries()) {
      const slope = scale * weight * (dot(dOut, at, v, first + j, valueSize) - mean);
      add(dv, first + j, weight, dOut, at, valueSize);
      add(dq, at, slope, k, first + j, size);
      add(dk, first + j, slope, q, at, size);
    }
  }
  return { out, logs, dq, dk, dv };
}

export function problemOf({ heads = 2, queries = 128, size = 64, ...rest }) {
  const usual = { dtype: 'bf16', rows: 2, kvHeads: heads, keys: queries, valueSize: size, scale: size ** -0.5 };
  return { ...usual, heads, queries, size, ...rest };
}

export function randomInputs(gpu, problem, seed = 1) {
  const random = gpu.random(seed);
  const [q, k, v, dOut] = emptyArrays(gpu.main, problem);
  for (const x of [q, k, v, dOut]) x.assign(random.normal(x.shape).cast(problem.dtype));
  return { q, k, v, dOut, fellBack: gpu.zeros([1], 'i32') };
}

/** For each result, its largest error as a share of its largest finite value. */
export async function errorsOf(problem, inputs, results) {
  const { q, k, v, dOut } = inputs;
  const mask = inputs.mask?.broadcastTo([problem.rows, problem.heads, problem.queries, problem.keys]);
  const given = {};
  for (const [name, x] of Object.entries({ q, k, v, dOut, mask })) given[name] = await x?.read();
  const errors = {};
  for (const [name, expected] of Object.entries(reference(problem, given))) {
    const actual = await results[name].read();
    const largest = expected.reduce((most, x) => (Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most), 0);
    errors[name] = expected.reduce(
      (most, x, i) => (x === actual[i] ? most : Math.max(most, Math.abs(x - actual[i]) / largest)),
      0,
    );
  }
  return errors;
}
