// A resident block: its warps, its shared memory, and the barriers and collectives at which its threads meet.

import type { Triple } from '../../kernel/abi.js';
import { countOnes, lowestBit } from '../../kernel/ptx/arithmetic/bits.js';
import { Arrival } from '../../kernel/ptx/machine.js';
import { type Knowledge, NO_KNOWLEDGE, type PausedBlock } from '../kernel/order.js';
import type { Recorder } from '../kernel/recorder.js';
import { Kind, Region } from './region.js';
import { State, Thread } from './thread.js';

export const WARP_SIZE = 32;

export class Warp {
  readonly lanes: readonly Thread[];
  /** Masks of the lanes that exist, that have not exited, that can run, and that are in each kind of wait. */
  readonly all: number;
  live = 0;
  ready = 0;
  atBarrier = 0;
  atCollective = 0;
  converging = 0;
  /** All its lanes are at a barrier, which has counted it. */
  arrived = false;

  constructor(lanes: readonly Thread[]) {
    this.lanes = lanes;
    this.all = (-1 >>> (WARP_SIZE - lanes.length)) | 0;
  }

  in(mask: number): Thread[] {
    return this.lanes.filter((_, lane) => (mask >>> lane) & 1);
  }

  /** Files a lane that has stopped being ready under its new state. */
  park(lane: number): void {
    const { state } = this.lanes[lane];
    this.ready &= ~(1 << lane);
    if (state === State.Exited) this.live &= ~(1 << lane);
    else if (state === State.AtBarrier) this.atBarrier |= 1 << lane;
    else if (state === State.AtCollective) this.atCollective |= 1 << lane;
    else this.converging |= 1 << lane;
  }

  wake(mask: number): void {
    this.ready |= mask;
    this.atBarrier &= ~mask;
    this.atCollective &= ~mask;
    this.converging &= ~mask;
    this.arrived = false;
  }

  /** The lanes that wait at the same collective as this one, with the same mask. */
  companions(lane: number): number {
    const { mask, operation } = this.lanes[lane];
    let same = 0;
    for (let left = this.atCollective; left !== 0; left &= left - 1) {
      const other = this.lanes[lowestBit(left)];
      if (other.mask === mask && other.operation === operation) same |= left & -left;
    }
    return same;
  }
}

/** A phase of one of the block's numbered barriers. */
interface Barrier {
  readonly waiting: Warp[];
  /** Those that wait, and those that have passed on. */
  warps: number;
  readonly expected: number;
  knowledge: Knowledge;
}

export class Block {
  /** Its number in the grid. */
  index = 0;
  readonly warps: Warp[] = [];
  readonly shared: Region;
  paused: PausedBlock | undefined = undefined;
  readonly #recorder: Recorder;
  readonly #barriers = new Map<number, Barrier>();

  constructor(size: Triple, sharedBytes: number, recorder: Recorder) {
    const count = size[0] * size[1] * size[2];
    for (let first = 0; first < count; first += WARP_SIZE) {
      const length = Math.min(WARP_SIZE, count - first);
      this.warps.push(new Warp(Array.from({ length }, (_, lane) => new Thread(first + lane, size))));
    }
    this.shared = new Region(Kind.Shared, new Uint8Array(sharedBytes));
    this.#recorder = recorder;
  }

  reset(index: number): void {
    this.index = index;
    this.paused = undefined;
    this.#barriers.clear();
    this.shared.watch?.clear();
    for (const warp of this.warps) {
      warp.live = warp.all;
      warp.wake(warp.live);
      for (const thread of warp.lanes) thread.reset();
    }
  }

  /** After a warp's lanes have each had a turn: completes whatever they have all come to. */
  settle(warp: Warp): void {
    for (let left = warp.atCollective; left !== 0; ) {
      const lane = lowestBit(left);
      const present = warp.companions(lane);
      if ((warp.lanes[lane].mask & warp.live & ~present) === 0) this.complete(warp, present);
      left &= ~present;
    }
    if (warp.converging !== 0 && warp.ready === 0) this.converge(warp);
    if (warp.live === 0) {
      for (const [id, barrier] of this.#barriers) this.#tryToOpen(id, barrier);
    } else if (warp.atBarrier === warp.live && !warp.arrived) this.#arrive(warp);
  }

  /** Runs the collective at which these lanes wait. */
  complete(warp: Warp, mask: number): void {
    const { lanes } = warp;
    const { operation, mask: named } = lanes[lowestBit(mask)];
    const { order, active } = this.#recorder;
    if (operation) operation(lanes, mask);
    else if (active && mask === warp.live && (named & warp.all) === warp.all)
      order.warpBarrier(lanes[0].index, lanes[0].index + lanes.length);
    else if (active) order.laneBarrier(warp.in(mask).map(({ index }) => index));
    warp.wake(mask);
  }

  /** The lanes at the earliest `activemask` go on first, so that they can catch up with those at a later one. */
  converge(warp: Warp): void {
    const waiting = warp.in(warp.converging);
    const earliest = Math.min(...waiting.map(({ site }) => site));
    const mask = waiting.reduce((bits, { site, index }) => (site === earliest ? bits | (1 << index) : bits), 0);
    for (const thread of warp.in(mask)) thread.result = mask;
    warp.wake(mask);
  }

  #arrive(warp: Warp): void {
    const { barrier: id, expected, arrival } = warp.lanes[lowestBit(warp.live)];
    const barrier = this.#barriers.get(id) ?? { waiting: [], warps: 0, expected, knowledge: NO_KNOWLEDGE };
    this.#barriers.set(id, barrier);
    barrier.warps++;
    if (arrival === Arrival.Pass) {
      this.#publish(warp, barrier);
      warp.wake(warp.live);
    } else {
      barrier.waiting.push(warp);
      warp.arrived = true;
    }
    this.#tryToOpen(id, barrier);
  }

  #publish(warp: Warp, barrier: Barrier): void {
    const { order, active } = this.#recorder;
    if (active) for (const { index } of warp.lanes) barrier.knowledge = order.arrive(index, barrier.knowledge);
  }

  /** A barrier does not wait for warps that have exited. */
  #tryToOpen(id: number, barrier: Barrier): void {
    const { waiting, warps, expected } = barrier;
    let live = 0;
    for (const warp of this.warps) if (warp.live !== 0) live++;
    if (waiting.length < live && (expected === 0 || warps * WARP_SIZE < expected)) return;
    this.#barriers.delete(id);
    const { order, active } = this.#recorder;
    if (active && (expected === 0 || waiting.length === this.warps.length)) order.barrier();
    else if (active) {
      for (const warp of waiting) this.#publish(warp, barrier);
      for (const warp of waiting) for (const { index } of warp.lanes) order.depart(index, barrier.knowledge);
    }
    let [votes, voters] = [0, 0];
    for (const warp of waiting) {
      voters += countOnes(warp.live);
      for (const { state, flag } of warp.lanes) if (state === State.AtBarrier && flag) votes++;
    }
    for (const warp of waiting) {
      for (const thread of warp.lanes) {
        thread.result = votes;
        thread.flag = votes === voters;
      }
      warp.wake(warp.live);
    }
  }
}
