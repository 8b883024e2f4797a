// Rewrites tile calls so that each works on whole variables, and a sum is updated in place.

import { DTYPES, type DType } from '../../../base/dtype.js';
import type { Expression, SmallType, Statement } from '../../ir.js';
import type { TileCall } from '../../tiles.js';
import { assignments, bodiesOf, eachExpression, eachStatement } from '../../walk.js';
import type { Builder } from '../builder.js';
import { errorAt, type Place } from '../source/source.js';

/** Returns the variables that are kept as packed 16-bit floats, since they are the left operands of products. */
export function prepareCalls(builder: Builder): Map<number, DType> {
  const { tiles } = builder;
  const packed = new Map<number, DType>();
  const reads = new Map<number, number>();
  eachExpression(builder.body, (it) => it.kind === 'variable' && reads.set(it.id, (reads.get(it.id) ?? 0) + 1));
  const writes = assignments(builder.body);
  const isTemporary = (id: number): boolean => reads.get(id) === 1 && writes.get(id) === 1;

  const isRounded = (id: number, dtype: DType): boolean => {
    let count = 0;
    eachStatement(builder.body, (it) => {
      if (!('target' in it) || it.target !== id) return;
      const isFill = it.kind === 'tileCall' && tiles.detailOf(it).name === 'fill';
      const value = it.kind === 'assign' ? it.value : isFill ? it.operands[0] : undefined;
      if (value?.kind === 'narrow' && value.dtype === dtype && !value.bits) count++;
    });
    return count === writes.get(id);
  };

  /** If `value` is a copy of a variable that has not changed since, this drops the copy and gives the variable. */
  const original = (value: Expression, before: Statement[]): Expression => {
    if (value.kind !== 'variable' || !isTemporary(value.id)) return value;
    const at = before.findLastIndex((it) => it.kind === 'assign' && it.target === value.id);
    const copy = before[at];
    if (copy?.kind !== 'assign' || copy.value.kind !== 'variable' || tiles.shared.has(copy.value.id)) return value;
    if (assignments(before.slice(at)).has(copy.value.id)) return value;
    before.splice(at, 1);
    return copy.value;
  };

  /** Folds `x = call`, and `x = y + product`, into the call. */
  const absorbs = (call: TileCall, next: Statement | undefined): boolean => {
    const { name } = tiles.detailOf(call);
    if (next?.kind !== 'assign' || !isTemporary(call.target) || (name !== 'product' && name !== 'fill')) return false;
    const isResult = (it: Expression): boolean => it.kind === 'variable' && it.id === call.target;
    const { value } = next;
    if (!isResult(value)) {
      const adds = name === 'product' && call.operands.length === 2 && value.kind === 'operation';
      if (!adds || value.operator !== 'add' || !value.operands.some(isResult)) return false;
      call.operands = [...call.operands, ...value.operands.filter((it) => !isResult(it))];
    }
    call.target = next.target;
    return true;
  };

  const expand = (call: TileCall, done: Statement[]): void => {
    const detail = tiles.detailOf(call);
    const assign = (target: number, value: Expression): void => {
      const statement = { kind: 'assign', target, value } as const;
      tiles.places.set(statement, tiles.places.get(call) as never);
      done.push(statement);
    };
    const copy = (value: Expression): Expression & { kind: 'variable' } => {
      const variable = builder.variable(value.type);
      assign(variable.id, value);
      return variable;
    };
    const [first, ...rest] = call.operands;
    if (detail.name === 'share' || detail.name === 'reduce' || detail.name === 'store') {
      call.operands = [copy(first), ...rest];
    } else if (detail.name === 'fill') {
      assign(call.target, first);
      call.operands = [];
    } else if (detail.name === 'product') {
      const { dtype } = detail;
      const [b, given] = rest;
      if (given && !reads.has(call.target)) {
        throw errorAt(
          tiles.places.get(call) as Place,
          't.matmul leaves its sum as it was. Write sum = t.matmul(a, b, sum).',
        );
      }
      const addend = given && original(given, done);
      let a = original(first, done);
      const isShared = a.kind === 'variable' && tiles.shared.has(a.id);
      if (!isShared && DTYPES[dtype].mma) {
        const operand = a.kind === 'narrow' && a.dtype === dtype && !a.bits ? a.operand : a;
        const kept = a.kind === 'variable' && a.id !== call.target && isRounded(a.id, dtype);
        if (!kept) a = copy({ kind: 'narrow', type: 'f32', dtype: dtype as SmallType, operand });
        packed.set((a as { id: number }).id, dtype);
      } else if (!isShared) a = copy(a);
      const adds = addend !== undefined && !(addend.kind === 'constant' && Number(addend.value) === 0);
      if (adds && !(addend.kind === 'variable' && addend.id === call.target)) assign(call.target, addend);
      const sum = { kind: 'variable', type: builder.variables[call.target].type, id: call.target } as const;
      call.operands = adds ? [a, b, sum] : [a, b];
    }
    done.push(call);
  };

  const absorb = (body: Statement[]): void => {
    for (let at = 0; at < body.length; at++) {
      const statement = body[at];
      if (statement.kind === 'tileCall' && absorbs(statement, body[at + 1])) body.splice(at + 1, 1);
      bodiesOf(statement).forEach(absorb);
    }
  };
  const visit = (body: Statement[]): void => {
    const done: Statement[] = [];
    for (const statement of body) {
      bodiesOf(statement).forEach(visit);
      if (statement.kind === 'tileCall') expand(statement, done);
      else done.push(statement);
    }
    body.splice(0, body.length, ...done);
  };
  absorb(builder.body);
  visit(builder.body);
  return packed;
}
