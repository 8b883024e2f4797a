// Lays out a constant that is an array or an object, so that any part of it can be chosen at run time.

import type { DType } from '../../../base/dtype.js';
import { dtypeOf } from '../../../base/elements.js';
import { describe } from '../../../base/errors.js';
import { LIMITS } from '../../limits.js';
import { isPlainObject } from '../../schema.js';
import { refuse } from '../source/source.js';

export type Leaf = number | boolean | bigint | string;

/**
 * All the values at one path of a constant, such as `SPHERES[].centre`, in order. The items of all the lists at a path
 * are one column, and so is each field of all the objects.
 */
export type Column = { readonly name: string } & (
  | { readonly kind: 'leaves'; readonly values: readonly Leaf[]; readonly dtype?: DType }
  | { readonly kind: 'objects'; readonly fields: ReadonlyMap<string, Column> }
  | {
      readonly kind: 'lists';
      readonly items: Column;
      /** The length of each list, if they are all equal. */
      readonly length?: number;
      readonly starts: Leaves;
      readonly lengths: Leaves;
    }
);

export type Leaves = Column & { kind: 'leaves' };

const isList = (value: unknown): boolean => Array.isArray(value) || dtypeOf(value) !== undefined;

function kindOf(name: string, value: unknown): string {
  if (['number', 'boolean', 'bigint', 'string'].includes(typeof value)) return typeof value;
  if (isList(value)) return `array${dtypeOf(value) ? ` of ${dtypeOf(value)}` : ''}`;
  if (isPlainObject(value)) return `object with { ${Object.keys(value).sort().join(', ')} }`;
  return refuse(
    `${name} is ${describe(value)}. Use numbers, booleans, bigints, arrays, typed arrays and plain objects. Pass a ` +
      'buffer or a tensor as an argument.',
  );
}

export function layOut(constant: string, value: unknown): Column {
  let count = 0;
  const reserve = (more: number): void => {
    count += more;
    if (count > LIMITS.tableValues)
      refuse(`It has over ${LIMITS.tableValues} values. Upload it, and pass it as an argument.`);
  };
  const column = (name: string, values: readonly unknown[], depth: number, dtype?: DType): Column => {
    if (depth > LIMITS.dataDepth) refuse(`It is nested more than ${LIMITS.dataDepth} deep, or contains itself.`);
    const [kind, other] = new Set(values.map((it) => kindOf(name, it)));
    if (other) refuse(`One ${name} is of type ${kind} and another of type ${other}. Make them alike.`);
    const [first] = values;
    if (isPlainObject(first)) {
      const field = (key: string): [string, Column] => [
        key,
        column(
          `${name}.${key}`,
          values.map((it) => (it as typeof first)[key]),
          depth + 1,
        ),
      ];
      return { kind: 'objects', name, fields: new Map(Object.keys(first).map(field)) };
    }
    if (!isList(first)) {
      reserve(values.length);
      return { kind: 'leaves', name, values: values as Leaf[], dtype };
    }
    const lists = values as ArrayLike<unknown>[];
    const lengths = lists.map((it) => it.length);
    const starts = [0];
    for (const [at, length] of lengths.entries()) starts.push(starts[at] + length);
    const total = starts.pop() as number;
    if (total > LIMITS.tableValues) reserve(total);
    return {
      kind: 'lists',
      name,
      items: column(
        `${name}[]`,
        lists.flatMap((it) => Array.from(it)),
        depth + 1,
        dtypeOf(first),
      ),
      length: lengths.every((it) => it === lengths[0]) ? lengths[0] : undefined,
      starts: { kind: 'leaves', name, values: starts },
      lengths: { kind: 'leaves', name, values: lengths },
    };
  };
  return column(constant, [value], 0);
}
