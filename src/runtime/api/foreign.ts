// Interoperation with other CUDA libraries: adopting their memory as buffers, and lending buffers to them. Events order
// the work in both directions.

import { checkDType, DTYPES, type DType } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { Kind, Mode, NO_HANDLE, Space } from '../../command/command.js';
import type { Loan } from '../../command/protocol.js';
import type { Context } from '../context.js';
import { refuseInRecording } from '../graph/recording.js';
import type { Allocation } from '../memory/memory.js';
import { lastUsers } from '../order/ordering.js';
import { Command } from '../order/stream-state.js';
import { checkFlat, type DeviceArray, Storage } from './array.js';
import { checkCount, DeviceBuffer } from './buffer.js';
import { whileHeld } from './callback.js';
import type { Stream } from './stream.js';

export interface AdoptOptions {
  /** The foreign stream whose work so far must finish before the memory is used. */
  after?: bigint | number;
}

export interface LendOptions {
  /** The foreign stream that the work will go on. By default it must go on the stream that is lent. */
  stream?: bigint | number;
}

export interface Lent {
  /** The `CUstream` to enqueue on. */
  readonly stream: bigint;
  /** The device address of each array. */
  readonly pointers: readonly bigint[];
}

function requireGpu({ info }: Context): void {
  if (info.kind === 'cpu') throw new Error('The CPU device has no stream handles or device pointers to share.');
}

export function checkHandle(context: Context, handle: unknown, what: string): number {
  requireGpu(context);
  return checkCount(typeof handle === 'bigint' ? Number(handle) : handle, what);
}

interface Adoption {
  readonly start: number;
  readonly end: number;
  readonly allocation: Allocation;
}

/** For each device, the adoptions that are live or still in use. */
const adoptions = new WeakMap<Context, Adoption[]>();

/**
 * Two buffers over the same memory would not be ordered against each other. So an earlier adoption must have been
 * freed, and the stream waits for its last users.
 */
function followEarlierAdoptions({ context, state }: Stream, start: number, end: number): Adoption[] {
  const overlapping = (one: Adoption): boolean => one.start < end && start < one.end;
  const others = (adoptions.get(context) ?? []).filter(
    ({ allocation }) => allocation.live || lastUsers(allocation.block).length > 0,
  );
  if (others.some((one) => overlapping(one) && one.allocation.live)) {
    throw new Error(
      `The memory at 0x${start.toString(16)} has been adopted already. Use a view() of that buffer, or free it first.`,
    );
  }
  for (const { allocation } of others.filter(overlapping)) {
    for (const user of lastUsers(allocation.block)) context.timeline.waitFor(state, user);
  }
  adoptions.set(context, others);
  return others;
}

export function adopt<D extends DType>(
  stream: Stream,
  pointer: bigint | number,
  dtype: D,
  length: number,
  options: AdoptOptions = {},
): DeviceBuffer<D> {
  const { context, state } = stream;
  refuseInRecording('adopt');
  const address = checkHandle(context, pointer, 'A device pointer');
  const after = options.after === undefined ? NO_HANDLE : checkHandle(context, options.after, 'A stream handle');
  const width = DTYPES[checkDType(dtype)].bytes;
  if (address % width !== 0) throw new RangeError(`The pointer 0x${address.toString(16)} is not aligned for ${dtype}.`);
  if (checkCount(length, "A buffer's length") === 0) return stream.empty(dtype, 0);
  context.admit(state);
  const others = followEarlierAdoptions(stream, address, address + length * width);
  // Kernels assume that blocks start on a 16-byte boundary, so the block starts at the boundary below the pointer and
  // the buffer has an offset.
  const offset = address % 16;
  const block = context.allocator.newBlock(offset + length * width, true, Space.Foreign);
  const allocation = context.allocator.create(state, block, block.bytes, [
    length * width,
    Space.Foreign,
    address - offset,
    after,
  ]);
  others.push({ start: address, end: address + length * width, allocation });
  return new DeviceBuffer(stream, new Storage(context, allocation), dtype, offset / width, length);
}

export function lend<T>(
  stream: Stream,
  arrays: readonly DeviceArray[],
  fn: (lent: Lent) => T | PromiseLike<T>,
  options: LendOptions = {},
): Promise<T> {
  const { context, state } = stream;
  const { timeline, faults } = context;
  refuseInRecording('lend');
  requireGpu(context);
  if (!Array.isArray(arrays) || typeof fn !== 'function') {
    throw new TypeError(
      `lend takes an array of buffers or tensors and a function, not ${describe(arrays)} and ${describe(fn)}.`,
    );
  }
  const foreign = options.stream === undefined ? NO_HANDLE : checkHandle(context, options.stream, 'A stream handle');
  const accesses = arrays.map((array) => {
    checkFlat(array, 'A lent array');
    return array.use(context, Mode.Accumulate, 'A lent array');
  });
  context.admit(state);
  timeline.join(state);
  const command = new Command(Kind.Lend, state, undefined, accesses, [foreign]);
  const granted = new Promise<Loan>((resolve, reject) => {
    // If the command retires before the loan was granted, it has failed.
    command.onRetire = (errors) => {
      if (!timeline.borrowers.delete(command.number) || !errors) return;
      timeline.holds--;
      faults.see(errors);
      reject(errors[0]);
    };
    timeline.holds++;
    timeline.enqueue(command);
    timeline.borrowers.set(command.number, resolve);
    context.link.hurry();
  });
  return timeline.hostCalls.watch(granted, [command]).then((loan) => {
    timeline.borrowers.delete(command.number);
    const lent = {
      stream: BigInt(foreign === NO_HANDLE ? loan.stream : foreign),
      pointers: loan.addresses.map(BigInt),
    };
    return whileHeld(context, command, 'The function of lend', () => fn(lent));
  });
}
