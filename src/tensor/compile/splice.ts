// Gives a trace's scalars their values, for a launch or for splicing its steps into another trace.

import { pushBits } from '../../base/elements.js';
import { type Access, type ScalarUse, setScalar } from '../../command/command.js';
import type { DeviceArray } from '../../runtime/api/array.js';
import type { Binding } from '../../runtime/graph/graph.js';
import type { Step } from '../../runtime/graph/recording.js';
import type { Allocation } from '../../runtime/memory/memory.js';
import type { Scalar, Trace } from './trace.js';

/** Two words for each scalar. */
export function wordsOf(scalars: readonly Scalar[], numbers: readonly unknown[]): number[] {
  const words: number[] = [];
  for (const { parameter, dtype, bounds } of scalars) {
    const value = numbers[parameter.index] as number;
    if (bounds && !(Number.isInteger(value) && value >= bounds[0] && value <= bounds[1])) {
      throw new RangeError(
        `A launch's size in this graph must be a whole number from ${bounds[0]} to ${bounds[1]}, not ${value}.`,
      );
    }
    pushBits(words, dtype, value, 'A number argument');
  }
  return words;
}

/**
 * Adds steps to an outer trace. `bindingOf` returns undefined for a temporary, which is then allocated afresh in that
 * trace.
 */
export function inlineSteps(
  trace: Trace,
  steps: readonly Step[],
  bindingOf: (memory: Allocation) => Binding | undefined,
  scalars: readonly Scalar[],
  numbers: readonly unknown[],
): void {
  const temporaries = new Map<Allocation, Allocation>();
  const move = (access: Access<Allocation>): Access<Allocation> => {
    const { memory, offset, bytes, mode } = access;
    const binding = bindingOf(memory);
    if (binding) return { memory: binding.memory, offset: binding.offset + offset, bytes, mode };
    if (!temporaries.has(memory)) temporaries.set(memory, trace.allocate(trace.context, memory.bytes));
    return { memory: temporaries.get(memory) as Allocation, offset, bytes, mode };
  };
  const known = numbers.map((value) => (value as DeviceArray).storage?.number ?? value);
  const splice = (step: Step): Step => {
    const values = [...step.values];
    const open: ScalarUse[] = [];
    for (const { scalar, at } of step.scalars) {
      const { parameter, dtype, bounds } = scalars[scalar];
      const outer = trace.scalarOf(numbers[parameter.index], dtype, bounds);
      if (outer !== undefined) open.push({ scalar: outer, at });
      else setScalar(values, at, ...(wordsOf([scalars[scalar]], known) as [number, number]));
    }
    return {
      ...step,
      values,
      scalars: open,
      accesses: step.accesses.map(move),
      bodies: step.bodies?.map((body) => body.map(splice)),
    };
  };
  for (const step of steps) trace.record(trace.context, splice(step));
}
