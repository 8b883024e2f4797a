// Data-parallel training: each rank takes an equal part of every batch, and the ranks sum their gradients.

import { createHash } from 'node:crypto';
import { type Group, type Random, scope, type Tensor, tensorsOf } from '../../index.js';
import { InputError } from '../../io/errors.js';
import { Dropout } from '../../nn/layers/dropout.js';
import type { Cnn } from './models/cnn.js';
import type { Mlp } from './models/mlp.js';

/** Draws the mask of the whole batch and keeps this rank's rows, so that the number of ranks changes nothing. */
export class SharedDropout extends Dropout {
  readonly #group: Group;

  constructor(chance: number, random: Random, group: Group) {
    super(chance, random);
    this.#group = group;
  }

  override forward(x: Tensor): Tensor {
    const { rank, size } = this.#group;
    const [rows, ...rest] = x.shape;
    return scope(() =>
      this.random
        .uniform([size * rows, ...rest])
        .slice(0, rank * rows, (rank + 1) * rows)
        .ge(this.chance)
        .where(x.mul(1 / (1 - this.chance)), 0),
    );
  }
}

/** In place, and last layer first. In a graph each sum waits only for its own gradient, so it overlaps the rest of the backward pass. */
export function sumGradients(group: Group, gradients: Mlp & Partial<Pick<Cnn, 'convolutions'>>): void {
  for (const gradient of tensorsOf([gradients.convolutions, gradients.layers]).reverse()) group.allReduce(gradient);
}

/** Ranks that differ in `run` would issue different collectives, or quietly train different models. */
export async function checkSameRun(group: Group, run: unknown): Promise<void> {
  if (group.size === 1) return;
  const own = createHash('sha256').update(JSON.stringify(run)).digest();
  const { main } = group.device;
  const first = main.upload(Uint8Array.from(own));
  group.broadcast(first);
  const same = own.equals(await main.download(first).finally(() => first.free()));
  if (!same) throw new InputError("Its data, options or checkpoint differ from rank 0's. Give every rank the same.");
}
