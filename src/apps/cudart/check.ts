// Runs a command with the shim in place of the CUDA runtime, and checks every process of it that uses CUDA.

import { once } from 'node:events';
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import type { Collection } from '../../check/report/collection.js';
import type { Site } from '../../check/report/finding.js';
import { InputError } from '../../io/errors.js';
import { Connection, type Request } from './host/connection.js';
import { type Command, type Ending, runTree, SIGNALS } from './host/process-tree.js';
import { Findings } from './report/findings.js';
import type { Settings } from './runtime.js';
import { Session } from './session.js';
import { LIBRARIES, shimFolder } from './shim/build.js';
import { Message, SOCKET_VARIABLE } from './shim/protocol.js';

export interface CudaOutcome extends Ending {
  readonly collection: Collection;
  /** How many processes called CUDA. */
  readonly processes: number;
  /** What stopped a process, since Freshet cannot do it. */
  readonly unsupported: readonly string[];
  readonly notes: readonly string[];
}

/** How long a killed process's socket may stay open, as when it has handed it to another. */
const CLOSE_MS = 1000;

class Server {
  readonly findings = new Findings();
  /** Aborted with an error of Freshet's own. */
  readonly failure = new AbortController();
  processes = 0;
  readonly #settings: Settings;
  readonly #sessions = new Map<number, Session>();
  readonly #sockets = new Set<Socket>();
  readonly #finishing = new Map<Session, Promise<void>>();
  readonly #fail = (error: unknown): void => this.failure.abort(error);

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  accept(socket: Socket): void {
    let session: Session | undefined;
    let isLifeline = false;
    const receive = (request: Request): void => {
      if (request.message === Message.Process) {
        session = this.#open(connection, request);
        isLifeline = true;
      }
      session ??= this.#sessions.get(request.args('p')[0]);
      if (session) session.receive(connection, request);
      else connection.close();
    };
    const connection: Connection = new Connection(socket, receive, () => {
      this.#sockets.delete(socket);
      session?.leave(connection);
      if (!session || !isLifeline) return;
      if (this.#sessions.get(session.pid) === session) this.#sessions.delete(session.pid);
      const ended = session;
      this.#finishing.set(
        ended,
        ended
          .finish()
          .catch(this.#fail)
          .finally(() => this.#finishing.delete(ended)),
      );
    });
    this.#sockets.add(socket);
  }

  /** Call this once the processes have been killed. Returns the signal, if one cut their remaining work short. */
  async finish(): Promise<NodeJS.Signals | undefined> {
    let interruption: NodeJS.Signals | undefined;
    const interrupt = (signal: NodeJS.Signals): void => {
      interruption ??= signal;
      for (const session of this.#finishing.keys()) session.abandon();
    };
    for (const signal of SIGNALS) process.on(signal, interrupt);
    const timer = setTimeout(() => {
      for (const socket of this.#sockets) socket.destroy();
    }, CLOSE_MS);
    await Promise.all([...this.#sockets].map((socket) => new Promise((closed) => socket.on('close', closed))));
    clearTimeout(timer);
    await Promise.all(this.#finishing.values());
    for (const signal of SIGNALS) process.off(signal, interrupt);
    return interruption;
  }

  #open(lifeline: Connection, hello: Request): Session | undefined {
    try {
      const session = new Session(lifeline, hello, this.#settings, this.findings, this.#fail);
      this.#sessions.set(session.pid, session);
      this.processes++;
      return session;
    } catch (error) {
      const { code, path } = error as NodeJS.ErrnoException;
      if (code === 'EACCES' || code === 'EPERM') {
        const message = `Freshet may not open ${path}. Run the program as the same user, where it can be debugged.`;
        this.findings.unsupported.push([message, undefined]);
      } else if (code !== 'ENOENT' && code !== 'ESRCH') this.#fail(error);
      return undefined;
    }
  }
}

function environment(libraries: string, socket: string): NodeJS.ProcessEnv {
  const { LD_PRELOAD, LD_LIBRARY_PATH, ASAN_OPTIONS } = process.env;
  const list = (...items: (string | undefined)[]): string => items.filter(Boolean).join(':');
  return {
    ...process.env,
    [SOCKET_VARIABLE]: socket,
    LD_PRELOAD: list(...LIBRARIES.map((name) => join(libraries, name)), LD_PRELOAD),
    LD_LIBRARY_PATH: list(libraries, LD_LIBRARY_PATH),
    // AddressSanitizer otherwise refuses to start behind a preloaded library.
    ASAN_OPTIONS: list('verify_asan_link_order=0', ASAN_OPTIONS),
  };
}

function withPlaces(messages: readonly [string, Site | undefined][]): string[] {
  const texts = messages.map(([message, site]) => {
    const kernel = site?.kernelAt ? `${site.name} at ${site.kernelAt}, launched ` : '';
    return site?.at ? `${message.replace(/\.$/, '')} (${kernel}at ${site.at}).` : message.replace(/\.?$/, '.');
  });
  return [...new Set(texts)];
}

export async function checkCudaProgram(command: Command, settings: Settings): Promise<CudaOutcome> {
  if (process.platform !== 'linux') throw new InputError('CUDA programs can be checked only on Linux.');
  // A socket's path is short, and the loader's lists cannot hold spaces or colons.
  const folder = mkdtempSync(join(/^[^\s:;]{1,64}$/.test(tmpdir()) ? tmpdir() : '/tmp', 'freshet-check-'));
  const server = new Server(settings);
  const listener = createServer((socket) => server.accept(socket));
  try {
    const [libraries, socket] = [join(folder, 'lib'), join(folder, 'socket')];
    symlinkSync(resolve(await shimFolder(folder)), libraries);
    await once(listener.listen(socket), 'listening');
    const mark = `${SOCKET_VARIABLE}=${socket}`;
    const ending = await runTree(command, environment(libraries, socket), mark, folder, server.failure.signal);
    const later = await server.finish();
    server.failure.signal.throwIfAborted();
    const { findings, processes } = server;
    const collection = await findings.collect();
    const [unsupported, notes] = [findings.unsupported, findings.notes].map(withPlaces);
    return { ...ending, interruption: ending.interruption ?? later, collection, processes, unsupported, notes };
  } finally {
    listener.close();
    rmSync(folder, { recursive: true, force: true });
  }
}
