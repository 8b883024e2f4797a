// A data set on the device, split into batches. The cursor into it is on the device too.

import { type Device, scope, type Tensor } from '../../index.js';
import type { Split } from './data/dataset.js';
import { permutation } from './data/shuffle.js';

export interface DeviceSplit {
  /** `[rows, width]`. */
  readonly features: Tensor;
  readonly labels: Tensor;
}

/** The device's tensors for `split`, still to be filled by `upload`. */
export function allocate(device: Device, { features, labels }: Split): DeviceSplit {
  return {
    features: device.zeros([labels.length, features.length / labels.length], 'f32'),
    labels: device.zeros([labels.length], labels instanceof Int32Array ? 'i32' : 'f32'),
  };
}

export async function upload(target: DeviceSplit, { features, labels }: Split): Promise<void> {
  const { main } = target.features.device;
  await main.write(target.features, features);
  await main.write(target.labels, labels);
}

export class Batches {
  readonly perEpoch: number;
  readonly #data: DeviceSplit;
  readonly #order: Tensor;
  /** Which row of the order is next. */
  readonly #cursor: Tensor;
  /** Where this rank's part of each batch starts and ends. */
  readonly #part: readonly [number, number];

  /** `size` is at most the number of rows, and a multiple of `ranks`. */
  constructor(data: DeviceSplit, size: number, rank = 0, ranks = 1) {
    const { device } = data.labels;
    this.perEpoch = Math.ceil(data.labels.size / size);
    this.#data = data;
    this.#part = [(size / ranks) * rank, (size / ranks) * (rank + 1)];
    this.#order = device.zeros([this.perEpoch, size], 'i32');
    this.#cursor = device.zeros([], 'i32');
  }

  /** Starts an epoch, from batch `first`. Its first rows come again to fill the last batch, so that every step has one shape. */
  shuffle(seed: number, epoch: number, first = 0): void {
    const rows = permutation(this.#data.labels.size, seed, epoch);
    const order = new Int32Array(this.#order.size);
    order.set(rows);
    order.set(rows.subarray(0, order.length - rows.length), rows.length);
    const { device, shape } = this.#order;
    scope(() => {
      this.#order.assign(device.tensor(order, { shape, dtype: 'i32' }));
      this.#cursor.assign(first);
    });
  }

  /** Takes nothing from the host, so it can be part of a compiled step. */
  next(): DeviceSplit {
    return scope(() => {
      const rows = this.#order.slice(1, ...this.#part).gather(this.#cursor);
      this.#cursor.assign(this.#cursor.add(1));
      return { features: this.#data.features.gather(rows), labels: this.#data.labels.gather(rows) };
    });
  }

  /** Frees the order and the cursor, and not the data. */
  free(): void {
    this.#order.free();
    this.#cursor.free();
  }
}
