// What a call of a compiled function is given: its arrays, its numbers, and a key for all that a trace depends on.

import { identityOf } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import { Length } from '../../base/length.js';
import { hasPrivateMembers } from '../../base/private-fields.js';
import { DeviceArray, type Storage } from '../../runtime/api/array.js';
import { leavesOf, mapTree, type Visitor } from '../../runtime/tree.js';
import { Tensor } from '../tensor.js';

/** Numbers are run-time scalars, except for the settings inside an instance of a class. */
export function isParameter(leaf: unknown, owned: boolean): leaf is number {
  return typeof leaf === 'number' && !owned;
}

/**
 * Whether a copy of this instance's fields could behave differently from it. Such an argument is passed as itself, and
 * its tensors are captured.
 */
export function isSealed(instance: object): boolean {
  return (
    hasPrivateMembers(instance) ||
    Object.values(instance).some((value) => typeof value === 'function') ||
    leavesOf(instance, DeviceArray).length === 0
  );
}

export class Signature {
  key = '';
  readonly arrays: DeviceArray[] = [];
  /** Each once, however many arguments share it. */
  readonly storages: Storage[] = [];
  /**
   * The byte range of each storage that the arguments cover. It starts on a 16-byte boundary, to preserve their
   * alignment.
   */
  readonly spans: { start: number; end: number }[] = [];
  readonly numbers: number[] = [];
  readonly #places = new Map<Storage, number>();

  readonly #keysShapes: boolean;

  /** Without `shapes`, the key is the same for tensors that differ only in their lengths, strides and offsets. */
  constructor(args: readonly unknown[], { shapes = true }: { shapes?: boolean } = {}) {
    this.#keysShapes = shapes;
    const visitor: Visitor = {
      leaf: (leaf, owned) => this.#leaf(leaf, owned),
      isLeaf: isSealed,
      enter: (branch, keys) => {
        const kind = identityOf(Object.getPrototypeOf(branch) ?? Object);
        this.key += `(${kind}:${keys ? keys.map(textOf) : [...(branch as unknown[])].length}`;
      },
      cycle() {
        throw new TypeError(
          'An argument of a compiled function refers back to itself. Let the function capture it instead.',
        );
      },
    };
    for (const arg of args) mapTree(arg, visitor);
    for (const { storage, offset, dtype } of shapes ? this.arrays : []) {
      const place = this.#places.get(storage) as number;
      this.key += ` ${place}+${offset * DTYPES[dtype].bytes - this.spans[place].start}`;
    }
  }

  #leaf(leaf: unknown, owned: boolean): unknown {
    if (isParameter(leaf, owned)) {
      this.numbers.push(leaf);
      this.key += ' n';
    } else if (leaf instanceof DeviceArray) {
      this.#array(leaf instanceof Tensor ? leaf.padded : leaf);
    } else if (ArrayBuffer.isView(leaf)) {
      throw new TypeError('A compiled function takes tensors, not typed arrays. Make one with gpu.tensor(data) first.');
    } else {
      this.key += ` ${textOf(leaf)}`;
      // A sealed instance gets a new trace when any field that can be seen has changed.
      if (typeof leaf === 'object') mapTree(leaf, { leaf: (field) => this.#field(field) });
    }
    return leaf;
  }

  #field(field: unknown): unknown {
    this.key += `,${textOf(field)}`;
    return field;
  }

  #array(array: DeviceArray): void {
    const { storage, offset, extent, dtype } = array;
    const { bytes } = DTYPES[dtype];
    const [start, end] = [offset * bytes - ((offset * bytes) % 16), (offset + extent) * bytes];
    const span = this.spans[this.#places.get(storage) ?? this.spans.length];
    if (span) {
      span.start = Math.min(span.start, start);
      span.end = Math.max(span.end, end);
    } else {
      this.#places.set(storage, this.storages.push(storage) - 1);
      this.spans.push({ start, end });
    }
    this.arrays.push(array);
    if (array instanceof Tensor) {
      const layout = this.#keysShapes ? array.layout.key : `${dtype} of rank ${array.shape.length}`;
      this.key += ` ${layout}${array.detached ? ' detached' : array.detachment ? ' apart' : ''}`;
    } else {
      this.key += ` ${dtype}[${extent}]`;
    }
  }
}

function textOf(value: unknown): string {
  if (value instanceof Length) return `length=${Length.of(value).key}`;
  if (typeof value === 'function' || (typeof value === 'object' && value !== null)) return `#${identityOf(value)}`;
  return typeof value === 'string' ? JSON.stringify(value) : `${typeof value}=${String(value)}`;
}
