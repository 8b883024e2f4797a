// Lowers expressions. Their side effects become statements, and what is left is pure.

import type * as ast from 'acorn';
import { type Expression, isReal, type Statement } from '../ir.js';
import { asScalar, type Builder, type Cell, describe, isScalar, type Meaning, NOTHING } from './builder.js';
import { arrayOf, asArray, lengthOf, load, store, subscript } from './intrinsics/memory.js';
import { COMPONENTS, component, elementsOf, elementwise, isLocal, reassign } from './intrinsics/vectors.js';
import { binary, not, select, unary } from './operators.js';
import { refuse } from './source/source.js';
import { alike } from './types/notes.js';
import { among, convert, literal, literalValue, operation, quotientOf } from './types/types.js';
import { unsupported } from './unsupported.js';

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
      return arrayOf(
        builder,
        node,
        builder.inOrder(node.elements.map((it) => () => scalar(builder, it ?? unsupported(node)))).map(asScalar),
      );
    case 'UnaryExpression':
      if (node.operator === '!') return not(condition(builder, node.argument));
      if (node.operator !== 'void') return prefixed(builder, node);
      effect(builder, node.argument);
      return NOTHING;
    case 'BinaryExpression': {
      const [a, b] = builder.inOrder([() => meaning(builder, node.left), () => meaning(builder, node.right)]);
      if (a.kind === 'string' && b.kind === 'string' && /^[=!]=/.test(node.operator)) {
        return literal((a.value === b.value) === node.operator.startsWith('='));
      }
      if (isLocal(builder, a) || isLocal(builder, b)) return elementwise(builder, node, node.operator, a, b);
      return arithmetic(builder, node.operator, asScalar(a), asScalar(b));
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
      return choose(builder, test, arm(builder, node.consequent, scalar), arm(builder, node.alternate, scalar));
    }
    case 'SequenceExpression':
      for (const part of node.expressions.slice(0, -1)) effect(builder, part);
      return builder.at(node, () => lowerExpression(builder, node.expressions[node.expressions.length - 1], used));
    case 'AssignmentExpression':
      if (/^(&&|\|\||\?\?)=$/.test(node.operator)) refuse(`Kernels have no ${node.operator}. Use an if.`);
      return (
        assignVector(builder, node) ??
        assign(builder, node.left, node.operator.slice(0, -1), () => scalar(builder, node.right), used && 'new')
      );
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
  if (node.operator !== '-' || !isLocal(builder, operand)) {
    return unary(
      node.operator,
      builder.at(node.argument, () => asScalar(operand)),
    );
  }
  return arrayOf(
    builder,
    node,
    elementsOf(builder, operand).map((value) => unary('-', value)),
    'computed',
  );
}

/** Returns nothing if the target is not a vector's name. */
function assignVector(builder: Builder, node: ast.AssignmentExpression): Meaning | undefined {
  const target = node.left.type === 'Identifier' ? lookUp(builder, node.left) : undefined;
  if (target?.kind !== 'array') return undefined;
  const symbol = node.operator.slice(0, -1);
  const operand = builder.after(symbol ? target : NOTHING, () => meaning(builder, node.right));
  reassign(builder, target, node, symbol ? elementwise(builder, node, symbol, target, operand) : operand);
  return target;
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

export function member(builder: Builder, object: Meaning, name: string): Meaning {
  if (object.kind === 'array') {
    if (name === 'length') return lengthOf(builder, object.id);
    if (COMPONENTS.includes(name)) return load(builder, component(builder, object.id, name));
    refuse(`Arrays in kernels have subscripts and length, but no ${name}. Use a loop.`);
  }
  if (object.kind !== 'namespace') refuse(`Cannot take .${name} of ${describe(object)}.`);
  const names = (): string => [...object.members.keys()].join(', ') || 'nothing';
  return object.members.get(name) ?? refuse(`There is no ${name} in ${object.name}. There is: ${names()}.`);
}

function memberExpression(builder: Builder, node: ast.MemberExpression): Meaning {
  const object = meaning(builder, node.object);
  if (!node.computed) return member(builder, object, (node.property as ast.Identifier).name);
  const key = builder.after(object, () => meaning(builder, node.property));
  if (key.kind === 'string') return member(builder, object, key.value);
  return load(builder, subscript(builder, asArray(object), asScalar(key), builder.place(node)));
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
interface Arm {
  readonly body: Statement[];
  readonly value: Expression;
}

function arm(builder: Builder, node: ast.AnyNode, lower: Lower): Arm {
  const body: Statement[] = [];
  return { body, value: builder.into(body, () => lower(builder, node)) };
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
  operand: () => Expression,
  wanted: 'old' | 'new' | false,
): Meaning {
  const update = (current: Expression, write: (value: Expression) => void): Meaning => {
    const old = wanted === 'old' ? builder.hold(current) : current;
    const [a, b] = builder.inOrder([() => (symbol ? old : NOTHING), operand]);
    const computed = symbol ? arithmetic(builder, symbol, asScalar(a), asScalar(b)) : asScalar(b);
    const value = wanted === 'new' ? builder.hold(computed) : computed;
    write(value);
    return wanted === 'old' ? old : wanted ? value : NOTHING;
  };
  if (target.type === 'Identifier') {
    const cell = lookUp(builder, target);
    if (cell.kind !== 'cell') refuse(`${target.name} cannot be assigned. Copy it to a variable with let.`);
    return update(builder.read(cell), (value) => builder.write(cell, value));
  }
  const named =
    target.type === 'MemberExpression' && !target.computed ? (target.property as ast.Identifier).name : undefined;
  if (target.type !== 'MemberExpression' || (named !== undefined && !COMPONENTS.includes(named))) {
    refuse('Only a variable or an element of an array can be assigned. Assign them one at a time.');
  }
  const owner = meaning(builder, target.object);
  const array = asArray(owner);
  return builder.after(owner, () => {
    const access = named
      ? component(builder, array, named)
      : subscript(builder, array, builder.hold(scalar(builder, target.property)), builder.place(target));
    return update(load(builder, access), (value) => {
      store(builder, access, value, symbol === '+' || symbol === '-');
      builder.elementWrites.add(builder.body.at(-1) as Statement);
    });
  });
}

function object(builder: Builder, node: ast.ObjectExpression): Meaning {
  const members = new Map<string, Meaning>();
  for (const property of node.properties) {
    if (property.type !== 'Property') unsupported(property);
    const value = meaning(builder, property.value);
    members.set(keyOf(property), isScalar(value) ? builder.holdLoosely(value) : value);
  }
  return { kind: 'namespace', name: 'an object', members };
}

export function keyOf({ key, computed }: ast.Property | ast.AssignmentProperty): string {
  if (computed) refuse('Kernels have no computed keys. Write the name itself.');
  return key.type === 'Identifier' ? key.name : String((key as ast.Literal).value);
}

function call(builder: Builder, node: ast.CallExpression, used: boolean): Meaning {
  const callee = meaning(builder, node.callee);
  const lower = (it: ast.AnyNode): Meaning =>
    it.type === 'ObjectExpression' && callee.kind === 'builtin' && callee.takesObjects
      ? object(builder, it)
      : meaning(builder, it);
  const args = builder.inOrder(node.arguments.map((argument) => () => lower(argument)));
  if (callee.kind === 'helper') return callee.inline(builder, node, args, used);
  if (callee.kind === 'kernel') refuse('A kernel cannot be called. Write t.launch(kernel, { threads }, { args }).');
  if (callee.kind !== 'builtin') refuse(`Cannot call ${describe(callee)}. Pass functions in { helpers }.`);
  const { least, most } = callee;
  if (args.length < least || args.length > most) {
    const count = least === most ? least : `${least} to ${most}`;
    refuse(`This function takes ${count} argument${most === 1 ? '' : 's'}, but is given ${args.length}.`);
  }
  const scalarAt = (at: number): Expression => builder.at(node.arguments[at], () => asScalar(args[at]));
  return callee.lower({ builder, node, place: builder.place(node), args, scalar: scalarAt });
}
