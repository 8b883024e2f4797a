// Opens files to read, reads ranges and elements from them, and streams a file's bytes, unpacking gzip whatever the file is called.

import { createReadStream } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { DTYPES, type DType, type HostArray } from '../base/dtype.js';
import { decodeElements, hostArray } from '../base/elements.js';
import { fileError, InputError, printable, rethrowReading } from './errors.js';

/** Small enough that parsing one chunk holds the event loop for only a few milliseconds. */
const CHUNK_BYTES = 1 << 16;

/** Few enough that converting them holds the event loop only briefly. */
export const CHUNK_ELEMENTS = 1 << 18;

/** The most that is asked for at once, since one read cannot take 2 GiB. */
const READ_BYTES = 1 << 26;

/** Joins the first chunks until they hold `bytes`, since a pipe may deliver a signature in pieces. */
async function* withHead(chunks: AsyncIterable<Buffer>, bytes: number): AsyncGenerator<Buffer> {
  let head: Buffer | undefined = Buffer.alloc(0);
  for await (const chunk of chunks) {
    if (head === undefined) {
      yield chunk;
      continue;
    }
    head = Buffer.concat([head, chunk]);
    if (head.length < bytes) continue;
    yield head;
    head = undefined;
  }
  if (head?.length) yield head;
}

/** Opens a file for `work`, closes it afterwards, and rewords the system's errors. */
export async function withFile<T>(path: string, work: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await open(path).catch(rethrowReading(path));
  return work(file)
    .catch(rethrowReading(path))
    .finally(() => file.close());
}

/** Fills `target` from the file's byte `start` on. */
export async function readInto(path: string, file: FileHandle, start: number, target: Uint8Array): Promise<void> {
  for (let done = 0; done < target.length; ) {
    const { bytesRead } = await file.read(target, done, Math.min(target.length - done, READ_BYTES), start + done);
    if (bytesRead === 0) {
      throw new InputError(
        `${printable(path)} is cut short: it ends after ${start + done} bytes. Save or copy it again.`,
      );
    }
    done += bytesRead;
  }
}

/** The bit patterns of `count` elements from the file's byte `start` on. */
export async function readElements(
  path: string,
  file: FileHandle,
  start: number,
  dtype: DType,
  count: number,
): Promise<HostArray> {
  const stored = new DTYPES[dtype].storage(count);
  await readInto(path, file, start, new Uint8Array(stored.buffer));
  return stored;
}

function allocate(path: string, dtype: DType, count: number): HostArray {
  try {
    return hostArray(dtype, count);
  } catch (cause) {
    throw new InputError(`${printable(path)} has ${count} values, too many for one array. Save it in parts.`, {
      cause,
    });
  }
}

/**
 * The values of `count` elements, whose bit patterns `read` gives a chunk at a time. `nextPlace` says where each belongs,
 * if they are stored out of order.
 */
export async function readDecoded(
  path: string,
  dtype: DType,
  count: number,
  read: (first: number, count: number) => Promise<HostArray>,
  nextPlace?: () => number,
): Promise<HostArray> {
  const data = allocate(path, dtype, count);
  for (let at = 0; at < count; at += CHUNK_ELEMENTS) {
    const stored = await read(at, Math.min(CHUNK_ELEMENTS, count - at));
    if (nextPlace === undefined) {
      decodeElements(dtype, stored, data, at);
      continue;
    }
    const values = hostArray(dtype, stored.length);
    decodeElements(dtype, stored, values, 0);
    for (let i = 0; i < values.length; i++) data[nextPlace()] = values[i];
  }
  return data;
}

/** Reads once from start to end, so pipes work. The first chunk has at least 1 KiB, unless the data is shorter. */
export async function* readBytes(path: string): AsyncGenerator<Buffer> {
  const file = createReadStream(path, { highWaterMark: CHUNK_BYTES });
  try {
    const chunks = withHead(file, 1024);
    const first = await chunks.next();
    if (first.done) return;
    const whole = (async function* (): AsyncGenerator<Buffer> {
      yield first.value;
      yield* chunks;
    })();
    if (first.value[0] === 0x1f && first.value[1] === 0x8b) {
      // A failure anywhere in the pipeline surfaces where its last stream is read.
      const unpacked = pipeline(Readable.from(whole), createGunzip({ chunkSize: CHUNK_BYTES }), () => {});
      yield* withHead(unpacked, 1024);
    } else {
      yield* whole;
    }
  } catch (error) {
    throw fileError('read', path, error);
  } finally {
    file.destroy();
  }
}
