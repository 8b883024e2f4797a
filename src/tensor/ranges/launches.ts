// Launches a user's kernel on tensors whose lengths vary. The kernel sees each as it would in eager code: in row-major
// order with no padding, and with its true length, which its bounds checks use too.

import { getOrInsert, memoiseWeakly } from '../../base/containers/memoise.js';
import { asOperand, productOf } from '../../base/length.js';
import type { Parameter, Program } from '../../kernel/ir.js';
import type { Kernel } from '../../kernel/kernel.js';
import { LIMITS } from '../../kernel/limits.js';
import { isRaw } from '../../kernel/raw.js';
import { flatArguments } from '../../kernel/schema.js';
import { scope } from '../../runtime/api/array.js';
import { headerOf, type LaunchShape, launch } from '../../runtime/api/launch.js';
import type { Stream } from '../../runtime/api/stream.js';
import { Tensor } from '../tensor.js';
import { withLengths } from './padded.js';
import type { Range } from './range.js';
import { relaid } from './reshape.js';

const lengthName = (name: string): string => `the length of ${name}`;
const variantsOf = memoiseWeakly((_: Program) => new Map<string, Program>());

/** The same kernel with a further scalar for each of these arrays, which gives its length. */
function withLengthParameters(program: Program, ids: readonly number[]): Program {
  const { params, arrays } = program;
  const scalar = { dtype: 'i32', array: false, reads: true, writes: false, accumulates: false, whole: 'no' } as const;
  return getOrInsert(variantsOf(program), `${ids}`, () => ({
    ...program,
    params: [
      ...params.map((param, id): Parameter => (ids.includes(id) ? { ...param, whole: 'no' } : param)),
      ...ids.map((id): Parameter => ({ ...scalar, name: lengthName(params[id].name) })),
    ],
    arrays: arrays.map((array) =>
      array.space === 'global' && ids.includes(array.parameter)
        ? { ...array, lengthParameter: params.length + ids.indexOf(array.parameter) }
        : array,
    ),
  }));
}

/** These get an array's length in other ways than through the kernel language. */
function needsFixedLengths(program: Program): boolean {
  return isRaw(program) || program.children || program.tiling !== undefined || (program.streamed?.length ?? 0) > 0;
}

export function launchOverRange(
  range: Range,
  stream: Stream,
  kernel: Kernel,
  shape: LaunchShape,
  nested: Record<string, unknown>,
): void {
  const header = headerOf(stream.context, kernel);
  const [{ params }, args] = [header, flatArguments(header, nested)];
  const tensorAt = (id: number): Tensor => args[params[id].name] as Tensor;
  const ids = [...params.keys()].filter(
    (id) => params[id].array && tensorAt(id) instanceof Tensor && tensorAt(id).varies,
  );
  const isAliased = (id: number): boolean =>
    params.some(
      ({ writes }, other) =>
        other !== id && (writes || params[id].writes) && tensorAt(other)?.storage === tensorAt(id).storage,
    );
  const unfit = (id: number): boolean =>
    needsFixedLengths(kernel.program) ||
    params.length + ids.length > LIMITS.parameters ||
    tensorAt(id).padded.size >= 2 ** 30 ||
    params[id].shape !== undefined ||
    (!tensorAt(id).contiguous && isAliased(id));
  if (ids.some(unfit)) range.pin(ids.filter(unfit).flatMap((id) => tensorAt(id).lengths));

  scope(() => {
    const given = Object.fromEntries(Object.entries(args).map(([name, value]) => [name, asOperand(value)]));
    const copied = ids.flatMap((id) => {
      const [{ name, writes }, x] = [params[id], tensorAt(id)];
      const total = productOf(x.lengths);
      const { padded } = relaid(x, [total]);
      const vector = padded.contiguous ? padded : padded.copy();
      Object.assign(given, { [name]: vector, [lengthName(name)]: total.operand });
      return writes && vector.storage !== x.storage ? [[x, withLengths(vector, [total])]] : [];
    });
    const sizes = Object.entries(shape ?? {}).map(([name, size]) => {
      if (name !== 'threads' && name !== 'blocks') return [name, size];
      return [name, Array.isArray(size) ? size.with(0, asOperand(size[0])) : asOperand(size)];
    });
    const variant = ids.length > 0 ? withLengthParameters(kernel.program, ids) : header;
    launch(stream.context, stream.state, variant, Object.fromEntries(sizes), given);
    for (const [x, vector] of copied) x.assign(relaid(vector, x.lengths));
  });
}
