// Uploads that are too large to copy during the call, or whose data has not arrived yet. They are still ordered as of
// the call.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { DTYPES, type DType, type HostArray } from '../../base/dtype.js';
import { dtypeOf, encodeElements, hostArray } from '../../base/elements.js';
import { describe } from '../../base/errors.js';
import { Mode } from '../../command/command.js';
import type { DeviceArray } from '../api/array.js';
import type { Stream } from '../api/stream.js';
import { Lease } from '../order/lease.js';
import type { StreamState, Use } from '../order/stream-state.js';
import { Sampled } from './sampled.js';
import { PAGE_BYTES } from './staging.js';
import { bytesOf, upload } from './transfer.js';

/** Typed arrays of the buffer's type. A Node `Buffer` or an `ArrayBuffer` is taken as raw bytes. */
export type Chunk = HostArray | ArrayBuffer;
export type WriteSource = Chunk | Iterable<Chunk> | AsyncIterable<Chunk>;

const PAGES_IN_FLIGHT = 8;
/** Converting this many elements takes about as long as copying a page. */
const CONVERTED_AT_ONCE = 1 << 16;
/**
 * Data that is already in memory is staged during the call, if that takes only a few milliseconds and little else is
 * staged.
 */
const MOST_AT_ONCE_BYTES = PAGES_IN_FLIGHT * PAGE_BYTES;
const MOST_STAGED_BYTES = 2 * MOST_AT_ONCE_BYTES;

/** A chunk whose type has been checked. */
class Part {
  /** Its size in the device's format. */
  readonly bytes: number;
  readonly converts: boolean;
  readonly #data: HostArray;
  readonly #length: number;
  readonly #dtype: DType;
  #sampled: Sampled | undefined;

  constructor(chunk: unknown, dtype: DType) {
    const raw = chunk instanceof ArrayBuffer || Buffer.isBuffer(chunk);
    const data = (chunk instanceof ArrayBuffer ? new Uint8Array(chunk) : chunk) as HostArray;
    if (!raw && dtypeOf(data) !== dtype && dtypeOf(data) !== dtypeOf(hostArray(dtype, 0))) {
      const wanted = hostArray(dtype, 0).constructor.name;
      throw new TypeError(
        `write got ${describe(chunk)} for ${dtype} data. Give a ${wanted}, or raw bytes as a Buffer.`,
      );
    }
    this.#data = data;
    this.#length = data.length;
    this.#dtype = raw ? 'u8' : dtype;
    this.bytes = data.length * DTYPES[this.#dtype].bytes;
    this.converts = dtypeOf(data) !== this.#dtype;
  }

  /** Samples the data, so that a change before it is read can be detected. */
  sample(): this {
    this.#sampled ??= new Sampled(this.#data);
    return this;
  }

  /**
   * Yields the data in the device's format, at most a page at a time. Each page must be copied before any other code
   * runs.
   */
  *pages(): Generator<() => Uint8Array> {
    const step = this.converts ? CONVERTED_AT_ONCE : PAGE_BYTES / DTYPES[this.#dtype].bytes;
    const width = this.#data.BYTES_PER_ELEMENT;
    for (let at = 0; at < this.#length; at += step) {
      yield () => {
        this.#sampled?.check(at * width, (at + step) * width, 'write');
        return bytesOf(encodeElements(this.#dtype, this.#data.subarray(at, at + step)));
      };
    }
  }
}

function checkFits(bytes: number, { dtype, extent }: DeviceArray): void {
  if (bytes > extent * DTYPES[dtype].bytes)
    throw new RangeError(`write got more data than the ${extent} elements of its target.`);
}

function checkWhole(bytes: number, { dtype }: DeviceArray): void {
  if (bytes % DTYPES[dtype].bytes !== 0)
    throw new RangeError(`write got ${bytes} bytes, which is not a whole number of ${dtype} elements.`);
}

/** Undefined for a source whose chunks are not known yet. */
function knownParts(source: WriteSource, dtype: DType): Part[] | undefined {
  if (Array.isArray(source)) return source.map((chunk) => new Part(chunk, dtype));
  const iterable =
    typeof source === 'object' && source && (Symbol.iterator in source || Symbol.asyncIterator in source);
  return iterable && !ArrayBuffer.isView(source) ? undefined : [new Part(source, dtype)];
}

function writeNow({ context, state }: Stream, { memory, offset }: Use, parts: readonly Part[]): void {
  const { staging } = context;
  let at = offset;
  for (const part of parts) {
    for (const page of part.pages()) {
      const data = page();
      const { length } = data;
      staging.writtenBytes += length;
      upload(context, state, memory, at, data, () => {
        staging.writtenBytes -= length;
      });
      at += length;
    }
  }
}

/**
 * Uploads the chunks on a stream of its own, a page at a time, so that a large source neither blocks the event loop nor
 * fills host memory.
 */
async function pump(
  lease: Lease,
  target: DeviceArray,
  chunks: Iterable<unknown> | AsyncIterable<unknown>,
): Promise<void> {
  const { context, allocation } = target.storage;
  const { timeline, link, faults } = context;
  const start = target.offset * DTYPES[target.dtype].bytes;
  let state: StreamState | undefined;
  let [written, inFlight, sinceTurn] = [0, 0, 0];
  let wake = (): void => {};
  const done = (): void => {
    inFlight--;
    wake();
  };
  const check = (error: Error | undefined = link.lost): void => {
    if (error) faults.see([error]);
    if (error) throw error;
    if (!allocation.live) throw new Error('The write has failed already.');
  };
  try {
    for await (const chunk of chunks) {
      const part = (chunk instanceof Part ? chunk : new Part(chunk, target.dtype)).sample();
      checkFits(written + part.bytes, target);
      check(await lease.ready);
      for (const page of part.pages()) {
        if (sinceTurn >= PAGE_BYTES) {
          sinceTurn = 0;
          await nextTurn();
        }
        while (inFlight >= PAGES_IN_FLIGHT) await new Promise<void>((resolve) => (wake = resolve));
        check();
        const data = page();
        state ??= timeline.openStream();
        inFlight++;
        upload(context, state, allocation, start + written, data, done);
        written += data.length;
        sinceTurn += part.converts
          ? (PAGE_BYTES * data.length) / (CONVERTED_AT_ONCE * DTYPES[target.dtype].bytes)
          : data.length;
      }
    }
    checkWhole(written, target);
    check(await lease.ready);
  } finally {
    if (state) timeline.closeStream(state);
  }
}

export async function write(stream: Stream, target: DeviceArray, source: WriteSource): Promise<void> {
  const { context, state } = stream;
  const parts = knownParts(source, target.dtype);
  const bytes = parts?.reduce((sum, part) => sum + part.bytes, 0) ?? 0;
  checkFits(bytes, target);
  checkWhole(bytes, target);
  context.admit(state);
  const use = target.use(context, Mode.Write, 'The target of write');
  const quick = bytes <= MOST_AT_ONCE_BYTES && !parts?.some(({ converts }) => converts);
  if (parts && (bytes <= PAGE_BYTES || (quick && context.staging.writtenBytes + bytes <= MOST_STAGED_BYTES))) {
    writeNow(stream, use, parts);
    if (bytes > PAGE_BYTES) await nextTurn();
    return;
  }
  for (const part of parts ?? []) part.sample();
  // An iterable may be slow, or may itself use this stream, so the stream runs on until a command needs the data. A
  // manual stream derives no waits, so it is held at once.
  const inline = parts !== undefined || state.manual;
  const lease = new Lease(context, [use], { after: state, inline });
  if (!inline) context.timeline.fork(state, lease.hold);
  await lease.run('The source of a write', () =>
    pump(lease, lease.alias(target), parts ?? (source as Iterable<Chunk>)),
  );
  context.checkAlive();
}
