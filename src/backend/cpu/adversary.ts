// The adversarial schedule. Of the legal orders, it seeks one that runs a later command before an earlier one on the
// same memory, so that a missing wait gives a wrong answer at once. It also shuffles a kernel's threads and blocks.

import { gcd, mix } from '../../base/numbers.js';
import { type GraphDefinition, overlap, type Packet } from '../../command/command.js';
import type { Shuffle } from '../../kernel/abi.js';
import type { CpuStream } from './stream.js';

function touchSameBytes(a: Packet, b: Packet): boolean {
  return a.accesses.some((one) => b.accesses.some((other) => one.memory === other.memory && overlap(one, other)));
}

function hasLaterConflict({ tasks }: CpuStream, packet: Packet): boolean {
  for (let i = tasks.length - 1; i >= 0; i--) {
    const task = tasks.at(i);
    if (task === undefined || !('packet' in task)) continue;
    if (task.packet.number < packet.number) return false;
    if (touchSameBytes(task.packet, packet)) return true;
  }
  return false;
}

/** Bounds the stride, so that a stride times a block count is exact in a double. */
const LONGEST_STRIDE = 1024;

/** Gives seeded whole numbers below a count. */
function generator(seed: number): (count: number) => number {
  let state = seed | 0;
  return (count) => {
    state = (state + 0x9e3779b9) | 0;
    return mix(state) % count;
  };
}

export class Adversary {
  readonly #below: (count: number) => number;
  /**
   * Streams are chosen by a separate generator. How often that happens depends on timing, which must not affect the
   * other choices.
   */
  readonly #streamBelow: (count: number) => number;

  constructor(seed: number) {
    this.#below = generator(seed);
    this.#streamBelow = generator(seed);
  }

  /** The stream to run a slice of. */
  choose(runnable: readonly CpuStream[], busy: ReadonlySet<CpuStream>): CpuStream {
    const passedOver = new Set<CpuStream>();
    let chosen = runnable[this.#streamBelow(runnable.length)];
    for (;;) {
      passedOver.add(chosen);
      const task = chosen.tasks.at(0);
      if (task === undefined || !('packet' in task)) return chosen;
      const overtakers = [...busy]
        .filter((stream) => hasLaterConflict(stream, task.packet))
        .map((stream) => this.#nextStepFor(stream))
        .filter((stream) => !passedOver.has(stream));
      if (overtakers.length === 0) return chosen;
      chosen = overtakers[this.#streamBelow(overtakers.length)];
    }
  }

  /** A graph's nodes in an order that its edges allow, mostly the latest first. */
  *order({ nodes }: GraphDefinition): Generator<number> {
    const done = new Set<number>();
    const waiting = nodes.map((_, node) => node);
    while (waiting.length > 0) {
      const ready = waiting.filter((node) => nodes[node].after.every((earlier) => done.has(earlier)));
      const node = ready[this.#below(4) === 0 ? this.#below(ready.length) : ready.length - 1];
      waiting.splice(waiting.indexOf(node), 1);
      done.add(node);
      yield node;
    }
  }

  /** For a launch that shuffles its own blocks and warps. */
  seed(): number {
    return this.#below(2 ** 31);
  }

  /** An order for threads or blocks. It steps from a random start by a random stride, so it needs no table. */
  readonly shuffle: Shuffle = (count) => {
    const [start, backwards] = [this.#below(count), this.#below(2) === 0];
    let stride = 1 + this.#below(Math.min(count, LONGEST_STRIDE));
    while (gcd(stride, count) !== 1) stride++;
    return (turn) => (start + (backwards ? count - turn : turn) * stride) % count;
  };

  /** Follows waits to the stream that must advance before this one can. */
  #nextStepFor(stream: CpuStream): CpuStream {
    let next = stream;
    while (next.blocker) next = next.blocker;
    return next;
  }
}
