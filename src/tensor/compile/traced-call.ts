// Calls a function under a trace, with placeholders for its arrays and numbers.

import { DTYPES } from '../../base/dtype.js';
import { eachStepIn, type Sliced } from '../../base/slices.js';
import { DeviceArray, Storage, scopeInSlices, unscoped } from '../../runtime/api/array.js';
import { DeviceBuffer } from '../../runtime/api/buffer.js';
import type { Stream } from '../../runtime/api/stream.js';
import type { Arenas } from '../../runtime/graph/arenas.js';
import { recordWith } from '../../runtime/graph/recording.js';
import type { Allocation } from '../../runtime/memory/memory.js';
import { mapTree, refusePromise } from '../../runtime/tree.js';
import { withoutTapes } from '../autograd/tape.js';
import { FieldGuard } from '../field-guard.js';
import { layoutOfNumber } from '../layout.js';
import { Tensor } from '../tensor.js';
import type { Parameter } from '../value.js';
import type { NumberTests } from './number-tests.js';
import { Outline } from './outline.js';
import { leavesWithPaths, type Plain, wantedTensor } from './plain-numbers.js';
import { isParameter, isSealed, type Signature } from './signature.js';
import { Trace } from './trace.js';

/** A handle like `array`, on other storage. */
export function rebind(array: DeviceArray, stream: Stream, storage: Storage, skippedBytes = 0): DeviceArray {
  const offset = array.offset - skippedBytes / DTYPES[array.dtype].bytes;
  if (array instanceof Tensor)
    return new Tensor(
      stream,
      storage,
      offset,
      array.layout,
      array.detached ? array.identity : undefined,
      array.detachment,
    );
  return new DeviceBuffer(stream, storage, array.dtype, offset, array.extent);
}

/** An output must be fresh memory, so one that came from outside is copied. */
function detach(array: DeviceArray, outside: (storage: Storage) => boolean): DeviceArray {
  array.check(array.storage.context, 'A result of the compiled function');
  if (array instanceof Tensor) return outside(array.storage) || array.layout.weak ? array.copy() : array;
  if (!outside(array.storage)) return array;
  const copy = array.stream.empty(array.dtype, array.extent);
  array.stream.copy(copy, array);
  return copy;
}

export interface TraceRequest {
  readonly fn: (...args: unknown[]) => unknown;
  readonly args: readonly unknown[];
  readonly signature: Signature;
  readonly main: Stream;
  /** Whether the device was guessed, because no argument is an array. */
  readonly guessed: boolean;
  /** Arguments that the function also captures. They are passed as themselves, and not as placeholders. */
  readonly pinned: ReadonlySet<Storage>;
  /** The numbers that it gets as themselves, and not as tensors. */
  readonly plain: Plain;
  /** Whether to keep an outline. */
  readonly outlines?: boolean;
  /** It keeps what it captures alive, and can become part of another trace. */
  readonly holds?: boolean;
  /** Memory for temporaries that it shares with other traces. */
  readonly arenas?: Arenas;
}

export interface TracedCall {
  /** A template of the result, from which each replay makes its own handles. */
  readonly result: unknown;
  /** The placeholder memory for each argument's storage. */
  readonly placeholders: readonly Allocation[];
  readonly parameters: readonly Parameter[];
}

/** What a function returns if it is traced in steps. The work's result is then its own. */
export class Steps<T = unknown> {
  readonly work: Sliced<T>;

  constructor(work: Sliced<T>) {
    this.work = work;
  }
}

/** Thrown in place of making a trace, where a call has asked for none to be made. */
export class Untraced {
  readonly ranged: boolean;

  constructor(ranged: boolean) {
    this.ranged = ranged;
  }
}

/** A change to the arguments' fields could not be replayed, so it is undone and refused. */
export function* callGuarded(fn: TraceRequest['fn'], args: unknown[], plain: Plain): Sliced<unknown> {
  const guard = new FieldGuard(args);
  try {
    const returned = fn(...args);
    const result = returned instanceof Steps ? yield* returned.work : returned;
    refusePromise(result, 'compile');
    guard.check('A compiled or recorded function');
    return result;
  } catch (error) {
    guard.undo();
    if (plain.length === 0 || !wantedTensor(error)) throw error;
    throw new TypeError(
      `${(error as Error).message}\nThis function tests a number argument in JavaScript, so for this value it was given the ` +
        'plain number and not a scalar tensor. Use the number only as an operand, as in x.mul(n), or test it with cond().',
      { cause: error },
    );
  }
}

function* call(
  trace: Trace,
  { fn, args, signature: { storages, spans }, main, pinned, plain }: TraceRequest,
): Sliced<TracedCall> {
  const { context } = main;
  const placeholders = new Map(
    storages.map((storage, i) => [
      storage,
      pinned.has(storage) ? storage : new Storage(context, trace.allocate(context, spans[i].end - spans[i].start)),
    ]),
  );
  for (const { allocation } of placeholders.values()) trace.outline?.push(allocation);
  const parameters: Parameter[] = [];
  let count = 0;
  const leaf = (value: unknown, owned: boolean): unknown => {
    // Only a trial inside another trace meets one of that trace's numbers, and any value will do for it.
    if (value instanceof Tensor && value.layout.weak && value.storage.virtual)
      return new Tensor(main, trace.number(1), 0, value.layout);
    if (value instanceof DeviceArray) {
      const skippedBytes = pinned.has(value.storage) ? 0 : spans[storages.indexOf(value.storage)].start;
      return rebind(value, main, placeholders.get(value.storage) as Storage, skippedBytes);
    }
    if (!isParameter(value, owned)) return value;
    const parameter = { index: count++, sensitive: false };
    if (plain.includes(parameter.index)) return value;
    parameters.push(parameter);
    return new Tensor(main, trace.number(parameter), 0, layoutOfNumber(value));
  };
  const returned = yield* callGuarded(
    fn,
    args.map((arg) => mapTree(arg, { leaf, isLeaf: isSealed })),
    plain,
  );
  trace.noteResult(returned);
  trace.outline?.close();
  const given = new Set(placeholders.values());
  const outside = (storage: Storage): boolean => !storage.virtual || given.has(storage);
  const result = mapTree(returned, {
    leaf: (value) => (value instanceof DeviceArray ? detach(value, outside) : value),
    copy: true,
  });
  return { result, placeholders: [...given].map((storage) => storage.allocation), parameters };
}

/** Tells a trace of the tests that an inner function makes on its numbers, so that it is traced again where they decide. */
export function passTestsOutwards(
  trace: Trace,
  args: readonly unknown[],
  testsAt: (path: unknown[]) => NumberTests,
): void {
  const isOuter = (leaf: unknown): leaf is Tensor => trace.parameterOf(leaf) !== undefined;
  for (const [path, number] of leavesWithPaths(args, isOuter)) {
    const parameter = trace.parameterOf(number) as Parameter;
    parameter.tests = [...(parameter.tests ?? []), testsAt(path)];
  }
}

export function traceCall(trace: Trace, request: TraceRequest): Sliced<TracedCall> {
  return eachStepIn((step) => recordWith(trace, step), scopeInSlices(call(trace, request)));
}

/** Traces the function only to see what it does. */
export function* trialOutline(request: TraceRequest): Sliced<Outline> {
  const outline = new Outline();
  const trace = new Trace(request.main.context, request.guessed, false, outline);
  try {
    yield* eachStepIn((step) => withoutTapes(() => unscoped(step)), traceCall(trace, request));
    return outline;
  } finally {
    for (const constant of trace.constants) trace.context.allocator.free(constant.allocation);
    trace.end();
  }
}
