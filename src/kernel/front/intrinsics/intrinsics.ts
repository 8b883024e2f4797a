// The members of `t`.

import { byDType, DTYPES, type DType, isDType } from '../../../base/dtype.js';
import { PRINT_LOG } from '../../abi.js';
import type { Extent, Promises } from '../../ir.js';
import { type BuiltinCall, builtin, type Meaning, type Namespace, NOTHING } from '../builder.js';
import { not } from '../operators.js';
import { refuse } from '../source/source.js';
import { TILES } from '../tiles/functions.js';
import { bitcast, cast } from '../types/casts.js';
import { checkSign, checkWhole, isLoose } from '../types/notes.js';
import { convert, geometry, integer, literal, promote, settle } from '../types/types.js';
import { atomicOf, flatOnly } from '../values/parts.js';
import { BITS } from './bits.js';
import { launch } from './children.js';
import { COOPERATION } from './cooperation.js';
import { real, scalarFunction } from './math.js';
import { MATRICES } from './matrices.js';
import { asCount, copyVector, dynamicArray, newArray } from './memory.js';
import { random } from './random.js';
import { lifted, loadFrom, storeFrom, VECTORS } from './vectors.js';
import { WORDS } from './words.js';

function asDType(meaning: Meaning): DType {
  if (meaning.kind === 'string' && isDType(meaning.value)) return meaning.value;
  return refuse(`Expected a dtype, as a literal or a constant: one of ${Object.keys(DTYPES).join(', ')}.`);
}

function shared({ builder, args }: BuiltinCall): Meaning {
  const dtype = asDType(args[0]);
  if (args.length === 1) return { kind: 'array', id: dynamicArray(builder, dtype) };
  return { kind: 'array', id: newArray(builder, 'shared', dtype, asCount(args[1], "An array's length")) };
}

function local({ builder, args }: BuiltinCall): Meaning {
  const id = newArray(builder, 'local', asDType(args[0]), asCount(args[1], "An array's length"));
  builder.emit({ kind: 'zero', array: id });
  return { kind: 'array', id };
}

function clock({ builder }: BuiltinCall): Meaning {
  const now = builder.variable('i64');
  builder.emit({ kind: 'clock', target: now.id });
  return now;
}

function print({ builder, args, scalar }: BuiltinCall): Meaning {
  const [format, ...rest] = args;
  if (format.kind !== 'string') refuse("t.print starts with a string literal, as in t.print('x is {}', x).");
  const parts = format.value.split('{}');
  if (parts.length - 1 !== rest.length) {
    refuse(`The format has ${parts.length - 1} {} for ${rest.length} values. Write one {} for each value.`);
  }
  const values = rest.map((_, at) => {
    const value = scalar(at + 1);
    checkSign(value);
    checkWhole(value);
    if (value.type === 'f32' && isLoose(value)) return builder.hold(convert(value, 'f64'));
    return builder.hold(value.type === 'index' ? convert(value, 'i64') : settle(value));
  });
  const dtypes = values.map((value) => value.type as DType);
  builder.emit({ kind: 'print', print: builder.prints.push({ parts, dtypes }) - 1, values });
  return NOTHING;
}

function assert({ builder, args, place, scalar }: BuiltinCall): Meaning {
  const message = args[1];
  if (message.kind !== 'string') refuse('The message of t.assert must be a string literal. Pass numbers after it.');
  const test = builder.hold(not(scalar(0)));
  const [value, bound] = [2, 3].map((at) =>
    builder.hold(integer(at < args.length ? scalar(at) : literal(0), 'A number reported by t.assert')),
  );
  const row = args.length > 4 ? builder.hold(convert(integer(scalar(4), 'The row of t.assert'), 'i32')) : undefined;
  builder.failIf(test, { place, message: message.value }, value, bound, row);
  return NOTHING;
}

const FIXED: Readonly<Record<string, Meaning>> = {
  lane: geometry('lane'),
  warp: geometry('warp'),
  warpSize: geometry('warpSize'),
  ...byDType((dtype) => scalarFunction(1, 1, (x) => cast(x, dtype))),
  index: scalarFunction(1, 1, (x) => convert(x, 'index')),
  bitcast: lifted(
    builtin(2, (call) => bitcast(call.scalar(0), asDType(call.args[1]))),
    1,
  ),
  erf: scalarFunction(1, 1, real('erf')),
  fastExp: scalarFunction(1, 1, real('fastExp')),
  fastExp2: scalarFunction(1, 1, real('fastExp2')),
  rsqrt: scalarFunction(1, 1, real('rsqrt')),
  fma: scalarFunction(3, 3, real('fma')),
  mulHi: scalarFunction(2, 2, (a, b) => promote('mulHi', 'u32', [a, b])),
  shared: builtin(1, shared, 2),
  array: builtin(2, local),
  load: builtin(3, flatOnly(loadFrom)),
  store: builtin(3, flatOnly(storeFrom)),
  copy: builtin(5, flatOnly(copyVector)),

  ...COOPERATION,
  ...TILES,
  ...VECTORS,
  ...MATRICES,
  ...BITS,
  random: builtin(1, random, 3),
  launch: builtin(3, launch),
  clock: builtin(0, clock),
  print: builtin(1, print, 1 + PRINT_LOG.mostValues),
  atomicLoad: builtin(2, (call) => atomicOf(call, 'load')),
  atomicStore: builtin(3, (call) => atomicOf(call, 'store')),
  atomicAdd: builtin(3, (call) => atomicOf(call, 'add')),
  atomicSub: builtin(3, (call) => atomicOf(call, 'sub')),
  atomicMin: builtin(3, (call) => atomicOf(call, 'min')),
  atomicMax: builtin(3, (call) => atomicOf(call, 'max')),
  atomicAnd: builtin(3, (call) => atomicOf(call, 'bitAnd')),
  atomicOr: builtin(3, (call) => atomicOf(call, 'bitOr')),
  atomicXor: builtin(3, (call) => atomicOf(call, 'bitXor')),
  atomicExchange: builtin(3, (call) => atomicOf(call, 'exchange')),
  atomicCompareExchange: builtin(4, (call) => atomicOf(call, 'compareExchange')),
  assert: builtin(2, assert, 5),
};

/** A promised size becomes a constant. Only a generated kernel promises lengths. */
export function threadNamespace({ block, blocks, threads, lengths }: Promises): Namespace {
  const sizes: Partial<Record<Extent, number>> = { blockSize: block, blocks, threads };
  const members = new Map<string, Meaning>();
  for (const name of ['global', 'local', 'block', 'blockSize', 'blocks', 'threads'] as const) {
    const size = sizes[name];
    const axes = new Map<string, Meaning>([
      ['x', size === undefined ? geometry(name, 0) : convert(literal(size), 'index')],
      ['y', geometry(name, 1)],
      ['z', geometry(name, 2)],
    ]);
    members.set(name, { kind: 'namespace', name: `t.${name}`, members: axes });
  }
  return {
    kind: 'namespace',
    name: 't',
    members: new Map([...members, ...Object.entries({ ...FIXED, ...(lengths && WORDS) })]),
  };
}
