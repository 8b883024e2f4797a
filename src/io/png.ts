// Writes a picture as a PNG file.

import { writeAtomically } from './atomic.js';

export interface Picture {
  readonly width: number;
  readonly height: number;
  /** Red, green and blue for each pixel, from the top row down. */
  readonly pixels: Uint8Array;
}

/** Rows are stored unfiltered, which is how a preview is recognised from its first bytes. */
const RGB = { colorType: 2, inputColorType: 2, filterType: 0, deflateLevel: 6, deflateStrategy: 0 } as const;

export async function writePng(path: string, { width, height, pixels }: Picture): Promise<void> {
  const { PNG } = await import('pngjs');
  const png = Object.assign(new PNG(), { width, height, data: Buffer.from(pixels) });
  await writeAtomically(path, [PNG.sync.write(png, { ...RGB, inputHasAlpha: false })]);
}
