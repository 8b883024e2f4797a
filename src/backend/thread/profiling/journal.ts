// Buffers a profiled device's rows, and appends them to its file.

import { randomUUID } from 'node:crypto';
import { closeSync, mkdirSync, openSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { serialize } from 'node:v8';
import { messageOf } from '../../../base/errors.js';
import { JOURNAL_SUFFIX, type Note, Row } from '../../../command/journal.js';

const BUFFER_WORDS = 1 << 14;

export class Journal {
  /** Read this field after calling `reserve`, which may replace the array. */
  words = new Float64Array(BUFFER_WORDS);
  #used = 0;
  #file: number | undefined;

  constructor(folder: string) {
    try {
      mkdirSync(folder, { recursive: true });
      this.#file = openSync(join(folder, `${randomUUID()}${JOURNAL_SUFFIX}`), 'wx');
    } catch (error) {
      throw new Error(`its profile cannot be written (${messageOf(error)})`);
    }
  }

  /** Starts a row with `count` fields after its type, and returns the index in `words` of the first field. */
  reserve(row: Row, count: number): number {
    if (this.#used + 1 + count > this.words.length) this.flush();
    if (1 + count > this.words.length) this.words = new Float64Array(1 + count);
    this.words[this.#used] = row;
    this.#used += 1 + count;
    return this.#used - count;
  }

  /** A convenient but slower way to write a row, for those that are not written for every command. */
  add(row: Row, ...values: number[]): void {
    const at = this.reserve(row, values.length);
    this.words.set(values, at);
  }

  note(note: Note): void {
    const bytes = serialize(note);
    const at = this.reserve(Row.Note, 1 + Math.ceil(bytes.length / 8));
    this.words[at] = bytes.length;
    new Uint8Array(this.words.buffer).set(bytes, 8 * (at + 1));
  }

  /** A full disk ends the profile, and not the program. */
  flush(): void {
    const bytes = 8 * this.#used;
    this.#used = 0;
    try {
      for (let at = 0; at < bytes && this.#file !== undefined; )
        at += writeSync(this.#file, this.words, at, bytes - at);
    } catch (error) {
      this.close();
      writeSync(2, `freshet: the profile ends here, since it cannot be written (${messageOf(error)})\n`);
    }
  }

  close(): void {
    this.flush();
    if (this.#file !== undefined) closeSync(this.#file);
    this.#file = undefined;
  }
}
