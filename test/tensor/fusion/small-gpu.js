// A device whose fuser takes small work to be large, and ways to check what it compiles.

import assert from 'node:assert/strict';
import { after } from 'node:test';
import { compile, open } from 'freshet';
import { tuningOf } from '../../../dist/tensor/fusion/tuning.js';
import { tunedDevices } from '../../support/devices.js';

export const [, gpu] = (await tunedDevices()).at(-1);
Object.assign(tuningOf(gpu.context), { processors: 2, largeFrom: 32 });
/** Its eager ops in f64 are the reference. They are not fused, and other tests compare them with PyTorch's. */
export const cpu = await open('cpu');
after(() => cpu.close());

export const stepsOf = (fn, ...args) =>
  [
    ...compile(fn)
      .toDot(...args)
      .matchAll(/label="(.*?)"/g),
  ].map((match) => match[1]);

/** Compares a compiled function's results with those of the same function in f64, by their relative distance. */
export async function assertClose(fn, inputs, dtype, tolerance, what) {
  const tensors = inputs.map((input) => input.to(gpu, dtype));
  const rounded = await Promise.all(tensors.map((tensor) => tensor.cast('f64').read()));
  const expected = fn(...rounded.map((data, i) => cpu.tensor(data, { shape: inputs[i].shape, dtype: 'f64' })));
  for (const [i, result] of compile(fn)(...tensors).entries()) {
    assert.deepEqual(result.shape, expected[i].shape);
    const [found, wanted] = await Promise.all([result.cast('f64').read(), expected[i].read()]);
    const length = (values) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
    const distance = length(found.map((value, at) => value - wanted[at]));
    const most = tolerance * Math.max(length(wanted), Math.sqrt(wanted.length));
    assert.ok(distance <= most, `${what}, result ${i}: the distance is ${distance}, over ${most}`);
  }
}
