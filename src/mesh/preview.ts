// Draws three slices through the middle of a distance field, side by side and to one scale.

import { constants, inflateSync } from 'node:zlib';
import type { FileKind } from '../io/outputs.js';
import type { Picture } from '../io/png.js';
import { type Box, byAxis, centreOf, sidesOf } from './box.js';
import type { Grid } from './distance.js';

const LONGEST_PIXELS = 320;
const LEAST_PIXELS = 16;
const GAP_PIXELS = 8;
const BAND_PIXELS = 8;
/** The axes that run right and up in each slice. */
const VIEWS = [
  [0, 1],
  [2, 1],
  [0, 2],
];
// Blue and orange stay apart for the colour-blind.
const [INSIDE, OUTSIDE, LINE] = [
  [40, 110, 200],
  [240, 150, 50],
  [20, 20, 20],
];

/** Known by its height, and by the white margin at its top. */
export const PREVIEW_FILE: FileKind = {
  name: 'a preview from freshet sdf',
  matches(head) {
    // The picture's header takes 33 bytes, and its pixels come next. Each row starts with a zero, for no filter.
    if (head.toString('latin1', 1, 4) !== 'PNG' || head.toString('latin1', 37, 41) !== 'IDAT') return false;
    try {
      const [stride, height] = [3 * head.readUInt32BE(16) + 1, head.readUInt32BE(20)];
      const top = inflateSync(head.subarray(41), { finishFlush: constants.Z_SYNC_FLUSH }).subarray(
        0,
        GAP_PIXELS * stride,
      );
      const isWhite = top.length === GAP_PIXELS * stride && top.every((byte, at) => byte === (at % stride ? 255 : 0));
      return isWhite && height <= LONGEST_PIXELS + 2 * GAP_PIXELS;
    } catch {
      return false;
    }
  },
};

const mix = (from: number, to: number, share: number): number => from + (to - from) * share;
const clamp = (value: number): number => Math.max(0, Math.min(1, value));

/** `distance` is in pixels. Colours pale away from the surface. */
function shade(distance: number, channel: number): number {
  const away = Math.abs(distance);
  const band = Math.floor(away / BAND_PIXELS);
  const paleness = 0.6 * (1 - Math.exp(-band / 8)) + (band % 2 ? 0.2 : 0);
  const colour = mix((distance < 0 ? INSIDE : OUTSIDE)[channel], 255, paleness);
  return mix(colour, LINE[channel], clamp(1.4 - away));
}

export async function drawSlices(box: Box, measure: (grid: Grid) => Promise<ArrayLike<number>>): Promise<Picture> {
  const [sides, centre] = [sidesOf(box), centreOf(box)];
  const pixel = (Math.max(...sides) || 1) / (LONGEST_PIXELS - 1);
  const sizes = byAxis((axis) => Math.max(LEAST_PIXELS, Math.round(sides[axis] / pixel) + 1));
  const width = VIEWS.reduce((sum, [right]) => sum + sizes[right] + GAP_PIXELS, GAP_PIXELS);
  const height = Math.max(...VIEWS.map(([, up]) => sizes[up])) + 2 * GAP_PIXELS;
  const pixels = new Uint8Array(3 * width * height).fill(255);
  let left = GAP_PIXELS;
  for (const [right, up] of VIEWS) {
    const counts = byAxis((axis) => (axis === right || axis === up ? sizes[axis] : 1));
    const corner = (side: number) => byAxis((axis) => centre[axis] + (side * pixel * (counts[axis] - 1)) / 2);
    const distances = await measure({ min: corner(-1), max: corner(1), counts });
    const strides = [counts[1] * counts[2], counts[2], 1];
    const bottom = ((height + sizes[up]) >> 1) - 1;
    for (let y = 0; y < sizes[up]; y++) {
      for (let x = 0; x < sizes[right]; x++) {
        const distance = distances[x * strides[right] + y * strides[up]] / pixel;
        const at = 3 * ((bottom - y) * width + left + x);
        for (let channel = 0; channel < 3; channel++) pixels[at + channel] = shade(distance, channel);
      }
    }
    left += sizes[right] + GAP_PIXELS;
  }
  return { width, height, pixels };
}
