// A stream of the CPU device: the tasks that it has yet to run.

import { Fifo } from '../../base/containers/fifo.js';
import type { Packet } from '../../command/command.js';

export type Task =
  | { readonly position: number; readonly packet: Packet; readonly body: Generator<void> }
  | { readonly position: number; readonly probe: () => void }
  | { readonly position: number; readonly source: CpuStream; readonly until: number };

export class CpuStream {
  readonly tasks = new Fifo<Task>();
  readonly high: boolean;
  signalled = 0;

  constructor(high: boolean) {
    this.high = high;
  }

  /** The stream that its next task waits for, if there is one. */
  get blocker(): CpuStream | undefined {
    const task = this.tasks.at(0);
    return task && 'source' in task && !task.source.hasRun(task.until) ? task.source : undefined;
  }

  /** Commands that need no task are over as soon as those before them are. */
  hasRun(position: number): boolean {
    return (this.tasks.at(0)?.position ?? Number.POSITIVE_INFINITY) > position;
  }
}
