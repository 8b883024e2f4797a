// Reads a JSON schema into checked nodes, and refuses what a grammar cannot enforce.

import { unescape as unescapeUri } from 'node:querystring';
import { getOrInsert } from '../../base/containers/memoise.js';
import { describe, messageOf } from '../../base/errors.js';
import { isObject } from '../../base/json.js';
import { quote } from '../../io/errors.js';
import { FORMATS, FREE_FORMATS } from './formats.js';
import type { CharacterSet } from './languages.js';
import { nextAbove } from './numbers.js';
import { type Pattern, readPattern } from './patterns.js';

/** The types of JSON, with numbers divided in two so that no value has two kinds. */
export const KINDS = ['object', 'array', 'string', 'integer', 'fraction', 'boolean', 'null'] as const;
export type Kind = (typeof KINDS)[number];

export type Bounded = 'value' | 'length' | 'items' | 'properties';

/** A value must meet all that a node has. */
export interface Node {
  readonly id: number;
  /** Where it is in the schema, as a JSON pointer. */
  readonly path: string;
  kinds?: readonly Kind[];
  /** The kinds that its keywords speak of, which stand in for a missing `type`. */
  implied?: readonly Kind[];
  values?: readonly unknown[];
  /** Strings that it must not be. */
  except?: readonly string[];
  allOf?: readonly Node[];
  anyOf?: readonly Node[];
  /** Whether its `anyOf` was written as `oneOf`. */
  isExclusive?: boolean;
  /** Both are inclusive. */
  bounds?: Partial<Record<Bounded, readonly [least: number, most: number]>>;
  pattern?: Pattern;
  format?: Pattern;
  prefixItems?: readonly Node[];
  items?: Node;
  properties?: ReadonlyMap<string, Node>;
  additionalProperties?: Node;
  propertyNames?: Node;
  required?: readonly string[];
}

const MAX_DEPTH = 128;

/** Keywords that constrain a value, and are not enforced. Keywords that JSON Schema does not define are annotations. */
const UNSUPPORTED = `if contains dependencies dependentRequired dependentSchemas patternProperties unevaluatedItems
  unevaluatedProperties $dynamicRef $recursiveRef`.split(/\s+/);

const KEYWORDS_OF: readonly [readonly Kind[], readonly string[]][] = [
  [['object'], ['properties', 'additionalProperties', 'required', 'propertyNames', 'minProperties', 'maxProperties']],
  [['array'], ['items', 'prefixItems', 'minItems', 'maxItems']],
  [['string'], ['pattern', 'format', 'minLength', 'maxLength']],
  [
    ['integer', 'fraction'],
    ['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum'],
  ],
];

export function refusal(path: string, keyword: string, problem: string): RangeError {
  return new RangeError(`The schema's "${keyword}" at ${quote(path)} ${problem}.`);
}

let nextId = 0;
export const newNode = (path: string, fields: Partial<Node> = {}): Node => ({ ...fields, id: nextId++, path });

const isCount = (value: unknown): value is number => Number.isInteger(value) && (value as number) >= 0;
const isNumber = (value: unknown): value is number => Number.isFinite(value);
const isString = (value: unknown): value is string => typeof value === 'string';
const isStrings = (value: unknown): value is string[] => Array.isArray(value) && value.every(isString);
const isTypeName = (name: unknown): boolean =>
  name === 'number' || (name !== 'fraction' && KINDS.includes(name as Kind));

/** One object of a schema, whose keywords are checked as they are read. */
class Keywords {
  readonly written: Record<string, unknown>;
  readonly path: string;
  /** Whether it, or a schema that led to it, has `x-lenient`. */
  readonly isLenient: boolean;

  constructor(written: Record<string, unknown>, path: string, outer: Keywords | undefined) {
    this.written = written;
    this.path = path;
    this.isLenient = outer?.isLenient || written['x-lenient'] === true;
  }

  /** For a keyword that cannot be enforced. A lenient schema does without it. */
  refuse(keyword: string, problem: string): void {
    if (!this.isLenient) throw refusal(this.path, keyword, problem);
  }

  get<T>(keyword: string, test: (value: unknown) => value is T, expected: string): T | undefined {
    const value = this.written[keyword];
    if (value === undefined || test(value)) return value;
    throw refusal(this.path, keyword, `must be ${expected}, not ${describe(value)}`);
  }

  refuseUnsupported(): void {
    const { uniqueItems, multipleOf = 1 } = this.written;
    const keyword =
      UNSUPPORTED.find((name) => name in this.written) ??
      (uniqueItems ? 'uniqueItems' : multipleOf === 1 ? undefined : 'multipleOf');
    if (keyword) this.refuse(keyword, 'is not supported. Remove it, and check the output for it yourself');
  }

  kinds(): Kind[] | undefined {
    const { type, nullable, multipleOf, not } = this.written;
    // zod writes `not: {}` for a value that cannot be there.
    if (not === true || (isObject(not) && Object.keys(not).length === 0)) return [];
    if (not !== undefined) this.refuse('not', 'is not supported. List what is allowed instead');
    const isWhole = Number.isInteger(multipleOf);
    if (type === undefined) return isWhole ? KINDS.filter((kind) => kind !== 'fraction') : undefined;
    const names = [type, nullable === true ? 'null' : []].flat();
    const unknown = names.findIndex((name) => !isTypeName(name));
    if (unknown >= 0) throw refusal(this.path, 'type', `has ${describe(names[unknown])}, which is not a type of JSON`);
    const numbers = isWhole ? ['integer'] : ['integer', 'fraction'];
    return names.flatMap((name) => (name === 'number' ? numbers : name)) as Kind[];
  }

  bounds(): Node['bounds'] {
    const counts = (of: string): [number, number] => [
      this.get(`min${of}`, isCount, 'a count') ?? 0,
      this.get(`max${of}`, isCount, 'a count') ?? Infinity,
    ];
    const [least, most, above, below] = ['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum'].map((keyword) =>
      this.get(keyword, isNumber, 'a number'),
    );
    const value = [
      Math.max(least ?? -Infinity, above === undefined ? -Infinity : nextAbove(above)),
      Math.min(most ?? Infinity, below === undefined ? Infinity : -nextAbove(-below)),
    ] as const;
    return { value, length: counts('Length'), items: counts('Items'), properties: counts('Properties') };
  }
}

class Reader {
  readonly #root: unknown;
  readonly nodes = new Map<object, Node>();
  readonly #patterns = new Map<string, Pattern>();
  readonly #sets = new Map<string, CharacterSet>();

  constructor(root: unknown) {
    this.#root = root;
  }

  read(written: unknown, path: string, depth: number, outer?: Keywords): Node {
    if (typeof written === 'boolean') return newNode(path, written ? {} : { kinds: [] });
    if (!isObject(written)) {
      throw new RangeError(`The schema at ${quote(path)} must be an object or a boolean, not ${describe(written)}.`);
    }
    const known = this.nodes.get(written);
    if (known) return known;
    if (depth > MAX_DEPTH) throw new RangeError(`The schema is nested more than ${MAX_DEPTH} deep. Flatten it.`);
    const node = newNode(path);
    this.nodes.set(written, node);
    const keywords = new Keywords(written, path, outer);
    keywords.refuseUnsupported();
    node.kinds = keywords.kinds();
    node.implied = KEYWORDS_OF.flatMap(([kinds, names]) => (names.some((name) => name in written) ? kinds : []));
    node.values = keywords.get('enum', Array.isArray, 'an array');
    node.bounds = keywords.bounds();
    node.required = keywords.get('required', isStrings, 'an array of names');
    this.#readPatterns(node, keywords);
    this.#readChildren(node, keywords, depth + 1);
    return node;
  }

  #readChildren(node: Node, keywords: Keywords, depth: number): void {
    const { written, path } = keywords;
    const read = (child: unknown, at: string): Node => this.read(child, at, depth, keywords);
    const one = (keyword: string): Node | undefined =>
      keyword in written ? read(written[keyword], `${path}/${keyword}`) : undefined;
    const many = (keyword: string): Node[] | undefined =>
      keywords.get(keyword, Array.isArray, 'an array')?.map((it, at) => read(it, `${path}/${keyword}/${at}`));
    // Before draft 2020-12, a tuple was an array of `items`.
    const isOldTuple = Array.isArray(written.items);
    node.prefixItems = many(isOldTuple ? 'items' : 'prefixItems');
    node.items = one(isOldTuple ? 'additionalItems' : 'items');
    const properties = Object.entries(keywords.get('properties', isObject, 'an object') ?? {});
    node.properties = new Map(properties.map(([name, it]) => [name, read(it, `${path}/properties/${name}`)]));
    node.additionalProperties = one('additionalProperties');
    node.propertyNames = one('propertyNames');
    const [anyOf, oneOf, reference] = [many('anyOf'), many('oneOf'), keywords.get('$ref', isString, 'a string')];
    node.allOf = [
      ...(many('allOf') ?? []),
      ...(reference === undefined ? [] : [read(this.#resolve(reference, path), reference)]),
      ...('const' in written ? [newNode(path, { values: [written.const] })] : []),
      ...(anyOf ? [newNode(path, { anyOf })] : []),
      ...(oneOf ? [newNode(path, { anyOf: oneOf, isExclusive: !keywords.isLenient })] : []),
    ];
  }

  #readPatterns(node: Node, keywords: Keywords): void {
    const [pattern, format] = ['pattern', 'format'].map((keyword) => keywords.get(keyword, isString, 'a string'));
    try {
      if (pattern !== undefined) node.pattern = this.#pattern(pattern);
    } catch (error) {
      const reason = messageOf(error).replace(/^Invalid regular expression: .*: /s, '');
      keywords.refuse('pattern', `cannot be used: ${reason}`);
    }
    if (format === undefined || node.kinds?.includes('string') === false) return;
    const source = FORMATS.get(format);
    if (source) node.format = this.#pattern(source);
    // zod names many formats of its own, and gives the pattern of each.
    else if (pattern === undefined && !FREE_FORMATS.includes(format)) {
      const known = [...FORMATS.keys()].join(', ');
      keywords.refuse('format', `is ${quote(format)}, which is not supported. Give a pattern, or use one of ${known}`);
    }
  }

  #pattern(source: string): Pattern {
    return getOrInsert(this.#patterns, source, () => readPattern(source, this.#sets));
  }

  #resolve(reference: string, path: string): unknown {
    const missing = (): RangeError =>
      refusal(path, '$ref', `is ${quote(reference)}, which is not a part of this schema such as "#/$defs/name"`);
    const [start, ...steps] = unescapeUri(reference).split('/');
    if (start !== '#') throw missing();
    let target = this.#root;
    for (const step of steps) {
      const key = step.replaceAll('~1', '/').replaceAll('~0', '~');
      if (typeof target !== 'object' || target === null || !Object.hasOwn(target, key)) throw missing();
      target = (target as Record<string, unknown>)[key];
    }
    return target;
  }
}

/** Refuses a node that reaches itself before any value is read, since no validator could finish with it. */
function refuseCycles(node: Node, open: Set<Node>, cleared: Set<Node>): void {
  if (cleared.has(node)) return;
  if (open.has(node)) throw refusal(node.path, '$ref', 'leads back to itself with no object or array between');
  open.add(node);
  for (const next of [...(node.allOf ?? []), ...(node.anyOf ?? [])]) refuseCycles(next, open, cleared);
  cleared.add(node);
}

export function readSchema(json: string): Node {
  let root: unknown;
  try {
    root = JSON.parse(json);
  } catch (error) {
    throw new RangeError(`The schema is not JSON: ${messageOf(error)}.`);
  }
  const reader = new Reader(root);
  const node = reader.read(root, '#', 0);
  const [open, cleared] = [new Set<Node>(), new Set<Node>()];
  for (const other of reader.nodes.values()) refuseCycles(other, open, cleared);
  return node;
}
