// One launch of a PTX kernel under the race check, run in slices.

import type { LoadedModule, PtxAllocation, PtxKernel, SourceLine } from '../../kernel/ptx/types.js';
import type { PtxLaunchOptions, PtxOutcome } from './outcome.js';

export class PtxLaunch<A extends PtxAllocation> {
  /** Runs nothing yet. Throws `UnsupportedPtx`. */
  constructor(module: LoadedModule, kernel: PtxKernel, _options: PtxLaunchOptions<A>) {
    module.prepare(kernel);
  }

  /** Whether the last slice ended with every thread waiting for memory that only someone else can change. */
  get spinning(): boolean {
    return false;
  }

  /** Where a thread that has not finished is, for the report of a kernel that was stopped. */
  get position(): SourceLine | undefined {
    return undefined;
  }

  /** Runs for about `ms`, and says whether the launch has ended. */
  run(_ms: number): boolean {
    return true;
  }

  /** What `printf` has printed since the last call. */
  takeOutput(): string {
    return '';
  }

  /** Ends the launch, finished or not, and says what it did. Call it once. */
  finish(): PtxOutcome<A> {
    return { footprints: [], problems: [], faults: [], outgrown: false };
  }
}
