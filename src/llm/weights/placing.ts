// Streams a stored tensor from its file to its place on the device, a few megabytes at a time.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import { type DeviceBuffer, kernel, type Stream } from '../../index.js';
import type { Part } from './layout.js';
import type { WeightDType } from './weights.js';

/** A chunk is whole stored rows, and the widest row that a config allows fits in this. */
const CHUNK_BYTES = 4 << 20;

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

export class Placer {
  readonly #stream: Stream;
  readonly #host = Buffer.allocUnsafeSlow(CHUNK_BYTES);
  readonly #staging: ReadonlyMap<WeightDType, DeviceBuffer>;
  #previous: Promise<void> | undefined;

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

  /** Yields the size of each chunk once it is enqueued. `columns` is the length of the target's rows. */
  async *place(part: Part, target: DeviceBuffer<WeightDType>, columns: number): AsyncGenerator<number> {
    const { stored, firstRow, rowStep, interleaved, plus, transposed } = part;
    const [rows, width = 1] = stored.shape;
    const rowBytes = width * DTYPES[stored.dtype].bytes;
    const chunkRows = Math.floor(CHUNK_BYTES / rowBytes);
    const verbatim = stored.dtype === target.dtype && rowStep === 1 && !interleaved && plus === 0 && !transposed;
    const [rowStride, columnStride] = transposed ? [1, columns] : [rowStep * columns, 1];
    const stream = this.#stream;
    for (let chunkRow = 0; chunkRow < rows; chunkRow += chunkRows) {
      const count = Math.min(chunkRows, rows - chunkRow);
      const bytes = this.#host.subarray(0, count * rowBytes);
      await stored.read(chunkRow * rowBytes, bytes);
      if (verbatim) {
        await stream.write(target.view((firstRow + chunkRow) * columns, count * width), bytes);
      } else {
        const chunk = (this.#staging.get(stored.dtype) as DeviceBuffer).view(0, count * width);
        await stream.write(chunk, bytes);
        stream.launch(
          kernelFor(stored.dtype, target.dtype),
          { threads: chunk.length },
          {
            chunk: chunk as DeviceBuffer<'f32'>,
            target: target.view(firstRow * columns) as DeviceBuffer<'f32'>,
            chunkRow,
            width,
            half: interleaved ? rows / 2 : 0,
            plus,
            rowStride,
            columnStride,
          },
        );
      }
      // Each write holds pages on the host until it has run, so the file is read at most two chunks ahead.
      await this.#previous;
      this.#previous = stream.finished();
      this.#previous.catch(() => {});
      yield bytes.length;
    }
  }
}
