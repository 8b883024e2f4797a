// Seeded shuffles on the host, the same on every machine and device.

import { mix } from '../../../base/numbers.js';

export function range(length: number): Int32Array {
  const values = new Int32Array(length);
  for (let index = 0; index < length; index++) values[index] = index;
  return values;
}

/** 0 to `length - 1` in random order. Each `round` of one seed gives another order. */
export function permutation(length: number, seed: number, round = 0): Int32Array {
  const order = range(length);
  let counter = mix(mix(seed) + round);
  for (let last = length - 1; last > 0; last--) {
    counter = (counter + 0x9e3779b9) | 0;
    const other = Math.floor((mix(counter) / 2 ** 32) * (last + 1));
    const held = order[last];
    order[last] = order[other];
    order[other] = held;
  }
  return order;
}
