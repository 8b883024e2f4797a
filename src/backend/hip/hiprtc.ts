// hiprtc's symbols.

import { type RtcTable, rtcCalls } from '../gpu/kernels/rtc.js';
import { RUNTIME } from './driver.js';

export const HIPRTC: RtcTable = {
  library: {
    name: 'hiprtc',
    purpose: 'compiles kernels for AMD GPUs',
    required: true,
    files: ['libhiprtc.so.7', 'libhiprtc.so.6'],
    pip: RUNTIME.pip,
    needs: RUNTIME.needs,
    companions: /^libhiprtc-builtins\.so\.\d+$/,
    install: RUNTIME.install,
  },
  calls: rtcCalls('hiprtc', 'Code'),
  errorText: 'hiprtcGetErrorString',
  sourceName: 'kernel.hip',
  // It says 9.0 in every release.
  versioned: false,
};
