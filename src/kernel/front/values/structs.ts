// Structs, and the copies that let a name or a field refer to different vectors or structs as a kernel runs.
//
// Which struct a name refers to is known at compile time, so names share one as they do in JavaScript. A name or a field
// that is reassigned has storage of its own instead, and types/aliases.ts refuses a kernel in which that could show.

import type { Node } from 'acorn';
import { getOrInsert, memoiseWeakly } from '../../../base/containers/memoise.js';
import type { Statement } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import {
  type Builder,
  type Cell,
  describe,
  type Frame,
  isScalar,
  type Meaning,
  type Struct,
  type Table,
} from '../builder.js';
import { copyOf, isVector, overwrite } from '../intrinsics/vectors.js';
import { refuse } from '../source/source.js';
import { FROZEN } from '../types/aliases.js';
import { tableField, tableKeys } from './tables.js';

type Stored = Meaning | Cell;

const keysUnder = memoiseWeakly((_: object) => new Map<string, object>());

/** A key for the inferred type of a part of what `key` stands for. It is the same in every pass. */
export function keyIn(key: object, name: string): object {
  return getOrInsert(keysUnder(key), name, () => ({}));
}

/** Whether a name can be reassigned from this, though it is not a scalar. */
export function isCopyable(builder: Builder, value: Stored): boolean {
  if (value.kind === 'cell') return false;
  if (value.kind !== 'table') return value.kind === 'struct' || isVector(builder, value);
  return isVector(builder, value) || value.column.kind === 'objects' || isShortList(builder, value);
}

function isShortList(builder: Builder, table: Table): boolean {
  const { length = Infinity } = tableKeys(builder, table) ?? {};
  return length <= LIMITS.vectorElements;
}

function identityOf(value: Stored): number | Struct | undefined {
  return value.kind === 'array' ? value.id : value.kind === 'struct' ? value : undefined;
}

/** Notes that the storage is overwritten when a name of this call is reassigned, or when a field is. */
export function markReassigned(builder: Builder, value: Stored, owner: Frame | 'field'): void {
  const identity = identityOf(value);
  if (identity === undefined || !isCopyable(builder, value) || builder.reassigned.get(identity) === 'field') return;
  builder.reassigned.set(identity, owner);
  if (value.kind === 'struct') for (const field of value.fields.values()) markReassigned(builder, field, owner);
}

/** Whether the running call could overwrite the value's storage, so that a new name for it needs a copy. */
export function mayBeOverwritten({ reassigned, frame }: Builder, value: Meaning): boolean {
  const owner = reassigned.get(identityOf(value) ?? -1);
  if (owner !== 'field') return owner === frame;
  // A helper can assign the field that holds an argument only through another of its arguments.
  const holds = (outer: Stored): boolean =>
    outer.kind === 'struct' &&
    [...outer.fields.values()].some((it) => identityOf(it) === identityOf(value) || holds(it));
  return !frame.args.some((it) => identityOf(it) === identityOf(value)) || frame.args.some(holds);
}

export function newStruct(builder: Builder, key: object, form: Struct['form']): Struct {
  const { inferred } = builder.frame;
  return { kind: 'struct', form, key, inferred, fields: new Map() };
}

/**
 * A field that nothing assigns or copies keeps its value as a `const` does, so it may be a constant, a dtype or any array.
 * An earlier pass has found the others.
 */
export function addField(builder: Builder, struct: Struct, name: string, value: Meaning, node: Node): void {
  const key = keyIn(struct.key, name);
  const { variable, assigned } = struct.inferred.slot(key);
  const isCopied = variable || builder.reassigned.has(identityOf(value) ?? -1);
  let field: Stored = value;
  if (isCopied) field = copy(builder, value, undefined, key, { node, name, depth: 0 });
  else if (isScalar(value)) field = builder.hold(value, name);
  builder.nameArray(field, name);
  if (assigned) markReassigned(builder, field, 'field');
  struct.fields.set(name, field);
}

export function structOf(
  builder: Builder,
  node: Node,
  form: Struct['form'],
  entries: Iterable<readonly [string | number, Meaning]>,
  key: object = node,
): Struct {
  const struct = newStruct(builder, key, form);
  for (const [name, value] of entries) addField(builder, struct, String(name), value, node);
  return struct;
}

export function keysOf(builder: Builder, value: Struct | Table): string[] {
  if (value.kind === 'struct') return [...value.fields.keys()];
  return (
    tableKeys(builder, value) ?? refuse(`The length of ${value.column.name} is known only at run time. Use a loop.`)
  );
}

export function formOf(value: Struct | Table): Struct['form'] {
  return value.kind === 'struct' ? value.form : value.column.kind === 'objects' ? 'object' : 'list';
}

function storedIn(struct: Struct, name: string): Stored {
  const names = struct.form === 'generator' ? 'uniform, normal, integer, word' : [...struct.fields.keys()].join(', ');
  return (
    struct.fields.get(name) ?? refuse(`There is no ${name} in this ${struct.form}. There is: ${names || 'nothing'}.`)
  );
}

function read(builder: Builder, stored: Stored): Meaning {
  return stored.kind === 'cell' ? builder.read(stored) : stored;
}

export function fieldOf(builder: Builder, value: Struct | Table, name: string): Meaning {
  return value.kind === 'table' ? tableField(builder, value, name) : read(builder, storedIn(value, name));
}

/** Gives a field storage of its own. If it had none, this pass goes on only to find more such fields. */
function variableField(builder: Builder, struct: Struct, name: string, node: Node): Stored {
  const [stored, key] = [storedIn(struct, name), keyIn(struct.key, name)];
  const slot = struct.inferred.slot(key);
  if (slot.variable) return stored;
  slot.variable = true;
  builder.slots.repeat();
  const own = copy(builder, stored, undefined, {}, { node, name, depth: 0 });
  struct.fields.set(name, own);
  return own;
}

export function assignField(builder: Builder, struct: Struct, name: string, value: Meaning, node: Node): void {
  if (struct.frozen)
    refuse(`${name} belongs to an argument, which cannot be changed. Copy that first, as in { ...it }.`);
  const target = variableField(builder, struct, name, node);
  const slot = struct.inferred.slot(keyIn(struct.key, name));
  if (target.kind !== 'cell' && !slot.assigned) {
    slot.assigned = true;
    builder.slots.repeat();
  }
  copy(builder, value, target, struct.key, { node, name, depth: 0, toField: true });
}

/** How a value is copied. `depth` counts the structs between the whole value and the part that is being copied. */
interface Copying {
  readonly node: Node;
  readonly name: string;
  readonly depth: number;
  readonly toField?: boolean;
  readonly frozen?: boolean;
}

function mismatch(target: Stored, value: Stored, { name, depth, toField }: Copying): never {
  const show = (it: Stored): string => {
    if (it.kind === 'cell' || isScalar(it)) return 'a number or a boolean';
    return it.kind === 'struct' && it.form === 'object' ? `{ ${[...it.fields.keys()].join(', ')} }` : describe(it);
  };
  const what = depth > 0 || toField ? `The field ${name}` : 'This';
  if (show(target) !== show(value))
    refuse(
      `${what} is ${show(target)} in one place and ${show(value)} in another. Give them one form, from the declaration on.`,
    );
  return refuse(`${what} is ${show(target)} that differs between two places, and cannot be chosen at run time.`);
}

/** Copies `value` to `target`, or to new storage under `key` if there is no target. */
function copy(builder: Builder, value: Stored, target: Stored | undefined, key: object, how: Copying): Stored {
  const { node, name, depth, toField } = how;
  const frozen = how.frozen || value.kind === 'table' || (value.kind === 'struct' && value.frozen);
  const start = builder.body.length;
  const noted = (made: Stored, source: number | undefined): Stored => {
    if (source === undefined && !frozen && !toField) return made;
    const alias = { source: frozen ? FROZEN : source, place: builder.place(node), depth, toField };
    const isCopy = (it: Statement): boolean => it.kind === 'store' || it === builder.body.at(-1);
    for (const statement of builder.body.slice(start)) if (isCopy(statement)) builder.aliases.set(statement, alias);
    return made;
  };
  if (value.kind === 'cell' || isScalar(value)) {
    if (target && target.kind !== 'cell') mismatch(target, value, how);
    const cell = target ?? builder.cell(key, name);
    builder.write(cell, value.kind === 'cell' ? builder.read(value) : value, !target);
    return noted(cell, value.kind === 'cell' && depth > 0 ? value.id : undefined);
  }
  if (target && target.kind !== 'cell' && isSame(target, value)) return target;
  if (isVector(builder, value)) {
    if (target && (target.kind !== 'array' || !builder.literals.has(target.id))) mismatch(target, value, how);
    const made = target ? overwrite(builder, target, value) : copyOf(builder, key, value);
    if (depth > 0) builder.nameArray(made, name);
    return noted(made, value.kind === 'array' ? ~value.id : undefined);
  }
  if ((value.kind !== 'struct' && value.kind !== 'table') || !isCopyable(builder, value)) {
    return target ? mismatch(target, value, how) : value;
  }
  const [names, form] = [keysOf(builder, value), formOf(value)];
  if (target && (target.kind !== 'struct' || target.form !== form)) mismatch(target, value, how);
  if (target && (target.fields.size !== names.length || !names.every((it) => target.fields.has(it)))) {
    mismatch(target, value, how);
  }
  if (target) builder.checkUnused(target);
  const struct = target ?? newStruct(builder, key, form);
  for (const name of names) {
    const source =
      value.kind === 'struct' && !frozen ? variableField(builder, value, name, node) : fieldOf(builder, value, name);
    const inner = keyIn(struct.key, name);
    const field = copy(builder, source, target?.fields.get(name), inner, { ...how, name, depth: depth + 1, frozen });
    if (target) continue;
    const slot = struct.inferred.slot(inner);
    slot.variable = true;
    if (slot.assigned) markReassigned(builder, field, 'field');
    struct.fields.set(name, field);
  }
  return struct;
}

function isSame(a: Meaning, b: Meaning): boolean {
  if (a.kind === 'string' && b.kind === 'string') return a.value === b.value;
  return (identityOf(a) ?? a) === (identityOf(b) ?? b);
}

/** Copies `source` for a name or a result that may also refer to other values. */
export function aliasOf(builder: Builder, key: object, node: Node, source: Meaning): Meaning | Cell {
  return copy(builder, source, undefined, key, { node, name: '', depth: 0 });
}

/** Makes what `aliasOf` gave refer to `source` instead. */
export function reassign(builder: Builder, target: Meaning | Cell, node: Node, source: Meaning): void {
  copy(builder, source, target, node, { node, name: '', depth: 0 });
}
