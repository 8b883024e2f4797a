// Computes a product of i32 as an index where it feeds a subscript, so that it reaches all of a very long argument.

import type { Access, Expression, Operator } from '../../ir.js';
import { eachAccess, eachStatement } from '../../walk.js';
import { isComparison } from '../comparisons.js';
import { Flow } from './flow.js';
import type { Noted } from './notes.js';
import { convert } from './types.js';
import { type Draft, Widening } from './widening.js';

const LINEAR: ReadonlySet<Operator> = new Set(['add', 'sub', 'mul', 'neg', 'select']);

function passes(value: Noted): boolean {
  if (value.exact || (value.type !== 'i32' && value.type !== 'index')) return false;
  if (value.kind !== 'operation') return value.kind === 'variable';
  if (value.operator === 'cast') return value.type === 'index' && value.operands[0].type === 'i32';
  return LINEAR.has(value.operator);
}

function loses(value: Noted): boolean {
  return value.kind === 'operation' && value.operator === 'mul' && value.type === 'i32' && !value.exact;
}

export function widenSubscripts(draft: Draft): void {
  const { arrays, body } = draft;
  const flow = new Flow(body, (holder) => holder >= 0);
  const widening = new Widening(flow, { narrow: 'i32', wide: 'index', passes, loses });
  const isArgument = (owner: object): boolean => arrays[(owner as Access).array]?.space === 'global';
  const subscripts: Expression[] = [];
  eachAccess(body, (access) => isArgument(access) && subscripts.push(access.index));
  eachStatement(body, (statement) => {
    if (statement.kind === 'tileCall' && isArgument(statement)) subscripts.push(...statement.operands);
    if ('places' in statement) for (const place of statement.places) if (isArgument(place)) subscripts.push(place.at);
  });
  const lossy = subscripts.filter((it) => widening.isLossy(it));
  if (lossy.length === 0) return;
  widening.need(lossy);

  // A guard must see the same number as the subscript that it guards.
  widening.apply(
    draft,
    (use, widen) => {
      if (!use.operands.some((it) => it.type === 'i32' && widening.readsWide(it))) return undefined;
      if (isComparison(use.operator)) return { ...use, operands: use.operands.map(widen) };
      const extends32 = use.operator === 'cast' && (use.type === 'index' || use.type === 'i64');
      return extends32 ? convert(widen(use.operands[0]), use.type) : undefined;
    },
    isArgument,
  );
}
