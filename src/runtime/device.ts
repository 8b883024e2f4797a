// An open device, and how one is chosen.

import type { DeviceFault } from '../base/errors.js';
import { DeviceUnavailable, describe } from '../base/errors.js';
import { Trait } from '../command/command.js';
import type { Counts, DeviceInfo, DeviceKind } from '../command/protocol.js';
import type { Kernel } from '../kernel/kernel.js';
import { Context } from './context.js';
import { definitionOf } from './launch.js';
import { Stream } from './stream.js';
import { OPAQUE } from './tree.js';

export interface OpenOptions {
  /** Allocations that would take more than this in all fail as if the device were full. */
  memoryLimitBytes?: number;
}

const opened = new Set<Device>();

/** @internal */
export function openDevices(): Device[] {
  return [...opened];
}

export class Device {
  readonly info: DeviceInfo;
  /** Where tensors go unless they are made on another stream. */
  readonly main: Stream;
  /** @internal */
  readonly context: Context;

  /** @internal */
  constructor(context: Context) {
    this.context = context;
    this.info = context.info;
    this.main = new Stream(this, context);
    opened.add(this);
  }

  /** As `open` takes it: 'cpu', 'cuda:0'. */
  get name(): string {
    return this.info.name;
  }

  get kind(): DeviceKind {
    return this.info.kind;
  }

  /** @internal */
  get [OPAQUE](): true {
    return true;
  }

  stream(): Stream {
    this.context.checkOpen();
    return new Stream(this, this.context);
  }

  /** Calls `listener` for every fault from now on, which then counts as seen. Gives a function that stops it. */
  onFault(listener: (fault: DeviceFault) => void): () => void {
    if (typeof listener !== 'function') throw new TypeError(`onFault takes a function, not ${describe(listener)}.`);
    const { listeners } = this.context.faults;
    listeners.add(listener);
    return () => void listeners.delete(listener);
  }

  /** Compiles and loads kernels ahead of their first launch, where loading would wait for running work. */
  async prepare(...kernels: Kernel[]): Promise<void> {
    const { link, timeline } = this.context;
    this.context.checkOpen();
    await Promise.all(
      kernels.map(({ program }) => {
        const kernel = timeline.subjects.idOf(definitionOf(program));
        return link.ask({ ask: 'prepare', kernel, variant: Trait.Distinct | Trait.Aligned });
      }),
    );
  }

  /** @internal Calls into the back end so far. */
  counts(): Promise<Counts> {
    return this.context.link.ask({ ask: 'counts' });
  }

  /** Finishes all work and frees everything. Rejects with a fault that no read and no `onFault` has seen. */
  close(): Promise<void> {
    opened.delete(this);
    return this.context.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `Device(${this.name}, ${this.info.model})`;
  }
}

function flag(name: string, usual: boolean): boolean {
  const value = process.env[name];
  return value === undefined || value === '' ? usual : !/^(0|false|off|no)$/i.test(value);
}

/** Opens 'cuda', 'cuda:1' or 'cpu'; else what FRESHET_DEVICE names; else the best device here. */
export async function open(name?: string, options: OpenOptions = {}): Promise<Device> {
  const wanted = name ?? (process.env.FRESHET_DEVICE || undefined);
  const match = typeof wanted === 'string' ? /^(cpu|cuda|hip)(?::(\d{1,4}))?$/.exec(wanted.trim().toLowerCase()) : null;
  if (wanted !== undefined && match === null) {
    const origin = name === undefined ? ' (from FRESHET_DEVICE)' : '';
    throw new DeviceUnavailable(
      `There is no device ${describe(wanted)}${origin}. Use 'cuda', 'cuda:1' and so on, or 'cpu'.`,
    );
  }
  if (match?.[1] === 'hip') throw new DeviceUnavailable('Cannot open hip: Freshet has no back end for AMD GPUs yet.');
  const { memoryLimitBytes } = options;
  if (memoryLimitBytes !== undefined && !(memoryLimitBytes > 0)) {
    throw new RangeError(`memoryLimitBytes must be above zero, but is ${describe(memoryLimitBytes)}.`);
  }
  const context = await Context.open({
    kind: match?.[1] as DeviceKind | undefined,
    index: Number(match?.[2] ?? 0),
    sync: flag('FRESHET_SYNC', false),
    blas: flag('FRESHET_BLAS', true),
    freeLists: flag('FRESHET_FREE_LISTS', true),
    memoryLimitBytes,
  });
  return new Device(context);
}
