// Orders work that is enqueued a piece at a time as if it had all been enqueued at its call. A hold declares everything
// that the work will touch, so later commands wait for the whole of it. The pieces use aliases, which are the same
// memory with separate access histories that start at the hold.

import { messageOf } from '../../base/errors.js';
import { Kind, Mode, overlap } from '../../command/command.js';
import { type DeviceArray, Storage, unscoped } from '../api/array.js';
import { DeviceBuffer } from '../api/buffer.js';
import type { Context } from '../context.js';
import { clearMarks, setMarks } from '../faults/marks.js';
import { Allocation, Block } from '../memory/memory.js';
import { lastUsers } from './ordering.js';
import { Command, NONE, type StreamState, Use } from './stream-state.js';

export interface LeaseOptions {
  /** The hold comes after all the commands enqueued on this stream so far. */
  readonly after?: StreamState;
  /**
   * Whether the hold goes on the `after` stream itself. Otherwise it gets a stream of its own, and blocks only the
   * commands that conflict with it.
   */
  readonly inline?: boolean;
}

export class Lease {
  readonly hold: Command;
  /** Resolves once the earlier commands have finished: with an error, if they never will. */
  readonly ready: Promise<Error | undefined>;
  readonly #context: Context;
  readonly #uses: readonly Use[];
  /** The alias of each leased allocation. */
  readonly #aliases = new Map<Allocation, Storage>();
  readonly #passed: Promise<void>;
  #failed = false;

  /** The caller must first check that the device accepts commands (`Context.admit`), and must then call `run`. */
  constructor(context: Context, uses: readonly Use[], { after, inline = false }: LeaseOptions = {}) {
    const { timeline } = context;
    this.#context = context;
    this.#uses = uses;
    // Do not use a spare stream here: spares stay open, and a second open stream costs every later command an event.
    const stream = after && inline ? after : timeline.openStream();
    if (after && !inline) {
      const place = new Command(Kind.Marker, after, undefined, NONE, NONE);
      timeline.enqueue(place);
      timeline.waitFor(stream, place);
    }
    timeline.order(stream, uses);
    for (const { memory } of uses)
      if (!this.#aliases.has(memory)) this.#aliases.set(memory, this.#aliasOf(memory, stream));
    this.ready = this.#begin(stream);
    this.hold = new Command(Kind.Hold, stream, undefined, uses, NONE);
    timeline.holds++;
    this.#passed = new Promise((resolve) =>
      timeline.await(this.hold, () => {
        if (!this.#failed) this.#returnMarks();
        resolve();
      }),
    );
    if (stream !== after) timeline.closeStream(stream);
  }

  /** Returns a buffer over the same elements, for the work to use. It is valid until the lease ends. */
  alias(array: DeviceArray): DeviceBuffer {
    const storage = this.#aliases.get(array.storage.allocation) as Storage;
    return unscoped(() => new DeviceBuffer(array.stream, storage, array.dtype, array.offset, array.extent));
  }

  /**
   * Calls `work` at once, and releases later commands when it settles. If it fails, everything that the lease was to
   * write is marked as faulted.
   */
  async run<T>(what: string, work: () => Promise<T>): Promise<T> {
    const { timeline, faults } = this.#context;
    let result: T;
    try {
      result = await timeline.hostCalls.run(this.hold, what, work);
    } catch (error) {
      this.#failed = true;
      if (this.#uses.some(({ mode }) => mode & Mode.Write))
        faults.note(this.hold.number, { cause: 'host', message: messageOf(error) });
      throw error;
    } finally {
      this.#end();
    }
    await this.#passed;
    return result;
  }

  #aliasOf({ block, bytes }: Allocation, stream: StreamState): Storage {
    const allocation = new Allocation(new Block(block.id, block.bytes, block.tracked, block.space), bytes, stream);
    if (block.tracked) this.#context.timeline.tracer?.allocated(allocation);
    const storage = new Storage(this.#context, allocation);
    // An extra count keeps a handle's `free` from passing the alias to the allocator, which does not know it.
    storage.handles++;
    return storage;
  }

  /**
   * Enqueues a marker that every use of an alias follows. When it retires, the aliases inherit their originals' faults.
   */
  #begin(stream: StreamState): Promise<Error | undefined> {
    const { timeline } = this.#context;
    // The empty accesses make the marker fail if any of the blocks never got its memory.
    const accesses = [...this.#aliases].flatMap(([original, { allocation }]) => {
      allocation.block.setup = new Use(allocation, 0, allocation.bytes, Mode.Write);
      return [new Use(original, 0, 0, Mode.None), allocation.block.setup];
    });
    const marker = new Command(Kind.Marker, stream, undefined, accesses, NONE);
    const reached = new Promise<Error | undefined>((resolve) => {
      const inherit = (): void => {
        for (const [original, { allocation }] of this.#aliases) {
          allocation.marks = original.marks ?? allocation.marks;
          allocation.block.fault = original.block.fault;
        }
        resolve(this.#context.link.lost);
      };
      timeline.await(marker, inherit, resolve);
    });
    return timeline.hostCalls.watch(reached, [marker]);
  }

  #end(): void {
    const { timeline } = this.#context;
    const aliases = [...this.#aliases.values()].map(({ allocation }) => allocation);
    const pieces = aliases.flatMap(({ block }) => lastUsers(block));
    // A piece can be behind the hold only after a deadlock. The hold cannot wait for it, so a marker does, for later commands.
    const late = pieces.filter((piece) => piece.isBehind(this.hold));
    if (late.length > 0) {
      const [stream, uses] = [timeline.openStream(), this.#uses.filter(({ memory }) => memory.live)];
      for (const piece of late) timeline.waitFor(stream, piece);
      timeline.enqueue(new Command(Kind.Marker, stream, undefined, uses, NONE));
      timeline.closeStream(stream);
    }
    for (const alias of aliases) {
      alias.live = false;
      if (alias.block.tracked) timeline.tracer?.freed(alias);
    }
    timeline.afterCommands(
      pieces.filter((piece) => !late.includes(piece)),
      () => timeline.resume(this.hold),
    );
  }

  #returnMarks(): void {
    for (const use of this.#uses) {
      if (!(use.mode & Mode.Write)) continue;
      const { marks = [] } = (this.#aliases.get(use.memory) as Storage).allocation;
      clearMarks(use);
      for (const mark of marks.filter((one) => overlap(one, use))) {
        const offset = Math.max(mark.offset, use.offset);
        const end = Math.min(mark.offset + mark.bytes, use.offset + use.bytes);
        setMarks({ memory: use.memory, offset, bytes: end - offset }, mark.faults);
      }
    }
  }
}
