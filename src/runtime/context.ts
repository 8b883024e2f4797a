// The working parts of an open device, which its public objects share.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { exitWithoutWaiting } from '../backend/exit.js';
import { DeviceUnavailable, messageOf } from '../base/errors.js';
import { failProcess } from '../base/system/exit-status.js';
import { collectGarbage } from '../base/system/gc.js';
import { type TraceSink, traceSink } from '../check/session.js';
import { Kind, Mode } from '../command/command.js';
import { type DeviceInfo, infoUnder, poisonsAll, type Query, type Settings } from '../command/protocol.js';
import { withDoctor } from './api/no-gpu.js';
import { Faults } from './faults/faults.js';
import { recording, type Step } from './graph/recording.js';
import { Link } from './link.js';
import { Allocator } from './memory/allocator.js';
import { Collector } from './memory/collector.js';
import type { Allocation } from './memory/memory.js';
import { Staging } from './memory/staging.js';
import { Command, NONE, type StreamState, Use } from './order/stream-state.js';
import { Timeline } from './order/timeline.js';
import { Tracer } from './order/tracer.js';
import { warmUp } from './warm-up.js';

export interface ContextSettings extends Settings {
  /** Receives the trace, overriding FRESHET_CHECK and FRESHET_TRACE. */
  readonly sink: TraceSink | undefined;
  /** Whether it may share memory with other devices. If not, copies go through the host. */
  readonly peers: boolean;
}

const LONGEST_STARTUP_MS = 2000;

const unclosed = new Set<Context>();
/** The links that may be opening a GPU. */
const opening = new Set<Link>();

/** A fault that nobody saw fails the process, as an unhandled rejection would. */
function reportAtExit(): void {
  for (const { link, faults, info } of unclosed) {
    link.poll();
    if (link.busy && info.kind !== 'cpu') exitWithoutWaiting();
    const error = faults.takeUnseen();
    if (error === undefined) continue;
    console.error('%s', `freshet: nothing saw this error on ${info.name}.\n${error.stack}`);
    failProcess();
  }
}

/**
 * Waits at exit for device threads that are starting. Exiting ends them, which aborts the process if one is still
 * loading koffi.
 */
function finishOpening(): void {
  const deadline = performance.now() + LONGEST_STARTUP_MS;
  for (const link of opening) if (!link.waitForStart(deadline - performance.now())) exitWithoutWaiting();
}

export class Context {
  readonly info: DeviceInfo;
  readonly link: Link;
  readonly faults: Faults;
  readonly timeline: Timeline;
  readonly allocator: Allocator;
  readonly collector: Collector;
  readonly staging: Staging;
  readonly peers: boolean;
  readonly #checksRaces: boolean;
  #closing: Promise<void> | undefined;

  private constructor(link: Link, info: DeviceInfo, settings: ContextSettings) {
    const memoryBytes = Math.min(info.memoryBytes, settings.memoryLimitBytes ?? info.memoryBytes);
    this.info = Object.freeze({ ...infoUnder(settings, info), memoryBytes });
    this.link = link;
    this.peers = settings.peers;
    this.#checksRaces = info.kind === 'cpu' && settings.raceCheck !== 'none';
    this.faults = new Faults(this.info);
    const tracer = settings.sink && new Tracer(settings.sink, this.info);
    this.timeline = new Timeline(link, this.faults, settings, tracer);
    this.allocator = new Allocator(this.timeline, link.requests, {
      ...settings,
      totalBytes: memoryBytes,
      poisons: info.kind === 'cpu' && poisonsAll(settings),
    });
    this.collector = new Collector(this.allocator, memoryBytes);
    this.staging = new Staging(this.allocator, link.requests);
    this.timeline.onShortage = () => void this.#reclaim();
    if (unclosed.size === 0) process.on('exit', reportAtExit);
    unclosed.add(this);
  }

  static async open({ sink = traceSink(), ...given }: Omit<ContextSettings, 'raceCheck'>): Promise<Context> {
    // The race check would distort a profile's times.
    const settings = { ...given, raceCheck: sink?.checks ? 'all' : given.profile ? 'none' : 'first' } as const;
    const link = new Link(settings);
    if (settings.kind !== 'cpu' && opening.add(link).size === 1) process.on('exit', finishOpening);
    try {
      const [info] = await Promise.all([link.ask<DeviceInfo>({ ask: 'open' }), warmUp(settings.kind !== 'cpu')]);
      link.pollsRoundTrips = info.kind !== 'cpu';
      return new Context(link, info, { ...settings, sink });
    } catch (error) {
      await link.stop();
      const name = settings.kind ? `${settings.kind}${settings.index ? `:${settings.index}` : ''}` : 'a device';
      throw new DeviceUnavailable(`Cannot open ${name}: ${withDoctor(messageOf(error))}`);
    } finally {
      if (opening.delete(link) && opening.size === 0) process.off('exit', finishOpening);
    }
  }

  get closed(): boolean {
    return this.#closing !== undefined;
  }

  /** Throws unless the stream can take a command. */
  admit(stream: StreamState): void {
    if (this.#closing || this.link.lost || !stream.open) {
      this.checkOpen();
      throw new Error('This stream has been freed. To keep a tensor past that, take x.on(gpu.main).copy() first.');
    }
    this.timeline.admit();
    // That may have polled and found the device lost, and a command enqueued now would never finish.
    if (this.link.lost) this.checkAlive();
  }

  checkOpen(): void {
    if (this.#closing) throw new Error(`The device ${this.info.name} has been closed.`);
    this.checkAlive();
  }

  checkAlive(): void {
    if (this.link.lost) {
      this.faults.see([this.link.lost]);
      throw this.link.lost;
    }
  }

  /** Sends a query whose answer goes to the program. If it rejects with a device loss, the loss counts as seen. */
  ask<T>(query: Query): Promise<T> {
    return this.link.ask<T>(query).catch((error) => {
      this.faults.see([error]);
      throw error;
    });
  }

  allocate(stream: StreamState, bytes: number): Allocation {
    this.admit(stream);
    if (recording.current) return recording.current.allocate(this, bytes);
    this.collector.check();
    return this.allocator.allocate(stream, bytes);
  }

  /** Flags new memory that the program gets uninitialised, so that the CPU device can detect a read of it. */
  markUndefined(stream: StreamState, allocation: Allocation): void {
    const { bytes } = allocation;
    if (!this.#checksRaces || bytes === 0) return;
    if (recording.current)
      this.submit(stream, Kind.Poison, undefined, [new Use(allocation, 0, bytes, Mode.Overwrite)], NONE);
    else if (!this.allocator.poisons) this.allocator.poison(stream, allocation);
  }

  /** Enqueues a command, or records it. */
  submit(
    stream: StreamState,
    kind: Kind,
    subject: Step['subject'],
    accesses: readonly Use[],
    values: readonly number[],
    scalars: Step['scalars'] = NONE,
  ): void {
    this.admit(stream);
    if (recording.current) recording.current.record(this, { kind, subject, accesses, values, scalars });
    else this.timeline.enqueue(new Command(kind, stream, subject, accesses, values));
  }

  /** Resolves when all the commands enqueued on the stream so far have finished. */
  finished(stream: StreamState): Promise<void> {
    const result = new Promise<void>((resolve, reject) => {
      if (this.link.lost) this.checkOpen();
      this.timeline.join(stream);
      if (stream.past === stream.enqueued) return resolve();
      const last = stream.open ? undefined : this.timeline.tracer?.newest(stream);
      const stuck = (error: Error): void => {
        this.faults.see([error]);
        reject(error);
      };
      const settle = (): void => {
        if (last) this.timeline.tracer?.observe(last);
        if (this.link.lost) this.faults.see([this.link.lost]);
        if (this.link.lost) reject(this.link.lost);
        else resolve();
      };
      if (stream.open && !this.#closing)
        this.timeline.await(new Command(Kind.Marker, stream, undefined, NONE, NONE), settle, stuck);
      else this.timeline.afterAll([stream], settle);
    });
    return this.timeline.hostCalls.watch(result, this.timeline.lastOf([stream]));
  }

  /** Resolves when all the commands enqueued on any stream so far have finished. */
  drained(): Promise<void> {
    const observe = this.timeline.tracer?.observerOfAll();
    const last = this.timeline.lastOf(this.timeline.streams);
    const result = new Promise<void>((resolve) => this.timeline.afterCommands(last, resolve));
    return this.timeline.hostCalls.watch(result, last).then(observe);
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  async #close(): Promise<void> {
    for (const stream of this.timeline.streams) this.timeline.join(stream);
    const stuck = await Promise.race([
      this.drained(),
      this.timeline.watchdog?.timedOut() ?? new Promise<never>(() => {}),
    ]);
    if (stuck) {
      // Nothing can be freed while a kernel runs, so the device is left as it is, and the process is free to end.
      this.faults.see([stuck]);
      this.link.abandon();
      throw stuck;
    }
    await this.link.answered();
    try {
      if (this.allocator.shownBlocks.length > 0) await nextTurn().then(() => collectGarbage());
      const keep = this.allocator.shownBlocks.filter((block) => block.view?.deref()).map((block) => block.id);
      if (!this.link.lost) await this.link.ask({ ask: 'close', keep });
      for (const stream of this.timeline.streams) stream.open = false;
    } finally {
      this.staging.close();
      await this.link.stop();
      unclosed.delete(this);
      if (unclosed.size === 0) process.off('exit', reportAtExit);
    }
    const error = this.faults.takeUnseen();
    if (error) throw error;
  }

  /** Called when the device is out of memory. It collects garbage and releases every cached block. */
  async #reclaim(): Promise<void> {
    await nextTurn();
    this.collector.collect();
    // Where finalizers cannot be run at once, they run within these turns.
    await nextTurn();
    await nextTurn();
    this.allocator.trim(0);
    this.link.post({ type: 'collected' });
  }
}
