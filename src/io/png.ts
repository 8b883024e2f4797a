// Writes a picture as a PNG file.

import { promisify } from 'node:util';
import { constants, deflate, inflateSync } from 'node:zlib';
import { writeAtomically } from './atomic.js';

export interface Picture {
  readonly width: number;
  readonly height: number;
  /** Red, green and blue for each pixel, from the top row down. */
  readonly pixels: Uint8Array;
}

const SIGNATURE = Buffer.from('\x89PNG\r\n\x1a\n', 'latin1');
const [BITS, TRUE_COLOUR] = [8, 2];

// zlib.crc32 needs Node 20.15.
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});

function chunk(type: string, data: Uint8Array): Buffer {
  const bytes = Buffer.alloc(data.length + 12);
  bytes.writeUInt32BE(data.length);
  bytes.write(type, 4, 'latin1');
  bytes.set(data, 8);
  const crc = bytes.subarray(4, -4).reduce((sum, byte) => CRC_TABLE[(sum ^ byte) & 0xff] ^ (sum >>> 8), -1);
  bytes.writeInt32BE(~crc, bytes.length - 4);
  return bytes;
}

export async function writePng(path: string, { width, height, pixels }: Picture): Promise<void> {
  const header = Buffer.alloc(13);
  header.writeUInt32BE(width, 0);
  header.writeUInt32BE(height, 4);
  header.set([BITS, TRUE_COLOUR], 8);
  // Each row starts with a zero, for no filter.
  const rowBytes = 3 * width;
  const rows = Buffer.alloc(height * (rowBytes + 1));
  for (let y = 0; y < height; y++) rows.set(pixels.subarray(y * rowBytes, (y + 1) * rowBytes), y * (rowBytes + 1) + 1);
  const data = await promisify(deflate)(rows);
  await writeAtomically(path, [SIGNATURE, chunk('IHDR', header), chunk('IDAT', data), chunk('IEND', Buffer.alloc(0))]);
}

/** The size and the first rows of a file that begins as `writePng`'s do. Undefined for any other. */
export function firstRows(head: Buffer, rows: number): Picture | undefined {
  try {
    const [width, height] = [head.readUInt32BE(16), head.readUInt32BE(20)];
    const plain = head[24] === BITS && head[25] === TRUE_COLOUR && head.toString('latin1', 37, 41) === 'IDAT';
    if (!plain || !head.subarray(0, 8).equals(SIGNATURE)) return undefined;
    const data = inflateSync(head.subarray(41), { finishFlush: constants.Z_SYNC_FLUSH });
    const stride = 3 * width + 1;
    const starts = Array.from({ length: rows }, (_, y) => y * stride);
    if (data.length < rows * stride || starts.some((at) => data[at] !== 0)) return undefined;
    return { width, height, pixels: Buffer.concat(starts.map((at) => data.subarray(at + 1, at + stride))) };
  } catch {
    return undefined;
  }
}
