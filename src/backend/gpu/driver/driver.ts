// A GPU's driver, bound from its vendor's table, and the one place where its results are checked.

import { DeviceLost, DeviceUnavailable, messageOf } from '../../../base/errors.js';
import type { DeviceInfo } from '../../../command/protocol.js';
import type { SIGNATURES } from '../../cuda/driver.js';
import { findLibrary, type Handle } from '../../libraries.js';
import { type Bound, bind, out, type Signature, Struct } from '../../native.js';
import type { Card, Vendor } from '../vendor.js';
import { areHidden, hasCard } from './cards.js';

/** By CUDA's names. HIP gives them the same values. */
export const CU = {
  ERROR_OUT_OF_MEMORY: 2,
  ERROR_NOT_READY: 600,
  ERROR_NOT_FOUND: 500,
  STREAM_NON_BLOCKING: 1,
  EVENT_DISABLE_TIMING: 2,
  EVENT_BLOCKING_SYNC: 1,
  MEMHOSTALLOC_PORTABLE: 1,
  MEMHOSTALLOC_DEVICEMAP: 2,
  MEMHOSTREGISTER_PORTABLE: 1,
  MEMHOSTREGISTER_DEVICEMAP: 2,
  MEM_ALLOCATION_TYPE_PINNED: 1,
  MEM_LOCATION_TYPE_DEVICE: 1,
  MEM_LOCATION_TYPE_HOST: 2,
  MEM_ACCESS_FLAGS_PROT_READWRITE: 3,
  MEM_ATTACH_GLOBAL: 1,
  MEM_ADVISE_SET_READ_MOSTLY: 1,
  MEM_ADVISE_UNSET_READ_MOSTLY: 2,
  MEM_ADVISE_SET_PREFERRED_LOCATION: 3,
  MEM_ADVISE_UNSET_PREFERRED_LOCATION: 4,
  MEM_ADVISE_SET_ACCESSED_BY: 5,
  MEM_ADVISE_UNSET_ACCESSED_BY: 6,
  POINTER_ATTRIBUTE_RANGE_START_ADDR: 11,
  POINTER_ATTRIBUTE_RANGE_SIZE: 12,
  MEMPOOL_ATTR_RESERVED_MEM_CURRENT: 5,
  MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES: 3,
  MEMPOOL_ATTR_RELEASE_THRESHOLD: 4,
  STREAM_CAPTURE_MODE_RELAXED: 2,
  STREAM_SET_CAPTURE_DEPENDENCIES: 1,
  FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: 0,
  FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: 1,
  FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: 3,
  FUNC_ATTRIBUTE_NUM_REGS: 4,
} as const;

export const POOL_PROPERTIES = { bytes: 88, allocType: 0, locationType: 8, locationId: 12 } as const;
export const ACCESS_DESCRIPTION = { bytes: 12, locationType: 0, locationId: 4, flags: 8 } as const;
export const UPDATE_RESULT_BYTES = 24;

/** After any of these, the context is unusable for the rest of the process. */
const FATAL = new Set([214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 911]);

/** What starting the driver gives where it sees no card: a toolkit's stub, no device, and HIP's invalid device. */
const NO_CARD = new Set([34, 100, 101]);

export type Call = keyof typeof SIGNATURES;

export type Driver = Bound<Record<Call, Signature>> & {
  readonly vendor: Vendor;
  readonly handle: Handle;
  fail(call: string, status: number): Error;
  /** 13000 for CUDA 13.0. */
  readonly version: number;
  readonly path: string;
  /** Throws unless the status is success. `call` is a name in the table of calls, or else says what failed. */
  check(call: string, status: number): void;
  /** Waits for an event on a thread of the pool. It never rejects: what went wrong shows in the next call. */
  sleepOn(event: number): Promise<void>;
};

export function formatVersion(version: number): string {
  return `${Math.floor(version / 1000)}.${(version % 1000) / 10}`;
}

function bindDriver(handle: Handle, vendor: Vendor): Omit<Driver, 'path'> {
  const explain = vendor.explainer(handle);
  const fail = (call: string, status: number): Error => {
    const message = `${call} failed with ${explain(status).join(': ')}`;
    return FATAL.has(status) ? new DeviceLost(message) : new Error(message);
  };
  const { symbol, oldest, decode } = vendor.version;
  const version = decode(out(bind(handle, { version: [symbol, 'p'] }, fail).version));
  if (version < oldest) {
    const name = vendor.kind.toUpperCase();
    throw new Error(`it supports ${name} ${formatVersion(version)}, and Freshet needs ${formatVersion(oldest)}`);
  }
  const check = (call: string, status: number): void => {
    if (status !== 0) throw fail(vendor.calls[call as Call]?.[0] ?? call, status);
  };
  const synchronize = handle.func((vendor.calls.eventSynchronize as Signature)[0], 'int', ['uint64_t']);
  const sleepOn = (event: number): Promise<void> => new Promise((resolve) => synchronize.async(event, () => resolve()));
  return { ...bind(handle, vendor.calls, fail), vendor, handle, version, fail, check, sleepOn };
}

/** There is no sign of a card that the user wants used, so there is nothing to warn of. */
export class NoCard extends DeviceUnavailable {}

/** The command has a line of its own, so that it can be copied. */
export function installAdvice(vendor: Vendor, driverVersion?: number): string {
  return `This installs all that makes the card fast:\n  ${vendor.install(driverVersion)}\n`;
}

export function loadDriver(vendor: Vendor): Driver {
  let isInstalled = false;
  let status = 0;
  try {
    const { api, path } = findLibrary(vendor.library, (handle) => {
      isInstalled = true;
      return bindDriver(handle, vendor);
    });
    status = api.status.init(0);
    api.check('init', status);
    return { ...api, path };
  } catch (error) {
    const cause = messageOf(error);
    const isPresent = (isInstalled && !NO_CARD.has(status)) || hasCard(vendor);
    if (!isPresent || areHidden(vendor)) throw new NoCard(cause);
    const chosen = vendor.visibleDevices.find((name) => process.env[name] !== undefined);
    const remedy =
      status === 0
        ? `Install the driver with: ${vendor.library.install}`
        : NO_CARD.has(status) && chosen
          ? `Check ${chosen}`
          : 'Check that the driver is loaded, and that this user, container or job has access to the card; after an upgrade, reboot';
    throw new DeviceUnavailable(`${cause}. ${remedy}. ${installAdvice(vendor)}`);
  }
}

export function describeDevice(driver: Driver, index: number): Pick<Card, 'target'> & { info: DeviceInfo } {
  const count = out(driver.deviceCount);
  if (index >= count) throw new NoCard(`there is no GPU number ${index}; the driver sees ${count}`);
  const device = out(driver.deviceGet, index);
  const attribute = (name: number): number => out(driver.deviceAttribute, name, device);
  const name = new Struct(256);
  driver.deviceName(name.address, 255, device);
  const { kind, attributes, identify } = driver.vendor;
  const card = identify(driver, device, name.text());
  const peers = Array.from({ length: count }, (_, other) => other).filter(
    (other) => other !== index && out(driver.deviceReaches, device, out(driver.deviceGet, other)) === 1,
  );
  const info = {
    name: `${kind}:${index}`,
    kind,
    index,
    peers,
    model: name.text(),
    memoryBytes: out(driver.deviceMemory, device),
    processors: attribute(attributes.processors),
    warpSize: attribute(attributes.warpSize),
    parallel: true,
    threadsPerProcessor: attribute(attributes.threadsPerProcessor),
    sharedBytes: attribute(attributes.sharedBytes),
    target: card.target.name,
    ...card.info,
  };
  return { info, target: card.target };
}
