// hiprtc's symbols.

import type { RtcTable } from '../gpu/kernels/rtc.js';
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
  calls: {
    version: ['hiprtcVersion', 'pp'],
    create: ['hiprtcCreateProgram', 'pssipp'],
    destroy: ['hiprtcDestroyProgram', 'p'],
    compile: ['hiprtcCompileProgram', 'pip'],
    logSize: ['hiprtcGetProgramLogSize', 'pp'],
    log: ['hiprtcGetProgramLog', 'pp'],
    codeSize: ['hiprtcGetCodeSize', 'pp'],
    code: ['hiprtcGetCode', 'pp'],
  },
  errorText: 'hiprtcGetErrorString',
  sourceName: 'kernel.hip',
  // It says 9.0 in every release.
  versioned: false,
};
