// The command: one record that ordering, frees, graphs, faults and back ends all read.

import type { Definition as KernelText } from '../kernel/front/source/definition.js';
import type { Program } from '../kernel/ir.js';
import type { CallDefinition } from './fallback.js';

/** What a command does, and what its `accesses`, `target` and `values` mean. */
export enum Kind {
  /**
   * Gives memory to the block of its one access. Values: the bytes asked for, before rounding, and the `Space`; for
   * foreign memory also its address, and the foreign stream to follow.
   */
  Allocate,
  /** Copies the first access to the second. */
  Copy,
  /** Values: an element's size in bytes, and its low and high words. */
  Fill,
  /** Target: a kernel. One access for each array argument. Values: see `Launch`. */
  Launch,
  /** Target: a library call. Accesses: its operands, then its result; or see `Collective`. */
  Library,
  /** Target: a graph. One access for each slot, and two words for each scalar. */
  Graph,
  /** Target: another stream. Value: the position on that stream that must finish first. */
  Wait,
  /** Does no work, but gives a position to wait for. In a group, its value may be a `Rendezvous`. */
  Marker,
  /** Target: a timer, which records the device's time. */
  Timestamp,
  /** Parks its stream until the JavaScript thread resumes it. */
  Hold,
  /**
   * Like `Hold`, but first reports its stream handle and its arrays' addresses, for another library to use. Value: the
   * foreign stream that must wait for it.
   */
  Lend,
  /** Values: an `Advice` for unified memory, and the number of the device that it is about, if that is another. */
  Advise,
  /**
   * Tells the CPU device that the contents of its one access are undefined. The adversarial schedule also overwrites
   * them with garbage.
   */
  Poison,
  /**
   * Occurs only in a graph. Its first access is an i32 that selects the body to run. The other accesses are those of
   * its bodies.
   */
  Branch,
  /** Like `Branch`, but its one body repeats for as long as the i32 is not zero. */
  Loop,
  /** Keeps the place of a command that is still being built, and parks its stream until a `complete` request gives that. */
  Pending,
}

/** The kinds that the device thread's scheduler or a graph handles itself. They are never submitted to a back end. */
type Control = Kind.Allocate | Kind.Wait | Kind.Marker | Kind.Hold | Kind.Lend | Kind.Branch | Kind.Loop | Kind.Pending;

/**
 * The error for the default case of a back end's switch on `Kind`. The call compiles only if the switch covers every
 * kind except `Control` and `Others`.
 */
export function misplaced<Others extends Kind = never>(kind: Control | NoInfer<Others>): Error {
  return new Error(`a command of kind ${Kind[kind] ?? kind} cannot run here`);
}

export enum Space {
  Device,
  Pinned,
  Unified,
  /** Another library's memory. */
  Foreign,
}

export enum Advice {
  PrefetchToDevice,
  PrefetchToHost,
  ReadMostly,
  NotReadMostly,
  PreferDevice,
  PreferHost,
  PreferNeither,
  AccessedByDevice,
  NotAccessedByDevice,
  AccessedByHost,
  NotAccessedByHost,
}

/** Means that there is no foreign stream. Zero cannot mean that, since it is the handle of CUDA's legacy stream. */
export const NO_HANDLE = -1;

/** Indices into a launch's `values`. The scalar arguments come last, as two words each. */
export enum Launch {
  Blocks = 0,
  Block = 3,
  Threads = 6,
  SharedBytes = 9,
  Variant = 10,
  Scalars = 11,
}

/** The bits of a launch's variant. */
export enum Trait {
  Wide = 1,
  Distinct = 2,
  Aligned = 4,
  /** The bits that choose the compiled code. */
  Compiled = 231,
  /** A one-dimensional launch that leaves its block's size to the back end. */
  AnyBlock = 8,
  /** The grid has as many blocks as can be resident on the device at once. */
  AnyBlocks = 16,
  /**
   * Set by a back end for a kernel that may start before the previous one has ended (programmatic dependent launch).
   */
  Overlapped = 32,
  /** Set with `Overlapped` when no node of the graph writes the kernel's streamed arrays, so it can load them early. */
  Ahead = 64,
  /** Set by a back end, for a block that has no partial warp. */
  WholeWarps = 128,
}

export enum Mode {
  /** An argument that the kernel is given and never touches. */
  None = 0,
  Read = 1,
  Write = 2,
  Accumulate = 3,
  /** A write of every byte in the range, so that the earlier contents do not matter. */
  Overwrite = 6,
}

/** A range of bytes. `M` names the memory: an allocation in the runtime, a block's number on the device thread. */
export interface Range<M> {
  readonly memory: M;
  readonly offset: number;
  readonly bytes: number;
}

export interface Access<M> extends Range<M> {
  readonly mode: Mode;
}

export function overlap(a: Range<unknown>, b: Range<unknown>): boolean {
  return a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes && a.bytes > 0 && b.bytes > 0;
}

export function covers(outer: Range<unknown>, inner: Range<unknown>): boolean {
  return outer.offset <= inner.offset && inner.offset + inner.bytes <= outer.offset + outer.bytes;
}

/** Whether the order of two accesses to the same memory matters. */
export function conflict(a: Access<unknown>, b: Access<unknown>): boolean {
  return ((a.mode | b.mode) & Mode.Write) !== 0 && a.mode !== Mode.None && b.mode !== Mode.None && overlap(a, b);
}

/** What a back end runs, on a stream or as a node of a graph. */
export interface Work {
  readonly kind: Kind;
  readonly target: number;
  readonly accesses: readonly Range<number>[];
  readonly values: readonly number[];
}

/** A command as the device thread receives it. Its position is its index on its stream, counted from 1. */
export interface Packet extends Work {
  readonly stream: number;
  /** Its index among all the device's commands. Faults are reported with this number. */
  readonly number: number;
  /** The host waits for it, so its end must be reported at once. */
  readonly urgent: boolean;
}

export interface KernelDefinition {
  readonly type: 'kernel';
  readonly program: Program;
  /** Set if reading `program` would compile it. It then crosses as this text. */
  readonly deferred?: KernelText;
}

/** A kernel for the device thread to compile. */
export interface KernelSource {
  readonly type: 'source';
  readonly text: KernelText;
}

export function kernelName(kernel: KernelDefinition): string {
  return (kernel.deferred ?? kernel.program).name;
}

export interface Timer {
  readonly type: 'timer';
}

/**
 * Says where a graph's scalar goes in a node's `values`: either two words of an argument, or the launch's size along x.
 */
export interface ScalarUse {
  readonly scalar: number;
  readonly at: number;
}

/** A node of a graph. Its accesses name the graph's slots rather than blocks. A `Hold` node is a host callback. */
export interface GraphNode extends Work {
  readonly accesses: readonly Access<number>[];
  /** Its number in the whole graph, by which faults name it. */
  readonly id: number;
  /** The indices, in the list that holds this node, of its direct dependencies. */
  readonly after: readonly number[];
  readonly scalars: readonly ScalarUse[];
  readonly bodies?: readonly (readonly GraphNode[])[];
}

/** Flattens the nodes and everything in their bodies. Each node comes before the contents of its bodies. */
export function allNodes<N extends { readonly bodies?: readonly (readonly N[])[] }>(nodes: readonly N[]): N[] {
  return nodes.flatMap((node) => [node, ...(node.bodies ?? []).flatMap(allNodes)]);
}

/** Puts a scalar's words, or a size, into a launch's values. */
export function setScalar(values: number[], at: number, low: number, high: number): void {
  values[at] = low;
  if (at >= Launch.Scalars) values[at + 1] = high;
  // A launch of no threads is one block that does nothing.
  else if (at === Launch.Threads) values[Launch.Blocks] = Math.max(1, Math.ceil(low / values[Launch.Block]));
  else values[Launch.Threads] = low * values[Launch.Block];
}

export interface GraphDefinition {
  readonly type: 'graph';
  /** The name of the recorded function, which profiles show. */
  readonly name?: string;
  readonly nodes: readonly GraphNode[];
}

/** What commands refer to by `target`. It crosses to the device thread once. */
export type Definition = KernelDefinition | CallDefinition<number> | GraphDefinition | Timer;

/** Resolves a node's slots and scalars to the memory and values of one launch of its graph. */
export function bindNode(node: GraphNode, launch: Work): Work {
  const values = node.scalars.length > 0 ? [...node.values] : (node.values as number[]);
  for (const { scalar, at } of node.scalars)
    setScalar(values, at, launch.values[2 * scalar], launch.values[2 * scalar + 1]);
  const accesses = node.accesses.map(({ memory, offset, bytes }) => {
    const slot = launch.accesses[memory];
    return { memory: slot.memory, offset: slot.offset + offset, bytes };
  });
  return { kind: node.kind, target: node.target, accesses, values };
}
