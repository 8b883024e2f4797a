// Buffers that the host can reach without a copy: pinned and unified memory.

import { checkDType, DTYPES, type DType, type StoredArrays } from '../../base/dtype.js';
import { describe, formatBytes } from '../../base/errors.js';
import { type Access, Advice, Kind, Mode, Space } from '../../command/command.js';
import { GUARD_BYTES, type Location } from '../../command/protocol.js';
import type { Context } from '../context.js';
import { recording, refuseInRecording } from '../graph/recording.js';
import type { Allocation, Block } from '../memory/memory.js';
import { checkFlat, type DeviceArray, Storage } from './array.js';
import { checkCount, DeviceBuffer } from './buffer.js';
import { inStreamOrder, recordCallback } from './callback.js';
import type { Device } from './device.js';
import { showing } from './shown-array.js';
import type { Stream } from './stream.js';

/** A view of the memory itself, so narrow floats such as f16 appear as their bit patterns. */
export type StoredArray<D extends DType> = StoredArrays[D];

/** 'write' promises to set every element, and so clears a fault. */
export type AccessMode = 'read' | 'write' | 'readwrite';

/** 'device' means the buffer's own device. */
export type Side = 'device' | 'host' | Device;

export interface UnifiedAdvice {
  /** Each side keeps a copy of its own, until one writes. */
  readMostly?: boolean;
  /** Where the pages should stay; null lets them move freely again. */
  preferredLocation?: Side | null;
  /** The sides that keep the pages mapped wherever they are, and so take no page faults. */
  accessedBy?: readonly Side[];
}

const MODES: Readonly<Record<string, Mode>> = { read: Mode.Read, write: Mode.Overwrite, readwrite: Mode.Accumulate };

/** A device's number, or undefined for the host. */
function placeOf({ device }: Stream, side: Side, what: string): number | undefined {
  if (side === 'host') return undefined;
  const { info } = side === 'device' ? device : (side ?? {});
  if (info?.kind === device.kind) return info.index;
  throw new RangeError(`${what} is 'device', 'host' or a device of the buffer's kind, not ${describe(side)}.`);
}

function storageIn(stream: Stream, space: Space, dtype: DType, length: number): Storage {
  const { context, state } = stream;
  const { allocator, link, info } = context;
  const bytes = DTYPES[checkDType(dtype)].bytes * checkCount(length, "A buffer's length");
  refuseInRecording('Allocating host memory');
  context.admit(state);
  context.collector.check();
  // Open a spare stream now. Commands get events only once a second stream exists, and the first `access` needs them.
  context.timeline.giveSpare(context.timeline.takeSpare());
  const block = allocator.newBlock(Math.max(16, bytes), true, space);
  if (space === Space.Unified && info.kind !== 'cpu') {
    return new Storage(context, allocator.create(state, block, bytes, [bytes, space]));
  }
  try {
    block.shared = new SharedArrayBuffer(block.bytes + GUARD_BYTES);
  } catch (cause) {
    throw new RangeError(`The host has no room for a buffer of ${formatBytes(bytes)}.`, { cause });
  }
  if (space === Space.Unified && allocator.poisons)
    new Uint32Array(block.shared, 0, Math.ceil(bytes / 4)).fill(0xffffffff);
  link.requests.post({ type: 'share', block: block.id, memory: block.shared, bytes: block.bytes, aligned: true });
  return new Storage(context, allocator.create(state, block, bytes));
}

const locations = new WeakMap<Block, Location>();

async function memoryOf(context: Context, block: Block, awaited: boolean): Promise<[ArrayBufferLike, offset: number]> {
  // Nothing awaits an access inside a graph, so a device loss that it runs into must not count as seen.
  const asker = awaited ? context : context.link;
  const location = locations.get(block) ?? (await asker.ask<Location>({ ask: 'locate', block: block.id }));
  locations.set(block, location);
  if ('offset' in location) return [block.shared as SharedArrayBuffer, location.offset];
  const { viewAt } = await import('../../backend/host-view.js');
  let view = block.view?.deref();
  if (view === undefined) {
    view = viewAt(location.address, block.bytes);
    context.allocator.show(block, view);
  }
  return [view, 0];
}

export class HostBuffer<D extends DType = DType> extends DeviceBuffer<D> {
  /** @internal */
  static allocate<D extends DType>(stream: Stream, dtype: D, length: number): HostBuffer<D> {
    return new HostBuffer(stream, storageIn(stream, Space.Pinned, dtype, length), dtype, 0, length);
  }

  /**
   * Calls `fn` with the memory itself, after the earlier commands that conflict with this access and before any later
   * ones. It holds up nothing else. The array becomes invalid once `fn` has settled. In a read, `fn` may return the
   * array, and the caller gets a copy.
   */
  access<T>(mode: AccessMode, fn: (array: StoredArray<D>) => T | PromiseLike<T>): Promise<T> {
    if (!Object.hasOwn(MODES, mode) || typeof fn !== 'function') {
      throw new TypeError(
        `access takes 'read', 'write' or 'readwrite' and then a function, not ${describe(mode)} and ${describe(fn)}.`,
      );
    }
    const { context } = this.storage;
    const use = this.use(context, MODES[mode], 'The buffer');
    const Stored = DTYPES[this.dtype].storage;
    const { length } = this;
    const awaited = !recording.current;
    const visit = async ([{ memory, offset }]: readonly Access<Allocation>[]): Promise<T> => {
      const [buffer, start] = await memoryOf(context, memory.block, awaited);
      return showing(new Stored(buffer, start + offset, length) as StoredArray<D>, mode === 'read', fn);
    };
    context.checkOpen();
    if (recording.current) return recordCallback(context, [use], visit);
    const state = context.timeline.takeSpare();
    return inStreamOrder(context, state, [use], 'The function of access', () => visit([use])).finally(() =>
      context.timeline.giveSpare(state),
    );
  }
}

type AdviceValues = readonly [advice: Advice, device?: number] & readonly number[];

function advise(stream: Stream, array: DeviceArray, advice: readonly AdviceValues[], what: string): void {
  const { context, state } = stream;
  checkFlat(array, `The operand of ${what}`);
  array.check(context, `The operand of ${what}`);
  if (!array.storage.virtual && array.storage.allocation.block.space !== Space.Unified)
    throw new TypeError(`${what} is for memory from stream.unified().`);
  // The CPU device's memory has nowhere to move to, and a graph has no node for a hint.
  if (context.info.kind === 'cpu' || recording.current || array.extent === 0) return;
  for (const one of advice) context.submit(state, Kind.Advise, undefined, [array.use(context, Mode.None, what)], one);
}

export class UnifiedBuffer<D extends DType = DType> extends HostBuffer<D> {
  /** @internal */
  static override allocate<D extends DType>(stream: Stream, dtype: D, length: number): UnifiedBuffer<D> {
    return new UnifiedBuffer(stream, storageIn(stream, Space.Unified, dtype, length), dtype, 0, length);
  }

  /** @internal */
  static prefetch(stream: Stream, array: DeviceArray, to: Side): void {
    const place = placeOf(stream, to, "prefetch's destination");
    advise(
      stream,
      array,
      [place === undefined ? [Advice.PrefetchToHost] : [Advice.PrefetchToDevice, place]],
      'prefetch',
    );
  }

  /** Tells the driver how the memory will be used. What is left out stays as it was. No advice changes a result. */
  advise({ readMostly, preferredLocation, accessedBy }: UnifiedAdvice): void {
    const { stream } = this;
    const advice: AdviceValues[] = [];
    if (readMostly !== undefined) advice.push([readMostly ? Advice.ReadMostly : Advice.NotReadMostly]);
    if (preferredLocation === null) advice.push([Advice.PreferNeither]);
    else if (preferredLocation !== undefined) {
      const place = placeOf(stream, preferredLocation, 'preferredLocation');
      advice.push(place === undefined ? [Advice.PreferHost] : [Advice.PreferDevice, place]);
    }
    if (accessedBy !== undefined) {
      const places = new Set([accessedBy].flat().map((side) => placeOf(stream, side, 'Each of accessedBy')));
      const { index, peers } = stream.device.info;
      for (const place of new Set([index, ...peers, ...places])) {
        if (place !== undefined)
          advice.push([places.has(place) ? Advice.AccessedByDevice : Advice.NotAccessedByDevice, place]);
      }
      advice.push([places.has(undefined) ? Advice.AccessedByHost : Advice.NotAccessedByHost]);
    }
    advise(this.stream, this, advice, 'advise');
  }
}
