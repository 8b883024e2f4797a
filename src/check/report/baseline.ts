// A baseline lists findings that a project has accepted, in a form that outlives changes to line numbers.

import { readFileSync, statSync } from 'node:fs';
import { basename } from 'node:path';
import type { BriefFinding, Finding } from './finding.js';
import { type Place, placesOf } from './places.js';
import { distinctFindings, repeatKey } from './report.js';

const VERSION = 1;
const FORMAT = 'freshet-baseline';
const LARGEST_SOURCE = 1 << 26;

export class BaselineError extends Error {
  override readonly name: string = 'BaselineError';
}

interface Entry {
  readonly kind: string;
  readonly places: readonly string[];
}

const sources = new Map<string, readonly string[]>();

function linesOf(file: string): readonly string[] {
  try {
    const stats = statSync(file);
    return stats.isFile() && stats.size <= LARGEST_SOURCE ? readFileSync(file, 'utf8').split('\n') : [];
  } catch {
    return [];
  }
}

/** A line is known by its file's name and its text, or by its number if the file cannot be read. */
function describe({ text, file, line = 0 }: Place): string {
  if (file === undefined) return text.replace(/\+0x[\da-f]+/, '');
  if (!sources.has(file)) sources.set(file, linesOf(file));
  const code = sources.get(file)?.[line - 1];
  return code === undefined ? `${basename(file)}:${line}` : `${basename(file)}: ${code.trim().replace(/\s+/g, ' ')}`;
}

/** The places are sorted, since which of two racing threads comes first depends on the schedule. */
function entryOf(finding: Finding): Entry {
  const places = placesOf(finding).map(describe);
  return { kind: finding.kind, places: 'launch' in finding ? places.sort() : places };
}

const keyOf = ({ kind, places }: Entry): string => JSON.stringify([kind, places]);

export const fingerprintOf = (finding: Finding): string => keyOf(entryOf(finding));

export const isBaseline = (head: Buffer): boolean => head.includes(`"${FORMAT}"`);

/** Each distinct finding is one entry, and the order is fixed so that a diff shows what changed. */
export function formatBaseline(all: readonly (Finding | BriefFinding)[]): string {
  const findings = distinctFindings(all)
    .map(entryOf)
    .sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : 1));
  return `${JSON.stringify({ format: FORMAT, version: VERSION, findings }, undefined, 2)}\n`;
}

function isEntry(entry: Partial<Entry> | null): entry is Entry {
  return typeof entry?.kind === 'string' && Array.isArray(entry.places);
}

export class Baseline {
  /** How many more distinct findings each fingerprint may stand for. */
  readonly #room = new Map<string, number>();
  readonly #accepted = new Set<string>();

  /** Throws `BaselineError`. */
  constructor(text: string) {
    let parsed: { format?: unknown; version?: unknown; findings?: unknown } | null = null;
    try {
      parsed = JSON.parse(text.replace(/^\uFEFF/, ''));
    } catch {
      // It is refused below.
    }
    if (parsed?.format === FORMAT && parsed.version !== VERSION) {
      throw new BaselineError(`its version is not ${VERSION}. Update Freshet, or write it again with --write-baseline`);
    }
    const entries = parsed?.format === FORMAT ? parsed.findings : undefined;
    if (!Array.isArray(entries) || !entries.every(isEntry)) {
      throw new BaselineError('it is not a baseline. Make one with --write-baseline');
    }
    for (const key of entries.map(keyOf)) this.#room.set(key, (this.#room.get(key) ?? 0) + 1);
  }

  /** The entries that no finding has matched. */
  get unused(): number {
    return [...this.#room.values()].reduce((sum, room) => sum + room, 0);
  }

  /** An entry accepts one distinct finding with its repeats, so a second line with the same text is new. */
  accepts(finding: Finding): boolean {
    const key = repeatKey(finding);
    if (this.#accepted.has(key)) return true;
    const fingerprint = fingerprintOf(finding);
    const room = this.#room.get(fingerprint) ?? 0;
    if (room === 0) return false;
    this.#room.set(fingerprint, room - 1);
    this.#accepted.add(key);
    return true;
  }
}
