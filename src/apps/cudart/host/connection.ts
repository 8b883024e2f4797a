// The socket to one thread of a program: its requests, and the answers to them.

import type { Socket } from 'node:net';
import { ACTION_BYTES, Action, ARGUMENTS, Flag, REQUEST_BYTES } from '../shim/protocol.js';

export function wordAt(bytes: Buffer, offset: number): number {
  return bytes.readUInt32LE(offset) + bytes.readUInt32LE(offset + 4) * 2 ** 32;
}

export function setWord(bytes: Buffer, offset: number, value: number): void {
  const high = Math.floor(value / 2 ** 32);
  // 2⁶⁴ − 1 was rounded up when it was read.
  bytes.writeUInt32LE(high === 2 ** 32 ? 2 ** 32 - 1 : value >>> 0, offset);
  bytes.writeUInt32LE(high === 2 ** 32 ? 2 ** 32 - 1 : high >>> 0, offset + 4);
}

export class Request {
  readonly message: number;
  readonly version: number;
  /** It is a launch written with `<<<…>>>`, whose result the program cannot see. */
  readonly chevrons: boolean;
  /** The process was forked from one that had called CUDA. */
  readonly forked: boolean;
  readonly frames: Buffer;
  readonly #bytes: Buffer;

  constructor(bytes: Buffer) {
    this.message = bytes.readUInt32LE(0);
    this.version = bytes[8];
    this.chevrons = (bytes.readUInt32LE(8) & Flag.Chevrons) !== 0;
    this.forked = (bytes.readUInt32LE(8) & Flag.Forked) !== 0;
    this.frames = bytes.subarray(8 * (2 + ARGUMENTS));
    this.#bytes = bytes;
  }

  /**
   * A letter stands for each parameter: `p` a pointer, handle or size; `s` a stream; `i` an int; `u` an unsigned;
   * `d` a dim3, which gives three numbers; `l` a cudaMemLocation, which gives two.
   */
  args(signature: string): number[] {
    const bytes = this.#bytes;
    const values: number[] = [];
    let at = 16;
    for (const letter of signature) {
      if (letter === 'i') values.push(bytes.readInt32LE(at));
      else if (letter === 'u') values.push(bytes.readUInt32LE(at));
      else if (letter === 'l') values.push(bytes.readInt32LE(at), bytes.readInt32LE(at + 4));
      else if (letter === 'd') values.push(...[0, 4, 8].map((offset) => bytes.readUInt32LE(at + offset)));
      else values.push(wordAt(bytes, at));
      at += letter === 'd' ? 16 : 8;
    }
    return values;
  }
}

export class Connection {
  readonly #socket: Socket;
  #actions: Buffer[] = [];

  constructor(socket: Socket, receive: (request: Request) => void, close: () => void) {
    this.#socket = socket;
    let held: Buffer = Buffer.alloc(0);
    socket.on('data', (chunk: Buffer) => {
      held = held.length > 0 ? Buffer.concat([held, chunk]) : chunk;
      for (; held.length >= REQUEST_BYTES; held = held.subarray(REQUEST_BYTES)) {
        receive(new Request(held.subarray(0, REQUEST_BYTES)));
      }
    });
    // A program that is killed resets its sockets, and `close` follows.
    socket.on('error', () => {});
    socket.on('close', close);
  }

  /** Adds to the next answer. */
  act(action: number, ...values: number[]): void {
    const bytes = Buffer.allocUnsafe(ACTION_BYTES).fill(0);
    bytes[0] = action;
    for (const [index, value] of values.entries()) setWord(bytes, 8 + 8 * index, value);
    this.#actions.push(bytes);
  }

  print(descriptor: 1 | 2, text: string): void {
    const bytes = Buffer.from(text);
    this.act(Action.Print, descriptor, bytes.length);
    this.#actions.push(bytes);
  }

  answer(...values: number[]): void {
    this.act(Action.Return, ...values);
    const actions = this.#actions;
    this.#actions = [];
    if (this.#socket.writable) this.#socket.write(actions.length === 1 ? actions[0] : Buffer.concat(actions));
  }

  close(): void {
    this.#socket.destroy();
  }
}
