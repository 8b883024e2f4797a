// What a caller sees of PTX: a module, the memory that it lends to a launch, and what can go wrong there.

import type { Triple } from '../abi.js';

export interface PtxParameter {
  /** Its place in the launch's parameter bytes. */
  readonly offset: number;
  readonly bytes: number;
}

export interface PtxKernel {
  /** As in the PTX, so mangled unless it is `extern "C"`. */
  readonly name: string;
  readonly parameters: readonly PtxParameter[];
  readonly parameterBytes: number;
  /** Static shared memory, with that of the functions that it calls. */
  readonly sharedBytes: number;
  readonly localBytes: number;
  /** From `__launch_bounds__`. */
  readonly maxThreads: number | undefined;
  readonly requiredBlock: Triple | undefined;
}

/** A `__device__`, `__constant__` or `__managed__` variable, or a string or a table that the compiler made. */
export interface PtxVariable {
  readonly name: string;
  readonly space: 'global' | 'const';
  readonly managed: boolean;
  readonly bytes: number;
  readonly align: number;
}

export interface PtxModule {
  /** The architecture, such as 75 for sm_75. */
  readonly target: number;
  readonly kernels: ReadonlyMap<string, PtxKernel>;
  readonly variables: readonly PtxVariable[];
  /** Binds the module to the addresses at which the caller has placed its variables. */
  load(addressOf: (variable: PtxVariable) => number): LoadedModule;
}

export interface LoadedModule {
  readonly module: PtxModule;
  /** All of a variable's bytes at the start, with addresses filled in. The caller copies them into place. */
  initialBytes(variable: PtxVariable): Uint8Array;
  /** Translates a kernel now, which its first launch would do otherwise. Throws `UnsupportedPtx`. */
  prepare(kernel: PtxKernel): void;
}

/** The caller's own record of an allocation, which comes back in footprints and faults. */
export interface PtxAllocation {
  /** Above 0 and below 2⁴⁷. The addresses above that are shared memory, local memory and functions. */
  readonly base: number;
  readonly bytes: number;
  readonly live: boolean;
  /**
   * Its bytes, asked for when a launch first touches them. `byteOffset` must equal `base` modulo 8. A launch stops
   * using the view at the end of a slice in which `live` has become false.
   */
  view(): Uint8Array;
}

export interface AddressSpace<A extends PtxAllocation = PtxAllocation> {
  /** The allocation that holds the address, live or freed. Failing that, it may give a near one for the message. */
  find(address: number): A | undefined;
  /** `malloc` in a kernel, aligned to 16. Undefined, or no such method, gives the kernel a null pointer. */
  allocate?(bytes: number): A | undefined;
  /** `free` in a kernel. False if the allocation is not from `allocate`. */
  free?(allocation: A): boolean;
}

export interface SourceLine {
  /** Undefined without `-lineinfo`. The line then counts in the PTX. */
  readonly file: string | undefined;
  readonly line: number;
  /** The line of the source if its file can be read, and otherwise the instruction. */
  readonly text: string;
}

/** Malformed PTX, or an instruction or a call that is not supported. Nothing of such a kernel is run. */
export class UnsupportedPtx extends Error {
  override readonly name = 'UnsupportedPtx';
  /** The instruction, such as `tex.2d.v4.f32.f32`, or the function. */
  readonly what: string;

  constructor(what: string, message: string) {
    super(message);
    this.what = what;
  }
}
