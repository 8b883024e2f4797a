// Finds a function's source text in the files that called kernel().

import { readFileSync, statSync } from 'node:fs';
import { findSourceMap } from 'node:module';
import { isAbsolute, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { withInspector } from '../../../base/system/inspector.js';

export interface Caller {
  readonly file: string;
  readonly line: number;
  readonly column: number;
}

/** Where a function starts, counted from 1, and the whole lines that it spans. */
export interface Origin extends Caller {
  readonly lines: readonly string[];
}

export const LINE_BREAK = /\r\n|[\n\r\u2028\u2029]/g;

export function lineStartsOf(text: string): number[] {
  return [0, ...[...text.matchAll(LINE_BREAK)].map((it) => it.index + it[0].length)];
}

/** Enough to see past a wrapper or two around kernel(). */
const FRAMES = 4;
const LARGEST_FILE_BYTES = 32 << 20;

/** The innermost calls that led to `callee`, at their places in the code that is running, not in a source map. */
export function callers(callee: (...args: never[]) => unknown, most: number = FRAMES): Caller[] {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const holder: { stack?: NodeJS.CallSite[] } = {};
  try {
    Error.prepareStackTrace = (_, frames) => frames;
    Error.stackTraceLimit = most;
    Error.captureStackTrace(holder, callee);
    return (holder.stack ?? []).flatMap((frame) => {
      const name = frame.getFileName() ?? '';
      const file = name.startsWith('file:') ? fileURLToPath(name) : name;
      return isAbsolute(file) ? [{ file, line: frame.getLineNumber() ?? 1, column: frame.getColumnNumber() ?? 1 }] : [];
    });
  } finally {
    Error.prepareStackTrace = prepareStackTrace;
    Error.stackTraceLimit = stackTraceLimit;
  }
}

/** Whether the call is in Freshet's build, whose root is four steps up from this file. */
export function isInFreshet(caller: Caller | undefined): boolean {
  return caller?.file.startsWith(join(fileURLToPath(import.meta.url), '../../../../')) === true;
}

interface SourceFile {
  readonly path: string;
  readonly text: string;
  readonly lineStarts: readonly number[];
}

/**
 * Consecutive kernels usually come from one file and the few that called it, so caching those saves nearly every read.
 */
const recent = new Map<string, SourceFile>();

/** Whether a loader or a test runner has compiled the file in memory, so that what runs is not what is on disk. */
function isCompiledInMemory(path: string): boolean {
  if (!/\.[cm]?js$/.test(path)) return true;
  return !path.includes('node_modules') && (process.env.VITEST !== undefined || findSourceMap(path) !== undefined);
}

/** The text that V8 runs for a file. Only its inspector has that, and an engine with none gives undefined. */
function runningText(path: string): string | undefined {
  const names = [path, pathToFileURL(path).href];
  try {
    return withInspector((ask, session) => {
      let scriptId: string | undefined;
      session.on('Debugger.scriptParsed', ({ params }) => {
        if (names.includes(params.url.replace(/\?.*/, ''))) scriptId = params.scriptId;
      });
      ask('Debugger.enable');
      return scriptId && ask<{ scriptSource: string }>('Debugger.getScriptSource', { scriptId }).scriptSource;
    });
  } catch {
    // The file on disk is the next best.
    return undefined;
  }
}

/** The code that runs for a file. */
export function read(path: string): SourceFile | undefined {
  if (recent.has(path)) return recent.get(path);
  try {
    if (statSync(path).size > LARGEST_FILE_BYTES) return undefined;
    const text = (isCompiledInMemory(path) && runningText(path)) || readFileSync(path, 'utf8');
    if (recent.size === 2 * FRAMES) recent.clear();
    return recent.set(path, { path, text, lineStarts: lineStartsOf(text) }).get(path);
  } catch {
    // Without the file, positions count from the function's start.
    return undefined;
  }
}

/** Whether the call that `text` starts with is still open at its end. */
function staysOpen(text: string): boolean {
  let depth = 0;
  for (const [bracket] of text.matchAll(/[()]/g)) {
    depth += bracket === '(' ? 1 : -1;
    if (depth === 0) return false;
  }
  return depth > 0;
}

/**
 * Finds the occurrence of `text` inside the call, or else its only occurrence in the file. Among several elsewhere, a
 * guess could be wrong.
 */
function find(file: string, text: string, call: number): number {
  const next = file.indexOf(text, call);
  if (next >= 0 && staysOpen(file.slice(call, next))) return next;
  const first = file.indexOf(text);
  return first === file.lastIndexOf(text) ? first : -1;
}

export function locate(text: string, from: readonly Caller[]): Origin | undefined {
  for (const caller of from) {
    const file = read(caller.file);
    if (!file) continue;
    const { lineStarts } = file;
    const start = find(file.text, text, (lineStarts[caller.line - 1] ?? 0) + caller.column - 1);
    if (start < 0) continue;
    const first = lineStarts.findLastIndex((offset) => offset <= start);
    const end = lineStarts.find((offset) => offset > start + text.length);
    const lines = file.text.slice(lineStarts[first], end).split(LINE_BREAK);
    return { file: file.path, line: first + 1, column: start - lineStarts[first] + 1, lines };
  }
  return undefined;
}
