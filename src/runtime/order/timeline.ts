// All of a device's commands, across its streams. The timeline orders each as it is enqueued, and retires each as it
// finishes.

import type { DeviceLost } from '../../base/errors.js';
import { shareTime } from '../../base/slices.js';
import { Kind, NO_HANDLE } from '../../command/command.js';
import type { Loan, Report, Settings, StreamSettings } from '../../command/protocol.js';
import { sendCommand } from '../../command/records.js';
import { captureStack } from '../faults/fault-text.js';
import type { Faults } from '../faults/faults.js';
import { Prints } from '../faults/prints.js';
import type { Link, Listener } from '../link.js';
import { Subjects } from '../subjects.js';
import { HostCalls } from './host-calls.js';
import { clockAfter, conflictsOf, remember } from './ordering.js';
import { Command, NO_CLOCK, NONE, StreamState, type Subject, type Use } from './stream-state.js';
import type { Tracer } from './tracer.js';
import { Watchdog } from './watchdog.js';

const MOST_UNFINISHED = 1_000_000;
const MOST_SPARES = 16;
const POLL_EVERY = 128;

export class Timeline implements Listener {
  readonly subjects: Subjects;
  readonly hostCalls: HostCalls;
  readonly tracer: Tracer | undefined;
  readonly watchdog: Watchdog | undefined;
  /**
   * Whether compiling may be left until after a command's call. The checker reads each command as it is enqueued, and the
   * adversarial schedule's choices must not depend on timing.
   */
  readonly defers: boolean;
  /** The callback that receives the loan of each `Lend` command, by command number. */
  readonly borrowers = new Map<number, (loan: Loan) => void>();
  /** The function that runs the host callbacks of each graph launch, by command number. */
  readonly hosts = new Map<number, (node: number) => void>();
  /** The `Hold` and `Lend` commands that have not been resumed. */
  holds = 0;
  /** Called when the device has run out of memory. */
  onShortage: () => void = () => {};
  readonly #link: Link;
  readonly #faults: Faults;
  readonly #keepStacks: boolean;
  readonly #streams = new Map<number, StreamState>();
  readonly #spares: StreamState[] = [];
  readonly #prints = new Prints();
  #streamCount = 0;
  #number = 0;
  #pollAt = 0;
  #unfinished = 0;

  constructor(link: Link, faults: Faults, { sync, watchdogMs, adversary }: Settings, tracer: Tracer | undefined) {
    this.watchdog =
      watchdogMs === undefined
        ? undefined
        : new Watchdog(watchdogMs, link, faults, () => this.streams, faults.device.kind === 'cpu');
    this.tracer = tracer;
    this.hostCalls = new HostCalls(link, () => this.streams);
    this.#link = link;
    this.#faults = faults;
    this.#keepStacks = sync || tracer !== undefined;
    this.defers = tracer === undefined && adversary === undefined;
    this.subjects = new Subjects(link.requests, this.defers);
    link.listener = this;
  }

  get busy(): boolean {
    return this.#unfinished > 0;
  }

  get streams(): Iterable<StreamState> {
    return this.#streams.values();
  }

  openStream(options: StreamSettings = { high: false, handle: NO_HANDLE }, manual = false): StreamState {
    const stream = new StreamState(this.#streamCount++, manual);
    this.tracer?.open(stream);
    this.#streams.set(stream.id, stream);
    this.#link.requests.post({ type: 'openStream', stream: stream.id, options });
    return stream;
  }

  /** Takes an internal stream that has no hold on it, for the host's own accesses to memory. */
  takeSpare(): StreamState {
    return this.#spares.pop() ?? this.openStream();
  }

  giveSpare(stream: StreamState): void {
    if (this.#spares.length < MOST_SPARES) this.#spares.push(stream);
    else this.closeStream(stream);
  }

  closeStream(stream: StreamState): void {
    this.join(stream);
    stream.open = false;
    this.afterAll([stream], () => {
      this.tracer?.close(stream);
      this.#streams.delete(stream.id);
      // A clock names other streams, so one closed stream would keep a chain of earlier ones alive.
      stream.clock = NO_CLOCK;
      this.#link.requests.post({ type: 'closeStream', stream: stream.id });
    });
  }

  /** Throws if the program has run too far ahead of the device. Call it before changing any state. */
  admit(): void {
    // Poll now and then, so that a loop that never awaits still retires finished commands.
    if (this.#number >= this.#pollAt) {
      this.#pollAt = this.#number + POLL_EVERY;
      this.#link.poll();
      shareTime();
    }
    if (this.#unfinished < MOST_UNFINISHED) return;
    this.#link.poll();
    if (this.#unfinished < MOST_UNFINISHED) return;
    throw new RangeError(
      `${MOST_UNFINISHED} commands are unfinished. Put "await stream.ready" in the loop, to let the device catch up.`,
    );
  }

  /** Adds the command to its stream, after the waits that its accesses call for. */
  enqueue(command: Command): void {
    const { stream, accesses } = command;
    this.order(stream, accesses);
    this.#append(command, command.subject ? this.subjects.idOf(command.subject) : 0);
    for (let i = 0; i < accesses.length; i++) {
      accesses[i].command = command;
      remember(accesses[i]);
    }
  }

  /**
   * Gives a `Pending` command its work. No waits can be added now, so the accesses that it was enqueued with must cover
   * these, except for memory that only its own stream uses.
   */
  complete(
    command: Command,
    kind: Kind,
    subject: Subject | undefined,
    accesses: readonly Use[],
    values: readonly number[],
  ): void {
    if (command.finished) return;
    const target = subject ? this.subjects.idOf(subject) : 0;
    Object.assign(command, { kind, subject, accesses, values });
    const ranges = accesses.map(({ memory, offset, bytes }) => ({ memory: memory.blockId, offset, bytes }));
    this.#link.post({ type: 'complete', number: command.number, work: { kind, target, accesses: ranges, values } });
    if (command.stream.unfinished.at(0) === command) this.#stopIfInputFaulted(command);
  }

  /** Adds the waits that a command with these accesses needs. */
  order(stream: StreamState, accesses: readonly Use[]): void {
    if (this.#streams.size === 1) return;
    if (stream.manual) this.#followOrdered(stream, accesses);
    for (const earlier of conflictsOf(stream, accesses) ?? NONE) {
      if (!stream.manual) this.waitFor(stream, earlier);
      // A wait that comes from reusing a block is a matter of luck, so it goes into neither the stream's clock nor the
      // checker's trace.
      else if (!earlier.finished) this.#wait(stream, earlier, true);
    }
  }

  #followOrdered(stream: StreamState, accesses: readonly Use[]): void {
    for (const { memory } of accesses) {
      if (memory.ordered) for (const { command } of memory.block.history) this.waitFor(stream, command);
    }
  }

  waitFor(stream: StreamState, source: Command): void {
    if (stream.follows(source)) return;
    stream.clock = clockAfter(stream, source);
    this.#wait(stream, source, false);
  }

  /**
   * Counts a command on another stream as part of this one. Conflicting commands wait for it through their accesses,
   * and the stream as a whole waits for it only at a `join`.
   */
  fork(stream: StreamState, command: Command): void {
    stream.forked.add(command);
    this.onRetire(command, () => stream.forked.delete(command));
  }

  /**
   * Makes the stream wait for its forked commands. Call it before a command that must follow all the stream's earlier
   * work, such as an event or a callback.
   */
  join(stream: StreamState): void {
    if (stream.forked.size === 0) return;
    for (const command of stream.forked) this.waitFor(stream, command);
    stream.forked.clear();
  }

  #wait(stream: StreamState, source: Command, hidden: boolean): void {
    const wait = new Command(Kind.Wait, stream, undefined, NONE, [source.position]);
    wait.source = source;
    this.#append(wait, source.stream.id, hidden);
  }

  /** Calls back when an unfinished command retires. */
  onRetire(command: Command, callback: () => void): void {
    command.watchers ??= [];
    command.watchers.push(callback);
  }

  /** Resolves when the command retires. Use it when the program itself waits, so that a deadlock is detected. */
  retirement(command: Command): Promise<void> {
    return this.hostCalls.watch(new Promise((resolve) => this.onRetire(command, resolve)), [command]);
  }

  /** Enqueues a command that the host waits for. Pass `onStuck` when the program itself is waiting. */
  await(command: Command, callback: NonNullable<Command['onRetire']>, onStuck?: Command['onStuck']): void {
    command.onStuck = onStuck;
    command.urgent = true;
    command.onRetire = callback;
    this.enqueue(command);
    this.watchdog?.warn(command);
    this.#link.hurry();
  }

  /** The last unfinished command of each of these streams. */
  lastOf(streams: Iterable<StreamState>): Command[] {
    return [...streams].flatMap(({ unfinished }) => unfinished.at(unfinished.length - 1) ?? []);
  }

  /** Calls back once all the commands enqueued on these streams so far have finished. */
  afterAll(streams: Iterable<StreamState>, callback: () => void): void {
    this.afterCommands(this.lastOf(streams), callback);
  }

  afterCommands(commands: readonly Command[], callback: () => void): void {
    let remaining = 1;
    const one = (): void => {
      if (--remaining === 0) callback();
    };
    for (const command of commands) {
      if (command.finished) continue;
      remaining++;
      this.onRetire(command, one);
    }
    one();
  }

  /** Resumes a stream at its `Hold` or `Lend`, or a graph at its host callback. */
  resume({ number, kind }: Command, failed = false): void {
    if (kind !== Kind.Graph) this.holds--;
    this.#link.post({ type: 'resume', number, failed });
    this.#link.watch();
  }

  progress(id: number, position: number): void {
    const stream = this.#streams.get(id);
    if (stream) this.#retire(stream, position);
  }

  report(report: Report): void {
    if (report.type === 'failure') this.#faults.note(report.number, report.failure);
    else if (report.type === 'hazards') this.tracer?.hazards?.note(report.number, report.node, report.hazards);
    else if (report.type === 'overflow') this.#faults.suspect(this.#number);
    else if (report.type === 'collect') this.onShortage();
    else if (report.type === 'host') this.hosts.get(report.number)?.(report.node);
    else if (report.type === 'printed') this.#prints.note(report.lines, report.dropped);
    else if (report.type === 'started') this.#started(report.stream, report.position);
    else if (report.type === 'lent') this.borrowers.get(report.number)?.(report.loan);
  }

  lost(error: DeviceLost): void {
    this.#faults.lose(error);
    for (const stream of [...this.#streams.values()]) {
      for (let command = stream.unfinished.shift(); command; command = stream.unfinished.shift()) {
        this.#finish(command, [error]);
      }
    }
  }

  #started(id: number, position: number): void {
    const stream = this.#streams.get(id);
    if (stream) stream.started = position;
    this.watchdog?.arm();
  }

  #append(command: Command, target: number, hidden = false): void {
    const { stream } = command;
    command.position = ++stream.enqueued;
    command.number = ++this.#number;
    command.clock = stream.clock;
    if (this.#keepStacks) command.stack = captureStack();
    stream.unfinished.push(command);
    sendCommand(this.#link.requests, stream.id, target, command);
    if (command.kind === Kind.Graph && stream.unfinished.length === 1) this.#stopIfInputFaulted(command);
    this.tracer?.command(command, hidden);
    if (this.#unfinished++ === 0 || !this.#link.holding || this.#link.requests.batching) this.#link.watch();
  }

  /**
   * A stream may report progress before one that it waited for does. So the source of each wait is retired first, which
   * keeps causes before their effects.
   */
  #retire(stream: StreamState, position: number): void {
    while (stream.retired < position) {
      const source = stream.unfinished.at(0)?.source;
      if (source && !source.finished) this.#retire(source.stream, source.position);
      const command = stream.unfinished.shift() as Command;
      this.#prints.flush(command, this.#faults.device);
      this.#finish(command, this.#faults.settle(command));
    }
    const next = stream.unfinished.at(0);
    if (next?.kind === Kind.Graph) this.#stopIfInputFaulted(next);
  }

  /**
   * Stops a graph's loops if its inputs depend on a fault, since they might never end. All its dependencies must have
   * retired.
   */
  #stopIfInputFaulted(command: Command): void {
    const { subject, stream, number } = command;
    if (subject?.type === 'graph' && subject.loops && this.#faults.stop(command))
      this.#link.post({ type: 'stop', stream: stream.id, number });
  }

  #finish(command: Command, errors: readonly Error[] | undefined): void {
    const { onRetire, watchers, stream } = command;
    stream.retired++;
    if (this.tracer) this.tracer.retired(command, errors !== undefined);
    else stream.past = stream.retired;
    this.#unfinished--;
    command.forget();
    onRetire?.(errors);
    if (watchers) for (const watcher of watchers) watcher();
  }
}
