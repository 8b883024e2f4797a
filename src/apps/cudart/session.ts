// Serves one process: takes its threads' messages, makes their calls, and finishes its check when it ends.

import { basename } from 'node:path';
import { UnsupportedPtx } from '../../kernel/ptx/types.js';
import { Call, HostThread } from './api/call.js';
import { EXPORTS } from './api/exports.js';
import { CudaError, Unsupported } from './errors.js';
import type { Connection, Request } from './host/connection.js';
import { type Origin, Stacks } from './host/stacks.js';
import { hostFaulted, hostFrees, hostTransfers } from './memory/host-accesses.js';
import type { Findings } from './report/findings.js';
import { Runtime, type Settings } from './runtime.js';
import { Action, Fault, Message } from './shim/protocol.js';

/** How long the work that a program leaves behind may go on, after an exit and after any other end. */
const DRAIN_MS = { exit: 10_000, other: 1000 };

const DRIVER =
  'calls the CUDA driver, which Freshet does not replace. If the CUDA runtime is linked statically, as ' +
  "nvcc does by default, add `--cudart shared` to nvcc's flags, or `-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared` to CMake's. " +
  'The driver API, and libraries such as cuBLAS that use it, are not supported.';

/** The system calls that libcudadevrt makes, whose names would mean nothing to the program's author. */
const DEVICE_RUNTIME = /__cuda_syscall_cnp/;

export class Session {
  readonly pid: number;
  readonly #runtime: Runtime;
  readonly #stacks: Stacks;
  readonly #fail: (error: unknown) => void;
  /** The thread that runs host functions. Its socket closes when the process ends. */
  readonly #lifeline: Connection;
  readonly #threads = new Map<Connection, HostThread>();
  #threadCount = 0;
  #exited = false;
  #stopped = false;
  #crash: Origin | undefined;

  /** `fail` gets the errors that are Freshet's own. */
  constructor(
    lifeline: Connection,
    hello: Request,
    settings: Settings,
    findings: Findings,
    fail: (error: unknown) => void,
  ) {
    const [pid, descriptor, base, bytes, pageBytes, watchTable] = hello.args('pppppp');
    this.pid = pid;
    this.#fail = fail;
    this.#lifeline = lifeline;
    this.#stacks = new Stacks(pid);
    const arena = { pid, descriptor, base, bytes, pageBytes };
    this.#runtime = new Runtime(settings, arena, watchTable, findings, (error) => this.#stop(error));
  }

  leave(connection: Connection): void {
    this.#threads.delete(connection);
  }

  async receive(connection: Connection, request: Request): Promise<void> {
    const exported = EXPORTS[request.message - Message.FirstCall];
    const name = exported?.name.replace(/^__|_v\d$/g, '') ?? (request.message === Message.Free ? 'free' : undefined);
    const origin = { name, stack: this.#stacks.of(request.frames) };
    try {
      if (exported) this.#answer(connection, [await this.#call(connection, request, origin)], true);
      else this.#handle(connection, request, origin);
    } catch (error) {
      this.#stop(error, origin);
    }
  }

  /** Gives up the work that the process has left. */
  abandon(): void {
    this.#runtime.scheduler.abandon();
  }

  /** The process has ended. */
  async finish(): Promise<void> {
    const { memory, hostFunctions, scheduler, log, failures, allocator, space, findings } = this.#runtime;
    memory.close();
    hostFunctions.close();
    await scheduler.drain(this.#stopped ? 0 : DRAIN_MS[this.#exited ? 'exit' : 'other']);
    for (const problem of failures.unchecked()) log.problem(problem);
    if (this.#exited && !failures.sticky) for (const problem of allocator.leaks()) log.problem(problem);
    if (this.#crash) findings.notes.push(['a segmentation fault', findings.callSite(this.#crash)]);
    space.close();
  }

  #handle(connection: Connection, request: Request, origin: Origin): void {
    const runtime = this.#runtime;
    const [address, second, third] = request.args('ppp');
    const access = { address, origin, inHostFunction: connection === this.#lifeline };
    let values: number[] = [];
    switch (request.message) {
      case Message.NextHostFunction:
        runtime.hostFunctions.idle(({ address, args }) => this.#answer(connection, [address, ...args], true));
        return;
      case Message.Driver:
        this.#stop(new Unsupported(`${basename(origin.stack.frames[0]?.binary ?? 'The program')} ${DRIVER}`));
        return;
      case Message.Fault:
        values = hostFaulted(runtime, { ...access, writes: second !== 0 }, third !== 0);
        if (values[0] === Fault.Foreign) this.#crash = origin;
        break;
      case Message.Transfer:
        values = [Number(hostTransfers(runtime, { ...access, writes: third !== 0 }, second))];
        break;
      case Message.Free:
        hostFrees(runtime, address, second, origin);
        break;
      case Message.Exit:
        this.#exited = true;
        this.#crash = undefined;
    }
    this.#answer(connection, values, false);
  }

  async #call(connection: Connection, request: Request, origin: Origin): Promise<number> {
    const { name, functions, perThread } = EXPORTS[request.message - Message.FirstCall];
    if (functions === undefined) throw new Unsupported(`${name} is not supported.`);
    const { failures, captures } = this.#runtime;
    const thread = this.#threads.get(connection) ?? new HostThread(++this.#threadCount);
    this.#threads.set(connection, thread);
    const [signature, run, when] = functions[request.version === 12 ? 0 : 1];
    if (name === '__cudaUnregisterFatBinary') this.#stacks.forget();
    try {
      if (when !== 'always' && failures.sticky) throw failures.sticky;
      if (when !== 'always' && connection === this.#lifeline) {
        throw new CudaError('NotPermitted', 'a host function may not call CUDA');
      }
      if (when !== 'always' && request.forked) {
        throw new CudaError('InitializationError', 'a process that is forked after a CUDA call cannot use CUDA');
      }
      const result = await run(
        new Call(this.#runtime, thread, origin, request.version, perThread),
        ...request.args(signature),
      );
      if (when !== 'always' && failures.sticky) throw failures.sticky;
      return typeof result === 'number' ? result : 0;
    } catch (error) {
      if (!(error instanceof CudaError)) throw error;
      const isSequel = captures.failed && name.startsWith('cudaGraph');
      if (isSequel) thread.lastError.code = error.code;
      else failures.callFailed(thread.lastError, error, origin, !request.chevrons);
      return error.code;
    }
  }

  /** `mayPrint` is false where the thread may be inside stdio. */
  #answer(connection: Connection, values: readonly number[], mayPrint: boolean): void {
    if (this.#stopped) return;
    const { protection, watch, output } = this.#runtime;
    watch.publish();
    for (const change of protection.takeChanges()) connection.act(Action.Protect, ...change);
    for (const descriptor of mayPrint ? ([1, 2] as const) : []) {
      if (output[descriptor] !== '') connection.print(descriptor, output[descriptor]);
      output[descriptor] = '';
    }
    connection.answer(...values);
  }

  /** Ends the process with status 2, since it needs something that is not supported. */
  #stop(error: unknown, origin?: Origin): void {
    const { findings, scheduler } = this.#runtime;
    scheduler.abandoning = true;
    if (!(error instanceof Unsupported || error instanceof UnsupportedPtx)) this.#fail(error);
    else if (!this.#stopped) {
      const message = DEVICE_RUNTIME.test(error.message)
        ? 'Launches and other CUDA calls from a kernel are not supported.'
        : error.message;
      findings.unsupported.push([message, origin && findings.callSite(origin)]);
    }
    this.#stopped = true;
    for (const connection of [this.#lifeline, ...this.#threads.keys()]) {
      connection.act(Action.Exit, 2);
      connection.answer();
    }
  }
}
