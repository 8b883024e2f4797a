// Reads a WAV file of integer or floating-point samples, and mixes its channels.

import { readFile } from 'node:fs/promises';

const [PCM, FLOAT, EXTENSIBLE] = [1, 3, 0xfffe];

function chunksOf(file) {
  const chunks = new Map();
  if (!/^RIFF....WAVE/s.test(file.toString('latin1', 0, 12))) return chunks;
  for (let at = 12; at + 8 <= file.length; ) {
    const bytes = file.readUInt32LE(at + 4);
    chunks.set(file.toString('latin1', at, at + 4), file.subarray(at + 8, at + 8 + bytes));
    at += 8 + bytes + (bytes % 2);
  }
  return chunks;
}

/** Gives the samples a second, and the samples, from -1 to 1. */
export async function readWav(path) {
  const { 'fmt ': format, data } = Object.fromEntries(chunksOf(await readFile(path)));
  const kind = format?.readUInt16LE(format.readUInt16LE(0) === EXTENSIBLE ? 24 : 0);
  if (!data || (kind !== PCM && kind !== FLOAT))
    throw new Error(`${path} is not an uncompressed WAV file. Convert it first, as with \`ffmpeg -i FILE out.wav\`.`);
  const [channels, rate, frameBytes] = [format.readUInt16LE(2), format.readUInt32LE(4), format.readUInt16LE(12)];
  const width = frameBytes / channels;
  const sampleAt = (at) => {
    if (kind === FLOAT) return width === 4 ? data.readFloatLE(at) : data.readDoubleLE(at);
    return width === 1 ? data[at] / 128 - 1 : data.readIntLE(at, width) / 2 ** (8 * width - 1);
  };
  const samples = new Float32Array(Math.floor(data.length / frameBytes));
  for (let i = 0; i < samples.length * channels; i++)
    samples[Math.floor(i / channels)] += sampleAt(i * width) / channels;
  return { rate, samples };
}
