// The back end for GPUs, which a vendor's table makes CUDA's or HIP's.

import { setTimeout as sleep } from 'node:timers/promises';
import { DeviceLost } from '../../base/errors.js';
import type { Membership } from '../../command/collective.js';
import {
  allNodes,
  type Definition,
  type GraphNode,
  Kind,
  type Packet,
  type Range,
  Space,
  type Work,
} from '../../command/command.js';
import { bindFallback, type Fallback } from '../../command/fallback.js';
import type { LibraryCall } from '../../command/library-calls.js';
import type {
  Detail,
  DeviceInfo,
  Exposed,
  KernelReport,
  Loan,
  Location,
  Settings,
  Shared,
  StreamSettings,
} from '../../command/protocol.js';
import type { Backend, FaultSink } from '../backend.js';
import { out } from '../native.js';
import { SmallDownloads } from './downloads.js';
import { CU } from './driver/abi.js';
import { type Described, type Driver, describeDevice, loadDriver } from './driver/driver.js';
import { Encoder } from './encoder.js';
import { FaultLog } from './fault-log.js';
import { Batches } from './graphs/batches.js';
import { Capture } from './graphs/capture.js';
import { Graphs } from './graphs/graphs.js';
import { Compiler } from './kernels/compiler.js';
import { Kernels } from './kernels/kernels.js';
import { Module } from './kernels/modules.js';
import { STAMP } from './kernels/own-kernels.js';
import { Libraries } from './libraries/libraries.js';
import { Memory } from './memory/memory.js';
import { Workspace } from './memory/workspace.js';
import { Clock } from './profiling/clock.js';
import { Stamps } from './profiling/stamps.js';
import { GpuStopwatch } from './profiling/stopwatch.js';
import { Timers } from './profiling/timers.js';
import { createStream, type GpuStream, Streams } from './streams.js';
import type { Vendor } from './vendor.js';

/** How long a failed device's kernels get to end, so that its memory can be freed. */
const ABANDON_WAIT_MS = 1000;
/** What a module or a pinned or unified block is taken to cost the driver, so that small ones cannot pile up for ever. */
const OBJECT_BYTES = 128 << 10;

export class GpuBackend implements Backend<GpuStream> {
  readonly info: DeviceInfo;
  readonly stopwatch: GpuStopwatch | undefined;
  readonly #driver: Driver;
  readonly #context: number;
  readonly #compiler: Compiler;
  /** A stream that is never given lengthy work, so whatever is put on it takes effect at once. */
  readonly #idleStream: number;
  readonly #batches: Batches;
  readonly #memory: Memory;
  readonly #log: FaultLog;
  readonly #kernels: Kernels;
  readonly #libraries: Libraries;
  readonly #encoder: Encoder;
  readonly #streams: Streams;
  readonly #timers: Timers;
  readonly #releaseThresholdBytes: number;
  readonly #graphs: Graphs;
  readonly #workspaces = new Map<GpuStream, Workspace>();
  readonly #downloads: SmallDownloads;
  /** Whether another device or library has ever been given its memory. */
  #hasLent = false;

  static async open(vendor: Vendor, settings: Settings, sink: FaultSink): Promise<GpuBackend> {
    const driver = loadDriver(vendor);
    const card = describeDevice(driver, settings.index, settings.arch);
    const compiler = new Compiler(driver, card);
    try {
      return new GpuBackend(driver, card, compiler, settings, sink);
    } catch (error) {
      await compiler.stop();
      if (!(error instanceof DeviceLost)) driver.resources.destroyAll();
      throw error;
    }
  }

  private constructor(driver: Driver, card: Described, compiler: Compiler, settings: Settings, sink: FaultSink) {
    const info = { ...card.info, target: compiler.target.name };
    this.info = info;
    this.#driver = driver;
    this.#compiler = compiler;
    this.#timers = new Timers(driver);
    this.#releaseThresholdBytes = settings.releaseThresholdBytes;
    const device = out(driver.deviceGet, settings.index);
    this.#context = driver.resources.create(driver.contextRetain, () => driver.contextRelease(device), device);
    driver.contextSetCurrent(this.#context);
    this.#idleStream = createStream(driver);

    const memory = new Memory(driver, card, this.#idleStream, settings.freeLists);
    this.#memory = memory;
    this.#log = new FaultLog(driver, memory, this.#idleStream, sink);
    this.#kernels = new Kernels(driver, compiler, memory, info, this.#log.address, settings.overlap);
    this.#libraries = new Libraries({ driver, memory, info });
    const parts = { driver, memory, kernels: this.#kernels, libraries: this.#libraries, log: this.#log };
    this.#encoder = new Encoder({ ...parts, capture: new Capture(driver, this.#context) }, compiler);
    this.#graphs = new Graphs(this.#encoder);
    this.#batches = new Batches(this.#encoder);
    this.#streams = new Streams(driver, memory);
    this.#downloads = new SmallDownloads(this.#encoder, compiler, this.#streams, settings.autoGraphs);
    this.stopwatch = settings.profile && this.#makeStopwatch(settings.profile.detail);
  }

  get compiles(): number {
    return this.#compiler.compiles;
  }

  get instantiations(): number {
    return this.#encoder.instantiations;
  }

  set track(track: (promise: Promise<void>) => void) {
    this.#encoder.track = track;
  }

  openStream(options: StreamSettings): GpuStream {
    const stream = this.#streams.open(options);
    this.#workspaces.set(stream, new Workspace(this.#driver, this.#memory, stream.handle));
    return stream;
  }

  closeStream(stream: GpuStream): void {
    this.#workspaces.get(stream)?.free();
    const cold = this.#streams.recycle(stream);
    if (cold) this.#graphs.leave(cold);
  }

  allocate(stream: GpuStream, { accesses: [range], values: [bytes, space, address, after] }: Work): boolean {
    if (space === Space.Device) return this.#memory.allocate(stream.handle, range.memory, range.bytes);
    if (space === Space.Unified) return this.#memory.allocateUnified(range.memory, range.bytes);
    this.#memory.adopt(range, address, bytes);
    this.stopwatch?.waits(stream);
    this.#streams.follow(stream.handle, after);
    return true;
  }

  share(shared: Shared): void {
    this.#memory.share(shared);
  }

  locate(block: number): Location {
    return this.#memory.locate(block);
  }

  expose(block: number, to: number): Exposed {
    this.#hasLent = true;
    return { address: this.#memory.expose(block, to) };
  }

  map(block: number, _bytes: number, { address }: Exposed): void {
    this.#memory.map(block, address);
  }

  reservedBytes(trimToBytes?: number): number {
    return this.#memory.reservedBytes(trimToBytes);
  }

  release(block: number): void {
    this.#memory.release(block);
  }

  groupId(): Uint8Array {
    return this.#libraries.collectives.groupId();
  }

  join(membership: Membership): void {
    this.#libraries.collectives.join(membership);
  }

  defineCall(id: number, call: LibraryCall): boolean {
    return this.#libraries.define(id, call);
  }

  defineFallback(id: number, fallback: Fallback<number>): void {
    this.#libraries.defineFallback(id, fallback);
  }

  launchesOf(call: Work): readonly Work[] | undefined {
    return this.#encoder.launchesOf(call);
  }

  decides(node: GraphNode): boolean {
    const { conditionals } = this.#driver.extensions;
    const fits = (inner: GraphNode): boolean => this.#isSimple(inner) && !this.#libraries.planOf(inner)?.tiedToCapture;
    return (
      conditionals !== undefined &&
      this.#compiler.release >= conditionals.oldestCompiler &&
      allNodes([node]).every(fits)
    );
  }

  define(id: number, definition: Exclude<Definition, LibraryCall>): void {
    if (definition.type === 'kernel') this.#kernels.define(id, definition.program);
    else if (definition.type === 'graph') this.#graphs.define(id, definition.nodes);
  }

  forget(id: number): void {
    this.#kernels.forget(id);
    this.#libraries.forget(id);
    this.#timers.forget(id);
    this.#graphs.forget(id);
  }

  nodesOf(graph: number): readonly GraphNode[] | undefined {
    return this.#graphs.get(graph)?.nodes;
  }

  prepare(work: Work): Promise<void> | undefined {
    if (work.kind === Kind.Launch) return this.#kernels.module(work).pending;
    if (work.kind === Kind.Library || work.kind === Kind.Graph) this.#libraries.retry();
    if (work.kind === Kind.Library)
      return this.#libraries.planning(work) ?? this.#encoder.compile(this.launchesOf(work) ?? []);
    if (work.kind === Kind.Graph) return this.#graphs.prepare(work);
    return this.#downloads.prepare(work);
  }

  inspect(work: Work, block: number | undefined, sharedBytes: number | undefined): KernelReport {
    return this.#kernels.occupancy(work).report(block, sharedBytes);
  }

  submit(stream: GpuStream, packet: Packet, position: number): void {
    if (packet.kind === Kind.Graph) {
      this.#graphs.get(packet.target)?.launch(stream, packet);
    } else if (packet.kind === Kind.Timestamp) {
      this.#timers.record(packet.target, stream.handle);
    } else if (!(packet.urgent && this.#downloads.submit(stream, packet, position))) {
      const workspace = this.#workspaces.get(stream) as Workspace;
      this.#encoder.encode(stream.handle, packet, { workspace, origin: packet.number, replay: 0 });
    }
  }

  submitTogether(stream: GpuStream, packets: readonly Packet[]): boolean {
    const workspace = this.#workspaces.get(stream) as Workspace;
    return packets.every((packet) => this.#isSimple(packet)) && this.#batches.submit(stream, packets, workspace);
  }

  submitAlone(stream: GpuStream, packet: Packet): boolean {
    const workspace = this.#workspaces.get(stream) as Workspace;
    return this.#isSimple(packet) && this.#batches.submitAlone(stream, packet, workspace);
  }

  probe(stream: GpuStream, _position: number, range: Range<number> | undefined): () => number | undefined {
    this.stopwatch?.interrupt(stream);
    const poll = stream.probe(this.#driver, range && this.#memory.address(range));
    return () => {
      const value = poll();
      if (value !== undefined) this.#log.drain();
      return value;
    };
  }

  stop(stream: GpuStream, number: number): void {
    this.#driver.fill32(this.#log.stopWord(stream), number >>> 0, 1, this.#idleStream);
  }

  mark(stream: GpuStream, position: number): void {
    this.#streams.mark(stream, position);
  }

  wait(stream: GpuStream, _position: number, source: GpuStream, until: number): void {
    this.stopwatch?.waits(stream);
    this.#streams.wait(stream, source, until);
  }

  signal(stream: GpuStream, position: number): void {
    this.stopwatch?.interrupt(stream);
    this.#streams.signal(stream, position);
  }

  finished(stream: GpuStream): number {
    if (stream.poll()) {
      this.#log.drain();
      this.#streams.dropMarks(stream, stream.finished);
    }
    return stream.finished;
  }

  elapsed(from: number, to: number): number {
    return this.#timers.elapsed(from, to);
  }

  lend(stream: GpuStream, { accesses, values: [foreign] }: Work): Loan {
    this.#hasLent = true;
    this.#streams.follow(foreign, stream.handle);
    return { stream: stream.handle, addresses: accesses.map((range) => this.#memory.address(range)) };
  }

  takeBack(stream: GpuStream, { values: [foreign] }: Work): void {
    this.stopwatch?.waits(stream);
    this.#streams.follow(stream.handle, foreign);
  }

  advance(fed: boolean): boolean {
    if (fed) this.stopwatch?.readAhead();
    return false;
  }

  nextSignal(): Promise<void> | undefined {
    return this.#streams.nextSignal();
  }

  checkHealth(): void {
    this.#libraries.checkHealth();
    const waiting = this.#streams.all.find((stream) => stream.finished < stream.signalled);
    const status = this.#driver.status.streamQuery(waiting?.handle ?? this.#idleStream);
    if (status !== CU.ERROR_NOT_READY) this.#driver.check('A kernel', status);
  }

  get untidyBytes(): number {
    return OBJECT_BYTES * (this.#kernels.postponed + this.#memory.postponed) + this.#memory.untidyBytes;
  }

  tidy(): void {
    if (this.#kernels.postponed > 0) this.#batches.clear();
    this.#kernels.tidy();
    this.#memory.tidy();
    if (Number.isFinite(this.#releaseThresholdBytes)) this.#memory.reservedBytes(this.#releaseThresholdBytes);
  }

  /**
   * Frees what it safely can. Nothing can be freed after the context has crashed, while a kernel still runs, or if
   * another device or library may be using the memory.
   */
  async abandon(cause: unknown): Promise<void> {
    await this.#compiler.stop();
    if (cause instanceof DeviceLost || this.#hasLent) return;
    const isBusy = (stream: number): boolean => this.#driver.status.streamQuery(stream) === CU.ERROR_NOT_READY;
    for (const end = performance.now() + ABANDON_WAIT_MS; this.#streams.own.some(isBusy); await sleep(1))
      if (performance.now() > end) return;
    // Keep all unified blocks, since the host may still have views of them. An error here is dropped in favour of the
    // one being reported.
    await this.close(undefined).catch(() => {});
  }

  async close(keep: readonly number[] | undefined): Promise<void> {
    const { resources, streamSynchronize } = this.#driver;
    await this.#compiler.stop();
    await this.#streams.awake();
    // Unified memory that the host can still see needs its context.
    if (this.#memory.keep(keep)) resources.disown(this.#context);
    try {
      for (const stream of this.#streams.own) streamSynchronize(stream);
    } finally {
      resources.destroyAll();
    }
  }

  /** Whether a conditional node's body, or an automatic graph, can hold each kernel that the work launches. */
  #isSimple(work: Work): boolean {
    if (work.kind === Kind.Launch) return this.#kernels.isSimple(work);
    const { launches = [] } = this.#libraries.possibleFallbackOf(work) ?? {};
    return launches.every((launch) => this.#kernels.isSimple(bindFallback(launch, work, 0)));
  }

  #makeStopwatch(detail: Detail): GpuStopwatch {
    const driver = this.#driver;
    if (detail === 'kernels' && driver.vendor.stamps) {
      const module = new Module(driver, this.#compiler, STAMP.entry, () => STAMP.source);
      this.#encoder.stamps = new Stamps(driver, this.#memory, this.#kernels, module);
    }
    return new GpuStopwatch(new Clock(driver, this.#idleStream), this.#encoder.stamps);
  }
}
