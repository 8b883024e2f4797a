// Runs the CPU device's launches: as WebAssembly SIMD or as JavaScript, on one thread or on the pool's.

import { memoiseWeakly } from '../../../base/containers/memoise.js';
import { DTYPES } from '../../../base/dtype.js';
import { Launch, Trait } from '../../../command/command.js';
import { blockCount, fitResident } from '../../../command/launch.js';
import type { FailedCheck } from '../../../command/protocol.js';
import { type CpuLaunch, PRINT_LOG } from '../../../kernel/abi.js';
import type { Program } from '../../../kernel/ir.js';
import { WIDE_FROM } from '../../../kernel/limits.js';
import type { Memory } from '../executor.js';
import { RESIDENT_BLOCKS } from '../info.js';
import type { Program as Loaded, Pool } from '../pool/pool.js';
import { printVectors } from '../simd/print.js';
import { LANES } from '../simd/writer.js';
import { faultOf, packLaunch, type Share } from './chunks.js';
import { bindLaunch, scriptOf } from './script.js';
import { type Survey, survey } from './survey.js';

export interface Outcome {
  /** The first fault, in the order of blocks and then of threads. */
  fault?: FailedCheck;
  readonly lines: { readonly print: number; readonly values: readonly (number | bigint)[] }[];
  dropped: boolean;
}

interface Kernel extends Survey {
  /** A copy, so that the pool does not keep alive the original, whose collection unloads it. */
  readonly program: Program;
  /** The kernel's SIMD module, or null if it cannot be vectorised. */
  vectors?: Loaded | null;
  script?: Loaded;
  /** Whether, in its last run as JavaScript, even a few blocks took long enough to be worth sharing among threads. */
  slow?: boolean;
}

export const SLICE_MS = 0.5;
/** Fewer operations than this in a launch would not repay printing and compiling a module. */
const LEAST_FOR_VECTORS = 1 << 16;
const VECTOR_OPERATIONS_PER_US = 5000;
/** Less than this is over before a worker could help. */
const LEAST_SHARED_US = 100;
const CHUNK_US = 25;
const MOST_CHUNKS = 2 ** 30;

export function newOutcome(): Outcome {
  return { fault: undefined, lines: [], dropped: false };
}

/** A launch's values with its number of blocks settled. */
export function fitted({ cooperative }: Program, values: readonly number[]): readonly number[] {
  return cooperative || values[Launch.Variant] & Trait.AnyBlocks ? fitResident(values, RESIDENT_BLOCKS) : values;
}

/** A launch that leaves its first fault and its prints in `outcome`. */
export function bindOutcome(
  program: Program,
  spans: readonly Memory[],
  values: readonly number[],
  outcome: Outcome,
): CpuLaunch {
  return bindLaunch(
    program,
    spans,
    values,
    (site, index, bound, thread, block, row) => {
      outcome.fault ??= { site, index, bound, row, thread, block };
    },
    (print, values) => {
      if (outcome.lines.length < PRINT_LOG.records) outcome.lines.push({ print, values });
      else outcome.dropped = true;
    },
  );
}

function isSharable({ independent }: Survey, spans: readonly Memory[], values: readonly number[]): boolean {
  return independent && blockCount(values) < MOST_CHUNKS && spans.every(({ inHeap }) => inHeap);
}

export class Launches {
  readonly #pool: Pool;
  readonly #leastForVectors: number;
  readonly #kernelOf = memoiseWeakly((program: Program): Kernel => ({ ...survey(program), program: { ...program } }));
  readonly #unused = new FinalizationRegistry<Loaded>((loaded) => this.#pool.unload(loaded));

  constructor(pool: Pool, leastForVectors = LEAST_FOR_VECTORS) {
    this.#pool = pool;
    this.#leastForVectors = leastForVectors;
  }

  isVectorised(program: Program, spans: readonly Memory[], values: readonly number[]): boolean {
    const kernel = this.#kernelOf(program);
    return isSharable(kernel, spans, values) && this.#vectorsFor(program, kernel, spans, values) !== null;
  }

  /**
   * Runs a launch, pausing between slices. `spans` and `given` are the command's arrays and values. If the launch is
   * not vectorised, the blocks before `start` may have run already, with the result in `outcome`.
   */
  *run(
    program: Program,
    spans: readonly Memory[],
    given: readonly number[],
    start = 0,
    outcome = newOutcome(),
  ): Generator<void, Outcome> {
    const values = fitted(program, given);
    const end = blockCount(values);
    const kernel = this.#kernelOf(program);
    const sharable = isSharable(kernel, spans, values);

    const vectors = sharable && this.#vectorsFor(program, kernel, spans, values);
    if (vectors) {
      const blockUs = (kernel.weight * values[Launch.Block]) / VECTOR_OPERATIONS_PER_US;
      const each = kernel.open ? 1 : Math.ceil(CHUNK_US / blockUs);
      outcome.fault = yield* this.#share(vectors, { first: 0, end, each }, blockUs, spans, values);
      return outcome;
    }

    const script = scriptOf(kernel.program);
    const launch = bindOutcome(program, spans, values, outcome);
    // The first blocks run here, and their time says whether the rest are worth sharing.
    for (let first = start, count = program.cooperative ? end : kernel.slow ? 1 : 4; ; ) {
      const startedAt = performance.now();
      const last = Math.min(end, first + count);
      script(launch, first, last);
      if (end === 1) break;
      const ms = performance.now() - startedAt;
      const blockUs = (1000 * ms) / (last - first);
      kernel.slow = sharable && blockUs > LEAST_SHARED_US / 2;
      if (last === end) break;
      first = last;
      if (ms < SLICE_MS) count *= 4;
      else yield;
      if (sharable && this.#pool.threads > 1 && end - first > 1 && blockUs * (end - first) > LEAST_SHARED_US) {
        kernel.script ??= this.#load(kernel, kernel.program, 'script');
        const each = Math.min(count, Math.ceil(CHUNK_US / blockUs));
        const later = yield* this.#share(kernel.script, { first, end, each }, blockUs, spans, values);
        outcome.fault ??= later;
        break;
      }
    }
    return outcome;
  }

  /**
   * Chooses between SIMD and JavaScript. The last bits of a math function can depend on the choice, so it never depends
   * on timing or on earlier launches.
   */
  #vectorsFor(program: Program, kernel: Kernel, spans: readonly Memory[], values: readonly number[]): Loaded | null {
    const threads = values[Launch.Threads];
    if (kernel.vectors === null || threads * kernel.weight < this.#leastForVectors) return null;
    const flat = [1, 2].every((axis) => values[Launch.Blocks + axis] * values[Launch.Block + axis] === 1);
    if (!flat || threads >= WIDE_FROM || values[Launch.Block] < LANES) return null;
    const arrays = program.params.filter(({ array }) => array);
    const lengths = arrays.map(({ dtype }, i) => spans[i].bytes / DTYPES[dtype].bytes);
    if (lengths.some((length) => length >= WIDE_FROM)) return null;
    // A launch is padded to whole blocks, and threads with nothing to write are most likely idle.
    const busy = Math.min(
      threads,
      lengths.reduce((total, length, i) => total + (arrays[i].writes ? length : 0), 0),
    );
    if (busy < LANES || busy * kernel.weight < this.#leastForVectors) return null;
    if (kernel.vectors === undefined) {
      const bytes = printVectors(program);
      kernel.vectors = bytes ? this.#load(kernel, bytes, 'vectors') : null;
    }
    return kernel.vectors;
  }

  #load(kernel: Kernel, code: Uint8Array | Program, routine: string): Loaded {
    const loaded = this.#pool.load(code, routine);
    this.#unused.register(kernel, loaded);
    return loaded;
  }

  *#share(
    program: Loaded,
    share: Share,
    blockUs: number,
    spans: readonly Memory[],
    values: readonly number[],
  ): Generator<void, FailedCheck | undefined> {
    const blocks = share.end - share.first;
    const args = packLaunch(share, spans, values);
    const chunks = Math.ceil(blocks / share.each);
    const finding = yield* this.#pool.run({ program, args, chunks, costUs: blocks * blockUs });
    return finding && faultOf(finding);
  }
}
