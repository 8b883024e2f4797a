// Allocation on the device thread. It counts the bytes in use, and decides when running out of memory is final.

import { DeviceLost, messageOf } from '../../base/errors.js';
import { Space, type Work } from '../../command/command.js';
import type { Exposed, Failure, Shared } from '../../command/protocol.js';
import type { Backend } from '../backend.js';
import type { ScheduledStream } from './scheduled-stream.js';

interface Shortage {
  /** The number of the garbage collection that this allocation waits for. */
  readonly collection: number;
  /** The number of releases that had been made before the last attempt. */
  releases: number;
  /** Each stream's submitted position at the last attempt. Memory may come back when that work finishes. */
  running: [ScheduledStream, number][];
}

export class Blocks {
  usedBytes = 0;
  peakBytes = 0;
  onChange: ((usedBytes: number) => void) | undefined;
  readonly #backend: Backend;
  readonly #limitBytes: number;
  readonly #askToCollect: () => void;
  readonly #sizes = new Map<number, number>();
  readonly #failed = new Map<number, Failure>();
  readonly #shortages = new Map<ScheduledStream, Shortage>();
  #collectionsAsked = 0;
  #collectionsDone = 0;
  #releases = 0;
  /** Host and unified memory that has been released, but that goes back to the system only at the next `tidy`. */
  untidyBytes = 0;
  readonly #otherSizes = new Map<number, number>();
  readonly #owners = new Map<number, 'host' | 'peer'>();

  constructor(backend: Backend, limitBytes: number | undefined, askToCollect: () => void) {
    this.#backend = backend;
    this.#limitBytes = Math.min(limitBytes ?? Number.POSITIVE_INFINITY, backend.info.memoryBytes);
    this.#askToCollect = askToCollect;
  }

  /** Returns false while the stream must stay parked. If the allocation fails for good, `failureOf` reports that. */
  allocate(stream: ScheduledStream, work: Work, streams: readonly ScheduledStream[]): boolean {
    try {
      if (work.values[1] === Space.Device) return this.#fromPool(stream, work, streams);
      if (!this.#backend.allocate(stream.native, work)) return this.#fail(work);
      if (work.values[1] === Space.Unified) this.#otherSizes.set(work.accesses[0].memory, work.values[0]);
      return true;
    } catch (error) {
      this.#refuse(work.accesses[0].memory, error);
      return true;
    }
  }

  /** Makes an allocation before its turn in the queue, if it can succeed without waiting. */
  allocateEarly(stream: ScheduledStream, work: Work): boolean {
    try {
      return work.values[1] === Space.Device && this.#try(stream, work);
    } catch (error) {
      // The allocation will fail again in its turn, and is reported then.
      if (error instanceof DeviceLost) throw error;
      return false;
    }
  }

  share(shared: Shared): void {
    try {
      this.#backend.share(shared);
      this.#otherSizes.set(shared.block, shared.bytes);
      this.#owners.set(shared.block, 'host');
    } catch (error) {
      this.#refuse(shared.block, error);
    }
  }

  map(block: number, bytes: number, place: Exposed | string): void {
    if (typeof place === 'string') this.#refuse(block, `it needs another device's memory, and ${place}`);
    else this.#backend.map(block, bytes, place);
    this.#owners.set(block, 'peer');
  }

  /** Undefined for the device's own memory. */
  ownerOf(block: number): 'host' | 'peer' | undefined {
    return this.#owners.get(block);
  }

  #refuse(block: number, error: unknown): void {
    if (error instanceof DeviceLost) throw error;
    this.#failed.set(block, { cause: 'error', unbacked: block, message: messageOf(error) });
  }

  #fromPool(stream: ScheduledStream, work: Work, streams: readonly ScheduledStream[]): boolean {
    const range = work.accesses[0];
    let shortage = this.#shortages.get(stream);
    if (shortage === undefined || shortage.releases !== this.#releases) {
      if (this.#try(stream, work)) {
        this.#shortages.delete(stream);
        return true;
      }
      if (range.bytes > this.#limitBytes) return this.#fail(work);
      if (shortage === undefined) {
        shortage = { collection: ++this.#collectionsAsked, releases: 0, running: [] };
        this.#shortages.set(stream, shortage);
        this.#askToCollect();
      }
      shortage.releases = this.#releases;
      shortage.running = streams.map((other) => [other, other.submitted]);
    }
    if (this.#collectionsDone < shortage.collection) return false;
    if (shortage.running.some(([other, position]) => other.finished < position)) return false;
    if (streams.some((other) => other.releases.size > 0 && !this.#isStuck(other))) return false;
    this.#shortages.delete(stream);
    return this.#try(stream, work) || this.#fail(work);
  }

  collected(): void {
    this.#collectionsDone++;
  }

  /** The failure of any block that the work touches and that never got its memory. */
  failureOf(work: Work): Failure | undefined {
    if (this.#failed.size === 0) return undefined;
    return work.accesses.map(({ memory }) => this.#failed.get(memory)).find((failure) => failure !== undefined);
  }

  release(block: number): void {
    this.#owners.delete(block);
    if (this.#failed.delete(block)) return;
    this.#backend.release(block);
    const bytes = this.#sizes.get(block);
    if (bytes === undefined) {
      this.untidyBytes += this.#otherSizes.get(block) ?? 0;
      this.#otherSizes.delete(block);
      return;
    }
    this.usedBytes -= bytes;
    this.onChange?.(this.usedBytes);
    this.#sizes.delete(block);
    this.#releases++;
  }

  /** Whether the stream is blocked on an allocation, either its own or that of a stream that it waits for. */
  #isStuck(stream: ScheduledStream): boolean {
    return (
      stream.finished === stream.submitted &&
      (this.#shortages.has(stream) || (stream.awaits !== undefined && this.#isStuck(stream.awaits)))
    );
  }

  #try(stream: ScheduledStream, work: Work): boolean {
    const { memory, bytes } = work.accesses[0];
    if (this.#sizes.has(memory)) return true;
    if (this.usedBytes + bytes > this.#limitBytes || !this.#backend.allocate(stream.native, work)) return false;
    this.#sizes.set(memory, bytes);
    this.usedBytes += bytes;
    this.onChange?.(this.usedBytes);
    this.peakBytes = Math.max(this.peakBytes, this.usedBytes);
    return true;
  }

  #fail({ accesses, values }: Work): true {
    const block = accesses[0].memory;
    this.#failed.set(block, { cause: 'memory', unbacked: block, requestedBytes: values[0], usedBytes: this.usedBytes });
    return true;
  }
}
