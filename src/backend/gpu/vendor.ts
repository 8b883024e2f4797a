// All that differs between CUDA and HIP. The rest of the back end reads this table, and never asks whose it is.

import type { DeviceInfo } from '../../command/protocol.js';
import type { Variant } from '../../kernel/abi.js';
import type { Program } from '../../kernel/ir.js';
import type { Handle, LibrarySpec } from '../libraries.js';
import type { Signature } from '../native.js';
import type { Call, Driver } from './driver/driver.js';
import type { RtcTable } from './kernels/rtc.js';
import type { LtTable } from './libraries/lt.js';

export interface CodeOptions {
  /** It launches kernels, and so has to be linked. */
  readonly children?: boolean;
  readonly maxRegisters?: number;
}

/** How code is made for one kind of card. */
export interface Target {
  /** The architecture, as the compiler names it. */
  readonly name: string;
  /** Whether a kernel can start before the one that it follows has ended. */
  readonly overlaps: boolean;
  print(program: Program, variant: Variant): string;
  options(code: CodeOptions): string[];
}

export interface Card {
  readonly target: Target;
  readonly info: Pick<DeviceInfo, 'arch' | 'emulatesTiles' | 'pciAddress'>;
}

export interface Vendor {
  readonly kind: 'cuda' | 'hip';
  readonly maker: string;
  readonly pciVendor: number;
  /** The variables that choose which cards the driver shows. */
  readonly visibleDevices: readonly string[];
  /** The one command that installs the compiler and the libraries that make a card fast, for this driver if there is one. */
  install(driverVersion?: number): string;
  /** What users should know of how far this back end has been tested. */
  readonly caveat?: string;
  readonly library: LibrarySpec;
  /** Each takes the arguments of CUDA's call. Null for one that the vendor lacks. */
  readonly calls: Readonly<Record<Call, Signature | null>>;
  /** The symbol that gives the version, and that as 1000 × major + 10 × minor. */
  readonly version: { readonly symbol: string; readonly oldest: number; decode(given: number): number };
  /** Gives a function for the name and the text of a status. */
  explainer(handle: Handle): (status: number) => string[];
  readonly attributes: Readonly<Record<'processors' | 'warpSize' | 'threadsPerProcessor' | 'sharedBytes', number>>;
  /** Throws if Freshet cannot use the card. */
  identify(driver: Driver, device: number, model: string): Card;
  readonly kernelNode: Readonly<Record<'bytes' | 'func' | 'blocks' | 'block' | 'sharedBytes' | 'parameters', number>>;
  /** What pinned memory needs beside being portable and mapped, for the host to see a running kernel's writes. */
  readonly coherentHostFlags: number;
  /** The width of the element that `fillRows` repeats. */
  readonly rowFillBytes: 1 | 4;
  /** The first driver with conditional nodes, if any has them. */
  readonly conditionalsFrom?: number;
  /** Whether the profiler's stamps can time the nodes of a graph. */
  readonly stamps: boolean;
  /** Whether convolutions can go to cuDNN. */
  readonly cudnn: boolean;
  readonly rtc: RtcTable;
  readonly lt: LtTable;
  readonly collectives: LibrarySpec;
}
