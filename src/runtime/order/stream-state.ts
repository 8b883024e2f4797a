// The JavaScript thread's record of a stream, and of its commands until they finish.

import { Fifo } from '../../base/containers/fifo.js';
import type { Access, KernelDefinition, Kind, Mode, Timer } from '../../command/command.js';
import type { CallDefinition } from '../../command/fallback.js';
import type { Graph } from '../graph/graph.js';
import type { Allocation } from '../memory/memory.js';

/** What a command runs. */
export type Subject = KernelDefinition | CallDefinition | Graph | Timer;

export class Use implements Access<Allocation> {
  readonly memory: Allocation;
  readonly offset: number;
  readonly bytes: number;
  readonly mode: Mode;
  /** Set when its command is enqueued. */
  command!: Command;

  constructor(memory: Allocation, offset: number, bytes: number, mode: Mode) {
    this.memory = memory;
    this.offset = offset;
    this.bytes = bytes;
    this.mode = mode;
  }
}

/**
 * A vector clock: for each other stream, the newest position known to come earlier. It is immutable, so commands can
 * share it.
 */
export type Clock = ReadonlyMap<StreamState, number>;

export const NO_CLOCK: Clock = new Map();
export const NONE: readonly never[] = [];

export class Command {
  /** A `Pending` command gets its real kind, subject, accesses and values when it is completed. */
  kind: Kind;
  readonly stream: StreamState;
  subject: Subject | undefined;
  accesses: readonly Use[];
  values: readonly number[];
  position = 0;
  number = 0;
  urgent = false;
  clock = NO_CLOCK;
  /** For a `Wait`, the command that it waits for. */
  source: Command | undefined;
  /** Under FRESHET_SYNC, where it was enqueued. */
  stack: string | undefined;
  /** Called as it retires, with what failed it, if anything. */
  onRetire: ((errors: readonly Error[] | undefined) => void) | undefined;
  /** Called if the watchdog finds it stuck behind an overdue command. It may still retire later. */
  onStuck: ((error: Error) => void) | undefined;
  /** Further callbacks to run when it retires. */
  watchers: (() => void)[] | undefined;

  constructor(
    kind: Kind,
    stream: StreamState,
    subject: Subject | undefined,
    accesses: readonly Use[],
    values: readonly number[],
  ) {
    this.kind = kind;
    this.stream = stream;
    this.subject = subject;
    this.accesses = accesses;
    this.values = values;
  }

  get finished(): boolean {
    return this.position <= this.stream.retired;
  }

  /** Whether ordering may take it as finished. */
  get past(): boolean {
    return this.position <= this.stream.past;
  }

  /** Whether this is the given command, or cannot run until that one has finished. */
  isBehind({ stream, position }: Command): boolean {
    return (this.stream === stream ? this.position : (this.clock.get(stream) ?? 0)) >= position;
  }

  /**
   * Drops the command's references. Blocks remember their last users, and those must not keep a chain of earlier
   * commands alive.
   */
  forget(): void {
    this.accesses = NONE;
    if (this.past) this.clock = NO_CLOCK;
    this.subject = this.source = this.stack = this.onRetire = this.onStuck = this.watchers = undefined;
  }
}

export class StreamState {
  readonly id: number;
  readonly unfinished = new Fifo<Command>();
  /** What `stream.free()` frees. The main stream, which cannot be freed, keeps no list. */
  readonly allocations: Set<Allocation> | undefined;
  /** No waits are derived for its commands, except those for memory that the program cannot see. */
  readonly manual: boolean;
  /** Unfinished commands that were issued on this stream but run on another. See `Timeline.fork`. */
  readonly forked = new Set<Command>();
  enqueued = 0;
  /** Kept only under a watchdog. */
  started = 0;
  retired = 0;
  /**
   * The position up to which ordering treats commands as finished. It equals `retired`, except under the checker. There
   * it advances only when the program waits, so that lucky timing cannot hide a race.
   */
  past = 0;
  clock = NO_CLOCK;
  open = true;

  constructor(id: number, manual: boolean) {
    this.id = id;
    this.manual = manual;
    this.allocations = id === 0 ? undefined : new Set();
  }

  /** Whether this stream's next command is sure to run after that one. */
  follows(command: Command): boolean {
    const { stream, position } = command;
    return stream === this || position <= stream.past || (this.clock.get(stream) ?? 0) >= position;
  }
}
