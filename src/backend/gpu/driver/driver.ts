// A GPU's driver, bound from its vendor's table, and the one place where its results are checked.

import { DeviceLost, DeviceUnavailable, messageOf } from '../../../base/errors.js';
import type { DeviceInfo } from '../../../command/protocol.js';
import { findLibrary, type Handle } from '../../libraries.js';
import { type Bound, bind, out, type Signature, Struct } from '../../native.js';
import type { Card, Extensions, Vendor } from '../vendor.js';
import type { DriverCall } from './abi.js';
import { areHidden, hasCard } from './cards.js';
import { Resources } from './resources.js';

/** After any of these, the context is unusable for the rest of the process. */
const FATAL = new Set([214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911]);

/**
 * The statuses that initialisation returns when the driver sees no card: a toolkit's stub library, no device, and HIP's
 * invalid device.
 */
const NO_CARD = new Set([34, 100, 101]);

export type Driver = Bound<Record<DriverCall, Signature>> & {
  readonly vendor: Vendor;
  readonly handle: Handle;
  readonly extensions: Extensions;
  readonly resources: Resources;
  fail(call: string, status: number): Error;
  /** 13000 for CUDA 13.0. */
  readonly version: number;
  readonly path: string;
  /** Throws unless the status is success. `call` is a name in the table of calls, or else says what failed. */
  check(call: string, status: number): void;
  /**
   * Waits for an event on a thread of Node's pool. It never rejects, since any error shows up in the next driver call.
   */
  sleepOn(event: number): Promise<void>;
};

export function formatVersion(version: number): string {
  return `${Math.floor(version / 1000)}.${(version % 1000) / 10}`;
}

function bindDriver(handle: Handle, vendor: Vendor): Omit<Driver, 'path' | 'extensions'> {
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
    if (status !== 0) throw fail(vendor.calls[call as DriverCall]?.[0] ?? call, status);
  };
  const synchronize = handle.func(vendor.calls.eventSynchronize[0], 'int', ['uint64_t']);
  const sleepOn = (event: number): Promise<void> => new Promise((resolve) => synchronize.async(event, () => resolve()));
  return {
    ...bind(handle, vendor.calls, fail),
    vendor,
    handle,
    version,
    fail,
    check,
    sleepOn,
    resources: new Resources(),
  };
}

/** Thrown when there is no sign of a card that the user wants used, so that no warning is needed. */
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
    return { ...api, path, extensions: vendor.extend?.({ ...api, path }) ?? {} };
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

export interface Described extends Card {
  readonly info: DeviceInfo;
  /** Whether it has stream-ordered pools, which a fractional virtual GPU may lack. */
  readonly pools: boolean;
  /** Whether the host may touch managed memory while kernels run. Under WSL2 and on a Jetson that ends the process. */
  readonly sharesManagedMemory: boolean;
}

/** With `arch`, a card is described as that older one. */
export function describeDevice(driver: Driver, index: number, arch?: number): Described {
  const count = out(driver.deviceCount);
  if (index >= count) throw new NoCard(`there is no GPU number ${index}; the driver sees ${count}`);
  const { kind, attributes, identify } = driver.vendor;
  const device = out(driver.deviceGet, index);
  const attribute = (name: number, of = device): number => out(driver.deviceAttribute, name, of);
  const name = new Struct(256);
  driver.deviceName(name.address, 255, device);
  const card = identify(driver, device, name.text(), arch);
  // Access to another card's memory is granted through its pool.
  const reaches = (other: number): boolean =>
    other !== device && attribute(attributes.pools, other) === 1 && out(driver.deviceReaches, device, other) === 1;
  const info = {
    name: `${kind}:${index}`,
    kind,
    index,
    peers: Array.from({ length: count }, (_, other) => other).filter((other) => reaches(out(driver.deviceGet, other))),
    model: name.text(),
    memoryBytes: out(driver.deviceMemory, device),
    processors: attribute(attributes.processors),
    warpSize: attribute(attributes.warpSize),
    parallel: true,
    threadsPerProcessor: attribute(attributes.threadsPerProcessor),
    sharedBytes: attribute(attributes.sharedBytes),
    ...card.info,
  };
  const [pools, sharesManagedMemory] = [attributes.pools, attributes.sharesManagedMemory].map(
    (one) => attribute(one) === 1,
  );
  return { ...card, info, pools, sharesManagedMemory };
}
