// Arrays: making them, subscripts, vector accesses and atomics.

import { DTYPES, type DType, isFloat } from '../../../base/dtype.js';
import {
  type Access,
  type AtomicOperator,
  computeType,
  type Expression,
  isDynamic,
  isSmall,
  PROVED,
} from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { type Builder, type BuiltinCall, describe, isScalar, type Literal, type Meaning, NOTHING } from '../builder.js';
import { binary } from '../operators.js';
import { type Place, refuse } from '../source/source.js';
import { forStore } from '../types/casts.js';
import { hazardsOf } from '../types/notes.js';
import { among, convert, hazardsAmong, integer, literal, operation } from '../types/types.js';

export function asArray(meaning: Meaning): number {
  if (meaning.kind === 'array') return meaning.id;
  const hint = meaning.kind === 'table' ? ' Use its elements, or copy it with t.vector.' : '';
  return refuse(`Expected an array, but this is ${describe(meaning)}.${hint}`);
}

export function asCount(meaning: Meaning, role: string): number {
  if (!isScalar(meaning) || meaning.kind !== 'constant') {
    refuse(`${role} must be known at compile time. Use a literal, or pass it in the kernel's constants.`);
  }
  const count = Number(meaning.value);
  return Number.isInteger(count) && count > 0 ? count : refuse(`${role} is ${count}. Use a positive whole number.`);
}

export function newArray(builder: Builder, space: 'shared' | 'local', dtype: DType, length: number): number {
  reserve(builder, space, length * DTYPES[dtype].bytes);
  return builder.arrays.push({ name: '', dtype, space, length }) - 1;
}

export function dynamicArray(builder: Builder, dtype: DType): number {
  if (builder.arrays.some(isDynamic)) {
    refuse(
      "Only one shared array can take the launch's sharedBytes. Give this one a length, or use parts of the first.",
    );
  }
  return builder.arrays.push({ name: '', dtype, space: 'shared', length: 0, dynamic: true }) - 1;
}

export function reserve(builder: Builder, space: 'shared' | 'local', bytes: number): void {
  // Shared arrays are aligned for vector accesses.
  builder.bytes[space] += space === 'shared' ? Math.ceil(bytes / 16) * 16 : bytes;
  const [total, limit] = [builder.bytes[space], space === 'shared' ? LIMITS.sharedBytes : LIMITS.totalLocalBytes];
  if (space === 'local' && bytes > LIMITS.localBytes) {
    refuse(
      `This local array takes ${bytes} bytes, and the limit is ${LIMITS.localBytes}. Pass scratch as an argument.`,
    );
  }
  if (total > limit) refuse(`The ${space} arrays take ${total} bytes, and the limit is ${limit}. Use smaller ones.`);
}

export function lengthOf(builder: Builder, array: number): Expression {
  const info = builder.arrays[array];
  return info.space === 'global' || info.dynamic ? { kind: 'length', type: 'index', array } : literal(info.length);
}

export function subscript(builder: Builder, array: number, index: Expression, place: Place): Access {
  const origin = builder.arrays[array].space === 'local' ? undefined : builder.origins.push({ place, array }) - 1;
  return { array, index: integer(index, 'A subscript'), site: builder.sites.push({ place, array }) - 1, origin };
}

/** An element that the compiler itself picked. */
export function element(array: number, at: number): Access {
  return { array, index: convert(literal(at), 'i32'), site: PROVED };
}

export function load(builder: Builder, access: Access): Expression {
  const value: Expression = { kind: 'load', type: computeType(builder.arrays[access.array].dtype), access };
  const inferred = builder.literals.get(access.array);
  return inferred ? builder.slots.read(inferred.slot, value) : value;
}

export function store(builder: Builder, access: Access, value: Expression, accumulates = false): void {
  const { dtype } = builder.arrays[access.array];
  const inferred = builder.literals.get(access.array);
  if (inferred) admit(builder, inferred, [value], false);
  const stored = inferred && dtype === 'f32' && value.type !== 'f64' ? among(value, dtype) : forStore(value, dtype);
  builder.emit({ kind: 'store', access, value: stored, accumulates });
}

function admit({ slots }: Builder, { slot, origin }: Literal, values: readonly Expression[], fresh: boolean): void {
  for (const value of values) slots.admit(slot, value, fresh);
  for (const value of values) {
    // Arithmetic on a vector of indices is done in i64, but such values lose nothing in a float, so they are not a
    // hazard.
    const hazards = origin === 'written' || slot.type !== 'f32' ? hazardsAmong(value, slot.type) : hazardsOf(value);
    slots.mark(slot, hazards, fresh);
  }
}

/** As for a variable, the element type is the join of all that is stored, so `[0, 0]` can accumulate floats. */
export function arrayOf(
  builder: Builder,
  key: object,
  values: readonly Expression[],
  origin: Literal['origin'] = 'written',
): Meaning & { kind: 'array' } {
  if (values.length === 0) refuse('An array cannot be empty or grow. Use t.array(dtype, length).');
  const inferred = { slot: builder.frame.inferred.slot(key), values, origin };
  admit(builder, inferred, values, true);
  // An element type cannot depend on the variant, so indices are stored at their widest.
  const { type } = inferred.slot;
  const id = newArray(builder, 'local', type === 'index' ? 'i64' : type, values.length);
  builder.literals.set(id, inferred);
  for (const [at, value] of values.entries()) store(builder, element(id, at), value);
  return { kind: 'array', id };
}

function vector(call: BuiltinCall, direction: 'load' | 'store', count: number, fill?: (local: number) => void): number {
  const { builder } = call;
  if (count > LIMITS.vectorElements) {
    refuse(`t.${direction} moves at most ${LIMITS.vectorElements} elements, not ${count}. Use several, or a loop.`);
  }
  const array = asArray(call.args[0]);
  const first = subscript(builder, array, builder.hold(call.scalar(1)), call.place);
  const local = newArray(builder, 'local', computeType(builder.arrays[array].dtype) as DType, count);
  fill?.(local);
  const body = builder.collect(() => {
    for (let at = 0; at < count; at++) {
      const access = at === 0 ? first : { ...first, index: binary('+', first.index, literal(at)) };
      const [to, from] = direction === 'load' ? [element(local, at), access] : [access, element(local, at)];
      store(builder, to, load(builder, from));
    }
  });
  builder.emit({ kind: 'vector', direction, array, index: first.index, local, body, multiple: 1 });
  return local;
}

export function loadVector(call: BuiltinCall): Meaning {
  return { kind: 'array', id: vector(call, 'load', asCount(call.args[2], 'The count')) };
}

export function storeVector(call: BuiltinCall): Meaning {
  const { builder, args } = call;
  const source = asArray(args[2]);
  const info = builder.arrays[source];
  if (info.space !== 'local') refuse('t.store takes its values from a local array. Use t.load, t.array or [a, b].');
  const { dtype } = builder.arrays[asArray(args[0])];
  // An array with no name is a literal written in this call, so its constants can still take the target's type.
  const written =
    info.name === '' && builder.literals.get(source)?.origin === 'written'
      ? builder.literals.get(source)?.values
      : undefined;
  vector(call, 'store', info.length, (local) => {
    for (let at = 0; at < info.length; at++) {
      const value = written?.[at].kind === 'constant' ? written[at] : load(builder, element(source, at));
      store(builder, element(local, at), forStore(value, dtype));
    }
  });
  return NOTHING;
}

export function copyVector({ builder, args, scalar, place }: BuiltinCall): Meaning {
  const [local, array] = [asArray(args[0]), asArray(args[2])];
  const [target, source] = [builder.arrays[local], builder.arrays[array]];
  const count = asCount(args[4], 'The count');
  if (target.space !== 'shared' || source.space !== 'global' || target.dtype !== source.dtype) {
    refuse('t.copy goes to a shared array from an argument of the same type. Otherwise use t.load and t.store.');
  }
  if (count > LIMITS.vectorElements)
    refuse(`t.copy moves at most ${LIMITS.vectorElements} elements, not ${count}. Use several, or a loop.`);
  const [to, from] = [
    subscript(builder, local, builder.hold(scalar(1)), place),
    subscript(builder, array, builder.hold(scalar(3)), place),
  ];
  const further = (first: Access, at: number): Access =>
    at === 0 ? first : { ...first, index: binary('+', first.index, literal(at)) };
  const body = builder.collect(() => {
    for (let at = 0; at < count; at++) store(builder, further(to, at), load(builder, further(from, at)));
  });
  builder.emit({ kind: 'vector', direction: 'copy', array, index: from.index, local, to: to.index, body, multiple: 1 });
  return NOTHING;
}

export function atomic(call: BuiltinCall, operator: AtomicOperator | 'sub'): Meaning {
  const { builder } = call;
  const array = asArray(call.args[0]);
  const { dtype, space } = builder.arrays[array];
  if (space === 'local') refuse('No other thread sees a local array, so it has no atomics. Use a plain assignment.');
  const takesFloats = !operator.startsWith('bit') && operator !== 'compareExchange';
  if (dtype === 'bool' || isSmall(dtype) || (isFloat(dtype) && !takesFloats)) {
    refuse(
      `This atomic does not work on ${dtype}. Use an array of i32, u32, i64${takesFloats ? ', u64, f32 or f64' : ' or u64'}.`,
    );
  }
  const access = subscript(builder, array, builder.hold(call.scalar(1)), call.place);
  const operands = call.args.slice(2).map((_, at) => {
    const value = convert(call.scalar(at + 2), dtype);
    return builder.hold(operator === 'sub' ? operation('neg', dtype, value) : value);
  });
  const old = builder.variable(dtype);
  builder.emit({ kind: 'atomic', operator: operator === 'sub' ? 'add' : operator, target: old.id, access, operands });
  return operator === 'store' ? NOTHING : old;
}
