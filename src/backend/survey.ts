// What this machine has: its devices and the libraries that serve them. It calls the driver on the calling thread.

import { messageOf } from '../base/errors.js';
import type { DeviceInfo } from '../command/protocol.js';
import { cpuInfo } from './cpu/info.js';
import { DEVICE_RUNTIME, deviceRuntimes } from './cuda/linker.js';
import { hasCard } from './gpu/driver/cards.js';
import { type Described, type Driver, describeDevice, formatVersion, loadDriver } from './gpu/driver/driver.js';
import { findCompiler } from './gpu/kernels/compiler.js';
import { Rtc } from './gpu/kernels/rtc.js';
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

/** The calls whose libraries a vendor's one command installs. */
const FOR_SPEED = ['matmul', 'convolution'];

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

function surveyVendor(vendor: Vendor): Pick<Survey, 'devices' | 'libraries' | 'install'> {
  const cards: Described[] = [];
  let driver: Driver | undefined;
  const driverReport = report(vendor.library, () => {
    driver = loadDriver(vendor);
    const problems: unknown[] = [];
    for (let index = 0; index < out(driver.deviceCount); index++) {
      try {
        cards.push(describeDevice(driver, index));
      } catch (error) {
        problems.push(error);
      }
    }
    if (cards.length === 0 && problems.length > 0) throw problems[0];
    return { api: { version: formatVersion(driver.version) }, path: driver.path };
  });
  const version = driver?.version ?? Number.POSITIVE_INFINITY;
  const devices = cards.map(({ info }) => info);
  const compiler = report(vendor.rtc.library, () => {
    const found = cards.map((card, i) => {
      const copy = findCompiler({ vendor, version }, card);
      devices[i] = { ...card.info, target: card.targetFor(copy.api, version).name };
      return copy;
    });
    return found[0] ?? Rtc.find(vendor.rtc, version);
  });
  const others = vendor.libraries.map((library) => report(library.spec, () => library.find(version)));
  const forSpeed = [
    compiler,
    ...others.filter((_, i) => vendor.libraries[i].serves.some((type) => FOR_SPEED.includes(type))),
  ];
  const advises = (cards.length > 0 || hasCard(vendor)) && forSpeed.some(({ problem }) => problem);
  const install = advises ? [vendor.install(driver?.version)] : [];
  return { devices, libraries: [driverReport, compiler, ...others], install };
}

function findDeviceRuntime(nvrtcPath: string | undefined): Found<{ version?: string }> {
  const [path] = deviceRuntimes(nvrtcPath);
  if (path === undefined) throw new Error('libcudadevrt.a was not found');
  return { api: {}, path };
}

export async function surveyMachine(): Promise<Survey> {
  const [cuda, hip] = [VENDORS.cuda, VENDORS.hip].map(surveyVendor);
  return {
    devices: [...cuda.devices, ...hip.devices, cpuInfo(0)],
    libraries: [
      ...cuda.libraries,
      report(DEVICE_RUNTIME, () => findDeviceRuntime(cuda.libraries[1].path)),
      report(NVTX, () => ({ api: {}, path: findNvtx().path })),
      ...hip.libraries,
      report(OPEN_MPI, findMpi),
    ],
    install: [...cuda.install, ...hip.install],
    caveats: Object.values(VENDORS).flatMap(({ caveat }) => caveat ?? []),
    cacheFolder: cacheFolder(),
  };
}
