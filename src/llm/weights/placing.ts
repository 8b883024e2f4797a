// Streams stored tensors from their files to their places on the device, a few megabytes at a time.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import { type DeviceBuffer, kernel, type Stream } from '../../index.js';
import type { Part } from './layout.js';
import type { WeightDType } from './weights.js';

/** A chunk is whole stored rows, and the widest row that a config allows fits in this. */
const CHUNK_BYTES = 4 << 20;
/** Node reads files on this many threads. One alone is slower than a disk or the bus. */
const READS_AHEAD = 4;

const kernelFor = memoise((from: WeightDType, to: WeightDType) =>
  kernel(
    {
      chunk: `${from as 'f32'}[]`,
      target: `${to as 'f32'}[]`,
      chunkRow: 'i32',
      width: 'i32',
      half: 'i32',
      plus: 'f32',
      rowStride: 'i32',
      columnStride: 'i32',
    },
    ({ chunk, target, chunkRow, width, half, plus, rowStride, columnStride }, t) => {
      const i = t.global.x;
      const line = Math.floor(i / width);
      let row = chunkRow + line;
      if (half > 0) row = row < half ? 2 * row : 2 * (row - half) + 1;
      target[row * rowStride + (i - line * width) * columnStride] = chunk[i] + plus;
    },
    { name: 'placeWeights', writes: ['target'] },
  ),
);

export interface Job {
  readonly part: Part;
  readonly buffer: DeviceBuffer<WeightDType>;
  /** The length of the buffer's rows. */
  readonly columns: number;
}

/** Some of a job's stored rows, which are in `bytes` once `read` resolves. */
interface Chunk {
  readonly job: Job;
  readonly chunkRow: number;
  readonly count: number;
  readonly bytes: Buffer;
  readonly read: Promise<unknown>;
}

/** Starts each chunk's read as it is asked for. A chunk's bytes last until `READS_AHEAD` more have been started. */
function* chunksOf(jobs: readonly Job[]): Generator<Chunk> {
  const hosts: Buffer[] = [];
  for (const job of jobs) {
    const { stored } = job.part;
    const [rows, width = 1] = stored.shape;
    const rowBytes = width * DTYPES[stored.dtype].bytes;
    const chunkRows = Math.floor(CHUNK_BYTES / rowBytes);
    for (let chunkRow = 0; chunkRow < rows; chunkRow += chunkRows) {
      const host = hosts.length > READS_AHEAD ? (hosts.shift() as Buffer) : Buffer.allocUnsafeSlow(CHUNK_BYTES);
      hosts.push(host);
      const count = Math.min(chunkRows, rows - chunkRow);
      const bytes = host.subarray(0, count * rowBytes);
      const read = stored.read(chunkRow * rowBytes, bytes);
      // An earlier failure may leave it unawaited.
      read.catch(() => {});
      yield { job, chunkRow, count, bytes, read };
    }
  }
}

export class Placer {
  readonly #stream: Stream;
  readonly #staging: ReadonlyMap<WeightDType, DeviceBuffer>;

  /** `allocate` makes the staging buffers. The caller checks them for faults and frees them. */
  constructor(stream: Stream, parts: readonly Part[], allocate: (dtype: WeightDType, length: number) => DeviceBuffer) {
    const largest = new Map<WeightDType, number>();
    for (const { stored } of parts) {
      const bytes = Math.min(stored.end - stored.begin, CHUNK_BYTES);
      largest.set(stored.dtype, Math.max(largest.get(stored.dtype) ?? 0, bytes / DTYPES[stored.dtype].bytes));
    }
    this.#stream = stream;
    this.#staging = new Map([...largest].map(([dtype, length]) => [dtype, allocate(dtype, length)]));
  }

  /** Yields each chunk's file and size once it is enqueued. */
  async *place(jobs: readonly Job[]): AsyncGenerator<{ readonly file: string; readonly bytes: number }> {
    const chunks = chunksOf(jobs);
    const ahead = Array.from({ length: READS_AHEAD }, (): Chunk | undefined => chunks.next().value);
    const running: Promise<void>[] = [];
    for (let chunk = ahead.shift(); chunk; chunk = ahead.shift()) {
      await chunk.read;
      ahead.push(chunks.next().value);
      await this.#send(chunk);
      // Each write holds pages on the host until it has run.
      running.push(this.#stream.finished());
      running.at(-1)?.catch(() => {});
      if (running.length > READS_AHEAD) await running.shift();
      yield { file: chunk.job.part.stored.file, bytes: chunk.bytes.length };
    }
  }

  async #send({ job: { part, buffer, columns }, chunkRow, count, bytes }: Chunk): Promise<void> {
    const { stored, firstRow, rowStep, interleaved, plus, transposed } = part;
    const [rows, width = 1] = stored.shape;
    const stream = this.#stream;
    if (stored.dtype === buffer.dtype && rowStep === 1 && !interleaved && plus === 0 && !transposed)
      return stream.write(buffer.view((firstRow + chunkRow) * columns, count * width), bytes);
    const chunk = (this.#staging.get(stored.dtype) as DeviceBuffer<'f32'>).view(0, count * width);
    await stream.write(chunk, bytes);
    const [rowStride, columnStride] = transposed ? [1, columns] : [rowStep * columns, 1];
    const target = buffer.view(firstRow * columns) as DeviceBuffer<'f32'>;
    const args = { chunk, target, chunkRow, width, half: interleaved ? rows / 2 : 0, plus, rowStride, columnStride };
    stream.launch(kernelFor(stored.dtype, buffer.dtype), { threads: chunk.length }, args);
  }
}
