// Work across the devices of one process. Each device has its own timeline, so work on one is represented by a hold on
// the other.

import { DeviceFault, describe } from '../../base/errors.js';
import { Kind, Mode, Space } from '../../command/command.js';
import type { Exposed } from '../../command/protocol.js';
import { checkFlat, type DeviceArray, Storage, unscoped } from '../api/array.js';
import { DeviceBuffer } from '../api/buffer.js';
import type { Stream } from '../api/stream.js';
import type { Context } from '../context.js';
import { refuseInRecording } from '../graph/recording.js';
import type { Block } from '../memory/memory.js';
import { PAGE_BYTES } from '../memory/staging.js';
import { Command, NONE, type StreamState, Use } from '../order/stream-state.js';
import { refusePromise } from '../tree.js';

type Errors = readonly Error[] | undefined;

const MODES: Readonly<Record<string, Mode>> = { read: Mode.Read, readwrite: Mode.Accumulate };

/** Whether kernels and copies on the first device can use the memory of `owner`. */
export function reaches({ info, peers }: Context, owner: Context): boolean {
  if (!peers || !owner.peers || info.kind !== owner.info.kind) return false;
  return info.kind === 'cpu' || info.index === owner.info.index || info.peers.includes(owner.info.index);
}

/**
 * Peer access is granted per pool, and another library's memory is outside the pool, so it can be mapped only on the
 * same card.
 */
function canMap(context: Context, { context: owner, allocation }: Storage): boolean {
  return (
    reaches(context, owner) && (allocation.block.space !== Space.Foreign || context.info.index === owner.info.index)
  );
}

/** Parks the stream until the returned `release` is called. */
function park(
  { timeline }: Context,
  state: StreamState,
  accesses: readonly Use[] = NONE,
): { hold: Command; release(): void } {
  const hold = new Command(Kind.Hold, state, undefined, accesses, NONE);
  timeline.holds++;
  timeline.enqueue(hold);
  return { hold, release: () => timeline.resume(hold) };
}

/**
 * Resolves once the stream has reached these accesses, with the faults that they depend on. Those do not count as seen.
 */
function reached({ timeline }: Context, state: StreamState, accesses: readonly Use[]): Promise<Errors> {
  const marker = new Command(Kind.Marker, state, undefined, accesses, NONE);
  return new Promise((resolve) => {
    // `onStuck` is set separately, since passing it to `await` would mean that the program itself is waiting.
    timeline.await(marker, resolve);
    marker.onStuck = (error) => resolve([error]);
    timeline.watchdog?.warn(marker);
  });
}

async function map(context: Context, mirror: Block, owner: Context, block: Block, errors: Errors): Promise<void> {
  const [cause] = errors ?? [];
  const ask = (): Promise<Exposed> => owner.link.ask({ ask: 'expose', block: block.id, to: context.info.index });
  const place = cause ? cause.message : await ask().catch((error: Error) => error.message);
  // The block gets no memory, so commands that use it do not run, and their outputs are marked with this fault.
  if (cause instanceof DeviceFault) mirror.fault = cause;
  context.link.post({ type: 'map', block: mirror.id, bytes: mirror.bytes, place });
}

/**
 * Lets `use` enqueue work on this stream's device that touches another device's array. The work is ordered against the
 * owner's own commands.
 */
export function borrow<T>(
  stream: Stream,
  array: DeviceArray,
  access: 'read' | 'readwrite',
  use: (borrowed: DeviceBuffer) => T,
): T {
  const { context, state } = stream;
  refuseInRecording('borrow');
  checkFlat(array, 'The borrowed array');
  if (!Object.hasOwn(MODES, access) || typeof use !== 'function') {
    throw new TypeError(
      `borrow takes an array, 'read' or 'readwrite', and a function, not ${describe(access)} and ${describe(use)}.`,
    );
  }
  const { storage, dtype, offset, extent } = array;
  const owner = storage.context;
  if (owner === context)
    throw new TypeError(`This array is on ${context.info.name} already, so there is nothing to borrow.`);
  if (!canMap(context, storage))
    throw new Error(`${context.info.name} cannot reach this memory of ${owner.info.name}. Copy it instead.`);
  context.admit(state);
  owner.checkOpen();
  const wanted = array.use(owner, MODES[access], 'The borrowed array');
  if (extent === 0) return use(stream.empty(dtype, 0));
  const { block } = wanted.memory;

  const lender = owner.timeline.takeSpare();
  owner.timeline.order(lender, [wanted]);
  const ready = reached(owner, lender, [new Use(wanted.memory, wanted.offset, wanted.bytes, Mode.Read)]);
  const lent = park(owner, lender, [wanted]);
  owner.timeline.onRetire(lent.hold, () => owner.timeline.giveSpare(lender));

  block.lent = true;
  const mirror = context.allocator.newBlock(block.bytes, true, Space.Foreign);
  const arrival = park(context, state);
  const allocation = context.allocator.create(state, mirror, wanted.memory.bytes);
  const whole = (mode: Mode): Use[] => [new Use(allocation, wanted.offset, wanted.bytes, mode)];
  context.timeline.enqueue(new Command(Kind.Marker, state, undefined, whole(Mode.Write), NONE));
  ready.then((errors) => map(context, mirror, owner, block, errors)).finally(arrival.release);

  const borrowed = unscoped(() => new DeviceBuffer(stream, new Storage(context, allocation), dtype, offset, extent));
  borrowed.storage.readOnly = access === 'read';
  try {
    const result = use(borrowed);
    refusePromise(result, 'borrow');
    return result;
  } finally {
    // Use a spare stream, since a manual one would not wait for the other streams that used the borrowed memory.
    const closer = context.timeline.takeSpare();
    // The loan does not end when the watchdog fires, since a stuck kernel is still using the memory.
    context.timeline.await(new Command(Kind.Marker, closer, undefined, whole(Mode.Accumulate), NONE), (errors) => {
      if (errors && access !== 'read') owner.faults.inherit(lent.hold, errors[0]);
      context.timeline.giveSpare(closer);
      lent.release();
    });
    context.allocator.free(allocation);
  }
}

/** Copies through pinned staging pages of both devices. The JavaScript thread copies each page across as it arrives. */
function stage(writing: Stream, target: DeviceArray, reading: StreamState, source: DeviceArray): void {
  const [from, to] = [source.storage.context, writing.context];
  const read = source.use(from, Mode.Read, 'The source of copy');
  const written = target.use(to, Mode.Overwrite, 'The target of copy');
  for (let at = 0; at < read.bytes; at += PAGE_BYTES) {
    const bytes = Math.min(PAGE_BYTES, read.bytes - at);
    const [out, into] = [from.staging.take(bytes), to.staging.take(bytes)];
    const { release } = park(to, writing.state);
    const up = [
      new Use(into.page.allocation, into.offset, bytes, Mode.Read),
      new Use(written.memory, written.offset + at, bytes, Mode.Overwrite),
    ];
    const upload = new Command(Kind.Copy, writing.state, undefined, up, NONE);
    upload.onRetire = () => to.staging.give(into);
    to.timeline.enqueue(upload);
    const down = [
      new Use(read.memory, read.offset + at, bytes, Mode.Read),
      new Use(out.page.allocation, out.offset, bytes, Mode.Overwrite),
    ];
    from.timeline.await(new Command(Kind.Copy, reading, undefined, down, NONE), (errors) => {
      if (errors) to.faults.inherit(upload, errors[0]);
      else new Uint8Array(into.page.memory, into.offset, bytes).set(new Uint8Array(out.page.memory, out.offset, bytes));
      from.staging.give(out);
      release();
    });
  }
}

/** The target is on the stream's device, and the source on another. */
export function copyAcross(stream: Stream, target: DeviceArray, source: DeviceArray): void {
  const { context, state } = stream;
  const owner = source.storage.context;
  refuseInRecording('A copy between devices');
  target.check(context, 'The target of a copy between devices');
  if (canMap(context, source.storage)) {
    borrow(stream, source, 'read', (borrowed) => stream.copy(target, borrowed));
    return;
  }
  context.admit(state);
  owner.checkOpen();
  source.check(owner, 'The source of copy');
  if (source.extent === 0) return;
  const reading = owner.timeline.takeSpare();
  stage(stream, target, reading, source);
  owner.timeline.afterAll([reading], () => owner.timeline.giveSpare(reading));
}

/** Holds the stream until a command of another device has finished, or that device is lost. */
export function waitAcross({ context, state }: Stream, owner: Context, command: Command): void {
  refuseInRecording('A wait for another device');
  context.admit(state);
  if (command.finished) return;
  owner.timeline.onRetire(command, park(context, state).release);
  owner.link.hurry();
}
