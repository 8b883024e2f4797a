// The back end for GPUs, which a vendor's table makes CUDA's or HIP's.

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
import type {
  Detail,
  DeviceInfo,
  Exposed,
  KernelReport,
  LaneOptions,
  Loan,
  Location,
  Settings,
  Shared,
} from '../../command/protocol.js';
import type { Backend, FaultSink } from '../backend.js';
import { Convolutions } from '../cuda/convolutions.js';
import { out } from '../native.js';
import { Delivery } from './downloads.js';
import { CU, type Driver, describeDevice, loadDriver } from './driver/driver.js';
import { Encoder } from './encoder.js';
import { FaultLog } from './fault-log.js';
import { Batches } from './graphs/batches.js';
import { Capture } from './graphs/capture.js';
import { GpuGraph } from './graphs/graph.js';
import { Compiler } from './kernels/compiler.js';
import { Kernels } from './kernels/kernels.js';
import { Module } from './kernels/modules.js';
import { STAMP } from './kernels/own-kernels.js';
import { Blas } from './libraries/blas.js';
import { Memory } from './memory/memory.js';
import { Workspace } from './memory/workspace.js';
import { Clock } from './profiling/clock.js';
import { Stamps } from './profiling/stamps.js';
import { GpuStopwatch } from './profiling/stopwatch.js';
import { Timers } from './profiling/timers.js';
import { createStream, type GpuStream, Streams } from './streams.js';
import type { Vendor } from './vendor.js';

export class GpuBackend implements Backend<GpuStream> {
  readonly info: DeviceInfo;
  readonly stopwatch: GpuStopwatch | undefined;
  readonly #driver: Driver;
  readonly #device: number;
  readonly #compiler: Compiler;
  /** Never given work that takes time. */
  readonly #idleStream: number;
  readonly #batches: Batches;
  readonly #memory: Memory;
  readonly #log: FaultLog;
  readonly #kernels: Kernels;
  readonly #blas: Blas;
  readonly #convolutions: Convolutions;
  readonly #encoder: Encoder;
  readonly #streams: Streams;
  readonly #timers: Timers;
  readonly #releaseThresholdBytes: number;
  readonly #graphs = new Map<number, GpuGraph>();
  readonly #workspaces = new Map<GpuStream, Workspace>();
  readonly #delivery: Delivery;

  constructor(vendor: Vendor, settings: Settings, sink: FaultSink) {
    const driver = loadDriver(vendor);
    this.#driver = driver;
    this.#timers = new Timers(driver);
    this.#releaseThresholdBytes = settings.releaseThresholdBytes;
    const { info, target } = describeDevice(driver, settings.index);
    this.info = info;
    this.#compiler = new Compiler(driver, target);
    this.#device = out(driver.deviceGet, settings.index);
    const context = out(driver.contextRetain, this.#device);
    driver.contextSetCurrent(context);
    this.#idleStream = createStream(driver);

    this.#memory = new Memory(driver, settings.index, this.#idleStream, settings.freeLists);
    this.#log = new FaultLog(driver, this.#memory, this.#idleStream, sink);
    this.#kernels = new Kernels(driver, this.#compiler, this.#memory, this.info, this.#log.address, settings.overlap);
    this.#blas = new Blas(this.#memory, driver);
    this.#convolutions = new Convolutions(driver, this.#memory);
    const parts = {
      driver,
      memory: this.#memory,
      kernels: this.#kernels,
      blas: this.#blas,
      convolutions: this.#convolutions,
      log: this.#log,
    };
    this.#encoder = new Encoder({ ...parts, capture: new Capture(driver, context) }, this.#compiler);
    this.#batches = new Batches(this.#encoder);
    this.#streams = new Streams(driver, this.#memory);
    this.#delivery = new Delivery(this.#encoder, this.#compiler, this.#streams, settings.autoGraphs);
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

  openStream(options: LaneOptions): GpuStream {
    const stream = this.#streams.open(options);
    this.#workspaces.set(stream, new Workspace(this.#driver, this.#memory, stream.handle));
    return stream;
  }

  closeStream(stream: GpuStream): void {
    this.#workspaces.get(stream)?.free();
    const cold = this.#streams.recycle(stream);
    if (cold) for (const graph of this.#graphs.values()) graph.leave(cold);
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
    return this.#encoder.collectives.groupId();
  }

  join(membership: Membership): void {
    this.#encoder.collectives.join(membership);
  }

  supports(definition: Definition): boolean {
    if (definition.type === 'convolution') return this.#driver.vendor.cudnn && this.#convolutions.supports(definition);
    return definition.type === 'matmul' && this.#blas.supports(definition, this.info.arch);
  }

  decides(node: GraphNode): boolean {
    // NCCL adds event and host nodes, which a conditional body cannot hold.
    if (allNodes([node]).some((inner) => this.#encoder.collectives.has(inner))) return false;
    const launches = allNodes([node]).filter(({ kind }) => kind === Kind.Launch);
    const { conditionalsFrom = Number.POSITIVE_INFINITY } = this.#driver.vendor;
    return this.#driver.version >= conditionalsFrom && launches.every((launch) => this.#kernels.isSimple(launch));
  }

  define(id: number, definition: Definition): void {
    if (definition.type === 'kernel') this.#kernels.define(id, definition.program);
    else if (definition.type === 'matmul') this.#blas.define(id, definition);
    else if (definition.type === 'convolution') this.#convolutions.define(id);
    else if (definition.type === 'collective') this.#encoder.collectives.define(id, definition);
    else if (definition.type === 'graph') this.#graphs.set(id, new GpuGraph(this.#encoder, definition));
  }

  forget(id: number): void {
    this.#kernels.forget(id);
    this.#blas.forget(id);
    this.#convolutions.forget(id);
    this.#encoder.collectives.forget(id);
    this.#timers.forget(id);
    this.#graphs.get(id)?.destroy();
    this.#graphs.delete(id);
  }

  nodesOf(graph: number): readonly GraphNode[] | undefined {
    return this.#graphs.get(graph)?.nodes;
  }

  prepare(work: Work): Promise<void> | undefined {
    if (work.kind === Kind.Launch) return this.#kernels.module(work).pending;
    if (work.kind === Kind.Graph) return this.#graphs.get(work.target)?.prepare();
    return this.#delivery.prepare(work);
  }

  inspect(work: Work, block: number | undefined, sharedBytes: number | undefined): KernelReport {
    return this.#kernels.occupancy(work).report(block, sharedBytes);
  }

  submit(stream: GpuStream, packet: Packet, position: number): void {
    if (packet.kind === Kind.Graph) {
      this.#graphs.get(packet.target)?.launch(stream, packet);
    } else if (packet.kind === Kind.Timestamp) {
      this.#timers.record(packet.target, stream.handle);
    } else if (!(packet.urgent && this.#delivery.submit(stream, packet, position))) {
      const workspace = this.#workspaces.get(stream) as Workspace;
      this.#encoder.encode(stream.handle, packet, { workspace, origin: packet.number, replay: 0 });
    }
  }

  submitTogether(stream: GpuStream, packets: readonly Packet[]): boolean {
    const workspace = this.#workspaces.get(stream) as Workspace;
    return (
      packets.every((packet) => this.#kernels.isSimple(packet)) && this.#batches.submit(stream, packets, workspace)
    );
  }

  submitAlone(stream: GpuStream, packet: Packet): boolean {
    const workspace = this.#workspaces.get(stream) as Workspace;
    return this.#kernels.isSimple(packet) && this.#batches.submitAlone(stream, packet, workspace);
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
    this.#encoder.collectives.checkHealth();
    const waiting = this.#streams.all.find((stream) => stream.finished < stream.signalled);
    const status = this.#driver.status.streamQuery(waiting?.handle ?? this.#idleStream);
    if (status !== CU.ERROR_NOT_READY) this.#driver.check('A kernel', status);
  }

  tidy(): void {
    if (this.#kernels.untidy) this.#batches.clear();
    this.#kernels.tidy();
    this.#memory.tidy();
    if (Number.isFinite(this.#releaseThresholdBytes)) this.#memory.reservedBytes(this.#releaseThresholdBytes);
  }

  stopCompiling(): Promise<void> {
    return this.#compiler.stop();
  }

  async close(keep: readonly number[]): Promise<void> {
    await this.stopCompiling();
    await this.#streams.awake();
    this.#batches.clear();
    for (const graph of this.#graphs.values()) graph.destroy();
    for (const workspace of this.#workspaces.values()) workspace.free();
    this.#encoder.collectives.close();
    this.#streams.close();
    this.#timers.close();
    this.stopwatch?.close();
    this.#blas.close();
    this.#convolutions.close();
    this.#kernels.close();
    this.#delivery.close();
    this.#memory.give(this.#log.address);
    this.#memory.close(keep);
    this.#encoder.close();
    this.#driver.streamDestroy(this.#idleStream);
    // Unified memory that the host can still see needs its context.
    if (keep.length === 0) this.#driver.contextRelease(this.#device);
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
