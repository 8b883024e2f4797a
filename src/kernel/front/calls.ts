// Inlines the body of a helper, or of the kernel itself.

import type * as ast from 'acorn';
import type { Statement } from '../ir.js';
import { type Builder, type Frame, type Helper, type Meaning, NOTHING, type Routine } from './builder.js';
import { meaning } from './expressions.js';
import { refuse } from './source/source.js';
import { bind, giveResult, statement } from './statements.js';
import { Inferred } from './types/slots.js';

export function inline(
  builder: Builder,
  name: string,
  routine: Routine,
  call: ast.Node,
  args: readonly Meaning[],
  wantsResult: boolean,
): Meaning {
  for (let frame: Frame | undefined = builder.frame; frame; frame = frame.caller) {
    if (frame.source === routine.source) refuse(`${name} calls itself, and kernels have no recursion. Use a loop.`);
  }
  const { params } = routine.source.node;
  const needed = params.findLastIndex((param) => param.type !== 'AssignmentPattern') + 1;
  if (args.length < needed) refuse(`${name} takes ${needed} arguments, but is given ${args.length}.`);
  const { calls } = builder.frame.inferred;
  const inferred = calls.get(call) ?? new Inferred();
  calls.set(call, inferred);
  return enter(builder, routine, inferred, args, wantsResult);
}

/** An arrow function that is written as an argument. It sees the names of the function around it. */
export function closureOf({ frame }: Builder, node: ast.ArrowFunctionExpression): Helper {
  const routine = { source: frame.source, scopes: { ...frame.scopes, hoisted: [] } };
  return {
    kind: 'helper',
    inline(builder, _, args, wantsResult) {
      const inferred = frame.inferred.calls.get(node) ?? new Inferred();
      frame.inferred.calls.set(node, inferred);
      return enter(builder, routine, inferred, args, wantsResult, { node, bindings: frame.bindings });
    },
  };
}

/** Whether control can reach the end of `body`. */
function completes(body: readonly Statement[]): boolean {
  return body.every((it) => {
    if (it.kind === 'if') return completes(it.yes) || completes(it.no);
    return it.kind === 'loop' ? !(it.test.kind === 'constant' && it.test.value) : it.kind !== 'exit';
  });
}

export function frameFor(
  builder: Builder,
  routine: Routine,
  inferred: Inferred,
  args: readonly Meaning[],
  wantsResult: boolean,
): Frame {
  const [caller, end] = [builder.frame, builder.label()];
  return { ...routine, caller, inferred, args, bindings: new Map(), jumps: [], end, wantsResult };
}

export function enter(
  builder: Builder,
  routine: Routine,
  inferred: Inferred,
  args: readonly Meaning[],
  wantsResult: boolean,
  closure?: { readonly node: ast.Function; readonly bindings: Frame['bindings'] },
): Meaning {
  const caller: Frame | undefined = builder.frame;
  const frame = frameFor(builder, routine, inferred, args, wantsResult);
  const { params, body } = closure?.node ?? routine.source.node;
  for (const [name, bound] of closure?.bindings ?? []) frame.bindings.set(name, bound);
  builder.frame = frame;
  for (const [at, param] of params.entries()) bind(builder, param, args[at] ?? NOTHING);
  for (const declaration of routine.scopes.hoisted) {
    const cell = builder.cell(declaration, declaration.name);
    frame.bindings.set(declaration, cell);
    builder.clear(cell);
  }

  const statements = body.type === 'BlockStatement' ? body.body : [];
  const last = statements.at(-1);
  const tail = body.type !== 'BlockStatement' ? body : last?.type === 'ReturnStatement' ? last.argument : undefined;
  let result = NOTHING;
  builder.block(frame.end, () => {
    const start = builder.body.length;
    for (const node of tail ? statements.slice(0, -1) : statements) statement(builder, node);
    // With a single return the result needs no variable, so it may be any array or a literal.
    if (tail && wantsResult && !frame.result) result = meaning(builder, tail);
    else if (tail) giveResult(builder, tail);
    else if (frame.result && completes(builder.body.slice(start))) {
      throw routine.source.error(body.end - 1, 'The helper can reach its end without a result. Return one here too.');
    }
  });
  builder.frame = caller;
  return frame.result?.kind === 'cell' ? builder.read(frame.result) : (frame.result ?? result);
}
