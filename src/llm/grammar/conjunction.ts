// What several schemas demand of one value together, as `allOf`, `$ref` and the keywords beside a union make them do.

import { isDeepStrictEqual } from 'node:util';
import { isObject } from '../../base/json.js';
import { type Bounded, KINDS, type Kind, type Node } from './schema.js';

/** How far into properties two schemas are compared. */
const DISJOINT_DEPTH = 3;

export function kindOf(value: unknown): Kind {
  if (typeof value === 'number') return Number.isInteger(value) ? 'integer' : 'fraction';
  return value === null ? 'null' : Array.isArray(value) ? 'array' : (typeof value as Kind);
}

export class Conjunction {
  /** Each node with all of its `allOf`, but for unions whose branch has been chosen. */
  readonly nodes: readonly Node[];

  /** `flat` are nodes whose `allOf` has already been followed. */
  constructor(nodes: readonly (Node | undefined)[], flat: readonly Node[] = []) {
    const all = new Set(nodes.filter((node) => node !== undefined));
    for (const node of all) for (const part of node.allOf ?? []) all.add(part);
    this.nodes = [...new Set([...flat, ...all])];
  }

  get key(): string {
    return this.nodes.map(({ id }) => id).join();
  }

  /** The first `anyOf` or `oneOf`. */
  get union(): Node | undefined {
    return this.nodes.find(({ anyOf }) => anyOf);
  }

  /** One conjunction for each branch of `union`. */
  get branches(): Conjunction[] | undefined {
    const { union } = this;
    const others = this.nodes.filter((node) => node !== union);
    return union?.anyOf?.map((branch) => new Conjunction([branch], others));
  }

  get kinds(): Kind[] {
    return KINDS.filter((kind) => this.nodes.every(({ kinds }) => kinds?.includes(kind) ?? true));
  }

  /** All the values that it allows, if it has an `enum` or a `const`. */
  get values(): unknown[] | undefined {
    const listing = this.nodes.find(({ values }) => values);
    const others = new Conjunction(
      [],
      this.nodes.map((node) => (node === listing ? { ...node, values: undefined } : node)),
    );
    return listing?.values?.filter((value) => others.allows(value));
  }

  get required(): Set<string> {
    return new Set(this.nodes.flatMap(({ required }) => required ?? []));
  }

  /** The properties that are described or required, in the order in which they were written. */
  get names(): string[] {
    return [...new Set([...this.nodes.flatMap(({ properties }) => [...(properties?.keys() ?? [])]), ...this.required])];
  }

  get propertyNames(): Conjunction {
    return new Conjunction(this.nodes.map(({ propertyNames }) => propertyNames));
  }

  and(node: Node): Conjunction {
    return new Conjunction([node], this.nodes);
  }

  bounds(of: Bounded): [least: number, most: number] {
    const all = this.nodes.flatMap(({ bounds }) => (bounds?.[of] ? [bounds[of]] : []));
    const least = Math.max(of === 'value' ? -Infinity : 0, ...all.map((bound) => bound[0]));
    return [least, Math.min(...all.map((bound) => bound[1]))];
  }

  item(index: number): Conjunction {
    return new Conjunction(this.nodes.map((node) => node.prefixItems?.[index] ?? node.items));
  }

  /** With no name, any property that is not described. */
  property(name?: string): Conjunction {
    const described = (node: Node): Node | undefined => (name === undefined ? undefined : node.properties?.get(name));
    return new Conjunction(this.nodes.map((node) => described(node) ?? node.additionalProperties));
  }

  /** Formats are not checked, since their patterns leave out rare spellings. */
  allows(value: unknown): boolean {
    const { branches, nodes } = this;
    if (branches) {
      const { length } = branches.filter((branch) => branch.allows(value));
      return this.union?.isExclusive ? length === 1 : length > 0;
    }
    const isWithin = (of: Bounded, size: number): boolean => this.bounds(of)[0] <= size && size <= this.bounds(of)[1];
    if (!this.kinds.includes(kindOf(value))) return false;
    if (!nodes.every(({ values }) => values?.some((it) => it === value || isDeepStrictEqual(it, value)) ?? true))
      return false;
    if (typeof value === 'number') return isWithin('value', value);
    if (typeof value === 'string') {
      const fits = ({ pattern, except }: Node): boolean =>
        (pattern?.expression.test(value) ?? true) && !except?.includes(value);
      return isWithin('length', [...value].length) && nodes.every(fits);
    }
    if (Array.isArray(value))
      return isWithin('items', value.length) && value.every((it, at) => this.item(at).allows(it));
    if (!isObject(value)) return true;
    const names = Object.keys(value);
    return (
      isWithin('properties', names.length) &&
      [...this.required].every((name) => names.includes(name)) &&
      names.every((name) => this.propertyNames.allows(name) && this.property(name).allows(value[name]))
    );
  }

  /** True only if no value can meet both. It looks at types, listed values and required properties. */
  excludes(other: Conjunction, depth = 0): boolean {
    for (const [one, rest] of [
      [this, other],
      [other, this],
    ]) {
      const { branches } = one;
      if (branches) return branches.every((branch) => branch.excludes(rest, depth));
      const { values } = one;
      if (values) return !values.some((value) => rest.allows(value));
    }
    const shared = this.kinds.filter((kind) => other.kinds.includes(kind));
    if (shared.length === 0) return true;
    if (String(shared) !== 'object' || depth === DISJOINT_DEPTH) return false;
    return [...this.required, ...other.required].some((name) =>
      this.property(name).excludes(other.property(name), depth + 1),
    );
  }
}
