// An ordered channel between two threads that never blocks the sender. Numeric records go through a shared ring buffer,
// and other messages through a message port.

import { type MessagePort, receiveMessageOnPort } from 'node:worker_threads';

// Each control word has a cache line to itself.
const SENT = 0;
const HEAD = 16;
const TAIL = 32;
const CONTROL_BYTES = 192;
const LONGEST_BATCH = 4096;

export function ringMemory(words: number): SharedArrayBuffer {
  return new SharedArrayBuffer(CONTROL_BYTES + 8 * words);
}

abstract class End {
  protected readonly control: Int32Array;
  protected readonly ring: Float64Array;
  protected readonly mask: number;
  /** @internal */
  protected readonly port: MessagePort;
  /** Counts records and messages together, which is how the receiver merges the two. */
  protected count = 0;
  protected cursor = 0;
  /** The record being written or read. */
  protected record = new Float64Array(256);

  /** @internal */
  constructor(memory: SharedArrayBuffer, port: MessagePort) {
    this.control = new Int32Array(memory, 0, CONTROL_BYTES / 4);
    this.ring = new Float64Array(memory, CONTROL_BYTES);
    this.mask = this.ring.length - 1;
    this.port = port;
  }

  /** Returns a buffer for one record. It stays valid until the next record is written or read. */
  scratch(words: number): Float64Array {
    if (words > this.record.length) this.record = new Float64Array(2 * words);
    return this.record;
  }
}

export class Sender<Message> extends End {
  #knownTail = 0;
  /** While this is set, the receiver sees nothing until `flush` is called or a long batch has built up. */
  batching = false;

  /** Sends the first `words` words of `scratch()`. When the ring is full, the record goes through the port instead. */
  send(words: number): void {
    const { ring, mask, record } = this;
    if (!this.#hasRoom(words + 2)) {
      this.#knownTail = Atomics.load(this.control, TAIL);
      if (!this.#hasRoom(words + 2)) {
        this.port.postMessage(record.slice(0, words));
        this.#publish();
        return;
      }
    }
    let at = this.cursor;
    ring[at++ & mask] = this.count;
    ring[at++ & mask] = words;
    for (let i = 0; i < words; i++) ring[at++ & mask] = record[i];
    this.cursor = at | 0;
    Atomics.store(this.control, HEAD, this.cursor);
    this.#publish();
  }

  post(message: Message): void {
    this.port.postMessage(message);
    this.#publish();
  }

  #hasRoom(words: number): boolean {
    return ((this.cursor - this.#knownTail) | 0) + words <= this.ring.length;
  }

  #publish(): void {
    this.count = (this.count + 1) | 0;
    if (!this.batching || this.count % LONGEST_BATCH === 0) this.flush();
  }

  flush(): void {
    Atomics.store(this.control, SENT, this.count);
    Atomics.notify(this.control, SENT);
  }
}

export class Receiver<Message> extends End {
  get pending(): boolean {
    return Atomics.load(this.control, SENT) !== this.count;
  }

  /** The next record or message. Call it only while `pending`. */
  take(): Float64Array | Message {
    const { ring, mask } = this;
    const number = this.count;
    this.count = (number + 1) | 0;
    let at = this.cursor;
    if (Atomics.load(this.control, HEAD) === at || ring[at & mask] !== number) {
      return receiveMessageOnPort(this.port)?.message;
    }
    const words = ring[++at & mask];
    const record = this.scratch(words);
    for (let i = 0; i < words; i++) record[i] = ring[++at & mask];
    this.cursor = (at + 1) | 0;
    Atomics.store(this.control, TAIL, this.cursor);
    return record;
  }

  /** Blocks this thread until something arrives. Only for the device thread. */
  sleep(timeoutMs: number): void {
    Atomics.wait(this.control, SENT, this.count, timeoutMs);
  }

  /** Resolves when something arrives. It does not keep the process alive. */
  async arrival(): Promise<void> {
    await Atomics.waitAsync(this.control, SENT, this.count).value;
  }

  /** Ends a wait for `arrival`. */
  interrupt(): void {
    Atomics.notify(this.control, SENT);
  }
}
