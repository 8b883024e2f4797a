// A raw kernel on the CPU device: runs its launches from its PTX, and holds it to the accesses that it declared.

import { locationOf } from '../../../check/kernel/finding.js';
import { type Bounds, within } from '../../../check/kernel/ranges.js';
import { PtxLaunch } from '../../../check/ptx/launch.js';
import type { Footprint, PtxFault } from '../../../check/ptx/outcome.js';
import { Launch } from '../../../command/command.js';
import type { KernelHazard } from '../../../command/hazard.js';
import { tripleAt } from '../../../command/launch.js';
import type { RaceCheck } from '../../../command/protocol.js';
import type { LoadedModule, PtxKernel, PtxModule, PtxVariable } from '../../../kernel/ptx/types.js';
import { parameterBytesOf, type RawProgram } from '../../../kernel/raw.js';
import type { Memory } from '../executor.js';
import { SLICE_MS } from '../launch/launches.js';
import { argumentOf, type Unwritten } from '../unwritten.js';
import { type Allocation, LaunchMemory, OwnedMemory } from './addresses.js';

/** Outside the checker, this many clean launches of a kernel are checked for races. */
const FIRST_LAUNCHES = 100;

export interface RawSetting {
  readonly check: RaceCheck;
  readonly unwritten: Unwritten;
  /** Under the adversarial schedule. */
  readonly seed: number | undefined;
}

export interface RawOutcome {
  readonly error: string | undefined;
  readonly hazards: readonly KernelHazard[];
  readonly outgrown: boolean;
  readonly output: string;
}

function describeFault({ kind, message, thread, block, at }: PtxFault<Allocation>): string {
  const what = kind === 'assert' ? message : `thread [${thread}] of block [${block}] ${message}.`;
  return `${what}\n  at ${locationOf(at)}:\n    ${at.text}`;
}

export class RawKernel {
  readonly kernel: PtxKernel;
  readonly #program: RawProgram;
  readonly #module: LoadedModule;
  readonly #owned = new OwnedMemory();
  #cleanLaunches = 0;

  /** Throws if the PTX does not fit the schema, or has what is not supported. */
  constructor(program: RawProgram, module: PtxModule) {
    const kernel = module.kernels.get(program.entry);
    if (kernel === undefined) throw new Error(`its source has no extern "C" __global__ function ${program.entry}`);
    const actual = kernel.parameters.map(({ bytes }) => bytes).join(', ');
    const declared = parameterBytesOf(program).join(', ');
    if (actual !== declared)
      throw new Error(`its parameters have [${actual}] bytes, but those of its schema have [${declared}]`);
    this.kernel = kernel;
    this.#program = program;
    const places = new Map(module.variables.map((it) => [it, this.#owned.add(it.name, it.bytes)]));
    this.#module = module.load((variable: PtxVariable) => (places.get(variable) as Allocation).base);
    for (const [variable, place] of places) place.view().set(this.#module.initialBytes(variable));
    this.#module.prepare(kernel);
  }

  *run(spans: readonly Memory[], values: readonly number[], setting: RawSetting): Generator<void, RawOutcome> {
    const { check, unwritten, seed } = setting;
    const { maxThreads = Number.POSITIVE_INFINITY } = this.kernel;
    const block = tripleAt(values, Launch.Block);
    if (block[0] * block[1] * block[2] > maxThreads)
      throw new Error(`its __launch_bounds__ allow ${maxThreads} threads in a block, not [${block}]`);
    const names = this.#program.params.flatMap(({ array, name }) => (array ? name : []));
    const memory = new LaunchMemory(this.#owned, spans, names);
    const launch = new PtxLaunch(this.#module, this.kernel, {
      blocks: tripleAt(values, Launch.Blocks),
      block,
      dynamicSharedBytes: values[Launch.SharedBytes],
      parameters: this.#parameters(memory.addresses, values),
      memory,
      seed,
      races: check === 'all' || (check === 'first' && this.#cleanLaunches < FIRST_LAUNCHES),
      nameOf: ({ name }) => name,
      unwritten: ({ span }) => (span ? unwritten.within(argumentOf(span)).map((bound) => bound - span.address) : []),
    });
    while (!launch.run(SLICE_MS)) yield;
    const { footprints, problems, faults, outgrown } = launch.finish();
    for (const { allocation, writes, updates } of footprints)
      for (const bounds of [writes, updates]) if (allocation.span) unwritten.removeParts(allocation.span, bounds);
    const hazards = problems
      .filter(({ kind }) => !(kind.endsWith('-race') && this.#program.allowRaces))
      .filter(({ kind }) => kind !== 'same-value-race' || check === 'all')
      .map(({ allocation, ...explained }): KernelHazard => {
        const { thread, block } = explained.access;
        return {
          kind: explained.kind,
          access: { origin: 0, thread, block },
          argument: allocation?.arrays?.[0],
          explained,
        };
      });
    if (hazards.length === 0) this.#cleanLaunches++;
    const [error] = [...faults.map(describeFault), ...footprints.flatMap((it) => this.#undeclared(it, spans) ?? [])];
    return { error, hazards, outgrown, output: launch.takeOutput() };
  }

  #parameters(addresses: readonly number[], values: readonly number[]): Uint8Array {
    const parameters = new Uint8Array(this.kernel.parameterBytes);
    const words = new Uint32Array(2);
    let [array, word]: number[] = [0, Launch.Scalars];
    for (const [i, { offset, bytes }] of this.kernel.parameters.entries()) {
      const address = this.#program.params[i].array ? addresses[array++] : undefined;
      words.set(address === undefined ? [values[word++], values[word++]] : [address, address / 2 ** 32]);
      parameters.set(new Uint8Array(words.buffer, 0, bytes), offset);
    }
    return parameters;
  }

  /** The runtime orders commands by the declared accesses, so a write to an array that is only to be read would race. */
  #undeclared(
    { allocation, writes, updates, lineOf }: Footprint<Allocation>,
    spans: readonly Memory[],
  ): string | undefined {
    const { span, arrays = [] } = allocation;
    const params = this.#program.params.filter(({ array }) => array);
    if (span === undefined || arrays.some((array) => params[array].writes)) return undefined;
    const touches = (bounds: Bounds, array: number): boolean => {
      const start = spans[array].address - span.address;
      return within(bounds, start, start + spans[array].bytes).length > 0;
    };
    const array = arrays.find((it) => touches(writes, it) || touches(updates, it));
    const at = lineOf('writes') ?? lineOf('updates');
    if (array === undefined || at === undefined) return undefined;
    return `it writes ${params[array].name}, whose access is declared as 'read'.\n  at ${locationOf(at)}:\n    ${at.text}`;
  }
}
