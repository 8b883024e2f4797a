import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { compile } from 'freshet';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const random = seeded(1);

const sumOf = (values) => values.reduce((sum, value) => sum + value);
const uniform = (length) => Float32Array.from({ length }, () => random.below(4096) / 1024 - 2);

function expectedOf(row, scale) {
  const powers = row.map(Math.exp);
  const [total, mean] = [sumOf(powers), sumOf(row) / row.length];
  const deviation = Math.sqrt(sumOf(row.map((value) => (value - mean) ** 2)) / row.length + 1e-5);
  return [powers.map((power) => power / total), row.map((value, i) => ((value - mean) / deviation) * scale[i])];
}

// Rows that fill a thread's registers exactly, that leave its last run empty or odd, and that do not fit.
const LENGTHS = [3, 33, 130, 1024, 1028, 2049, 2305, 8192, 9220, 32_772, 33_001, 60_001];

for (const [name, gpu] of await tunedDevices()) {
  describe(name, () => {
    test('ops that pass over a row several times see each element once, at any length', async () => {
      for (const [i, length] of LENGTHS.entries()) {
        // With fewer rows, several blocks would share each long one.
        const rows = gpu.kind === 'cpu' ? 8 : 2 * gpu.info.processors;
        const [data, scale] = [uniform(rows * length), uniform(length)];
        const both = (x, factors) => [x.softmax(), x.layerNorm({ scale: factors, epsilon: 1e-5 })];
        const tensors = (i % 2 ? compile(both) : both)(gpu.tensor(data, { shape: [rows, length] }), gpu.tensor(scale));
        const results = await Promise.all(tensors.map((tensor) => tensor.read()));
        for (const start of [0, (rows - 1) * length]) {
          for (const [op, expected] of expectedOf([...data.subarray(start, start + length)], scale).entries()) {
            const tolerance = (value) => 1e-5 * (op === 0 ? value : 1);
            const wrong = expected.findIndex(
              (value, at) => !(Math.abs(results[op][start + at] - value) <= tolerance(value)),
            );
            assert.equal(wrong, -1, `op ${op} on rows of ${length}, from ${start}`);
          }
        }
      }
    });

    test('the even and the odd elements of an array keep their places, from any offset and with any scales', async () => {
      for (const [i, width] of [3, 20, 1028, 2050, 4104, 14_336].entries()) {
        const [rows, from, dtype] = [9, i % 3, i % 2 ? 'bf16' : 'f32'];
        const columns = 2 * width + from + (i >> 2);
        const small = (length) => Float32Array.from({ length }, () => random.below(15) - 7);
        const [data, scales] = [small(rows * columns), small(columns)];
        const scaled = (row, column) => data[row * columns + from + column] * scales[from + column];
        const differences = Array.from({ length: rows }, (_, row) =>
          Array.from({ length: width }, (_, at) => scaled(row, 2 * at) - 2 * scaled(row, 2 * at + 1)),
        );
        const lowered = differences
          .map((row) => [row, Math.max(...row)])
          .map(([row, most]) => row.map((x) => x - most));
        const difference = (x, factors) => {
          const [even, odd] = [0, 1].map((at) => x.mul(factors).slice(1, from + at, from + 2 * width, 2));
          return even.sub(odd.mul(2));
        };
        const lower = (x, factors) => difference(x, factors).sub(difference(x, factors).max(1, { keepDims: true }));
        const operands = [gpu.tensor(data, { shape: [rows, columns], dtype }), gpu.tensor(scales)];
        for (const [compute, expected] of [
          [difference, differences],
          [lower, lowered],
        ]) {
          const eager = operands[0].applyFused({ name: compute.name, detail: `${width}`, compute }, operands[1]);
          for (const result of [eager, compile(compute)(...operands)])
            assert.deepEqual(
              [...(await result.add(0).read())],
              expected.flat().map((x) => x + 0),
              `${compute.name}, ${width}`,
            );
        }
      }
    });

    test('more reductions of one row than shared memory has room for', async () => {
      const x = gpu
        .arange(4 * 2048)
        .cast('f64')
        .reshape([4, 2048]);
      const sums = compile((x) => {
        const highest = x.max(1, { keepDims: true });
        return Array.from({ length: 30 }, (_, i) => x.sub(highest).add(i).sum(1));
      })(x);
      for (const [i, sum] of sums.entries())
        assert.deepEqual([...(await sum.read())], Array(4).fill(2048 * i - 2047 * 1024));
    });

    test('reductions down columns, where a thread takes several at once', async () => {
      // A GPU takes such runs from about a million elements, and the CPU device in its place from 33,000.
      const size = gpu.kind === 'cpu' ? 40_000 : 1_200_000;
      for (const [i, width] of [6, 36, 260, size / 20].entries()) {
        const height = Math.ceil(size / width);
        const data = Float32Array.from({ length: height * width }, () => random.below(17) - 8);
        const [sums, highest] = [new Float32Array(width), new Float32Array(width).fill(-Infinity)];
        for (const [at, value] of data.entries()) {
          sums[at % width] += value;
          highest[at % width] = Math.max(highest[at % width], value * (at % 3));
        }
        const factors = gpu.tensor(
          data.map((_, at) => at % 3),
          { shape: [height, width] },
        );
        const all = (x) => [x.cast('f32').sum(0), x.mul(factors).max(0), x.cast('f32').sub(x.cast('f32').sum(0))];
        const x = gpu.tensor(data, { shape: [height, width], dtype: i < 2 ? 'bf16' : 'f32' });
        const results = await Promise.all((i % 2 ? compile(all) : all)(x).map((result) => result.read()));
        assert.deepEqual(results, [sums, highest, data.map((value, at) => value - sums[at % width])], `width ${width}`);
      }
    });
  });
}
