// The CPU device: asynchronous streams that take turns on the device thread.

import { DTYPES } from '../../base/dtype.js';
import { messageOf } from '../../base/errors.js';
import {
  type Definition,
  type GraphDefinition,
  type KernelDefinition,
  Kind,
  type Packet,
  type Range,
  Space,
  type Work,
} from '../../command/command.js';
import type { Fallback } from '../../command/fallback.js';
import type { LibraryCall } from '../../command/library-calls.js';
import {
  type DeviceInfo,
  type Exposed,
  type KernelReport,
  type Location,
  poisonsAll,
  type Settings,
  type Shared,
  type StreamSettings,
} from '../../command/protocol.js';
import { isRaw } from '../../kernel/raw.js';
import type { Backend, FaultSink } from '../backend.js';
import { dumpKernel } from '../dump.js';
import { Adversary } from './adversary.js';
import { Executor, type Memory } from './executor.js';
import { Heap } from './heap.js';
import { cpuInfo, RESIDENT_BLOCKS } from './info.js';
import { Launches } from './launch/launches.js';
import { scriptOf } from './launch/script.js';
import { CpuLibrary } from './library.js';
import { Pool } from './pool/pool.js';
import { threadCount } from './pool/size.js';
import { ROUTINES, WORKER_ENTRY } from './routines.js';
import { CpuStopwatch } from './stopwatch.js';
import { CpuStream, type Task } from './stream.js';
import { VECTOR_TYPES } from './wasm/floats.js';

const LONGEST_ROUND_MS = 1;

export class CpuBackend implements Backend<CpuStream> {
  readonly info: DeviceInfo;
  readonly compiles = 0;
  readonly instantiations = 0;
  readonly stopwatch: CpuStopwatch | undefined;
  track = (_promise: Promise<void>): void => {};
  readonly #sink: FaultSink;
  readonly #heap = new Heap();
  readonly #adversary: Adversary | undefined;
  readonly #pool = new Pool(this.#heap, threadCount(process.env.FRESHET_THREADS), ROUTINES, WORKER_ENTRY);
  readonly #executor: Executor;
  /** Whether all fresh memory is poisoned, or only what `empty` gives. */
  readonly #poisons: boolean;
  readonly #busy = new Set<CpuStream>();

  constructor(settings: Settings, sink: FaultSink) {
    this.info = { ...cpuInfo(settings.index), attentionTypes: settings.blas ? VECTOR_TYPES : [] };
    this.stopwatch = settings.profile && new CpuStopwatch(settings.profile.detail);
    this.#sink = sink;
    this.#adversary = settings.adversary === undefined ? undefined : new Adversary(settings.adversary);
    this.#poisons = poisonsAll(settings);
    this.#executor = new Executor(
      this.#heap,
      new Launches(this.#pool),
      new CpuLibrary(this.#heap, this.#pool),
      settings.raceCheck,
      this.#adversary,
    );
  }

  openStream({ high }: StreamSettings): CpuStream {
    return new CpuStream(high);
  }

  closeStream(): void {}

  allocate(_stream: CpuStream, { accesses: [range], values }: Work): boolean {
    if (values[1] !== Space.Device) throw new Error('the CPU device has one kind of memory');
    const { memory, bytes } = range;
    const address = this.#heap.allocate(bytes);
    if (address === undefined) return false;
    this.#executor.blocks.set(memory, { buffer: this.#heap.buffer, address, bytes, inHeap: true });
    if (this.#poisons) this.#executor.poison(range);
    return true;
  }

  share({ block, memory, bytes }: Shared): void {
    this.#executor.blocks.set(block, { buffer: memory, address: 0, bytes, inHeap: false });
  }

  locate(): Location {
    return { offset: 0 };
  }

  expose(block: number): Exposed {
    this.#executor.exposed.add(block);
    this.#executor.trust(block);
    const { buffer, address } = this.#executor.blocks.get(block) as Memory;
    return { memory: buffer, address };
  }

  map(block: number, bytes: number, { memory, address }: Exposed): void {
    this.#executor.blocks.set(block, { buffer: memory as SharedArrayBuffer, address, bytes, inHeap: false });
  }

  /** WebAssembly memory cannot shrink, so there is nothing to trim. */
  reservedBytes(): number {
    return this.#heap.buffer.byteLength;
  }

  release(block: number): void {
    const { address, bytes, inHeap } = this.#executor.blocks.get(block) as Memory;
    if (inHeap) {
      if (this.#adversary) this.#executor.poison({ memory: block, offset: 0, bytes });
      this.#executor.trust(block);
      this.#heap.free(address, bytes);
    }
    this.#executor.exposed.delete(block);
    this.#executor.blocks.delete(block);
  }

  /** MPI knows the ranks already. */
  groupId(): Uint8Array {
    return new Uint8Array();
  }

  async join(): Promise<void> {
    const { MpiCollectives } = await import('../group/mpi-collectives.js');
    this.#executor.collectives = new MpiCollectives();
  }

  defineCall(id: number, call: LibraryCall): boolean {
    const serves = call.type === 'collective' || CpuLibrary.takes(call);
    if (serves) this.define(id, call);
    return serves;
  }

  defineFallback(id: number, fallback: Fallback<number>): void {
    this.#executor.fallbacks.set(id, fallback);
  }

  /** There are no conditional nodes here, since the device thread can read a condition as cheaply as a kernel can. */
  decides(): boolean {
    return false;
  }

  define(id: number, definition: Definition): void {
    this.#executor.definitions.set(id, definition);
    if (definition.type !== 'kernel') return;
    if (isRaw(definition.program)) this.track(this.#executor.raw.define(id, definition.program));
    else dumpKernel(definition.program);
  }

  forget(id: number): void {
    this.#executor.definitions.delete(id);
    this.#executor.fallbacks.delete(id);
    this.#executor.raw.forget(id);
  }

  prepare({ kind, target }: Work): Promise<void> | undefined {
    const { raw, definitions } = this.#executor;
    if (raw.pending.size === 0 || (kind !== Kind.Launch && kind !== Kind.Graph)) return undefined;
    if (kind === Kind.Launch) return raw.pending.get(target);
    const { nodes } = definitions.get(target) as GraphDefinition;
    return nodes.map((node) => raw.pending.get(node.target)).find(Boolean);
  }

  inspect(work: Work, block = 256, dynamicBytes = 0): KernelReport {
    const definition = this.#executor.definitions.get(work.target) as KernelDefinition;
    const raw = isRaw(definition.program) ? this.#executor.raw.get(work.target).kernel : undefined;
    if (raw === undefined) scriptOf(definition.program);
    const { arrays, maxThreads = raw?.maxThreads ?? 1024 } = definition.program;
    const sharedBytes = arrays.reduce(
      (sum, array) => sum + (array.space === 'shared' ? array.length * DTYPES[array.dtype].bytes : 0),
      dynamicBytes + (raw?.sharedBytes ?? 0),
    );
    return {
      registers: 0,
      localBytes: raw?.localBytes ?? 0,
      sharedBytes,
      largestBlock: maxThreads,
      block,
      residentBlocks: RESIDENT_BLOCKS,
      occupancy: 1,
    };
  }

  submit(stream: CpuStream, packet: Packet, position: number): void {
    const body =
      this.stopwatch?.around((wrap) => this.#executor.run(packet, this.#sink, packet.number, undefined, wrap)) ??
      this.#executor.run(packet, this.#sink, packet.number);
    this.#add(stream, { position, packet, body });
  }

  submitTogether(): boolean {
    return false;
  }

  probe(stream: CpuStream, position: number, range: Range<number> | undefined): () => number | undefined {
    let value: number | undefined;
    const probe = (): void => {
      value = range ? this.#executor.word(range) : 0;
    };
    this.#add(stream, { position, probe });
    return () => value;
  }

  stop(): void {}

  mark(): void {}

  wait(stream: CpuStream, position: number, source: CpuStream, until: number): void {
    this.#add(stream, { position, source, until });
  }

  signal(stream: CpuStream, position: number): void {
    stream.signalled = position;
  }

  finished(stream: CpuStream): number {
    return Math.min(stream.signalled, (stream.tasks.at(0)?.position ?? Number.POSITIVE_INFINITY) - 1);
  }

  elapsed(from: number, to: number): number {
    const { times, definitions } = this.#executor;
    const [start, end] = [from, to].map((id) => times.get(definitions.get(id) as Definition) as number);
    return end - start;
  }

  lend(): never {
    throw new Error('the CPU device has no handles to lend');
  }

  takeBack(): void {}

  advance(fed: boolean): boolean {
    const runnable = [...this.#busy].filter((stream) => stream.blocker === undefined);
    if (runnable.length === 0) return false;
    if (this.#adversary) {
      // Wait until all ready commands are submitted, since more commands give the adversary more orders to choose from.
      if (fed) this.#runSlice(this.#adversary.choose(runnable, this.#busy));
    } else {
      const urgent = runnable.some((stream) => stream.high);
      const startedAt = performance.now();
      for (const stream of runnable.filter(({ high }) => high || !urgent)) {
        this.#runSlice(stream);
        // A long round is cut short so that progress gets reported, and those that have had a turn go to the back.
        if (this.#busy.delete(stream)) this.#busy.add(stream);
        if (performance.now() - startedAt > LONGEST_ROUND_MS) break;
      }
    }
    return true;
  }

  nextSignal(): undefined {}

  checkHealth(): void {}

  tidy(): void {}

  async close(): Promise<void> {
    await Promise.all([this.#pool.close(), this.#executor.raw.close()]);
  }

  #add(stream: CpuStream, task: Task): void {
    stream.tasks.push(task);
    this.#busy.add(stream);
  }

  #runSlice(stream: CpuStream): void {
    const task = stream.tasks.at(0) as Task;
    try {
      if ('probe' in task) task.probe();
      if ('body' in task && !task.body.next().done) return;
    } catch (error) {
      if ('body' in task) this.#sink.abandoned(task.packet, { cause: 'error', message: messageOf(error) });
    }
    stream.tasks.shift();
    if (stream.tasks.length === 0) this.#busy.delete(stream);
  }
}
