// The errors that a process has been given, and which of them it never looked at.

import { type CudaError, describeCode } from '../errors.js';
import type { Origin, Stack } from '../host/stacks.js';
import type { Problem } from './findings.js';

interface Failure {
  readonly error: CudaError;
  readonly origin: Origin;
  readonly kernelAt?: string;
  /** The calls that returned it to the program. */
  readonly returnedAt: Set<Stack>;
  seen: boolean;
}

/** What CUDA keeps for each host thread. */
export interface LastError {
  code: number;
  /** Those since the thread last asked, by their stacks. */
  readonly unseen: Map<Stack, Failure>;
}

export class Failures {
  /** A kernel has failed, and so will every later call. */
  #sticky: Failure | undefined;
  readonly #all = new Set<Failure>();

  get sticky(): CudaError | undefined {
    return this.#sticky?.error;
  }

  kernelFailed(error: CudaError, origin: Origin, kernelAt: string | undefined): void {
    if (this.#sticky) return;
    this.#sticky = { error, origin, kernelAt, returnedAt: new Set(), seen: false };
    this.#all.add(this.#sticky);
  }

  reset(): void {
    this.#sticky = undefined;
  }

  /** `returned` is false for `<<<…>>>`, which drops the code. */
  callFailed(last: LastError, error: CudaError, origin: Origin, returned: boolean): void {
    last.code = error.code;
    const known = error === this.#sticky?.error ? this.#sticky : last.unseen.get(origin.stack);
    const failure = known ?? { error, origin, returnedAt: new Set<Stack>(), seen: false };
    if (returned) failure.returnedAt.add(origin.stack);
    last.unseen.set(origin.stack, failure);
    this.#all.add(failure);
  }

  /** As `cudaPeekAtLastError`. */
  look(last: LastError): number {
    for (const failure of last.unseen.values()) this.#all.delete(failure);
    last.unseen.clear();
    if (this.#sticky) this.#all.delete(this.#sticky);
    if (this.#sticky) this.#sticky.seen = true;
    return this.#sticky?.error.code ?? last.code;
  }

  *unchecked(): Generator<Problem> {
    for (const { error, origin, kernelAt, returnedAt, seen } of this.#all) {
      if (seen || error.reported) continue;
      yield {
        kind: 'unchecked-error',
        message: `the program never looked at a ${describeCode(error.code)[0]}: ${error.message}`,
        fix: 'Check what each call returns, and after a launch check cudaGetLastError() and the next synchronisation.',
        origin,
        kernelAt,
        unlessUsedAt: [...returnedAt],
      };
    }
  }
}
