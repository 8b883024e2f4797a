// What it means when the host touches protected memory, or frees pageable memory that a copy has used.

import type { Origin } from '../host/stacks.js';
import type { Touch } from '../report/order-log.js';
import type { Runtime } from '../runtime.js';
import { Fault } from '../shim/protocol.js';
import type { Allocation } from './allocation.js';

export interface HostAccess {
  readonly address: number;
  readonly writes: boolean;
  readonly origin: Origin;
  /** It is made by a host function, and so belongs to that function's stream. */
  readonly inHostFunction: boolean;
}

function note(runtime: Runtime, allocation: Allocation, bytes: number, access: HostAccess): void {
  const start = access.address - allocation.base;
  const bounds = [Math.max(start, 0), Math.min(start + bytes, allocation.bytes)];
  if (bounds[0] >= bounds[1] || (allocation.exists && !runtime.protection.isBusy(allocation))) return;
  const touch: Touch = { allocation, mode: access.writes ? 'write' : 'read', bounds };
  if (access.inHostFunction) runtime.hostFunctions.touch(touch);
  else runtime.log.add(() => runtime.log.touchNow(access.origin, undefined, [touch]));
}

/** Returns the shim's answer. The size of the access is not known, so only its first byte counts. */
export function hostFaulted(runtime: Runtime, access: HostAccess, canStep: boolean): number[] {
  const { address, writes, origin } = access;
  const allocation = runtime.space.nearest(address);
  if (allocation?.kind === 'device') {
    const message = `the host ${writes ? 'writes' : 'reads'} "${allocation.name}", which only a device can use`;
    const fix = 'Copy it with cudaMemcpy, or allocate it with cudaMallocManaged.';
    runtime.log.problem({ kind: 'out-of-bounds', message, fix, origin, allocation });
  }
  if (allocation === undefined || allocation.kind === 'device') return [Fault.Foreign];
  note(runtime, allocation, 1, access);
  return runtime.protection.resolve(allocation, address, writes, canStep ? origin.stack : undefined);
}

/** The host is about to give these bytes to a system call. Returns whether the shim may map them a second time. */
export function hostTransfers(runtime: Runtime, access: HostAccess, bytes: number): boolean {
  const { space, protection } = runtime;
  const allocation = space.holding(access.address) ?? space.registeredIn(access.address, bytes);
  if (allocation === undefined || allocation.kind === 'device') return false;
  note(runtime, allocation, bytes, access);
  protection.admit(allocation, access.address, bytes, access.writes);
  return allocation.kind !== 'registered' && allocation.exists && allocation.holds(access.address, bytes);
}

export function hostFrees({ watch, log }: Runtime, address: number, bytes: number, origin: Origin): void {
  for (const buffer of watch.take(address, bytes)) log.op(origin, { op: 'free', buffer });
}
