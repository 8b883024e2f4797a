// Lowers statements and declarations.

import type * as ast from 'acorn';
import type { Expression, Statement } from '../ir.js';
import { asScalar, type Builder, isScalar, type Meaning, NOTHING } from './builder.js';
import { branch, condition, effect, meaning } from './expressions.js';
import { not } from './operators.js';
import { destructure, valueFor } from './patterns.js';
import type { Declaration } from './source/scopes.js';
import { refuse } from './source/source.js';
import { geometry, literal } from './types/types.js';
import { unsupported } from './unsupported.js';
import { aliasOf, isCopyable, markReassigned, mayBeOverwritten, reassign } from './values/structs.js';

/** Gives the names in `pattern` their meanings. `value` is absent for `let x;`. */
export function bind(builder: Builder, pattern: ast.AnyNode, value: Meaning | undefined): void {
  if (pattern.type === 'Identifier') builder.at(pattern, () => bindName(builder, pattern, value));
  else {
    const give = (name: ast.AnyNode, part: Meaning): void => bindName(builder, name as ast.Identifier, part);
    destructure(builder, pattern, value ?? NOTHING, { lower: meaning, give });
  }
}

function bindName(builder: Builder, node: ast.Identifier, given: Meaning | undefined): void {
  const { scopes, bindings } = builder.frame;
  const declaration = scopes.declarations.get(node) as Declaration;
  const { name } = declaration;
  const copied =
    given &&
    isCopyable(builder, given) &&
    (declaration.reassigned || mayBeOverwritten(builder, given)) &&
    bindings.get(declaration)?.kind !== 'cell';
  const copy = copied ? (aliasOf(builder, declaration, node, given) as Meaning) : undefined;
  if (copy && declaration.reassigned) markReassigned(builder, copy, builder.frame);
  const value = copy ?? given;
  if (value && (copy || !declaration.reassigned)) {
    builder.nameArray(value, name);
    bindings.set(declaration, isScalar(value) ? builder.hold(value, name) : value);
    return;
  }
  if (value && !isScalar(value))
    refuse(
      `${name} is reassigned, so it can hold only a number, a boolean or, if declared with let, a vector or an object. Use const.`,
    );
  const hoisted = bindings.get(declaration);
  const cell = hoisted?.kind === 'cell' ? hoisted : builder.cell(declaration, name);
  bindings.set(declaration, cell);
  if (value) builder.write(cell, asScalar(value), !hoisted);
  else if (!hoisted) builder.clear(cell);
}

/** `names` are the labels written before the statement. */
export function statement(builder: Builder, node: ast.AnyNode, names: readonly string[] = []): void {
  builder.at(node, () => {
    const { frame } = builder;
    switch (node.type) {
      case 'EmptyStatement':
        return;
      case 'ExpressionStatement':
        return effect(builder, node.expression);
      case 'BlockStatement':
        for (const inner of node.body) statement(builder, inner);
        return;
      case 'VariableDeclaration':
        if (node.kind.includes('using')) refuse('Kernels have nothing to dispose of. Use const.');
        for (const { id, init } of node.declarations)
          bind(builder, id, init ? valueFor(builder, id, init, meaning) : undefined);
        return;
      case 'IfStatement': {
        const otherwise = (): void => void (node.alternate && statement(builder, node.alternate));
        return branch(builder, condition(builder, node.test), () => statement(builder, node.consequent), otherwise);
      }
      case 'ForStatement':
      case 'WhileStatement':
      case 'DoWhileStatement':
        return loop(builder, node, names);
      case 'LabeledStatement': {
        const end = builder.label();
        const all = [...names, node.label.name];
        frame.jumps.push({ names: all, end });
        builder.block(end, () => statement(builder, node.body, all));
        frame.jumps.pop();
        return;
      }
      case 'BreakStatement':
      case 'ContinueStatement': {
        const name = node.label?.name;
        const target = frame.jumps.findLast((it) => (name ? it.names.includes(name) : it.next));
        // The parser has refused any jump with no target.
        const label = node.type === 'BreakStatement' ? target?.end : target?.next;
        return label && builder.exit(label);
      }
      case 'ReturnStatement':
        if (node.argument) giveResult(builder, node.argument);
        else if (frame.wantsResult) refuse("The helper's result is used, but this returns none. Return a value.");
        return builder.exit(frame.end);
      default:
        return unsupported(node);
    }
  });
}

export function giveResult(builder: Builder, node: ast.AnyNode): void {
  const { frame } = builder;
  if (!frame.wantsResult) {
    effect(builder, node);
    return;
  }
  const value = meaning(builder, node);
  builder.at(node, () => {
    if (frame.result) reassign(builder, frame.result, node, value);
    else frame.result = aliasOf(builder, frame.source, node, isCopyable(builder, value) ? value : asScalar(value));
  });
}

type LoopNode = ast.ForStatement | ast.WhileStatement | ast.DoWhileStatement;

function loop(builder: Builder, node: LoopNode, names: readonly string[]): void {
  const { jumps } = builder.frame;
  const [end, next] = [builder.label(), builder.label()];
  const leaveUnless = (test: Expression): void => branch(builder, not(test), () => builder.exit(end));
  if (node.type === 'ForStatement' && node.init) {
    (node.init.type === 'VariableDeclaration' ? statement : effect)(builder, node.init);
  }
  builder.block(end, () => {
    let test: Expression = literal(true);
    const body: Statement[] = [];
    builder.into(body, () => {
      if (node.type !== 'DoWhileStatement' && node.test) {
        test = condition(builder, node.test);
        if (node.type === 'ForStatement') widenCounter(builder, node, test);
      }
      if (body.length > 0) {
        leaveUnless(test);
        test = literal(true);
      }
      jumps.push({ names, end, next });
      builder.block(next, () => statement(builder, node.body));
      jumps.pop();
      if (node.type === 'ForStatement' && node.update) effect(builder, node.update);
      if (node.type === 'DoWhileStatement') leaveUnless(condition(builder, node.test));
    });
    builder.emit({ kind: 'loop', test, body });
  });
}

/** In `for (let i = 0; i < x.length; i++)`, an i32 would never reach the end of a very long array. */
function widenCounter(builder: Builder, node: ast.ForStatement, test: Expression): void {
  if (node.test?.type !== 'BinaryExpression' || node.test.left.type !== 'Identifier') return;
  if (test.kind !== 'operation' || test.operands[0].type !== 'index') return;
  const { scopes, bindings } = builder.frame;
  const declaration = scopes.declarations.get(node.test.left);
  const counter = declaration && bindings.get(declaration);
  if (counter?.kind === 'cell') builder.widen(counter, geometry('global'));
}
