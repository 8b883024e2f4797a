// Continuous batching: keeps steps in flight for all of a model's generations, and hands each its tokens.

import { setImmediate } from 'node:timers/promises';
import { type Device, DeviceFault, OutOfMemory, type Tensor, tensorsOf } from '../../index.js';
import type { Network } from '../models/network.js';
import type { Sampled } from '../sampling/sampler.js';
import { Governor } from '../speculation/governor.js';
import { REJECTED } from '../speculation/kernels.js';
import { lookedUp } from '../speculation/lookup.js';
import { planWideStep, type WidePlan } from '../speculation/plan.js';
import type { Draft } from '../speculation/speculator.js';
import { type Plan, planStep } from './plan.js';
import { rehearse } from './rehearsal.js';
import { Runner, type Sent } from './runner.js';
import { type Chunk, Scheduler, type Step, type WhenFull } from './scheduler.js';
import type { Sequence } from './sequence.js';
import type { Sizing } from './sizing.js';

export interface EngineStats {
  /** Rows that have pages. */
  readonly running: number;
  /** Rows that wait for room, or for their reader. */
  readonly waiting: number;
  /** The cache's size; what running rows hold of it; and what else holds prefixes. All count whole pages. */
  readonly cacheTokens: { readonly total: number; readonly used: number; readonly reusable: number };
  readonly promptTokens: number;
  /** The prompts' tokens that came from the prefix cache. */
  readonly cachedTokens: number;
  readonly outputTokens: number;
  /** How often a row gave up its pages because memory was short. */
  readonly preemptions: number;
  /** With a draft, the tokens that it proposed, and those of them that the model accepted. */
  readonly draftedTokens: number;
  readonly acceptedTokens: number;
}

export const NO_TOTALS = {
  promptTokens: 0,
  cachedTokens: 0,
  outputTokens: 0,
  preemptions: 0,
  draftedTokens: 0,
  acceptedTokens: 0,
};

/** Whatever the cache may take, this share of the device is left for the driver and for other work. */
const SPARED_SHARE = 0.08;
/** A prepared cache has this many tokens for each slot, in at most this share of the memory that is free. */
const CROWD = { tokens: 1024, share: 0.25 } as const;
/** Growing drops a prepared cache's graphs, so it grows to keep prefixes only once this share of it was evicted and computed again. */
const RECOMPUTED_SHARE = 1 / 16;
/** After the device has had no room, the cache does not try to grow for this long. */
const RETRY_MS = 30_000;
/** With this many tokens in flight the device is busy for a while, and two steps are enough. */
const BUSY_TOKENS = 1024;
/** The next step waits this long for the masks that a step's tokens asked for, so that those rows go on together. */
const MASKS_MS = 1;

const governorFor = (draft: Draft | undefined, { info }: Device): Governor | undefined =>
  draft && new Governor(draft === 'lookup' ? draft : 'model', info.parallel);

export class Engine {
  /** The most tokens that `maxCacheBytes` allows. */
  readonly cacheTokens: number;
  readonly #network: Network;
  readonly #weights: readonly Tensor[];
  /** How often the weights had been written to when the prefix cache was started. */
  #writes = 0;
  readonly #device: Device;
  readonly #sizing: Sizing;
  readonly #draft: Draft | undefined;
  #governor: Governor | undefined;
  #scheduler: Scheduler;
  /** Made for the first step, and again after a fault. */
  #runner: Runner | undefined;
  /** Waits to take over from it. */
  #prepared: Runner | undefined;
  #preparing: Promise<void> | undefined;
  /** The steps that have been sent and not read, the oldest first. */
  #inFlight: (readonly Chunk[])[] = [];
  #reading: Promise<void> = Promise.resolve();
  #isPrepared = false;
  #isSending = false;
  #mayGrowAt = 0;
  #masksTimer: NodeJS.Timeout | undefined;
  #freed = false;
  #totals = { ...NO_TOTALS };

  constructor(network: Network, sizing: Sizing, draft?: Draft) {
    this.cacheTokens = sizing.mostPages * sizing.pageTokens;
    this.#network = network;
    this.#weights = tensorsOf(network.weights);
    this.#device = network.weights.embedding.device;
    this.#sizing = sizing;
    this.#draft = draft;
    this.#governor = governorFor(draft, this.#device);
    this.#scheduler = new Scheduler(sizing);
  }

  get freed(): boolean {
    return this.#freed;
  }

  get stats(): EngineStats {
    const { pool, running, waiting } = this.#scheduler;
    const [total, empty, reusable] = [pool.size, pool.empty, pool.reusable].map((pages) => pages * pool.pageTokens);
    const cacheTokens = { total, used: total - empty - reusable, reusable };
    return { running: running.size, waiting: waiting.length, cacheTokens, ...this.#totals };
  }

  add(sequence: Sequence): void {
    if (this.#freed) throw new Error('This model is used after free().');
    if (sequence.row === 0) this.#forgetIfTrained();
    this.#scheduler.add(sequence);
    this.wake();
  }

  /** Its pages are free at once. What steps in flight compute for it is dropped. */
  end(sequence: Sequence): void {
    sequence.ended = true;
    this.#scheduler.remove(sequence);
    this.wake();
  }

  /** Call this when a sequence may have become ready. */
  wake(): void {
    if (!this.#isSending && !this.#freed) void this.#send();
  }

  /** Rehearses on a second runner, which holds up no generation, and then puts that in the place of the first. */
  prepare(): Promise<void> {
    // The CPU device has one kernel for all sizes, and no graphs.
    this.#preparing ??= this.#device.info.parallel ? this.#prepare() : Promise.resolve();
    return this.#preparing;
  }

  /** Empties the prefix cache and zeroes the totals. No sequence may be running. */
  forget(): void {
    this.#scheduler.pool.evictAll();
    this.#totals = { ...NO_TOTALS };
    this.#governor = governorFor(this.#draft, this.#device);
  }

  free(): void {
    this.#freed = true;
    this.#prepared?.free();
    const { running, waiting } = this.#scheduler;
    this.#restart([...running, ...waiting], new Error('The model was freed while this generation was running.'));
  }

  /** The cache holds keys and values that came from the weights as they were. Sequences that are running compute theirs again. */
  #forgetIfTrained(): void {
    const writes = this.#weights.reduce((sum, { storage }) => sum + storage.version, 0);
    if (writes !== this.#writes) this.#scheduler.pool.startAgain();
    this.#writes = writes;
  }

  async #prepare(): Promise<void> {
    const { slots, pageTokens, pageBytes, stepBytes, mostPages } = this.#sizing;
    const runner = new Runner(this.#network, this.#sizing, 0, this.#draft);
    try {
      // Growing drops the graphs, so this cache starts with room for a crowd.
      const { liveBytes, totalBytes } = await this.#device.memory();
      const most = Math.min(
        mostPages,
        (slots * CROWD.tokens) / pageTokens,
        (CROWD.share * (totalBytes - liveBytes)) / pageBytes,
      );
      let pages = Math.max(1, Math.floor(most));
      while (pages > 0 && !(await runner.grow(pages, stepBytes))) pages >>= 1;
      await rehearse(
        runner,
        this.#sizing,
        this.#network.config,
        () => pages > 0 && !this.#freed,
        this.#draft !== undefined,
      );
    } catch (error) {
      runner.free();
      if (this.#freed) return;
      throw error;
    }
    if (this.#freed) return runner.free();
    this.#prepared = runner;
    this.wake();
  }

  /** Between steps. If the cache has outgrown the prepared one meanwhile, only the compiled kernels are of use. */
  #changeRunner(): void {
    const [old, prepared] = [this.#runner, this.#prepared];
    this.#prepared = undefined;
    if (!prepared || prepared.cache.pages < (old?.cache.pages ?? 1)) {
      prepared?.free();
      return;
    }
    this.#runner = prepared;
    this.#isPrepared = true;
    if (old) prepared.takeOver(old);
    old?.free();
    this.#device.uncache(0);
    this.#scheduler.pool.growTo(prepared.cache.pages);
  }

  #hasRoom(): boolean {
    const { length } = this.#inFlight;
    if (length >= this.#sizing.ahead) return false;
    // A row with a grammar can be in only one step in flight, so a deep queue would leave it out of most steps.
    for (const { mask, unread } of this.#scheduler.running)
      if (mask && (length >= 2 || (this.#masksTimer && mask === 'awaited' && unread === 0))) return false;
    const tokensOf = (chunks: readonly Chunk[]): number => chunks.reduce((sum, { count }) => sum + count, 0);
    return length < 2 || this.#inFlight.reduce((sum, chunks) => sum + tokensOf(chunks), 0) < BUSY_TOKENS;
  }

  #whenFull(): WhenFull {
    const { mostPages, keepsPrefixes } = this.#sizing;
    const { size, recomputed } = this.#scheduler.pool;
    if (size >= mostPages || performance.now() < this.#mayGrowAt) return 'evict, then preempt';
    const pays = !this.#isPrepared || recomputed >= RECOMPUTED_SHARE * size;
    return keepsPrefixes && pays ? 'grow' : 'evict, then grow';
  }

  /** Sends steps until enough are in flight or nothing is ready. It never rejects. */
  async #send(): Promise<void> {
    this.#isSending = true;
    for (let more = true; more; ) {
      // Requests that arrive together then share a step, and timers and sockets are served between steps.
      await setImmediate();
      const scheduler = this.#scheduler;
      if (this.#freed) break;
      try {
        this.#changeRunner();
        if (!this.#hasRoom() || scheduler.isIdle) break;
        this.#runner ??= new Runner(this.#network, this.#sizing, this.#sizing.firstPages, this.#draft);
        scheduler.pool.growTo(this.#runner.cache.pages);
        const step = scheduler.next(this.#whenFull(), this.#governor);
        this.#totals.preemptions += step.preemptions;
        more = step.chunks.length + step.missingPages + step.tooLong.length + step.preemptions > 0;
        if (more) await this.#run(this.#runner, step);
      } catch (error) {
        if (scheduler !== this.#scheduler) continue;
        // If not even the runner could be made, the device is closed or lost, and nothing that waits can ever run.
        this.#fail(error, this.#runner ? [] : scheduler.waiting);
      }
    }
    this.#isSending = false;
  }

  async #run(runner: Runner, step: Step): Promise<void> {
    const { chunks, missingPages, tooLong } = step;
    const { pageTokens, pageBytes } = this.#sizing;
    const { name, info } = this.#device;
    if (chunks.length > 0) await this.#enqueue(runner, step);
    for (const { reader, tokens } of tooLong) {
      const { usedBytes } = await this.#device.memory();
      reader.fail(
        new OutOfMemory(name, Math.ceil(tokens.length / pageTokens) * pageBytes, usedBytes, info.memoryBytes),
      );
    }
    if (missingPages > 0) await this.#grow(runner, missingPages);
  }

  async #enqueue(runner: Runner, { chunks, copies, catchUp, width }: Step): Promise<void> {
    const [scheduler, governor] = [this.#scheduler, this.#governor];
    const { vocabulary, cacheDType } = this.#network.config;
    const sizes = [this.#sizing.pageTokens, vocabulary, this.#device.info.parallel] as const;
    const narrow = cacheDType !== undefined;
    // Sequences can change at any await, so both plans are made first.
    const plan =
      width && width > 1 ? planWideStep(chunks, width, ...sizes, narrow) : planStep(chunks, ...sizes, narrow);
    const missed = catchUp.length > 0 ? planStep(catchUp, ...sizes) : undefined;
    this.#inFlight.push(plan.chunks);
    for (const { from, to } of copies) runner.cache.copyPage(from, to);
    if (missed)
      await runner.timed(
        () => runner.catchUp(missed),
        (ms) => governor?.caughtUp(chunks.length, ms),
      );
    const send = (): Promise<Sent> =>
      'records' in plan.layout ? runner.speculate(plan as WidePlan) : runner.send(plan as Plan);
    const { sampled } = await (width ? runner.timed(send, (ms) => governor?.timed(chunks.length, width, ms)) : send());
    sampled.catch(() => {});
    // Each count of a prompt's tokens leaves temporaries of its own sizes.
    if (chunks.some(({ count }) => count > 1)) this.#device.uncache(this.#sizing.stepBytes);
    this.#reading = this.#reading.then(() => this.#read(scheduler, plan.chunks, width, sampled));
  }

  /** A step from before a restart has another scheduler, and is dropped. */
  async #read(
    scheduler: Scheduler,
    chunks: readonly Chunk[],
    width: number | undefined,
    sampled: Promise<Sampled>,
  ): Promise<void> {
    try {
      const results = await sampled;
      if (scheduler !== this.#scheduler) return;
      this.#inFlight.shift();
      if (chunks.some(({ mask }) => mask)) this.#waitForMasks();
      for (const [index, chunk] of [...chunks.entries()].sort(([, a], [, b]) => a.sequence.row - b.sequence.row)) {
        const { sequence, mask } = chunk;
        if (sequence.ended) continue;
        if (width === 1 && this.#draft === 'lookup' && !mask)
          this.#governor?.judged(
            1,
            Number(lookedUp(sequence.tokens, this.#device.info.parallel) === results.tokens[index]),
          );
        this.#deliver(chunk, results, index * (width ?? 1));
      }
    } catch (error) {
      if (scheduler === this.#scheduler) this.#fail(error, []);
    }
    this.wake();
  }

  /** The chunk's tokens start at index `first` of the results. */
  #deliver(chunk: Chunk, { tokens, logprobs }: Sampled, first: number): void {
    const { sequence, samples, drafts = 0 } = chunk;
    if (!samples) {
      if (tokens[first] >= 0) this.#scheduler.verify(chunk);
      return;
    }
    let count = 0;
    while (count <= drafts && tokens[first + count] !== REJECTED) count++;
    if (drafts > 0 && count > 0) {
      // The device drops the drafts that lie past a row's last token.
      const checked = Math.min(drafts, sequence.mostTokens - 1 - sequence.tokens.length);
      this.#governor?.judged(checked, count - 1);
      this.#totals.draftedTokens += checked;
      this.#totals.acceptedTokens += count - 1;
    }
    sequence.settle(drafts, count);
    for (let at = first; at < first + count && !sequence.ended; at++) {
      if (tokens[at] < 0) {
        const { row } = sequence;
        const message = `The model's logits are NaN, or none is finite, in row ${row} after ${sequence.tokens.length} tokens.`;
        sequence.reader.fail(new DeviceFault(message, { row }));
        return;
      }
      this.#scheduler.verify(chunk);
      this.#count(sequence);
      sequence.tokens.push(tokens[at]);
      sequence.reader.receive(sequence, tokens[at], logprobs.get(at));
    }
  }

  #waitForMasks(): void {
    clearTimeout(this.#masksTimer);
    this.#masksTimer = setTimeout(() => {
      this.#masksTimer = undefined;
      this.wake();
    }, MASKS_MS);
  }

  #count({ tokens, promptLength, cachedTokens = 0 }: Sequence): void {
    this.#totals.outputTokens++;
    if (tokens.length > promptLength) return;
    this.#totals.promptTokens += promptLength;
    this.#totals.cachedTokens += cachedTokens;
  }

  /** Doubles the cache if the device has room, and otherwise takes what it can. */
  async #grow(runner: Runner, missingPages: number): Promise<void> {
    const { pageBytes, stepBytes, mostPages } = this.#sizing;
    const { pages } = runner.cache;
    const { liveBytes, totalBytes } = await this.#device.memory();
    const wanted = Math.min(mostPages - pages, Math.max(pages, missingPages));
    let extra = Math.min(wanted, Math.floor(((1 - SPARED_SHARE) * totalBytes - liveBytes - stepBytes) / pageBytes));
    // Other processes may hold part of the device, which only a failed allocation shows.
    while (extra > 0 && !(await runner.grow(pages + extra, stepBytes))) extra >>= 1;
    if (extra < wanted) this.#mayGrowAt = performance.now() + RETRY_MS;
  }

  /**
   * A step has failed as a command, which marks all that it wrote. The sequences that were running fail, and the engine goes on
   * with a new cache for the others.
   */
  #fail(error: unknown, others: readonly Sequence[]): void {
    const sent = this.#inFlight.flat().map(({ sequence }) => sequence);
    const affected = [...this.#scheduler.running, ...sent, ...others].filter(({ ended }) => !ended);
    // A step that nobody waits for may be half sent when the program closes the device.
    if (affected.length === 0 && !this.#device.main.context.closed) process.emitWarning(error as Error);
    this.#restart(affected, error);
  }

  #restart(affected: readonly Sequence[], error: unknown): void {
    for (const { reader } of affected) reader.fail(error);
    const { waiting } = this.#scheduler;
    this.#runner?.free();
    this.#runner = undefined;
    this.#isPrepared = false;
    this.#inFlight = [];
    this.#mayGrowAt = 0;
    this.#scheduler = new Scheduler(this.#sizing);
    for (const sequence of waiting) this.#scheduler.add(sequence);
  }
}
