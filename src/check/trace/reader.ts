// Reads a trace's bytes a batch of ops at a time, so that its objects are never all in memory.

import { isUtf8 } from 'node:buffer';
import { formatBytes } from '../../base/errors.js';
import { isObject } from '../../base/json.js';
import { decodeText } from '../../base/text.js';
import { shortened, shown } from '../report/quoting.js';
import { CLOSE_LIST, CLOSE_OBJECT, JsonScanner, OPEN_LIST, OPEN_OBJECT } from './json-scanner.js';
import { TraceError } from './trace.js';

export interface Trace {
  readonly streams: Readonly<Record<string, unknown>>;
  /** May be called more than once. */
  forEachOp(visit: (op: unknown) => void): void;
}

type Extent = readonly [start: number, end: number];

const REQUIRED = ['version', 'streams', 'ops'];
const FIELDS = [...REQUIRED, 'about', 'expect'];
const BATCH_BYTES = 1 << 15;
/** For one op, or the table of streams. */
const MOST_VALUE_BYTES = 2 ** 26;

/** The scanner works on UTF-8. A trace can be large, so one that is plain UTF-8 already is not copied. */
function toUtf8(file: Buffer): Buffer {
  const isPlain = file[0] === OPEN_OBJECT && isUtf8(file);
  const bytes = isPlain ? file : Buffer.concat(Array.from(decodeText(file), (text) => Buffer.from(text)));
  if (!bytes.subarray(0, 4).includes(0)) return bytes;
  throw new TraceError('this is binary data, UTF-32, or UTF-16 with no byte-order mark. Save the trace in UTF-8.');
}

function assertSmall([start, end]: Extent, field?: string, op?: number): void {
  if (end - start <= MOST_VALUE_BYTES) return;
  const problem = `it takes ${formatBytes(end - start)}, and the limit is ${formatBytes(MOST_VALUE_BYTES)}. Shorten it.`;
  throw new TraceError(problem, field, op);
}

function scanOps(scanner: JsonScanner): Extent[] {
  const batches: [number, number][] = [];
  let index = 0;
  for (let more = scanner.enter(CLOSE_LIST); more; more = scanner.next(CLOSE_LIST), index++) {
    const start = scanner.position;
    try {
      scanner.skipValue();
    } catch (error) {
      throw error instanceof TraceError ? new TraceError(error.message, undefined, index) : error;
    }
    assertSmall([start, scanner.position], undefined, index);
    const last = batches.at(-1);
    if (last && scanner.position - last[0] < BATCH_BYTES) last[1] = scanner.position;
    else batches.push([start, scanner.position]);
  }
  return batches;
}

/** Checks the syntax of the whole file and its outer fields, which may come in any order. */
export function readTrace(file: Buffer): Trace {
  const bytes = toUtf8(file);
  const scanner = new JsonScanner(bytes);
  const parse = (extent: Extent, field?: string): unknown => {
    assertSmall(extent, field);
    return JSON.parse(bytes.toString('utf8', ...extent));
  };
  const fields = new Map<string, Extent>();
  let batches: Extent[] | undefined;
  if (scanner.peek() !== OPEN_OBJECT) throw scanner.unexpected('a trace, {"version": 1, "streams": {…}, "ops": […]}');
  for (let more = scanner.enter(CLOSE_OBJECT); more; more = scanner.next(CLOSE_OBJECT)) {
    const field = String(parse([scanner.position, scanner.skipName()]));
    if (fields.has(field)) throw new TraceError('it is given twice. Keep one.', shortened(field));
    const start = scanner.position;
    if (field === 'ops' && scanner.peek() === OPEN_LIST) batches = scanOps(scanner);
    else scanner.skipValue();
    fields.set(field, [start, scanner.position]);
  }
  scanner.expectEnd();

  const required = (field: string): unknown => {
    const extent = fields.get(field);
    if (extent) return parse(extent, field);
    throw new TraceError(`it is missing. A trace has ${REQUIRED.map(shown).join(', ')}.`, field);
  };
  const version = required('version');
  if (version !== 1) throw new TraceError(`it is ${shown(version)}, and only the number 1 is known.`, 'version');
  const unknown = [...fields.keys()].find((field) => !FIELDS.includes(field));
  if (unknown !== undefined) {
    throw new TraceError(`a trace has no such field. Its fields are ${FIELDS.join(', ')}.`, shortened(unknown));
  }
  const streams = required('streams');
  if (!isObject(streams)) throw new TraceError(`it must be an object, not ${shown(streams)}.`, 'streams');
  if (batches === undefined) throw new TraceError(`it must be a list, not ${shown(required('ops'))}.`, 'ops');
  return {
    streams,
    forEachOp(visit) {
      for (const batch of batches) for (const op of JSON.parse(`[${bytes.toString('utf8', ...batch)}]`)) visit(op);
    },
  };
}
