// Follows source maps, so that positions name the line that was written, not the one that a compiler made of it.

import { readFileSync } from 'node:fs';
import { findSourceMap, SourceMap } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import type { Position } from '../../ir.js';
import { LINE_BREAK, read } from './locate.js';

export class Mapping {
  readonly #map: SourceMap;
  readonly #base: URL;
  readonly #sources = new Map<string, { file: string; lines: readonly string[] } | undefined>();

  constructor(map: SourceMap, base: URL) {
    this.#map = map;
    this.#base = base;
  }

  /** Where a place in the running code came from. Both count from 1. */
  original(line: number, column: number): Position | undefined {
    const entry = this.#map.findEntry(line - 1, column - 1);
    if (!('originalSource' in entry && entry.originalSource && entry.generatedLine === line - 1)) return undefined;
    const source = this.#source(entry.originalSource);
    const text = source?.lines[entry.originalLine];
    if (!source || text === undefined) return undefined;
    return { file: source.file, line: entry.originalLine + 1, column: entry.originalColumn + 1, text };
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
    const link = /^\/\/# sourceMappingURL=(\S+)\s*$/m.exec(
      text.slice(text.lastIndexOf('\n//# sourceMappingURL=') + 1),
    )?.[1];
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

/** Consecutive kernels usually come from one file, so caching the last source map saves nearly every load. */
let last: { readonly file: string; readonly mapping: Mapping | undefined } | undefined;

export function mappingOf(file: string): Mapping | undefined {
  if (last?.file !== file) last = { file, mapping: load(file) };
  return last.mapping;
}
