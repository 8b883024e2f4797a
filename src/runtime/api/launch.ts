// Validates a launch of a user's kernel, and builds its command.

import { memoiseWeakly } from '../../base/containers/memoise.js';
import { widened } from '../../base/dtype.js';
import { pushBits } from '../../base/elements.js';
import { describe } from '../../base/errors.js';
import { type Count, pinned } from '../../base/length.js';
import { sizeOf } from '../../base/shape.js';
import { type KernelDefinition, Kind, Launch, Mode, overlap, type ScalarUse, Trait } from '../../command/command.js';
import type { DeviceInfo } from '../../command/protocol.js';
import type { Triple } from '../../kernel/abi.js';
import { DeferredProgram, type Header } from '../../kernel/deferred.js';
import type { Program } from '../../kernel/ir.js';
import type { Kernel } from '../../kernel/kernel.js';
import { LIMITS, WIDE_FROM } from '../../kernel/limits.js';
import { isRaw } from '../../kernel/raw.js';
import type { Context } from '../context.js';
import { recording, watchers } from '../graph/recording.js';
import type { StreamState, Use } from '../order/stream-state.js';
import { DeviceArray } from './array.js';
import { checkCount } from './buffer.js';

/** Inside a recording, the size along x may be one of its number parameters. */
export type Size = Count | DeviceArray | readonly [x: Count | DeviceArray, y?: Count, z?: Count];

/**
 * `threads` launches exactly that many threads. `blocks` launches whole blocks, which barriers, shuffles and shared
 * memory need. 'resident' is as many blocks as the device holds at once, which a grid barrier needs. Only a kernel with
 * block tiles, which knows its block's size, may leave `block` out.
 */
export type LaunchShape =
  { threads: Size; block?: Size } | { blocks: Size | 'resident'; block?: Size; sharedBytes?: number };

const AXES = ['x', 'y', 'z'] as const;
const MOST_BLOCKS: Triple = [2 ** 31 - 1, 65535, 65535];
const LARGEST_BLOCK: Triple = [1024, 1024, 64];
const USUAL_BLOCK = 256;

export const definitionOf = memoiseWeakly((header: Program | DeferredProgram): KernelDefinition => {
  if (!(header instanceof DeferredProgram)) return { type: 'kernel', program: header };
  return {
    type: 'kernel',
    get deferred(): KernelDefinition['deferred'] {
      return header.compiled ? undefined : header.definition;
    },
    get program(): Program {
      return header.program;
    },
  };
});

/** @internal The checker needs a kernel's exact accesses, which a deferred program's header only bounds. */
export function headerOf({ timeline }: Context, kernel: Pick<Kernel, 'header' | 'program'>): Program | DeferredProgram {
  return timeline.defers ? kernel.header : kernel.program;
}

/** Unwraps a length, or the tensor that a number becomes inside a nested compiled function. */
function numberIn(value: unknown): unknown {
  return value instanceof DeviceArray ? (value.storage.number ?? value) : pinned(value);
}

function triple(size: unknown, what: string): Triple {
  if (!Array.isArray(size)) return [checkCount(numberIn(size), what), 1, 1];
  if (size.length < 1 || size.length > 3) throw new RangeError(`${what} takes one to three sizes, not ${size.length}.`);
  return [checkCount(numberIn(size[0]), what), checkCount(size[1] ?? 1, what), checkCount(size[2] ?? 1, what)];
}

function blockFor([x, y, z]: Triple, { maxThreads = USUAL_BLOCK }: Header): Triple {
  const size = Math.min(USUAL_BLOCK, 2 ** Math.floor(Math.log2(maxThreads)));
  const fit = (count: number, most: number): number =>
    count >= most ? most : 1 << (32 - Math.clz32(Math.max(count, 1) - 1));
  const depth = fit(z, 8);
  const width = fit(x, Math.max(Math.min(32, size), size / (fit(y, 8) * depth)));
  const height = fit(y, size / width);
  return [width, height, fit(z, Math.min(64, size / (width * height)))];
}

function sharedBytesOf(program: Header, given: unknown, { name, sharedBytes: most }: DeviceInfo): number {
  const bytes = checkCount(given ?? 0, 'sharedBytes');
  if (bytes > most) throw new RangeError(`sharedBytes is ${bytes}, and the limit on ${name} is ${most}.`);
  if (bytes > 0 && !program.dynamicShared) {
    throw new TypeError(
      `Kernel ${program.name} takes no sharedBytes. Declare that memory as t.shared(dtype), with no length.`,
    );
  }
  if (given === undefined && program.dynamicShared && !isRaw(program)) {
    throw new TypeError(`Kernel ${program.name} has dynamic shared memory, so its launch needs sharedBytes.`);
  }
  return bytes;
}

/**
 * Returns the launch's values that precede its scalars. Sizes that are left to the back end are flagged in the variant.
 */
function geometry(program: Header, shape: LaunchShape, info: DeviceInfo): number[] {
  const given = (shape ?? {}) as { threads?: Size; blocks?: Size | 'resident'; block?: Size; sharedBytes?: number };
  const resident = given.blocks === 'resident';
  if ((given.threads === undefined) === (given.blocks === undefined)) {
    throw new TypeError(`A launch of ${program.name} takes either { threads } or { blocks, block }.`);
  }
  if (given.threads !== undefined && program.needsBlocks) {
    throw new TypeError(
      `Kernel ${program.name} ${isRaw(program) ? 'is raw' : 'uses barriers, shuffles, shared memory or tiles'}, so launch it with ${program.tiling ? '{ blocks }' : '{ blocks, block }'}.`,
    );
  }
  const counts =
    given.blocks === undefined ? triple(given.threads, 'threads') : triple(resident ? 1 : given.blocks, 'blocks');
  const block =
    given.block === undefined && given.blocks === undefined
      ? blockFor(counts, program)
      : triple(given.block ?? (program.tiling && program.block), 'block');
  const size = block[0] * block[1] * block[2];
  if (program.tiling && (block[0] !== program.block || size !== program.block)) {
    throw new RangeError(
      `The tiles of ${program.name} make its block ${program.block} threads, not [${block}]. Leave block out.`,
    );
  }
  const most = program.maxThreads ?? LIMITS.blockThreads;
  if (size < 1 || size > most) {
    throw new RangeError(`A block of ${program.name} has from 1 to ${most} threads, but [${block}] has ${size}.`);
  }
  if (program.warpTiles && size % info.warpSize !== 0) {
    throw new RangeError(
      `Tiles need whole warps, so a block of ${program.name} must be a multiple of ${info.warpSize} threads, not ${size}.`,
    );
  }
  // Below this size there are too few threads for occupancy to matter.
  const anyBlock =
    given.threads !== undefined &&
    given.block === undefined &&
    counts[0] >= 64 * USUAL_BLOCK &&
    counts[0] < 2 ** 36 &&
    counts[1] * counts[2] === 1;
  const open = resident ? Trait.AnyBlocks : anyBlock ? Trait.AnyBlock : 0;
  const sharedBytes = sharedBytesOf(program, given.sharedBytes, info);
  const values = [0, 0, 0, block[0], block[1], block[2], 0, 0, 0, sharedBytes, open];
  for (let axis = 0; axis < 3; axis++) {
    const blocks = given.blocks === undefined ? Math.ceil(counts[axis] / block[axis]) : counts[axis];
    if (block[axis] > LARGEST_BLOCK[axis]) {
      throw new RangeError(
        `A block has at most ${LARGEST_BLOCK[axis]} threads along ${AXES[axis]}, not ${block[axis]}.`,
      );
    }
    if (blocks > MOST_BLOCKS[axis]) {
      throw new RangeError(
        `This launch of ${program.name} needs ${blocks} blocks along ${AXES[axis]}, and the limit is ${MOST_BLOCKS[axis]}.` +
          (axis > 0 ? ' Put the long dimension along x.' : ''),
      );
    }
    values[Launch.Blocks + axis] = blocks;
    values[Launch.Threads + axis] = given.blocks === undefined ? counts[axis] : blocks * block[axis];
  }
  return values;
}

/** Like `geometry`, but the size along x may be one of the graph's scalars, which is then added to `scalars`. */
function recordedGeometry(program: Header, shape: LaunchShape, info: DeviceInfo, scalars: ScalarUse[]): number[] {
  const name = 'threads' in Object(shape) ? 'threads' : 'blocks';
  const size: unknown = (shape as Record<string, unknown>)?.[name];
  const [x, ...rest] = Array.isArray(size) ? size : [size];
  if (!(x instanceof DeviceArray) || x.storage.number !== undefined) return geometry(program, shape, info);
  const values = geometry(program, { ...shape, [name]: [name === 'threads' ? USUAL_BLOCK : 1, ...rest] }, info);
  // The kernel is compiled only once, so the size is bounded to keep every replay within 32-bit indices.
  const others =
    values[Launch.Threads + 1] * values[Launch.Threads + 2] * (name === 'blocks' ? values[Launch.Block] : 1);
  const scalar = recording.current?.scalarOf(x, 'u32', [
    name === 'blocks' ? 1 : 0,
    Math.floor((WIDE_FROM - 1) / Math.max(1, others)),
  ]);
  if (scalar === undefined) {
    throw new TypeError(
      `${name} must be a number or a number parameter, not a tensor. Work sizes out before the launch of the graph.`,
    );
  }
  scalars.push({ scalar, at: name === 'threads' ? Launch.Threads : Launch.Blocks });
  return values;
}

function traitsOf(accesses: readonly Use[], longest: number): number {
  let traits = Trait.Distinct | Trait.Aligned | (longest >= WIDE_FROM ? Trait.Wide : 0);
  for (let i = 0; i < accesses.length; i++) {
    const use = accesses[i];
    if (use.offset % 16 !== 0) traits &= ~Trait.Aligned;
    for (let j = 0; j < i; j++) {
      const other = accesses[j];
      if (use.memory === other.memory && (use.mode | other.mode) & Mode.Write && overlap(use, other)) {
        traits &= ~Trait.Distinct;
      }
    }
  }
  return traits;
}

/** The parts of a launch's command. Undefined, once its arguments have been checked, if it has no threads. */
export function describeLaunch(
  context: Context,
  stream: StreamState,
  program: Header,
  shape: LaunchShape,
  args: Record<string, unknown>,
): { accesses: Use[]; values: number[]; scalars: ScalarUse[] } | undefined {
  const scalars: ScalarUse[] = [];
  const values = recording.current
    ? recordedGeometry(program, shape, context.info, scalars)
    : geometry(program, shape, context.info);
  const fixedSize = scalars.length === 0;
  const threads = values[Launch.Threads] * values[Launch.Threads + 1] * values[Launch.Threads + 2];
  const accesses: Use[] = [];

  let longest = values[Launch.Blocks] * values[Launch.Block] * values[Launch.Threads + 1] * values[Launch.Threads + 2];
  for (const { name, dtype, array, shape: item, reads, writes, whole } of program.params) {
    const value = args?.[name];
    // Some kernels take dozens of sizes, which need no conversion.
    const isSize = typeof value === 'number' && (value | 0) === value && !array;
    if (isSize && (dtype === 'i32' || (dtype === 'i64' && value >= 0))) {
      values.push(value >>> 0, 0);
      continue;
    }
    const what = `Argument ${name} of kernel ${program.name}`;
    if (value === undefined) throw new TypeError(`${what} is missing.`);
    if (!array) {
      const scalar = recording.current?.scalarOf(value, widened(dtype));
      if (scalar !== undefined) scalars.push({ scalar, at: values.length });
      pushBits(values, widened(dtype), scalar === undefined ? numberIn(value) : 0, what);
      continue;
    }
    if (!(value instanceof DeviceArray)) {
      throw new TypeError(`${what} must be a buffer or a tensor, but is ${describe(value)}. Upload it first.`);
    }
    if (value.dtype !== dtype) throw new TypeError(`${what} must hold ${dtype}, but holds ${value.dtype}.`);
    if (!value.contiguous) throw new TypeError(`${what} is a strided view. Pass x.copy(), which is contiguous.`);
    if (item && value.extent % sizeOf(item) !== 0) {
      throw new RangeError(`${what} must hold a multiple of ${sizeOf(item)} elements, but holds ${value.extent}.`);
    }
    const covered = whole === 'always' || (whole === 'byThread' && fixedSize && values[Launch.Threads] >= value.extent);
    const mode = covered && !reads ? Mode.Overwrite : (reads ? Mode.Read : 0) | (writes ? Mode.Write : 0);
    accesses.push(value.use(context, mode, what));
    longest = Math.max(longest, value.extent);
  }
  // Every parameter has been found, so only a further name can be unknown.
  for (const name in Object.keys(args ?? {}).length > program.params.length ? args : {}) {
    if (!program.params.some((param) => param.name === name)) {
      const names = program.params.map((param) => param.name).join(', ');
      throw new TypeError(`Kernel ${program.name} has no argument ${name}. It takes: ${names}.`);
    }
  }
  context.admit(stream);
  watchers.command?.(`kernel ${program.name}`, accesses);
  if (threads === 0) return undefined;
  values[Launch.Variant] |= traitsOf(accesses, longest);
  return { accesses, values, scalars };
}

/** `args` has the program's parameters, as `flatArguments` gives them. */
export function launch(
  context: Context,
  stream: StreamState,
  program: Program | DeferredProgram,
  shape: LaunchShape,
  args: Record<string, unknown>,
): void {
  const parts = describeLaunch(context, stream, program, shape, args);
  if (parts) context.submit(stream, Kind.Launch, definitionOf(program), parts.accesses, parts.values, parts.scalars);
}
