// The machines that the double can be. Each has few processors and little memory, since kernels run as JavaScript.

const ARCHS_12_0 = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90];
const ARCHS_13 = [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];

/** Copies of NVRTC, by file. The first is tried first. */
const NVRTC_13 = { 'libnvrtc.so.13': { version: 13000, archs: ARCHS_13 } };
const nvrtc12 = (version, ...more) => ({ 'libnvrtc.so.12': { version, archs: [...ARCHS_12_0, ...more] } });

const H100 = {
  vendor: 'cuda',
  model: 'H100 double',
  arch: 90,
  driver: 13000,
  compilers: NVRTC_13,
  blas: true,
  pools: true,
  concurrentManagedAccess: true,
  processors: 4,
  warpSize: 32,
  threadsPerProcessor: 2048,
  sharedBytes: 232448,
  memoryBytes: 2 ** 31,
};
const T4 = { ...H100, model: 'T4 double', arch: 75, threadsPerProcessor: 1024, sharedBytes: 65536 };
const BLACKWELL = { ...H100, model: 'RTX 5090 double', arch: 120, threadsPerProcessor: 1536, sharedBytes: 101376 };

export const PROFILES = {
  h100: H100,
  t4: T4,
  /** A fractional vGPU. */
  'no-pools': { ...T4, model: 'vGPU double', pools: false, blas: false },
  /** WSL2 or a Jetson, where the host must not touch managed memory while any kernel runs. */
  wsl: { ...H100, concurrentManagedAccess: false },
  /** It has a second NVRTC, which is newer than its driver. */
  'cuda-12.4': { ...H100, driver: 12040, compilers: { ...NVRTC_13, ...nvrtc12(12040) } },
  /** Its only NVRTC knows neither its card nor conditional nodes. */
  'old-nvrtc': { ...BLACKWELL, compilers: nvrtc12(12010) },
  /** The first NVRTC to be found does not know its card, and the second does. */
  'two-nvrtcs': {
    ...BLACKWELL,
    compilers: { 'libnvrtc.so.13': { version: 12060, archs: ARCHS_12_0 }, ...nvrtc12(12080, 100, 101, 120) },
  },
  /** The nearest architecture that its NVRTC knows is a Tegra's. */
  b300: { ...H100, model: 'B300 double', arch: 103, compilers: nvrtc12(12080, 100, 101, 120) },
  /** Its only NVRTC does not know its card, and writes PTX that its driver cannot read. */
  'no-fit': { ...BLACKWELL, driver: 12040, compilers: nvrtc12(12060) },
  hip: {
    ...H100,
    vendor: 'hip',
    model: 'MI250 double',
    arch: 'gfx90a:sramecc+:xnack-',
    driver: 60342134,
    compilers: { 'libhiprtc.so.6': {} },
    warpSize: 64,
    sharedBytes: 65536,
  },
};
