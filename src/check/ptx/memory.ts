// The loads, stores and atomics of a launch: finds each one's memory, checks its bounds, and tells the race check.

import { placeIn } from '../../kernel/abi.js';
import { Effect, ORIGIN_SHIFT } from '../../kernel/monitor.js';
import { WORD } from '../../kernel/ptx/arithmetic/words.js';
import { LOADED, STORED, SYSTEM_SCOPE, type Translation, type Update, Window } from '../../kernel/ptx/machine.js';
import type { PtxAllocation } from '../../kernel/ptx/types.js';
import { Recorder } from '../kernel/recorder.js';
import { WARP_SIZE } from './block.js';
import { Faults } from './faults.js';
import { TouchedBytes, Use } from './footprint.js';
import type { PtxLaunchOptions } from './outcome.js';
import { Kind, NO_REGION, Region } from './region.js';
import { Thread } from './thread.js';
import { Watch } from './watch.js';

const NEXT = new Int32Array(STORED.length);
const VERBS = ['reads', 'writes', 'updates'];
/** An access further than this from any allocation is wild, and ends the launch. */
const NEAR_BYTES = 1 << 20;
const WORKSPACE_BYTES = 16;

const hex = (address: number): string => `0x${address.toString(16)}`;
const counted = (bytes: number): string => (bytes === 1 ? '1 byte' : `${bytes} bytes`);

export class Memory<A extends PtxAllocation> {
  readonly recorder: Recorder;
  readonly faults: Faults<A>;
  readonly parameters: Int32Array;
  /** The allocations that have been touched, and the region of each. */
  readonly allocations: A[] = [];
  readonly regions: Region[] = [];
  thread = new Thread(0, [1, 1, 1]);
  protected readonly options: PtxLaunchOptions<A>;
  protected blockIndex = 0;
  protected shared = NO_REGION;
  readonly #sites: Int32Array;
  readonly #regionOf = new Map<A, Region>();
  /** The allocation that each site last used, which it will most likely use again. */
  readonly #recent: Region[];
  readonly #parameters: Region;
  readonly #workspace = new Region(Kind.Workspace, new Uint8Array(WORKSPACE_BYTES));
  readonly #nowhere = new Region(Kind.Private, new Uint8Array(STORED.byteLength));
  /** The sites that have a fault, so that a million more of them cost little. */
  readonly #faulted = new Set<number>();
  /** Where `#find` leaves the offset into the region that it returns. */
  #at = 0;

  constructor(translation: Translation, options: PtxLaunchOptions<A>) {
    const { origins, sites } = translation;
    this.options = options;
    this.recorder = new Recorder(origins, translation, { warpSize: WARP_SIZE, steps: Infinity, thorough: true });
    this.recorder.active = options.races !== false;
    this.faults = new Faults((site) => ({
      at: origins[this.originOf(site)],
      thread: placeIn(options.block, this.thread.index),
      block: placeIn(options.blocks, this.blockIndex),
    }));
    this.#sites = sites;
    this.#recent = new Array(sites.length).fill(NO_REGION);
    this.parameters = new Int32Array(Math.ceil(options.parameters.length / 4));
    this.#parameters = new Region(Kind.Private, new Uint8Array(this.parameters.buffer));
    this.#parameters.bytes.set(options.parameters);
  }

  originOf(site: number): number {
    const origin = this.#sites[site];
    return origin >= 0 ? origin : this.thread.caller >= 0 ? this.thread.caller : ~origin;
  }

  nameOf(allocation: A): string {
    return this.options.nameOf?.(allocation) ?? `the allocation at ${hex(allocation.base)}`;
  }

  /** Stops using the views of allocations that have been freed. */
  dropFreed(): void {
    for (const [i, { live }] of this.allocations.entries()) if (!live) this.regions[i].end = 0;
  }

  load(site: number, low: number, high: number, offset: number, bytes: number): number {
    const region = this.#find(site, low, high, offset, bytes, Use.Reads);
    const at = this.#at;
    if (region.kind <= Kind.Shared) this.#read(site, region, at, bytes);
    return region.get(at, bytes);
  }

  loadWords(site: number, low: number, high: number, offset: number, bytes: number): void {
    const region = this.#find(site, low, high, offset, bytes, Use.Reads);
    const at = this.#at;
    if (region.kind <= Kind.Shared) this.#read(site, region, at, bytes);
    region.getWords(at, bytes, LOADED);
  }

  store(site: number, low: number, high: number, offset: number, bytes: number, value: number): void {
    const region = this.#find(site, low, high, offset, bytes, Use.Writes);
    const at = this.#at;
    const unchanged = region.set(at, bytes, value);
    if (region.kind <= Kind.Shared) this.#written(site, region, at, bytes, unchanged);
  }

  storeWords(site: number, low: number, high: number, offset: number, bytes: number): void {
    const region = this.#find(site, low, high, offset, bytes, Use.Writes);
    const at = this.#at;
    const unchanged = region.setWords(at, bytes, STORED);
    if (region.kind <= Kind.Shared) this.#written(site, region, at, bytes, unchanged);
  }

  atomic(site: number, low: number, high: number, offset: number, bytes: number, effect: Effect, update: Update): void {
    const use = !(effect & Effect.Writes) ? Use.Reads : effect & Effect.Reads ? Use.Updates : Use.Writes;
    const region = this.#find(site, low, high, offset, bytes, use);
    const at = this.#at;
    const contended = effect & SYSTEM_SCOPE && (bytes === 4 || bytes === 8);
    let writes: boolean;
    do {
      region.getWords(at, bytes, LOADED);
      writes = update(LOADED, STORED, NEXT, region.kind === Kind.Shared);
    } while (writes && contended && !region.exchange(at, bytes, LOADED, NEXT));
    const unchanged = !writes || (contended ? LOADED[0] === NEXT[0] : region.setWords(at, bytes, NEXT));
    if (region.kind === Kind.Private) return;
    if (effect & Effect.Observes) this.poll(site, unchanged ? (low + offset) | 0 : -1, LOADED[0]);
    if (region.kind === Kind.Workspace) {
      // The last block to arrive at the grid's barrier flips the counter's top bit.
      if (writes && (LOADED[0] ^ NEXT[0]) < 0) this.recorder.order.gridBarrier();
      return;
    }
    const origin = this.originOf(site);
    region.touched?.mark(use, at, bytes, origin);
    if (!this.recorder.active) return;
    const done = effect & ~SYSTEM_SCOPE & (writes ? -1 : ~(Effect.Writes | Effect.Updates));
    (region.watch ?? this.#watch(region, bytes)).atomic(at, bytes, (origin << ORIGIN_SHIFT) | this.thread.index, done);
  }

  protected regionOf(allocation: A): Region | undefined {
    return this.#regionOf.get(allocation);
  }

  /** A thread that twice in a row finds one value at one address is taken to be waiting. -1 is for an update. */
  protected poll(site: number, address: number, value: number): void {
    const { thread } = this;
    thread.polling = address !== -1 && address === thread.polled && value === thread.polledValue;
    thread.polled = address;
    thread.polledValue = value;
    thread.site = site;
  }

  #read(site: number, region: Region, at: number, bytes: number): void {
    const origin = this.originOf(site);
    region.touched?.mark(Use.Reads, at, bytes, origin);
    if (!this.recorder.active) return;
    (region.watch ?? this.#watch(region, bytes)).read(at, bytes, (origin << ORIGIN_SHIFT) | this.thread.index);
  }

  #written(site: number, region: Region, at: number, bytes: number, unchanged: boolean): void {
    const origin = this.originOf(site);
    region.touched?.mark(Use.Writes, at, bytes, origin);
    if (!this.recorder.active) return;
    const actor = (origin << ORIGIN_SHIFT) | this.thread.index;
    (region.watch ?? this.#watch(region, bytes)).write(at, bytes, actor, unchanged);
  }

  #watch(region: Region, width: number): Watch {
    const { kind, index, start, end } = region;
    const shared = kind === Kind.Shared;
    const unwritten = shared
      ? [0, end]
      : (this.options.unwritten?.(this.allocations[index]) ?? []).map((it) => it + start);
    region.watch = new Watch(this.recorder, end, shared ? undefined : index, unwritten, width);
    return region.watch;
  }

  #find(site: number, low: number, high: number, offset: number, bytes: number, use: Use): Region {
    if (((low + offset) & (bytes - 1)) === 0) {
      if (high >= Window.First) {
        const at = low + offset;
        const local = high === Window.Local;
        const end = local ? this.thread.stackTop : high === Window.Shared ? this.shared.end : 0;
        if (at >= 0 && at + bytes <= end) {
          this.#at = at;
          return local ? this.thread.stack : this.shared;
        }
      } else {
        const region = this.#recent[site];
        const at = high * WORD + (low >>> 0) + offset - region.origin;
        if (at >= region.start && at + bytes <= region.end) {
          this.#at = at >>> 0;
          return region;
        }
      }
    }
    // An address in shared or local memory is 32 bits wide, so one just below the start has wrapped around.
    const wraps = high === Window.Shared || high === Window.Local;
    return this.#search(site, (high >>> 0) * WORD + (wraps ? low : low >>> 0) + offset, bytes, use);
  }

  #search(site: number, address: number, bytes: number, use: Use): Region {
    const window = Math.round(address / (2 * WORD)) * 2;
    const allocation = window < Window.First ? this.options.memory.find(address) : undefined;
    const [region, name] = allocation ? [this.#open(allocation), ''] : this.#windowAt(window, use);
    const at = address - (allocation ? region.origin : window * WORD);
    const end = window === Window.Local ? this.thread.stackTop : region.end;
    const aligned = address % bytes === 0;
    if (aligned && at >= region.start && at + bytes <= end) {
      if (allocation) this.#recent[site] = region;
      this.#at = at >>> 0;
      return region;
    }
    const [offset, size] = allocation ? [address - allocation.base, allocation.bytes] : [at, end];
    const near = (allocation !== undefined || name !== '') && offset > -NEAR_BYTES && offset < size + NEAR_BYTES;
    if (!near || !aligned || !this.#faulted.has(site)) {
      const access = `${VERBS[use]} ${counted(bytes)} at`;
      if (!near) throw this.faults.fatal('out-of-bounds', site, `${access} ${hex(address)}, which is in no allocation`);
      const where = `${access} offset ${offset} of ${allocation ? this.nameOf(allocation) : name}`;
      if (!aligned)
        throw this.faults.fatal(
          'misaligned',
          site,
          `${where}, an address that is not a multiple of ${bytes}`,
          allocation,
        );
      if (allocation?.live === false)
        this.faults.note('use-after-free', site, `${where}, which has been freed`, allocation);
      else this.faults.note('out-of-bounds', site, `${where}, which has ${counted(size)}`, allocation);
      this.#faulted.add(site);
    }
    this.#at = 0;
    this.#nowhere.words.fill(0);
    return this.#nowhere;
  }

  #windowAt(window: number, use: Use): [Region, name: string] {
    if (window === Window.Shared) return [this.shared, "the block's shared memory"];
    if (window === Window.Local) return [this.thread.stack, "the thread's local memory"];
    if (window === Window.Parameters && use === Use.Reads) return [this.#parameters, "the kernel's parameters"];
    return window === Window.Workspace ? [this.#workspace, "the grid's workspace"] : [NO_REGION, ''];
  }

  #open(allocation: A): Region {
    let region = allocation.live ? this.#regionOf.get(allocation) : NO_REGION;
    if (region) return region;
    region = new Region(Kind.Global, allocation.view().subarray(0, allocation.bytes), allocation.base);
    region.index = this.regions.push(region) - 1;
    region.touched = new TouchedBytes();
    this.allocations.push(allocation);
    this.#regionOf.set(allocation, region);
    return region;
  }
}
