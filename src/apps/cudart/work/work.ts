// What a stream can be given to do, as plain data that a graph can keep.

import type { Triple } from '../../../kernel/abi.js';
import type { Graph } from '../graphs/graph.js';
import type { Allocation } from '../memory/allocation.js';
import type { Kernel } from '../modules/modules.js';
import type { CudaEvent } from './streams.js';

/** `width` is in bytes. */
export interface Extent {
  readonly width: number;
  readonly height: number;
  readonly depth: number;
}

/** Rows that are `pitch` bytes apart, in slices of `rows` rows. */
export interface Pitched {
  readonly address: number;
  readonly pitch: number;
  readonly rows: number;
}

export interface KernelWork {
  readonly type: 'kernel';
  readonly kernel: Kernel;
  readonly blocks: Triple;
  readonly block: Triple;
  readonly sharedBytes: number;
  readonly parameters: Buffer;
  readonly cooperative: boolean;
}

export interface CopyWork {
  readonly type: 'copy';
  readonly to: Pitched;
  readonly from: Pitched;
  readonly extent: Extent;
  /** The `cudaMemcpyKind`. */
  readonly kind: number;
}

export interface FillWork {
  readonly type: 'fill';
  readonly to: Pitched;
  readonly extent: Extent;
  readonly value: number;
  readonly elementBytes: number;
}

export interface HostWork {
  readonly type: 'host';
  readonly address: number;
  readonly args: readonly number[];
}

export type Work =
  | KernelWork
  | CopyWork
  | FillWork
  | HostWork
  | { readonly type: 'alloc' | 'free'; readonly allocation: Allocation }
  | { readonly type: 'record' | 'wait'; readonly event: CudaEvent }
  | { readonly type: 'child'; readonly graph: Graph }
  | { readonly type: 'empty' };

export const flat = (address: number, bytes: number): Pitched => ({ address, pitch: bytes, rows: 1 });
export const oneRow = (width: number): Extent => ({ width, height: 1, depth: 1 });

/** From the first byte to just past the last. */
export function spanOf({ pitch, rows }: Pitched, { width, height, depth }: Extent): number {
  return width * height * depth === 0 ? 0 : ((depth - 1) * rows + height - 1) * pitch + width;
}

/** The offset of each row. */
export function rowsOf({ pitch, rows }: Pitched, { height, depth }: Extent): number[] {
  return Array.from({ length: height * depth }, (_, row) => (Math.floor(row / height) * rows + (row % height)) * pitch);
}
