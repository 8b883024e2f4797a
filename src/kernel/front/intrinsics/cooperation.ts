// The members of `t` through which threads work together: barriers, fences, shuffles, reductions and scans.

import type { Collective, Expression, Statement } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { type Builtin, type BuiltinCall, builtin, type Meaning, NOTHING } from '../builder.js';
import { binary } from '../operators.js';
import { alike, checkSign } from '../types/notes.js';
import { among, commonType, convert, exactly, geometry, integer, isTypedReal, literal } from '../types/types.js';
import { reserve } from './memory.js';

/** Emits a statement that every thread must reach, and records its position for the error if some might not. */
function meet({ builder, place }: BuiltinCall, statement: Statement): Meaning {
  builder.barriers.set(statement, place);
  builder.emit(statement);
  return NOTHING;
}

function originOf({ builder, place }: BuiltinCall): number {
  return builder.origins.push({ place }) - 1;
}

function gridBarrier(call: BuiltinCall): Meaning {
  const { builder, place } = call;
  const gaveUp = builder.variable('bool');
  meet(call, { kind: 'gridBarrier', target: gaveUp.id });
  const message = `Some blocks did not reach t.gridBarrier() within ${LIMITS.gridBarrierSeconds} s`;
  builder.failIf(gaveUp, { place, message });
  return NOTHING;
}

function fence(scope: 'block' | 'device'): Builtin {
  return builtin(0, ({ builder }) => {
    builder.emit({ kind: 'fence', scope });
    return NOTHING;
  });
}

function shuffle(pick: (operand: Expression) => Expression): Builtin {
  return builtin(2, (call) => {
    const { builder, scalar } = call;
    const given = scalar(0);
    const value = among(given, given.type);
    const [source, target] = [builder.variable(value.type), builder.variable(value.type)];
    builder.emit({ kind: 'assign', target: source.id, value });
    const operand = builder.hold(convert(integer(scalar(1), 'A lane'), 'i32'));
    const from = convert(pick(operand), 'i32');
    meet(call, { kind: 'shuffle', target: target.id, source: source.id, lane: from, origin: originOf(call) });
    return alike(target, value);
  });
}

function collective(scope: Collective['scope'], operator: Collective['operator'], scan = false): Builtin {
  return builtin(1, (call) => {
    const { builder } = call;
    if (scope === 'block' && !builder.hasScratch) reserve(builder, 'shared', LIMITS.collectiveBytes);
    builder.hasScratch ||= scope === 'block';
    const given = call.scalar(0);
    checkSign(given);
    const type = commonType([given]);
    // A sum of f32 is in f32, whatever else its variable has held.
    const value = operator === 'add' && isTypedReal(given) ? exactly(given) : among(given, type);
    const [source, target] = [builder.variable(type), builder.variable(type)];
    builder.emit({ kind: 'assign', target: source.id, value });
    const origin = originOf(call);
    meet(call, { kind: 'collective', scope, operator, scan, target: target.id, source: source.id, origin });
    return alike(target, value);
  });
}

const lane = convert(geometry('lane'), 'i32');

export const COOPERATION: Readonly<Record<string, Builtin>> = {
  barrier: builtin(0, (call) => meet(call, { kind: 'barrier' })),
  warpBarrier: builtin(0, (call) => meet(call, { kind: 'warpBarrier', origin: originOf(call) })),
  gridBarrier: builtin(0, gridBarrier),
  fence: fence('device'),
  fenceBlock: fence('block'),
  shuffle: shuffle((to) => binary('&', to, binary('-', geometry('warpSize'), literal(1)))),
  shuffleXor: shuffle((mask) => binary('^', lane, mask)),
  shuffleUp: shuffle((delta) => binary('-', lane, delta)),
  shuffleDown: shuffle((delta) => binary('+', lane, delta)),
  warpSum: collective('warp', 'add'),
  warpMin: collective('warp', 'min'),
  warpMax: collective('warp', 'max'),
  warpScan: collective('warp', 'add', true),
  blockSum: collective('block', 'add'),
  blockMin: collective('block', 'min'),
  blockMax: collective('block', 'max'),
  blockScan: collective('block', 'add', true),
};
