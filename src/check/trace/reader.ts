// Reads a trace with a streaming JSON parser, so that its ops are never all in memory.

import { none } from 'stream-chain/defs.js';
import { Assembler } from 'stream-json/core/assembler.js';
import { jsonParser, type Token } from 'stream-json/core/parser.js';
import { formatBytes } from '../../base/errors.js';
import { isObject, tryJson } from '../../base/json.js';
import { decodeText } from '../../base/text.js';
import { quoted, shortened, shown } from '../report/quoting.js';
import { TraceError } from './trace.js';

export interface Trace {
  readonly streams: Readonly<Record<string, unknown>>;
  /** May be called more than once. Throws for what is wrong in the part of the file that `readTrace` did not reach. */
  forEachOp(visit: (op: unknown) => void): void;
}

const REQUIRED = ['version', 'streams', 'ops'];
const FIELDS = [...REQUIRED, 'about', 'expect'];
/** For one op, or one of the other fields. */
const MOST_VALUE_BYTES = 2 ** 26;
const DEEPEST = 200;

/** What the parser wanted, for those of its messages that do not say. */
const WANTED = Object.entries({
  "token ']'": 'a value',
  "token '}'": 'an object key',
  'escaped characters': "the string's closing quote, or an escape such as \\n or \\\\",
  'unexpected characters': 'the end of the file, since a trace is one object',
  maxDepth: `at most ${DEEPEST} levels of nesting`,
});

/**
 * Matches what follows an op, but not what follows a range. The same text can occur inside a string, so a match is only
 * a guess.
 */
const NEXT_OP = /(?=\s*,\s*\{\s*"(?!buffer"|offset"|bytes"))/.source;
/** Cuts a text at the first and the last end of an op. */
const RUN_OF_OPS = new RegExp(`^(.*?)\\}${NEXT_OP}(.*\\})${NEXT_OP}(.*)`, 's');

/** One pass over a trace. Each op is handed over and dropped, and the other fields are kept. */
class Pass {
  readonly #parse: ReturnType<typeof jsonParser>;
  readonly #visit?: (op: unknown) => void;
  readonly #assembler = new Assembler();
  readonly #seen = new Set<string>();
  #root: unknown;
  #field?: string;
  #ops?: unknown[];
  #opCount = 0;
  #valueBytes = 0;

  /** With `streamValues`, each character of a string or a number makes a token. */
  constructor(visit?: (op: unknown) => void, streamValues = false) {
    this.#visit = visit;
    this.#parse = jsonParser({ streamValues, maxDepth: DEEPEST, maxPackedLength: Infinity });
  }

  /** The number of the op that is being read, if any is. */
  get op(): number | undefined {
    return this.#ops && this.#opCount;
  }

  /** Whether all that remains to be read of the required fields is ops. */
  get hasHead(): boolean {
    return this.#ops !== undefined && REQUIRED.every((field) => this.#seen.has(field));
  }

  /** Takes the next piece of text, or `none` at the end. Throws `SyntaxError` if it is not JSON. */
  write(text: string | typeof none): Token[] {
    let tokens: Token[];
    try {
      const parsed = this.#parse(text as string);
      tokens = parsed === none ? [] : parsed.values;
    } catch (error) {
      throw new SyntaxError((error as Error).message);
    }
    if (text !== none) this.#valueBytes += Buffer.byteLength(text);
    for (const token of tokens) this.#take(token);
    if (this.#valueBytes <= MOST_VALUE_BYTES) return tokens;
    const problem = `it takes more than the limit of ${formatBytes(MOST_VALUE_BYTES)}. Shorten it.`;
    throw new TraceError(problem, this.#ops ? undefined : this.#field, this.op);
  }

  /** As `write`, but a run of whole ops goes to `JSON.parse`, which is several times faster than tokens are. */
  writePiece(text: string): void {
    const [, head, run, tail] = RUN_OF_OPS.exec(text) ?? [];
    if (run === undefined) return void this.write(text);
    this.write(head);
    const opEnded = this.write('}').at(-1)?.name === 'endObject' && this.#ops === this.#assembler.current;
    // The run starts with a comma, and leaves the parser where it was: just after an op.
    const ops = opEnded ? tryJson(`[0${run}]`) : undefined;
    if (Array.isArray(ops)) for (let i = 1; i < ops.length; i++) this.#takeOp(ops[i]);
    else this.write(run);
    this.write(tail);
  }

  #takeOp(op: unknown): void {
    this.#visit?.(op);
    this.#opCount++;
    this.#valueBytes = 0;
  }

  #take(token: Token): void {
    const { current, depth } = this.#assembler.consume(token);
    if (depth > 2) return;
    if (depth === 2) {
      if (this.#field === 'ops' && Array.isArray(current)) this.#ops = current;
      if (this.#ops?.length) this.#takeOp(this.#ops.pop());
      return;
    }
    this.#root = current;
    this.#ops = undefined;
    if (token.name !== 'keyValue') return;
    this.#field = shortened(token.value);
    if (this.#seen.has(token.value)) throw new TraceError('it is given twice. Keep one.', this.#field);
    this.#seen.add(token.value);
    this.#valueBytes = 0;
  }

  /** Checks the outer fields that have been read, and gives the table of streams. */
  checkFields(): Trace['streams'] {
    const root = this.#root;
    if (!isObject(root)) {
      throw new TraceError(`a trace is {"version": 1, "streams": {…}, "ops": […]}, not ${shown(root)}.`);
    }
    const required = (field: string): unknown => {
      if (this.#seen.has(field)) return root[field];
      throw new TraceError(`it is missing. A trace has ${REQUIRED.map(shown).join(', ')}.`, field);
    };
    const version = required('version');
    if (version !== 1) throw new TraceError(`it is ${shown(version)}, and only the number 1 is known.`, 'version');
    const unknown = [...this.#seen].find((field) => !FIELDS.includes(field));
    if (unknown !== undefined) {
      throw new TraceError(`a trace has no such field. Its fields are ${FIELDS.join(', ')}.`, shortened(unknown));
    }
    const streams = required('streams');
    if (!isObject(streams)) throw new TraceError(`it must be an object, not ${shown(streams)}.`, 'streams');
    const ops = this.#ops ?? required('ops');
    if (!Array.isArray(ops)) throw new TraceError(`it must be a list, not ${shown(ops)}.`, 'ops');
    return streams;
  }
}

/**
 * The parser's errors have no position, so the file is read again, a character at a time from just before the piece
 * that failed. The mistake is the first thing after the last token.
 */
function locateSyntaxError(file: Buffer, failedPiece: number, { message }: SyntaxError): TraceError {
  const pass = new Pass(undefined, true);
  let [line, column, previous, pending, piece, inString, ended] = [1, 1, '', '', 0, false, false];
  const advance = (text: string): void => {
    for (const character of text) {
      if (character === '\r' || (character === '\n' && previous !== '\r')) [line, column] = [line + 1, 1];
      else if (character !== '\n') column++;
      previous = character;
    }
  };
  try {
    for (const text of decodeText(file)) {
      for (const part of ++piece < failedPiece - 2 ? [text] : text) {
        pending += part;
        const last = pass.write(part).at(-1);
        if (last === undefined) continue;
        advance(pending);
        [pending, inString] = ['', /^(startKey|startString|stringChunk)$/.test(last.name)];
      }
    }
    // The parser waits for the rest of a word such as `nope`, so it finds one near the end only now.
    ended = !/[\]}]/.test(pending);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
  }
  const rest = ended ? '' : inString ? pending : pending.replace(/^[ \t\r\n,:]*(?=.)/s, '');
  advance(pending.slice(0, pending.length - rest.length));
  const wanted = WANTED.find(([words]) => message.includes(words))?.[1] ?? message.replace(/.*expected /, '');
  const found = ended ? 'the file ends. It may have been cut short' : `found ${quoted(rest.split(/(?<=.)[\r\n]/s)[0])}`;
  const problem = `the JSON goes wrong at line ${line}, column ${column}: expected ${wanted}, but ${found}.`;
  return new TraceError(problem, undefined, pass.op);
}

/** With no `visit`, it stops once it has the table of streams, which is usually ahead of the ops. */
function read(file: Buffer, visit?: (op: unknown) => void): Trace['streams'] {
  const pass = new Pass(visit);
  let piece = 0;
  try {
    for (const text of decodeText(file)) {
      if (piece++ === 0 && text.slice(0, 4).includes('\0')) {
        throw new TraceError(
          'this is binary data, UTF-32, or UTF-16 with no byte-order mark. Save the trace in UTF-8.',
        );
      }
      pass.writePiece(text);
      if (!visit && pass.hasHead) return pass.checkFields();
    }
    pass.write(none);
  } catch (error) {
    throw error instanceof SyntaxError ? locateSyntaxError(file, piece, error) : error;
  }
  return pass.checkFields();
}

/** The outer fields may come in any order. */
export function readTrace(file: Buffer): Trace {
  return { streams: read(file), forEachOp: (visit) => void read(file, visit) };
}
