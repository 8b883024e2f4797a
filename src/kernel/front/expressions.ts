// Lowers expressions. Their side effects become statements, and what is left is pure.

import type * as ast from 'acorn';
import { type Access, type Expression, isReal, type Statement } from '../ir.js';
import { arrayLiteral, objectLiteral, valuesOf } from './aggregates.js';
import { asScalar, type Builder, type Cell, describe, isScalar, type Meaning, NOTHING } from './builder.js';
import { matrixProduct } from './intrinsics/matrices.js';
import { asArray, load, store, subscript } from './intrinsics/memory.js';
import { COMPONENTS, component, hasElements, isMatrix, mapElements } from './intrinsics/vectors.js';
import { binary, not, select, unary } from './operators.js';
import { destructure, valueFor } from './patterns.js';
import { refuse } from './source/source.js';
import { alike } from './types/notes.js';
import { among, convert, literal, literalValue, operation, quotientOf } from './types/types.js';
import { unsupported } from './unsupported.js';
import { assignItem, item, member } from './values/members.js';
import { accessTo, hasParts, type Part, partOf, readPart, writePart } from './values/parts.js';
import { aliasOf, assignField, isCopyable, keyIn, reassign } from './values/structs.js';

function scalar(builder: Builder, node: ast.AnyNode): Expression {
  return builder.at(node, () => asScalar(lowerExpression(builder, node, true)));
}

export function meaning(builder: Builder, node: ast.AnyNode): Meaning {
  return builder.at(node, () => lowerExpression(builder, node, true));
}

/** Lowers an expression whose value is not used. */
export function effect(builder: Builder, node: ast.AnyNode): void {
  const result = builder.at(node, () => lowerExpression(builder, node, false));
  // The value is unused, but it is evaluated so that its subscripts are still checked.
  if (isScalar(result)) builder.hold(result);
}

/** Lowers an expression of which only the truth is used. */
export function condition(builder: Builder, node: ast.AnyNode): Expression {
  if (node.type !== 'LogicalExpression') return convert(scalar(builder, node), 'bool');
  return builder.at(node, () => logical(builder, node, condition));
}

function lowerExpression(builder: Builder, node: ast.AnyNode, used: boolean): Meaning {
  switch (node.type) {
    case 'Literal':
      if (typeof node.value === 'string') return { kind: 'string', value: node.value };
      if (node.value === null || typeof node.value === 'object') return unsupported(node);
      return literal(node.value as number | boolean | bigint);
    case 'TemplateLiteral':
      return node.expressions.length ? unsupported(node) : { kind: 'string', value: node.quasis[0].value.cooked ?? '' };
    case 'Identifier': {
      const binding = lookUp(builder, node);
      return binding.kind === 'cell' ? builder.read(binding) : binding;
    }
    case 'MemberExpression':
      return memberExpression(builder, node);
    case 'ArrayExpression':
      return arrayLiteral(builder, node, meaning);
    case 'ObjectExpression':
      return objectLiteral(builder, node, meaning);
    case 'UnaryExpression':
      if (node.operator === '!' && node.argument.type === 'LogicalExpression')
        return not(condition(builder, node.argument));
      if (node.operator !== 'void') return prefixed(builder, node);
      effect(builder, node.argument);
      return NOTHING;
    case 'BinaryExpression': {
      const [a, b] = builder.inOrder([() => meaning(builder, node.left), () => meaning(builder, node.right)]);
      if (a.kind === 'string' && b.kind === 'string' && /^[=!]=/.test(node.operator)) {
        return literal((a.value === b.value) === node.operator.startsWith('='));
      }
      return operate(builder, node, node.operator, a, b);
    }
    case 'LogicalExpression': {
      if (used || node.operator === '??') return logical(builder, node, scalar);
      const test = condition(builder, node.left);
      branch(builder, node.operator === '&&' ? test : not(test), () => effect(builder, node.right));
      return NOTHING;
    }
    case 'ConditionalExpression': {
      const test = condition(builder, node.test);
      if (!used) {
        branch(
          builder,
          test,
          () => effect(builder, node.consequent),
          () => effect(builder, node.alternate),
        );
        return NOTHING;
      }
      if (test.kind === 'constant') return meaning(builder, test.value ? node.consequent : node.alternate);
      return conditional(builder, node, test);
    }
    case 'SequenceExpression':
      for (const part of node.expressions.slice(0, -1)) effect(builder, part);
      return builder.at(node, () => lowerExpression(builder, node.expressions[node.expressions.length - 1], used));
    case 'AssignmentExpression':
      if (/^(&&|\|\||\?\?)=$/.test(node.operator)) refuse(`Kernels have no ${node.operator}. Use an if.`);
      if (node.left.type.endsWith('Pattern')) return assignParts(builder, node, used);
      return assign(builder, node.left, node.operator.slice(0, -1), () => meaning(builder, node.right), used && 'new');
    case 'UpdateExpression':
      return assign(builder, node.argument, node.operator[0], () => literal(1), used && (node.prefix ? 'new' : 'old'));
    case 'CallExpression':
      return call(builder, node, used);
    default:
      return unsupported(node);
  }
}

function prefixed(builder: Builder, node: ast.UnaryExpression): Meaning {
  const operand = meaning(builder, node.argument);
  const apply = (value: Expression): Expression => (node.operator === '!' ? not(value) : unary(node.operator, value));
  if (hasElements(builder, operand)) return mapElements(builder, node, [operand], apply);
  return apply(builder.at(node.argument, () => asScalar(operand)));
}

function operate(builder: Builder, key: object, symbol: string, a: Meaning, b: Meaning): Meaning {
  if (!hasElements(builder, a) && !hasElements(builder, b))
    return arithmetic(builder, symbol, asScalar(a), asScalar(b));
  if (symbol === '**' && isMatrix(builder, a))
    refuse('A matrix has no **. Multiply it by itself, or use Math.pow for its elements.');
  const product = symbol === '*' ? matrixProduct(builder, key, a, b) : undefined;
  return product ?? mapElements(builder, key, [a, b], (x, y) => arithmetic(builder, symbol, x, y));
}

function lookUp(builder: Builder, node: ast.Identifier): Meaning | Cell {
  const { scopes, bindings } = builder.frame;
  const { name } = node;
  const declaration = scopes.declarations.get(node);
  if (declaration) return bindings.get(declaration) ?? refuse(`${name} is used before its declaration. Move that up.`);
  return (
    builder.globals.get(name) ??
    refuse(
      `${name} is not defined in the kernel, which cannot capture variables. Add it to the schema, or pass it in ` +
        `{ constants } or { helpers }. If the code is minified, take those from the kernel's third parameter.`,
    )
  );
}

function memberExpression(builder: Builder, node: ast.MemberExpression): Meaning {
  const found = reach(builder, node);
  return found.kind === 'part' ? readPart(builder, found, node) : found;
}

/** A part of an array is not read until the last subscript, so that `m[i][j]` reads one element. */
function reach(builder: Builder, node: ast.MemberExpression): Meaning | Part {
  const [object, key] = objectAndKey(builder, node);
  if (object.kind === 'part') return object;
  return typeof key === 'string' ? member(builder, object, key) : item(builder, object, key, node);
}

/** Lowers both sides of a member expression. If it picks a part of an array, the first result is that part. */
function objectAndKey(builder: Builder, node: ast.MemberExpression): [Meaning | Part, string | Expression] {
  const inner = node.object;
  const object =
    inner.type === 'MemberExpression' ? builder.at(inner, () => reach(builder, inner)) : meaning(builder, inner);
  const whole = object.kind === 'part' ? ({ kind: 'array', id: object.id } as const) : object;
  const given: Meaning = node.computed
    ? builder.after(whole, () => meaning(builder, node.property))
    : { kind: 'string', value: (node.property as ast.Identifier).name };
  let key = given.kind === 'string' ? given.value : asScalar(given);
  if (object.kind === 'part' && object.shape.length === 1 && typeof key === 'string' && COMPONENTS.includes(key)) {
    if (COMPONENTS.indexOf(key) < object.shape[0]) key = literal(COMPONENTS.indexOf(key));
  }
  if (typeof key !== 'string' && hasParts(builder, object)) return [partOf(builder, object, key, node), key];
  return [object.kind === 'part' ? readPart(builder, object, inner) : object, key];
}

function arithmetic(builder: Builder, symbol: string, a: Expression, b: Expression): Expression {
  // A square is common, and a multiplication is far cheaper than a power.
  if (symbol === '**' && literalValue(b) === 2 && isReal(a.type) && literalValue(a) === undefined) {
    const base = builder.hold(a);
    return binary('*', base, base);
  }
  // Wrapping a float to 32 bits reads it twice.
  const wraps = (it: Expression): boolean => isReal(it.type) && /^([&|^]|<<|>>>?)$/.test(symbol) && !quotientOf(it);
  const value = binary(symbol, wraps(a) ? builder.hold(a) : a, wraps(b) ? builder.hold(b) : b);
  builder.hasProduct ||= symbol === '*' && value.type === 'i32' && value.kind !== 'constant';
  return value;
}

/** A branch that a constant rules out is not compiled, so it may hold code that only suits other constants. */
export function branch(builder: Builder, test: Expression, yes: () => void, no: () => void = () => {}): void {
  if (test.kind === 'constant') (test.value ? yes : no)();
  else builder.emit({ kind: 'if', test, yes: builder.collect(yes), no: builder.collect(no) });
}

type Lower = (builder: Builder, node: ast.AnyNode) => Expression;

/** A value that is evaluated only on some paths, with the statements that lead up to it. */
interface Arm<Value = Expression> {
  readonly body: Statement[];
  readonly value: Value;
}

function arm<Value>(
  builder: Builder,
  node: ast.AnyNode,
  lower: (builder: Builder, node: ast.AnyNode) => Value,
): Arm<Value> {
  const body: Statement[] = [];
  return { body, value: builder.into(body, () => lower(builder, node)) };
}

function conditional(builder: Builder, node: ast.ConditionalExpression, test: Expression): Meaning {
  const [yes, no] = [node.consequent, node.alternate].map((it) => arm(builder, it, meaning));
  if (isScalar(yes.value) && isScalar(no.value)) return choose(builder, test, yes as Arm, no as Arm);
  const fixed = [yes, no].find(({ value }) => !isScalar(value) && !isCopyable(builder, value));
  if (fixed)
    refuse(
      `This is ${describe(fixed.value)}, which cannot be chosen at run time. Choose between its elements, or use an if.`,
    );
  const result = builder.into(yes.body, () => aliasOf(builder, node, node, yes.value));
  builder.into(no.body, () => reassign(builder, result, node, no.value));
  builder.emit({ kind: 'if', test, yes: yes.body, no: no.body });
  return result as Meaning;
}

function choose(builder: Builder, test: Expression, yes: Arm, no: Arm): Expression {
  const choice = select(test, yes.value, no.value);
  if (yes.body.length + no.body.length === 0) return choice;
  const result = builder.variable(choice.type);
  for (const { body, value } of [yes, no]) {
    body.push({ kind: 'assign', target: result.id, value: among(value, result.type) });
  }
  builder.emit({ kind: 'if', test, yes: yes.body, no: no.body });
  return alike(result, choice);
}

function logical(builder: Builder, node: ast.LogicalExpression, lower: Lower): Expression {
  if (node.operator === '??') refuse('Kernels have no ?? operator, since no value is null. Use ?: instead.');
  const isAnd = node.operator === '&&';
  const left = lower(builder, node.left);
  if (left.kind === 'constant') return Boolean(left.value) === isAnd ? lower(builder, node.right) : left;
  const right = arm(builder, node.right, lower);
  if (left.type === 'bool' && right.value.type === 'bool' && right.body.length === 0) {
    return operation(isAnd ? 'and' : 'or', 'bool', left, right.value);
  }
  const kept: Arm = { body: [], value: builder.hold(left) };
  const test = convert(kept.value, 'bool');
  return isAnd ? choose(builder, test, right, kept) : choose(builder, test, kept, right);
}

/** `symbol` is the operator of a compound assignment, or empty. `wanted` says which value is the result. */
function assign(
  builder: Builder,
  target: ast.AnyNode,
  symbol: string,
  operand: () => Meaning,
  wanted: 'old' | 'new' | false,
): Meaning {
  const update = (current: () => Meaning, write: (value: Meaning) => void): Meaning => {
    const before = symbol ? current() : NOTHING;
    if (wanted === 'old' && !isScalar(before))
      refuse(`Only a number has a value before ${symbol + symbol}. Use ${symbol}= 1.`);
    const old = wanted === 'old' ? builder.hold(asScalar(before)) : before;
    const [a, b] = builder.inOrder([() => old, operand]);
    const computed = symbol ? operate(builder, keyIn(target, 'new'), symbol, a, b) : b;
    const value = wanted === 'new' && isScalar(computed) ? builder.hold(computed) : computed;
    write(value);
    return wanted === 'old' ? old : wanted ? value : NOTHING;
  };
  if (target.type === 'Identifier') {
    const named = lookUp(builder, target);
    if (!builder.frame.scopes.declarations.has(target))
      refuse(`${target.name} cannot be assigned. Copy it to a variable with let.`);
    return update(
      () => (named.kind === 'cell' ? builder.read(named) : named),
      (value) => reassign(builder, named, target, value),
    );
  }
  if (target.type !== 'MemberExpression') return unsupported(target);
  const updateElement = (access: Access): Meaning =>
    update(
      () => load(builder, access),
      (value) => {
        store(builder, access, asScalar(value), symbol === '+' || symbol === '-');
        builder.elementWrites.add(builder.body.at(-1) as Statement);
      },
    );
  const [owner, given] = objectAndKey(builder, target);
  if (owner.kind === 'part') {
    return builder.after({ kind: 'array', id: owner.id }, () => {
      if (owner.shape.length === 0) return updateElement(accessTo(builder, owner, target));
      return update(
        () => readPart(builder, owner, target),
        (value) => writePart(builder, owner, target, value),
      );
    });
  }
  const key = typeof given === 'string' ? given : builder.hold(given);
  return builder.after(owner, () => {
    if (owner.kind === 'struct' && typeof key === 'string') {
      return update(
        () => member(builder, owner, key),
        (value) => assignField(builder, owner, key, value, target),
      );
    }
    if (owner.kind === 'struct' && typeof key !== 'string') {
      return update(
        () => item(builder, owner, key, target),
        (value) => assignItem(builder, owner, key, value, target),
      );
    }
    if (owner.kind === 'table')
      refuse(
        `${owner.column.name} is a constant, so it cannot be changed. Copy it first, with t.vector(it) or { ...it }.`,
      );
    if (typeof key !== 'string') return updateElement(subscript(builder, asArray(owner), key, builder.place(target)));
    if (owner.kind === 'array' && COMPONENTS.includes(key)) return updateElement(component(builder, owner.id, key));
    return refuse('Only a variable, a field of an object or an element of an array can be assigned.');
  });
}

/** An assignment to a pattern, as in `[a, b] = [b, a]`. */
function assignParts(builder: Builder, { left, right }: ast.AssignmentExpression, used: boolean): Meaning {
  if (used) refuse('An assignment to a pattern has no value in a kernel. Make it a statement of its own.');
  const value = valueFor(builder, left, right, meaning);
  const give = (target: ast.AnyNode, part: Meaning): void => {
    const held = isScalar(part) ? builder.hold(part) : part;
    builder.after(held, () => assign(builder, target, '', () => held, false));
  };
  destructure(builder, left, value, { lower: meaning, give });
  return NOTHING;
}

function call(builder: Builder, node: ast.CallExpression, used: boolean): Meaning {
  const callee = meaning(builder, node.callee);
  const self = (callee.kind === 'builtin' && callee.self) || NOTHING;
  const lower = (callee.kind === 'builtin' && callee.lowerArgument) || meaning;
  const given = builder.after(self, () => valuesOf(builder, node.arguments, lower));
  const args = given.map(([value]) => value);
  if (callee.kind === 'helper') return callee.inline(builder, node, args, used);
  if (callee.kind === 'kernel') refuse('A kernel cannot be called. Write t.launch(kernel, { threads }, { args }).');
  if (callee.kind !== 'builtin') refuse(`Cannot call ${describe(callee)}. Pass functions in { helpers }.`);
  const { least, most } = callee;
  if (args.length < least || args.length > most) {
    const count = least === most ? least : `${least} to ${most}`;
    refuse(`This function takes ${count} argument${most === 1 ? '' : 's'}, but is given ${args.length}.`);
  }
  const scalarAt = (at: number): Expression => builder.at(given[at][1], () => asScalar(args[at]));
  return callee.lower({ builder, node, place: builder.place(node), args, scalar: scalarAt });
}
