// What translated PTX calls, besides memory: waits, local memory, asynchronous copies and the driver's functions.

import { roundUp } from '../../base/numbers.js';
import { placeIn } from '../../kernel/abi.js';
import { HIGH, split, WORD } from '../../kernel/ptx/arithmetic/words.js';
import {
  type Arrival,
  type Collective,
  LOADED,
  type Machine,
  RETURNED,
  Special,
  STORED,
  type Translation,
  Window,
} from '../../kernel/ptx/machine.js';
import type { PtxAllocation } from '../../kernel/ptx/types.js';
import type { Block } from './block.js';
import { Memory } from './memory.js';
import type { PtxLaunchOptions } from './outcome.js';
import { formatPrint } from './printf.js';
import { Kind, Region } from './region.js';
import { State } from './thread.js';

/** CUDA's limit on a thread's local memory. */
const MOST_LOCAL_BYTES = 512 << 10;
const LONGEST_STRING = 1 << 20;
/** What a thread polls when it reads the clock. No aligned word has this address. */
const CLOCK = -3;

export class PtxMachine<A extends PtxAllocation> extends Memory<A> implements Machine {
  fuel = 0;
  readonly specials = new Int32Array(Special.Count);
  /** What `printf` has printed, a character for each byte. */
  output = '';
  #lastTime = 0;

  constructor(translation: Translation, options: PtxLaunchOptions<A>) {
    super(translation, options);
    this.specials.set(options.block, Special.BlockSize);
    this.specials.set(options.blocks, Special.GridSize);
    this.specials[Special.DynamicSharedBytes] = options.dynamicSharedBytes;
    this.specials[Special.Workspace] = options.cooperative ? Window.Workspace : 0;
  }

  enter({ index, shared }: Block): void {
    this.blockIndex = index;
    this.shared = shared;
    this.specials.set(placeIn(this.options.blocks, index), Special.Block);
  }

  acquire(device: boolean): void {
    if (this.recorder.active) this.recorder.order.acquire(this.thread.index, device);
  }

  release(device: boolean): void {
    if (this.recorder.active) this.recorder.order.release(this.thread.index, device);
  }

  startCopy(
    site: number,
    to: number,
    low: number,
    high: number,
    offset: number,
    bytes: number,
    sourceBytes: number,
  ): void {
    const { thread } = this;
    const { caller } = thread;
    thread.copies ??= [[]];
    thread.copies[thread.copies.length - 1].push(() => {
      const waiter = thread.caller;
      thread.caller = caller;
      STORED.fill(0);
      if (sourceBytes === bytes) {
        this.loadWords(site, low, high, offset, bytes);
        STORED.set(LOADED);
      } else
        for (let i = 0; i < sourceBytes; i++) STORED[i >> 2] |= this.load(site, low, high, offset + i, 1) << (8 * i);
      this.storeWords(site, to, Window.Shared, 0, bytes);
      thread.caller = waiter;
    });
  }

  commitCopies(): void {
    this.thread.copies?.push([]);
  }

  finishCopies(groups: number): void {
    const { copies } = this.thread;
    if (copies === undefined) return;
    for (const group of copies.splice(0, copies.length - 1 - groups)) for (const copy of group) copy();
    if (copies.length === 0) this.thread.copies = undefined;
  }

  push(site: number, bytes: number, align: number): number {
    const { thread } = this;
    const start = roundUp(thread.stackTop, align);
    const end = start + bytes;
    if (end > thread.stack.end) {
      if (end > MOST_LOCAL_BYTES)
        throw this.faults.fatal('stack-overflow', site, 'needs more than 512 KiB of local memory');
      const larger = new Uint8Array(Math.max(end, 2 * thread.stack.end));
      larger.set(thread.stack.bytes);
      thread.stack = new Region(Kind.Private, larger);
    }
    thread.stackTop = end | 0;
    return start | 0;
  }

  barrier(site: number, id: number, threads: number, arrival: Arrival, vote: boolean): void {
    const { thread } = this;
    thread.state = State.AtBarrier;
    thread.site = site;
    thread.barrier = id;
    thread.expected = threads;
    thread.arrival = arrival;
    thread.flag = vote;
  }

  collective(site: number, mask: number, operation: Collective | undefined): void {
    const { thread } = this;
    thread.state = State.AtCollective;
    thread.site = site;
    thread.mask = mask;
    thread.operation = operation;
  }

  converge(site: number): void {
    this.thread.state = State.Converging;
    this.thread.site = site;
  }

  exit(): void {
    this.finishCopies(-1);
    this.thread.state = State.Exited;
  }

  time(): number {
    this.poll(this.thread.site, CLOCK, 0);
    this.#lastTime = Math.max(this.#lastTime + 1, Math.floor(performance.now() * 1e6));
    return this.#lastTime;
  }

  trap(site: number, message: string): never {
    throw this.faults.fatal('trap', site, message);
  }

  vprintf(site: number, formatLow: number, formatHigh: number, low: number, high: number): void {
    let offset = 0;
    RETURNED[0] = 0;
    this.output += formatPrint(this.#stringAt(site, formatLow, formatHigh), {
      next: (bytes) => {
        offset = roundUp(offset, bytes) + bytes;
        RETURNED[0]++;
        this.loadWords(site, low, high, offset - bytes, bytes);
        return [LOADED[0], bytes === 8 ? LOADED[1] : 0];
      },
      stringAt: (...address) => this.#stringAt(site, ...address),
    });
  }

  malloc(_site: number, low: number, high: number): void {
    RETURNED[0] = split(this.options.memory.allocate?.((high >>> 0) * WORD + (low >>> 0))?.base ?? 0);
    RETURNED[1] = HIGH[0];
  }

  free(site: number, low: number, high: number): void {
    const address = (high >>> 0) * WORD + (low >>> 0);
    if (address === 0) return;
    const { memory } = this.options;
    const allocation = high >>> 0 < Window.First ? memory.find(address) : undefined;
    const starts = allocation?.base === address;
    if (starts && allocation.live && memory.free?.(allocation)) {
      const region = this.regionOf(allocation);
      if (region) region.end = 0;
      return;
    }
    const why = starts && !allocation.live ? 'has been freed already' : 'did not come from malloc in a kernel';
    this.faults.note('invalid-free', site, `frees 0x${address.toString(16)}, which ${why}`, allocation);
  }

  assertFail(site: number, ...words: number[]): void {
    const [test, file, name] = [0, 2, 5].map((at) => this.#stringAt(site, words[at], words[at + 1]));
    const { x, y, z } = this.thread;
    const block = placeIn(this.options.blocks, this.blockIndex);
    const text = `${file}:${words[4]}: ${name}: block: [${block}], thread: [${[x, y, z]}] Assertion \`${test}\` failed.`;
    throw this.faults.fatal('assert', site, Buffer.from(text, 'latin1').toString());
  }

  /** A character for each byte. */
  #stringAt(site: number, low: number, high: number, longest = LONGEST_STRING): string {
    if ((low | high) === 0) return '(null)';
    let text = '';
    while (text.length < longest) {
      const byte = this.load(site, low, high, text.length, 1);
      if (byte === 0) break;
      text += String.fromCharCode(byte);
    }
    return text;
  }
}
