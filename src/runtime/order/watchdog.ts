// Reports a command that has run past the device's deadline, and fails the waits that are stuck behind it.

import type { DeviceFault } from '../../base/errors.js';
import { Kind } from '../../command/command.js';
import type { Faults } from '../faults/faults.js';
import type { Link } from '../link.js';
import type { Command, StreamState } from './stream-state.js';

const CHECKS_PER_DEADLINE = 8;
const TIMED: readonly Kind[] = [Kind.Launch, Kind.Graph, Kind.Library];

export class Watchdog {
  readonly #deadlineMs: number;
  readonly #link: Link;
  readonly #faults: Faults;
  readonly #streams: () => Iterable<StreamState>;
  /** How long each command has been seen to run. */
  readonly #ranMs = new WeakMap<Command, number>();
  /** Running commands take turns on one processor, so each is charged its share. */
  readonly #sharing: boolean;
  #checkedAt = 0;
  readonly #listeners = new Set<(fault: DeviceFault) => void>();
  #overdue: { readonly command: Command; readonly fault: DeviceFault } | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(deadlineMs: number, link: Link, faults: Faults, streams: () => Iterable<StreamState>, sharing: boolean) {
    this.#sharing = sharing;
    this.#deadlineMs = deadlineMs;
    this.#link = link;
    this.#faults = faults;
    this.#streams = streams;
  }

  /** Called when the device has been given work. */
  arm(): void {
    this.#timer ??= setTimeout(() => this.#check(), Math.max(1, this.#deadlineMs / CHECKS_PER_DEADLINE)).unref();
  }

  /** Resolves once a command is overdue. */
  timedOut(): Promise<DeviceFault> {
    const overdue = this.#current();
    return overdue ? Promise.resolve(overdue.fault) : new Promise((resolve) => this.#listeners.add(resolve));
  }

  /** Calls a command's `onStuck` if it is stuck behind an overdue command. */
  warn(command: Command): void {
    if (command.onStuck === undefined || this.#overdue === undefined || !this.isStuck(command)) return;
    command.onStuck(this.#overdue.fault);
    command.onStuck = undefined;
  }

  isStuck(command: Command): boolean {
    const overdue = this.#current()?.command;
    return overdue !== undefined && command.isBehind(overdue);
  }

  #current(): { readonly command: Command; readonly fault: DeviceFault } | undefined {
    return this.#overdue?.command.finished ? undefined : this.#overdue;
  }

  #check(): void {
    this.#timer = undefined;
    this.#link.poll();
    const now = performance.now();
    const elapsedMs = now - this.#checkedAt;
    this.#checkedAt = now;
    const running: Command[] = [];
    for (const { unfinished, started } of this.#streams()) {
      const command = unfinished.at(0);
      if (command === undefined) continue;
      if (command.position > started) this.#ranMs.delete(command);
      else this.arm();
      if (command.position <= started && TIMED.includes(command.kind)) running.push(command);
    }
    // While one is overdue, others may only be waiting for the processor, so their time does not count.
    const chargeMs = this.#current() ? 0 : elapsedMs / (this.#sharing ? running.length : 1);
    for (const command of running) this.#ranMs.set(command, (this.#ranMs.get(command) ?? -chargeMs) + chargeMs);
    const overdue = running.filter((command) => (this.#ranMs.get(command) as number) >= this.#deadlineMs);
    if (overdue.length > 0 && !this.#current())
      this.#reportTimeout(overdue.reduce((a, b) => (a.number < b.number ? a : b)));
  }

  #reportTimeout(command: Command): void {
    const fault = this.#faults.raiseNow(command, {
      cause: 'error',
      message: `it is still running after its deadline of ${this.#deadlineMs} ms`,
    });
    this.#overdue = { command, fault };
    for (const { unfinished } of this.#streams()) {
      for (let i = 0; i < unfinished.length; i++) this.warn(unfinished.at(i) as Command);
    }
    for (const listener of this.#listeners) listener(fault);
    this.#listeners.clear();
  }
}
