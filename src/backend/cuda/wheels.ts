// NVIDIA's pip packages, and the commands that install them.

/** For a driver of CUDA 13, and for one of CUDA 12. */
const WHEELS = {
  nvrtc: ["'nvidia-cuda-nvrtc==13.0.*'", 'nvidia-cuda-nvrtc-cu12'],
  cublas: ["'nvidia-cublas==13.*'", 'nvidia-cublas-cu12'],
  cudnn: ["'nvidia-cudnn-cu13==9.*'", "'nvidia-cudnn-cu12==9.*'"],
} as const;

export function installOne(name: keyof typeof WHEELS): string {
  return `pip install ${WHEELS[name][0]} (with a CUDA 12 driver, ${WHEELS[name][1]})`;
}

/** CUDA 12's packages run on every driver that Freshet takes, so they serve where its version is unknown. */
export function installAll(driverVersion = 0): string {
  const packages = Object.values(WHEELS).map((wheels) => wheels[driverVersion >= 13000 ? 0 : 1]);
  return `pip install ${packages.join(' ')}`;
}
