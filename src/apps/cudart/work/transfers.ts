// Copies and fills: their checks, their ops, and the waits by the host that each kind of memory brings.

import { append } from '../../../check/kernel/ranges.js';
import type { Range } from '../../../check/trace/trace.js';
import { CudaError, requireValid } from '../errors.js';
import { unlessUnmapped } from '../host/process-memory.js';
import type { Origin } from '../host/stacks.js';
import type { Allocation } from '../memory/allocation.js';
import type { Touch } from '../report/order-log.js';
import type { Runtime } from '../runtime.js';
import type { Stream } from './streams.js';
import type { Job, Task } from './task.js';
import { type CopyWork, type Extent, type FillWork, type Pitched, rowsOf, spanOf } from './work.js';

/** `sync` is `cudaMemcpy` and its kin. A graph's node never holds the host, and reads its source when it runs. */
export type Manner = 'sync' | 'async' | 'node';

/** One end of a transfer. Pageable memory has no allocation. */
class End {
  readonly allocation: Allocation | undefined;
  readonly address: number;
  readonly span: number;
  readonly rows: readonly number[];
  readonly #runtime: Runtime;
  readonly #width: number;

  constructor(runtime: Runtime, side: Pitched, extent: Extent) {
    this.allocation = runtime.space.nearest(side.address);
    this.address = side.address;
    this.span = spanOf(side, extent);
    this.rows = rowsOf(side, extent);
    this.#runtime = runtime;
    this.#width = extent.width;
  }

  get onDevice(): boolean {
    return this.allocation?.kind === 'device';
  }

  touches(mode: 'read' | 'write'): Touch[] {
    const { allocation } = this;
    if (allocation === undefined) return [];
    const bounds: number[] = [];
    const start = this.address - allocation.base;
    for (const row of this.rows) append(bounds, start + row, start + row + this.#width);
    return [{ allocation, mode, bounds }];
  }

  hold(task: Task, writes: boolean): void {
    if (this.allocation === undefined) return;
    const start = this.address - this.allocation.base;
    this.#runtime.protection.hold(task, this.allocation, start, start + this.span, writes);
  }

  /** The whole span. Freed memory reads as having every bit set. */
  load(): Uint8Array {
    if (this.allocation?.exists === false) return new Uint8Array(this.span).fill(0xff);
    return this.#view() ?? this.#runtime.memory.read(this.address, this.span);
  }

  store(rowAt: (index: number) => Uint8Array): void {
    if (this.allocation?.exists === false) return;
    const view = this.#view();
    for (const [index, row] of this.rows.entries()) {
      if (view) view.set(rowAt(index), row);
      else this.#runtime.memory.write(this.address + row, rowAt(index));
    }
  }

  #view(): Uint8Array | undefined {
    const { allocation } = this;
    if (allocation === undefined || allocation.kind === 'registered') return undefined;
    return allocation.view().subarray(this.address - allocation.base, this.address - allocation.base + this.span);
  }
}

/** Throws what CUDA returns for a side that is not all in one allocation. */
function checkSide(runtime: Runtime, side: Pitched, extent: Extent, origin: Origin, needsCuda: boolean): void {
  const { address, pitch, rows } = side;
  if (extent.width > pitch && extent.height * extent.depth > 1) {
    throw new CudaError('InvalidPitchValue', `a row of ${extent.width} bytes does not fit a pitch of ${pitch}`);
  }
  requireValid(extent.depth === 1 || extent.height <= rows, `${extent.height} rows do not fit a slice of ${rows}`);
  const span = spanOf(side, extent);
  if (span === 0) return;
  const allocation = runtime.space.nearest(address);
  if (allocation === undefined) {
    requireValid(!needsCuda && !runtime.space.inArena(address), `0x${address.toString(16)} is not CUDA's memory`);
    for (const probe of [address, address + span - 1]) runtime.memory.read(probe, 1);
  } else if (!allocation.holds(address, span)) {
    const { name, base, bytes } = allocation;
    const message = `${origin.name} is given ${span} bytes at offset ${address - base} of "${name}", which has ${bytes}`;
    const fix = 'Check the size, which is in bytes, and the offset. CUDA refuses the whole call.';
    runtime.log.problem({ kind: 'out-of-bounds', message, fix, origin, allocation });
    throw new CudaError('InvalidValue', message, { reported: true });
  }
}

export function checkTransfer(runtime: Runtime, work: CopyWork | FillWork, origin: Origin): void {
  if (work.type === 'fill') {
    checkSide(runtime, work.to, work.extent, origin, true);
    return;
  }
  const { to, from, extent, kind } = work;
  if (kind < 0 || kind > 4) throw new CudaError('InvalidMemcpyDirection', `${kind} is not a cudaMemcpyKind`);
  checkSide(runtime, from, extent, origin, kind === 2 || kind === 3);
  checkSide(runtime, to, extent, origin, kind === 1 || kind === 3);
}

function jobOf(ends: readonly End[], move: () => void): Job {
  return {
    given: ends.flatMap(({ allocation }) => allocation ?? []),
    run() {
      unlessUnmapped(move);
      return 'done';
    },
  };
}

let pageableCount = 0;

/** Tells the checker of a copy. Returns its names for the pageable ends. */
function logCopy({ log }: Runtime, stream: Stream, ends: [End, End], manner: Manner, origin: Origin): string[] {
  const touches = [...ends[0].touches('read'), ...ends[1].touches('write')];
  const touchAll = (): void => log.touchNow(origin, stream.name, touches);
  if (manner === 'node' && (touches.length < 2 || ends[0].rows.length > 1)) {
    log.add(touchAll);
    return [];
  }
  const names = ends.map(({ allocation }) => allocation?.name ?? `pageable ${++pageableCount}`);
  log.add(() => {
    if (!touches.every(({ allocation }) => log.knowsNow(origin, allocation))) return;
    // The checker's copy has one range. For several rows it gets an empty one, which brings only its waits.
    const bytes = ends[0].rows.length === 1 ? ends[0].span : 0;
    const [from, to] = ends.map(({ allocation, address, span }, index): Range => {
      const buffer = names[index];
      if (allocation) return { buffer, offset: address - allocation.base, bytes };
      log.opNow(origin, { op: 'alloc', buffer, bytes: span, memory: 'pageable' });
      if (index === 0) log.opNow(origin, { op: 'host', writes: [buffer] });
      return { buffer, offset: 0, bytes };
    });
    const staged = ends[0].allocation === undefined && ends[1].onDevice;
    if (bytes === 0 && !staged) touchAll();
    log.opNow(origin, { op: 'copy', stream: stream.name, from, to, sync: manner === 'sync' });
    if (bytes === 0 && staged) touchAll();
  });
  return names;
}

/** Resolves when the call may return. */
export function enqueueCopy(
  runtime: Runtime,
  stream: Stream,
  work: CopyWork,
  manner: Manner,
  origin: Origin,
): Promise<void> | undefined {
  const { streams, scheduler, log, watch } = runtime;
  const { extent } = work;
  if (spanOf(work.to, extent) === 0) return undefined;
  const ends: [End, End] = [new End(runtime, work.from, extent), new End(runtime, work.to, extent)];
  const [from, to] = ends;
  const names = logCopy(runtime, stream, ends, manner, origin);
  if (to.onDevice && !from.onDevice)
    unlessUnmapped(() => runtime.protection.exposeTargets(from.span, () => from.load()));
  // An upload from pageable memory returns once its source is staged, which is before the data arrives.
  const staging = manner !== 'node' && from.allocation === undefined && to.onDevice ? streams.add(stream) : undefined;
  let staged: Uint8Array | undefined;
  staging?.whenDone(() =>
    unlessUnmapped(() => {
      staged = from.load();
    }),
  );
  const task = streams.add(stream, () =>
    jobOf(ends, () => {
      const source = staging ? staged : from.load();
      if (source) to.store((row) => source.subarray(from.rows[row], from.rows[row] + extent.width));
    }),
  );
  from.hold(task, false);
  to.hold(task, true);
  if (manner === 'node') return undefined;
  const awaited = staging ?? task;
  for (const [index, { allocation, address }] of ends.entries()) {
    if (allocation) continue;
    if (manner === 'async') watch.add(awaited, address, names[index]);
    awaited.whenWaited(() => log.forgetBuffer(names[index]));
  }
  if (manner === 'sync') return from.onDevice && to.onDevice ? undefined : streams.waitFor([awaited]);
  return from.allocation && to.allocation ? undefined : scheduler.finish([awaited]);
}

export function enqueueFill(runtime: Runtime, stream: Stream, work: FillWork, origin: Origin): void {
  const { log } = runtime;
  const { extent, value, elementBytes } = work;
  if (spanOf(work.to, extent) === 0) return;
  const to = new End(runtime, work.to, extent);
  const touches = to.touches('write');
  log.add(() => {
    const [first] = touches;
    if (first?.bounds.length !== 2) log.touchNow(origin, stream.name, touches);
    else if (log.knowsNow(origin, first.allocation)) {
      const range = { buffer: first.allocation.name, offset: first.bounds[0], bytes: to.span };
      log.opNow(origin, { op: 'memset', stream: stream.name, to: range });
    }
  });
  const fill = (): void => {
    const row = Buffer.alloc(extent.width, new Uint8Array(Uint32Array.of(value).buffer, 0, elementBytes));
    to.store(() => row);
  };
  const task = runtime.streams.add(stream, () => jobOf([to], fill));
  to.hold(task, true);
}
