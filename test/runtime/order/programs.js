// Seeded random programs over several streams, with views and early frees, beside a model that runs them in order.

import { kernel } from 'freshet';
import { seeded } from '../../support/random.js';

const LENGTH = 32;
const mix = kernel({ k: 'u32', x: 'u32[]', y: 'u32[]' }, ({ k, x, y }, t) => {
  y[t.global.x] = y[t.global.x] * 31 + x[t.global.x] + k;
});

/** Resolves to whether every read gave what the model did. */
export async function runRandomProgram(gpu, seed, options) {
  const random = seeded(seed);
  const streams = Array.from({ length: 2 + random.below(7) }, () => gpu.stream(options));
  const create = () => {
    const model = Uint32Array.from({ length: LENGTH }, () => random.below(1000));
    return { model, buffer: random.pick(streams).upload(model) };
  };
  const arrays = [create(), create(), create(), create()];
  const checks = [];
  for (let step = 0; step < 40; step++) {
    const on = random.pick(streams);
    const i = random.below(4);
    const length = 1 + random.below(LENGTH);
    const [to, from] = [i, (i + 1 + random.below(3)) % 4].map((which) => {
      const at = random.below(LENGTH + 1 - length);
      return { model: arrays[which].model.subarray(at, at + length), buffer: arrays[which].buffer.view(at, length) };
    });
    random.pick([
      () => {
        on.launch(mix, { threads: length }, { k: step, x: from.buffer, y: to.buffer });
        to.model.set(to.model.map((value, j) => Math.imul(value, 31) + from.model[j] + step));
      },
      () => {
        on.copy(to.buffer, from.buffer);
        to.model.set(from.model);
      },
      () => {
        on.fill(to.buffer, step);
        to.model.fill(step);
      },
      () => checks.push([on.download(to.buffer), to.model.slice()]),
      () => {
        arrays[i].buffer.free();
        arrays[i] = create();
      },
    ])();
  }
  for (const { buffer, model } of arrays) checks.push([random.pick(streams).download(buffer), model]);
  for (const stream of streams) stream.free();
  const reads = await Promise.all(checks.map(([read]) => read));
  return reads.every((read, i) => String(read) === String(checks[i][1]));
}
