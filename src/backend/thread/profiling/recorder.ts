// Records what a profiled device does: when commands arrived and ran, what stalled them, and the memory in use.

import { hostname } from 'node:os';
import { Kind, type Packet, type Work } from '../../../command/command.js';
import { JOURNAL_VERSION, type Label, MOST_SPANS, Row, SpanFlag, Stall } from '../../../command/journal.js';
import type { Settings } from '../../../command/protocol.js';
import type { Backend } from '../../backend.js';
import { placeInJob } from '../../group/launcher.js';
import { nowUs, type Stopwatch, type Timing } from '../../stopwatch.js';
import type { Catalog } from '../catalog.js';
import type { ScheduledStream } from '../scheduled-stream.js';
import { Journal } from './journal.js';
import { HOLDS, type Labels } from './labels.js';
import { Works } from './works.js';

/**
 * If a program is killed while its streams are busy, at most this much of the finished work is missing from the
 * journal.
 */
const FLUSH_EVERY_US = 50_000;
const NO_WORK: Work = { kind: Kind.Hold, target: 0, accesses: [], values: [] };

export class Recorder {
  readonly #stopwatch: Stopwatch;
  readonly #journal: Journal;
  readonly #works: Works;
  #room = MOST_SPANS;
  #flushedUs = 0;

  constructor(
    backend: Backend,
    catalog: Catalog,
    labels: Labels,
    { folder, detail }: NonNullable<Settings['profile']>,
  ) {
    if (backend.stopwatch === undefined) throw new Error('it cannot be profiled');
    this.#stopwatch = backend.stopwatch;
    this.#journal = new Journal(folder);
    this.#works = new Works(this.#journal, backend, catalog, labels);
    const { rank, size } = placeInJob();
    this.#journal.note({
      type: 'header',
      version: JOURNAL_VERSION,
      info: backend.info,
      detail,
      host: hostname(),
      pid: process.pid,
      rank: size > 1 ? rank : undefined,
      openedUs: nowUs(),
      epochUs: 1000 * Date.now() - nowUs(),
      mostSpans: MOST_SPANS,
    });
    this.#journal.flush();
  }

  arrived(stream: ScheduledStream): void {
    stream.arrivals.push(nowUs());
  }

  /** Times what `submit` does for the command at the front of the queue, or for a part of it. */
  time(stream: ScheduledStream, label: Label, packet: Packet, submit: () => void): void {
    if (!this.#take()) {
      this.#stopwatch.interrupt?.(stream.native);
      submit();
      return;
    }
    this.#endStall(stream);
    const position = stream.submitted + 1;
    const arrivedUs = stream.arrivals.at(0) as number;
    let [work, submittedUs] = [-1, 0];
    const done = (timing: Timing): void => this.#span(stream, position, work, arrivedUs, submittedUs, timing);
    this.#stopwatch.time(stream.native, submit, position, done, packet.kind === Kind.Graph ? packet.target : undefined);
    submittedUs = nowUs();
    work = this.#works.idOf(label, packet);
  }

  /** Called at every attempt while the command at the front of the queue cannot start. */
  stalled(stream: ScheduledStream, cause: Stall): void {
    if (stream.stall === cause) return;
    this.#endStall(stream);
    stream.stall = cause;
    stream.stalledUs = nowUs();
  }

  /**
   * Records a hold that the host has resumed. Its span starts when the stream stalled on it, and is empty if the hold
   * was too brief to cause a stall.
   */
  resumed(stream: ScheduledStream, label: Label = HOLDS.callback): void {
    const [arrivedUs, endUs] = [stream.arrivals.at(0) as number, nowUs()];
    const startUs = stream.stall === Stall.Host ? stream.stalledUs : endUs;
    stream.stall = undefined;
    if (!this.#take()) return;
    this.#span(stream, stream.submitted + 1, this.#works.idOf(label, NO_WORK), arrivedUs, startUs, { startUs, endUs });
  }

  /** The command has left the front of the queue. */
  passed(stream: ScheduledStream, { kind, target, values, urgent }: Packet): void {
    if (kind === Kind.Wait && this.#take())
      this.#journal.add(Row.Wait, stream.id, stream.submitted + 1, target, values[0]);
    if (stream.awaits) stream.waits.push({ position: stream.submitted + 1, source: stream.awaits, until: values[0] });
    // A callback's hold is urgent, since the host awaits it. A hold that lends memory to another device is not.
    if (kind === Kind.Hold) this.resumed(stream, urgent ? HOLDS.callback : HOLDS.device);
    if (kind === Kind.Lend) this.resumed(stream, HOLDS.library);
    this.#endStall(stream);
    stream.arrivals.shift();
  }

  memory(usedBytes: number): void {
    if (this.#take()) this.#journal.add(Row.Memory, nowUs(), usedBytes);
  }

  /** Must be called before progress is reported to the host, since the process may exit at any time after that. */
  finished(stream: ScheduledStream): void {
    this.#collect(stream, stream.finished);
    const now = nowUs();
    const drained = stream.finished === stream.submitted && (stream.held || stream.queue.length === 0);
    if (!drained && now - this.#flushedUs < FLUSH_EVERY_US) return;
    this.#journal.flush();
    this.#flushedUs = now;
  }

  close(): void {
    // Otherwise the report would show this device holding its memory for as long as the other devices run.
    if (this.#room > 0) this.memory(0);
    this.#journal.close();
  }

  /**
   * Collects timings up to `position`, and those of the streams that this one waited for. The host learns from this
   * stream that they have finished, and may exit before their own signals arrive.
   */
  #collect({ native, waits }: ScheduledStream, position: number): void {
    this.#stopwatch.collect(native, position);
    for (let wait = waits.at(0); wait && wait.position <= position; wait = waits.at(0)) {
      waits.shift();
      const { source, until } = wait;
      // Skip a source that is known to have got this far, since it may have closed, and one with more work, since it
      // will signal again.
      if (source.finished >= until || source.submitted > until) continue;
      this.#stopwatch.interrupt?.(source.native);
      this.#collect(source, until);
    }
  }

  /** Whether there is room for one more row. */
  #take(): boolean {
    if (this.#room === 0) this.#journal.add(Row.Full, nowUs());
    return this.#room-- > 0;
  }

  #endStall(stream: ScheduledStream): void {
    if (stream.stall === undefined) return;
    if (this.#take()) this.#journal.add(Row.Stall, stream.id, stream.stall, stream.stalledUs, nowUs());
    stream.stall = undefined;
  }

  #span(
    stream: ScheduledStream,
    position: number,
    work: number,
    arrivedUs: number,
    submittedUs: number,
    timing: Timing,
  ): void {
    const journal = this.#journal;
    let at = journal.reserve(Row.Span, 8);
    let { words } = journal;
    words[at] = stream.id;
    words[at + 1] = position;
    words[at + 2] = work;
    words[at + 3] = arrivedUs;
    words[at + 4] = submittedUs;
    words[at + 5] = timing.startUs;
    words[at + 6] = timing.endUs;
    words[at + 7] = (timing.incomplete ? SpanFlag.Incomplete : 0) | (timing.serial ? SpanFlag.Serial : 0);
    if (timing.nodes === undefined) return;
    for (const { node, startUs, endUs } of timing.nodes) {
      if (!this.#take()) return;
      at = journal.reserve(Row.Node, 3);
      words = journal.words;
      words[at] = node;
      words[at + 1] = startUs;
      words[at + 2] = endUs;
    }
  }
}
