// Follows source maps, so that positions name the line that was written, not the one that a compiler made of it.

import { readFileSync } from 'node:fs';
import { findSourceMap, SourceMap, type SourceMapping } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { type Token, tokenizer, tokTypes } from 'acorn';
import type { Position } from '../../ir.js';
import { type Caller, LINE_BREAK, type Origin, read } from './locate.js';

/** How many of a function's names are compared to recognise it, and how many of those a compiler may have changed. */
const NAMES = { compared: 200, changed: 0.1 } as const;

function namesIn(text: string): Token[] {
  try {
    return [...tokenizer(text, { ecmaVersion: 'latest' })].filter((token) => token.type === tokTypes.name);
  } catch {
    // The parser reports text that is not JavaScript.
    return [];
  }
}

class Mapping {
  readonly #map: SourceMap;
  readonly #base: URL;
  readonly #sources = new Map<string, { file: string; lines: readonly string[] } | undefined>();

  constructor(map: SourceMap, base: URL) {
    this.#map = map;
    this.#base = base;
  }

  /** Where a place in the running code came from. Both count from 1. */
  original(line: number, column: number): Position | undefined {
    const entry = this.#entry(line, column);
    const source = entry && this.#source(entry.originalSource);
    const text = entry && source?.lines[entry.originalLine];
    if (!entry || !source || text === undefined) return undefined;
    return { file: source.file, line: entry.originalLine + 1, column: entry.originalColumn + 1, text };
  }

  /**
   * Finds a function in code that exists only in a loader's memory, which tsx prints on one line: it starts where
   * its names map to the same names in the source. The copy that follows the call wins, else the only one.
   */
  align(text: string, { file, line, column }: Caller): Origin | undefined {
    const lines = text.split(LINE_BREAK);
    const names = namesIn(text)
      .filter((it) => it.end <= lines[0].length)
      .slice(0, NAMES.compared);
    const startsAt = (start: number): boolean => {
      let spare = Math.floor(names.length * NAMES.changed);
      return names.every((name) => {
        const exact = this.#entry(line, start + name.start)?.generatedColumn === start + name.start - 1;
        const found = exact ? this.original(line, start + name.start) : undefined;
        // Compilers number the names that shadow others.
        const stem = text.slice(name.start, name.end).replace(/\d+$/, '');
        return found?.text.startsWith(stem, found.column - 1) || spare-- > 0;
      });
    };
    const width = names.length === 0 ? 0 : (this.#entry(line, Number.MAX_SAFE_INTEGER)?.generatedColumn ?? 0);
    const earlier: number[] = [];
    for (let start = 1; start <= width; start++) {
      if (!startsAt(start)) continue;
      if (start >= column) return { file, line, column: start, lines };
      earlier.push(start);
    }
    return earlier.length === 1 ? { file, line, column: earlier[0], lines } : undefined;
  }

  #entry(line: number, column: number): SourceMapping | undefined {
    const entry = this.#map.findEntry(line - 1, column - 1);
    return 'originalSource' in entry && entry.originalSource && entry.generatedLine === line - 1 ? entry : undefined;
  }

  #source(name: string): { file: string; lines: readonly string[] } | undefined {
    if (!this.#sources.has(name)) {
      const { sources, sourcesContent, sourceRoot } = this.#map.payload;
      try {
        const file = fileURLToPath(new URL(sourceRoot ? `${sourceRoot.replace(/\/$/, '')}/${name}` : name, this.#base));
        const text = sourcesContent?.[sources.indexOf(name)] ?? readFileSync(file, 'utf8');
        this.#sources.set(name, { file, lines: text.split(LINE_BREAK) });
      } catch {
        // A source that was not shipped leaves the running file as the best place to name.
        this.#sources.set(name, undefined);
      }
    }
    return this.#sources.get(name);
  }
}

function load(file: string): Mapping | undefined {
  const base = pathToFileURL(file);
  try {
    const known = findSourceMap(file);
    if (known) return new Mapping(known, base);
    const text = read(file)?.text ?? '';
    const link = /^\/\/# sourceMappingURL=(\S+)\s*$/.exec(text.slice(text.lastIndexOf('\n//#') + 1))?.[1];
    if (link === undefined) return undefined;
    const inline = link.startsWith('data:');
    const url = inline ? base : new URL(link, base);
    const json = inline ? Buffer.from(link.slice(link.indexOf(',') + 1), 'base64') : readFileSync(url);
    return new Mapping(new SourceMap(JSON.parse(json.toString())), url);
  } catch {
    // A missing or broken map must not stop a kernel from compiling.
    return undefined;
  }
}

/** Kernels come in runs from one file, so remembering the last saves nearly every load. */
let last: { readonly file: string; readonly mapping: Mapping | undefined } | undefined;

export function mappingOf(file: string): Mapping | undefined {
  if (last?.file !== file) last = { file, mapping: load(file) };
  return last.mapping;
}

/** For a function whose text is in none of its callers' files. */
export function locateByMap(text: string, from: readonly Caller[]): Origin | undefined {
  for (const caller of from) {
    const origin = mappingOf(caller.file)?.align(text, caller);
    if (origin) return origin;
  }
  return undefined;
}
