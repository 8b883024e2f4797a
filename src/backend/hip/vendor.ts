// AMD's table.

import type { HipTarget } from '../../kernel/print/c/hip.js';
import { hipDialect } from '../../kernel/print/c/hip.js';
import { printHip } from '../../kernel/print/c/print.js';
import { planTiles } from '../../kernel/print/c/tiles/plan.js';
import { ltLibrary } from '../gpu/libraries/blas.js';
import { ncclLibrary } from '../gpu/libraries/nccl.js';
import type { Target, Vendor } from '../gpu/vendor.js';
import { bind, out, Struct } from '../native.js';
import { DEVICE_PROPERTIES, HIP_ONLY, KERNEL_NODE, OWN_SIGNATURES, RUNTIME, SIGNATURES } from './driver.js';
import { HIPBLASLT } from './hipblaslt.js';
import { HIPRTC } from './hiprtc.js';

const USUAL_CLOCK_KHZ = 100_000;

const RCCL = {
  name: 'RCCL',
  files: ['librccl.so.1'],
  pip: [],
  install: "apt install rccl, from AMD's ROCm repository",
};

/** HIP has no option that caps registers, so `maxRegisters` has no effect. */
export function hipTarget(name: string, card: HipTarget): Target {
  return {
    name,
    ptx: false,
    overlaps: false,
    print: (program, variant) => printHip(program, variant, card),
    planTiles: (program) => planTiles(program, hipDialect(card).cores, hipDialect(card).sharedBytes),
    options: () => [`--offload-arch=${name}`, '-std=c++17', '-O3'],
  };
}

export const HIP: Vendor = {
  kind: 'hip',
  maker: 'AMD',
  pciVendor: 0x1002,
  visibleDevices: ['HIP_VISIBLE_DEVICES', 'ROCR_VISIBLE_DEVICES'],
  install: () => 'sudo apt install rocm-hip-runtime hipblaslt',
  caveat: 'The HIP back end has not been run on an AMD card.',
  library: RUNTIME,
  calls: SIGNATURES,
  version: {
    symbol: 'hipRuntimeGetVersion',
    oldest: 6000,
    decode: (given) => 1000 * Math.floor(given / 1e7) + 10 * (Math.floor(given / 1e5) % 100),
  },
  explainer(handle) {
    const describers = ['hipGetErrorName', 'hipGetErrorString'].map((symbol) =>
      handle.func(`const char *${symbol}(int status)`),
    );
    return (status) => describers.map((describe) => describe(status));
  },
  attributes: {
    processors: HIP_ONLY.hipDeviceAttributeMultiprocessorCount,
    warpSize: HIP_ONLY.hipDeviceAttributeWarpSize,
    threadsPerProcessor: HIP_ONLY.hipDeviceAttributeMaxThreadsPerMultiProcessor,
    sharedBytes: HIP_ONLY.hipDeviceAttributeMaxSharedMemoryPerBlock,
    pools: HIP_ONLY.hipDeviceAttributeMemoryPoolsSupported,
    sharesManagedMemory: HIP_ONLY.hipDeviceAttributeConcurrentManagedAccess,
  },
  identify(driver, device) {
    const properties = new Struct(DEVICE_PROPERTIES.bytes);
    bind(driver.handle, OWN_SIGNATURES, driver.fail).deviceProperties(properties.address, device);
    const warpSize = out(driver.deviceAttribute, HIP_ONLY.hipDeviceAttributeWarpSize, device);
    const clockKhz = out(driver.deviceAttribute, HIP_ONLY.hipDeviceAttributeWallClockRate, device) || USUAL_CLOCK_KHZ;
    // The name has the features that code must match, as in gfx90a:sramecc+:xnack-.
    const target = hipTarget(properties.text(DEVICE_PROPERTIES.gcnArchName), { warpSize, clockKhz });
    return { info: { target: target.name, emulatesTiles: true }, targetFor: () => target };
  },
  kernelNode: KERNEL_NODE,
  coherentHostFlags: HIP_ONLY.hipHostMallocCoherent,
  rowFillBytes: 1,
  stamps: false,
  foldsGrids: true,
  rtc: HIPRTC,
  libraries: [ltLibrary(HIPBLASLT), ncclLibrary(RCCL)],
};
