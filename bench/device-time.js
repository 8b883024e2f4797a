// The device's own time for some work, which is queued behind a slow kernel so that the host's speed does not count.

import { scope } from '../dist/index.js';
import { median } from './median.js';
import { calibrate } from './slow-kernel.js';

/** Gives a function that resolves to the microseconds of one `step`, which is passed its number. */
export async function deviceTimer(gpu) {
  const slow = await calibrate(gpu);
  const stream = gpu.main;
  let hostMs = 0;
  const round = async (step, count) => {
    slow(stream, 0.5 + (0.05 + 2 * hostMs) * count);
    const startedAt = performance.now();
    const start = stream.record({ timing: true });
    for (let i = 0; i < count; i++) step(i);
    hostMs = Math.min(2, (performance.now() - startedAt) / count);
    return (1000 * (await stream.record({ timing: true }).elapsedMs(start))) / count;
  };
  return async (step, budgetUs = 4000) => {
    await round(step, 1);
    const count = Math.max(2, Math.min(30, Math.ceil(budgetUs / (await round(step, 2)))));
    return median([await round(step, count), await round(step, count), await round(step, count)]);
  };
}

export const geometricMean = (values) =>
  Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);

/** `sample` gives a result and a more precise one. */
export function relativeError(sample) {
  const error = scope(() => {
    const [found, exact] = sample();
    return found.cast(exact.dtype).sub(exact).pow(2).sum().div(exact.pow(2).sum()).sqrt();
  });
  return error.item().finally(() => error.free());
}
