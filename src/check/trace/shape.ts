// Checks that an op or a stream's declaration has the right fields, of the right types.

import { isObject } from '../../base/json.js';
import { shortened, shown } from '../report/quoting.js';
import { type Op, type StreamDeclaration, TraceError } from './trace.js';

/** `path` leads from the value that was checked to the part at fault. */
interface Flaw {
  readonly path: string;
  readonly problem: string;
}

type Rule = (value: unknown) => Flaw | undefined;

function rule(wanted: string, accepts: (value: unknown) => boolean): Rule {
  return (value) => (accepts(value) ? undefined : { path: '', problem: `it must be ${wanted}, not ${shown(value)}.` });
}

function oneOf(...choices: readonly string[]): Rule {
  return rule(`one of ${choices.map(shown).join(', ')}`, (value) => choices.includes(value as string));
}

const text = rule('a string', (value) => typeof value === 'string');
const name = rule('a name, which is a string that is not empty', (value) => typeof value === 'string' && value !== '');
const flag = rule('true or false', (value) => typeof value === 'boolean');
const count = rule('a whole number from 0 to 2^53 - 1', (value) => Number.isSafeInteger(value) && Number(value) >= 0);
const object = rule('an object', isObject);
const list = rule('a list of ranges', Array.isArray);

/** A field that is `undefined` is absent, as it would be once written as JSON. */
function fields(required: Record<string, Rule>, optional: Record<string, Rule> = {}): Rule {
  const rules = new Map(Object.entries({ ...required, ...optional }));
  const needed = Object.keys(required);
  return (value) => {
    if (!isObject(value)) return object(value);
    for (const key in value) {
      const field = value[key];
      if (field === undefined) continue;
      const check = rules.get(key);
      if (check === undefined) {
        const problem = `there is no such field here. The fields are ${[...rules.keys()].join(', ')}.`;
        return { path: `.${shortened(key)}`, problem };
      }
      const flaw = check(field);
      if (flaw) return { path: `.${key}${flaw.path}`, problem: flaw.problem };
    }
    for (const key of needed) {
      if (value[key] === undefined) return { path: `.${key}`, problem: 'it is missing. Add it.' };
    }
    return undefined;
  };
}

const part = fields({ buffer: name, offset: count, bytes: count });
const whole = rule(`a buffer's name or {"buffer", "offset", "bytes"}`, (value) => name(value) === undefined);
const range: Rule = (value) => (isObject(value) ? part(value) : whole(value));
const ranges: Rule = (value) => {
  if (!Array.isArray(value)) return list(value);
  for (let index = 0; index < value.length; index++) {
    const flaw = range(value[index]);
    if (flaw) return { path: `[${index}]${flaw.path}`, problem: flaw.problem };
  }
  return undefined;
};

function op(required: Record<string, Rule>, optional: Record<string, Rule> = {}): Rule {
  return fields({ op: text, ...required }, { ...optional, name: text, at: text });
}

const OPS = new Map<unknown, Rule>(
  Object.entries({
    alloc: op(
      { buffer: name, bytes: count },
      { memory: oneOf('device', 'pinned', 'pageable'), device: count, stream: name },
    ),
    free: op({ buffer: name }, { stream: name }),
    kernel: op({ stream: name }, { reads: ranges, writes: ranges, accumulates: ranges }),
    memset: op({ stream: name, to: range }),
    copy: op({ stream: name, from: range, to: range }, { sync: flag }),
    record: op({ stream: name, event: name }),
    wait: op({ stream: name, event: name }),
    sync: op({}, { stream: name, event: name, device: count }),
    host: op({}, { reads: ranges, writes: ranges }),
    'begin-capture': op({ stream: name, graph: name }),
    'end-capture': op({ stream: name }),
    'launch-graph': op({ stream: name, graph: name }),
  } satisfies Record<Op['op'], Rule>),
);

const SYNC_TARGETS = ['stream', 'event', 'device'];

export function assertOp(value: unknown, index: number): asserts value is Op {
  if (!isObject(value)) throw new TraceError(`an op must be an object, not ${shown(value)}.`, undefined, index);
  const check = OPS.get(value.op);
  if (check === undefined) {
    const problem = value.op === undefined ? 'it is missing' : `there is no op ${shown(value.op)}`;
    throw new TraceError(`${problem}. The ops are ${[...OPS.keys()].join(', ')}.`, 'op', index);
  }
  const flaw = check(value);
  if (flaw) throw new TraceError(flaw.problem, flaw.path.slice(1), index);
  if (value.op === 'alloc' && value.device !== undefined && value.stream !== undefined) {
    throw new TraceError('an alloc takes "device" or "stream", not both. Remove one.', 'device', index);
  }
  if (value.op === 'sync') {
    const given = SYNC_TARGETS.filter((key) => value[key] !== undefined);
    if (given.length === 1) return;
    const found = given.map(shown).join(' and ') || 'none';
    const problem = `a sync takes exactly one of "stream", "event" and "device", and this has ${found}.`;
    throw new TraceError(problem, given[1] ?? 'stream', index);
  }
}

const declaration = fields({ kind: oneOf('nonblocking', 'blocking') }, { device: count });

export function assertDeclaration(value: unknown, stream: string): asserts value is StreamDeclaration {
  if (stream === '') throw new TraceError('a stream has an empty name. Name it.', 'streams');
  const flaw = declaration(value);
  if (flaw) throw new TraceError(flaw.problem, `streams.${shortened(stream)}${flaw.path}`);
}
