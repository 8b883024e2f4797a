// Reads the journal of one device.

import { deserialize } from 'node:v8';
import { type Header, JOURNAL_VERSION, type Note, Row, SpanFlag, type Stall } from '../command/journal.js';
import { InputError, printable } from '../io/errors.js';
import type { CommandSpan, Interval, WorkInfo } from './model.js';
import { Works } from './works.js';

export interface RecordedWait {
  readonly stream: number;
  readonly position: number;
  readonly source: number;
  readonly until: number;
}

export interface RecordedStall extends Interval {
  readonly stream: number;
  readonly cause: Stall;
}

export interface Recording {
  readonly header: Header;
  readonly spans: CommandSpan[];
  readonly waits: RecordedWait[];
  readonly stalls: RecordedStall[];
  readonly memory: { readonly time: number; readonly bytes: number }[];
  /** When recording stopped, if it reached its limit. */
  fullAt?: number;
  /** Launches of graphs that lost some of their nodes' times. */
  incomplete: number;
}

const FIXED_WORDS: Readonly<Record<number, number>> = {
  [Row.Span]: 8,
  [Row.Node]: 3,
  [Row.Wait]: 4,
  [Row.Stall]: 4,
  [Row.Memory]: 2,
  [Row.Full]: 1,
};

export class JournalFile {
  readonly #path: string;
  readonly #words: Float64Array;
  /** Undefined if its process died before it had written that much. */
  readonly header: Header | undefined;

  constructor(path: string, bytes: Uint8Array) {
    this.#path = path;
    this.#words = new Float64Array(bytes.length >>> 3);
    new Uint8Array(this.#words.buffer).set(bytes.subarray(0, this.#words.byteLength));
    if (this.#words.length > 0 && this.#words[0] !== Row.Note) throw this.#damaged();
    if (this.#endOf(0) === undefined) return;
    const note = this.#note(1);
    if (note?.type !== 'header') throw this.#damaged();
    if (!(note.version >= 1 && note.version <= JOURNAL_VERSION)) {
      throw new InputError(
        `${printable(path)} is a recording of version ${printable(String(note.version))}, and this Freshet reads up to ${JOURNAL_VERSION}. Record it again.`,
      );
    }
    this.header = note;
  }

  /** `originUs` is the time, on the device's own clock, at which the profile starts. */
  read(originUs: number): Recording {
    const [words, header] = [this.#words, this.header as Header];
    const recording: Recording = { header, spans: [], waits: [], stalls: [], memory: [], incomplete: 0 };
    const works = new Works(header.info);
    const time = (at: number): number => words[at] - originUs;
    const known = (work: WorkInfo | undefined): WorkInfo => {
      if (work === undefined) throw this.#damaged();
      return work;
    };
    let lastWork = 0;
    for (let row = 0, next = this.#endOf(0); next !== undefined; row = next, next = this.#endOf(row)) {
      const at = row + 1;
      switch (words[row]) {
        case Row.Note:
          works.note(this.#note(at));
          break;
        case Row.Work: {
          const values = at + 3 + words[at + 1];
          if (!works.add(words[at], words.subarray(at + 3, values), words.subarray(values, next)))
            throw this.#damaged();
          break;
        }
        case Row.Span:
          lastWork = words[at + 2];
          recording.incomplete += words[at + 7] & SpanFlag.Incomplete;
          recording.spans.push({
            stream: words[at],
            position: words[at + 1],
            work: known(works.get(lastWork)),
            arrived: time(at + 3),
            submitted: time(at + 4),
            start: time(at + 5),
            end: time(at + 6),
            nodes: undefined,
            serial: (words[at + 7] & SpanFlag.Serial) !== 0,
          });
          break;
        case Row.Node: {
          const [graph, work] = [recording.spans.at(-1), works.nodeOf(lastWork, words[at])];
          // The runtime's own nodes have no label.
          if (graph === undefined || work === undefined) break;
          graph.nodes ??= [];
          graph.nodes.push({ work, start: time(at + 1), end: time(at + 2) });
          break;
        }
        case Row.Wait:
          recording.waits.push({
            stream: words[at],
            position: words[at + 1],
            source: words[at + 2],
            until: words[at + 3],
          });
          break;
        case Row.Stall:
          recording.stalls.push({ stream: words[at], cause: words[at + 1], start: time(at + 2), end: time(at + 3) });
          break;
        case Row.Memory:
          recording.memory.push({ time: time(at), bytes: words[at + 1] });
          break;
        case Row.Full:
          recording.fullAt = time(at);
          break;
      }
    }
    return recording;
  }

  /** Undefined at the file's end, where a process that was killed may have left part of a row. */
  #endOf(row: number): number | undefined {
    const words = this.#words;
    const type = words[row];
    if (row + (type === Row.Work ? 3 : 1) >= words.length) return undefined;
    const count =
      type === Row.Note
        ? 1 + Math.ceil(words[row + 1] / 8)
        : type === Row.Work
          ? 3 + words[row + 2] + words[row + 3]
          : FIXED_WORDS[type];
    if (!(Number.isInteger(count) && count > 0)) throw this.#damaged();
    return row + count < words.length ? row + 1 + count : undefined;
  }

  #note(at: number): Note {
    try {
      return deserialize(new Uint8Array(this.#words.buffer, 8 * (at + 1), this.#words[at]));
    } catch {
      throw this.#damaged();
    }
  }

  #damaged(): InputError {
    return new InputError(`${printable(this.#path)} is damaged, or was recorded by a later Node. Record it again.`);
  }
}
