// The kernels around the projections: they embed each token, and normalise it.

import { memoise } from '../../base/containers/memoise.js';
import { kernel } from '../../index.js';
import type { WeightDType } from '../weights/weights.js';

/** Padding, whose position is -1, becomes zeros. The ids have been checked. */
export const embed = memoise((dtype: WeightDType, HIDDEN: number, LEARNED: boolean) =>
  kernel(
    { ids: 'i32[]', positions: 'i32[]', table: `${dtype}[]`, learned: `${dtype}[]`, residual: 'f32[]' },
    ({ ids, positions, table, learned, residual }, t, { HIDDEN, LEARNED }) => {
      const token = Math.trunc(t.global.x / HIDDEN);
      const column = t.global.x % HIDDEN;
      const [id, position] = [ids[token], positions[token]];
      let value = 0;
      if (position >= 0) {
        value = table[t.index(id) * HIDDEN + column];
        if (LEARNED) value += learned[t.index(position) * HIDDEN + column];
      }
      residual[t.global.x] = value;
    },
    { name: 'embed', writes: ['residual'], constants: { HIDDEN, LEARNED } },
  ),
);

/** RMSNorm or LayerNorm, with a block for each token. Only LayerNorm reads `shift`. */
export const normalise = memoise((dtype: WeightDType, HIDDEN: number, CENTRED: boolean, BLOCK: number) =>
  kernel(
    { residual: 'f32[]', scale: 'f32[]', shift: 'f32[]', epsilon: 'f32', out: `${dtype}[]` },
    ({ residual, scale, shift, epsilon, out }, t, { HIDDEN, CENTRED, BLOCK, EACH }) => {
      const first = t.block.x * HIDDEN;
      const values = t.array('f32', EACH);
      const scales = t.array('f32', EACH);
      let sum = t.f32(0);
      for (let i = 0; i < EACH; i++) {
        // With no branch between them, all these loads are in flight together.
        const column = Math.min(i * BLOCK + t.local.x, HIDDEN - 1);
        values[i] = residual[first + column];
        scales[i] = scale[column];
      }
      for (let i = 0; i < EACH; i++) if (i * BLOCK + t.local.x < HIDDEN) sum += values[i];
      let mean = t.f32(0);
      if (CENTRED) mean = t.blockSum(sum) / HIDDEN;
      let squares = t.f32(0);
      for (let i = 0; i < EACH; i++)
        if (i * BLOCK + t.local.x < HIDDEN) squares += (values[i] - mean) * (values[i] - mean);
      const factor = t.rsqrt(t.blockSum(squares) / HIDDEN + epsilon);
      for (let i = 0; i < EACH; i++) {
        values[i] = (values[i] - mean) * factor * scales[i];
        if (CENTRED) if (i * BLOCK + t.local.x < HIDDEN) values[i] += shift[i * BLOCK + t.local.x];
      }
      for (let i = 0; i < EACH; i++) if (i * BLOCK + t.local.x < HIDDEN) out[first + i * BLOCK + t.local.x] = values[i];
    },
    {
      name: 'normalise',
      writes: ['out'],
      constants: { HIDDEN, CENTRED, BLOCK, EACH: Math.ceil(HIDDEN / BLOCK) },
      maxThreads: BLOCK,
    },
  ),
);
