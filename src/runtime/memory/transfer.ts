// Moves data between JavaScript and the device, through staging pages.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { DTYPES, type DType, type HostArray } from '../../base/dtype.js';
import { decodeElements, hostArray } from '../../base/elements.js';
import { Kind, Mode, type Range, Space } from '../../command/command.js';
import type { DeviceArray } from '../api/array.js';
import type { Stream } from '../api/stream.js';
import type { Context } from '../context.js';
import { refuseRead } from '../graph/recording.js';
import { Command, NONE, type StreamState, Use } from '../order/stream-state.js';
import type { Allocation } from './memory.js';
import { PAGE_BYTES, type Piece } from './staging.js';

export interface ReadOptions {
  /** Stops the wait, not the device's work. */
  signal?: AbortSignal;
  /** @internal Reads the bits as this type, which has the same width. */
  as?: DType;
}

export function bytesOf(data: ArrayBufferView): Uint8Array {
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

/** Takes its copy of `data` before it returns. `done` is called for each page of it. */
export function upload(
  context: Context,
  stream: StreamState,
  to: Allocation,
  offset: number,
  data: Uint8Array,
  done?: () => void,
): void {
  const { staging, timeline } = context;
  for (let at = 0; at < data.length; at += PAGE_BYTES) {
    const part = data.subarray(at, at + PAGE_BYTES);
    const piece = staging.take(part.length);
    // This is a memcpy. Into shared memory, `set` goes by words, and by bytes if the two are not aligned alike.
    Buffer.from(piece.page.memory, piece.offset, part.length).fill(part);
    const accesses = [
      new Use(piece.page.allocation, piece.offset, part.length, Mode.Read),
      new Use(to, offset + at, part.length, Mode.Overwrite),
    ];
    const command = new Command(Kind.Copy, stream, undefined, accesses, NONE);
    command.urgent = done !== undefined;
    command.onRetire = () => {
      staging.give(piece);
      done?.();
    };
    timeline.enqueue(command);
  }
}

function resultArray(dtype: DType, length: number): HostArray {
  try {
    return hostArray(dtype, length);
  } catch (cause) {
    throw new RangeError(`JavaScript cannot hold ${length} ${dtype} elements in one array. Read views of parts.`, {
      cause,
    });
  }
}

/** Enqueues every copy now, so that the result is a snapshot. Later pages are unpacked in later turns. */
export function download(
  context: Context,
  stream: StreamState,
  from: Range<Allocation>,
  dtype: DType,
  signal?: AbortSignal,
): Promise<HostArray> {
  refuseRead();
  context.admit(stream);
  if (signal?.aborted) return Promise.reject(signal.reason);
  const { staging, timeline, faults } = context;
  const { storage, bytes: width } = DTYPES[dtype];
  const { block } = from.memory;
  // If the block could not be allocated, reading one element gives the same error without allocating a huge array on
  // the host.
  if (from.bytes > width && (block.fault || (block.space === Space.Device && block.bytes > context.info.memoryBytes))) {
    return download(context, stream, { ...from, bytes: width }, dtype, signal);
  }
  const result = resultArray(dtype, from.bytes / width);
  const copies: Command[] = [];
  const arrived = new Promise<HostArray>((resolve, reject) => {
    const abort = (): void => {
      timeline.hostCalls.abortable--;
      reject(signal?.reason);
    };
    signal?.addEventListener('abort', abort, { once: true });
    if (signal) timeline.hostCalls.abortable++;
    const pages = Math.ceil(from.bytes / PAGE_BYTES);
    let remaining = pages;
    let failed: Error | undefined;
    const finish = (): void => {
      signal?.removeEventListener('abort', abort);
      if (signal?.aborted === false) timeline.hostCalls.abortable--;
      if (failed) reject(failed);
      else resolve(result);
    };
    const unpack = (piece: Piece, at: number, bytes: number, errors: readonly Error[] | undefined): void => {
      if (errors && !signal?.aborted) faults.see(errors);
      failed ??= errors?.[0];
      if (!failed)
        decodeElements(dtype, new storage(piece.page.memory, piece.offset, bytes / width), result, at / width);
      staging.give(piece);
      if (--remaining === 0) finish();
    };
    const stuck = (error: Error): void => {
      if (!signal?.aborted) faults.see([error]);
      reject(error);
    };
    let turns: Promise<void> | undefined;
    for (let at = 0; at < from.bytes; at += PAGE_BYTES) {
      const bytes = Math.min(PAGE_BYTES, from.bytes - at);
      const piece = staging.take(bytes);
      const accesses = [
        new Use(from.memory, from.offset + at, bytes, Mode.Read),
        new Use(piece.page.allocation, piece.offset, bytes, Mode.Overwrite),
      ];
      const copy = new Command(Kind.Copy, stream, undefined, accesses, NONE);
      copies.push(copy);
      timeline.await(
        copy,
        (errors) => {
          if (pages === 1 || errors) unpack(piece, at, bytes, errors);
          else turns = (turns ?? Promise.resolve()).then(() => nextTurn()).then(() => unpack(piece, at, bytes, errors));
        },
        stuck,
      );
    }
    if (pages === 0) finish();
  });
  return timeline.hostCalls.watch(arrived, copies);
}

/** @internal Resolves once the stream has got here, or rejects with the fault that the array depends on. It copies nothing. */
export async function rejectIfFaulted({ context, state }: Stream, array: DeviceArray): Promise<undefined> {
  const marker = new Command(Kind.Marker, state, undefined, [array.use(context, Mode.Read, 'The result')], NONE);
  const reached = new Promise<undefined>((resolve, reject) => {
    const settle = (errors: readonly Error[] | undefined): void => {
      if (errors) context.faults.see(errors);
      if (errors) reject(errors[0]);
      else resolve(undefined);
    };
    context.timeline.await(marker, settle, (error) => settle([error]));
  });
  return context.timeline.hostCalls.watch(reached, [marker]);
}
