// Sends an op to where it belongs: a trace or the device, and any tape that is watching.

import { DTYPES } from '../base/dtype.js';
import { describe } from '../base/errors.js';
import { showShape } from '../base/shape.js';
import { DeviceArray, Storage } from '../runtime/api/array.js';
import type { Stream } from '../runtime/api/stream.js';
import { recording } from '../runtime/graph/recording.js';
import { assignOnTapes } from './autograd/in-place.js';
import { reads, tapes, withoutTapes } from './autograd/tape.js';
import { Trace } from './compile/trace.js';
import { planFor, run } from './eager.js';
import { tuningOf } from './fusion/tuning.js';
import { type Layout, layoutOf } from './layout.js';
import type { Operand, Primitive } from './primitive.js';
import { broadcastsTo } from './strides.js';
import type { Tensor } from './tensor.js';
import { broadcast, cast } from './value.js';

export function currentTrace(): Trace | undefined {
  return recording.current instanceof Trace ? recording.current : undefined;
}

/** Checks the operands, and gives the stream of the first that is not on the main one. */
export function streamFor(name: string, operands: readonly Operand[], usual: Stream): Stream {
  let stream = usual;
  for (let i = 0; i < operands.length; i++) {
    const operand = operands[i];
    if (typeof operand === 'number' || typeof operand === 'bigint') continue;
    if (!(operand instanceof DeviceArray) || operand.layout === undefined) {
      const advice = operand instanceof DeviceArray ? 'Use buffer.asTensor(shape).' : 'Make one with gpu.tensor(data).';
      throw new TypeError(`${name} takes tensors or numbers, not ${describe(operand)}. ${advice}`);
    }
    if (operand.freed || operand.storage.context !== usual.context || recording.current) {
      operand.check(usual.context, `An operand of ${name}`);
    }
    reads.watch?.(operand.storage, operand);
    if (stream.state.id === 0) stream = operand.stream;
  }
  return stream;
}

/** The layout of the last `dispatch`'s result. Returning it this way saves allocating an object on the hot path. */
export const dispatched: { layout: Layout } = { layout: layoutOf('f32', []) };

export function dispatch(primitive: Primitive, operands: readonly Operand[], stream: Stream): Storage {
  const trace = recording.current && currentTrace();
  if (trace === undefined) {
    const plan = planFor(primitive, operands, stream);
    const storage = run(plan, operands, stream);
    dispatched.layout = plan.result;
    return storage;
  }
  const values = operands.map((operand) => trace.valueOf(operand));
  const value = primitive.build(values, { tuning: tuningOf(stream.context), fusing: true });
  const layout = layoutOf(value.node.dtype, value.shape, undefined, value.weak);
  const storage = Storage.allocate(stream, layout.size * DTYPES[layout.dtype].bytes);
  trace.noteOp(primitive, operands, storage);
  trace.set(storage.allocation, value);
  dispatched.layout = layout;
  return storage;
}

export function assign(target: Tensor, source: Operand): void {
  const stream = streamFor('assign', [target, source], target.stream);
  const { shape } = target;
  if (typeof source === 'object' && !broadcastsTo(source.shape, shape)) {
    throw new RangeError(
      `assign: a value of shape ${showShape(source.shape)} does not fit a tensor of shape ${showShape(shape)}.`,
    );
  }
  target.checkWritable('The target of assign');
  if (tapes.length === 0) write(target, source, stream);
  else assignOnTapes(target, source, () => withoutTapes(() => write(target, source, stream)));
}

function write(target: Tensor, source: Operand, stream: Stream): void {
  const { layout, storage, dtype, shape } = target;
  storage.write('The target of assign');
  const primitive: Primitive = { name: 'assign', build: ([value]) => broadcast(cast(value, dtype), shape) };
  const trace = currentTrace();
  if (trace) {
    trace.noteOp(primitive, [source], storage);
    trace.assign(target, primitive.build([trace.valueOf(source)], { tuning: tuningOf(stream.context), fusing: true }));
  } else {
    // A source in the same memory could be overwritten before it is read.
    const staged = typeof source === 'object' && source.storage === storage ? source.copy() : undefined;
    const operands = [staged ?? source];
    run(planFor(primitive, operands, stream, layout), operands, stream, target);
    staged?.free();
  }
}
