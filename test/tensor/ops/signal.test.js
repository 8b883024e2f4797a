// Fourier transforms against their defining sum, and interpolation against its own adjoint. torch.test.js has PyTorch's values.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { valueAndGrad } from 'freshet';
import { tuningOf } from '../../../dist/tensor/fusion/tuning.js';
import { takesSample, tunedDevices } from '../../support/devices.js';
import { seeded, sweep } from '../../support/random.js';

const sizeOf = (shape) => shape.reduce((a, b) => a * b, 1);
const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);
const drawn = (random, shape) => Array.from({ length: sizeOf(shape) }, () => Math.fround(random.next() - 0.5));
const devices = await tunedDevices();

/** One bin of the transform along the middle axis of [outer, length, inner, 2]. */
function binOf(data, [, length, inner], [row, bin, column], sign) {
  let [re, im] = [0, 0];
  for (let i = 0; i < length; i++) {
    const at = 2 * ((row * length + i) * inner + column);
    const angle = (sign * 2 * Math.PI * ((i * bin) % length)) / length;
    re += data[at] * Math.cos(angle) - data[at + 1] * Math.sin(angle);
    im += data[at] * Math.sin(angle) + data[at + 1] * Math.cos(angle);
  }
  return [re, im];
}

for (const [name, gpu] of devices) {
  test(`fft and ifft, in one pass, in several, and of prime lengths, on ${name}`, async () => {
    const cases = [
      ['f32', 3, 120, 1],
      ['f32', 1, 4608, 1],
      ['f64', 2, 17, 3],
      ['f32', 2, 77, 2],
    ];
    for (const [seed, [dtype, ...shape]] of cases.slice(0, takesSample(gpu) ? 1 : undefined).entries()) {
      const random = seeded(seed);
      const data = drawn(random, [...shape, 2]);
      const x = gpu.tensor(data, { shape: [...shape, 2], dtype });
      for (const [op, sign] of Object.entries({ fft: -1, ifft: 1 })) {
        const found = await x[op](1).toArray();
        for (let trial = 0; trial < 20; trial++) {
          const [row, bin, column] = shape.map(random.below);
          const expected = binOf(data, shape, [row, bin, column], sign).map((part) => part / (sign > 0 ? shape[1] : 1));
          const error = Math.hypot(...expected.map((part, i) => part - found[row][bin][column][i]));
          assert.ok(
            error * Math.sqrt(shape[1]) ** sign < (dtype === 'f64' ? 1e-14 : 2e-6),
            `${op} of ${shape} is off by ${error} in bin ${bin}`,
          );
        }
      }
    }
  });
}

const [[, gpu]] = devices;

/** The unscaled transform that a library is asked for, by its defining sum. Arrays are flat, and a half spectrum is cut or mirrored. */
function libraryResult({ real, inverse, rows, lengths, transposed }, given) {
  const [length, bins] = [lengths.at(-1), (lengths.at(-1) >> 1) + 1];
  const points = rows * sizeOf(lengths);
  let data = Array.from({ length: points }, (_, at) => {
    const [line, place] = [Math.floor(at / length), at % length];
    if (real && !inverse) return [given[at], 0];
    const half = line * bins + Math.min(place, length - place);
    const from = real ? half : transposed ? place * rows + line : at;
    if (real && (2 * place) % length === 0) assert.equal(given[2 * from + 1], 0);
    return [given[2 * from], given[2 * from + 1] * (real && place >= bins ? -1 : 1)];
  }).flat();
  for (const [axis, count] of lengths.entries()) {
    const [inner, before] = [sizeOf(lengths.slice(axis + 1)), data];
    const placeOf = (at) => [Math.floor(at / inner / count), Math.floor(at / inner) % count, at % inner];
    data = Array.from({ length: points }, (_, at) =>
      binOf(before, [0, count, inner], placeOf(at), inverse ? 1 : -1),
    ).flat();
  }
  return real ? data.filter((_, at) => (inverse ? at % 2 === 0 : (at >> 1) % length < bins)) : data;
}

test("large transforms and their gradients are a library's call with a pass for the weights, and give what small ones do", async (t) => {
  const tuning = tuningOf(gpu.context);
  const { largeFrom } = tuning;
  t.after(() => Object.assign(tuning, { largeFrom }));
  const assertNear = (found, wanted, what) =>
    assert.ok(found.length === wanted.length && wanted.every((one, i) => Math.abs(found[i] - one) < 1e-4), what);
  const calls = [];
  const { callOrLaunch } = gpu.main;
  t.mock.method(gpu.main, 'callOrLaunch', (call, arrays, launches) => {
    callOrLaunch.call(gpu.main, call, arrays, launches);
    calls.push(Promise.all([call, arrays.reads[0].read(), arrays.writes[0].asTensor().read()]));
  });
  for (const [shape, op, count] of [
    [[6, 3, 2], (x) => x.transpose(0, 1).ifft(), 2],
    [[3, 6, 3], (x) => x.slice(2, 1).ifft(), 2],
    [[3, 4, 2], (x) => x.irfft(-1, { norm: 'forward' }), 2],
    [[4, 1, 2], (x) => x.irfft(0, { length: 7 }), 2],
    [[3, 6], (x) => x.rfft(), 2],
    [[2, 3, 6], (x) => x.rfft([1, 2], { norm: 'ortho' }), 1],
    [[2, 3, 4, 2], (x) => x.irfft([1, 2]), 1],
    [[2, 3, 6, 2], (x) => x.fft([1, 2]), 2],
  ]) {
    const x = gpu.tensor(drawn(seeded(1), shape), { shape });
    const weights = gpu.tensor(drawn(seeded(2), op(x).shape), { shape: op(x).shape });
    const results = [];
    for (const from of [Infinity, 1]) {
      await Promise.all(calls.splice(0));
      tuning.largeFrom = from;
      const [[, y], grad] = valueAndGrad((x) => ((y) => [y.mul(weights).sum(), y])(op(x)))(x);
      results.push([...(await y.read()), ...(await grad.read())]);
      for (const [call, given, found] of await Promise.all(calls))
        assertNear(found, libraryResult(call, given), `${op}`);
      const [forward, backward] = [dot(await y.read(), await weights.read()), dot(await grad.read(), await x.read())];
      assertNear([backward], [forward], `the adjoint of ${op}`);
    }
    assert.equal(calls.length, count, `${op}`);
    assertNear(...results, `${op}`);
    tuning.largeFrom = Infinity;
  }
});

test('irfft undoes rfft at odd and even lengths, and both keep an empty batch', async () => {
  for (const length of [5, 6]) {
    const data = drawn(seeded(length), [length]);
    const back = await gpu.tensor(data).rfft().irfft(-1, { length }).read();
    assert.ok(data.every((value, i) => Math.abs(back[i] - value) < 1e-6));
  }
  assert.deepEqual(gpu.zeros([0, 8], 'f16').rfft().irfft().shape, [0, 8]);
});

test("interpolate's gradient is its adjoint, at random sizes", async () => {
  for (let seed = 0; seed < sweep(16); seed++) {
    const random = seeded(seed);
    const mode = ['nearest', 'nearest-exact', 'bilinear', 'bicubic'][seed % 4];
    const [inputs, outputs] = [1 + random.below(random.pick([3, 30])), 1 + random.below(30)];
    const sizing = random.chance(0.5) ? { size: [2, outputs] } : { scale: [1, (outputs + 0.4) / inputs] };
    const options = { mode, ...sizing, alignCorners: mode.startsWith('bi') && random.chance(0.4) };
    const [x, weights] = [inputs, outputs].map((width) =>
      gpu.tensor(drawn(random, [2, width]), { shape: [1, 1, 2, width] }),
    );
    const [loss, grad] = valueAndGrad((x) => x.interpolate(options).mul(weights).sum())(x);
    const error = Math.abs(dot(await grad.read(), await x.read()) - (await loss.item()));
    assert.ok(error < 1e-5, `${inputs} elements with ${JSON.stringify(options)} are off by ${error}`);
  }
});

test("a scale that rounds to the axis's own length resamples where PyTorch does", async () => {
  const x = gpu.tensor([1, 2, 4, 8, 3, 0, 5, 5, 9], { shape: [1, 1, 3, 3] });
  const cubic = await x.interpolate({ scale: 1.2, mode: 'bicubic' }).read();
  const expected = [0.563312, 1.410897, 3.390128, 6.949359, 3.781601, 0.699679, 6.881989, 4.744981, 4.533475];
  assert.ok(expected.every((value, i) => Math.abs(cubic[i] - value) < 1e-5));
  assert.deepEqual(await x.interpolate({ scale: 1.2, mode: 'bilinear' }).read(), await x.read());
  const nearest = gpu.arange(8).reshape([1, 1, 8]).interpolate({ scale: 1.12, mode: 'nearest-exact' });
  assert.deepEqual(await nearest.toArray(), [[[0, 1, 2, 3, 4, 4, 5, 6]]]);
});

test('bad arguments are refused at the call', () => {
  const x = gpu.zeros([1, 2, 3]);
  assert.throws(() => x.fft(), /last axis of two.*rfft/);
  assert.throws(() => x.rfft([0, 0]), /different axes/);
  assert.throws(() => x.rfft(-1, { length: 0 }), /from 1 to/);
  assert.throws(() => x.rfft(-1, { norm: 'unit' }), /the norm is/);
  assert.throws(() => x.interpolate({}), /either a size or a scale/);
  assert.throws(() => x.interpolate(), /either a size or a scale/);
  assert.throws(() => x.interpolate({ size: 4, mode: 'bilinear' }), /2 spatial axes/);
  assert.throws(() => x.interpolate({ size: 4, alignCorners: true }), /modes that blend/);
  assert.throws(() => x.interpolate({ scale: 0.1 }), /from 3 to 0 elements/);
});
