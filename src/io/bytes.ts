// Opens files to read, and streams a file's bytes, unpacking gzip whatever the file is called.

import { createReadStream } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { fileError, rethrowReading } from './errors.js';

/** Small enough that parsing one chunk holds the event loop for only a few milliseconds. */
const CHUNK_BYTES = 1 << 16;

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
