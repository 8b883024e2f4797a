// What this machine has: its devices and the libraries that serve them. It calls the driver on the calling thread.

import { messageOf } from '../base/errors.js';
import type { DeviceInfo } from '../command/protocol.js';
import { cpuInfo } from './cpu/info.js';
import { CUDNN, findCudnn } from './cuda/cudnn.js';
import { DEVICE_RUNTIME, findDeviceRuntime } from './cuda/linker.js';
import { hasCard } from './gpu/driver/cards.js';
import { type Driver, describeDevice, formatVersion, loadDriver } from './gpu/driver/driver.js';
import { Rtc } from './gpu/kernels/rtc.js';
import { findLt } from './gpu/libraries/lt.js';
import { findNccl } from './gpu/libraries/nccl.js';
import type { Vendor } from './gpu/vendor.js';
import { findMpi, OPEN_MPI } from './group/mpi.js';
import { cacheFolder } from './kernel-cache.js';
import type { Found, LibrarySpec } from './libraries.js';
import { out } from './native.js';
import { findNvtx, NVTX } from './nvtx.js';
import { VENDORS } from './vendors.js';

export interface LibraryReport {
  name: string;
  purpose: string;
  required: boolean;
  path?: string;
  version?: string;
  problem?: string;
  install: string;
}

export interface Survey {
  devices: DeviceInfo[];
  libraries: LibraryReport[];
  /** For each vendor with a card here that lacks a library it needs to be fast, the one command that installs them all. */
  install: string[];
  /** What has not been tested. */
  caveats: string[];
  cacheFolder: string;
}

function report(
  { name, purpose, required, install }: LibrarySpec,
  find: () => Found<{ version?: string }>,
): LibraryReport {
  try {
    const { api, path } = find();
    return { name, purpose, required, path, version: api.version, install };
  } catch (error) {
    return { name, purpose, required, problem: messageOf(error), install };
  }
}

function surveyVendor(vendor: Vendor): Pick<Survey, 'devices' | 'libraries'> & { vendor: Vendor; version?: number } {
  const devices: DeviceInfo[] = [];
  let driver: Driver | undefined;
  const libraries = [
    report(vendor.library, () => {
      driver = loadDriver(vendor);
      const problems: unknown[] = [];
      for (let index = 0; index < out(driver.deviceCount); index++) {
        try {
          devices.push(describeDevice(driver, index).info);
        } catch (error) {
          problems.push(error);
        }
      }
      if (devices.length === 0 && problems.length > 0) throw problems[0];
      return { api: { version: formatVersion(driver.version) }, path: driver.path };
    }),
    report(vendor.rtc.library, () => Rtc.find(vendor.rtc, driver?.version)),
    report(vendor.lt.library, () => findLt(vendor.lt, driver?.version)),
    report(vendor.collectives, () => findNccl(vendor.collectives)),
  ];
  return { vendor, devices, libraries, version: driver?.version };
}

export async function surveyMachine(): Promise<Survey> {
  const [cuda, hip] = [VENDORS.cuda, VENDORS.hip].map(surveyVendor);
  const libraries = [
    ...cuda.libraries,
    report(CUDNN, () => findCudnn(cuda.version)),
    report(DEVICE_RUNTIME, () => ({ api: {}, path: findDeviceRuntime(cuda.libraries[1].path) })),
    report(NVTX, () => ({ api: {}, path: findNvtx().path })),
    ...hip.libraries,
    report(OPEN_MPI, findMpi),
  ];
  const lacks = (spec: LibrarySpec): boolean => libraries.some(({ name, problem }) => name === spec.name && problem);
  const install = [cuda, hip]
    .filter(({ vendor, devices }) => devices.length > 0 || hasCard(vendor))
    .filter(({ vendor }) => [vendor.rtc.library, vendor.lt.library, ...(vendor.cudnn ? [CUDNN] : [])].some(lacks))
    .map(({ vendor, version }) => vendor.install(version));
  const caveats = Object.values(VENDORS).flatMap(({ caveat }) => caveat ?? []);
  return {
    devices: [...cuda.devices, ...hip.devices, cpuInfo(0)],
    libraries,
    install,
    caveats,
    cacheFolder: cacheFolder(),
  };
}
