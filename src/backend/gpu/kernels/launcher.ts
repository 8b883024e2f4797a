// The launcher is a small process that starts the compiler processes, and relays their messages. A fork stalls every thread of the
// parent, for longer the more memory that has, so the program forks once for all the compilers that run together.

import { type ChildProcess, fork, type Serializable } from 'node:child_process';
import { messageOf, printable } from '../../../base/errors.js';

/** A process is started by the first order with its `id`. One with no `message` kills it. */
export interface Order {
  readonly id: number;
  readonly entry?: string;
  readonly message?: object;
}

export type Report = { readonly id: number } & ({ readonly message: unknown } | { readonly ended: string });

/**
 * Variables that a child must not inherit: those that set the program's loaders and inspector, and those that would
 * make MPI treat it as a rank.
 */
const NOT_INHERITED = /^(NODE_|BUN_|VSCODE_INSPECTOR_|OMPI_|OPAL_|PMIX_|PMI_)/;
const KEPT_STDERR_CHARACTERS = 1000;

export class Child<Received> {
  /** Resolves once it has ended, with how that came about. */
  readonly ended: Promise<string>;
  readonly #process: ChildProcess;

  constructor(entry: string, onMessage: (message: Received) => void) {
    const child = fork(entry, {
      execArgv: [],
      env: Object.fromEntries(Object.entries(process.env).filter(([name]) => !NOT_INHERITED.test(name))),
      // In a session of its own, it gets none of the terminal's signals.
      detached: true,
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
      serialization: 'advanced',
    });
    this.#process = child;
    let stderr = '';
    child.stderr?.setEncoding('utf8').on('data', (text) => {
      stderr = (stderr + text).slice(-KEPT_STDERR_CHARACTERS);
    });
    child.on('message', (message) => onMessage(message as Received));
    this.ended = new Promise((resolve) => {
      child.on('error', (error) => resolve(error.message));
      child.on('close', (status, signal) => {
        const said = stderr.trim().split('\n').map(printable).join('\n');
        resolve(`${signal ?? `status ${status}`}${said && `, after it wrote:\n${said}`}`);
      });
    });
  }

  /** A send fails only if the process has ended, which `ended` tells. */
  send(message: Serializable): void {
    if (this.#process.connected) this.#process.send(message, () => {});
  }

  kill(): void {
    this.#process.kill('SIGKILL');
  }
}

/** Returns what the launcher does with each order. */
export function relay(report: (report: Report) => void): (order: Order) => void {
  const children = new Map<number, Child<unknown>>();
  const start = (id: number, entry: string): void => {
    try {
      const child = new Child(entry, (message) => report({ id, message }));
      children.set(id, child);
      void child.ended.then((ended) => children.delete(id) && report({ id, ended }));
    } catch (error) {
      report({ id, ended: messageOf(error) });
    }
  };
  return ({ id, entry, message }) => {
    if (entry) start(id, entry);
    if (message) children.get(id)?.send(message);
    else children.get(id)?.kill();
  };
}
