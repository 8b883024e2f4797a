// A flat array on a device.

import { DTYPES, type DType } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { pinned } from '../../base/length.js';
import { DeviceArray, type Storage } from './array.js';
import type { Stream } from './stream.js';

export function checkCount(given: unknown, what: string): number {
  const value = pinned(given);
  if (Number.isSafeInteger(value) && (value as number) >= 0) return value as number;
  throw new RangeError(`${what} must be a whole number, zero or more, but is ${describe(value)}.`);
}

export class DeviceBuffer<D extends DType = DType> extends DeviceArray<D> {
  readonly length: number;

  /** @internal */
  constructor(stream: Stream, storage: Storage, dtype: D, offset: number, length: number, lender?: DeviceArray) {
    super(stream, storage, dtype, offset, lender);
    this.length = length;
  }

  get bytes(): number {
    return this.length * DTYPES[this.dtype].bytes;
  }

  /** @internal */
  get extent(): number {
    return this.length;
  }

  /** @internal */
  get contiguous(): boolean {
    return true;
  }

  /** `length` elements from `offset`, or all the rest. A view needs no freeing, and ends when this buffer does. */
  view(offset: number, length: number = this.length - offset): this {
    this.check(this.storage.context, 'The buffer');
    if (
      checkCount(offset, "A view's offset") > this.length ||
      offset + checkCount(length, "A view's length") > this.length
    ) {
      throw new RangeError(`A view of ${length} elements from ${offset} does not fit a buffer of ${this.length}.`);
    }
    const Same = this.constructor as typeof DeviceBuffer;
    return new Same(this.stream, this.storage, this.dtype, this.offset + offset, length, this) as this;
  }

  /** @internal A view of all of it, whose tensors are on another stream. */
  on(stream: Stream): DeviceBuffer<D> {
    return new DeviceBuffer(stream, this.storage, this.dtype, this.offset, this.length, this);
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `${this.constructor.name}(${this.dtype}[${this.length}] on ${this.device.name}${this.freed ? ', freed' : ''})`;
  }
}
