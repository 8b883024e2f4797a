// The members of `t`.

import { DTYPES, type DType, isDType } from '../../base/dtype.js';
import type { Axis, Expression, Extent, Geometry, Promises, Statement } from '../ir.js';
import { type Builtin, type BuiltinCall, type Meaning, type Namespace, NOTHING } from './builder.js';
import { real, scalarFunction } from './math.js';
import { asCount, atomic, loadVector, newArray, storeVector } from './memory.js';
import { binary, not } from './operators.js';
import { refuse } from './source.js';
import { bitcast, cast, convert, integer, literal, promote, settle } from './types.js';

function builtin(count: number, lower: Builtin['lower'], most = count): Builtin {
  return { kind: 'builtin', least: count, most, lower };
}

function geometry(name: Geometry, axis: Axis = 0): Expression {
  return { kind: 'geometry', type: 'index', name, axis };
}

function asDType(meaning: Meaning): DType {
  if (meaning.kind === 'string' && isDType(meaning.value)) return meaning.value;
  return refuse(`Expected a dtype, as a literal or a constant: one of ${Object.keys(DTYPES).join(', ')}.`);
}

function allocate(space: 'shared' | 'local'): Builtin {
  return builtin(2, ({ builder, args }) => {
    const id = newArray(builder, space, asDType(args[0]), asCount(args[1], "An array's length"));
    if (space === 'local') builder.emit({ kind: 'zero', array: id });
    return { kind: 'array', id };
  });
}

function barrier({ builder, place }: BuiltinCall): Meaning {
  const statement: Statement = { kind: 'barrier' };
  builder.barriers.set(statement, place);
  builder.emit(statement);
  return NOTHING;
}

function shuffle(pick: (operand: Expression) => Expression): Builtin {
  return builtin(2, ({ builder, scalar }) => {
    const value = settle(scalar(0));
    const [source, target] = [builder.variable(value.type), builder.variable(value.type)];
    builder.emit({ kind: 'assign', target: source.id, value });
    const operand = builder.hold(convert(integer(scalar(1), 'A lane'), 'i32'));
    builder.emit({ kind: 'shuffle', target: target.id, source: source.id, lane: convert(pick(operand), 'i32') });
    return target;
  });
}

function assert({ builder, args, place, scalar }: BuiltinCall): Meaning {
  const message = args[1];
  if (message.kind !== 'string') refuse('The message of t.assert must be a string literal. Pass numbers after it.');
  const test = builder.hold(not(scalar(0)));
  const [value, bound] = [2, 3].map((at) =>
    builder.hold(integer(at < args.length ? scalar(at) : literal(0), 'A number reported by t.assert')),
  );
  if (test.kind === 'constant' && !test.value) return NOTHING;
  const site = builder.sites.push({ place, message: message.value }) - 1;
  builder.emit({ kind: 'if', test, yes: [{ kind: 'fail', site, value, bound }], no: [] });
  return NOTHING;
}

const lane = convert(geometry('lane'), 'i32');

const FIXED: Readonly<Record<string, Meaning>> = {
  lane: geometry('lane'),
  warp: geometry('warp'),
  warpSize: geometry('warpSize'),
  ...Object.fromEntries(Object.keys(DTYPES).map((it) => [it, scalarFunction(1, 1, (x) => cast(x, it as DType))])),
  index: scalarFunction(1, 1, (x) => convert(x, 'index')),
  bitcast: builtin(2, (call) => bitcast(call.scalar(0), asDType(call.args[1]))),
  erf: scalarFunction(1, 1, real('erf')),
  rsqrt: scalarFunction(1, 1, real('rsqrt')),
  fma: scalarFunction(3, 3, real('fma')),
  mulHi: scalarFunction(2, 2, (a, b) => promote('mulHi', 'u32', [a, b])),
  shared: allocate('shared'),
  array: allocate('local'),
  load: builtin(3, loadVector),
  store: builtin(3, storeVector),
  barrier: builtin(0, barrier),
  shuffle: shuffle((to) => binary('&', to, binary('-', geometry('warpSize'), literal(1)))),
  shuffleXor: shuffle((mask) => binary('^', lane, mask)),
  shuffleUp: shuffle((delta) => binary('-', lane, delta)),
  shuffleDown: shuffle((delta) => binary('+', lane, delta)),
  atomicAdd: builtin(3, (call) => atomic(call, 'add')),
  atomicSub: builtin(3, (call) => atomic(call, 'sub')),
  atomicMin: builtin(3, (call) => atomic(call, 'min')),
  atomicMax: builtin(3, (call) => atomic(call, 'max')),
  atomicAnd: builtin(3, (call) => atomic(call, 'bitAnd')),
  atomicOr: builtin(3, (call) => atomic(call, 'bitOr')),
  atomicXor: builtin(3, (call) => atomic(call, 'bitXor')),
  atomicExchange: builtin(3, (call) => atomic(call, 'exchange')),
  atomicCompareExchange: builtin(4, (call) => atomic(call, 'compareExchange')),
  assert: builtin(2, assert, 4),
};

/** A promised size becomes a constant. */
export function threadNamespace({ block, blocks, threads }: Promises): Namespace {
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
  return { kind: 'namespace', name: 't', members: new Map([...members, ...Object.entries(FIXED)]) };
}
