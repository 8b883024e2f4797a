// Lowers t.launch, with the checks that make a bad size the same fault on every device.

import type { Expression, Form, Launch, Program } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { typeName } from '../../schema.js';
import { asScalar, type Builder, type BuiltinCall, describe, type Meaning, NOTHING } from '../builder.js';
import { all, binary, not } from '../operators.js';
import { refuse } from '../source/source.js';
import { cast } from '../types/casts.js';
import { convert, integer, literal, operation } from '../types/types.js';
import { member, namesIn } from '../values/members.js';
import { checkShapes, elementsOf, shapeOf } from './vectors.js';

const DEFAULT_BLOCK = 256;

function fields(builder: Builder, meaning: Meaning): ReadonlyMap<string, Meaning> {
  if (meaning.kind !== 'namespace' && meaning.kind !== 'struct' && meaning.kind !== 'table') {
    refuse(`Expected an object, but this is ${describe(meaning)}. Write t.launch(kernel, { threads }, { args }).`);
  }
  return new Map(namesIn(builder, meaning).map((name) => [name, member(builder, meaning, name)]));
}

function argumentFor(builder: Builder, child: Program, at: number, value: Meaning): Expression | number {
  const { name, dtype, array } = child.params[at];
  if (!array) return builder.hold(cast(asScalar(value), dtype));
  if (value.kind !== 'array' || builder.arrays[value.id].space !== 'global') {
    refuse(`A child sees no shared or local memory. Pass one of this kernel's array arguments as ${name}.`);
  }
  const wanted = typeName(child.params[at]);
  const actual = typeName({
    name,
    array,
    dtype: builder.arrays[value.id].dtype,
    shape: builder.itemShapes.get(value.id),
  });
  if (actual !== wanted) refuse(`${child.name} takes ${name} as ${wanted}, not ${actual}. Make the schemas agree.`);
  return value.id;
}

function argumentsFor(builder: Builder, child: Program, args: Meaning): Launch['args'] {
  const flatten = (form: Form, value: Meaning, isWhole = false): Launch['args'] => {
    if (form.kind === 'plain') return [argumentFor(builder, child, form.parameter, value)];
    if (form.kind === 'vector') {
      checkShapes(form.shape, shapeOf(builder, value));
      return elementsOf(builder, value).map((it, at) => argumentFor(builder, child, form.parameters[at], it));
    }
    const [given, names] = [fields(builder, value), form.fields.map(([name]) => name)];
    const takes = `It takes { ${names.join(', ')} }.`;
    const extra = isWhole ? [...given.keys()].find((name) => !names.includes(name)) : undefined;
    if (extra !== undefined) refuse(`${child.name} has no argument ${extra}. ${takes}`);
    return form.fields.flatMap(([name, field]) =>
      flatten(field, given.get(name) ?? refuse(`${child.name} needs ${name}. ${takes}`)),
    );
  };
  const plain = child.params.map(({ name }, parameter) => [name, { kind: 'plain', parameter }] as const);
  return flatten(child.form ?? { kind: 'struct', fields: plain }, args, true);
}

export function launch({ builder, args, place }: BuiltinCall): Meaning {
  if (args[0].kind !== 'kernel') refuse(`Cannot launch ${describe(args[0])}. Pass the child in { kernels }.`);
  const child = args[0].program;
  if (child.cooperative) refuse(`${child.name} has a grid barrier, which a child cannot. Launch it from the host.`);
  if (child.dynamicShared) refuse(`${child.name} is a child, so it gets no sharedBytes. Give its t.shared a length.`);
  const shape = fields(builder, args[1]);
  const form = [...shape.keys()].sort().join();
  const byBlocks = form === 'block,blocks';
  if (!byBlocks && form !== 'threads') refuse('Give the size of a child as { threads } or as { blocks, block }.');
  if (!byBlocks && child.needsBlocks) refuse(`${child.name} needs whole blocks. Launch it with { blocks, block }.`);
  const size = (name: string): Expression =>
    builder.hold(integer(asScalar(shape.get(name) as Meaning), `A launch's ${name}`));
  const mostBlock = child.maxThreads ?? LIMITS.blockThreads;
  const count = size(byBlocks ? 'blocks' : 'threads');
  const block = byBlocks ? size('block') : convert(literal(Math.min(DEFAULT_BLOCK, mostBlock)), 'i32');
  const values = argumentsFor(builder, child, args[2]);

  const within = (value: Expression, least: number, most: Expression, what: string): Expression => {
    const fits = builder.hold(all(binary('>=', value, literal(least)), binary('<=', value, most)));
    builder.failIf(not(fits), { place, message: `${child.name} is launched with ${what}` }, value, most);
    return fits;
  };
  const [n, each, limit] = [count, block, literal(LIMITS.childThreads)].map((it) => convert(it, 'i32'));
  const blockFits = within(block, 1, convert(literal(mostBlock), 'i32'), 'an empty or too large block');
  const most = byBlocks ? builder.hold(operation('quot', 'i32', limit, each)) : limit;
  const countFits = within(count, 0, most, `a negative or too large number of ${byBlocks ? 'blocks' : 'threads'}`);

  if (!builder.children.includes(child)) builder.children.push(child);
  const yes = builder.collect(() => {
    const error = builder.variable('i32');
    builder.emit({
      kind: 'launch',
      kernel: builder.children.indexOf(child),
      target: error.id,
      blocks: byBlocks ? n : operation('ceilDiv', 'i32', n, each),
      block: each,
      threads: byBlocks ? binary('*', n, each) : n,
      args: values,
    });
    const message = `The device refused to launch ${child.name}. The value is its error code; if too many are pending, launch fewer and larger children`;
    builder.failIf(convert(error, 'bool'), { place, message }, error);
  });
  builder.emit({ kind: 'if', test: all(blockFits, countFits, binary('>', n, literal(0))), yes, no: [] });
  return NOTHING;
}
