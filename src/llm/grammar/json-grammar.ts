// Writes the grammar of the JSON texts that meet a schema. XGrammar's own converter is not used, because it lets invalid output
// through: it ignores keywords beside `$ref` and `anyOf`, takes exclusive bounds as inclusive, and escapes neither names nor patterns.

import { Conjunction } from './conjunction.js';
import { CountedStrings } from './counted-strings.js';
import { type Language, Languages } from './languages.js';
import { numberRule } from './numbers.js';
import { type Body, type Element, literal, Rules } from './rules.js';
import { type Kind, type Node, newNode, readSchema, refusal } from './schema.js';
import { type Limit, Markers } from './string-limits.js';

export interface JsonGrammar {
  readonly ebnf: string;
  /** What each marker stands for. */
  readonly limits: readonly Limit[];
}

/** The most spaces or tabs after a line break. */
const MAX_INDENT = 24;
/** Counting takes a rule for each item, so a larger `maxItems` or `maxProperties` is lowered to this. */
const MAX_COUNTED = 2048;

const [COMMA, QUOTE] = [literal(','), literal('"')];

class Writer {
  readonly rules = new Rules();
  readonly #languages = new Languages();
  readonly #strings: CountedStrings;
  readonly #colon = this.rules.rule('colon', () => [[literal(':')], [literal(': ')]]);
  /** What may stand between two tokens of JSON. */
  readonly gap = this.rules.rule('gap', () => [[], [literal(' ')], [`"\\n" [ \\t]{0,${MAX_INDENT}}`]]);

  constructor(markers: Markers) {
    this.#strings = new CountedStrings(this.rules, this.#languages, markers);
  }

  value(schema: Conjunction): number {
    return this.rules.rule(`value ${schema.key}`, () => {
      const { branches, union } = schema;
      if (branches) return (union?.isExclusive ? exclusive(union, branches) : branches).map((it) => [this.value(it)]);
      const { values } = schema;
      if (values) return [...new Set(values.map((value) => JSON.stringify(value)))].map((json) => [literal(json)]);
      const isTyped = schema.nodes.some(({ kinds }) => kinds);
      const implied = isTyped ? [] : schema.nodes.flatMap((node) => node.implied ?? []);
      const kinds = schema.kinds.filter((kind) => implied.length === 0 || implied.includes(kind));
      return kinds.flatMap((kind) =>
        kind === 'integer' && kinds.includes('fraction') ? [] : this.#ofKind(kind, schema),
      );
    });
  }

  #ofKind(kind: Kind, schema: Conjunction): Body {
    switch (kind) {
      case 'null':
        return [[literal('null')]];
      case 'boolean':
        return [[literal('true')], [literal('false')]];
      case 'integer':
      case 'fraction':
        return [[numberRule(this.rules, ...schema.bounds('value'), kind === 'integer')]];
      case 'string':
        return [[QUOTE, this.#string(schema)]];
      case 'array':
        return [[literal('['), this.#items(schema)]];
      case 'object':
        return [[literal('{'), this.#members(schema)]];
    }
  }

  #string(schema: Conjunction): number {
    const all = this.#languages;
    const [least, most] = schema.bounds('length');
    const parts = schema.nodes.flatMap(({ pattern, format, except = [] }) => [
      ...[pattern, format].flatMap((it) => it?.languageIn(all) ?? []),
      ...except.map((name) => all.not(this.#exactly(name))),
    ]);
    return this.#strings.rule(all.and(...parts), least, most);
  }

  #exactly(text: string): Language {
    const points = Array.from(text, (character) => character.codePointAt(0) as number);
    return points.reduceRight(
      (rest, point) => this.#languages.character([[point, point]], rest),
      this.#languages.empty,
    );
  }

  /** The rest of an array after its bracket. There is a rule for each count of items that makes a difference. */
  #items(schema: Conjunction): number {
    const [least, most] = countsOf(schema, 'items');
    const prefix = Math.max(0, ...schema.nodes.map(({ prefixItems }) => prefixItems?.length ?? 0));
    const lastCounted = most < Infinity ? most : Math.max(least, prefix, 1);
    const after = (count: number): number =>
      this.rules.rule(`items ${schema.key} ${count}`, () => {
        const body: Element[][] = count >= least ? [[this.gap, literal(']')]] : [];
        if (count >= most) return body;
        const item = this.value(schema.item(count));
        return [...body, [...this.#separator(count), item, after(Math.min(count + 1, lastCounted))]];
      });
    return after(0);
  }

  /** The rest of an object after its brace: the named properties in order, and then any others. */
  #members(schema: Conjunction): number {
    const { names, required, propertyNames, nodes } = schema;
    const [least, most] = countsOf(schema, 'properties');
    // Where a schema describes its properties and is silent on others, the model is not invited to invent more.
    const isOpen = nodes.some((node) => node.additionalProperties) || nodes.every((node) => !node.properties?.size);
    const mayAdd = isOpen && schema.property().kinds.length > 0;
    if (mayAdd && least > Math.max(1, required.size)) {
      const { path } = nodes.find(({ bounds }) => bounds?.properties?.[0] === least) as Node;
      throw refusal(
        path,
        'minProperties',
        'cannot be enforced above 1 where names are free, since a name could repeat',
      );
    }
    const otherName = propertyNames.and(newNode('#', { kinds: ['string'], except: names }));
    const lastCounted = most < Infinity ? most : Math.max(least, 1);
    const from = (at: number, count: number): number =>
      this.rules.rule(`members ${schema.key} ${at} ${count}`, () => {
        const name = names.at(at);
        const member = (key: Element, next: number): Element[] => [
          ...this.#separator(count),
          ...[key, this.#colon, this.value(schema.property(name))],
          from(next, Math.min(count + 1, lastCounted)),
        ];
        const body: Element[][] = [];
        if (name === undefined) {
          if (count >= least) body.push([this.gap, literal('}')]);
          if (count < most && mayAdd) body.push(member(this.value(otherName), at));
        } else {
          if (!required.has(name)) body.push([from(at + 1, count)]);
          if (count < most && propertyNames.allows(name)) body.push(member(literal(JSON.stringify(name)), at + 1));
        }
        return body;
      });
    return from(0, 0);
  }

  #separator(count: number): Element[] {
    return count === 0 ? [this.gap] : [COMMA, this.gap];
  }
}

function countsOf(schema: Conjunction, of: 'items' | 'properties'): [number, number] {
  const [least, most] = schema.bounds(of);
  return [least, most < Infinity ? Math.min(most, Math.max(least, MAX_COUNTED)) : most];
}

/** The branches of a `oneOf`, each narrowed if need be so that its values meet no other. */
function exclusive(union: Node, branches: readonly Conjunction[]): Conjunction[] {
  return branches.map((branch) => {
    // pydantic does not require a discriminator that has a default.
    const required = branch.names.filter((name) => branch.property(name).nodes.some(({ values }) => values));
    for (const narrowed of [branch, branch.and(newNode(union.path, { required }))]) {
      if (branches.every((other) => other === branch || narrowed.excludes(other))) return narrowed;
    }
    throw refusal(
      union.path,
      'oneOf',
      'has branches that differ neither in type nor in a constant property. Use "anyOf"',
    );
  });
}

/**
 * Throws a RangeError for a schema that is bad, unsupported or impossible. A `maxLength` of `leastMarked` or more is left to
 * `StringLimits`.
 */
export function jsonGrammar(schemaJson: string, leastMarked: number): JsonGrammar {
  const markers = new Markers(leastMarked);
  const writer = new Writer(markers);
  const value = writer.value(new Conjunction([readSchema(schemaJson)]));
  const ebnf = writer.rules.print(writer.rules.rule('text', () => [[writer.gap, value]]));
  if (ebnf === undefined)
    throw new RangeError('No JSON value can meet the schema. Check its bounds, types and required properties.');
  return { ebnf, limits: markers.limits };
}
