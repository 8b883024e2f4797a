// Gives work that is enqueued a piece at a time the place in the order of commands that its call had.
//
// A hold declares all that the work will touch, so later commands wait for the whole of it. The pieces use aliases: the
// same memory under histories of their own, which start where the hold does.

import { messageOf } from '../../base/errors.js';
import { Kind, Mode, NO_HANDLE, overlap } from '../../command/command.js';
import { type DeviceArray, Storage, unscoped } from '../api/array.js';
import { DeviceBuffer } from '../api/buffer.js';
import type { Context } from '../context.js';
import { clearMarks, setMarks } from '../faults/marks.js';
import { Allocation, Block } from '../memory/memory.js';
import { lastUsers } from './ordering.js';
import { Command, NONE, type StreamState, Use } from './stream-state.js';

export interface LeaseOptions {
  /** The hold comes after all that this stream now holds. */
  readonly after?: StreamState;
  /** The hold is on that stream itself. Otherwise it has its own, and holds up only the commands that conflict with it. */
  readonly inline?: boolean;
}

export class Lease {
  readonly hold: Command;
  /** Resolves once the earlier commands have finished: with an error, if they never will. */
  readonly ready: Promise<Error | undefined>;
  readonly #context: Context;
  readonly #uses: readonly Use[];
  /** By the allocation that each stands for. */
  readonly #aliases = new Map<Allocation, Storage>();
  readonly #passed: Promise<void>;
  #failed = false;

  /** The caller must have been admitted, and must then call `run`. */
  constructor(context: Context, uses: readonly Use[], { after, inline = false }: LeaseOptions = {}) {
    const { timeline } = context;
    this.#context = context;
    this.#uses = uses;
    // Not a spare, since a stream that stays open costs each later command an event.
    const stream = after && inline ? after : timeline.openStream({ high: false, handle: NO_HANDLE }, false);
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

  /** The same elements, for the work to use. It ends with the lease. */
  alias(array: DeviceArray): DeviceBuffer {
    const storage = this.#aliases.get(array.storage.allocation) as Storage;
    return unscoped(() => new DeviceBuffer(array.stream, storage, array.dtype, array.offset, array.extent));
  }

  /** Calls `work` at once, and then lets later commands go on. If it fails, all that the lease was to write is marked. */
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
    // No handle's `free` may give it to the allocator, which does not know it.
    storage.handles++;
    return storage;
  }

  /** A marker that every use of an alias follows. As it retires, the aliases take on their originals' faults. */
  #begin(stream: StreamState): Promise<Error | undefined> {
    const { timeline } = this.#context;
    // The empty accesses find any block that never got its memory.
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
    // Only after a deadlock can a piece be behind the hold.
    const users = aliases.flatMap(({ block }) => lastUsers(block)).filter((user) => !user.isBehind(this.hold));
    for (const alias of aliases) {
      alias.live = false;
      if (alias.block.tracked) timeline.tracer?.freed(alias);
    }
    timeline.afterCommands(users, () => timeline.resume(this.hold));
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
