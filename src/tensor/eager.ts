// Runs a primitive at once. Its steps are planned for the operands' layouts once, and then only bound to memory.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { Lru } from '../base/containers/lru.js';
import { DTYPES, type DType } from '../base/dtype.js';
import { pushBits } from '../base/elements.js';
import { atOnce, inSlices, type Sliced } from '../base/slices.js';
import { Kind, Launch, Trait } from '../command/command.js';
import { Storage } from '../runtime/api/array.js';
import type { Stream } from '../runtime/api/stream.js';
import type { Step } from '../runtime/graph/recording.js';
import type { Allocation } from '../runtime/memory/memory.js';
import { Use } from '../runtime/order/stream-state.js';
import { warmUps } from '../runtime/warm-up.js';
import { lower, virtualMemory } from './fusion/lower.js';
import { type Tuning, tuningOf } from './fusion/tuning.js';
import { type Layout, layoutOf, layoutOfNumber } from './layout.js';
import type { Operand, Primitive } from './primitive.js';
import { ELEMENTWISE } from './primitives/elementwise.js';
import { sum } from './primitives/reductions.js';
import { softmax } from './primitives/softmax.js';
import type { Shape } from './strides.js';
import type { Tensor } from './tensor.js';
import { checkLabel, fresh, nodeOf, type Value } from './value.js';

export interface Plan {
  readonly tuning: Tuning;
  readonly operands: readonly Layout[];
  readonly result: Layout;
  /** Their accesses name the operands, then the result, then the temporaries. */
  readonly steps: readonly Omit<Step<number>, 'bodies'>[];
  readonly temporaryBytes: readonly number[];
  /** Whether it has checks, whose label is part of the plan. */
  readonly checked: boolean;
  /** The operand and the type behind each scalar of the steps. */
  readonly scalars: readonly { readonly operand: number; readonly dtype: DType }[];
}

const plans = new Lru<string, Plan>(4096);

function layoutFor(operand: Operand): Layout {
  return typeof operand === 'object' ? operand.layout : layoutOfNumber(operand);
}

/** With `into`, the result goes where that layout says, instead of to new memory. */
function* build(primitive: Primitive, operands: readonly Operand[], tuning: Tuning, into?: Layout): Sliced<Plan> {
  const layouts = operands.map(layoutFor);
  const memories = layouts.map(({ extent, dtype }) => virtualMemory(extent * DTYPES[dtype].bytes));
  const values = layouts.map(({ dtype, extent, shape, strides, weak }, index): Value => {
    const { node } =
      typeof operands[index] === 'object'
        ? fresh({ kind: 'input', memory: memories[index] }, dtype, [extent])
        : fresh({ kind: 'scalar', parameter: { index, sensitive: false } }, dtype, []);
    return { node, shape, strides, offset: 0, weak };
  });
  const value = primitive.build(values, { tuning, fusing: false });
  const result = into ?? layoutOf(value.node.dtype, value.shape, undefined, value.weak);
  const memory = virtualMemory(result.extent * DTYPES[result.dtype].bytes);
  if (!Number.isSafeInteger(memory.bytes))
    throw new RangeError(`${primitive.name}: the result would be over 2⁵³ bytes.`);
  memories.push(memory);
  const scalars: Plan['scalars'][number][] = [];
  const lowered = yield* lower({
    results: into ? [] : [{ node: nodeOf(value), memory }],
    writes: into ? [{ value, memory, at: { strides: into.strides, offset: 0 } }] : [],
    tuning,
    scalars: ({ index }, dtype) => scalars.push({ operand: index, dtype }) - 1,
    name: primitive.name,
  });
  const steps = lowered.map((step) => ({
    ...step,
    accesses: step.accesses.map((access) => {
      if (!memories.includes(access.memory)) memories.push(access.memory);
      return { ...access, memory: memories.indexOf(access.memory) };
    }),
  }));
  const temporaryBytes = memories.slice(operands.length + 1).map(({ bytes }) => bytes);
  const checked = steps.some(({ flows }) => flows?.some((flow) => flow.checked));
  return { tuning, operands: layouts, result, steps, temporaryBytes, checked, scalars };
}

function warmUpWith(primitive: Primitive, ...shapes: Shape[]): () => Promise<Plan> {
  const operands = shapes.map((shape) => ({ layout: layoutOf('f32', shape) }) as Tensor);
  return () =>
    inSlices(
      build(primitive, operands, { parallel: true, warpSize: 32, processors: 1, largeFrom: 4096, tensorCores: [] }),
    );
}

warmUps.always.push(warmUpWith(ELEMENTWISE.add, [8], []));
warmUps.forGpu.push(
  async () => {
    const { steps } = await warmUpWith(sum([1], false), [8, 64])();
    await nextTurn();
    return steps.map(({ subject }) => subject?.type === 'kernel' && subject.program);
  },
  warmUpWith(softmax(1), [8, 4096]),
);

/**
 * Whether a plan fits these operands. A number and its placeholder tensor share a layout, so placeholders never match.
 */
function suits(plan: Plan, operands: readonly Operand[], tuning: Tuning): boolean {
  for (let i = 0; i < operands.length; i++) {
    const operand = operands[i];
    if (layoutFor(operand) !== plan.operands[i] || (typeof operand === 'object' && operand.layout.weak)) return false;
  }
  return plan.tuning === tuning && plan.operands.length === operands.length;
}

export function planFor(primitive: Primitive, operands: readonly Operand[], stream: Stream, into?: Layout): Plan {
  const tuning = tuningOf(stream.context);
  const { recent } = primitive;
  const label = checkLabel.current;
  if (recent && !into && !(label && recent.checked) && suits(recent, operands, tuning)) return recent;
  let key = `${primitive.name} ${primitive.detail} ${tuning.parallel} ${tuning.warpSize} ${tuning.processors} ${tuning.epilogues} ${into?.id}`;
  let plain = true;
  for (const operand of operands) {
    key += typeof operand === 'object' ? ` t${operand.layout.id}` : ` n${layoutOfNumber(operand).id}`;
    plain &&= typeof operand !== 'object' || !operand.layout.weak;
  }
  let plan = plans.get(key);
  if (label && (plan === undefined || plan.checked)) {
    const own = `${key} ${label()}`;
    plan = plans.get(own) ?? atOnce(build(primitive, operands, tuning, into));
    if (plan.checked) key = own;
    plans.set(key, plan);
  }
  plan ??= plans.set(key, atOnce(build(primitive, operands, tuning, into)));
  if (plan.tuning !== tuning) plan = plans.set(key, { ...plan, tuning });
  if (plain && !into && !(label && plan.checked)) primitive.recent = plan;
  return plan;
}

/** Enqueues the plan's steps. The result goes to `into`, or else to new storage, which is returned. */
export function run(plan: Plan, operands: readonly Operand[], stream: Stream, into?: Tensor): Storage {
  const { context, state } = stream;
  const { steps, scalars, temporaryBytes, result } = plan;
  // Numbers are converted first, so that one that does not fit leaves nothing half done.
  const words: number[] = [];
  for (let i = 0; i < scalars.length; i++)
    pushBits(words, scalars[i].dtype, operands[scalars[i].operand], 'A number in this op');
  const storage = into?.storage ?? Storage.allocate(stream, result.size * DTYPES[result.dtype].bytes);
  const temporaries: Allocation[] = [];
  for (let i = 0; i < temporaryBytes.length; i++) temporaries.push(context.allocate(state, temporaryBytes[i]));
  for (let i = 0; i < steps.length; i++) {
    const step = steps[i];
    // V8 reserves 17 slots for an array that grows, and this one lives as long as its command, so it is made at its
    // exact size.
    const uses = new Array<Use>(step.accesses.length);
    let offsets = 0;
    for (let j = 0; j < step.accesses.length; j++) {
      const { memory: slot, offset, bytes, mode } = step.accesses[j];
      const array = slot < operands.length ? (operands[slot] as Tensor) : slot === operands.length ? into : undefined;
      const base = array === undefined || array.offset === 0 ? 0 : array.offset * DTYPES[array.dtype].bytes;
      const memory =
        array?.storage.allocation ??
        (slot === operands.length ? storage.allocation : temporaries[slot - operands.length - 1]);
      offsets |= base;
      uses[j] = new Use(memory, base + offset, bytes, mode);
    }
    let values = step.values;
    if (step.kind === Kind.Launch && (step.scalars.length > 0 || (offsets & 15) !== 0)) {
      const changed = values.slice();
      for (const { scalar, at } of step.scalars) {
        changed[at] = words[2 * scalar];
        changed[at + 1] = words[2 * scalar + 1];
      }
      if ((offsets & 15) !== 0) changed[Launch.Variant] &= ~Trait.Aligned;
      values = changed;
    }
    context.submit(state, step.kind, step.subject, uses, values);
  }
  for (let i = 0; i < temporaries.length; i++) context.allocator.free(temporaries[i]);
  return storage;
}
