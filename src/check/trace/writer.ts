// Streams ops to a trace file.

import { fstatSync, openSync, writeSync } from 'node:fs';
import { messageOf, printable } from '../../base/errors.js';
import type { Op, StreamDeclaration } from './trace.js';

const BATCH_CHARACTERS = 1 << 16;

/** Synchronous, as work at exit must be. A null `position` appends. */
export function writeFully(descriptor: number, bytes: Uint8Array, position: number | null): void {
  for (let done = 0; done < bytes.length; ) {
    try {
      done += writeSync(descriptor, bytes, done, bytes.length - done, position === null ? null : position + done);
    } catch (error) {
      // A full pipe that Node has made non-blocking.
      if ((error as NodeJS.ErrnoException).code !== 'EAGAIN') throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
    }
  }
}

/**
 * Each batch is followed by the trace's trailer, which the next one overwrites, so that even a killed program leaves a
 * valid trace. A pipe cannot be overwritten, and gets its trailer at `finish`.
 */
export class TraceWriter {
  readonly #path: string;
  readonly #descriptor: number;
  readonly #streams = new Map<string, StreamDeclaration>();
  #position: number | null;
  #pending = '{"version": 1, "ops": [';
  #separator = '\n';
  #finished = false;
  #broken = false;

  constructor(path: string) {
    this.#path = path;
    try {
      this.#descriptor = openSync(path, 'w');
      this.#position = fstatSync(this.#descriptor).isFile() ? 0 : null;
      this.#write();
    } catch (error) {
      throw new Error(this.#complaint(error), { cause: error });
    }
  }

  declareStream(name: string, declaration: StreamDeclaration): void {
    this.#streams.set(name, declaration);
  }

  add(op: Op): void {
    this.#pending += this.#separator + JSON.stringify(op);
    this.#separator = ',\n';
    if (this.#pending.length >= BATCH_CHARACTERS || this.#finished) this.#flush(false);
  }

  /** A file still takes ops afterwards, since other exit handlers may run later. */
  finish(): void {
    this.#flush(true);
    this.#finished = true;
  }

  /** Whether the file lacks ops because a write failed. */
  get broken(): boolean {
    return this.#broken;
  }

  /** A failure is not thrown, because the caller is in the middle of enqueueing a command that has nothing wrong. */
  #flush(last: boolean): void {
    try {
      if (!this.#broken && !(this.#finished && this.#position === null)) this.#write(last);
    } catch (error) {
      this.#broken = true;
      console.error(`freshet: ${this.#complaint(error)}`);
    }
    this.#pending = '';
  }

  #write(last = false): void {
    const position = this.#position;
    const ends = last || position !== null;
    const trailer = ends ? `\n], "streams": ${JSON.stringify(Object.fromEntries(this.#streams))}}\n` : '';
    const bytes = Buffer.from(this.#pending + trailer);
    writeFully(this.#descriptor, bytes, position);
    if (position !== null) this.#position = position + bytes.length - Buffer.byteLength(trailer);
    this.#pending = '';
  }

  #complaint(error: unknown): string {
    return printable(
      `Cannot write the trace to ${this.#path} (${messageOf(error)}). ` +
        'Set FRESHET_TRACE to a writable file in a folder that exists, or unset it.',
    );
  }
}
