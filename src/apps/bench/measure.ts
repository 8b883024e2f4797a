// Times a workload to completion, and checks what it computed.

import type { Device, Tensor } from '../../index.js';

export interface Workload {
  /** Enqueues one repetition. It returns a promise only if waiting is part of the work. */
  step(): unknown;
  /** Repetitions in each timed round. */
  readonly count: number;
  /** Of one repetition. Doubles hold these exactly up to 2⁵³. */
  readonly bytes?: number;
  readonly operations?: number;
  /** Throws if the results are wrong. */
  check(): Promise<void>;
}

export interface Measurement {
  readonly name: string;
  readonly about: string;
  /** Of one repetition, over the rounds. */
  readonly microseconds: { readonly median: number; readonly min: number; readonly max: number };
  readonly bytes?: number;
  readonly operations?: number;
  readonly terabytesPerSecond?: number;
  readonly teraflops?: number;
}

const ROUNDS = 9;
const WARM_UP_ROUNDS = 3;

export class WrongResult extends Error {
  override name = 'WrongResult';
}

export const numbers = (tensor: Tensor): Promise<Float32Array> => tensor.read() as Promise<Float32Array>;

export function expectClose(what: string, actual: number, expected: number, tolerance: number): void {
  if (Math.abs(actual - expected) <= tolerance) return;
  throw new WrongResult(`${what} is ${actual}, but the host computes ${expected} (tolerance ${tolerance}).`);
}

export async function measure(device: Device, name: string, about: string, work: Workload): Promise<Measurement> {
  const times: number[] = [];
  for (let round = 0; round < WARM_UP_ROUNDS + ROUNDS; round++) {
    await device.main.finished();
    const startedAt = performance.now();
    for (let i = 0; i < work.count; i++) {
      const pending = work.step();
      if (pending instanceof Promise) await pending;
    }
    await device.main.finished();
    if (round >= WARM_UP_ROUNDS) times.push(((performance.now() - startedAt) * 1000) / work.count);
  }
  await work.check();
  times.sort((a, b) => a - b);
  const median = times[ROUNDS >> 1];
  const { bytes, operations } = work;
  return {
    name,
    about,
    microseconds: { median, min: times[0], max: times[ROUNDS - 1] },
    ...(bytes && { bytes, terabytesPerSecond: bytes / median / 1e6 }),
    ...(operations && { operations, teraflops: operations / median / 1e6 }),
  };
}
