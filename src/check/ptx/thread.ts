// One thread of a launch, and what it waits for.

import { placeIn, type Triple } from '../../kernel/abi.js';
import { Arrival, type Collective, type Lane } from '../../kernel/ptx/machine.js';
import { NO_REGION } from './region.js';

export enum State {
  Ready,
  AtBarrier,
  AtCollective,
  /** At `activemask`. */
  Converging,
  Exited,
}

export class Thread implements Lane {
  readonly index: number;
  readonly x: number;
  readonly y: number;
  readonly z: number;
  a = 0;
  b = 0;
  c = 0;
  result = 0;
  flag = false;
  words: number[] = [];
  caller = -1;
  stackTop = 0;
  polling = false;

  state = State.Ready;
  /** Undefined until it first runs. */
  body: Generator<void> | undefined = undefined;
  stack = NO_REGION;
  /** The site of the last instruction at which it waited, polled or ran out of fuel. */
  site = 0;
  /** The low word of the address that it last polled, and of what it found there. */
  polled = -1;
  polledValue = 0;
  /** At a collective. */
  mask = 0;
  operation: Collective | undefined = undefined;
  /** At a barrier. */
  barrier = 0;
  expected = 0;
  arrival = Arrival.Sync;
  /** Its asynchronous copies that have not been made, as groups, of which the last is not yet committed. */
  copies: (() => void)[][] | undefined = undefined;

  constructor(index: number, block: Triple) {
    this.index = index;
    [this.x, this.y, this.z] = placeIn(block, index);
  }

  reset(): void {
    this.state = State.Ready;
    this.body = undefined;
    this.caller = this.polled = -1;
    this.stackTop = 0;
  }
}
