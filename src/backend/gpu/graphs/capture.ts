// Builds a driver's graph by capture on a private stream, with its edges set by hand.

import { listAt, Struct, through, withList } from '../../native.js';
import { CU } from '../driver/abi.js';
import type { Driver } from '../driver/driver.js';
import { createStream } from '../streams.js';
import type { Conditionals } from '../vendor.js';

/**
 * The outputs of `captureInfo`: the status, the address of the nodes, their count, the address of their edges, and the
 * graph.
 */
const results = new Struct(40);

export class Capture {
  readonly stream: number;
  readonly #driver: Driver;
  readonly #context: number;
  #inner: Capture | undefined;

  constructor(driver: Driver, context: number) {
    this.#driver = driver;
    this.#context = context;
    this.stream = createStream(driver);
  }

  /** For the body of a conditional node, which is captured while this capture is open. */
  get inner(): Capture {
    this.#inner ??= new Capture(this.#driver, this.#context);
    return this.#inner;
  }

  /** Gives the graph of what `fill` puts on the stream: a new one, or `into`. */
  run(fill: () => void, into?: number): number {
    const driver = this.#driver;
    if (into === undefined) driver.captureBegin(this.stream, CU.STREAM_CAPTURE_MODE_RELAXED);
    else this.#conditionals.captureBody(this.stream, into);
    const own = (graph: number): number =>
      graph !== 0 && into === undefined ? driver.resources.own(graph, driver.graphDestroy) : graph;
    try {
      fill();
    } catch (error) {
      driver.resources.destroy(own(through((address) => driver.status.captureEnd(this.stream, address))));
      throw error;
    }
    return own(through((address) => driver.captureEnd(this.stream, address)));
  }

  /** Sets the dependencies of the next captured node to exactly these nodes. */
  follow(handles: readonly number[]): void {
    withList(handles, (list) =>
      this.#driver.captureFollow(this.stream, list, 0, handles.length, CU.STREAM_SET_CAPTURE_DEPENDENCIES),
    );
  }

  /** Returns the current dependencies of the next captured node. */
  tail(): number[] {
    const at = results.address;
    this.#driver.captureInfo(this.stream, at, 0, at + 32, at + 8, at + 24, at + 16);
    return listAt(results.get64(8), results.get64(16));
  }

  /** A variable that kernels set, and that decides a conditional node. */
  condition(): number {
    return this.#conditionals.create(this.#graph(), this.#context);
  }

  /** Adds a conditional node after the tail, and gives its empty bodies. */
  conditional(condition: number, loops: boolean, bodies: number): number[] {
    const added = this.#conditionals.add(this.#graph(), this.tail(), {
      condition,
      loops,
      bodies,
      context: this.#context,
    });
    this.follow([added.node]);
    return added.bodies;
  }

  get #conditionals(): Conditionals {
    return this.#driver.extensions.conditionals as Conditionals;
  }

  #graph(): number {
    this.tail();
    return results.get64(32);
  }
}
