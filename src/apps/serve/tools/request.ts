// Reads a request's tools, and writes the JSON schemas that force a model to call them.

import { isDeepStrictEqual } from 'node:util';
import { isObject } from '../../../base/json.js';
import { quote } from '../../../io/errors.js';
import { type Fields, isString } from '../api/fields.js';
import { badParameter } from '../errors.js';

const MOST_TOOLS = 512;
const NO_PARAMETERS = { type: 'object', properties: {}, additionalProperties: false };
const PLAIN_KEYWORDS = ['$schema', 'title', 'description', 'type'];

export interface Tool {
  readonly name: string;
  readonly description: string | undefined;
  readonly parameters: Readonly<Record<string, unknown>> | undefined;
  readonly strict: boolean;
}

export interface Tools {
  /** The tools that the model is shown. */
  readonly list: readonly Tool[];
  /** The tools of which it must call one, if it must. */
  readonly required: readonly Tool[] | undefined;
  readonly isParallel: boolean;
}

function functionOf(tool: Fields): Fields {
  tool.oneOf('type', ['function']);
  return tool.object('function') ?? tool.missing('function');
}

function toolOf(given: Fields): Tool {
  const tool = functionOf(given);
  const isName = (value: unknown): boolean => isString(value) && /^[\w.:/-]{1,128}$/.test(value);
  return {
    name: tool.get<string>('name', 'up to 128 letters, digits and any of _ - . : /', isName) ?? tool.missing('name'),
    description: tool.string('description'),
    parameters: tool.object('parameters')?.json,
    strict: tool.boolean('strict') ?? false,
  };
}

/** Undefined if no tool may be called. */
export function readTools(body: Fields): Tools | undefined {
  const all = body.objects('tools', 0, MOST_TOOLS)?.map(toolOf) ?? [];
  const byName = new Map(all.map((tool) => [tool.name, tool]));
  const repeated = all.find((tool) => byName.get(tool.name) !== tool);
  if (repeated) throw badParameter('tools', `has two named ${quote(repeated.name)}`);
  const find = (reference: Fields): Tool => {
    const called = functionOf(reference);
    const name = called.string('name') ?? called.missing('name');
    const tool = byName.get(name);
    if (tool === undefined) throw badParameter('tool_choice', `names ${quote(name)}, which is not among the tools`);
    return tool;
  };

  const isParallel = body.boolean('parallel_tool_calls') ?? true;
  const choice = isObject(body.json.tool_choice) ? body.object('tool_choice') : undefined;
  if (choice && choice.oneOf('type', ['function', 'allowed_tools']) !== 'allowed_tools')
    return { list: all, required: [find(choice)], isParallel: false };
  const allowed = choice && (choice.object('allowed_tools') ?? choice.missing('allowed_tools'));
  const list = allowed
    ? [...new Set((allowed.objects('tools', 0, MOST_TOOLS) ?? allowed.missing('tools')).map(find))]
    : all;
  const mode = allowed
    ? allowed.oneOf('mode', ['auto', 'required'])
    : body.oneOf('tool_choice', ['auto', 'none', 'required']);
  if (mode === 'required' && list.length === 0)
    throw badParameter('tool_choice', 'requires a call, but there are no tools');
  if (mode === 'none' || list.length === 0) return undefined;
  return { list, required: mode === 'required' ? list : undefined, isParallel };
}

/** A copy of a schema whose references still hold once it has been moved to `pointer` in another. */
function moved(schema: unknown, pointer: string): unknown {
  if (Array.isArray(schema)) return schema.map((item) => moved(item, pointer));
  if (!isObject(schema)) return schema;
  const entries = Object.entries(schema).map(([key, value]) => {
    const isLocal = key === '$ref' && isString(value) && /^#(\/|$)/.test(value);
    return [key, isLocal ? pointer + value.slice(1) : moved(value, pointer)];
  });
  return Object.fromEntries(entries);
}

/** The schema of a tool's arguments. OpenAI takes any schema for a tool that is not strict, so clients send all sorts. */
function argumentsOf({ parameters = NO_PARAMETERS, strict }: Tool): object {
  const { properties, required = [], ...others } = parameters;
  // To JSON Schema this allows any property, but it is how a function with no parameters is written.
  const takesNone =
    isDeepStrictEqual([properties, required], [{}, []]) &&
    Object.keys(others).every((keyword) => PLAIN_KEYWORDS.includes(keyword));
  return { type: 'object', ...parameters, ...(takesNone && NO_PARAMETERS), 'x-lenient': !strict };
}

/** Collects schemas as the definitions of a larger one. */
class Definitions {
  readonly all: Record<string, unknown> = {};
  #count = 0;

  /** `title` shows in the place that a refusal names. */
  add(title: string, schema: object): object {
    const name = `${title.replaceAll('/', '.')}-${this.#count++}`;
    this.all[name] = moved(schema, `#/$defs/${name}`);
    return { $ref: `#/$defs/${name}` };
  }
}

/**
 * The schema of an answer that is a call of a required tool, or that is either a call or what `format` describes.
 * Undefined if the model may write what it likes. A call is `{ name, arguments }`, and parallel calls are an array.
 */
export function schemaOf(
  { list, required, isParallel }: Tools,
  argumentsKey: string,
  format?: object,
): object | undefined {
  if (required === undefined && format === undefined) return undefined;
  const definitions = new Definitions();
  const calls = (required ?? list).map((tool) => ({
    type: 'object',
    properties: { name: { const: tool.name }, [argumentsKey]: definitions.add(tool.name, argumentsOf(tool)) },
    required: ['name', argumentsKey],
    additionalProperties: false,
  }));
  const anyOf: object[] = [...calls];
  if (isParallel) anyOf.push({ type: 'array', items: { anyOf: calls }, minItems: 1 });
  if (required === undefined && format) anyOf.push(definitions.add('response_format', format));
  return { $defs: definitions.all, anyOf };
}
