// Parses a function's text, and turns offsets in it into positions and errors.

import { type Expression, type Function as FunctionNode, parse } from 'acorn';
import { KernelError } from '../../error.js';
import type { Position } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { type Caller, LINE_BREAK, lineStartsOf, locate, type Origin } from './locate.js';
import { undoRewrites } from './rewrites.js';
import { type Mapping, mappingOf } from './source-maps.js';

export interface Place {
  readonly source: Source;
  /** An offset as the parser counts it. */
  readonly start: number;
}

/** The most of a line that is shown, since a minified one can be a whole program. */
const EXCERPT = 160;

function parseExpression(text: string): Expression | undefined {
  const { body } = parse(text, { ecmaVersion: 'latest' });
  return body.length === 1 && body[0].type === 'ExpressionStatement' ? body[0].expression : undefined;
}

export class Source {
  readonly kernel: string;
  readonly node: FunctionNode;
  readonly #text: string;
  readonly #callers: readonly Caller[];
  #layout?: { origin: Omit<Origin, 'file'> & { file?: string }; mapping?: Mapping; lineStarts: number[] };

  constructor(kernel: string, text: string, callers: readonly Caller[]) {
    this.kernel = kernel;
    this.#text = text;
    this.#callers = callers;
    this.node = this.#parse();
    undoRewrites(this.node as Expression, `( ${text}`, (start) => {
      const { position, caret } = this.locate(start);
      return this.#layout?.mapping && /^[\p{ID_Start}_$][\p{ID_Continue}$]*/u.exec(position.text.slice(caret))?.[0];
    });
    if (this.node.async || this.node.generator) {
      throw this.error(this.node.start, 'Kernels and helpers cannot be async or generators. Use a plain function.');
    }
  }

  #parse(): FunctionNode {
    const text = this.#text;
    if (text.length > LIMITS.sourceCharacters) {
      const problem = `Its text has ${text.length} characters, and the limit is ${LIMITS.sourceCharacters}. Split it.`;
      throw new KernelError(this.kernel, problem);
    }
    if (/^function [^(]*\(\) \{ \[native code\] \}$/.test(text)) {
      throw new KernelError(
        this.kernel,
        'A bound or built-in function has no text. Write one, as in x => Math.exp(x).',
      );
    }
    // Both wrappings open with two characters, so that offsets mean the same in each.
    let node: Expression | undefined;
    try {
      node = parseExpression(`( ${text}\n)`);
    } catch (error) {
      node = this.#parseMethod();
      const { message, pos = 2 } = error as Error & { pos?: number };
      if (!node) throw this.error(pos, `Its text does not parse: ${message.replace(/ \(\d+:\d+\)$/, '')}.`);
    }
    if (node?.type === 'ArrowFunctionExpression' || node?.type === 'FunctionExpression') return node;
    throw this.error(2, 'This is not a function. Write ({ x, y }, t) => { ... }.');
  }

  #parseMethod(): Expression | undefined {
    try {
      const object = parseExpression(`({${this.#text}\n})`);
      const method = object?.type === 'ObjectExpression' ? object.properties[0] : undefined;
      return method?.type === 'Property' && method.method ? method.value : undefined;
    } catch {
      // The first attempt's error is the one to report.
      return undefined;
    }
  }

  /** The file is read only now, so a kernel with no checks and no errors costs no I/O. */
  locate(start: number): { position: Position; caret: number } {
    const text = this.#text;
    if (this.#layout === undefined) {
      const found = locate(text, this.#callers);
      const origin = found ?? { line: 1, column: 1, lines: text.split(LINE_BREAK) };
      this.#layout = { origin, mapping: found && mappingOf(found.file), lineStarts: lineStartsOf(text) };
    }
    const { origin, mapping, lineStarts } = this.#layout;
    const offset = Math.max(0, Math.min(start - 2, text.length));
    let row = 0;
    for (let step = 1 << 20; step > 0; step >>= 1) {
      if (row + step < lineStarts.length && lineStarts[row + step] <= offset) row += step;
    }
    const running: Position = {
      line: origin.line + row,
      column: offset - lineStarts[row] + (row === 0 ? origin.column : 1),
      file: origin.file,
      text: origin.lines[row],
    };
    const written = mapping?.original(running.line, running.column) ?? running;
    const { column, text: line } = written;
    const from = line.length > EXCERPT ? Math.max(0, column - EXCERPT / 2) : 0;
    const position = { ...written, text: line.slice(from, from + EXCERPT) };
    return { position, caret: column - 1 - from };
  }

  error(start: number, problem: string): KernelError {
    const { position, caret } = this.locate(start);
    return new KernelError(this.kernel, problem, position, caret);
  }
}

export function positionOf(place: Place): Position {
  return place.source.locate(place.start).position;
}

export function errorAt(place: Place, problem: string): KernelError {
  return place.source.error(place.start, problem);
}

/** A compile error that does not know its place yet. The innermost node being lowered supplies it. */
export class Refusal extends Error {}

export function refuse(problem: string): never {
  throw new Refusal(problem);
}

export const TOO_DEEP = `This is nested more than ${LIMITS.nesting} deep. Give parts of it names with const.`;
