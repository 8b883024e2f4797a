// Checked calls into C libraries. Addresses and handles are plain numbers, since user space is under 2⁵³ bytes.

import koffi from 'koffi';
import type { Handle } from './libraries.js';

/** One letter for each parameter: `p` an address, handle or size; `u` unsigned; `i` int; `s` a string. */
const TYPES: Readonly<Record<string, string>> = { p: 'uint64_t', u: 'uint32_t', i: 'int', s: 'str' };

export type Argument = number | string;
export type Call = (...args: Argument[]) => void;
/** `arrange` turns the caller's arguments into the function's, where they differ. */
export type Signature = readonly [symbol: string, parameters: string, arrange?: (...args: Argument[]) => Argument[]];
export type Signatures = Readonly<Record<string, Signature>>;

export type Bound<T extends Signatures> = Record<keyof T, Call> & {
  /** The same calls, giving their status, for where a failure is expected. */
  readonly status: Record<keyof T, (...args: Argument[]) => number>;
};

function bindOne(handle: Handle, [symbol, parameters, arrange]: Signature): (...args: Argument[]) => number {
  const types = [...parameters].map((letter) => TYPES[letter]);
  const call = handle.func(symbol, 'int', types);
  return arrange ? (...args) => call(...arrange(...args)) : call;
}

/** Binds functions that return a status. Any status but zero throws what `fail` makes of it. */
export function bind<T extends Signatures>(
  handle: Handle,
  signatures: T,
  fail: (symbol: string, status: number) => Error,
): Bound<T> {
  const checked: [string, Call][] = [];
  const unchecked: [string, (...args: Argument[]) => number][] = [];
  for (const [name, signature] of Object.entries(signatures)) {
    const [symbol] = signature;
    const call = bindOne(handle, signature);
    unchecked.push([name, call]);
    checked.push([
      name,
      (...args) => {
        const status = call(...args);
        if (status !== 0) throw fail(symbol, status);
      },
    ]);
  }
  return Object.fromEntries([...checked, ['status', Object.fromEntries(unchecked)]]);
}

export function addressOf(view: ArrayBufferView): number {
  return Number(koffi.address(view));
}

export function copyOf(address: number, bytes: number): Uint8Array {
  return new Uint8Array(koffi.view(BigInt(address), bytes).slice(0));
}

/** Memory that C reads and writes. It must be kept reachable for as long as C has its address. */
export class Struct {
  readonly words: Uint32Array;
  readonly address: number;

  constructor(bytes: number, address?: number) {
    const buffer = address === undefined ? new ArrayBuffer(bytes) : koffi.view(BigInt(address), bytes);
    this.words = new Uint32Array(buffer);
    this.address = address ?? addressOf(this.words);
  }

  get32(offset: number): number {
    return this.words[offset >> 2];
  }

  get64(offset: number): number {
    return this.words[offset >> 2] + (this.words[(offset >> 2) + 1] | 0) * 2 ** 32;
  }

  set32(offset: number, value: number): this {
    this.words[offset >> 2] = value;
    return this;
  }

  set64(offset: number, value: number): this {
    this.words[offset >> 2] = value;
    this.words[(offset >> 2) + 1] = Math.floor(value / 2 ** 32);
    return this;
  }

  /** The bytes from `offset` up to the first zero. */
  text(offset = 0): string {
    const bytes = Buffer.from(this.words.buffer, offset);
    return bytes.toString('utf8', 0, Math.max(0, bytes.indexOf(0)));
  }
}

const result = new Struct(8);

/**
 * Calls a C function that has an output parameter. `call` is given the address for it, and the value written there is
 * returned.
 */
export function through(call: (address: number) => void): number {
  call(result.set64(0, 0).address);
  return result.get64(0);
}

/** The same, for the usual case in which the result is the first parameter. */
export function out(call: Call, ...args: Argument[]): number {
  return through((address) => call(address, ...args));
}

const argument = new Struct(8);

/** The address of a value, valid until the next use of this function. */
export function pointerTo(value: number): number {
  return argument.set64(0, value).address;
}

/** Calls `use` with the address of these handles as a C array. */
export function withList<T>(handles: readonly number[], use: (address: number) => T): T {
  const list = new Struct(8 * handles.length + 8);
  for (const [i, handle] of handles.entries()) list.set64(8 * i, handle);
  const result = use(list.address);
  // Keeps the array alive during the call.
  list.words.fill(0);
  return result;
}

export function listAt(address: number, count: number): number[] {
  const list = count > 0 ? new Struct(8 * count, address) : undefined;
  return Array.from({ length: count }, (_, i) => (list as Struct).get64(8 * i));
}
