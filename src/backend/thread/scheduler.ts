// Feeds each stream's queue to the back end, so that one busy or parked stream holds up no other.

import { DeviceLost, messageOf } from '../../base/errors.js';
import type { Sender } from '../../command/channel.js';
import { Kind, type Packet } from '../../command/command.js';
import { Stall } from '../../command/journal.js';
import type { LaneOptions, Report, Settings } from '../../command/protocol.js';
import { type Release, sendProgress } from '../../command/records.js';
import type { Backend } from '../backend.js';
import { submitBacklog } from './backlog.js';
import type { Blocks } from './blocks.js';
import type { Catalog } from './catalog.js';
import { Lane } from './lane.js';
import type { Instruments } from './profiling/instruments.js';
import type { Recorder } from './profiling/recorder.js';
import { perform, type Script } from './script.js';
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
  /** A graph that is run in parts has got further. */
  #performed = false;
  readonly #lanes = new Map<number, Lane>();
  /** The lanes with commands queued or in flight. */
  readonly #busy: Lane[] = [];
  /** The numbers of the `Hold` and `Lend` commands that may go on. */
  readonly #resumed = new Set<number>();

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

  /** Whether the back end or another rank has work. If not, only the host or the compiler can move things on. */
  get running(): boolean {
    return this.#busy.some((lane) => lane.finished < lane.submitted || lane.probing || !this.#isVerified(lane));
  }

  /** Whether something waits for the device that no signal will tell of. */
  get probing(): boolean {
    return this.#busy.some((lane) => lane.probing);
  }

  resume(number: number, failed: boolean): void {
    if (failed) this.#sink.markFailed(number, 'a call of the host failed');
    this.#resumed.add(number);
  }

  stop(stream: number, number: number): void {
    const lane = this.#lanes.get(stream);
    if (lane === undefined) return;
    const front = lane.queue.at(0);
    if (front?.number === number && this.#catalog.scriptOf(front)) {
      this.#sink.watch(number);
      this.#sink.markFailed(number, 'an earlier fault spoiled what its graph reads');
    }
    this.#backend.stop(lane.native, number);
  }

  openStream(id: number, options: LaneOptions): void {
    this.#lanes.set(id, new Lane(id, this.#backend.openStream(options)));
  }

  /** The host may have learnt of the stream's end through another that waited for it, before its own signal came. */
  closeStream(id: number): void {
    const lane = this.#lanes.get(id) as Lane;
    lane.closing = true;
    if (lane.busy) return;
    this.#backend.closeStream(lane.native);
    this.#lanes.delete(id);
  }

  add(packet: Packet): void {
    const lane = this.#lanes.get(packet.stream) as Lane;
    // Kernels further back start compiling now, side by side with the one that the queue may be parked for.
    if (lane.queue.length > 0 && this.#catalog.compiling > 0) this.#catalog.ready(packet);
    lane.queue.push(packet);
    this.#recorder?.arrived(lane);
    if (!lane.busy) this.#busy.push(lane);
    lane.busy = true;
  }

  release(release: Release): void {
    for (let next = release.after.pop(); next; next = release.after.pop()) {
      const lane = this.#lanes.get(next.stream);
      if (lane === undefined || lane.finished >= next.position) continue;
      const waiting = lane.releases.get(next.position);
      if (waiting) waiting.push(release);
      else lane.releases.set(next.position, [release]);
      return;
    }
    this.#blocks.release(release.block);
  }

  /** Says whether anything moved. `more`: further commands are on their way. */
  step(more: boolean): boolean {
    const busy = this.#busy;
    let moved = false;
    for (let i = 0; i < busy.length; i++) moved = this.#feed(busy[i]) || moved;
    moved ||= this.#performed;
    this.#performed = false;
    moved = this.#backend.advance(!moved && !more) || moved;
    moved = this.#sink.lockstep.poll() || moved;
    let kept = 0;
    for (let i = 0; i < busy.length; i++) {
      const lane = busy[i];
      moved = this.#collect(lane) || moved;
      lane.busy = lane.queue.length > 0 || lane.finished < lane.submitted;
      if (lane.busy) busy[kept++] = lane;
      else if (lane.closing) this.closeStream(lane.id);
    }
    if (kept < busy.length) busy.length = kept;
    return moved;
  }

  /** Signals cost device time, so a stream gets one when it has been given nothing since the last call of this. */
  signalQuiet(): void {
    for (const lane of this.#busy) {
      if (lane.submitted === lane.submittedBefore) this.#signal(lane);
      lane.submittedBefore = lane.submitted;
    }
  }

  /** Whether a stream that was busy at the last call of this has finished nothing since. */
  stoodStill(): boolean {
    const still = this.#busy.some((lane) => lane.finished === lane.finishedBefore);
    for (const lane of this.#busy) lane.finishedBefore = lane.finished;
    return still;
  }

  signalAll(): void {
    for (const lane of this.#busy) this.#signal(lane);
  }

  #signal(lane: Lane): void {
    if (lane.signalled === lane.submitted) return;
    lane.signalled = lane.submitted;
    this.#backend.signal(lane.native, lane.submitted);
  }

  #feed(lane: Lane): boolean {
    let count = 0;
    while (count < COMMANDS_PER_TURN && lane.submitted - lane.finished < MOST_IN_FLIGHT) {
      const packet = lane.queue.at(0);
      if (packet === undefined || (this.#sync && !lane.performance && !this.#isNext(packet))) break;
      const together = this.#batches ? submitBacklog(lane, this.#backend, this.#blocks) : 0;
      if (together === 0 && !this.#start(lane, packet)) {
        this.#signal(lane);
        break;
      }
      this.#recorder?.passed(lane, packet);
      for (let i = Math.max(1, together); i > 0; i--, count++) {
        const { kind } = lane.queue.shift() as Packet;
        lane.submitted++;
        this.submitted[kind]++;
        if (together > 0 && kind === Kind.Launch) this.batched++;
      }
      lane.held = false;
      lane.awaits = undefined;
      if (packet.urgent) this.awaited++;
      if (this.#lanes.size > 1) this.#backend.mark(lane.native, lane.submitted);
      if (packet.urgent || this.#sync || this.#watched || lane.submitted - lane.signalled >= SIGNAL_EVERY)
        this.#signal(lane);
    }
    const position = lane.submitted + (lane.probing ? 1 : 0);
    if (this.#watched && position !== lane.started) this.#reports.post({ type: 'started', stream: lane.id, position });
    lane.started = position;
    return count > 0;
  }

  #isNext(packet: Packet): boolean {
    return this.#busy.every(
      (lane) => lane.finished === lane.submitted && (lane.held || (lane.queue.at(0) ?? packet).number >= packet.number),
    );
  }

  /** False if the command cannot start yet. One that fails is reported, and counts as started. */
  #start(lane: Lane, packet: Packet): boolean {
    try {
      if (packet.kind === Kind.Wait) return this.#wait(lane, packet);
      if (packet.kind === Kind.Hold) return this.#hold(lane, packet);
      if (packet.kind === Kind.Allocate && !this.#blocks.allocate(lane, packet, this.#busy))
        return this.#stall(lane, Stall.Memory);
      const failure = this.#blocks.failureOf(packet);
      if (failure) {
        this.#sink.abandoned(packet, failure);
      } else if (packet.kind === Kind.Lend) {
        return this.#lend(lane, packet);
      } else if (packet.kind === Kind.Marker) {
        this.#announce(lane, packet);
      } else if (packet.kind !== Kind.Allocate) {
        // The host must hear of all that came before a loop, to be able to stop one whose input is spoiled.
        if (packet.kind === Kind.Graph && this.#catalog.looping.has(packet.target)) this.#signal(lane);
        const script = this.#catalog.scriptOf(packet);
        if (script) return this.#perform(lane, packet, script);
        if (!this.#catalog.ready(packet)) return this.#lookAhead(lane);
        const startedAt = packet.kind === Kind.Graph ? performance.now() : 0;
        this.#submit(lane, packet);
        if (packet.kind === Kind.Graph) this.graphMs += performance.now() - startedAt;
      }
    } catch (error) {
      lane.performance = undefined;
      // Without its wait, what follows could not be trusted.
      if (error instanceof DeviceLost || packet.kind === Kind.Wait) throw error;
      this.#sink.abandoned(packet, { cause: 'error', message: messageOf(error) });
    }
    return true;
  }

  /** The work starts at once. Only the report of its end waits for the other ranks to have issued the same collectives. */
  #announce(lane: Lane, packet: Packet): void {
    const { lockstep } = this.#sink;
    if (lockstep.ledger) this.#gate(lane, lockstep.issue(packet));
  }

  #gate(lane: Lane, call: number): void {
    if (call > 0) lane.gates.push({ position: lane.submitted + 1, call });
  }

  /** The last position that depends on no unverified collective. */
  #verifiedUpTo(lane: Lane): number {
    return lane.openUpTo(this.#sink.lockstep.ledger?.verified ?? 0);
  }

  #isVerified(lane: Lane): boolean {
    return this.#verifiedUpTo(lane) === Number.POSITIVE_INFINITY;
  }

  #submit(lane: Lane, packet: Packet): void {
    this.#announce(lane, packet);
    if (this.#instruments) this.#instruments.submit(lane, packet);
    else if (this.#submitAlone(lane, packet)) this.batched++;
    else this.#backend.submit(lane.native, packet, lane.submitted + 1);
  }

  /** Whether a launch on an idle stream has been started as an automatic graph. */
  #submitAlone(lane: Lane, packet: Packet): boolean {
    const alone = this.#batches && packet.kind === Kind.Launch && lane.finished === lane.submitted;
    return alone && this.#backend.submitAlone?.(lane.native, packet) === true;
  }

  #stall(lane: Lane, cause: Stall): false {
    this.#recorder?.stalled(lane, cause);
    return false;
  }

  #perform(lane: Lane, packet: Packet, script: Script): boolean {
    lane.performance ??= perform(script, packet, lane, {
      backend: this.#backend,
      sink: this.#sink,
      reports: this.#reports,
      recorder: this.#recorder,
      ready: (work) => this.#catalog.ready(work),
      submit: (segment) => this.#submit(lane, segment),
      verified: () => this.#isVerified(lane),
      resumed: (number) => this.#resumed.delete(number),
    });
    const { done, value } = lane.performance.next();
    if (done) lane.performance = undefined;
    else this.#performed ||= value;
    return done === true;
  }

  #hold(lane: Lane, packet: Packet): boolean {
    lane.held = true;
    if (lane.finished === lane.submitted) this.#stall(lane, Stall.Host);
    return this.#resumed.delete(packet.number);
  }

  #lend(lane: Lane, packet: Packet): boolean {
    const { number } = packet;
    if (!this.#isVerified(lane)) return false;
    if (!lane.held) this.#reports.post({ type: 'lent', number, loan: this.#backend.lend(lane.native, packet) });
    if (!this.#hold(lane, packet)) return false;
    this.#backend.takeBack(lane.native, packet);
    return true;
  }

  #lookAhead(lane: Lane): false {
    for (let i = 1; i < Math.min(lane.queue.length, COMMANDS_PER_TURN); i++) {
      this.#catalog.ready(lane.queue.at(i) as Packet);
    }
    return this.#stall(lane, Stall.Compiler);
  }

  #wait(lane: Lane, packet: Packet): boolean {
    const source = this.#lanes.get(packet.target);
    const position = packet.values[0];
    if (source === undefined || source.finished >= position) return true;
    lane.held = source.held;
    lane.awaits = source;
    if (source.submitted < position) return this.#stall(lane, Stall.Stream);
    this.#backend.wait(lane.native, lane.submitted + 1, source.native, position);
    this.#gate(lane, source.callBefore(position));
    return true;
  }

  #collect(lane: Lane): boolean {
    const before = lane.finished;
    if (before === lane.signalled) return false;
    lane.finished = Math.min(this.#backend.finished(lane.native), lane.submitted);
    if (lane.gates.length > 0) lane.finished = Math.min(lane.finished, this.#verifiedUpTo(lane));
    if (lane.finished === before) return false;
    this.#recorder?.finished(lane);
    sendProgress(this.#reports, lane.id, lane.finished);
    for (let position = before + 1; lane.releases.size > 0 && position <= lane.finished; position++) {
      for (const release of lane.releases.get(position) ?? []) this.release(release);
      lane.releases.delete(position);
    }
    return true;
  }
}
