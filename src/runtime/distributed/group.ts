// The ranks of a job, each with one device, and the collectives between them.

import { exitWithoutWaiting } from '../../backend/exit.js';
import type { Place } from '../../backend/group/launcher.js';
import { DTYPES, type DType, isFloat } from '../../base/dtype.js';
import { DeviceFault, describe, messageOf } from '../../base/errors.js';
import { type Collective, REDUCTIONS, type Reduction, Rendezvous } from '../../command/collective.js';
import { Kind, Mode, overlap } from '../../command/command.js';
import { checkFlat, type DeviceArray } from '../api/array.js';
import type { Device } from '../api/device.js';
import { Stream } from '../api/stream.js';
import { refuseInRecording, watchers } from '../graph/recording.js';
import { Command, NONE, type Use } from '../order/stream-state.js';
import { OPAQUE } from '../tree.js';
import type { Ranks } from './ranks.js';

export interface CollectiveOptions {
  /** By default, that of the first array. */
  stream?: Stream;
}

export interface ReduceOptions extends CollectiveOptions {
  /** 'sum' by default. */
  reduction?: Reduction;
}

export class Group {
  readonly device: Device;
  /** This process's number, from 0. */
  readonly rank: number;
  /** The number of ranks. */
  readonly size: number;
  /** Undefined in a group of one rank. */
  readonly #ranks: Ranks | undefined;
  readonly #token: DeviceArray;
  readonly #calls = new Map<string, Collective>();
  readonly #closeAtEnd = (): void => void this.close();
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(device: Device, { rank, size }: Place, ranks: Ranks | undefined) {
    this.device = device;
    this.rank = rank;
    this.size = size;
    this.#ranks = ranks;
    this.#token = device.main.empty('u32', 1);
    this.#token.storage.allocation.ordered = true;
    if (ranks) process.once('beforeExit', this.#closeAtEnd);
  }

  /** @internal */
  get [OPAQUE](): true {
    return true;
  }

  /** Replaces each element with its reduction over all ranks. */
  allReduce(array: DeviceArray, options: ReduceOptions = {}): void {
    const uses = [this.#use(array, Mode.Accumulate, 'The array of allReduce')];
    this.#submit(this.#reducing('allReduce', array, options), uses, this.#streamOf(array, options));
  }

  /** Gives every rank the root's contents. */
  broadcast(array: DeviceArray, root = 0, options: CollectiveOptions = {}): void {
    const call = this.#moving('broadcast', array, root);
    const uses = [this.#use(array, root === this.rank ? Mode.Read : Mode.Overwrite, 'The array of broadcast')];
    this.#submit(call, uses, this.#streamOf(array, options));
  }

  /** Fills `target` with every rank's `source`, in the order of the ranks. */
  allGather<D extends DType>(target: DeviceArray<D>, source: DeviceArray<D>, options: CollectiveOptions = {}): void {
    const uses = this.#pair('allGather', target, source);
    this.#submit(this.#moving('allGather', source, 0), uses, this.#streamOf(target, options));
  }

  /** Reduces `source` over all ranks, and gives each rank its equal part of the result. */
  reduceScatter<D extends DType>(target: DeviceArray<D>, source: DeviceArray<D>, options: ReduceOptions = {}): void {
    const uses = this.#pair('reduceScatter', target, source);
    this.#submit(this.#reducing('reduceScatter', target, options), uses, this.#streamOf(target, options));
  }

  /**
   * A send may block this rank's later collectives until the other rank has received, so it is an error for both ranks
   * to send first.
   */
  send(array: DeviceArray, to: number, options: CollectiveOptions = {}): void {
    const call = this.#moving('send', array, to);
    this.#submit(call, [this.#use(array, Mode.Read, 'The array of send')], this.#streamOf(array, options));
  }

  receive(array: DeviceArray, from: number, options: CollectiveOptions = {}): void {
    const call = this.#moving('receive', array, from);
    this.#submit(call, [this.#use(array, Mode.Overwrite, 'The array of receive')], this.#streamOf(array, options));
  }

  /**
   * Resolves to this rank's result once every rank's `work` has resolved. If one rejects, or a rank closes instead,
   * this rejects on all ranks. Faults do not travel through collectives, so agree on a read before trusting their
   * results.
   */
  async agree<T>(work: T | PromiseLike<T>): Promise<T> {
    refuseInRecording('agree');
    if (this.#closing) throw new Error('This group has been closed.');
    const matched = this.#meet(Rendezvous.Agree);
    const own = Promise.resolve(work);
    const vote = own.then(
      () => '',
      (error) => messageOf(error) || 'an error',
    );
    // A rank that has failed does not wait, since the others may be stuck behind work that it skipped.
    const [result, votes = []] = await Promise.all([own, this.#ranks?.vote(vote)]);
    const failed = votes.findIndex((text) => text !== '');
    if (failed >= 0) throw new DeviceFault(`Rank ${failed} failed: ${votes[failed]}`);
    await matched;
    return result;
  }

  /** Finishes all work, waits for every rank to do so, and closes the device. */
  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `Group(rank ${this.rank} of ${this.size}, on ${this.device.name})`;
  }

  async #close(): Promise<void> {
    const ranks = this.#ranks;
    if (ranks === undefined) return this.device.close();
    process.off('beforeExit', this.#closeAtEnd);
    void this.#meet(Rendezvous.Close);
    const drained = ranks.limit(
      this.device.context.drained(),
      (time) =>
        `its work did not finish within ${time} of close. Another rank may not have come to a collective. ` +
        'If the work is only slow, await it before closing.',
    );
    await Promise.all([drained, ranks.meet('close', ranks.leave())]);
    await ranks.meet('close', ranks.swap(''));
    await this.device.close().finally(async () => {
      await ranks.meet('close', ranks.end());
      process.off('exit', exitWithoutWaiting);
    });
  }

  /**
   * Enqueues a marker among the collectives. It moves no data, but reveals any rank that has skipped a collective
   * before it. For `agree`, it resolves once all ranks are known to have made the same calls so far.
   */
  #meet(rendezvous: Rendezvous): Promise<unknown> | undefined {
    const { context } = this.device;
    const { timeline, link } = context;
    if (this.size === 1 || context.closed || link.lost) return undefined;
    const state = timeline.takeSpare();
    const token = this.#token.use(context, Mode.Overwrite, "The group's token");
    const marker = new Command(Kind.Marker, state, undefined, [token], [rendezvous]);
    return new Promise((resolve) => timeline.await(marker, resolve)).then(() => timeline.giveSpare(state));
  }

  #use(array: DeviceArray, mode: Mode, what: string): Use {
    checkFlat(array, what);
    return array.use(this.device.context, mode, what);
  }

  #pair(operation: 'allGather' | 'reduceScatter', target: DeviceArray, source: DeviceArray): Use[] {
    const from = this.#use(source, Mode.Read, `The source of ${operation}`);
    const to = this.#use(target, Mode.Overwrite, `The target of ${operation}`);
    const [whole, part, which] = operation === 'allGather' ? [target, source, 'target'] : [source, target, 'source'];
    if (whole.dtype !== part.dtype || whole.extent !== part.extent * this.size) {
      throw new RangeError(
        `In a group of ${this.size}, the ${which} of ${operation} must be ${part.dtype}[${part.extent * this.size}], not ${whole.dtype}[${whole.extent}].`,
      );
    }
    if (from.memory === to.memory && overlap(from, to))
      throw new RangeError(`The source and target of ${operation} overlap. Use two arrays.`);
    return [from, to];
  }

  #streamOf(array: DeviceArray, { stream = array.stream }: CollectiveOptions): Stream {
    if (stream instanceof Stream && stream.device === this.device) return stream;
    throw new TypeError(`A collective's stream must be one of the group's device, not ${describe(stream)}.`);
  }

  #reducing(operation: Collective['operation'], { dtype }: DeviceArray, options: ReduceOptions): Collective {
    const { reduction = 'sum' } = options;
    if (!REDUCTIONS.includes(reduction))
      throw new RangeError(`A reduction is one of ${REDUCTIONS.join(', ')}, not ${describe(reduction)}.`);
    if (DTYPES[dtype].nccl === undefined)
      throw new TypeError(`${operation} cannot reduce ${dtype}. Cast it to ${isFloat(dtype) ? 'f32' : 'i32'} first.`);
    return { type: 'collective', operation, dtype, elements: dtype, reduction, peer: 0 };
  }

  #moving(operation: Collective['operation'], array: DeviceArray, peer: number): Collective {
    checkFlat(array, `The array of ${operation}`);
    if (!Number.isInteger(peer) || peer < 0 || peer >= this.size)
      throw new RangeError(`${operation} takes a rank from 0 to ${this.size - 1}, not ${describe(peer)}.`);
    if (peer === this.rank && (operation === 'send' || operation === 'receive'))
      throw new RangeError(`${operation} takes another rank, and ${peer} is this one. Use stream.copy.`);
    return { type: 'collective', operation, dtype: 'u8', elements: array.dtype, reduction: 'sum', peer };
  }

  #submit(call: Collective, uses: readonly Use[], { context, state }: Stream): void {
    if (this.#closing) throw new Error('This group has been closed.');
    watchers.command?.(call.operation, uses);
    if (this.size === 1) {
      if (uses.length === 2 && uses[0].bytes > 0) context.submit(state, Kind.Copy, undefined, uses, NONE);
      return;
    }
    const key = Object.values(call).join();
    if (!this.#calls.has(key)) this.#calls.set(key, call);
    const token = this.#token.use(context, Mode.Overwrite, "The group's token");
    context.submit(state, Kind.Library, this.#calls.get(key), [...uses, token], NONE);
  }
}
