// All that differs between CUDA and HIP. The rest of the back end reads this table, and never asks whose it is.

import type { DeviceInfo } from '../../command/protocol.js';
import type { TensorMap, TileLaunch, Variant } from '../../kernel/abi.js';
import type { Program } from '../../kernel/ir.js';
import type { Handle, LibrarySpec } from '../libraries.js';
import type { Signature } from '../native.js';
import type { DriverCall } from './driver/abi.js';
import type { Driver } from './driver/driver.js';
import type { Rtc, RtcTable } from './kernels/rtc.js';
import type { Library } from './libraries/library.js';

export interface CodeOptions {
  /** It launches kernels, and so has to be linked. */
  readonly children?: boolean;
  readonly maxRegisters?: number;
  readonly tiling?: object;
}

export interface Code {
  readonly bytes: Uint8Array;
  /** It is PTX, which the driver compiles as it loads it, and not the card's machine code. */
  readonly ptx: boolean;
}

/** How code is made for one kind of card. */
export interface Target {
  /** The architecture, as the compiler names it. */
  readonly name: string;
  readonly ptx: boolean;
  /** Whether a kernel can start before the one that it follows has ended. */
  readonly overlaps: boolean;
  print(program: Program, variant: Variant): string;
  /** For a program with block tiles. Throws if they do not fit the card. */
  planTiles(program: Program): TileLaunch;
  options(code: CodeOptions): string[];
}

export interface Card {
  readonly info: Pick<DeviceInfo, 'target' | 'arch' | 'emulatesTiles' | 'pciAddress'> & {
    readonly sharedBytes?: number;
  };
  /** How this compiler can make code that the card runs under this driver. Throws, with the reason, if it cannot. */
  targetFor(compiler: Rtc, driverVersion: number): Target;
}

/** Graph nodes that branch or loop on a variable which kernels set. */
export interface Conditionals {
  readonly oldestCompiler: number;
  create(graph: number, context: number): number;
  /** Adds a node after others, and gives it with its empty bodies. */
  add(
    graph: number,
    after: readonly number[],
    shape: { readonly condition: number; readonly loops: boolean; readonly bodies: number; readonly context: number },
  ): { readonly node: number; readonly bodies: number[] };
  captureBody(stream: number, body: number): void;
}

/** A view at one launch. `steps` are its strides in bytes, and `bytes` is the size of an element. */
export interface MapFields extends TensorMap {
  readonly address: number;
  readonly bytes: number;
  readonly shape: readonly number[];
  readonly steps: readonly number[];
}

/** What only some drivers can do. `code` is a loaded function. */
export interface Extensions {
  readonly conditionals?: Conditionals;
  /** Links a kernel that launches others. */
  link?(code: Code, compilerPath: string): Uint8Array;
  /** Opts a kernel in to this much dynamic shared memory. If the driver lacks this, no opt-in is needed. */
  allowShared?(code: number, bytes: number): void;
  /** Writes a tensor map to `to`, and returns whether the driver could make one. */
  encodeMap?(to: number, fields: MapFields): boolean;
  parameterBytes?(code: number): number[];
  /** Programmatic dependent launch, for a target that `overlaps`. Gives the status. */
  launchEarly?(stream: number, code: number, sizes: readonly number[], sharedBytes: number, parameters: number): number;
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
  /** Each takes the arguments of CUDA's call. */
  readonly calls: Readonly<Record<DriverCall, Signature>>;
  extend?(driver: Omit<Driver, 'extensions'>): Extensions;
  /** The symbol that gives the version, and that as 1000 × major + 10 × minor. */
  readonly version: { readonly symbol: string; readonly oldest: number; decode(given: number): number };
  /** Gives a function for the name and the text of a status. */
  explainer(handle: Handle): (status: number) => string[];
  readonly attributes: Readonly<
    Record<'processors' | 'warpSize' | 'threadsPerProcessor' | 'sharedBytes' | 'pools' | 'sharesManagedMemory', number>
  >;
  /** Throws if Freshet cannot use the card. */
  identify(driver: Driver, device: number, model: string, arch?: number): Card;
  readonly kernelNode: Readonly<Record<'bytes' | 'func' | 'blocks' | 'block' | 'sharedBytes' | 'parameters', number>>;
  /** What pinned memory needs beside being portable and mapped, for the host to see a running kernel's writes. */
  readonly coherentHostFlags: number;
  /** The width of the element that `fillRows` repeats. */
  readonly rowFillBytes: 1 | 4;
  /** Whether a grid must have fewer than 2³² threads along an axis. See `foldGrid`. */
  readonly foldsGrids: boolean;
  /** Whether the profiler's stamps can time the nodes of a graph. */
  readonly stamps: boolean;
  readonly rtc: RtcTable;
  readonly libraries: readonly Library[];
}
