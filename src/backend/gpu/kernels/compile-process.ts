// One child process that runs NVRTC or hiprtc. In the program's own process they would replace its signal handlers,
// hold up its exit, and take it down if they crashed.

import { type ChildProcess, fork } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { printable } from '../../../base/errors.js';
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

/**
 * Variables that the child must not inherit: those that set the program's loaders and inspector, and those that would
 * make MPI treat it as a rank.
 */
const NOT_INHERITED = /^(NODE_|BUN_|VSCODE_INSPECTOR_|OMPI_|OPAL_|PMIX_|PMI_)/;
const KEPT_STDERR_CHARACTERS = 1000;

const RTC_ENTRY = new URL('./compile-main.js', import.meta.url);

/** A library that runs NVRTC itself has an `entry` of its own, and its own `Setup`. */
export class CompileProcess<Setup extends object = CompilerSetup> {
  /** Resolves once it has ended, with how that came about. */
  readonly ended: Promise<string>;
  readonly #child: ChildProcess;

  constructor(setup: Setup, onMessage: (message: CompileMessage) => void, entry = RTC_ENTRY) {
    const child = fork(fileURLToPath(entry), {
      execArgv: [],
      env: Object.fromEntries(Object.entries(process.env).filter(([name]) => !NOT_INHERITED.test(name))),
      // In a session of its own, it gets none of the terminal's signals.
      detached: true,
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
      serialization: 'advanced',
    });
    this.#child = child;
    let stderr = '';
    child.stderr?.setEncoding('utf8').on('data', (text) => {
      stderr = (stderr + text).slice(-KEPT_STDERR_CHARACTERS);
    });
    child.on('message', onMessage);
    this.ended = new Promise((resolve) => {
      child.on('error', (error) => resolve(error.message));
      child.on('close', (status, signal) => {
        const said = stderr.trim().split('\n').map(printable).join('\n');
        resolve(`${signal ?? `status ${status}`}${said && `, after it wrote:\n${said}`}`);
      });
    });
    this.#send(setup);
  }

  compile(job: CompileJob): void {
    this.#send(job);
  }

  kill(): void {
    this.#child.kill('SIGKILL');
  }

  /** A send fails only if the process has ended, which `ended` tells. */
  #send(message: Setup | CompileJob): void {
    if (this.#child.connected) this.#child.send(message, () => {});
  }
}
