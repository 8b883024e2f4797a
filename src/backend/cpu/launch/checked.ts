// Chooses the launches that are checked for races, and runs those, and those that the adversary shuffles, a block at a time.

import { getOrInsert } from '../../../base/containers/memoise.js';
import { mix } from '../../../base/numbers.js';
import { Detector } from '../../../check/kernel/detector.js';
import { Launch } from '../../../command/command.js';
import type { CommandHazard } from '../../../command/hazard.js';
import { blockCount } from '../../../command/launch.js';
import type { RaceCheck } from '../../../command/protocol.js';
import type { CpuLaunch, Shuffle } from '../../../kernel/abi.js';
import type { Program } from '../../../kernel/ir.js';
import type { Memory } from '../executor.js';
import { cpuWarpSize } from '../info.js';
import { argumentOf, type Unwritten } from '../unwritten.js';
import { bindOutcome, fitted, type Launches, newOutcome, type Outcome, SLICE_MS } from './launches.js';
import { scriptOf } from './script.js';

/**
 * Outside the checker, a kernel's first `FIRST_LAUNCHES` launches are checked, until they have taken `FIRST_STEPS`
 * steps in all.
 */
const FIRST_LAUNCHES = 100;
const FIRST_STEPS = 2 ** 21;
/** A race may need a larger launch than the first ones, so each new size is checked too, up to this many. */
const MOST_SIZES = 100;
/** Saving and restoring this much memory takes about as long as a checked step. */
const BYTES_PER_STEP = 128;

export interface CheckedOutcome extends Outcome {
  hazards?: readonly CommandHazard[];
}

interface Budget {
  launches: number;
  steps: number;
  /** Hashes of the grids and blocks that it has been launched with. */
  readonly sizes: Set<number>;
}

const newBudget = (launches: number, steps: number): Budget => ({ launches, steps, sizes: new Set() });

function bytesOf({ buffer, address, bytes }: Memory): Uint8Array {
  return new Uint8Array(buffer, address, bytes);
}

export class CheckedLaunches {
  readonly #launches: Launches;
  readonly #unwritten: Unwritten;
  readonly #check: RaceCheck;
  readonly #shuffle: Shuffle | undefined;
  readonly #budgets = new WeakMap<Program, Budget>();

  constructor(launches: Launches, unwritten: Unwritten, check: RaceCheck, shuffle: Shuffle | undefined) {
    this.#launches = launches;
    this.#unwritten = unwritten;
    this.#check = check;
    this.#shuffle = shuffle;
  }

  /** As `Launches.run`. */
  *run(program: Program, spans: readonly Memory[], given: readonly number[]): Generator<void, CheckedOutcome> {
    const budget = this.#budgetFor(program, spans, given);
    const shuffle = program.generated ? undefined : this.#shuffle;
    if (budget || shuffle) return yield* this.#runByBlocks(program, spans, fitted(program, given), budget, shuffle);
    this.#markWritten(program, spans);
    return yield* this.#launches.run(program, spans, given);
  }

  /** Undefined if this launch is not to be checked. */
  #budgetFor(program: Program, spans: readonly Memory[], values: readonly number[]): Budget | undefined {
    if (this.#check === 'none') return undefined;
    if (this.#check === 'all') return newBudget(1, Number.POSITIVE_INFINITY);
    // Freshet's own kernels are checked for races in its CI, so a plain run asks only whether they read unwritten memory.
    if (program.own && !this.#mayReadUnwritten(program, spans)) return undefined;
    const budget = getOrInsert(this.#budgets, program, () => newBudget(FIRST_LAUNCHES, FIRST_STEPS));
    if (budget.steps <= 0) return undefined;
    if (budget.sizes.size < MOST_SIZES) {
      const size = values.slice(0, Launch.SharedBytes).reduce((hash, count) => mix(hash ^ count), 0);
      if (!budget.sizes.has(size)) budget.launches = Math.max(budget.launches, 1);
      budget.sizes.add(size);
    }
    return budget.launches > 0 ? budget : undefined;
  }

  #mayReadUnwritten({ params }: Program, spans: readonly Memory[]): boolean {
    let at = 0;
    return params.some(
      ({ array, reads }) => array && ++at && reads && this.#unwritten.firstIn(spans[at - 1]) !== undefined,
    );
  }

  #markWritten({ params }: Program, spans: readonly Memory[]): void {
    let at = 0;
    for (const { array, writes } of params) {
      if (writes) this.#unwritten.remove(spans[at]);
      if (array) at++;
    }
  }

  *#runByBlocks(
    program: Program,
    spans: readonly Memory[],
    values: readonly number[],
    budget: Budget | undefined,
    shuffle: Shuffle | undefined,
  ): Generator<void, CheckedOutcome> {
    let outcome: CheckedOutcome = newOutcome();
    const plain: CpuLaunch = { ...bindOutcome(program, spans, values, outcome), shuffle };
    const detector =
      budget &&
      new Detector(program, plain, spans.map(argumentOf), {
        warpSize: cpuWarpSize(),
        steps: budget.steps,
        thorough: this.#check === 'all',
        unwritten: (argument) => this.#unwritten.within(argument),
      });
    const monitored = { ...plain, monitor: detector?.monitor };
    // SIMD rounds some functions differently, and a result must not depend on whether its launch was checked. So a
    // vectorised launch is checked in a dry run, which is undone before the real one.
    const dryRun = shuffle === undefined && this.#launches.isVectorised(program, spans, values);
    const arrays = program.params.filter(({ array }) => array);
    const saved = spans.flatMap((span, i) => (dryRun && arrays[i].writes ? { span, copy: bytesOf(span).slice() } : []));

    const [script, end] = [scriptOf(program), blockCount(values)];
    const blockAt = shuffle?.(end);
    if (program.cooperative) script(monitored, 0, end);
    let turn = program.cooperative ? end : 0;
    for (let pausedAt = performance.now(); turn < end && (detector?.active || blockAt); turn++) {
      const block = blockAt?.(turn) ?? turn;
      script(detector?.active ? monitored : plain, block, block + 1);
      if (performance.now() - pausedAt < SLICE_MS) continue;
      yield;
      pausedAt = performance.now();
    }
    for (const { span, copy } of saved) bytesOf(span).set(copy);
    if (dryRun) outcome = yield* this.#launches.run(program, spans, values);
    else if (turn < end) yield* this.#launches.run(program, spans, values, turn, outcome);

    // After a failed bounds check, skipped stores and loads that gave 0 would show up as spurious hazards.
    if (detector?.active && !outcome.fault)
      for (const { range, bounds } of detector.stillUnwritten()) this.#unwritten.replace(range, bounds);
    else this.#markWritten(program, spans);
    if (detector === undefined || budget === undefined) return outcome;
    detector.free();
    const hazards: CommandHazard[] = outcome.fault ? [] : detector.hazards;
    // Only clean launches use up the budget, so a kernel with a hazard goes on being checked.
    if (hazards.length === 0) {
      budget.launches--;
      budget.steps = saved.reduce((steps, { span }) => steps - span.bytes / BYTES_PER_STEP, detector.steps);
    }
    if (detector.outgrown && this.#check === 'all') hazards.push({ kind: 'too-large' });
    return { ...outcome, hazards };
  }
}
