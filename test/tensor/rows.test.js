import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { compile } from 'freshet';
import { tunedDevices } from '../support/devices.js';
import { seeded } from '../support/random.js';
import { assertMatches, Reference } from '../support/reference.js';

const random = seeded(1);

function layerNorm(x, scale) {
  const mean = (of) => of.fold((row) => row.reduce((sum, value) => sum + value) / row.length, -1, { keepDims: true });
  const centred = x.zip((value, middle) => value - middle, mean(x));
  const variance = mean(centred.zip((value) => value * value));
  return centred.zip((value, spread, factor) => (value / Math.sqrt(spread + 1e-5)) * factor, variance, scale);
}

// Rows that fill a thread's registers exactly, that leave its last run empty or odd, and that do not fit.
const LENGTHS = [3, 33, 130, 1024, 1028, 2049, 4096, 16_384, 16_388];

for (const [name, gpu] of await tunedDevices()) {
  describe(name, () => {
    test('ops that pass over a row several times see each element once, at any length', async () => {
      for (const [i, length] of LENGTHS.entries()) {
        const x = Reference.random([3, length], random).zip(Math.fround);
        const scale = Reference.random([length], random).zip(Math.fround);
        const both = (rows, factors) => [rows.softmax().mul(length), rows.layerNorm({ scale: factors, epsilon: 1e-5 })];
        const [shares, normalised] = (i % 2 ? compile(both) : both)(x.to(gpu), scale.to(gpu));
        await assertMatches(shares, x.softmax().mul(length), 1e-5, `softmax of ${length}`);
        await assertMatches(normalised, layerNorm(x, scale), 1e-5, `layer norm of ${length}`);
      }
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
