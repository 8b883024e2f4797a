// Turns a program's return addresses into places in its files, which mean something after it has ended.

import { readFileSync } from 'node:fs';
import { wordAt } from './connection.js';

export interface Frame {
  /** The executable or the library. */
  readonly binary: string;
  /** Where that is loaded. */
  readonly base: number;
  /** Just past the instruction. */
  readonly address: number;
}

/** Innermost first. Equal stacks of one process are the same object. */
export interface Stack {
  readonly id: number;
  readonly frames: readonly Frame[];
}

/** The call that asked for some work. */
export interface Origin {
  /** The CUDA function, or the kernel. */
  readonly name: string | undefined;
  readonly stack: Stack;
  /** For a node of a graph, the launch that replayed it. */
  readonly launch?: Origin;
}

interface Mapping {
  readonly start: number;
  readonly end: number;
  readonly binary: string;
  readonly base: number;
}

function codeMappings(pid: number): Mapping[] {
  let text = '';
  try {
    text = readFileSync(`/proc/${pid}/maps`, 'utf8');
  } catch {
    // The program has been killed since it called.
  }
  const bases = new Map<string, number>();
  const mappings: Mapping[] = [];
  for (const [, from, to, mode, offset, binary] of text.matchAll(/^(\w+)-(\w+) (\S+) (\w+) \S+ \S+ +(\/.*)$/gm)) {
    const start = Number.parseInt(from, 16);
    if (Number.parseInt(offset, 16) === 0 && !bases.has(binary)) bases.set(binary, start);
    const base = bases.get(binary) ?? 0;
    if (mode[2] === 'x') mappings.push({ start, end: Number.parseInt(to, 16), binary, base });
  }
  return mappings;
}

export class Stacks {
  readonly #pid: number;
  readonly #known = new Map<string, Stack>();
  #mappings: Mapping[] = [];
  #count = 0;

  constructor(pid: number) {
    this.#pid = pid;
  }

  of(words: Buffer): Stack {
    const key = words.toString('latin1');
    let stack = this.#known.get(key);
    if (stack === undefined) {
      stack = { id: this.#count++, frames: this.#framesOf(words) };
      this.#known.set(key, stack);
    }
    return stack;
  }

  /** Once a library is unloaded, another may take its addresses. */
  forget(): void {
    this.#known.clear();
    this.#mappings = [];
  }

  #framesOf(words: Buffer): Frame[] {
    const addresses = Array.from({ length: words.length / 8 }, (_, index) => wordAt(words, 8 * index)).filter(Boolean);
    const mappingOf = (address: number): Mapping | undefined =>
      this.#mappings.find(({ start, end }) => start < address && address <= end);
    if (!addresses.every(mappingOf)) this.#mappings = codeMappings(this.#pid);
    return addresses.flatMap((address) => {
      const mapping = mappingOf(address);
      return mapping ? [{ binary: mapping.binary, base: mapping.base, address }] : [];
    });
  }
}
