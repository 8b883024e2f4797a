// What reading a table to train on tells the user about its columns.

import type { Feature } from '../data/examples.js';
import { showName } from './file/layout.js';

const MOST_NAMED = 8;

function showNames(columns: readonly { readonly name: string }[]): string {
  const shown = columns.slice(0, MOST_NAMED).map(({ name }) => showName(name));
  return shown.join(', ') + (columns.length > MOST_NAMED ? ` and ${columns.length - MOST_NAMED} more` : '');
}

/** The columns that are left out, with one note for each reason. */
export class LeftOut {
  readonly #columns = new Map<string, { readonly name: string }[]>();

  add(column: { readonly name: string }, reason: string): void {
    const columns = this.#columns.get(reason) ?? [];
    columns.push(column);
    this.#columns.set(reason, columns);
  }

  get notes(): string[] {
    return [...this.#columns].map(([reason, columns]) => `Left out ${showNames(columns)}: ${reason}.`);
  }
}

export function describeFeatures(features: readonly Feature[]): string[] {
  const lists: [string, Feature[]][] = [
    ['Read as categories', features.filter(({ kind }) => kind === 'category')],
    ['Read as points in time', features.filter(({ kind }) => kind === 'date')],
    ['Missing cells are filled in and flagged in', features.filter(({ flagged }) => flagged)],
  ];
  return lists.filter(([, some]) => some.length > 0).map(([what, some]) => `${what}: ${showNames(some)}.`);
}

export function describeLeaks(leaks: readonly Feature[]): string[] {
  if (leaks.length === 0) return [];
  const subject = `${leaks.length > 1 ? 'Each of ' : 'By itself, '}${showNames(leaks)}`;
  return [`${subject} gives the label away. If it is not known before the label is, leave it out with --ignore.`];
}
