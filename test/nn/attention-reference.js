// Attention from its definition, in f64, and seeded problems to try it on.

/** Multiples of 1/16 up to 2, which every float type holds exactly. */
export const exactValues = (random, count) => Array.from({ length: count }, () => (random.below(65) - 32) / 16);

/** Operands are flat arrays in the order [rows, heads, length, size]. */
export function referenceAttention({
  rows,
  heads,
  kvHeads,
  queries,
  keys,
  size,
  valueSize,
  q,
  k,
  v,
  mask,
  maskShape,
  causal,
  lengths,
  offsets,
  window = Infinity,
  softCap,
}) {
  const [before, after] = Array.isArray(window) ? window : [window - 1, window - 1];
  const out = [];
  for (let row = 0; row < rows; row++) {
    for (let head = 0; head < heads; head++) {
      const first = (row * kvHeads + Math.floor(head / (heads / kvHeads))) * keys;
      for (let i = 0; i < queries; i++) {
        const offset = offsets?.[row] ?? (lengths ? lengths[row] - queries : 0);
        const scores = Array.from({ length: lengths?.[row] ?? keys }, (_, j) => {
          if (j > i + offset + (causal ? 0 : after) || j < i + offset - before) return -Infinity;
          let dot = 0;
          for (let d = 0; d < size; d++)
            dot += q[((row * heads + head) * queries + i) * size + d] * k[(first + j) * size + d];
          const entry = mask
            ? mask[[row, head, i, j].reduce((at, index, axis) => at * maskShape[axis] + (index % maskShape[axis]), 0)]
            : 0;
          const score = dot / Math.sqrt(size);
          return (
            (softCap ? softCap * Math.tanh(score / softCap) : score) +
            (entry === false ? -Infinity : entry === true ? 0 : entry)
          );
        });
        const highest = Math.max(...scores);
        const weights = scores.map((score) => (score === -Infinity ? 0 : Math.exp(score - highest)));
        const total = weights.reduce((sum, weight) => sum + weight, 0) || 1;
        for (let d = 0; d < valueSize; d++)
          out.push(weights.reduce((sum, weight, j) => sum + weight * v[(first + j) * valueSize + d], 0) / total);
      }
    }
  }
  return out;
}

export function randomProblem(
  random,
  { queries, keys, size, valueSize = size, maskKind, causal, ragged, offset, group = 2, rows = 2, ...rest },
) {
  const kvHeads = 1 + random.below(2);
  const heads = kvHeads * group;
  const problem = { rows, heads, kvHeads, queries, keys, size, valueSize, causal, ...rest };
  problem.q = exactValues(random, rows * heads * queries * size);
  problem.k = exactValues(random, rows * kvHeads * keys * size);
  problem.v = exactValues(random, rows * kvHeads * keys * valueSize);
  if (ragged) problem.lengths = Array.from({ length: rows }, (_, row) => (row === 0 ? keys : random.below(keys + 1)));
  if (offset) problem.offsets = Array.from({ length: rows }, () => random.below(keys + 4) - 3);
  if (maskKind) {
    problem.maskShape = [...[rows, heads, queries].map((length) => (random.chance(0.5) ? 1 : length)), keys];
    const entry = () =>
      maskKind === 'bool' ? random.chance(0.6) : random.chance(0.2) ? -Infinity : random.below(5) - 2;
    problem.mask = Array.from({ length: problem.maskShape.reduce((count, length) => count * length) }, entry);
  }
  return problem;
}

/** The problem's tensors and options. What is past a row's length is NaN, so that reading it shows. */
export function operandsOf(gpu, problem, dtype, packed) {
  const {
    rows,
    heads,
    kvHeads,
    queries,
    keys,
    size,
    valueSize,
    mask,
    lengths,
    offsets,
    causal,
    window,
    softCap,
    page,
  } = problem;
  // Pages lie in the reverse of their order, and those that a row does not need are listed as -1.
  const count = keys / page;
  const pageAt = (at) => ((at % count) * page < lengths[Math.floor(at / count)] ? rows * count - 1 - at : -1);
  const inPages = (x) =>
    x
      .reshape([rows, kvHeads, count, page, -1])
      .transpose(1, 2)
      .reshape([rows * count, kvHeads, page, -1])
      .flip(0);
  const tensor = (data, shape, cut) => {
    const poisoned = data.map((value, i) =>
      cut && Math.floor(i / shape[3]) % keys >= cut[Math.floor((i * rows) / data.length)] ? NaN : value,
    );
    const whole = gpu.tensor(poisoned, { dtype, shape });
    const x = cut && page ? inPages(whole) : whole;
    return packed ? x.transpose(1, 2).reshape([x.shape[0], x.shape[2], -1]) : x;
  };
  return {
    q: tensor(problem.q, [rows, heads, queries, size]),
    k: tensor(problem.k, [rows, kvHeads, keys, size], lengths),
    v: tensor(problem.v, [rows, kvHeads, keys, valueSize], lengths),
    options: {
      heads,
      causal,
      window,
      softCap,
      pages:
        page &&
        gpu.tensor(
          Array.from({ length: rows * count }, (_, at) => pageAt(at)),
          { dtype: 'i32', shape: [rows, count] },
        ),
      mask: mask && gpu.tensor(mask, { shape: problem.maskShape }),
      lengths: lengths && gpu.tensor(lengths, { dtype: 'i32' }),
      offset: offsets && gpu.tensor(offsets, { dtype: 'i32' }),
    },
  };
}
