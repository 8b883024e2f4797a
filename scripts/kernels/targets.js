// What kernels are compiled for. Each vendor's two targets have every choice of the printer go both ways.

import { cudaTarget } from '../../dist/backend/cuda/card.js';
import { CUDA } from '../../dist/backend/cuda/vendor.js';
import { HIP, hipTarget } from '../../dist/backend/hip/vendor.js';

const GENERAL = { wide: true, distinct: false, aligned: false };
const SPECIAL = { wide: false, distinct: true, aligned: true };

const hip = (name, warpSize, variant) => ({
  vendor: HIP,
  target: hipTarget(name, { warpSize, clockKhz: 100_000 }),
  variant,
});

export const TARGETS = {
  sm_75: { vendor: CUDA, target: cudaTarget(75), variant: GENERAL },
  sm_80: { vendor: CUDA, target: cudaTarget(80), variant: GENERAL, extra: ['--Ofast-compile=max'], onlyTiles: true },
  // Optimising is most of this target's time, and is done for real whenever the suite runs on such a card.
  sm_90: { vendor: CUDA, target: cudaTarget(90), variant: SPECIAL, extra: ['--Ofast-compile=max'] },
  gfx90a: hip('gfx90a', 64, SPECIAL),
  gfx1100: hip('gfx1100', 32, GENERAL),
  /** For the hiprtc of test/hip. */
  shim: hip('sm_90', 32, SPECIAL),
};
