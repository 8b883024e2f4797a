// Puts a model's constants on the device, a few megabytes at a time. Small ones stay on the host.

import { stat } from 'node:fs/promises';
import { getOrInsert } from '../../base/containers/memoise.js';
import { sizeOf } from '../../base/shape.js';
import { inSlices } from '../../base/slices.js';
import { scope } from '../../index.js';
import { readInto, withFile } from '../../io/bytes.js';
import { InputError, printable, quote, rethrowReading } from '../../io/errors.js';
import type { HubOptions } from '../../io/hub/options.js';
import { hasTime, ownTurn } from '../run/turns.js';
import type { Weights } from '../run/weights.js';
import type { Source } from '../source.js';
import { MOST_KNOWN } from '../values.js';
import { checkBytes, inlineBytes, knownOf, type Stored, titleOf, unpacked } from './tensors.js';

const CHUNK_BYTES = 2 << 20;
/** Each chunk holds memory on the host until the device has taken it. */
const CHUNKS_AHEAD = 8;

/** Gives a range of a tensor's bytes. */
type Reader = (start: number, count: number) => Uint8Array | Promise<Uint8Array>;

interface DataFile {
  readonly place: string | Uint8Array;
  readonly size: number;
}

const readerOf =
  (bytes: Uint8Array, offset = 0): Reader =>
  (start, count) =>
    bytes.subarray(offset + start, offset + start + count);

function inlineReader(stored: Stored, source: Source): Reader {
  const bytes = inlineBytes(stored);
  return bytes instanceof Uint8Array ? readerOf(bytes) : (start, count) => source.read(bytes.start + start, count);
}

async function externalReader(stored: Stored, fileAt: (location: string) => Promise<DataFile>): Promise<Reader> {
  const { proto, bytes } = stored;
  const entries = new Map(proto.externalData.map(({ key, value }) => [key, value]));
  const [offset = 0, length = bytes] = ['offset', 'length'].map((key) => {
    const text = entries.get(key);
    if (text === undefined || /^\d{1,15}$/.test(text)) return text === undefined ? undefined : Number(text);
    throw new InputError(`${titleOf(proto)} has the ${key} ${quote(text)}, which is not a number of bytes.`);
  });
  checkBytes(stored, length);
  const location = entries.get('location') ?? '';
  const { place, size } = await fileAt(location);
  if (offset + length > size) {
    throw new InputError(
      `${titleOf(proto)} ends at byte ${offset + length} of ${quote(location)}, which has only ${size}. That file may have been cut short.`,
    );
  }
  if (typeof place !== 'string') return readerOf(place, offset);
  return (start, count) =>
    withFile(place, async (file) => {
      const chunk = Buffer.allocUnsafe(count);
      await readInto(place, file, offset + start, chunk);
      return chunk;
    });
}

async function dataFileAt(source: Source, location: string): Promise<DataFile> {
  const place = await source.find(location);
  if (typeof place !== 'string') return { place, size: place.length };
  const found = await stat(place).catch(rethrowReading(place));
  if (!found.isFile()) throw new InputError(`The model's external data, ${printable(place)}, is not a file.`);
  return { place, size: found.size };
}

export async function upload(
  weights: Weights,
  source: Source,
  constants: ReadonlyMap<string, Stored>,
  { signal, onProgress }: HubOptions,
): Promise<void> {
  const stream = weights.device.main;
  const files = new Map<string, Promise<DataFile>>();
  const fileAt = (location: string): Promise<DataFile> =>
    getOrInsert(files, location, () => dataFileAt(source, location));
  const pause = (): Promise<void> => ownTurn().then(() => signal?.throwIfAborted());
  // Every tensor is checked before any is sent.
  const readers = new Map<string, Reader>();
  for (const [name, stored] of constants) {
    readers.set(name, stored.external ? await externalReader(stored, fileAt) : inlineReader(stored, source));
    if (!hasTime()) await pause();
  }
  const totalBytes = [...constants.values()].reduce((sum, { bytes }) => sum + bytes, 0);
  const sent: Promise<void>[] = [];
  let doneBytes = 0;
  for (const [name, stored] of constants) {
    const { dtype, shape, bytes, packedBits = 8 } = stored;
    const [read, size] = [readers.get(name) as Reader, sizeOf(shape)];
    if (stored.packedBits) weights.packedBits.set(name, packedBits);
    if (size <= MOST_KNOWN) {
      const data = await read(0, bytes);
      weights.adopt(name, knownOf(stored, stored.packedBits ? await inSlices(unpacked(stored, data)) : data));
    } else {
      const tensor = scope(() => stream.empty(dtype, size).asTensor(shape));
      weights.adopt(name, tensor);
      const perByte = stored.packedBits ? 8 / packedBits : size / bytes;
      for (let start = 0; start < bytes; start += CHUNK_BYTES) {
        const data = await read(start, Math.min(CHUNK_BYTES, bytes - start));
        const [first, end] = [start * perByte, Math.min((start + data.length) * perByte, size)];
        const chunk = await inSlices(unpacked({ ...stored, shape: [end - first] }, data));
        const part = scope(() => tensor.reshape([size]).slice(0, first, end));
        await stream.write(part, Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length)).finally(() => part.free());
        sent.push(stream.finished());
        sent.at(-1)?.catch(() => {});
        if (sent.length > CHUNKS_AHEAD) await sent.shift();
        if (!hasTime()) await pause();
      }
      onProgress?.({ stage: 'load', file: source.title, doneBytes: doneBytes + bytes, totalBytes });
    }
    doneBytes += bytes;
    if (!hasTime()) await pause();
  }
}
