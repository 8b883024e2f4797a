// Finds a kernel's fastest block size and constants by timing them all, and remembers the choice on disk.

import { CacheEntry } from '../../backend/kernel-cache.js';
import { describe, messageOf } from '../../base/errors.js';
import { median } from '../../base/numbers.js';
import { Mode } from '../../command/command.js';
import { UnreadConstant } from '../../kernel/error.js';
import { Kernel, type Schema } from '../../kernel/kernel.js';
import { flatArguments } from '../../kernel/schema.js';
import { refuseInRecording } from '../graph/recording.js';
import { rejectIfFaulted } from '../memory/transfer.js';
import { Lease } from '../order/lease.js';
import { DeviceArray, unscoped } from './array.js';
import type { Device } from './device.js';
import { type LaunchShape, launch as launchProgram } from './launch.js';
import type { LaunchArgs, Stream } from './stream.js';

type Setting = number | boolean | string;
export type Choice<C> = { [Name in keyof C]: C[Name] extends readonly (infer Value)[] ? Value : never };

export interface AutotuneOptions<S extends Schema, C> {
  /** Typical arguments. Those that the kernel writes are copied, so none is changed. */
  args: LaunchArgs<S>;
  /** The values to try. A name that is one of the kernel's constants replaces it; any other is only for `launch`. */
  candidates: C;
  /** Returns the launch shape for one combination, or undefined to skip it. */
  launch(choice: Choice<C>): LaunchShape | undefined;
}

export interface Tuned<S extends Schema, C> {
  readonly choice: Choice<C>;
  /** With the chosen constants. */
  readonly kernel: Kernel<S>;
  readonly shape: LaunchShape;
  /** The median time of one launch. */
  readonly ms: number;
  /** Whether the choice came from the cache, so that nothing ran. */
  readonly cached: boolean;
}

const MOST_COMBINATIONS = 1024;
/** Each sample runs for at least this long, so that the timing error of events does not decide the result. */
const SAMPLE_MS = 0.3;
const FIRST_SAMPLES = 3;
const FINAL_SAMPLES = 12;
const FINALISTS = 4;

function combinationsOf(candidates: Readonly<Record<string, readonly Setting[]>>): Record<string, Setting>[] {
  let all: Record<string, Setting>[] = [{}];
  for (const [name, values] of Object.entries(candidates ?? {})) {
    if (!Array.isArray(values) || values.length === 0) {
      throw new TypeError(`autotune's candidates.${name} must be an array of values to try, not ${describe(values)}.`);
    }
    if (all.length * values.length > MOST_COMBINATIONS)
      throw new RangeError(`autotune tries at most ${MOST_COMBINATIONS} combinations.`);
    all = all.flatMap((choice) => values.map((value) => ({ ...choice, [name]: value })));
  }
  return all;
}

interface Trial<S extends Schema> {
  readonly index: number;
  readonly kernel: Kernel<S>;
  readonly shape: LaunchShape;
  readonly samples: number[];
  repeats: number;
}

/** Runs trials on copies of what the kernel writes. */
class Bench<S extends Schema> {
  readonly stream: Stream;
  readonly #args: Record<string, unknown>;
  readonly #pairs: [copy: DeviceArray, original: DeviceArray][] = [];

  constructor(stream: Stream, args: Record<string, unknown>, written: readonly string[]) {
    this.stream = stream;
    const copies = new Map<unknown, DeviceArray>();
    for (const array of new Set(written.map((name) => args[name]))) {
      if (!(array instanceof DeviceArray)) continue;
      copies.set(
        array,
        unscoped(() => stream.empty(array.dtype, array.extent)),
      );
    }
    for (const [array, copy] of copies) this.#pairs.push([copy, array as DeviceArray]);
    this.#args = Object.fromEntries(Object.entries(args).map(([name, value]) => [name, copies.get(value) ?? value]));
  }

  async sample(trial: Trial<S>): Promise<number> {
    const { stream } = this;
    const { params } = trial.kernel.program;
    for (const [copy, original] of this.#pairs) {
      // An array that the kernel only writes may be uninitialised, so it is zeroed rather than copied.
      if (params.some(({ name, reads }) => reads && this.#args[name] === copy)) stream.copy(copy, original);
      else stream.fill(copy, 0);
    }
    const start = stream.record({ timing: true });
    for (let i = 0; i < trial.repeats; i++)
      launchProgram(stream.context, stream.state, trial.kernel.program, trial.shape, this.#args);
    const end = stream.record({ timing: true });
    const [ms] = await Promise.all([
      end.elapsedMs(start),
      ...this.#pairs.map(([copy]) => rejectIfFaulted(stream, copy)),
    ]);
    return ms / trial.repeats;
  }
}

async function findFastest<S extends Schema>(
  bench: Bench<S>,
  trials: readonly Trial<S>[],
  failures: string[],
): Promise<Trial<S>> {
  await Promise.allSettled(trials.map(({ kernel }) => bench.stream.device.prepare(kernel)));
  let running = [...trials];
  for (let round = -2; round < FINAL_SAMPLES && running.length > 0; round++) {
    if (round === FIRST_SAMPLES)
      running = running.sort((a, b) => median(a.samples) - median(b.samples)).slice(0, FINALISTS);
    // Candidates take turns, so that a drifting clock affects all alike. The first two rounds warm up and size the samples.
    for (const trial of [...running]) {
      try {
        const ms = await bench.sample(trial);
        if (round === -1) trial.repeats = Math.min(64, Math.ceil(SAMPLE_MS / Math.max(ms, 1e-3)));
        if (round >= 0) trial.samples.push(ms);
      } catch (error) {
        bench.stream.context.checkOpen();
        if (trial.repeats > 1) {
          // The kernel may have failed only because it cannot run twice on the same data, so retry without repeats.
          trial.repeats = 1;
          continue;
        }
        failures.push(messageOf(error));
        running = running.filter((other) => other !== trial);
      }
    }
  }
  if (running.length === 0)
    throw new Error(
      `autotune found no combination that runs. The first failure: ${failures[0] ?? 'launch passed over all'}`,
    );
  return running.reduce((best, trial) => (median(trial.samples) < median(best.samples) ? trial : best));
}

/**
 * Runs `work` under a lease on the kernel's inputs. Later commands that write those arrays wait for it, and the caller
 * may free them meanwhile.
 */
function withInputsAsTheyAre<T>(
  { context }: Device,
  { program }: Kernel,
  args: Record<string, unknown>,
  work: (args: Record<string, unknown>) => Promise<T>,
): Promise<T> {
  const read = new Set(program.params.filter(({ reads }) => reads).map(({ name }) => args[name]));
  const inputs = [...read].filter((value): value is DeviceArray => value instanceof DeviceArray && value.contiguous);
  context.checkOpen();
  const lease = new Lease(
    context,
    inputs.map((array) => array.use(context, Mode.Read, "An array of autotune's")),
  );
  const aliases = new Map<unknown, DeviceArray>(inputs.map((array) => [array, lease.alias(array)]));
  const given = Object.fromEntries(Object.entries(args).map(([name, value]) => [name, aliases.get(value) ?? value]));
  return lease.run('autotune', () => work(given));
}

/** Combinations that do not compile, or that fault, are skipped. */
export async function autotune<S extends Schema, const C extends Readonly<Record<string, readonly Setting[]>>>(
  kernel: Kernel<S>,
  { args, candidates, launch }: AutotuneOptions<S, C>,
): Promise<Tuned<S, C>> {
  refuseInRecording('autotune');
  const flat = kernel instanceof Kernel ? flatArguments(kernel.program, args) : {};
  const arrays = Object.values(flat ?? {}).filter((value) => value instanceof DeviceArray) as DeviceArray[];
  if (!(kernel instanceof Kernel) || arrays.length === 0 || typeof launch !== 'function') {
    throw new TypeError(
      'autotune takes a kernel, and then { args, candidates, launch } with at least one array in args.',
    );
  }
  const { device } = arrays[0];
  const choices = combinationsOf(candidates) as Choice<C>[];
  const shapes = choices.map((choice) => launch(choice));
  const specialise = (choice: Choice<C>): Kernel<S> => {
    const constants = Object.entries(choice).filter(([name]) => Object.hasOwn(kernel.constants, name));
    return constants.length > 0 ? kernel.with(Object.fromEntries(constants) as never) : kernel;
  };
  const sizes = arrays.map(({ extent }) => extent);
  const { model, arch } = device.info;
  const entry = new CacheEntry([
    'autotune',
    kernel.source(),
    JSON.stringify([model, arch, kernel.program.maxRegisters, choices, shapes, sizes]),
  ]);
  const result = (index: number, ms: number, made: Kernel<S> | undefined): Tuned<S, C> => ({
    choice: choices[index],
    kernel: made ?? specialise(choices[index]),
    shape: shapes[index] as LaunchShape,
    ms,
    cached: made === undefined,
  });
  const stored = entry.read();
  if (stored) return result(...(JSON.parse(Buffer.from(stored).toString()) as [number, number]), undefined);

  const search = async (given: Record<string, unknown>): Promise<Tuned<S, C>> => {
    const failures: string[] = [];
    const trials: Trial<S>[] = [];
    for (const [index, shape] of shapes.entries()) {
      try {
        if (shape) trials.push({ index, kernel: specialise(choices[index]), shape, samples: [], repeats: 1 });
      } catch (error) {
        // This error is not specific to one candidate: the kernel never reads the constant, so all candidates would be
        // the same.
        if (error instanceof UnreadConstant) throw error;
        failures.push(messageOf(error));
      }
      await new Promise(setImmediate);
    }
    const stream = device.stream();
    try {
      const written = trials.flatMap((trial) =>
        trial.kernel.program.params.filter(({ writes }) => writes).map(({ name }) => name),
      );
      const best = await findFastest(new Bench<S>(stream, given, written), trials, failures);
      await entry.write(Buffer.from(JSON.stringify([best.index, median(best.samples)])));
      return result(best.index, median(best.samples), best.kernel);
    } finally {
      stream.free();
    }
  };
  return withInputsAsTheyAre(device, kernel as Kernel, flat, search);
}
