// Feeds each stream's queue to the back end, so that one busy or parked stream holds up no other.

import { getOrInsert } from '../../base/containers/memoise.js';
import { DeviceLost, messageOf } from '../../base/errors.js';
import type { Sender } from '../../command/channel.js';
import { Kind, type Packet, type Work } from '../../command/command.js';
import { Stall } from '../../command/journal.js';
import type { Report, Settings, StreamSettings } from '../../command/protocol.js';
import { type Release, sendProgress } from '../../command/records.js';
import type { Backend } from '../backend.js';
import { mayLaunch, submitBacklog } from './backlog.js';
import type { Blocks } from './blocks.js';
import type { Catalog } from './catalog.js';
import type { Instruments } from './profiling/instruments.js';
import type { Recorder } from './profiling/recorder.js';
import { ScheduledStream } from './scheduled-stream.js';
import { runScript, type Script } from './script.js';
import type { Sink } from './sink.js';

/** CUDA stalls the caller at about 1,020 queued entries, and a command can take several. */
const MOST_IN_FLIGHT = 256;
const SIGNAL_EVERY = 64;
const COMMANDS_PER_TURN = 32;

export class Scheduler {
  /** Commands given to the back end, by kind. */
  readonly submitted: number[] = Object.values(Kind)
    .filter((kind) => typeof kind === 'number')
    .map(() => 0);
  awaited = 0;
  batched = 0;
  graphMs = 0;
  readonly #backend: Backend;
  readonly #catalog: Catalog;
  readonly #blocks: Blocks;
  readonly #sink: Sink;
  readonly #reports: Sender<Report>;
  readonly #instruments: Instruments | undefined;
  readonly #recorder: Recorder | undefined;
  readonly #sync: boolean;
  readonly #watched: boolean;
  readonly #batches: boolean;
  /** Whether a graph that is run in segments has advanced during this step. */
  #scriptAdvanced = false;
  readonly #streams = new Map<number, ScheduledStream>();
  /** The streams with commands queued or in flight. */
  readonly #busy: ScheduledStream[] = [];
  /** The numbers of the `Hold` and `Lend` commands that may go on. */
  readonly #resumed = new Set<number>();
  /** The `Pending` commands, by number. */
  readonly #pending = new Map<number, Packet>();

  constructor(
    backend: Backend,
    catalog: Catalog,
    blocks: Blocks,
    sink: Sink,
    reports: Sender<Report>,
    instruments: Instruments | undefined,
    { sync, watchdogMs, autoGraphs }: Settings,
  ) {
    this.#backend = backend;
    this.#catalog = catalog;
    this.#blocks = blocks;
    this.#sink = sink;
    this.#reports = reports;
    this.#instruments = instruments;
    this.#recorder = instruments?.recorder;
    this.#sync = sync;
    this.#watched = watchdogMs !== undefined;
    this.#batches = autoGraphs && !sync && !instruments && !this.#watched && backend.info.kind !== 'cpu';
  }

  get idle(): boolean {
    return this.#busy.length === 0;
  }

  /**
   * Whether the back end or another rank has work in progress. If not, only the host or the compiler can unblock a
   * stream.
   */
  get running(): boolean {
    return this.#busy.some(
      (stream) => stream.finished < stream.submitted || stream.probing || !this.#isVerified(stream),
    );
  }

  /** Whether a stream is polling the device for something that no signal will announce. */
  get probing(): boolean {
    return this.#busy.some((stream) => stream.probing);
  }

  resume(number: number, failed: boolean): void {
    if (failed) this.#sink.markFailed(number, 'a call of the host failed');
    this.#resumed.add(number);
  }

  stop(id: number, number: number): void {
    const stream = this.#streams.get(id);
    if (stream === undefined) return;
    stream.stopped = number;
    this.#backend.stop(stream.native, number);
  }

  openStream(id: number, options: StreamSettings): void {
    this.#streams.set(id, new ScheduledStream(id, this.#backend.openStream(options)));
  }

  /**
   * The stream may still be busy here: the host can learn that it has finished from another stream that waited for it,
   * before its own signal arrives.
   */
  closeStream(id: number): void {
    const stream = this.#streams.get(id) as ScheduledStream;
    stream.closing = true;
    if (stream.busy) return;
    this.#backend.closeStream(stream.native);
    this.#streams.delete(id);
  }

  add(packet: Packet): void {
    const stream = this.#streams.get(packet.stream) as ScheduledStream;
    if (packet.kind === Kind.Pending) this.#pending.set(packet.number, packet);
    // Start compiling later kernels now, in parallel with the one that the queue may be parked for.
    else if (stream.queue.length > 0 && this.#catalog.compiling > 0) this.#catalog.ready(packet);
    stream.queue.push(packet);
    this.#recorder?.arrived(stream);
    if (!stream.busy) this.#busy.push(stream);
    stream.busy = true;
  }

  complete(number: number, work: Work): void {
    Object.assign(this.#pending.get(number) as Packet, work);
    this.#pending.delete(number);
  }

  release(release: Release): void {
    for (let next = release.after.pop(); next; next = release.after.pop()) {
      const stream = this.#streams.get(next.stream);
      if (stream === undefined || stream.finished >= next.position) continue;
      getOrInsert(stream.releases, next.position, () => []).push(release);
      return;
    }
    this.#blocks.release(release.block);
  }

  /** Returns whether anything advanced. `more` says that further commands are about to arrive. */
  step(more: boolean): boolean {
    const busy = this.#busy;
    let moved = false;
    for (let i = 0; i < busy.length; i++) moved = this.#feed(busy[i]) || moved;
    moved ||= this.#scriptAdvanced;
    this.#scriptAdvanced = false;
    moved = this.#backend.advance(!moved && !more) || moved;
    moved = this.#sink.lockstep.poll() || moved;
    let kept = 0;
    for (let i = 0; i < busy.length; i++) {
      const stream = busy[i];
      moved = this.#collect(stream) || moved;
      stream.busy = stream.queue.length > 0 || stream.finished < stream.submitted;
      if (stream.busy) busy[kept++] = stream;
      else if (stream.closing) this.closeStream(stream.id);
    }
    if (kept < busy.length) busy.length = kept;
    return moved;
  }

  /**
   * Signals each stream that has been given no commands since the last call. Signals cost device time, so busier
   * streams are skipped.
   */
  signalQuiet(): void {
    for (const stream of this.#busy) {
      if (stream.submitted === stream.submittedBefore) this.#signal(stream);
      stream.submittedBefore = stream.submitted;
    }
  }

  /** Whether a stream that was busy at the last call of this has finished nothing since. */
  stoodStill(): boolean {
    const still = this.#busy.some((stream) => stream.finished === stream.finishedBefore);
    for (const stream of this.#busy) stream.finishedBefore = stream.finished;
    return still;
  }

  signalAll(): void {
    for (const stream of this.#busy) this.#signal(stream);
  }

  #signal(stream: ScheduledStream): void {
    if (stream.signalled === stream.submitted) return;
    stream.signalled = stream.submitted;
    this.#backend.signal(stream.native, stream.submitted);
  }

  #feed(stream: ScheduledStream): boolean {
    let count = 0;
    while (count < COMMANDS_PER_TURN && stream.submitted - stream.finished < MOST_IN_FLIGHT) {
      const packet = stream.queue.at(0);
      if (packet === undefined || (this.#sync && !stream.runningScript && !this.#isNext(packet))) break;
      const together = this.#batches ? submitBacklog(stream, this.#backend, this.#blocks, this.#catalog) : 0;
      if (together === 0 && !this.#start(stream, packet)) {
        this.#signal(stream);
        break;
      }
      this.#recorder?.passed(stream, packet);
      for (let i = Math.max(1, together); i > 0; i--, count++) {
        const { kind } = stream.queue.shift() as Packet;
        stream.submitted++;
        this.submitted[kind]++;
        if (together > 0 && kind !== Kind.Allocate) this.batched++;
      }
      stream.held = false;
      stream.awaits = undefined;
      if (packet.urgent) this.awaited++;
      if (this.#streams.size > 1) this.#backend.mark(stream.native, stream.submitted);
      if (packet.urgent || this.#sync || this.#watched || stream.submitted - stream.signalled >= SIGNAL_EVERY)
        this.#signal(stream);
    }
    const position = stream.submitted + (stream.probing ? 1 : 0);
    if (this.#watched && position !== stream.started)
      this.#reports.post({ type: 'started', stream: stream.id, position });
    stream.started = position;
    return count > 0;
  }

  #isNext(packet: Packet): boolean {
    return this.#busy.every(
      (stream) =>
        stream.finished === stream.submitted && (stream.held || (stream.queue.at(0) ?? packet).number >= packet.number),
    );
  }

  /** Returns false if the command cannot start yet. A command that fails is reported, and counts as started. */
  #start(stream: ScheduledStream, packet: Packet): boolean {
    try {
      if (packet.kind === Kind.Wait) return this.#wait(stream, packet);
      if (packet.kind === Kind.Pending) return this.#stall(stream, Stall.Compiler);
      if (packet.kind === Kind.Hold) return this.#hold(stream, packet);
      if (packet.kind === Kind.Allocate && !this.#blocks.allocate(stream, packet, this.#busy))
        return this.#stall(stream, Stall.Memory);
      const failure = this.#blocks.failureOf(packet) ?? this.#catalog.failureOf(packet);
      if (failure) {
        this.#sink.abandoned(packet, failure);
      } else if (packet.kind === Kind.Lend) {
        return this.#lend(stream, packet);
      } else if (packet.kind === Kind.Marker) {
        this.#announce(stream, packet);
      } else if (packet.kind !== Kind.Allocate) {
        // The host must learn that everything before a loop has finished, so that it can stop a loop whose input
        // depends on a fault.
        if (packet.kind === Kind.Graph && this.#catalog.looping.has(packet.target)) this.#signal(stream);
        const script = this.#catalog.scriptOf(packet);
        if (script) return this.#runScript(stream, packet, script);
        if (!this.#catalog.ready(packet)) return this.#lookAhead(stream);
        const startedAt = packet.kind === Kind.Graph ? performance.now() : 0;
        this.#submit(stream, packet);
        if (packet.kind === Kind.Graph) this.graphMs += performance.now() - startedAt;
      }
    } catch (error) {
      stream.runningScript = undefined;
      // If a wait fails, the stream's later commands could race, so that is fatal.
      if (error instanceof DeviceLost || packet.kind === Kind.Wait) throw error;
      this.#sink.abandoned(packet, { cause: 'error', message: messageOf(error) });
    }
    return true;
  }

  /**
   * Tells the other ranks of the work's collectives. The work starts at once, but is not reported as finished until
   * they have issued the same ones.
   */
  #announce(stream: ScheduledStream, packet: Packet): void {
    const { lockstep } = this.#sink;
    if (lockstep.ledger) this.#gate(stream, lockstep.issue(packet));
  }

  #gate(stream: ScheduledStream, call: number): void {
    if (call > 0) stream.gates.push({ position: stream.submitted + 1, call });
  }

  /** The last position that depends on no unverified collective. */
  #verifiedUpTo(stream: ScheduledStream): number {
    return stream.openUpTo(this.#sink.lockstep.ledger?.verified ?? 0);
  }

  #isVerified(stream: ScheduledStream): boolean {
    return this.#verifiedUpTo(stream) === Number.POSITIVE_INFINITY;
  }

  #submit(stream: ScheduledStream, packet: Packet): void {
    this.#announce(stream, packet);
    if (this.#instruments) this.#instruments.submit(stream, packet);
    else if (this.#submitAlone(stream, packet)) this.batched++;
    else this.#backend.submit(stream.native, packet, stream.submitted + 1);
  }

  /** Tries to start a launch on an idle stream as an automatic graph, and returns whether it did. */
  #submitAlone(stream: ScheduledStream, packet: Packet): boolean {
    const alone = this.#batches && mayLaunch(packet) && stream.finished === stream.submitted;
    return alone && this.#backend.submitAlone?.(stream.native, packet) === true;
  }

  #stall(stream: ScheduledStream, cause: Stall): false {
    this.#recorder?.stalled(stream, cause);
    return false;
  }

  #runScript(stream: ScheduledStream, packet: Packet, script: Script): boolean {
    stream.runningScript ??= runScript(script, packet, stream, {
      backend: this.#backend,
      sink: this.#sink,
      reports: this.#reports,
      recorder: this.#recorder,
      ready: (work) => this.#catalog.ready(work),
      submit: (segment) => this.#submit(stream, segment),
      verified: () => this.#isVerified(stream),
      resumed: (number) => this.#resumed.delete(number),
    });
    if (stream.stopped === packet.number) {
      this.#sink.watch(packet.number);
      this.#sink.markFailed(packet.number, 'its graph reads data that depends on an earlier fault');
    }
    const { done, value } = stream.runningScript.next();
    if (done) stream.runningScript = undefined;
    else this.#scriptAdvanced ||= value;
    return done === true;
  }

  #hold(stream: ScheduledStream, packet: Packet): boolean {
    stream.held = true;
    if (stream.finished === stream.submitted) this.#stall(stream, Stall.Host);
    return this.#resumed.delete(packet.number);
  }

  #lend(stream: ScheduledStream, packet: Packet): boolean {
    const { number } = packet;
    if (!this.#isVerified(stream)) return false;
    if (!stream.held) this.#reports.post({ type: 'lent', number, loan: this.#backend.lend(stream.native, packet) });
    if (!this.#hold(stream, packet)) return false;
    this.#backend.takeBack(stream.native, packet);
    return true;
  }

  #lookAhead(stream: ScheduledStream): false {
    for (let i = 1; i < Math.min(stream.queue.length, COMMANDS_PER_TURN); i++) {
      this.#catalog.ready(stream.queue.at(i) as Packet);
    }
    return this.#stall(stream, Stall.Compiler);
  }

  #wait(stream: ScheduledStream, packet: Packet): boolean {
    const source = this.#streams.get(packet.target);
    const position = packet.values[0];
    if (source === undefined || source.finished >= position) return true;
    stream.held = source.held;
    stream.awaits = source;
    if (source.submitted < position) return this.#stall(stream, Stall.Stream);
    this.#backend.wait(stream.native, stream.submitted + 1, source.native, position);
    this.#gate(stream, source.callBefore(position));
    return true;
  }

  #collect(stream: ScheduledStream): boolean {
    const before = stream.finished;
    if (before === stream.signalled) return false;
    stream.finished = Math.min(this.#backend.finished(stream.native), stream.submitted);
    if (stream.gates.length > 0) stream.finished = Math.min(stream.finished, this.#verifiedUpTo(stream));
    if (stream.finished === before) return false;
    this.#recorder?.finished(stream);
    sendProgress(this.#reports, stream.id, stream.finished);
    for (let position = before + 1; stream.releases.size > 0 && position <= stream.finished; position++) {
      for (const release of stream.releases.get(position) ?? []) this.release(release);
      stream.releases.delete(position);
    }
    return true;
  }
}
