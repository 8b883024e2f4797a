// Builds a driver's graph by capture on a private stream, with its edges set by hand.

import { CONDITIONAL_NODE, CUDA_ONLY } from '../../cuda/driver.js';
import { out, Struct, through } from '../../native.js';
import { CU, type Driver } from '../driver/driver.js';
import { createStream } from '../streams.js';

/** The status, the address of the nodes, their count, the address of their edges, and the graph. */
const results = new Struct(40);

function listOf(handles: readonly number[]): Struct {
  const list = new Struct(8 * handles.length + 8);
  for (const [i, handle] of handles.entries()) list.set64(8 * i, handle);
  return list;
}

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
    else driver.captureInto(this.stream, into, 0, 0, 0, CU.STREAM_CAPTURE_MODE_RELAXED);
    try {
      fill();
    } catch (error) {
      const partial = through((address) => driver.status.captureEnd(this.stream, address));
      if (partial !== 0 && into === undefined) driver.graphDestroy(partial);
      throw error;
    }
    return through((address) => driver.captureEnd(this.stream, address));
  }

  /** The next node follows exactly these. */
  follow(handles: readonly number[]): void {
    const list = listOf(handles);
    this.#driver.captureFollow(this.stream, list.address, 0, handles.length, CU.STREAM_SET_CAPTURE_DEPENDENCIES);
    list.words.fill(0);
  }

  /** The nodes that the next one would follow. */
  tail(): number[] {
    const at = results.address;
    this.#driver.captureInfo(this.stream, at, 0, at + 32, at + 8, at + 24, at + 16);
    const count = results.get64(16);
    if (count === 0) return [];
    const list = new Struct(8 * count, results.get64(8));
    return Array.from({ length: count }, (_, i) => list.get64(8 * i));
  }

  /** A variable that kernels set, and that decides a conditional node. */
  condition(): number {
    return out(this.#driver.conditionCreate, this.#graph(), this.#context, 0, 0);
  }

  /** Adds a conditional node after the tail, and gives its empty bodies. */
  conditional(condition: number, type: number, bodies: number): number[] {
    const parameters = new Struct(CONDITIONAL_NODE.bytes)
      .set32(CONDITIONAL_NODE.nodeType, CUDA_ONLY.GRAPH_NODE_TYPE_CONDITIONAL)
      .set64(CONDITIONAL_NODE.handle, condition)
      .set32(CONDITIONAL_NODE.type, type)
      .set32(CONDITIONAL_NODE.size, bodies)
      .set64(CONDITIONAL_NODE.context, this.#context);
    const after = this.tail();
    const list = listOf(after);
    const node = out(this.#driver.graphAddNode, this.#graph(), list.address, 0, after.length, parameters.address);
    list.words.fill(0);
    this.follow([node]);
    const graphs = new Struct(8 * bodies, parameters.get64(CONDITIONAL_NODE.bodies));
    return Array.from({ length: bodies }, (_, i) => graphs.get64(8 * i));
  }

  close(): void {
    this.#inner?.close();
    this.#driver.streamDestroy(this.stream);
  }

  #graph(): number {
    this.tail();
    return results.get64(32);
  }
}
