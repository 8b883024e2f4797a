// JavaScript in stream order: a marker tells the host that its turn has come, and a hold keeps what follows waiting.

import { describe, messageOf } from '../../base/errors.js';
import { Kind, Mode } from '../../command/command.js';
import type { Failure } from '../../command/protocol.js';
import type { Context } from '../context.js';
import type { Graph } from '../graph/graph.js';
import { recording, type Step } from '../graph/recording.js';
import { Command, NONE, type StreamState, Use } from '../order/stream-state.js';
import { checkFlat, type DeviceArray } from './array.js';

/** What a callback depends on and what depends on it, as a kernel's arguments would say. */
export interface HostAccesses {
  reads?: readonly DeviceArray[];
  writes?: readonly DeviceArray[];
}

/** Runs `fn` for a stream that `hold` has parked, and then lets it go on. If `fn` fails, what it was to write is marked. */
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
  // The marker stands before the hold, so it has to wait for all that the hold would.
  timeline.order(stream, accesses);
  // Its empty accesses find any block that never got its memory.
  const turn = new Promise<readonly Error[] | undefined>((resolve) => {
    const marker = new Command(
      Kind.Marker,
      stream,
      undefined,
      [...reads, ...accesses.map(({ memory }) => new Use(memory, 0, 0, Mode.None))],
      NONE,
    );
    timeline.await(marker, resolve, (error) => resolve([error]));
  });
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

/** A recorded callback runs at each replay, so its promise has nothing to wait for or to give. */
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

/** Answers one launch's calls of the host. Nothing awaits these, so one that throws is a fault. */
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
  // Reports are still being read when this is called, and the callback must not disturb that.
  timeline.hosts.set(command.number, (node) => queueMicrotask(() => void serve(node)));
  timeline.onRetire(command, () => {
    timeline.holds--;
    timeline.hosts.delete(command.number);
  });
}
