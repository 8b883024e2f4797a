// Makes and reads cuDNN's descriptors, and destroys them together.

import { addressOf, Struct, through } from '../native.js';
import { type Attribute, type Cudnn, type Descriptor, Type } from './cudnn.js';

export type Field =
  readonly [attribute: Attribute, type: Type, ...values: number[]] | readonly [Attribute, Type.CHAR, Uint8Array];

/** An enum or a boolean is only ever set alone, so it can be the low part of eight bytes. */
const values = new Struct(512);
const asFloat = new Float32Array(values.words.buffer);
const asDouble = new Float64Array(values.words.buffer);

export class Descriptors {
  readonly #api: Cudnn;
  readonly #made: number[] = [];

  constructor(api: Cudnn) {
    this.#api = api;
  }

  /** A finalised descriptor. Throws if cuDNN refuses it. */
  make(kind: Descriptor, ...fields: Field[]): number {
    const descriptor = this.#blank(kind);
    for (const [attribute, type, ...given] of fields) {
      if (given[0] instanceof Uint8Array) {
        this.#api.set(descriptor, attribute, type, given[0].length, addressOf(given[0]));
        continue;
      }
      const list = given as number[];
      if (type === Type.FLOAT) asFloat.set(list);
      else if (type === Type.DOUBLE) asDouble.set(list);
      else for (const [i, value] of list.entries()) values.set64(8 * i, value);
      this.#api.set(descriptor, attribute, type, list.length, values.address);
    }
    this.#api.finalize(descriptor);
    return descriptor;
  }

  integer(descriptor: number, attribute: Attribute): number {
    this.#get(descriptor, attribute, Type.INT64, 1, values);
    return values.get64(0);
  }

  text(descriptor: number, attribute: Attribute): Uint8Array {
    const bytes = new Uint8Array(this.#get(descriptor, attribute, Type.CHAR, 0));
    return bytes.subarray(0, this.#get(descriptor, attribute, Type.CHAR, bytes.length, { address: addressOf(bytes) }));
  }

  enums(descriptor: number, attribute: Attribute, type: Type, most: number): number[] {
    const list = new Struct(4 * most);
    const count = this.#get(descriptor, attribute, type, most, list);
    return [...list.words.subarray(0, count)];
  }

  /** The descriptors that an attribute holds. cuDNN fills in blank ones. */
  children(descriptor: number, attribute: Attribute, kind: Descriptor, known?: number): number[] {
    const most = known ?? this.#get(descriptor, attribute, Type.BACKEND_DESCRIPTOR, 0);
    if (most === 0) return [];
    const list = new Struct(8 * most);
    for (let i = 0; i < most; i++) list.set64(8 * i, this.#blank(kind));
    const count = this.#get(descriptor, attribute, Type.BACKEND_DESCRIPTOR, most, list);
    return Array.from({ length: Math.min(count, most) }, (_, i) => list.get64(8 * i));
  }

  destroy(): void {
    for (const descriptor of this.#made.splice(0).reverse()) this.#api.descriptorDestroy(descriptor);
  }

  #blank(kind: Descriptor): number {
    const descriptor = through((address) => this.#api.descriptorCreate(kind, address));
    this.#made.push(descriptor);
    return descriptor;
  }

  /** Gives the count of elements. */
  #get(descriptor: number, attribute: Attribute, type: Type, most: number, into?: Pick<Struct, 'address'>): number {
    return through((count) => this.#api.get(descriptor, attribute, type, most, count, into?.address ?? 0));
  }
}
