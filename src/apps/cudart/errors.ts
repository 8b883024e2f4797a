// CUDA's error codes, and the two ways in which a call can fail.

/** The codes that this runtime returns, with the runtime's own description of each. */
const RETURNED = {
  InvalidValue: [1, 'invalid argument'],
  MemoryAllocation: [2, 'out of memory'],
  InitializationError: [3, 'initialization error'],
  InvalidConfiguration: [9, 'invalid configuration argument'],
  InvalidPitchValue: [12, 'invalid pitch argument'],
  InvalidSymbol: [13, 'invalid device symbol'],
  InvalidMemcpyDirection: [21, 'invalid copy direction for memcpy'],
  MissingConfiguration: [52, '__global__ function call is not configured'],
  InvalidDeviceFunction: [98, 'invalid device function'],
  NoDevice: [100, 'no CUDA-capable device is detected'],
  InvalidDevice: [101, 'invalid device ordinal'],
  UnsupportedLimit: [215, 'limit is not supported on this architecture'],
  InvalidResourceHandle: [400, 'invalid resource handle'],
  IllegalState: [401, 'the operation cannot be performed in the present state'],
  NotReady: [600, 'device not ready'],
  IllegalAddress: [700, 'an illegal memory access was encountered'],
  PeerAccessAlreadyEnabled: [704, 'peer access is already enabled'],
  PeerAccessNotEnabled: [705, 'peer access has not been enabled'],
  Assert: [710, 'device-side assert triggered'],
  HostMemoryAlreadyRegistered: [712, 'part or all of the requested memory range is already mapped'],
  HostMemoryNotRegistered: [713, 'pointer does not correspond to a registered memory region'],
  MisalignedAddress: [716, 'misaligned address'],
  LaunchFailure: [719, 'unspecified launch failure'],
  CooperativeLaunchTooLarge: [720, 'too many blocks in cooperative launch'],
  NotPermitted: [800, 'operation not permitted'],
  NotSupported: [801, 'operation not supported'],
  StreamCaptureUnsupported: [900, 'operation not permitted when stream is capturing'],
  StreamCaptureInvalidated: [901, 'operation failed due to a previous error during capture'],
  StreamCaptureMerge: [902, 'operation would result in a merge of separate capture sequences'],
  StreamCaptureUnmatched: [903, 'capture was not ended in the same stream as it began'],
  StreamCaptureUnjoined: [904, 'capturing stream has unjoined work'],
  StreamCaptureIsolation: [905, 'dependency created on uncaptured work in another stream'],
  StreamCaptureImplicit: [906, 'operation would make the legacy stream depend on a capturing blocking stream'],
  CapturedEvent: [907, 'operation not permitted on an event last recorded in a capturing stream'],
  StreamCaptureWrongThread: [908, 'attempt to terminate a thread-local capture sequence from another thread'],
  GraphExecUpdateFailure: [
    910,
    'the graph update was not performed because it included changes which violated constraints specific to instantiated graph update',
  ],
  Unknown: [999, 'unknown error'],
} as const;

/** Codes that only a program would use, which it may still ask the name of. */
const OTHERS = {
  CudartUnloading: [4, 'driver shutting down'],
  InvalidDevicePointer: [17, 'invalid device pointer'],
  InsufficientDriver: [35, 'CUDA driver version is insufficient for CUDA runtime version'],
  NoKernelImageForDevice: [209, 'no kernel image is available for execution on the device'],
  PeerAccessUnsupported: [217, 'peer access is not supported between these two devices'],
  LaunchOutOfResources: [701, 'too many resources requested for launch'],
  LaunchTimeout: [702, 'the launch timed out and was terminated'],
  IllegalInstruction: [715, 'an illegal instruction was encountered'],
} as const;

export type ErrorName = keyof typeof RETURNED;

export const codeOf = (name: ErrorName): number => RETURNED[name][0];

export function describeCode(code: number): [name: string, text: string] {
  if (code === 0) return ['cudaSuccess', 'no error'];
  const found = Object.entries({ ...RETURNED, ...OTHERS }).find(([, [number]]) => number === code);
  return found ? [`cudaError${found[0]}`, found[1][1]] : ['unrecognized error code', 'unrecognized error code'];
}

/** The call returns this code to the program. The message says why, which CUDA does not. */
export class CudaError extends Error {
  override readonly name: string = 'CudaError';
  readonly code: number;
  /** A finding already says what went wrong, so ignoring the code is not another. */
  readonly reported: boolean;

  constructor(name: ErrorName, why: string, { reported = false } = {}) {
    super(why);
    this.code = codeOf(name);
    this.reported = reported;
  }
}

export function requireValid(condition: unknown, why: string): asserts condition {
  if (!condition) throw new CudaError('InvalidValue', why);
}

/** The program needs something that Freshet does not have. It is stopped, with status 2. */
export class Unsupported extends Error {
  override readonly name: string = 'Unsupported';
}
