// A stage is the part of a graph that is traced from one node on. It runs as one launch, for a range of sizes.

import { Lru } from '../../base/containers/lru.js';
import { type DType, isFloat } from '../../base/dtype.js';
import type { Sliced } from '../../base/slices.js';
import { type Device, scope, type Tensor } from '../../index.js';
import { type Graph, lifetimesOf } from '../graph.js';
import { type Element, Known, Sequence, type Value } from '../values.js';
import { readNameOf } from './evaluate.js';
import { Frame, mapValue, release } from './frame.js';
import { Retrace, type Stop, type Tracer } from './tracer.js';
import type { Work } from './turns.js';

/** Past this many traces of single sizes, a new size runs eagerly until it has come `LEAST_REPEATS` times. */
const MOST_EAGER_TRACES = 6;
const LEAST_REPEATS = 3;
/**
 * A known integer reaches a trace as the length of a tensor that is made for it, so that one trace serves a range of its
 * values. That is done for so many integers, up to this size.
 */
const CARRIERS = { most: 8, longest: 2 ** 22 } as const;

const MOST_COPIED = 2 ** 18;

/** A value as it is in a trace's key. A number is the index of a tensor among the arguments. */
type Outline =
  | null
  | number
  | { readonly items: Outline[]; readonly dtype?: DType }
  | { readonly elements: (string | number)[]; readonly dtype: DType; readonly shape: readonly number[] };

interface Result extends Stop {
  /** What it has made that is still needed. */
  readonly values: [string, Value][];
}

/** The values that a stage starts from, as a compiled function's arguments. */
class Arguments {
  readonly tensors: Tensor[] = [];
  readonly key: string;
  readonly #carriers = new Map<number, number>();
  readonly #device: Device;

  constructor(device: Device, values: readonly (Value | undefined)[]) {
    this.#device = device;
    this.key = JSON.stringify(values.map((value) => this.#outline(value ?? null)));
  }

  free(): void {
    for (const index of this.#carriers.values()) this.tensors[index].free();
  }

  #outline(value: Value): Outline {
    if (value instanceof Sequence) return { items: value.items.map((item) => this.#outline(item)), dtype: value.dtype };
    if (!(value instanceof Known)) return value && this.tensors.push(value) - 1;
    const { dtype, shape, elements } = value;
    return { dtype, shape, elements: elements.map((element) => this.#element(element, dtype)) };
  }

  #element(element: Element, dtype: DType): string | number {
    const carriers = this.#carriers;
    const suits = typeof element === 'number' && !isFloat(dtype) && element > 1 && element <= CARRIERS.longest;
    if (suits && !carriers.has(element) && carriers.size < CARRIERS.most)
      carriers.set(element, this.tensors.push(scope(() => this.#device.main.zeros('u8', element).asTensor())) - 1);
    return (suits ? carriers.get(element) : undefined) ?? (Object.is(element, -0) ? '-0' : `${element}`);
  }
}

function restored(outline: Outline, tensors: readonly Tensor[]): Value {
  if (outline === null || typeof outline === 'number') return outline === null ? null : tensors[outline];
  if ('items' in outline)
    return new Sequence(
      outline.items.map((item) => restored(item, tensors) as Tensor),
      outline.dtype,
    );
  const parse = isFloat(outline.dtype) ? Number : BigInt;
  const elements = outline.elements.map((one) => (typeof one === 'number' ? tensors[one].lengths[0] : parse(one)));
  return new Known(outline.dtype, outline.shape, elements);
}

/**
 * A result that is a view would keep all of the memory that it lies in, and need a kernel of its own to be read. A small one is
 * copied anyway, since a GPU's graph can patch a kernel to write each run's own memory, but not a library call.
 */
function compact(x: Tensor): Tensor {
  const { padded, device } = x;
  const isWhole = padded.contiguous && padded.size === padded.wholeMemory().size;
  return isWhole && !(device.info.parallel && padded.size <= MOST_COPIED) ? x : x.copy();
}

/** A replay leaves the lengths in its results as objects, though they no longer vary. */
function settled(value: Value): Value {
  if (value instanceof Sequence) return new Sequence(value.items.map(settled) as Tensor[], value.dtype);
  return value instanceof Known ? new Known(value.dtype, value.shape, value.elements) : value;
}

export class Stage {
  readonly #tracer: Tracer;
  readonly #graph: Graph;
  readonly #from: number;
  /** The values from before it that it or a later node uses, other than constants. */
  readonly #live: readonly string[];
  readonly #compiled;
  readonly #repeats = new Lru<string, number>(256);
  #exactTraces = 0;

  constructor(tracer: Tracer, graph: Graph, from: number) {
    const { weights } = tracer;
    const { made, last } = lifetimesOf(graph);
    const isLive = (name: string): boolean =>
      (made.get(name) ?? -1) < from && (last.get(name) as number) >= from && !weights.has(name);
    this.#tracer = tracer;
    this.#graph = graph;
    this.#from = from;
    this.#live = [...last.keys()].filter(isLive);
    this.#compiled = weights.device.compileInSlices('onnx', (key: string, tensors: Tensor[]) =>
      this.#trace(key, tensors),
    );
  }

  /** Runs it on the frame's values. It gives undefined, and does nothing, if these sizes are not worth a trace yet. */
  *run(frame: Frame): Work<Stop | undefined> {
    let given = this.#argumentsIn(frame);
    try {
      let result = this.#compiled.now([given.key, given.tensors]);
      if (result === undefined) {
        given.free();
        frame.keep();
        given = this.#argumentsIn(frame);
        result = yield this.#later(given);
        if (result === undefined) return undefined;
      }
      for (const [name, value] of result.values) frame.set(name, settled(value));
      for (const [, value] of result.values) release(value);
      return result;
    } finally {
      given.free();
    }
  }

  free(): void {
    this.#compiled.free();
  }

  #nameAt(index: number): string {
    return this.#live[index] ?? readNameOf(this.#graph.nodes[this.#from], index - this.#live.length);
  }

  #argumentsIn(frame: Frame): Arguments {
    const values: (Value | undefined)[] = [];
    for (let value = frame.get(this.#nameAt(0)); value !== undefined; value = frame.get(this.#nameAt(values.length)))
      values.push(value);
    return new Arguments(this.#tracer.weights.device, values);
  }

  #later(given: Arguments): Promise<Result | undefined> {
    return this.#compiled
      .later([given.key, given.tensors], () => this.#isWorthTracing(given))
      .catch((error) => (error instanceof Retrace ? this.#later(given) : Promise.reject(error)));
  }

  #isWorthTracing({ key, tensors }: Arguments): boolean {
    const sizes = `${key}${tensors.map(({ shape }) => shape).join(' ')}`;
    const repeats = this.#repeats.set(sizes, (this.#repeats.get(sizes) ?? 0) + 1);
    return this.#exactTraces < MOST_EAGER_TRACES || repeats >= LEAST_REPEATS;
  }

  *#trace(key: string, tensors: readonly Tensor[]): Sliced<Result> {
    const graph = this.#graph;
    const given = new Map((JSON.parse(key) as Outline[]).map((one, i) => [this.#nameAt(i), restored(one, tensors)]));
    const { weights } = this.#tracer;
    const mode = tensors.some(({ varies }) => varies) ? 'ranged' : 'exact';
    const frame = new Frame({ get: (name) => (given.has(name) ? given.get(name) : weights.get(name)) }, mode);
    const stop = yield* this.#tracer.advance(graph, this.#from, frame);
    const { last } = lifetimesOf(graph);
    const values: Result['values'] = [];
    for (const [name, value] of frame.entries) {
      if (name === stop.read || (last.get(name) ?? -1) >= stop.at)
        yield void values.push([name, mapValue(value, compact)]);
    }
    if (mode === 'exact') this.#exactTraces++;
    return { ...stop, values };
  }
}
