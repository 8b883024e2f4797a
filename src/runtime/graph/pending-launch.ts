// The launch of a graph that is still being built. It takes its place on its stream at the call, with accesses that
// cover the graph's, so later commands are ordered as if it were complete.

import { messageOf } from '../../base/errors.js';
import { Kind } from '../../command/command.js';
import type { Context } from '../context.js';
import { Command, NONE, type StreamState, type Use } from '../order/stream-state.js';

export class PendingLaunch {
  /** Becomes the allocation of the graph's arena, whose size is not yet known, or else a marker. */
  readonly setup: Command;
  readonly command: Command;
  readonly #context: Context;

  /** The caller must first check that the stream accepts commands (`Context.admit`). */
  constructor(context: Context, stream: StreamState, accesses: readonly Use[], callsHost: boolean) {
    const { timeline } = context;
    if (callsHost) timeline.join(stream);
    this.#context = context;
    this.setup = new Command(Kind.Pending, stream, undefined, NONE, NONE);
    this.command = new Command(Kind.Pending, stream, undefined, accesses, NONE);
    timeline.enqueue(this.setup);
    timeline.enqueue(this.command);
    if (!callsHost) return;
    timeline.holds++;
    timeline.onRetire(this.setup, () => timeline.holds--);
  }

  /** Ends it with no work. With an error, it is a fault that marks all that it might have written. */
  abandon(error?: unknown): void {
    const { timeline, faults } = this.#context;
    const { setup, command } = this;
    if (error !== undefined) faults.note(command.number, { cause: 'compile', message: messageOf(error) });
    for (const one of [setup, command])
      if (one.kind === Kind.Pending) timeline.complete(one, Kind.Marker, undefined, error ? one.accesses : NONE, NONE);
  }
}
