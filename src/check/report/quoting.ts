// Puts a trace's own text into messages, where a terminal must show it and not obey it.

import { printable } from '../../base/errors.js';

const LONGEST_TEXT = 200;

export function shortened(text: string): string {
  return printable(text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}…` : text);
}

export function quoted(text: string): string {
  return `"${shortened(text)}"`;
}

/** Any JSON value, in a few words. */
export function shown(value: unknown): string {
  if (typeof value === 'string') return quoted(value);
  if (typeof value !== 'object' || value === null) return String(value);
  return Array.isArray(value) ? 'a list' : 'an object';
}
