// Host functions and stream callbacks, which run one at a time on a thread of the shim's.

import { Fifo } from '../../../base/containers/fifo.js';
import type { Origin } from '../host/stacks.js';
import type { Touch } from '../report/order-log.js';
import type { Runtime } from '../runtime.js';
import type { Mark, Stream } from './streams.js';
import type { HostWork } from './work.js';

interface Call {
  readonly work: HostWork;
  readonly touches: Touch[];
  begin(): void;
  end(): void;
}

export class HostFunctions {
  readonly #runtime: Runtime;
  readonly #queue = new Fifo<Call>();
  #running: Call | undefined;
  /** Starts a function on the shim's thread, while that is idle. */
  #start: ((work: HostWork) => void) | undefined;
  #closed = false;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  enqueue(stream: Stream, work: HostWork, origin: Origin): void {
    const { streams, log, scheduler } = this.#runtime;
    const inOrder = log.reserve();
    const touches: Touch[] = [];
    const settle = (): void => inOrder(() => log.touchNow(origin, stream.name, touches));
    const task = streams.add(stream, () => ({
      run: () => {
        if (this.#closed) {
          settle();
          return 'done';
        }
        this.#queue.push({ work, touches, begin, end });
        this.#dispatch();
        return 'away';
      },
      abandon: settle,
    }));
    const after: Mark = streams.mark(stream, origin);
    // The function may tell other threads that its stream has come this far, by means that cannot be seen.
    const begin = (): void => {
      log.op(origin, { op: 'sync', event: after.event });
      streams.forget(after);
      task.markWaited();
    };
    const end = (): void => {
      settle();
      scheduler.resume(task);
    };
  }

  /** Adds an access to the function that is running. */
  touch(touch: Touch): void {
    this.#running?.touches.push(touch);
  }

  /** The shim's thread has returned from its last function, if it had one. */
  idle(start: (work: HostWork) => void): void {
    this.#running?.end();
    this.#running = undefined;
    this.#start = start;
    this.#dispatch();
  }

  /** The program has ended, so the rest are skipped. */
  close(): void {
    this.#closed = true;
    for (let call = this.#running ?? this.#queue.shift(); call; call = this.#queue.shift()) call.end();
    this.#running = undefined;
  }

  #dispatch(): void {
    const start = this.#start;
    if (start === undefined || this.#queue.length === 0) return;
    this.#start = undefined;
    this.#running = this.#queue.shift() as Call;
    this.#running.begin();
    start(this.#running.work);
  }
}
