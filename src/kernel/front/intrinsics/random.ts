// Counter-based random numbers, for kernels and for tensors. Each is a hash of a seed, a position and a count of draws.

import { type Expression, isLong } from '../../ir.js';
import {
  asScalar,
  type Builder,
  type Builtin,
  type BuiltinCall,
  builtin,
  type Meaning,
  type Struct,
} from '../builder.js';
import { binary, unary } from '../operators.js';
import { refuse } from '../source/source.js';
import { cast } from '../types/casts.js';
import { byValue, convert, geometry, integer, literal } from '../types/types.js';
import { assignField, fieldOf, keyIn, structOf } from '../values/structs.js';
import { real } from './math.js';

const ROTATIONS = [13, 15, 26, 6, 17, 29, 16, 24];
const KEY_PARITY = 0x1bd11bda;
const GOLDEN_RATIO = 0x9e3779b9;

const u32 = (value: Expression): Expression => cast(value, 'u32');

/** Threefry-2x32 with 20 rounds (Salmon et al., 2011): two random words from a key and a counter of two words each. */
function threefry(builder: Builder, [k0, k1, c0, c1]: readonly Expression[]): Expression[] {
  const word = (symbol: string, a: Expression, b: Expression): Expression => builder.hold(binary(symbol, a, b));
  const keys = [k0, k1, word('^', binary('^', k0, k1), literal(KEY_PARITY))];
  let [a, b] = [word('+', c0, k0), word('+', c1, k1)];
  for (let round = 0; round < 20; round++) {
    const by = ROTATIONS[round % 8];
    a = word('+', a, b);
    b = word('^', binary('|', binary('<<', b, literal(by)), binary('>>>', b, literal(32 - by))), a);
    if (round % 4 < 3) continue;
    const turn = (round + 1) / 4;
    a = word('+', a, keys[turn % 3]);
    b = word('+', binary('+', b, keys[(turn + 1) % 3]), literal(turn));
  }
  return [a, b];
}

/** The bits from 32 up, with the sign extended. Two shifts suit an index of either width. */
export function highWord(value: Expression): Expression {
  if (isLong(value.type)) return binary('>>', value, literal(32));
  return value.type === 'u32' ? literal(0) : binary('>>', binary('>>', value, literal(16)), literal(16));
}

function threadNumber(): Expression {
  const within = (axis: 0 | 1, outer: Expression): Expression =>
    binary('+', geometry('global', axis), binary('*', geometry('threads', axis), outer));
  return within(0, within(1, geometry('global', 2)));
}

/** These names are not identifiers, so no program reads them by accident. */
const STATE = ['#low', '#high', '#position', '#draws'];

export function random({ builder, node, args, scalar }: BuiltinCall): Meaning {
  const whole = (value: Expression, role: string): Expression => builder.hold(integer(value, role));
  const [seed] = args;
  const half = (name: string): Expression => whole(asScalar(fieldOf(builder, seed as Struct, name)), 'A seed');
  const low = seed.kind === 'struct' ? half('low') : whole(scalar(0), 'A seed');
  let high = u32(seed.kind === 'struct' ? half('high') : highWord(low));
  const position = whole(args.length > 1 ? scalar(1) : threadNumber(), 'A position');
  // Positions that are 2³² apart get different keys, and so different sequences.
  if (position.type !== 'u32') high = binary('^', high, binary('*', u32(highWord(position)), literal(GOLDEN_RATIO)));
  const draws = args.length > 2 ? whole(scalar(2), 'A count of draws') : literal(0);
  const state = [low, high, position, draws].map((value, at) => [STATE[at], u32(value)] as const);
  // Knowing this from the start saves a pass over the kernel.
  builder.frame.inferred.slot(keyIn(node, '#draws')).variable = true;
  return structOf(builder, node, 'generator', state);
}

function next({ builder, node }: BuiltinCall, self: Struct): Expression[] {
  const state = STATE.map((name) => builder.hold(asScalar(fieldOf(builder, self, name))));
  assignField(builder, self, '#draws', binary('+', state[3], literal(1)), node);
  return threefry(builder, state);
}

/** A multiple of 2⁻²⁴ from 0 up to, but not including, 1. */
const unit = (word: Expression): Expression =>
  binary('*', cast(binary('>>>', word, literal(8)), 'f32'), literal(2 ** -24));

/** Taylor's series of sin(2πx) / x in x², highest power first. Within a quarter of a turn, the next term is under 1e-9. */
const SINE = [13, 11, 9, 7, 5, 3, 1].map((power) => {
  const factorial = Array.from({ length: power }, (_, i) => i + 1).reduce((a, b) => a * b);
  return ((power % 4 === 1 ? 1 : -1) * (2 * Math.PI) ** power) / factorial;
});

/** cos(2πx) for x from 0 to 1. Folding x is exact, which saves the general cosine's reduction of its argument. */
function cosineOfTurns(builder: Builder, turns: Expression): Expression {
  const centred = builder.hold(binary('-', turns, literal(0.5)));
  const x = builder.hold(binary('-', byValue('max', centred, unary('-', centred)), literal(0.25)));
  const square = builder.hold(binary('*', x, x));
  const series = SINE.map((one): Expression => literal(one)).reduce((sum, one) =>
    binary('+', binary('*', sum, square), one),
  );
  return binary('*', x, series);
}

/** The Box–Muller transform. */
function normal(call: BuiltinCall, self: Struct): Expression {
  const [a, b] = next(call, self).map(unit);
  const radius = real('sqrt')(binary('*', literal(-2), real('log')(binary('-', literal(1), a))));
  return binary('*', radius, cosineOfTurns(call.builder, b));
}

function below(call: BuiltinCall, self: Struct): Expression {
  const { builder, place } = call;
  const bound = builder.hold(integer(call.scalar(0), 'A bound'));
  const known = bound.kind === 'constant' ? Number(bound.value) : undefined;
  const message = 'the bound of a random integer must be from 1 to 2³¹';
  if (known !== undefined && (known < 1 || known > 2 ** 31)) refuse(`This is ${known}, but ${message}.`);
  for (const [symbol, limit] of known === undefined
    ? ([
        ['<', 1],
        ['>', 2 ** 31],
      ] as const)
    : []) {
    builder.failIf(binary(symbol, bound, literal(limit)), { place, message }, bound);
  }
  return convert(binary('%', next(call, self)[0], u32(bound)), 'i32');
}

const METHODS: Readonly<Record<string, readonly [count: number, (call: BuiltinCall, self: Struct) => Expression]>> = {
  uniform: [0, (call, self) => unit(next(call, self)[0])],
  normal: [0, normal],
  integer: [1, below],
  word: [0, (call, self) => next(call, self)[0]],
};

export function generatorMethod(self: Struct, name: string): Builtin | undefined {
  if (!Object.hasOwn(METHODS, name)) return undefined;
  const [count, lower] = METHODS[name];
  return { ...builtin(count, (call) => lower(call, self)), self };
}
