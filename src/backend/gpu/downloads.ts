// Small downloads that the host waits for. One kernel does both the copy and the signal, and a download that repeats is
// launched as a cached graph.

import { Kind, type Work } from '../../command/command.js';
import type { Encoder } from './encoder.js';
import { Repeats } from './graphs/repeats.js';
import type { Compiler } from './kernels/compiler.js';
import { Module } from './kernels/modules.js';
import { DELIVER } from './kernels/own-kernels.js';
import type { GpuStream, Streams } from './streams.js';

/** The number of small downloads after which their kernel is worth compiling. */
const DOWNLOADS_BEFORE_KERNEL = 16;

export class SmallDownloads {
  readonly #encoder: Encoder;
  readonly #compiler: Compiler;
  readonly #streams: Streams;
  readonly #graphs: boolean;
  readonly #routes: Repeats;
  #module: Module | undefined;
  #downloads = 0;

  constructor(encoder: Encoder, compiler: Compiler, streams: Streams, graphs: boolean) {
    this.#encoder = encoder;
    this.#compiler = compiler;
    this.#streams = streams;
    this.#graphs = graphs;
    this.#routes = new Repeats(encoder);
  }

  prepare(work: Work): Promise<void> | undefined {
    if (!this.#suits(work) || this.#downloads < DOWNLOADS_BEFORE_KERNEL) return undefined;
    this.#module ??= new Module(this.#encoder.driver, this.#compiler, DELIVER.entry, () => DELIVER.source);
    return this.#module.pending;
  }

  /** False if the work is to go as a plain copy. */
  submit(stream: GpuStream, work: Work, position: number): boolean {
    if (!this.#suits(work) || !this.#isReady(stream, position)) return false;
    const { driver, memory } = this.#encoder;
    const [from, to] = work.accesses;
    const values = [memory.address(to), memory.address(from), from.bytes];
    const exec = this.#graphs && !stream.flagged ? this.#graphOf(stream, values) : 0;
    if (exec === 0) {
      this.#launch(stream.handle, [...values, stream.counterAddress, position]);
    } else {
      driver.graphLaunch(exec, stream.handle);
      stream.expectFlag(position);
    }
    stream.signalled = position;
    return true;
  }

  #suits({ kind, accesses }: Work): boolean {
    return (
      kind === Kind.Copy && accesses[0].bytes <= DELIVER.mostBytes && this.#encoder.memory.isHost(accesses[1].memory)
    );
  }

  /** Loading the kernel waits for all running ones, so that is done only while little is in flight, and only here. */
  #isReady(stream: GpuStream, position: number): boolean {
    this.#downloads++;
    if (this.#module === undefined || this.#module.pending) return false;
    if (this.#module.loaded) return true;
    return (
      position - stream.finished <= 4 &&
      this.#streams.all.every((other) => other === stream || other.marks.length === 0)
    );
  }

  #launch(stream: number, values: readonly number[]): void {
    this.#encoder.kernels.launchPlain(stream, this.#module as Module, values[2] > 128 ? DELIVER.threads : 32, values);
  }

  /**
   * Returns zero until the same download has been seen often enough. A graph's arguments are fixed, so it signals by
   * setting a flag rather than by writing its position.
   */
  #graphOf(stream: GpuStream, given: readonly number[]): number {
    const values = [...given, stream.flagAddress, 1];
    return this.#routes.graphOf(values, (capturing) => this.#launch(capturing, values));
  }
}
