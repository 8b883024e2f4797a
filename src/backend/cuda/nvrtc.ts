// NVRTC's symbols.

import { type RtcTable, rtcCalls } from '../gpu/kernels/rtc.js';
import { installOne } from './wheels.js';

export const NVRTC: RtcTable = {
  library: {
    name: 'NVRTC',
    purpose: 'compiles kernels for NVIDIA GPUs',
    required: true,
    files: ['libnvrtc.so.13', 'libnvrtc.so.12'],
    pip: ['nvidia/cu13/lib', 'nvidia/cuda_nvrtc/lib'],
    companions: /^libnvrtc-builtins\.so\.\d+\.\d+$/,
    install: installOne('nvrtc'),
  },
  calls: rtcCalls('nvrtc', 'CUBIN'),
  ptx: {
    archCount: ['nvrtcGetNumSupportedArchs', 'p'],
    archs: ['nvrtcGetSupportedArchs', 'p'],
    size: ['nvrtcGetPTXSize', 'pp'],
    text: ['nvrtcGetPTX', 'pp'],
  },
  errorText: 'nvrtcGetErrorString',
  sourceName: 'kernel.cu',
  versioned: true,
};
