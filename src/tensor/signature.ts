// What a call of a compiled function is given: its arrays, its numbers, and a key for all that a trace depends on.

import { DeviceArray, type Storage } from '../runtime/array.js';
import type { DeviceBuffer } from '../runtime/buffer.js';
import { isPlain, mapTree } from '../runtime/tree.js';
import { Tensor } from './tensor.js';

const identities = new WeakMap<object, number>();
let count = 0;

export function identityOf(value: object): number {
  if (!identities.has(value)) identities.set(value, count++);
  return identities.get(value) as number;
}

/** Numbers are run-time scalars, except for the settings inside an instance of a class. */
export function isParameter(leaf: unknown, owned: boolean): leaf is number {
  return typeof leaf === 'number' && !owned;
}

export class Signature {
  key = '';
  readonly arrays: DeviceArray[] = [];
  /** Each once, however many arguments share it. */
  readonly storages: Storage[] = [];
  readonly numbers: number[] = [];
  readonly #places = new Map<Storage, number>();

  constructor(args: readonly unknown[]) {
    const visitor = {
      leaf: (leaf: unknown, owned: boolean): unknown => this.#leaf(leaf, owned),
      enter: (branch: object, keys: readonly unknown[] | undefined): void => {
        const kind = isPlain(branch) ? '' : identityOf(Object.getPrototypeOf(branch));
        this.key += `(${kind}:${keys ? keys.map(textOf) : [...(branch as unknown[])].length}`;
      },
    };
    for (const arg of args) mapTree(arg, visitor);
  }

  #leaf(leaf: unknown, owned: boolean): unknown {
    if (isParameter(leaf, owned)) {
      this.numbers.push(leaf);
      this.key += ' n';
    } else if (leaf instanceof DeviceArray) {
      const { storage } = leaf;
      if (!this.#places.has(storage)) this.#places.set(storage, this.storages.push(storage) - 1);
      const type = leaf instanceof Tensor ? leaf.layout.key : `${leaf.dtype}[${(leaf as DeviceBuffer).length}]`;
      this.arrays.push(leaf);
      this.key += ` ${type}@${this.#places.get(storage)}+${leaf.offset}/${storage.allocation.bytes}`;
    } else if (ArrayBuffer.isView(leaf)) {
      throw new TypeError('A compiled function takes tensors, not typed arrays. Make one with gpu.tensor(data) first.');
    } else {
      this.key += ` ${textOf(leaf)}`;
    }
    return leaf;
  }
}

function textOf(value: unknown): string {
  if (typeof value === 'function' || (typeof value === 'object' && value !== null)) return `#${identityOf(value)}`;
  return typeof value === 'string' ? JSON.stringify(value) : `${typeof value}=${String(value)}`;
}
