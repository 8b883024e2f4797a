// What a kernel's first parameter holds: its scalars and arrays, grouped as the schema groups them.

import type { Node } from 'acorn';
import { isNarrowFloat } from '../../../base/dtype.js';
import { computeType, type Expression, type Form } from '../../ir.js';
import type { Declared } from '../../schema.js';
import { asScalar, type Builder, type Meaning, type Namespace } from '../builder.js';
import { arrayOf } from '../intrinsics/memory.js';
import { withShape } from '../intrinsics/vectors.js';
import { FROZEN } from '../types/aliases.js';
import { cast } from '../types/casts.js';
import { newStruct } from './structs.js';

/** Declares the array arguments, which come first among the kernel's arrays. */
export function argumentsOf(
  builder: Builder,
  declared: readonly Declared[],
  schema: Form & { kind: 'struct' },
  node: Node,
): Namespace {
  const plain = declared.map(({ name, dtype, array, shape }, parameter): Meaning => {
    const value: Expression = { kind: 'parameter', type: computeType(dtype), id: parameter };
    if (!array) return isNarrowFloat(dtype) ? cast(value, dtype) : value;
    const id = builder.arrays.push({ name, dtype, space: 'global', parameter }) - 1;
    if (shape) builder.itemShapes.set(id, shape);
    return { kind: 'array', id };
  });
  const fieldsOf = ({ fields }: typeof schema): Map<string, Meaning> =>
    new Map(fields.map(([name, form]) => [name, meaningOf(name, form)]));
  const meaningOf = (name: string, form: Form): Meaning => {
    if (form.kind === 'plain') return plain[form.parameter];
    if (form.kind === 'struct') return { ...newStruct(builder, form, 'object'), fields: fieldsOf(form), frozen: true };
    const values = form.parameters.map((it) => asScalar(plain[it]));
    const vector = arrayOf(builder, form, values, 'copied');
    const alias = { source: FROZEN, place: builder.place(node), depth: 0 };
    for (const statement of builder.body.slice(-values.length)) builder.aliases.set(statement, alias);
    builder.nameArray(vector, name);
    return withShape(builder, vector, form.shape);
  };
  return { kind: 'namespace', name: 'the schema', members: fieldsOf(schema) };
}
