// The text of source lines, which is read only when a report shows one.

import { readFileSync, statSync } from 'node:fs';
import { getOrInsert } from '../../base/containers/memoise.js';
import type { Instruction } from './syntax/body.js';
import type { SourceLine } from './types.js';

const LARGEST_FILE_BYTES = 1 << 26;

function read(file: string): string {
  try {
    const stats = statSync(file);
    return stats.isFile() && stats.size <= LARGEST_FILE_BYTES ? readFileSync(file, 'utf8') : '';
  } catch {
    return '';
  }
}

export class Sources {
  readonly #given: ReadonlyMap<string, string>;
  readonly #lines = new Map<string, string[]>();

  constructor(given: ReadonlyMap<string, string>) {
    this.#given = given;
  }

  lineOf({ place, line, text }: Instruction): SourceLine {
    const source = (): string | undefined => place && this.#linesOf(place.file)[place.line - 1]?.trim();
    return {
      file: place?.file,
      line: place?.line ?? line,
      get text() {
        return source() || text.replace(/\s+/g, ' ');
      },
    };
  }

  #linesOf(file: string): string[] {
    return getOrInsert(this.#lines, file, () => {
      // The compiler puts its working folder before the name of a source that it was given as text.
      const given = this.#given.get(file.slice(file.lastIndexOf('/') + 1));
      return (given ?? read(file)).split('\n');
    });
  }
}
