// Tells the checker, or a trace file, what a device's commands do. docs/checking.md has the format.

import { fileURLToPath } from 'node:url';
import { Fifo } from '../../base/containers/fifo.js';
import { arraysSetFirst } from '../../check/first-use.js';
import type { TraceSink } from '../../check/session.js';
import { type Access, Kind, Mode, Space } from '../../command/command.js';
import type { DeviceInfo } from '../../command/protocol.js';
import { givenKernelsOf } from '../faults/culprit.js';
import { captureStack, userFrames } from '../faults/fault-text.js';
import type { BoundStep } from '../graph/graph.js';
import { type Allocation, NO_BLOCK } from '../memory/memory.js';
import { Hazards } from './hazards.js';
import { lastUsers } from './ordering.js';
import type { Command, StreamState, Subject } from './stream-state.js';

/**
 * The most retired commands that a stream keeps while the program has not waited for them. Past this, the older half
 * count as waited for.
 */
const MOST_UNOBSERVED = 20_000;
/** The same limit for the number of streams that have been freed. */
const MOST_CLOSED = 256;

/** Names that are free again are used first, which keeps the checker's clocks short. */
class Names {
  readonly #prefix: string;
  readonly #free: string[] = [];
  #count = 0;

  constructor(prefix: string) {
    this.#prefix = prefix;
  }

  take(onNew?: (name: string) => void): string {
    const free = this.#free.pop();
    if (free !== undefined) return free;
    const name = `${this.#prefix}${++this.#count}`;
    onNew?.(name);
    return name;
  }

  give(name: string): void {
    this.#free.push(name);
  }
}

/** Devices that share a sink share its names. */
const namesOf = new WeakMap<TraceSink, { devices: number; buffers: number; events: Names }>();

interface TracedStream {
  readonly name: string;
  /** Each command that the program has not yet waited for, with the event recorded after it. */
  readonly recent: Fifo<{ readonly command: Command; readonly event: string }>;
}

function locationOf(stack: string | undefined): { at?: string } {
  const frame = stack && userFrames(stack).find((line) => !/\((node:|<anonymous>)|at node:/.test(line));
  const match = frame && (/ \((.+):(\d+):\d+\)$/.exec(frame) ?? /at (?:async )?(.+):(\d+):\d+$/.exec(frame));
  if (!match) return {};
  return { at: `${match[1].startsWith('file:') ? fileURLToPath(match[1]) : match[1]}:${match[2]}` };
}

/** Which accesses the subject's kernels set before they first read them. Those need no earlier contents. */
function accessesSetFirst(subject: Subject | undefined): readonly boolean[] {
  if (subject?.type === 'kernel') return arraysSetFirst(subject.program);
  const setFirst: boolean[] = [];
  for (const { kernel, arrays } of (subject && 'fallback' in subject && subject.fallback?.launches) || []) {
    const params = kernel.program.params.filter(({ array }) => array);
    for (const [i, access] of arrays.entries()) {
      const { reads, writes } = params[i];
      if (typeof access === 'number' && (reads || writes))
        setFirst[access] ??= !reads || arraysSetFirst(kernel.program)[i];
    }
  }
  return setFirst;
}

function titleOf(kind: Kind, subject: Subject | undefined, accesses: readonly Access<Allocation>[]): string {
  if (subject) return subject.type === 'kernel' ? subject.program.name : subject.type;
  if (kind === Kind.Copy)
    return !accesses[0].memory.block.tracked ? 'upload' : accesses[1].memory.block.tracked ? 'copy' : 'download';
  return kind === Kind.Hold || kind === Kind.Marker ? 'host' : Kind[kind].toLowerCase();
}

export class Tracer {
  /** Present if the device checks for races inside its kernels. */
  readonly hazards: Hazards | undefined;
  readonly #sink: TraceSink;
  readonly #names: { devices: number; buffers: number; events: Names };
  readonly #device: number;
  readonly #prefix: string;
  readonly #streams: Names;
  readonly #traced = new Map<StreamState, TracedStream>();
  readonly #closed = new Set<StreamState>();
  readonly #buffers = new WeakMap<Allocation, string>();
  /**
   * The trace's stream for frees. Each free waits there for the buffer's last users, as it does on the device thread.
   */
  readonly #freeing: string;

  constructor(sink: TraceSink, device: DeviceInfo) {
    const { kind, name } = device;
    this.#sink = sink;
    if (sink.checks && kind === 'cpu') this.hazards = new Hazards(sink, device, (memory) => this.#buffers.get(memory));
    else if (sink.checks) sink.kernelsUnchecked(name);
    this.#names = namesOf.get(sink) ?? { devices: 0, buffers: 0, events: new Names('e') };
    namesOf.set(sink, this.#names);
    this.#device = this.#names.devices++;
    this.#prefix = this.#device === 0 ? '' : `device${this.#device}.`;
    this.#streams = new Names(`${this.#prefix}stream`);
    this.#freeing = `${this.#prefix}frees`;
    sink.declareStream(this.#freeing, this.#device);
  }

  open(stream: StreamState): void {
    const declare = (name: string): void => this.#sink.declareStream(name, this.#device);
    const name = stream.id === 0 ? `${this.#prefix}main` : this.#streams.take(declare);
    if (stream.id === 0) declare(name);
    this.#traced.set(stream, { name, recent: new Fifo() });
  }

  /** Called for a closed stream that has finished. It stays in the trace until the program has waited for it. */
  close(stream: StreamState): void {
    this.#closed.add(stream);
    const [oldest] = this.#closed;
    const last = this.#closed.size > MOST_CLOSED ? this.newest(oldest) : undefined;
    if (last) this.observe(last);
    for (const closed of this.#closed) {
      if (closed.past < closed.enqueued) continue;
      this.#streams.give(this.#tracedOf(closed).name);
      this.#traced.delete(closed);
      this.#closed.delete(closed);
    }
  }

  /** Returns the stream's last command, unless the program has already waited for it. */
  newest(stream: StreamState): Command | undefined {
    const recent = this.#traced.get(stream)?.recent;
    return recent?.at(recent.length - 1)?.command;
  }

  /** Gives a function to call once all that is enqueued now has been waited for. */
  observerOfAll(): () => void {
    const newest = [...this.#traced.keys()].flatMap((stream) => this.newest(stream) ?? []);
    return () => {
      for (const command of newest) this.observe(command);
    };
  }

  /**
   * The runtime itself orders every use after the allocation, so the trace records the allocation as a host operation.
   */
  allocated(allocation: Allocation, command?: Command): void {
    const { block, bytes } = allocation;
    if (block === NO_BLOCK) return;
    const buffer = `buffer${++this.#names.buffers}`;
    this.#buffers.set(allocation, buffer);
    const at = locationOf(command?.stack ?? captureStack());
    const stream = command && this.#tracedOf(command.stream).name;

    this.#sink.emit({ op: 'alloc', buffer, bytes, device: this.#device, ...at });
    if (block.space === Space.Pinned) this.#sink.emit({ op: 'host', writes: [buffer], name: 'zero', ...at });
    const writes = block.space === Space.Foreign ? [buffer] : [];
    if (stream) this.#sink.emit({ op: 'kernel', stream, writes, name: `allocate ${buffer}`, ...at });
  }

  freed(allocation: Allocation): void {
    const buffer = this.#buffers.get(allocation) as string;
    for (const user of lastUsers(allocation.block)) this.#wait(this.#freeing, user);
    this.#sink.emit({ op: 'free', buffer, stream: this.#freeing });
    this.#sink.forgetBuffer(buffer);
  }

  command(command: Command, hidden: boolean): void {
    const { kind, subject, accesses, source } = command;
    const { name: stream, recent } = this.#tracedOf(command.stream);
    if (source && !hidden) this.#wait(stream, source);
    else if (kind === Kind.Allocate) this.allocated(accesses[0].memory, command);
    else if (subject?.type === 'graph')
      for (const [i, step] of subject.steps.entries()) this.#work(stream, subject.bind(step, accesses), command, i);
    else this.#work(stream, command, command, 0);
    const event = this.#names.events.take();
    recent.push({ command, event });
    this.#sink.emit({ op: 'record', stream, event });
  }

  retired(command: Command, faulted: boolean): void {
    const { stream } = command;
    this.hazards?.flush(command, faulted);
    if (command.urgent) this.observe(command);
    else if (stream.retired - stream.past > MOST_UNOBSERVED) {
      this.observe(this.#tracedOf(stream).recent.at(MOST_UNOBSERVED / 2)?.command as Command);
    }
  }

  /** The program has learnt that this command finished, and with it all that came before. */
  observe(command: Command): void {
    if (command.past) return;
    this.#sink.emit({ op: 'sync', event: this.#eventAfter(command) });
    for (const [stream, position] of [...command.clock, [command.stream, command.position] as const]) {
      for (; stream.past < position; stream.past++)
        this.#names.events.give(this.#tracedOf(stream).recent.shift()?.event as string);
    }
  }

  #tracedOf(stream: StreamState): TracedStream {
    return this.#traced.get(stream) as TracedStream;
  }

  #eventAfter({ stream, position }: Command): string {
    return this.#tracedOf(stream).recent.at(position - stream.past - 1)?.event as string;
  }

  #wait(stream: string, source: Command): void {
    this.#sink.emit({ op: 'wait', stream, event: this.#eventAfter(source) });
  }

  #work(stream: string, { kind, subject, accesses }: BoundStep, command: Command, step: number): void {
    if (kind === Kind.Poison) return;
    const setFirst = accessesSetFirst(subject);
    const ranges = (...modes: Mode[]) =>
      accesses
        .map((access, i) => (setFirst[i] ? { ...access, mode: Mode.Write } : access))
        .filter(({ memory, mode, bytes }) => memory.block.tracked && bytes > 0 && modes.includes(mode))
        .map(({ memory, offset, bytes }) => ({ buffer: this.#buffers.get(memory) as string, offset, bytes }));
    const lists = {
      reads: ranges(Mode.Read),
      writes: ranges(Mode.Write, Mode.Overwrite),
      accumulates: ranges(Mode.Accumulate),
    };
    // A borrower may be the first to write what it is lent.
    if (kind === Kind.Lend) lists.writes = lists.accumulates.splice(0);
    const touched = Object.entries(lists).filter(([, list]) => list.length > 0);
    if (touched.length === 0 && kind !== Kind.Launch) return;
    const label = { stream, name: titleOf(kind, subject, accesses), ...locationOf(command.stack) };
    const { opCount, findingCount } = this.#sink;
    // The CPU device tracks exactly which elements a kernel reads, while the checker knows only whole arguments. So the
    // checker leaves these buffers to the device.
    const exact = (this.hazards && givenKernelsOf(subject).length > 0 ? accesses : [])
      .filter(({ memory: { block } }) => block.space === Space.Device && !block.lent)
      .map(({ memory }) => this.#buffers.get(memory) as string);
    this.#sink.emit({ op: 'kernel', ...label, ...Object.fromEntries(touched) }, exact);
    const found = this.#sink.findingCount > findingCount;
    this.hazards?.traced(command, step, { site: { op: opCount, type: 'kernel', ...label }, found });
  }
}
