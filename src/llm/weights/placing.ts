// Streams stored tensors from their files to their places on the device, a few megabytes at a time.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import type { Quantization } from '../../base/packing.js';
import { type DeviceBuffer, kernel, PackedMatrix, type Stream, scope, type Tensor } from '../../index.js';
import type { Quantised } from './checkpoint.js';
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
      head: 'i32',
      half: 'i32',
      plus: 'f32',
      rowStride: 'i32',
      columnStride: 'i32',
    },
    ({ chunk, target, chunkRow, width, head, half, plus, rowStride, columnStride }, t) => {
      const i = t.global.x;
      const line = Math.floor(i / width);
      let row = chunkRow + line;
      if (head > 0) row += (row & 1) * (head >> 1) + ((row % head) >> 1) - (row % head);
      if (half > 0) row = row < half ? 2 * row : 2 * (row - half) + 1;
      target[row * rowStride + (i - line * width) * columnStride] = chunk[i] + plus;
    },
    { name: 'placeWeights', writes: ['target'] },
  ),
);

/** A target's memory. `form` is set if floats are rounded into it. */
export type Home =
  | { readonly buffer: DeviceBuffer<WeightDType>; readonly columns: number }
  | { readonly matrix: PackedMatrix; readonly form?: Quantization };

export interface Job {
  readonly part: Part;
  readonly home: Home;
}

/** Some of a job's stored rows, which are in `bytes` once `read` resolves. `others` are the bytes of its scales and the like. */
interface Chunk {
  readonly job: Job;
  readonly chunkRow: number;
  readonly count: number;
  readonly bytes: Buffer;
  readonly others: readonly Buffer[];
  readonly read: Promise<unknown>;
}

/** Starts each chunk's read as it is asked for. A chunk's bytes last until `READS_AHEAD` more have been started. */
function* chunksOf(jobs: readonly Job[]): Generator<Chunk> {
  const hosts: Buffer[] = [];
  for (const job of jobs) {
    const { stored, transposed } = job.part;
    const [rows] = stored.shape;
    const rowBytes = (stored.end - stored.begin) / rows;
    const isWhole = stored.quantised?.whole || (transposed && 'matrix' in job.home);
    const chunkRows = isWhole ? rows : Math.floor(CHUNK_BYTES / rowBytes);
    for (let chunkRow = 0; chunkRow < rows; chunkRow += chunkRows) {
      const count = Math.min(chunkRows, rows - chunkRow);
      const length = Math.round(count * rowBytes);
      const spare = hosts.length > READS_AHEAD ? hosts.shift() : undefined;
      const host = spare && spare.length >= length ? spare : Buffer.allocUnsafeSlow(Math.max(length, CHUNK_BYTES));
      hosts.push(host);
      const [bytes, further] = [host.subarray(0, length), stored.quantised?.others ?? []];
      const others = further.map(({ begin, end }) => Buffer.allocUnsafeSlow(end - begin));
      const read = Promise.all([
        stored.read(chunkRow * rowBytes, bytes),
        ...further.map((one, i) => one.read(0, others[i])),
      ]);
      // An earlier failure may leave it unawaited.
      read.catch(() => {});
      yield { job, chunkRow, count, bytes, others, read };
    }
  }
}

/** The rows of the target that these rows of a part become. The kernel above works out the same. */
function placesOf(
  stream: Stream,
  { stored, firstRow, rowStep, interleaved }: Part,
  first: number,
  count: number,
): Tensor {
  const [half, head] = [stored.shape[0] / 2, stored.pairedHead];
  const places = Int32Array.from({ length: count }, (_, line) => {
    let row = first + line;
    if (head) row += (row & 1) * (head / 2) + ((row % head) >> 1) - (row % head);
    if (interleaved) row = row < half ? 2 * row : 2 * (row - half) + 1;
    return firstRow + rowStep * row;
  });
  return stream.upload(places).asTensor();
}

/** The chunk's quantised rows as f32. */
function unpacked(quantised: Quantised, inputs: readonly Tensor[], { chunkRow, count, job }: Chunk): Tensor {
  const { stream } = inputs[0];
  const matrix = PackedMatrix.blank(
    stream,
    [{ packing: quantised.packing, rows: count }],
    job.part.stored.shape[1],
    'f32',
  );
  const { codes, fields } = quantised.decode(inputs, chunkRow, count);
  matrix.order = quantised.order && stream.upload(quantised.order).asTensor();
  matrix.write(0, stream.upload(Int32Array.from({ length: count }, (_, row) => row)).asTensor(), codes, fields);
  return matrix.unpack();
}

function put(stream: Stream, chunk: Chunk, inputs: readonly Tensor[]): void {
  const { job, chunkRow, count } = chunk;
  const { part, home } = job;
  const { stored, firstRow, rowStep, interleaved, plus, transposed } = part;
  const { quantised, pairedHead: head = 0 } = stored;
  const [rows, width = 1] = stored.shape;
  if ('buffer' in home) {
    const { buffer, columns } = home;
    const floats = quantised ? unpacked(quantised, inputs, chunk) : inputs[0];
    const [rowStride, columnStride] = transposed ? [1, columns] : [rowStep * columns, 1];
    const target = buffer.view(firstRow * columns) as DeviceBuffer<'f32'>;
    const args = {
      chunk: floats,
      target,
      chunkRow,
      width,
      head,
      half: interleaved ? rows / 2 : 0,
      plus,
      rowStride,
      columnStride,
    };
    stream.launch(kernelFor(floats.dtype as WeightDType, buffer.dtype), { threads: floats.size }, args);
  } else if (quantised) {
    const { codes, fields } = quantised.decode(inputs, chunkRow, count);
    home.matrix.write(firstRow, placesOf(stream, part, chunkRow, count), codes, fields);
  } else {
    const given = inputs[0].reshape([count, width]);
    const floats = transposed ? given.transpose().copy() : given;
    home.matrix.writeRounded(placesOf(stream, part, chunkRow, floats.shape[0]), floats, home.form as Quantization);
  }
}

/** Every chunk asks for at least `stagingBytes`, so that the pool gives them all one block, and does not keep one of each size. */
async function send(stream: Stream, chunk: Chunk, stagingBytes: number): Promise<void> {
  const { job, chunkRow, count, bytes, others } = chunk;
  const { part, home } = job;
  const { stored, firstRow, rowStep, interleaved, plus, transposed } = part;
  const isInOrder = rowStep === 1 && !interleaved && !stored.pairedHead && !transposed;
  if ('buffer' in home && stored.dtype === home.buffer.dtype && isInOrder && plus === 0)
    return stream.write(home.buffer.view((firstRow + chunkRow) * home.columns, count * home.columns), bytes);
  const hosts = [bytes, ...others];
  const buffers = [stored, ...(stored.quantised?.others ?? [])].map(({ dtype }, i) =>
    stream.empty(dtype, Math.ceil(Math.max(hosts[i].length, i === 0 ? stagingBytes : 0) / DTYPES[dtype].bytes)),
  );
  try {
    const views = buffers.map((buffer, i) => buffer.view(0, hosts[i].length / DTYPES[buffer.dtype].bytes));
    for (const [i, view] of views.entries()) await stream.write(view, hosts[i]);
    scope(() =>
      put(
        stream,
        chunk,
        views.map((view) => view.asTensor()),
      ),
    );
  } finally {
    for (const buffer of buffers) buffer.free();
  }
}

/** Yields each chunk's file and size once it is enqueued. */
export async function* place(
  stream: Stream,
  jobs: readonly Job[],
): AsyncGenerator<{ readonly file: string; readonly bytes: number }> {
  const largest = jobs.reduce((most, { part: { stored } }) => Math.max(most, stored.end - stored.begin), 0);
  const chunks = chunksOf(jobs);
  const ahead = Array.from({ length: READS_AHEAD }, (): Chunk | undefined => chunks.next().value);
  const running: Promise<void>[] = [];
  for (let chunk = ahead.shift(); chunk; chunk = ahead.shift()) {
    await chunk.read;
    ahead.push(chunks.next().value);
    await send(stream, chunk, Math.min(largest, CHUNK_BYTES));
    // Each write holds pages on the host until it has run.
    running.push(stream.finished());
    running.at(-1)?.catch(() => {});
    if (running.length > READS_AHEAD) await running.shift();
    yield { file: chunk.job.part.stored.file, bytes: chunk.bytes.length };
  }
}
