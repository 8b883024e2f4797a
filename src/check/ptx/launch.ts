// One launch of a PTX kernel under the race check, run in slices.

import { StringDecoder } from 'node:string_decoder';
import type { KernelProblem } from '../../command/hazard.js';
import type { Translation } from '../../kernel/ptx/machine.js';
import { translationOf } from '../../kernel/ptx/module.js';
import type { LoadedModule, PtxAllocation, PtxKernel, SourceLine } from '../../kernel/ptx/types.js';
import { Ended } from './faults.js';
import { type TouchedBytes, Use } from './footprint.js';
import { PtxMachine } from './machine.js';
import type { Footprint, PtxLaunchOptions, PtxOutcome } from './outcome.js';
import { type Element, explain, isMeant, sharedElement } from './problems.js';
import { Scheduler } from './scheduler.js';

const USES = { reads: Use.Reads, writes: Use.Writes, updates: Use.Updates };

export class PtxLaunch<A extends PtxAllocation> {
  readonly #name: string;
  readonly #translation: Translation;
  readonly #machine: PtxMachine<A>;
  readonly #scheduler: Scheduler<A>;
  #decoder: StringDecoder | undefined;
  #ended = false;

  /** Runs nothing yet. Throws `UnsupportedPtx`. */
  constructor(module: LoadedModule, kernel: PtxKernel, options: PtxLaunchOptions<A>) {
    this.#name = options.name ?? kernel.name;
    this.#translation = translationOf(module, kernel);
    this.#machine = new PtxMachine(this.#translation, options);
    this.#scheduler = new Scheduler(this.#machine, this.#translation, options);
  }

  /** Whether the last slice ended with every thread waiting for memory that only someone else can change. */
  get spinning(): boolean {
    return this.#scheduler.spinning;
  }

  /** Where a thread that has not finished is, for the report of a kernel that was stopped. */
  get position(): SourceLine | undefined {
    const thread = this.#ended ? undefined : this.#scheduler.straggler;
    if (thread === undefined) return undefined;
    this.#machine.thread = thread;
    return this.#translation.origins[this.#machine.originOf(thread.site)];
  }

  /** Runs for about `ms`, and says whether the launch has ended. */
  run(ms: number): boolean {
    const machine = this.#machine;
    try {
      machine.dropFreed();
      this.#ended ||= this.#scheduler.run(performance.now() + ms);
    } catch (error) {
      this.#ended = true;
      if (error instanceof RangeError && error.message.includes('call stack'))
        machine.faults.fatal('stack-overflow', machine.thread.site, 'nests its calls too deeply');
      else if (!(error instanceof Ended)) throw error;
    }
    return this.#ended;
  }

  /** What `printf` has printed since the last call. */
  takeOutput(): string {
    const { output } = this.#machine;
    if (output === '') return '';
    this.#machine.output = '';
    this.#decoder ??= new StringDecoder();
    return this.#decoder.write(Buffer.from(output, 'latin1'));
  }

  /** Ends the launch, finished or not, and says what it did. Call it once. */
  finish(): PtxOutcome<A> {
    const { recorder, faults, allocations } = this.#machine;
    this.#ended = true;
    recorder.free();
    return {
      footprints: allocations.map((_, i) => this.#footprint(i)),
      problems: this.#problems(),
      faults: faults.all,
      outgrown: recorder.outgrown,
    };
  }

  #footprint(index: number): Footprint<A> {
    const { start, touched } = this.#machine.regions[index];
    const bytes = touched as TouchedBytes;
    const { origins } = this.#translation;
    return {
      allocation: this.#machine.allocations[index],
      reads: bytes.bounds(Use.Reads, start),
      writes: bytes.bounds(Use.Writes, start),
      updates: bytes.bounds(Use.Updates, start),
      lineOf: (touch, offset = 0) => origins[bytes.originOf(USES[touch], start + offset) ?? -1],
    };
  }

  #problems(): PtxOutcome<A>['problems'] {
    const machine = this.#machine;
    const seen = new Set<string>();
    // With no source lines, each instruction of an unrolled loop would repeat a finding.
    const isNew = ({ kind, array, access }: KernelProblem): boolean =>
      access.file !== undefined || seen.size < seen.add(`${kind} ${array}`).size;
    return machine.recorder.hazards
      .filter((hazard) => !isMeant(this.#translation, hazard))
      .map((hazard) => {
        const { argument, index } = hazard;
        const allocation = argument === undefined ? undefined : machine.allocations[argument];
        let element: Element | undefined;
        if (allocation)
          element = [machine.nameOf(allocation), (index as number) - machine.regions[argument as number].start];
        else if (index !== undefined) element = sharedElement(this.#translation, index);
        return { ...explain(this.#name, this.#translation, hazard, element), allocation };
      })
      .filter(isNew);
  }
}
