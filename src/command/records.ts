// The frequent messages between the two threads, as records of numbers in the shared ring.

import type { Sender } from './channel.js';
import type { Kind, Packet, Range } from './command.js';
import type { Report, Request } from './protocol.js';

/** The first word of a release record. Every other request record starts with a command's kind. */
export const RELEASE = -1;

const HEADER_WORDS = 7;

export interface Sendable {
  readonly kind: Kind;
  readonly accesses: readonly Range<{ readonly blockId: number }>[];
  readonly values: readonly number[];
  readonly number: number;
  readonly urgent: boolean;
}

export function sendCommand(sender: Sender<Request>, stream: number, target: number, command: Sendable): void {
  const { accesses, values } = command;
  const words = HEADER_WORDS + 3 * accesses.length + values.length;
  const record = sender.scratch(words);
  record[0] = command.kind;
  record[1] = stream;
  record[2] = command.number;
  record[3] = command.urgent ? 1 : 0;
  record[4] = target;
  record[5] = accesses.length;
  record[6] = values.length;
  let at = HEADER_WORDS;
  for (let i = 0; i < accesses.length; i++) {
    const access = accesses[i];
    record[at++] = access.memory.blockId;
    record[at++] = access.offset;
    record[at++] = access.bytes;
  }
  for (let i = 0; i < values.length; i++) record[at++] = values[i];
  sender.send(words);
}

export function readCommand(record: Float64Array): Packet {
  const accesses = new Array<Range<number>>(record[5] | 0);
  const values = new Array<number>(record[6] | 0);
  let at = HEADER_WORDS;
  for (let i = 0; i < accesses.length; i++)
    accesses[i] = { memory: record[at++], offset: record[at++], bytes: record[at++] };
  for (let i = 0; i < values.length; i++) values[i] = record[at++];
  return {
    kind: record[0] | 0,
    target: record[4] | 0,
    accesses,
    values,
    stream: record[1] | 0,
    number: record[2],
    urgent: record[3] === 1,
  };
}

export interface Position {
  readonly stream: number;
  readonly position: number;
}

/**
 * Gives a block back once its last users have finished. A release is on no stream, so it overtakes an allocation that
 * is parked for want of memory.
 */
export interface Release {
  readonly block: number;
  readonly after: Position[];
}

export function sendRelease(sender: Sender<Request>, { block, after }: Release): void {
  const record = sender.scratch(3 + 2 * after.length);
  record.set([RELEASE, block, after.length, ...after.flatMap(({ stream, position }) => [stream, position])]);
  sender.send(3 + 2 * after.length);
}

export function readRelease(record: Float64Array): Release {
  const after = Array.from({ length: record[2] }, (_, i) => ({
    stream: record[3 + 2 * i],
    position: record[4 + 2 * i],
  }));
  return { block: record[1], after };
}

/** The only record that the device thread sends: a stream, and the position up to which it has finished. */
export function sendProgress(sender: Sender<Report>, stream: number, position: number): void {
  const record = sender.scratch(2);
  record[0] = stream;
  record[1] = position;
  sender.send(2);
}
