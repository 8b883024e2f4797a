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
  });
}
