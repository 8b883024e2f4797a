// What all the runs of a model share: its constants, and what has been computed from them once.

import { getOrInsert } from '../../base/containers/memoise.js';
import { type Device, type Random, scope, type Tensor, tensorsOf } from '../../index.js';
import type { NodeProto } from '../graph.js';
import { isTensor, Known, tensorOf, type Value } from '../values.js';
import { release } from './frame.js';

export class Weights {
  readonly device: Device;
  readonly precision: 'tf32' | undefined;
  /** The width in the file of each constant of packed integers. */
  readonly packedBits = new Map<string, number>();
  readonly #constants = new Map<string, Value>();
  /** Known constants, each with its copy on the device once one has been needed. */
  readonly #uploads = new Map<Known, Tensor | undefined>();
  readonly #derived = new Map<NodeProto, Map<string, unknown>>();
  #random: Random | undefined;

  constructor(device: Device, precision: 'tf32' | undefined) {
    this.device = device;
    this.precision = precision;
  }

  get random(): Random {
    const { device } = this;
    this.#random ??= device.untraced(() => device.random(Math.floor(Math.random() * 2 ** 31)));
    return this.#random;
  }

  get names(): string[] {
    return [...this.#constants.keys()];
  }

  has(name: string): boolean {
    return this.#constants.has(name);
  }

  get(name: string): Value | undefined {
    return this.#constants.get(name);
  }

  /** Resolves once the constants are on the device. If any depends on a fault, it rejects with the first, and all count as seen. */
  async ready(): Promise<void> {
    const tensors = [...this.#constants.values()].filter(isTensor).filter(({ size }) => size > 0);
    const reads: PromiseSettledResult<unknown>[] = [];
    while (tensors.length > 0) {
      const some = tensors.splice(0, 32).map((x) => scope(() => [x.wholeMemory().slice(0, 0, 1).read()])[0]);
      reads.push(...(await Promise.allSettled(some)));
    }
    for (const read of reads) if (read.status === 'rejected') throw read.reason;
  }

  /** It takes over the value's handles. */
  adopt(name: string, value: Value): void {
    release(this.get(name));
    this.#constants.set(name, value);
    if (value instanceof Known && value.elements.length > 1 && !this.#uploads.has(value))
      this.#uploads.set(value, undefined);
  }

  drop(name: string): void {
    release(this.get(name));
    this.#constants.delete(name);
  }

  tensorOf(value: Tensor | Known): Tensor {
    const { device } = this;
    if (!(value instanceof Known && this.#uploads.has(value))) return tensorOf(device, value);
    const tensor = this.#uploads.get(value) ?? device.untraced(() => tensorOf(device, value));
    this.#uploads.set(value, tensor);
    return tensor;
  }

  once<T>(node: NodeProto, key: string, make: () => T): T {
    const made = getOrInsert(this.#derived, node, () => new Map<string, unknown>());
    return getOrInsert(made, key, () => this.device.untraced(make)) as T;
  }

  /** Frees what was computed from the constants. It is computed again if it is needed. */
  forget(): void {
    const kept = new Set<unknown>(this.#constants.values());
    for (const tensor of tensorsOf([[...this.#derived.values()], [...this.#uploads.values()]]))
      if (!kept.has(tensor)) tensor.free();
    this.#derived.clear();
    for (const known of this.#uploads.keys()) this.#uploads.set(known, undefined);
  }

  free(): void {
    this.forget();
    for (const name of this.names) this.drop(name);
    this.#random?.free();
  }
}
