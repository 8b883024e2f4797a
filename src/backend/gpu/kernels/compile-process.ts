// One child process that runs NVRTC or hiprtc. In the program's own process they would replace its signal handlers,
// hold up its exit, and take it down if they crashed.

import { fileURLToPath } from 'node:url';
import { Child, type Order, type Report } from './launcher.js';
import type { RtcTable } from './rtc.js';

/** A process's first message. The options are those of a usual job. */
export interface CompilerSetup {
  readonly table: RtcTable;
  readonly path: string;
  readonly options: readonly string[];
}

export interface CompileJob {
  readonly source: string;
  readonly ptx?: boolean;
  readonly options: readonly string[];
}

/** A process says `ready` once. For each job it says `begun`, and then one of the last two. */
export type CompileMessage =
  | { readonly type: 'ready' | 'begun' }
  | { readonly type: 'compiled'; readonly binary: Uint8Array }
  | { readonly type: 'failed'; readonly log: string };

const RTC_ENTRY = new URL('./compile-main.js', import.meta.url);
const LAUNCHER_ENTRY = new URL('./launcher-main.js', import.meta.url);

interface Listener {
  onMessage(message: CompileMessage): void;
  onEnd(how: string): void;
}

/** This thread's launcher, while it has a process. The system kills those if the launcher dies. */
let current: Launcher | undefined;

class Launcher {
  readonly child = new Child<Report>(fileURLToPath(LAUNCHER_ENTRY), (report) => this.#receive(report));
  readonly #listeners = new Map<number, Listener>();
  #count = 0;

  constructor() {
    void this.child.ended.then((how) => {
      if (current === this) current = undefined;
      for (const { onEnd } of this.#listeners.values()) onEnd(how);
    });
  }

  /** Returns the id for a new process. */
  add(listener: Listener): number {
    this.#listeners.set(++this.#count, listener);
    return this.#count;
  }

  #receive(report: Report): void {
    const { onMessage, onEnd } = this.#listeners.get(report.id) as Listener;
    if ('message' in report) return void onMessage(report.message as CompileMessage);
    this.#listeners.delete(report.id);
    if (this.#listeners.size > 0) return void onEnd(report.ended);
    // The last process counts as ended only once nothing is left of the launcher either.
    if (current === this) current = undefined;
    this.child.kill();
    void this.child.ended.then(() => onEnd(report.ended));
  }
}

/** A library that runs NVRTC itself has an `entry` of its own, and its own `Setup`. */
export class CompileProcess<Setup extends object = CompilerSetup> {
  /** Resolves once it has ended, with how that came about. */
  readonly ended: Promise<string>;
  readonly #launcher: Launcher;
  #id = 0;

  constructor(setup: Setup, onMessage: Listener['onMessage'], entry = RTC_ENTRY) {
    current ??= new Launcher();
    this.#launcher = current;
    this.ended = new Promise((onEnd) => {
      this.#id = this.#launcher.add({ onMessage, onEnd });
    });
    this.#order({ entry: fileURLToPath(entry), message: setup });
  }

  compile(job: CompileJob): void {
    this.#order({ message: job });
  }

  kill(): void {
    this.#order({});
  }

  #order(order: Omit<Order, 'id'>): void {
    this.#launcher.child.send({ id: this.#id, ...order });
  }
}
