// The CPU device: asynchronous streams that take turns on the device thread.

import { messageOf } from '../../base/errors.js';
import { Fifo } from '../../base/fifo.js';
import type { Definition, KernelDefinition, Packet, Work } from '../../command/command.js';
import type { DeviceInfo, Settings } from '../../command/protocol.js';
import type { Backend, FaultSink } from '../backend.js';
import { dumpKernel } from '../dump.js';
import { Executor, type Memory } from './executor.js';
import { Heap } from './heap.js';
import { cpuInfo } from './info.js';

type Task =
  | { readonly position: number; readonly number: number; readonly body: Generator<void> }
  | { readonly position: number; readonly source: CpuStream; readonly until: number };

class CpuStream {
  readonly tasks = new Fifo<Task>();
  signalled = 0;

  /** Commands that need no task are over as soon as those before them are. */
  hasRun(position: number): boolean {
    return (this.tasks.at(0)?.position ?? Number.POSITIVE_INFINITY) > position;
  }
}

export class CpuBackend implements Backend<CpuStream> {
  readonly info: DeviceInfo;
  readonly compiles = 0;
  readonly #sink: FaultSink;
  readonly #heap = new Heap();
  readonly #executor = new Executor();
  readonly #shared = new Set<number>();
  readonly #busy = new Set<CpuStream>();

  constructor(settings: Settings, sink: FaultSink) {
    this.info = cpuInfo(settings.index);
    this.#sink = sink;
  }

  openStream(): CpuStream {
    return new CpuStream();
  }

  closeStream(): void {}

  allocate(_stream: CpuStream, block: number, bytes: number): boolean {
    const address = this.#heap.allocate(bytes);
    if (address !== undefined) this.#executor.blocks.set(block, { buffer: this.#heap.buffer, address, bytes });
    return address !== undefined;
  }

  share(block: number, buffer: SharedArrayBuffer, bytes: number): void {
    this.#executor.blocks.set(block, { buffer, address: 0, bytes });
    this.#shared.add(block);
  }

  release(block: number): void {
    const { address, bytes } = this.#executor.blocks.get(block) as Memory;
    if (!this.#shared.delete(block)) this.#heap.free(address, bytes);
    this.#executor.blocks.delete(block);
  }

  supports(definition: Definition): boolean {
    return definition.type === 'matmul' && (definition.dtype === 'f32' || definition.dtype === 'f64');
  }

  define(id: number, definition: Definition): void {
    this.#executor.definitions.set(id, definition);
    if (definition.type === 'kernel') dumpKernel(definition.program);
  }

  forget(id: number): void {
    this.#executor.definitions.delete(id);
  }

  prepare(): undefined {}

  load(work: Work): void {
    this.#executor.compiled(this.#executor.definitions.get(work.target) as KernelDefinition);
  }

  submit(stream: CpuStream, packet: Packet, position: number): void {
    const body = this.#executor.run(packet, (failure) => this.#sink.failure(packet.number, failure));
    this.#add(stream, { position, number: packet.number, body });
  }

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

  advance(): boolean {
    let moved = false;
    for (const stream of this.#busy) moved = this.#runSlice(stream) || moved;
    return moved;
  }

  checkHealth(): void {}

  tidy(): void {}

  close(): void {}

  #add(stream: CpuStream, task: Task): void {
    stream.tasks.push(task);
    this.#busy.add(stream);
  }

  #runSlice(stream: CpuStream): boolean {
    const task = stream.tasks.at(0) as Task;
    if ('source' in task) {
      if (!task.source.hasRun(task.until)) return false;
    } else {
      try {
        if (!task.body.next().done) return true;
      } catch (error) {
        this.#sink.failure(task.number, { cause: 'error', message: messageOf(error) });
      }
    }
    stream.tasks.shift();
    if (stream.tasks.length === 0) this.#busy.delete(stream);
    return true;
  }
}
