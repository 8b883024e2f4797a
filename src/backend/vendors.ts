// The vendors of GPUs, in the order in which they are tried.

import { CUDA } from './cuda/vendor.js';
import type { Vendor } from './gpu/vendor.js';
import { HIP } from './hip/vendor.js';

export const VENDORS: Readonly<Record<Vendor['kind'], Vendor>> = { cuda: CUDA, hip: HIP };
