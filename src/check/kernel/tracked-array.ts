// Judges each access to an array against those that its element remembers, and then remembers it.
//
// An element keeps its last plain write, and enough earlier reads that any write ordered after those is ordered after
// all of them. Its history lists the atomic operations since that write, and earlier stores of the same value that
// raced with it.

import type { AccessMode } from '../../command/hazard.js';
import { ASYNC_COPY, Effect, type MonitoredShared, THREAD_MASK } from '../../kernel/monitor.js';
import type { Order } from './order.js';
import { HISTORY, KIND, MORE_READS, NEXT, OLDEST, OTHER_READ, READ, type Shadow, UNWRITTEN, WRITE } from './shadow.js';

/** The kind of a plain store in a history, where an atomic operation's is its `Effect`. */
const PLAIN_STORE = 32 | Effect.Writes;

const BLIND_UPDATE = Effect.Reads | Effect.Writes | Effect.Updates;

const LONG_HISTORY = 64;

export interface Stamp {
  readonly epoch: number;
  readonly actor: number;
  readonly mode: AccessMode;
}

export interface Judge {
  readonly order: Order;
  /** Once this is false, accesses are not looked at. */
  readonly active: boolean;
  conflict(array: TrackedArray, index: number, actor: number, mode: AccessMode, earlier: Stamp, benign: boolean): void;
  unwritten(array: TrackedArray, index: number, actor: number, mode: AccessMode): void;
}

export interface Traits {
  /** The place of the argument among the launch's arrays, or undefined for shared memory. */
  readonly argument: number | undefined;
  /** The offset of its first element in the shadow. Arguments that overlap share one shadow. */
  readonly offset: number;
  /** Whether anything writes that memory in this launch, and whether any access to it is not atomic. */
  readonly written: boolean;
  readonly plain: boolean;
  /** For a PTX kernel, whose hazards count in bytes: the bytes of an element. */
  readonly scale?: number;
}

export class TrackedArray implements MonitoredShared {
  readonly argument: number | undefined;
  readonly scale: number;
  readonly #judge: Judge;
  readonly #order: Order;
  readonly #shadow: Shadow;
  readonly #offset: number;
  readonly #written: boolean;
  readonly #plain: boolean;
  #mayBeUnwritten = false;
  /** The cells with a long history that a read was found to follow, so that the rest of its block need not walk it. */
  #cleared: Map<number, { readonly barrierEpoch: number; readonly clock: number }> | undefined;
  #walked = 0;

  constructor(judge: Judge, shadow: Shadow, { argument, offset, written, plain, scale = 1 }: Traits) {
    this.scale = scale;
    this.argument = argument;
    this.#judge = judge;
    this.#order = judge.order;
    this.#shadow = shadow;
    this.#offset = offset;
    this.#written = written;
    this.#plain = plain;
  }

  clear(): void {
    this.#shadow.clear();
  }

  read(index: number, actor: number): void {
    if (!this.#judge.active) return;
    const cell = this.#shadow.cell(index + this.#offset);
    const { words } = this.#shadow;
    const { epoch, barrierEpoch, blockEpoch, hasOnlyBarriers } = this.#order;
    const written = words[cell + WRITE];
    const settled = written === 0 || (written < barrierEpoch && written >= blockEpoch);
    if (!settled || words[cell + HISTORY] !== 0) this.#followsWrites(cell, index, actor);
    if (!this.#written) return;

    // The two commonest cases of `#keepRead`: the first read since a barrier, and one more that adds nothing.
    const first = words[cell + READ];
    if (first === 0 || (first < barrierEpoch && first >= blockEpoch)) {
      words[cell + READ] = epoch;
      words[cell + READ + 1] = actor;
    } else if (!hasOnlyBarriers || words[cell + OTHER_READ] < barrierEpoch || !this.#coversRead(cell, actor)) {
      this.#keepRead(cell, actor);
    }
  }

  /** One load of several elements. Some may be padding, so it counts as undefined only if all of them are. */
  readTogether(first: number, end: number, actor: number): void {
    if (!this.#judge.active) return;
    for (let index = first; index < end && !this.#mayBeUnwritten; index++) {
      const cell = this.#shadow.cell(index + this.#offset);
      this.#mayBeUnwritten = this.#shadow.words[cell + WRITE] !== UNWRITTEN;
    }
    for (let index = first; index < end; index++) this.read(index, actor);
    this.#mayBeUnwritten = false;
  }

  readEarly(index: number, actor: number): void {
    if (!this.#judge.active) return;
    const cell = this.#shadow.cell(index + this.#offset);
    const { words } = this.#shadow;
    if (words[cell + WRITE] === UNWRITTEN) this.#judge.unwritten(this, index, actor, 'read');
    else if (words[cell + WRITE] !== 0) this.#conflict(index, actor, 'read', cell + WRITE, 'write');
    else if (words[cell + HISTORY] !== 0) this.#conflict(index, actor, 'read', words[cell + HISTORY], 'atomic');
    // A write that follows any read that is already kept follows this one too.
    if (!this.#written || words[cell + READ] !== 0) return;
    words[cell + READ] = this.#order.blockEpoch;
    words[cell + READ + 1] = actor;
  }

  write(index: number, actor: number, unchanged: boolean): void {
    if (!this.#judge.active) return;
    const cell = this.#shadow.cell(index + this.#offset);
    const order = this.#order;
    let { words } = this.#shadow;
    const followed = order.precedes(words[cell + WRITE], words[cell + WRITE + 1], actor & THREAD_MASK);
    if (!followed || words[cell + HISTORY] !== 0) {
      this.#overwrite(cell, index, actor, followed, unchanged);
      ({ words } = this.#shadow);
    }
    if (words[cell + READ] !== 0) this.#followsReads(cell, index, actor, 'write');
    if (words[cell + MORE_READS] !== 0) this.#shadow.drop(cell + MORE_READS);
    if (order.usesClocks) this.#shadow.releases.delete(cell);
    words[cell + WRITE] = order.epoch;
    words[cell + WRITE + 1] = actor;
  }

  atomic(index: number, actor: number, effect: Effect): void {
    if (!this.#judge.active) return;
    const shadow = this.#shadow;
    const order = this.#order;
    const cell = shadow.cell(index + this.#offset);
    const { words } = shadow;
    const thread = actor & THREAD_MASK;
    if (words[cell + WRITE] === UNWRITTEN) {
      if (effect & Effect.Reads) this.#judge.unwritten(this, index, actor, 'atomic');
      if (effect & Effect.Writes) words[cell + WRITE] = 0;
    }
    if (order.usesClocks) order.atomic(thread, effect, shadow.releaseAt(cell));
    if (!this.#plain) return;

    if (!order.precedes(words[cell + WRITE], words[cell + WRITE + 1], thread))
      this.#conflict(index, actor, 'atomic', cell + WRITE, 'write');
    if (effect & Effect.Writes && words[cell + READ] !== 0) this.#followsReads(cell, index, actor, 'atomic');
    const newest = words[cell + HISTORY];
    if (newest !== 0 && (effect | words[newest + KIND]) & Effect.InBlock)
      this.#sharesScope(newest, index, actor, effect);
    if (newest !== 0 && words[newest + KIND] === PLAIN_STORE) {
      this.#followsHistory(cell, index, actor, 'atomic');
    } else if (newest !== 0 && effect === BLIND_UPDATE && this.#coversUpdate(newest)) {
      return;
    } else if (newest !== 0 && words[newest + KIND] === effect && words[newest + 1] === actor) {
      // A thread that spins on an atomic adds no new information with each iteration.
      if (words[newest] === order.epoch) return;
    }
    this.#append(cell + HISTORY, order.epoch, actor, effect);
  }

  /** An atomic whose scope is a block races with those of other blocks. */
  #sharesScope(node: number, index: number, actor: number, effect: Effect): void {
    const { words } = this.#shadow;
    if (!((effect | words[node + KIND]) & Effect.Writes) || this.#order.isOfRunningBlock(words[node])) return;
    if (!this.#order.precedes(words[node], words[node + 1], actor & THREAD_MASK))
      this.#conflict(index, actor, 'atomic', node, 'atomic');
  }

  /** Without fences, whatever races with an update whose result is unused races with such a one of an earlier block. */
  #coversUpdate(node: number): boolean {
    const { words } = this.#shadow;
    const { usesClocks, gridEpoch, blockEpoch } = this.#order;
    return !usesClocks && words[node + KIND] === BLIND_UPDATE && words[node] >= gridEpoch && words[node] < blockEpoch;
  }

  #followsWrites(cell: number, index: number, actor: number): void {
    const { words } = this.#shadow;
    if (words[cell + WRITE] === UNWRITTEN) {
      if (!this.#mayBeUnwritten) this.#judge.unwritten(this, index, actor, 'read');
    } else if (!this.#order.precedes(words[cell + WRITE], words[cell + WRITE + 1], actor & THREAD_MASK))
      this.#conflict(index, actor, 'read', cell + WRITE, 'write');
    const newest = words[cell + HISTORY];
    if (newest === 0) return;
    const { barrierEpoch } = this.#order;
    const clock = this.#order.clockOf(actor & THREAD_MASK);
    const cleared = this.#cleared?.get(cell);
    const behindBarrier = words[newest] < barrierEpoch;
    if (behindBarrier && cleared?.barrierEpoch === barrierEpoch && cleared.clock === clock) return;
    this.#walked = 0;
    if (!this.#followsHistory(cell, index, actor, 'read') || !behindBarrier || this.#walked < LONG_HISTORY) return;
    this.#cleared ??= new Map();
    this.#cleared.set(cell, { barrierEpoch, clock });
  }

  /** A read takes the place of one that happens before it. */
  #keepRead(cell: number, actor: number): void {
    const { words } = this.#shadow;
    const order = this.#order;
    const thread = actor & THREAD_MASK;
    let slot = cell + READ;
    if (!order.precedes(words[slot], words[slot + 1], thread)) {
      slot = cell + OTHER_READ;
      if (!order.precedes(words[slot], words[slot + 1], thread)) {
        // Without fences, a read of an earlier block races with any write that this one would.
        const earlierBlock = Math.min(words[cell + READ], words[slot]) < order.blockEpoch;
        // A barrier of part of a warp may come after two of its lanes' reads, and not after a third's.
        const differing = (words[cell + READ + 1] ^ actor) | (words[slot + 1] ^ actor);
        if (order.usesClocks || (order.laneBarriers && !earlierBlock && (differing & order.warps) === 0)) {
          this.#listRead(cell, actor);
          return;
        }
        if (earlierBlock || this.#coversRead(cell, actor)) return;
      }
    }
    words[slot] = order.epoch;
    words[slot + 1] = actor;
  }

  /**
   * Whether the two reads that are kept make this third one redundant. With only barriers, whatever follows two
   * unordered reads follows a barrier, and so follows every read of that warp or block before it. They therefore cover
   * the third, unless both are from one warp and it is from another.
   */
  #coversRead(cell: number, actor: number): boolean {
    const { words } = this.#shadow;
    const first = words[cell + READ + 1];
    const { warps } = this.#order;
    return (
      (((first ^ words[cell + OTHER_READ + 1]) | (first & ASYNC_COPY)) & warps) !== 0 || ((first ^ actor) & warps) === 0
    );
  }

  /** For a store that may race with an earlier write. */
  #overwrite(cell: number, index: number, actor: number, followed: boolean, unchanged: boolean): void {
    const { words } = this.#shadow;
    const newest = words[cell + HISTORY];
    const onlyStores = newest === 0 || words[newest + KIND] === PLAIN_STORE;
    const benign = unchanged && onlyStores && !((actor | words[cell + WRITE + 1]) & ASYNC_COPY);
    if (!followed) this.#conflict(index, actor, 'write', cell + WRITE, 'write', benign);
    if (benign && !followed) this.#append(cell + HISTORY, words[cell + WRITE], words[cell + WRITE + 1], PLAIN_STORE);
    else if (this.#followsHistory(cell, index, actor, 'write', benign) || !benign) this.#shadow.drop(cell + HISTORY);
  }

  /** Reports the newest access in the history that races with this one, if there is any. */
  #followsHistory(cell: number, index: number, actor: number, mode: AccessMode, benign = false): boolean {
    const { words } = this.#shadow;
    const order = this.#order;
    const thread = actor & THREAD_MASK;
    // A thread that has used an atomic's result is ordered after the write that it read, and after the updates before
    // that.
    let observed = false;
    for (let node = words[cell + HISTORY]; node !== 0 && !this.#isSettled(node); node = words[node + NEXT]) {
      this.#walked++;
      const kind = words[node + KIND];
      const writes = (kind & Effect.Writes) !== 0;
      const followed = order.precedes(words[node], words[node + 1], thread);
      const seen = observed && writes && kind !== PLAIN_STORE;
      if (!followed && !seen && (writes || mode === 'write')) {
        this.#conflict(index, actor, mode, node, kind === PLAIN_STORE ? 'write' : 'atomic', benign);
        return false;
      }
      if (followed && kind & Effect.Observes) observed = true;
      else if (writes && !(kind & Effect.Updates)) observed = false;
    }
    return true;
  }

  #followsReads(cell: number, index: number, actor: number, mode: AccessMode): void {
    const { words } = this.#shadow;
    const order = this.#order;
    const thread = actor & THREAD_MASK;
    let read = cell + READ;
    if (order.precedes(words[read], words[read + 1], thread)) read = cell + OTHER_READ;
    if (order.precedes(words[read], words[read + 1], thread)) {
      read = words[cell + MORE_READS];
      while (read !== 0 && order.precedes(words[read], words[read + 1], thread))
        read = this.#isSettled(read) ? 0 : words[read + NEXT];
    }
    if (read !== 0) this.#conflict(index, actor, mode, read, 'read');
  }

  /** Where fences may order some readers and not others, every one is kept. */
  #listRead(cell: number, actor: number): void {
    const { words } = this.#shadow;
    const newest = words[cell + MORE_READS];
    if (newest === 0 || words[newest] < this.#order.blockEpoch || words[newest + 1] !== actor || actor & ASYNC_COPY)
      this.#append(cell + MORE_READS, this.#order.epoch, actor, Effect.Reads);
    else words[newest] = this.#order.epoch;
  }

  #append(head: number, epoch: number, actor: number, kind: number): void {
    const newest = this.#shadow.words[head];
    // What a grid's barrier has settled can be forgotten. So can what a block's has, in memory that no other block sees.
    const forgets = this.argument === undefined || this.#shadow.words[newest] < this.#order.gridEpoch;
    if (newest !== 0 && forgets && this.#isSettled(newest)) this.#shadow.drop(head);
    this.#shadow.push(head, epoch, actor, kind);
  }

  /** Whether this node and all the older ones are behind a barrier of the running block. */
  #isSettled(node: number): boolean {
    const { words } = this.#shadow;
    const { gridEpoch, blockEpoch, barrierEpoch } = this.#order;
    return words[node] < gridEpoch || (words[node] < barrierEpoch && words[node + OLDEST] >= blockEpoch);
  }

  #conflict(index: number, actor: number, mode: AccessMode, at: number, earlier: AccessMode, benign = false): void {
    const { words } = this.#shadow;
    this.#judge.conflict(this, index, actor, mode, { epoch: words[at], actor: words[at + 1], mode: earlier }, benign);
  }
}
