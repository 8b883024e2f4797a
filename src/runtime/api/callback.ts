// Runs JavaScript in stream order. A marker tells the host that the stream has reached the callback, and a hold keeps
// later commands waiting.

import { describe, messageOf } from '../../base/errors.js';
import { Kind, Mode } from '../../command/command.js';
import type { Failure } from '../../command/protocol.js';
import type { Context } from '../context.js';
import type { Graph } from '../graph/graph.js';
import { recording, type Step } from '../graph/recording.js';
import { Command, NONE, type StreamState, Use } from '../order/stream-state.js';
import { checkFlat, type DeviceArray } from './array.js';

/** The arrays that a callback reads and writes. They order it just as a kernel's arguments order a launch. */
export interface HostAccesses {
  reads?: readonly DeviceArray[];
  writes?: readonly DeviceArray[];
}

/**
 * Runs `fn` while `hold` parks its stream, and then resumes the stream. If `fn` fails, the arrays that it was to write
 * are marked as faulted.
 */
export async function whileHeld<T>(
  context: Context,
  hold: Command,
  what: string,
  fn: () => T | PromiseLike<T>,
): Promise<T> {
  try {
    return await context.timeline.hostCalls.run(hold, what, fn);
  } catch (error) {
    if (hold.accesses.some(({ mode }) => mode & Mode.Write)) {
      context.faults.note(hold.number, { cause: 'host', message: messageOf(error) });
    }
    throw error;
  } finally {
    context.timeline.resume(hold);
  }
}

/** If what it reads depends on a fault, `fn` is not run and the promise rejects with that. */
export function inStreamOrder<T>(
  context: Context,
  stream: StreamState,
  accesses: readonly Use[],
  what: string,
  fn: () => T | PromiseLike<T>,
): Promise<T> {
  const { timeline, faults } = context;
  context.admit(stream);
  timeline.join(stream);
  const hold = new Command(Kind.Hold, stream, undefined, accesses, NONE);
  const reads = accesses
    .filter(({ mode }) => mode & Mode.Read)
    .map(({ memory, offset, bytes }) => new Use(memory, offset, bytes, Mode.Read));
  // The marker comes before the hold, so it must wait for everything that the hold would wait for.
  timeline.order(stream, accesses);
  // The marker's empty accesses make it fail if any of the blocks never got its memory.
  const empty = accesses.map(({ memory }) => new Use(memory, 0, 0, Mode.None));
  const marker = new Command(Kind.Marker, stream, undefined, [...reads, ...empty], NONE);
  const turn = new Promise<readonly Error[] | undefined>((resolve) =>
    timeline.await(marker, resolve, (error) => resolve([error])),
  );
  timeline.holds++;
  // The promise settles only when the hold has retired, so that awaiting it orders what follows, on manual streams too.
  const passed = new Promise((resolve) => timeline.await(hold, resolve));
  return timeline.hostCalls
    .watch(turn, [hold])
    .then((errors) => {
      if (errors === undefined) return whileHeld(context, hold, what, fn);
      faults.see(errors);
      timeline.resume(hold);
      throw errors[0];
    })
    .finally(() => (timeline.watchdog?.isStuck(hold) ? undefined : passed));
}

export function hostCallback<T>(
  context: Context,
  stream: StreamState,
  fn: () => T | PromiseLike<T>,
  { reads = [], writes = [] }: HostAccesses = {},
): Promise<T> {
  if (typeof fn !== 'function') throw new TypeError(`callback takes a function, not ${describe(fn)}.`);
  const use = (mode: Mode) => (array: DeviceArray) => {
    checkFlat(array, "A callback's array");
    return array.use(context, mode, "A callback's array");
  };
  const accesses = [...reads.map(use(Mode.Read)), ...writes.map(use(Mode.Write))];
  return recording.current
    ? recordCallback(context, accesses, () => fn())
    : inStreamOrder(context, stream, accesses, 'A callback', fn);
}

/** A recorded callback runs at each replay, so the promise returned here resolves at once, with no value. */
export function recordCallback<T>(context: Context, accesses: readonly Use[], callback: Step['callback']): Promise<T> {
  recording.current?.record(context, {
    kind: Kind.Hold,
    subject: undefined,
    accesses,
    values: NONE,
    scalars: NONE,
    callback,
  });
  return Promise.resolve(undefined as T);
}

/** Runs the host callbacks of one launch of a graph. Nothing awaits them, so an error in one becomes a fault. */
export function serveCallbacks({ timeline, faults }: Context, graph: Graph, command: Command): void {
  const serve = async (node: number): Promise<void> => {
    const step = graph.allSteps[node];
    let failure: Failure | undefined;
    try {
      if (faults.isFaulted(command))
        failure = { cause: 'host', node, message: 'it was skipped, after a fault in its graph' };
      else
        await timeline.hostCalls.run(command, 'A callback', () =>
          step.callback?.(graph.bind(step, command.accesses).accesses),
        );
    } catch (error) {
      failure = { cause: 'error', node, message: messageOf(error) };
    }
    if (failure) faults.note(command.number, failure);
    timeline.resume(command, failure !== undefined);
  };
  timeline.holds++;
  // This is called while reports are being read, so the callback is deferred to a microtask.
  timeline.hosts.set(command.number, (node) => queueMicrotask(() => void serve(node)));
  timeline.onRetire(command, () => {
    timeline.holds--;
    timeline.hosts.delete(command.number);
  });
}
