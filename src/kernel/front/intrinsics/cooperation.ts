// The members of `t` through which threads work together: barriers, fences, shuffles, reductions, scans and votes.

import type { Collective, Expression, Statement } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { asScalar, type Builtin, type BuiltinCall, builtin, callOf, type Meaning, NOTHING } from '../builder.js';
import { binary, not, select } from '../operators.js';
import { alike, checkSign } from '../types/notes.js';
import { among, commonType, convert, exactly, geometry, integer, isTypedReal, literal } from '../types/types.js';
import { reserve } from './memory.js';
import { lifted } from './vectors.js';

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
  const each = builtin(2, (call) => {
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
  return lifted(each, 1);
}

function collective(scope: Collective['scope'], operator: Collective['operator'], scan = false): Builtin {
  const each = builtin(1, (call) => {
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
  return lifted(each);
}

const lane = convert(geometry('lane'), 'i32');

/** A u64 on every device, so that one kernel suits warps of 32 and of 64. */
function ballot(call: BuiltinCall, vote: Expression): Expression {
  const { builder } = call;
  const [source, target] = [builder.variable('u64'), builder.variable('u64')];
  const own = binary('<<', convert(literal(1), 'u64'), lane);
  builder.emit({ kind: 'assign', target: source.id, value: select(convert(vote, 'bool'), own, literal(0)) });
  const sum = { kind: 'collective', scope: 'warp', operator: 'add', scan: false, ballot: true } as const;
  meet(call, { ...sum, target: target.id, source: source.id, origin: originOf(call) });
  return target;
}

function blockVote(operator: 'min' | 'max'): Builtin {
  const { lower } = collective('block', operator);
  return builtin(1, (call) =>
    convert(asScalar(lower(callOf(call.builder, call.node, [convert(call.scalar(0), 'bool')]))), 'bool'),
  );
}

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
  ballot: builtin(1, (call) => ballot(call, call.scalar(0))),
  warpAny: builtin(1, (call) => convert(ballot(call, call.scalar(0)), 'bool')),
  warpAll: builtin(1, (call) => not(ballot(call, not(call.scalar(0))))),
  blockAny: blockVote('max'),
  blockAll: blockVote('min'),
  blockSum: collective('block', 'add'),
  blockMin: collective('block', 'min'),
  blockMax: collective('block', 'max'),
  blockScan: collective('block', 'add', true),
};
