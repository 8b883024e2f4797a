// An NVIDIA card, and how a given NVRTC makes code for it: as machine code, or else as PTX for the driver to compile.

import { DeviceUnavailable } from '../../base/errors.js';
import { cudaDialect, SHARED_KIB } from '../../kernel/print/c/cuda.js';
import { printCuda } from '../../kernel/print/c/print.js';
import { planTiles } from '../../kernel/print/c/tiles/plan.js';
import { type Driver, formatVersion } from '../gpu/driver/driver.js';
import type { Card, Target } from '../gpu/vendor.js';
import { out } from '../native.js';
import { CUDA_ONLY } from './driver.js';

const OLDEST_ARCH = 75;
/** Tegra's chips, as in a Jetson. Their machine code runs on no other card, and they run no other card's. */
const TEGRA = new Set([87, 88, 101, 110]);

export function cudaTarget(arch: number, ptx = false, sharedBytes?: number): Target {
  const name = `${ptx ? 'compute' : 'sm'}_${arch}`;
  const dialect = cudaDialect({ arch, ptx, sharedBytes });
  return {
    name,
    ptx,
    overlaps: arch >= 90,
    print: (program, variant) => printCuda(program, variant, { arch, ptx, sharedBytes }),
    planTiles: (program) => planTiles(program, dialect.cores, dialect.sharedBytes),
    options: ({ children, maxRegisters, tiling }) => [
      `-arch=${name}${tiling && dialect.cores.wgmma.length > 0 ? 'a' : ''}`,
      '-std=c++17',
      ...(children ? ['-rdc=true'] : []),
      ...(maxRegisters && !tiling ? [`-maxrregcount=${maxRegisters}`] : []),
    ],
  };
}

/** `imitated` says that the real card is newer than `arch`, and so can run this architecture's code only as PTX. */
export function cudaCard(arch: number, imitated = false, sharedBytes?: number): Card {
  return {
    info: { arch, target: `sm_${arch}` },
    targetFor({ archs, release, version }, driverVersion) {
      const nearest = Math.max(...archs.filter((one) => one === arch || (one < arch && !TEGRA.has(one))));
      // Other machine code runs on the later cards of its major version.
      const runs = TEGRA.has(arch) ? nearest === arch : Math.floor(nearest / 10) === Math.floor(arch / 10);
      if (runs && !imitated) return cudaTarget(nearest, false, sharedBytes);
      if (release <= driverVersion) return cudaTarget(nearest, true, sharedBytes);
      throw new Error(
        `version ${version} has no machine code for this card, and a driver of CUDA ${formatVersion(driverVersion)} cannot read its PTX`,
      );
    },
  };
}

export function identify(driver: Driver, device: number, model: string, wanted?: number): Card {
  const attribute = (name: keyof typeof CUDA_ONLY): number => out(driver.deviceAttribute, CUDA_ONLY[name], device);
  const own =
    10 * attribute('DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR') +
    attribute('DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR');
  const arch = wanted ?? own;
  if (own < OLDEST_ARCH)
    throw new DeviceUnavailable(`${model} is sm_${own}, and Freshet needs sm_${OLDEST_ARCH} or later`);
  if (arch > own || (arch !== own && !(arch in SHARED_KIB))) {
    const choices = Object.keys(SHARED_KIB).filter((one) => Number(one) <= own);
    throw new DeviceUnavailable(`FRESHET_ARCH is ${arch}, but ${model} can imitate only ${choices.join(', ')}`);
  }
  const pciAddress = (['DOMAIN', 'BUS', 'DEVICE'] as const).map((part) => attribute(`DEVICE_ATTRIBUTE_PCI_${part}_ID`));
  const sharedBytes = Math.min(
    attribute('DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN'),
    arch === own ? Number.POSITIVE_INFINITY : SHARED_KIB[arch] << 10,
  );
  const card = cudaCard(arch, arch !== own, sharedBytes);
  return { ...card, info: { ...card.info, sharedBytes, pciAddress: pciAddress.join(':') } };
}
