// The bandwidth of reductions over a matrix of about 2^27 elements, by the length of its rows. Prints a table of GB/s.
// Usage: rows.js [LENGTH…]

import { compile, open } from 'freshet';

const [ELEMENTS, CALLS, ROUNDS] = [2 ** 27, 30, 3];
const lengths = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [1000, 5000, 50_257, 131_072];
const gpu = await open();
const random = gpu.random(1);

/** Of the fastest round. `passes` counts the reads and writes of the matrix that the op cannot do without. */
async function bandwidth(op, x, passes) {
  let leastMs = Number.POSITIVE_INFINITY;
  for (let round = 0; round < ROUNDS; round++) {
    await gpu.main.finished();
    const startedAt = performance.now();
    for (let call = 0; call < CALLS; call++) op(x).free();
    await gpu.main.finished();
    leastMs = Math.min(leastMs, (performance.now() - startedAt) / CALLS);
  }
  return Math.round((passes * x.size * (x.dtype === 'f32' ? 4 : 2)) / leastMs / 1e6);
}

console.log('dtype\trow\tsum(0)\tsum(1)\tsoftmax\tlayerNorm\tcompiled softmax');
for (const dtype of ['f32', 'bf16']) {
  const all = random.normal([ELEMENTS]).cast(dtype);
  for (const length of lengths) {
    const rows = Math.floor(ELEMENTS / length);
    const matrix = all.slice(0, 0, rows * length).reshape([rows, length]);
    const scale = random.normal([length]).cast(dtype);
    const compiled = compile((x) => x.softmax());
    const figures = [
      await bandwidth((x) => x.sum(0), matrix, 1),
      await bandwidth((x) => x.sum(1), matrix, 1),
      await bandwidth((x) => x.softmax(), matrix, 2),
      await bandwidth((x) => x.layerNorm({ scale, shift: scale }), matrix, 2),
      await bandwidth(compiled, matrix, 2),
    ];
    compiled.free();
    console.log([dtype, length, ...figures].join('\t'));
  }
}
await gpu.close();
