// Reads and writes the memory of a running program.

import { closeSync, openSync, readSync, writeSync } from 'node:fs';
import { CudaError } from '../errors.js';
import { setWord, wordAt } from './connection.js';

/** A path that needs no system call, and works while the program's pages are protected. */
export type SharedView = (address: number, bytes: number) => Uint8Array | undefined;

const MOST_AT_ONCE = 1 << 30;
const SMALLEST_PAGE = 4096;

/** For work between calls, by when the program may have ended, or unmapped the memory that it gave. */
export function unlessUnmapped(use: () => void): void {
  try {
    use();
  } catch (error) {
    if (!(error instanceof CudaError)) throw error;
  }
}

export class ProcessMemory {
  readonly #shared: SharedView;
  #file: number | undefined;

  constructor(pid: number, shared: SharedView) {
    this.#file = openSync(`/proc/${pid}/mem`, 'r+');
    this.#shared = shared;
  }

  /** Throws `InvalidValue` if the range is not mapped, or the program has ended. */
  #transfer(move: typeof readSync | typeof writeSync, address: number, bytes: Uint8Array): void {
    for (let done = 0; done < bytes.length; ) {
      let moved = 0;
      try {
        const length = Math.min(bytes.length - done, MOST_AT_ONCE);
        if (this.#file !== undefined && address < 2 ** 53) {
          moved = (move as typeof readSync)(this.#file, bytes, done, length, address + done);
        }
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code !== 'EIO') throw error;
      }
      if (moved === 0) throw new CudaError('InvalidValue', `0x${(address + done).toString(16)} is not a valid address`);
      done += moved;
    }
  }

  readInto(address: number, bytes: Uint8Array): void {
    const view = this.#shared(address, bytes.length);
    if (view) bytes.set(view);
    else this.#transfer(readSync, address, bytes);
  }

  write(address: number, bytes: Uint8Array): void {
    const view = this.#shared(address, bytes.length);
    if (view) view.set(bytes);
    else this.#transfer(writeSync, address, bytes);
  }

  read(address: number, length: number): Buffer {
    const bytes = Buffer.allocUnsafe(length);
    this.readInto(address, bytes);
    return bytes;
  }

  word(address: number): number {
    return wordAt(this.read(address, 8), 0);
  }

  words(address: number, count: number): number[] {
    if (count > 2 ** 24) throw new CudaError('InvalidValue', `${count} is too many for a list`);
    const bytes = this.read(address, 8 * count);
    return Array.from({ length: count }, (_, index) => wordAt(bytes, 8 * index));
  }

  int(address: number): number {
    return this.read(address, 4).readInt32LE();
  }

  text(address: number): string {
    const parts: Buffer[] = [];
    for (let at = address; ; ) {
      const part = this.read(at, Math.min(512, SMALLEST_PAGE - (at % SMALLEST_PAGE)));
      const end = part.indexOf(0);
      if (end >= 0) return Buffer.concat([...parts, part.subarray(0, end)]).toString();
      parts.push(part);
      at += part.length;
    }
  }

  setWords(address: number, values: readonly number[]): void {
    const bytes = Buffer.allocUnsafe(8 * values.length);
    for (const [index, value] of values.entries()) setWord(bytes, 8 * index, value);
    this.write(address, bytes);
  }

  setWord(address: number, value: number): void {
    this.setWords(address, [value]);
  }

  setInt(address: number, ...values: number[]): void {
    this.write(address, new Uint8Array(Int32Array.from(values).buffer));
  }

  close(): void {
    if (this.#file !== undefined) closeSync(this.#file);
    this.#file = undefined;
  }
}
