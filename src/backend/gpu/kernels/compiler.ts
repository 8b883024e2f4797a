// Gets the binary for a source: from the disk cache, or from a pool of compiler processes.

import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import { DeviceUnavailable, messageOf } from '../../../base/errors.js';
import { CacheEntry, isCacheEmpty } from '../../kernel-cache.js';
import type { Found } from '../../libraries.js';
import { type Driver, formatVersion, installAdvice } from '../driver/driver.js';
import type { Card, CodeOptions, Target } from '../vendor.js';
import { type CompileJob, type CompileMessage, CompileProcess } from './compile-process.js';
import { Rtc, type RtcTable } from './rtc.js';

const MOST_PROCESSES = Math.max(1, Math.min(12, availableParallelism() - 2));
/** Each process holds some hundreds of megabytes, so all but one end after they have had nothing to do for this long. */
const IDLE_MS = 10_000;
/** After this many processes in a row have failed to start, the pool stops growing. If it is empty, its jobs fail. */
const MOST_FAILED_STARTS = 3;

interface Request {
  readonly job: CompileJob;
  resolve(binary: Uint8Array): void;
  reject(error: Error): void;
}

interface Member {
  readonly child: CompileProcess;
  state: 'starting' | 'idle' | 'asked' | 'compiling';
  request?: Request;
}

/**
 * Finds a copy of the compiler that emits the card's machine code, or failing that, one whose PTX the driver can
 * compile.
 */
export function findCompiler({ vendor, version }: Pick<Driver, 'vendor' | 'version'>, card: Card): Found<Rtc> {
  try {
    return Rtc.find(vendor.rtc, version, (rtc) => {
      if (card.targetFor(rtc, version).ptx) throw new Error('it has no machine code for this card');
    });
  } catch {
    return Rtc.find(vendor.rtc, version, (rtc) => card.targetFor(rtc, version));
  }
}

export class Compiler {
  compiles = 0;
  readonly target: Target;
  readonly path: string;
  /** See `Rtc`. */
  readonly release: number;
  readonly #table: RtcTable;
  readonly #version: string;
  readonly #members = new Set<Member>();
  readonly #waiting: Request[] = [];
  #failedStarts = 0;
  #growing = false;
  #idleTimer: NodeJS.Timeout | undefined;
  #stopped = false;

  /** The library is loaded here only for its version and its architectures. */
  constructor(driver: Pick<Driver, 'vendor' | 'version'>, card: Card) {
    const { vendor, version } = driver;
    try {
      const { api, path } = findCompiler(driver, card);
      this.target = card.targetFor(api, version);
      this.release = api.release;
      this.path = path.includes('/') ? resolve(path) : path;
      this.#version = api.version ?? formatVersion(version);
    } catch (error) {
      throw new DeviceUnavailable(`${messageOf(error)}. ${installAdvice(vendor, version)}`);
    }
    this.#table = vendor.rtc;
    // The first kernel will have to be compiled, so a process starts while the device's context is made.
    if (isCacheEmpty()) this.#start();
  }

  binary(source: string, code: CodeOptions): Uint8Array | Promise<Uint8Array> {
    const options = this.target.options(code);
    const entry = new CacheEntry([source, ...options, this.#version]);
    return (
      entry.read() ??
      this.#compile({ source, options, ptx: this.target.ptx }).then(async (binary) => {
        await entry.write(binary);
        return binary;
      })
    );
  }

  /** Fails the unfinished compiles and all later ones. Resolves when the processes have ended. */
  async stop(): Promise<void> {
    this.#stopped = true;
    const members = [...this.#members];
    for (const request of [...this.#waiting.splice(0), ...members.map((member) => member.request)])
      request?.reject(new Error('the device has stopped compiling'));
    for (const { child } of members) child.kill();
    await Promise.all(members.map(({ child }) => child.ended));
  }

  #compile(job: CompileJob): Promise<Uint8Array> {
    this.compiles++;
    if (this.#stopped) return Promise.reject(new Error('the device has stopped compiling'));
    return new Promise((resolve, reject) => {
      this.#waiting.push({ job, resolve, reject });
      this.#dispatch();
    });
  }

  /** A job goes to whichever process is free first, which may not be the one that was started for it. */
  #dispatch(): void {
    for (const member of this.#members) {
      const request = member.state === 'idle' ? this.#waiting.shift() : undefined;
      if (request === undefined) continue;
      member.state = 'asked';
      member.request = request;
      member.child.compile(request.job);
    }
    if (this.#growing || !this.#wantsAnother()) return;
    // Starting a process holds the launcher for some milliseconds, so those that are ready get their jobs first.
    this.#growing = true;
    setImmediate(() => {
      this.#growing = false;
      if (this.#wantsAnother()) this.#start();
      this.#dispatch();
    });
  }

  #wantsAnother(): boolean {
    const starting = [...this.#members].filter(({ state }) => state === 'starting').length;
    return (
      this.#waiting.length > starting && this.#members.size < MOST_PROCESSES && this.#failedStarts < MOST_FAILED_STARTS
    );
  }

  #start(): void {
    try {
      const setup = { table: this.#table, path: this.path, options: this.target.options({}) };
      const child = new CompileProcess(setup, (message) => this.#onMessage(member, message));
      const member: Member = { child, state: 'starting' };
      this.#members.add(member);
      void child.ended.then((how) => this.#onExit(member, how));
    } catch (error) {
      this.#failedStarts++;
      this.#giveUpIfEmpty(messageOf(error));
    }
  }

  #onMessage(member: Member, message: CompileMessage): void {
    if (message.type === 'begun') {
      member.state = 'compiling';
      return;
    }
    if (message.type === 'ready') this.#failedStarts = 0;
    // Copy the binary, so that it is aligned as the driver's loader expects.
    if (message.type === 'compiled') member.request?.resolve(new Uint8Array(message.binary));
    else if (message.type === 'failed') member.request?.reject(new Error(message.log));
    member.state = 'idle';
    member.request = undefined;
    this.#dispatch();
    clearTimeout(this.#idleTimer);
    this.#idleTimer = setTimeout(() => {
      for (const { child } of [...this.#members].filter(({ state }) => state === 'idle').slice(1)) child.kill();
    }, IDLE_MS).unref();
  }

  /** Handles the exit of a process. Its job fails only if it had begun compiling, and is otherwise queued again. */
  #onExit(member: Member, how: string): void {
    const { state, request } = member;
    this.#members.delete(member);
    if (this.#stopped) return;
    if (state === 'compiling') {
      request?.reject(new Error(`the process that ran ${this.#table.library.name} on it ended with ${how}`));
    } else if (request) {
      this.#waiting.unshift(request);
    }
    if (state === 'starting') this.#failedStarts++;
    this.#giveUpIfEmpty(how);
    this.#dispatch();
  }

  /** Fails the waiting jobs if no process can be started. Later jobs try again. */
  #giveUpIfEmpty(how: string): void {
    if (this.#members.size > 0 || this.#failedStarts < MOST_FAILED_STARTS) return;
    this.#failedStarts = 0;
    const error = new Error(`no process could be started to run ${this.#table.library.name}: ${how}`);
    for (const { reject } of this.#waiting.splice(0)) reject(error);
  }
}
