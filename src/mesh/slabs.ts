// Cuts a grid into parts of bounded size, which follow each other in row-major order.

import type { Box, Triple } from './box.js';
import type { Grid } from './distance.js';
import { BRICK } from './kernels/query.js';

/** A part has about `wanted` points, and never over `most`, which must hold a row. */
export function* slabsOf({ min, max }: Box, counts: Triple, wanted: number, most: number): Generator<Grid> {
  const [nx, ny, nz] = counts;
  // A slab that is thinner than a brick leaves some of each block's threads idle.
  const bricks = Math.max(1, Math.floor(wanted / (ny * nz * BRICK[0])));
  const planes = Math.min(bricks * BRICK[0], Math.floor(most / (ny * nz)));
  if (planes > 0) {
    for (let x = 0; x < nx; x += planes) yield { min, max, counts, slab: [x, Math.min(nx, x + planes)] };
    return;
  }
  const rows = Math.floor(most / nz);
  const yAt = (row: number): number => min[1] + (row * (max[1] - min[1])) / (ny - 1);
  for (let x = 0; x < nx; x++) {
    for (let y = 0; y < ny; y += rows) {
      const end = Math.min(ny, y + rows);
      yield {
        min: [min[0], yAt(y), min[2]],
        max: [max[0], yAt(end - 1), max[2]],
        counts: [nx, end - y, nz],
        slab: [x, x + 1],
      };
    }
  }
}
