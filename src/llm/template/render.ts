// Runs a chat template as Jinja2 does. The parser's own interpreter gives JavaScript's meaning to printing, comparisons,
// string methods and loops' scopes, and a prompt that differs from the model's training by one character gets worse answers.

import { filterOf, GLOBALS } from './builtins.js';
import { attribute, slice, subscript } from './members.js';
import { operate, passes } from './operators.js';
import type { Argument, Binary, Block, Call, Expression, For, Identifier, Parameter } from './syntax.js';
import { type Callable, type Dict, isTrue, itemsOf, Namespace, str, tuple, typeName, type Value } from './values.js';

/** Variables by name. An inner scope has the outer one as its prototype. */
type Scope = Record<string, Value>;

const within = (outer: Scope | null): Scope => Object.create(outer);

function argumentsOf(written: readonly Argument[], scope: Scope): [Value[], Dict] {
  const [args, named]: [Value[], Dict] = [[], new Map()];
  for (const node of written) {
    if (node.type === 'KeywordArgumentExpression') named.set(node.key.value, evaluate(node.value, scope));
    else if (node.type === 'SpreadExpression') args.push(...itemsOf(evaluate(node.argument, scope)));
    else if (node.type !== 'KeywordSpreadExpression') args.push(evaluate(node, scope));
    else for (const [name, value] of evaluate(node.argument, scope) as Dict) named.set(name, value);
  }
  return [args, named];
}

function call({ callee, args }: Call, scope: Scope, caller?: Callable): Value {
  const target = evaluate(callee, scope);
  if (typeof target !== 'function') {
    const name = callee.type === 'MemberExpression' ? callee.property : callee;
    throw new TypeError(
      `${name.type === 'Identifier' ? `"${name.value}"` : typeName(target)} is not a function or a method that is supported`,
    );
  }
  const [positional, named] = argumentsOf(args, scope);
  return target(positional, caller ? named.set('caller', caller) : named);
}

function filter(node: Identifier | Call, value: Value, scope: Scope): Value {
  const name = node.type === 'Identifier' ? node.value : (node.callee as Identifier).value;
  const [args, named] = argumentsOf(node.type === 'Identifier' ? [] : node.args, scope);
  const test = /^is (not )?(.*)/.exec(name);
  return test ? passes(test[2], value, args[0]) === !test[1] : filterOf(name)([value, ...args], named);
}

function binary({ operator: { value: operator }, left, right }: Binary, scope: Scope): Value {
  // The parser groups `a < b < c` and `'a' + b ~ c` from the left. Jinja chains the first, and binds ~ before +.
  const inner = left.type === 'BinaryExpression' ? left : undefined;
  if (inner && /^[<>]/.test(operator) && /^[<>]/.test(inner.operator.value)) {
    return binary(inner, scope) && operate(operator, evaluate(inner.right, scope), evaluate(right, scope));
  }
  if (inner?.operator.value === '+' && operator === '~') {
    const [a, b, c] = [inner.left, inner.right, right].map((node) => evaluate(node, scope));
    return operate('~', operate(typeof a === 'string' ? '~' : '+', a, b), c);
  }
  const first = evaluate(left, scope);
  if (operator === 'and' || operator === 'or')
    return isTrue(first) === (operator === 'or') ? first : evaluate(right, scope);
  return operate(operator, first, evaluate(right, scope));
}

function evaluate(node: Expression, scope: Scope): Value {
  const of = (part: Expression | undefined): Value => part && evaluate(part, scope);
  switch (node.type) {
    case 'Identifier':
      return scope[node.value];
    case 'StringLiteral':
    case 'FloatLiteral':
      return node.value;
    case 'IntegerLiteral':
      return BigInt(node.value);
    case 'ArrayLiteral':
      return node.value.map(of);
    case 'TupleLiteral':
      return tuple(node.value.map(of));
    case 'ObjectLiteral':
      return new Map([...node.value].map(([key, value]) => [of(key), of(value)]));
    case 'MemberExpression': {
      const [object, key] = [of(node.object), node.property];
      if (key.type === 'SliceExpression') return slice(object, of(key.start), of(key.stop), of(key.step));
      return !node.computed && key.type === 'Identifier' ? attribute(object, key.value) : subscript(object, of(key));
    }
    case 'CallExpression':
      return call(node, scope);
    case 'BinaryExpression':
      return binary(node, scope);
    case 'UnaryExpression':
      return node.operator.value === 'not'
        ? !isTrue(of(node.argument))
        : operate(node.operator.value, 0n, of(node.argument));
    case 'FilterExpression':
      return filter(node.filter, of(node.operand), scope);
    case 'TestExpression':
      return passes(node.test.value, of(node.operand)) !== node.negate;
    case 'SelectExpression':
      return isTrue(of(node.test)) ? of(node.lhs) : undefined;
    case 'Ternary':
      return of(isTrue(of(node.condition)) ? node.trueExpr : node.falseExpr);
  }
  throw new SyntaxError(`${(node as Expression).type} is not supported`);
}

function assign(target: Expression, value: Value, scope: Scope): Scope {
  if (target.type === 'Identifier') scope[target.value] = value;
  else if (target.type === 'TupleLiteral') {
    const items = itemsOf(value);
    if (items.length !== target.value.length)
      throw new RangeError(`${items.length} values cannot fill ${target.value.length} names`);
    for (const [i, part] of target.value.entries()) assign(part, items[i], scope);
  } else {
    const object = target.type === 'MemberExpression' && evaluate(target.object, scope);
    if (!(object instanceof Namespace))
      throw new TypeError('only a variable or an attribute of a namespace can be set');
    object.set((target as { property: Identifier }).property.value, value);
  }
  return scope;
}

function macro(parameters: readonly Parameter[], body: Block, outer: Scope): Callable {
  return (args, named) => {
    const scope = Object.assign(within(outer), { varargs: tuple(args.slice(parameters.length)), kwargs: named });
    for (const [i, parameter] of parameters.entries()) {
      const name = parameter.type === 'Identifier' ? parameter.value : parameter.key.value;
      if (i < args.length || named.has(name)) scope[name] = i < args.length ? args[i] : named.get(name);
      else scope[name] = parameter.type === 'Identifier' ? undefined : evaluate(parameter.value, scope);
      named.delete(name);
    }
    if (named.has('caller')) scope.caller = named.get('caller');
    return textOf(body, scope);
  };
}

function loop({ loopvar, iterable, body, defaultBlock }: For, outer: Scope, output: string[]): void {
  // Each iteration starts from the outer scope, so the variables that it sets do not reach the next one.
  const scopeFor = (item: Value): Scope => assign(loopvar, item, within(outer));
  const items =
    iterable.type === 'SelectExpression'
      ? itemsOf(evaluate(iterable.lhs, outer)).filter((item) => isTrue(evaluate(iterable.test, scopeFor(item))))
      : itemsOf(evaluate(iterable, outer));
  const length = BigInt(items.length);
  for (const [i, item] of items.entries()) {
    const index0 = BigInt(i);
    const state: Scope = {
      ...{ index0, index: index0 + 1n, revindex: length - index0, revindex0: length - index0 - 1n, length },
      ...{ first: i === 0, last: i === items.length - 1, previtem: items[i - 1], nextitem: items[i + 1] },
      cycle: (choices) => choices[i % choices.length],
    };
    const scope = Object.assign(scopeFor(item), { loop: new Map(Object.entries(state)) });
    if (run(body, scope, output) === 'Break') break;
  }
  if (items.length === 0) run(defaultBlock, within(outer), output);
}

/** Returns how the block was left, if that was before its end. */
function run(block: Block, scope: Scope, output: string[]): 'Break' | 'Continue' | undefined {
  for (const node of block) {
    if (node.type === 'Break' || node.type === 'Continue') return node.type;
    if (node.type === 'If') {
      const jump = run(isTrue(evaluate(node.test, scope)) ? node.body : node.alternate, scope, output);
      if (jump) return jump;
    } else if (node.type === 'For') loop(node, scope, output);
    else if (node.type === 'Set')
      assign(node.assignee, node.value ? evaluate(node.value, scope) : textOf(node.body, scope), scope);
    else if (node.type === 'Macro') scope[node.name.value] = macro(node.args, node.body, scope);
    else if (node.type === 'CallStatement')
      output.push(str(call(node.call, scope, macro(node.callerArgs ?? [], node.body, scope))));
    else if (node.type === 'FilterStatement') output.push(str(filter(node.filter, textOf(node.body, scope), scope)));
    else if (node.type !== 'Comment') output.push(str(evaluate(node, scope)));
  }
  return undefined;
}

function textOf(block: Block, outer: Scope): string {
  const output: string[] = [];
  run(block, within(outer), output);
  return output.join('');
}

export function render(template: Block, variables: Dict): string {
  return textOf(template, Object.assign(within(null), GLOBALS, Object.fromEntries(variables)));
}
