// Whether raw kernels can be compiled here.

import { NVRTC } from '../../../dist/backend/cuda/nvrtc.js';
import { Rtc } from '../../../dist/backend/gpu/kernels/rtc.js';

function isPresent() {
  try {
    Rtc.find(NVRTC);
    return true;
  } catch {
    return false;
  }
}

const onCpu = (process.env.FRESHET_DEVICE ?? 'cpu').startsWith('cpu');

export const needsNvrtc = {
  skip: process.env.FRESHET_DOUBLE
    ? "the driver's double cannot run raw kernels"
    : onCpu && !isPresent() && 'NVRTC is not installed, or FRESHET_LIBRARY_PATH does not have it',
};
