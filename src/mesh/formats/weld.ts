// Merges vertices whose coordinates have the same bits.

import { randomInt } from 'node:crypto';
import { PAUSE_EVERY, type Steps } from './steps.js';

/** Overwrites `coordinates`. Vertices keep the order of their first appearance, and `places` says where each went. */
export function* weld(coordinates: Float64Array): Steps<{ vertices: Float64Array; places: Int32Array }> {
  const count = coordinates.length / 3;
  const words = new Int32Array(coordinates.buffer, coordinates.byteOffset, 6 * count);
  // A Map holds only 2^24 entries. Each slot here is a kept vertex's index plus one.
  const slots = new Int32Array(2 ** Math.ceil(Math.log2(1.5 * count + 1)));
  const mask = slots.length - 1;
  const places = new Int32Array(count);
  // Random, so that no file can be made to collide. The result does not depend on it.
  const seed = randomInt(2 ** 30);
  let kept = 0;
  for (let vertex = 0; vertex < count; vertex++) {
    let hash = seed;
    for (let word = 6 * vertex; word < 6 * vertex + 6; word++) {
      hash = Math.imul(hash ^ words[word], 0x85ebca6b);
      hash = Math.imul(hash ^ (hash >>> 15), 0xc2b2ae35);
      hash ^= hash >>> 16;
    }
    const x = coordinates[3 * vertex];
    const y = coordinates[3 * vertex + 1];
    const z = coordinates[3 * vertex + 2];
    let slot = hash & mask;
    for (; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const at = 3 * (slots[slot] - 1);
      if (coordinates[at] === x && coordinates[at + 1] === y && coordinates[at + 2] === z) break;
    }
    if (slots[slot] === 0) {
      coordinates[3 * kept] = x;
      coordinates[3 * kept + 1] = y;
      coordinates[3 * kept + 2] = z;
      slots[slot] = ++kept;
    }
    places[vertex] = slots[slot] - 1;
    if (vertex % PAUSE_EVERY === 0) yield;
  }
  return { vertices: coordinates.slice(0, 3 * kept), places };
}
