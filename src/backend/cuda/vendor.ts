// NVIDIA's table.

import { DeviceUnavailable } from '../../base/errors.js';
import { printCuda } from '../../kernel/print-c.js';
import type { Target, Vendor } from '../gpu/vendor.js';
import { NCCL } from '../group/libraries.js';
import { out } from '../native.js';
import { CUBLAS } from './cublas.js';
import { CUDA_ONLY, DRIVER, KERNEL_NODE, SIGNATURES } from './driver.js';
import { NVRTC } from './nvrtc.js';
import { installAll } from './wheels.js';

const OLDEST_ARCH = 75;

export function cudaTarget(arch: number): Target {
  return {
    name: `sm_${arch}`,
    overlaps: arch >= 90,
    print: (program, variant) => printCuda(program, variant, { arch }),
    options: ({ children, maxRegisters }) => [
      `-arch=sm_${arch}`,
      '-std=c++17',
      ...(children ? ['-rdc=true'] : []),
      ...(maxRegisters ? [`-maxrregcount=${maxRegisters}`] : []),
    ],
  };
}

export const CUDA: Vendor = {
  kind: 'cuda',
  maker: 'NVIDIA',
  pciVendor: 0x10de,
  visibleDevices: ['CUDA_VISIBLE_DEVICES'],
  install: installAll,
  library: DRIVER,
  calls: SIGNATURES,
  version: { symbol: 'cuDriverGetVersion', oldest: 12040, decode: (given) => given },
  explainer(handle) {
    const describers = ['cuGetErrorName', 'cuGetErrorString'].map((symbol) =>
      handle.func(`int ${symbol}(int status, _Out_ const char **text)`),
    );
    return (status) =>
      describers.map((describe) => {
        const box = [''];
        return describe(status, box) === 0 ? box[0] : `error ${status}`;
      });
  },
  attributes: {
    processors: CUDA_ONLY.DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
    warpSize: CUDA_ONLY.DEVICE_ATTRIBUTE_WARP_SIZE,
    threadsPerProcessor: CUDA_ONLY.DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
    sharedBytes: CUDA_ONLY.DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
  },
  identify(driver, device, model) {
    const arch =
      10 * out(driver.deviceAttribute, CUDA_ONLY.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) +
      out(driver.deviceAttribute, CUDA_ONLY.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    if (arch < OLDEST_ARCH) {
      throw new DeviceUnavailable(`${model} is sm_${arch}, and Freshet needs sm_${OLDEST_ARCH} or later`);
    }
    const pciAddress = [
      CUDA_ONLY.DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
      CUDA_ONLY.DEVICE_ATTRIBUTE_PCI_BUS_ID,
      CUDA_ONLY.DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
    ]
      .map((name) => out(driver.deviceAttribute, name, device))
      .join(':');
    return { target: cudaTarget(arch), info: { arch, pciAddress } };
  },
  kernelNode: KERNEL_NODE,
  coherentHostFlags: 0,
  rowFillBytes: 4,
  // Switch nodes came last.
  conditionalsFrom: 12080,
  stamps: true,
  cudnn: true,
  rtc: NVRTC,
  lt: CUBLAS,
  collectives: NCCL,
};
