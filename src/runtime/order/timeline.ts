// A device's one stream of commands: orders each as it is enqueued, and retires each as it finishes.

import type { DeviceLost } from '../../base/errors.js';
import { Kind, NO_HANDLE } from '../../command/command.js';
import type { LaneOptions, Loan, Report, Settings } from '../../command/protocol.js';
import { sendCommand } from '../../command/records.js';
import { captureStack } from '../faults/fault-text.js';
import type { Faults } from '../faults/faults.js';
import { Prints } from '../faults/prints.js';
import type { Link, Listener } from '../link.js';
import { Subjects } from '../subjects.js';
import { HostCalls } from './host-calls.js';
import { clockAfter, remember, rivalsOf } from './ordering.js';
import { Command, NO_CLOCK, NONE, Queue, type Use } from './queue.js';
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
  /** Who waits to hear of each `Lend` command, by its number. */
  readonly borrowers = new Map<number, (loan: Loan) => void>();
  /** Who serves each graph's calls of the host, by its number. */
  readonly hosts = new Map<number, (node: number) => void>();
  /** The `Hold` and `Lend` commands that have not been resumed. */
  holds = 0;
  /** Asked for when the device has run out of memory. */
  onShortage: () => void = () => {};
  readonly #link: Link;
  readonly #faults: Faults;
  readonly #keepStacks: boolean;
  readonly #queues = new Map<number, Queue>();
  readonly #spares: Queue[] = [];
  readonly #prints = new Prints();
  #queueCount = 0;
  #number = 0;
  #pollAt = 0;
  #unfinished = 0;

  constructor(link: Link, faults: Faults, { sync, watchdogMs }: Settings, tracer: Tracer | undefined) {
    this.watchdog =
      watchdogMs === undefined
        ? undefined
        : new Watchdog(watchdogMs, link, faults, () => this.queues, faults.device.kind === 'cpu');
    this.tracer = tracer;
    this.hostCalls = new HostCalls(link, () => this.queues);
    this.#link = link;
    this.#faults = faults;
    this.#keepStacks = sync || tracer !== undefined;
    this.subjects = new Subjects(link.requests);
    link.listener = this;
  }

  get busy(): boolean {
    return this.#unfinished > 0;
  }

  get queues(): Iterable<Queue> {
    return this.#queues.values();
  }

  openQueue(options: LaneOptions, manual: boolean): Queue {
    const queue = new Queue(this.#queueCount++, manual);
    this.tracer?.open(queue);
    this.#queues.set(queue.id, queue);
    this.#link.requests.post({ type: 'openStream', stream: queue.id, options });
    return queue;
  }

  /** A stream with nothing held on it, for the host's own access to memory. */
  takeSpare(): Queue {
    return this.#spares.pop() ?? this.openQueue({ high: false, handle: NO_HANDLE }, false);
  }

  giveSpare(queue: Queue): void {
    if (this.#spares.length < MOST_SPARES) this.#spares.push(queue);
    else this.closeQueue(queue);
  }

  closeQueue(queue: Queue): void {
    this.join(queue);
    queue.open = false;
    this.afterAll([queue], () => {
      this.tracer?.close(queue);
      this.#queues.delete(queue.id);
      // A clock names other streams, so one closed stream would keep a chain of earlier ones alive.
      queue.clock = NO_CLOCK;
      this.#link.requests.post({ type: 'closeStream', stream: queue.id });
    });
  }

  /** Throws if the program has run too far ahead. Callers ask before they change anything. */
  admit(): void {
    // A loop that never awaits must still let go of what has finished.
    if (this.#number >= this.#pollAt) {
      this.#pollAt = this.#number + POLL_EVERY;
      this.#link.poll();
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
    const { queue, accesses } = command;
    this.order(queue, accesses);
    this.#append(command, command.subject ? this.subjects.idOf(command.subject) : 0);
    for (let i = 0; i < accesses.length; i++) {
      accesses[i].command = command;
      remember(accesses[i]);
    }
  }

  /** Adds the waits that a command with these accesses needs. */
  order(queue: Queue, accesses: readonly Use[]): void {
    if (this.#queues.size === 1) return;
    if (queue.manual) this.#followOrdered(queue, accesses);
    for (const rival of rivalsOf(queue, accesses) ?? NONE) {
      if (!queue.manual) this.waitFor(queue, rival);
      // Whether hidden memory needs a wait is luck, so neither the clock nor the checker may count on one.
      else if (!rival.finished) this.#wait(queue, rival, true);
    }
  }

  #followOrdered(queue: Queue, accesses: readonly Use[]): void {
    for (const { memory } of accesses) {
      if (memory.ordered) for (const { command } of memory.block.history) this.waitFor(queue, command);
    }
  }

  waitFor(queue: Queue, source: Command): void {
    if (queue.follows(source)) return;
    queue.clock = clockAfter(queue, source);
    this.#wait(queue, source, false);
  }

  /**
   * Counts a command of another stream as this one's. Commands that conflict with it wait for it anyway, so the stream
   * as a whole does only at a `join`.
   */
  leaveBehind(queue: Queue, command: Command): void {
    queue.stragglers.add(command);
    this.onRetire(command, () => queue.stragglers.delete(command));
  }

  /** For a command that stands for all that was called on its stream before it, such as an event or a callback. */
  join(queue: Queue): void {
    if (queue.stragglers.size === 0) return;
    for (const command of queue.stragglers) this.waitFor(queue, command);
    queue.stragglers.clear();
  }

  #wait(queue: Queue, source: Command, hidden: boolean): void {
    const wait = new Command(Kind.Wait, queue, undefined, NONE, [source.position]);
    wait.source = source;
    this.#append(wait, source.queue.id, hidden);
  }

  /** Calls back when an unfinished command retires. */
  onRetire(command: Command, callback: () => void): void {
    command.watchers ??= [];
    command.watchers.push(callback);
  }

  /** The same, where it is the program that waits. */
  retirement(command: Command): Promise<void> {
    return this.hostCalls.watch(new Promise((resolve) => this.onRetire(command, resolve)), [command]);
  }

  /** Enqueues a command that the host waits for. With `onStuck`, it is the program that waits. */
  await(command: Command, callback: NonNullable<Command['onRetire']>, onStuck?: Command['onStuck']): void {
    command.onStuck = onStuck;
    command.urgent = true;
    command.onRetire = callback;
    this.enqueue(command);
    this.watchdog?.warn(command);
    this.#link.hurry();
  }

  /** The last unfinished command of each of these streams. */
  lastOf(queues: Iterable<Queue>): Command[] {
    return [...queues].flatMap(({ unfinished }) => unfinished.at(unfinished.length - 1) ?? []);
  }

  /** Calls back once all that these streams now hold has finished. */
  afterAll(queues: Iterable<Queue>, callback: () => void): void {
    this.afterCommands(this.lastOf(queues), callback);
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

  /** Lets a stream go on past its `Hold` or `Lend`, or a graph past its call of the host. */
  resume({ number, kind }: Command, failed = false): void {
    if (kind !== Kind.Graph) this.holds--;
    this.#link.post({ type: 'resume', number, failed });
    this.#link.watch();
  }

  progress(stream: number, position: number): void {
    const queue = this.#queues.get(stream);
    if (queue) this.#retire(queue, position);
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
    for (const queue of [...this.#queues.values()]) {
      for (let command = queue.unfinished.shift(); command; command = queue.unfinished.shift()) {
        this.#finish(command, [error]);
      }
    }
  }

  #started(stream: number, position: number): void {
    const queue = this.#queues.get(stream);
    if (queue) queue.started = position;
    this.watchdog?.arm();
  }

  #append(command: Command, target: number, hidden = false): void {
    const { queue } = command;
    command.position = ++queue.enqueued;
    command.number = ++this.#number;
    command.clock = queue.clock;
    if (this.#keepStacks) command.stack = captureStack();
    queue.unfinished.push(command);
    sendCommand(this.#link.requests, queue.id, target, command);
    if (command.kind === Kind.Graph && queue.unfinished.length === 1) this.#stopIfSpoiled(command);
    this.tracer?.command(command, hidden);
    if (this.#unfinished++ === 0 || !this.#link.holding || this.#link.requests.batching) this.#link.watch();
  }

  /** A stream's report may come before that of one it waited for, so waits are followed to keep causes first. */
  #retire(queue: Queue, position: number): void {
    while (queue.retired < position) {
      const source = queue.unfinished.at(0)?.source;
      if (source && !source.finished) this.#retire(source.queue, source.position);
      const command = queue.unfinished.shift() as Command;
      this.#prints.flush(command);
      this.#finish(command, this.#faults.settle(command));
    }
    const next = queue.unfinished.at(0);
    if (next?.kind === Kind.Graph) this.#stopIfSpoiled(next);
  }

  /** For a graph all of whose causes have retired. On spoiled data its loops might never end. */
  #stopIfSpoiled(command: Command): void {
    const { subject, queue, number } = command;
    if (subject?.type === 'graph' && subject.loops && this.#faults.stop(command))
      this.#link.post({ type: 'stop', stream: queue.id, number });
  }

  #finish(command: Command, errors: readonly Error[] | undefined): void {
    const { onRetire, watchers, queue } = command;
    queue.retired++;
    if (this.tracer) this.tracer.retired(command, errors !== undefined);
    else queue.past = queue.retired;
    this.#unfinished--;
    command.forget();
    onRetire?.(errors);
    if (watchers) for (const watcher of watchers) watcher();
  }
}
