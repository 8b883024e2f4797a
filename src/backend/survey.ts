// What this machine has: its devices and the libraries that serve them. It calls the driver on the calling thread.

import { messageOf } from '../base/errors.js';
import type { DeviceInfo } from '../command/protocol.js';
import { cpuInfo } from './cpu/info.js';
import { CUBLAS, findCublas } from './cuda/cublas.js';
import { CUDNN, findCudnn } from './cuda/cudnn.js';
import { DEVICE_RUNTIME, findDeviceRuntime } from './cuda/linker.js';
import { NVRTC, Nvrtc } from './cuda/nvrtc.js';
import { DRIVER, type Driver, describeDevice, formatVersion, loadDriver } from './gpu/driver.js';
import { cacheFolder } from './kernel-cache.js';
import type { Found, LibrarySpec } from './libraries.js';
import { out } from './native.js';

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

export async function surveyMachine(): Promise<Survey> {
  const devices: DeviceInfo[] = [];
  let driver: Driver | undefined;
  const libraries = [
    report(DRIVER, () => {
      driver = loadDriver();
      const problems: unknown[] = [];
      for (let index = 0; index < out(driver.deviceCount); index++) {
        try {
          devices.push(describeDevice(driver, index));
        } catch (error) {
          problems.push(error);
        }
      }
      if (devices.length === 0 && problems.length > 0) throw problems[0];
      return { api: { version: formatVersion(driver.version) }, path: driver.path };
    }),
    report(NVRTC, () => Nvrtc.find(driver?.version)),
    report(CUBLAS, () => findCublas(driver?.version)),
    report(CUDNN, () => findCudnn(driver?.version)),
  ];
  libraries.push(report(DEVICE_RUNTIME, () => ({ api: {}, path: findDeviceRuntime(libraries[1].path) })));
  return { devices: [...devices, cpuInfo(0)], libraries, cacheFolder: cacheFolder() };
}
