// Chooses between f32 and f64 for the open reals: the floats that are made from literals and integers alone.
//
// Lowering types them all as f32. Those that reach an f64 or an integer are moved to f64 here, so that they are what
// JavaScript computes. Their f32 uses then round them, and arithmetic on f32 data stays in f32.

import { type Expression, isReal, isSmall, type Operation } from '../../ir.js';
import type { Declared } from '../../schema.js';
import { eachExpression, eachStatement } from '../../walk.js';
import type { Builder } from '../builder.js';
import { isComparison, ordersLikeF32 } from '../comparisons.js';
import { Flow, type Test } from './flow.js';
import { isLoose, type Noted } from './notes.js';
import { convert, passesOn } from './types.js';
import { Widening } from './widening.js';

function mayBeOpen(value: Noted): boolean {
  return value.type === 'f32' && !value.exact && (isLoose(value) || passesOn(value));
}

/** Whether the value is one that was computed elsewhere, or a choice among such. */
function chooses(value: Expression): boolean {
  return passesOn(value) || (value.kind === 'operation' && (value.operator === 'min' || value.operator === 'max'));
}

function isIntegerCast(value: Expression): value is Operation {
  return isLoose(value) && value.kind === 'operation' && value.operator === 'cast';
}

/** Whether the kernel's arguments have floats, and none of them f64. */
function isSinglePrecision(declared: readonly Declared[]): boolean {
  const floats = declared.filter(({ dtype }) => /^b?f/.test(dtype));
  return floats.length > 0 && floats.every(({ dtype }) => dtype !== 'f64');
}

/** The casts and comparisons whose operands could be better in f64. */
function usesOfReals({ body }: Builder): Operation[] {
  const uses: Operation[] = [];
  eachExpression(body, (it) => {
    if (it.kind !== 'operation' || it.operands[0].type !== 'f32') return;
    if ((it.operator === 'cast' || isComparison(it.operator)) && it.operands.every(mayBeOpen)) uses.push(it);
  });
  return uses;
}

function flowOf({ arrays, body, literals, accumulators }: Builder): Flow {
  eachStatement(body, (it) => 'tile' in it && accumulators.add(~it.tile));
  return new Flow(
    body,
    (holder) =>
      !accumulators.has(holder) && (holder >= 0 || (literals.has(~holder) && arrays[~holder].dtype === 'f32')),
  );
}

/** Makes a test for the cast of an integer that may be too large for an f32. */
function largeIntegers({ arrays }: Builder, flow: Flow): Test {
  const isFollowed = (it: Expression): boolean =>
    it.kind === 'variable' ? flow.writes.has(it.id) : it.kind === 'operation' && it.operator === 'select';
  const isSmallItself = (it: Expression): boolean => {
    if (it.kind === 'constant') return Math.abs(Number(it.value)) <= 2 ** 24;
    return it.type === 'bool' || it.kind === 'narrow' || (it.kind === 'load' && isSmall(arrays[it.access.array].dtype));
  };
  const isLarge = flow.tracing((it) => !isFollowed(it) && !isSmallItself(it), isFollowed);
  return (it) => isIntegerCast(it) && isLarge(it.operands[0]);
}

export function choosePrecision(builder: Builder, declared: readonly Declared[]): void {
  const uses = usesOfReals(builder);
  if (uses.length === 0) return;

  const flow = flowOf(builder);
  const isLargeInteger = largeIntegers(builder, flow);
  const holdsLargeInteger = flow.tracing(isLargeInteger, (it) => mayBeOpen(it) && chooses(it));
  const summed = new Set<Expression | undefined>();
  eachStatement(builder.body, (it) => {
    if (it.kind === 'collective' && it.operator === 'add') summed.add(flow.writes.get(it.source)?.[0]);
  });
  const loses = (value: Noted): boolean => {
    if (!isLoose(value)) return false;
    if (summed.has(value)) return true;
    if (value.kind === 'constant') return !Object.is(Math.fround(Number(value.value)), value.value);
    return isIntegerCast(value) ? isLargeInteger(value) : !chooses(value);
  };
  const widening = new Widening(flow, { narrow: 'f32', wide: 'f64', passes: mayBeOpen, loses });

  // Nothing says which precision a comparison or Math.fround wants, so the kernel's arguments decide.
  const single = isSinglePrecision(declared);
  const needsDouble = ({ operator, type, operands }: Operation): boolean => {
    if (operator === 'cast' && type === 'f64' && isLoose(operands[0])) return true;
    if (!operands.some(widening.isLossy)) return false;
    if (operator === 'cast') return type !== 'f32' || !single;
    if (!operands.every((it) => isLoose(it) || widening.isLossy(it))) return false;
    if (operands.some(ordersLikeF32)) return !single && !operands.some(isLargeInteger);
    return !single || operands.some(holdsLargeInteger) || operands.some(isIntegerCast);
  };
  const doubled = new Set(uses.filter(needsDouble));
  if (doubled.size === 0) return;
  for (const { operands } of doubled) widening.need(operands);
  widening.apply(builder, (use, widen) => {
    if (!doubled.has(use)) return undefined;
    const operands = use.operands.map(widen);
    return use.operator === 'cast' && isReal(use.type) ? convert(operands[0], use.type) : { ...use, operands };
  });
}
