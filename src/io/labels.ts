// Turns a column of labels into classes, and refuses one that cannot be classes.

import { InputError, quote, quoteList } from './errors.js';
import { UNKNOWN, UNLABELLED } from './examples.js';
import { type Mark, readNumeral } from './numerals.js';

const MAX_CLASSES = 10_000;

/** Up to this many distinct values are believable as classes whatever they look like. */
const FEW_CLASSES = 20;
const MISSING = /^(?:na|n\/a|nan|null|none|\?|-|#.+)$/i;

interface Label {
  readonly id: number;
  readonly text: string;
  readonly firstRow: number;
  count: number;
}

export interface Classes {
  readonly classes: string[];
  readonly labels: Int32Array;
  readonly notes: string[];
}

/** The label's value if it is a number that a double holds without merging it with another; else NaN. */
function numberOf(text: string, mark: Mark): number {
  if (!/\d/.test(text)) return Number.NaN;
  const numeral = readNumeral(text);
  const value = Number.isNaN(numeral[mark]) ? numeral[mark === '.' ? ',' : '.'] : numeral[mark];
  return Math.abs(value) <= Number.MAX_SAFE_INTEGER ? value : Number.NaN;
}

function looseSpelling(name: string): string {
  return name.normalize('NFKC').toLowerCase().replace(/\.$/, '');
}

export class LabelColumn {
  readonly #where: string;
  readonly #advice: string;
  readonly #seen = new Map<string, Label>();
  #ids = new Int32Array(1024);
  #rows = 0;

  /** `where` names the column in messages, and `advice` ends those that doubt it is the right one. */
  constructor(where: string, advice: string) {
    this.#where = where;
    this.#advice = advice;
  }

  add(text: string, row: number): void {
    let label = this.#seen.get(text);
    if (label === undefined) {
      if (this.#seen.size === MAX_CLASSES) throw this.#notClasses(`over ${MAX_CLASSES}`);
      label = { id: this.#seen.size, text, firstRow: row, count: 0 };
      this.#seen.set(text, label);
    }
    label.count++;
    if (this.#rows === this.#ids.length) {
      const full = this.#ids;
      this.#ids = new Int32Array(2 * full.length);
      this.#ids.set(full);
    }
    this.#ids[this.#rows++] = label.id;
  }

  /** Classes are sorted, by value if all are numbers, so that the order of rows does not change them. */
  finish(mark: Mark): Classes {
    const seen = [...this.#seen.values()];
    const values = seen.map((label) => numberOf(label.text, mark));
    const words = seen.filter((label) => Number.isNaN(values[label.id]));
    this.#refuseStray(words);
    const numeric = words.length === 0;
    // As numbers, 1 and 1.0 are one class.
    const names = numeric ? values.map(String) : seen.map((label) => label.text);
    const classes = [...new Set(names)].sort(numeric ? (a, b) => Number(a) - Number(b) : undefined);
    if (classes.length < 2) {
      throw new InputError(
        `${this.#where} is ${quote(classes[0])} in every row, and a classifier needs two classes or more. ${this.#advice}`,
      );
    }
    const many = classes.length > FEW_CLASSES;
    const rowsEach = this.#rows / classes.length;
    const fractions = numeric && !values.every(Number.isInteger);
    const unrepeated = rowsEach < 1.5 && (fractions || classes.length > FEW_CLASSES / 2);
    if (unrepeated || (many && (fractions || rowsEach < (numeric ? 5 : 2))))
      throw this.#notClasses(`${classes.length}`);

    const positions = new Map(classes.map((name, position) => [name, position]));
    const positionOf = names.map((name) => positions.get(name) ?? 0);
    const labels = this.#ids.subarray(0, this.#rows);
    for (let row = 0; row < labels.length; row++) labels[row] = positionOf[labels[row]];
    const spellings = new Map(classes.map((name) => [looseSpelling(name), name]));
    const twin = classes.find((name) => spellings.get(looseSpelling(name)) !== name);
    const pair = twin === undefined ? [] : [twin, spellings.get(looseSpelling(twin)) ?? twin];
    const notes =
      pair.length > 0
        ? [`Labels that differ only in case, width or a full stop are separate classes: ${quoteList(pair)}.`]
        : [];
    return { classes, labels, notes };
  }

  /** Matches the labels to classes that are settled already. */
  match(classes: readonly string[], mark: Mark): Classes {
    const positions = new Map(classes.map((name, position) => [name, position]));
    const texts = [...this.#seen.keys()];
    const positionOf = texts.map((text) => {
      if (text === '') return UNLABELLED;
      const value = numberOf(text, mark);
      return positions.get(text) ?? (Number.isNaN(value) ? undefined : positions.get(String(value))) ?? UNKNOWN;
    });
    const unknown = texts.filter((_, id) => positionOf[id] === UNKNOWN);
    return {
      classes: [...classes],
      labels: this.#ids.subarray(0, this.#rows).map((id) => positionOf[id]),
      notes:
        unknown.length > 0 ? [`Labels that the model has no class for count as wrong: ${quoteList(unknown)}.`] : [],
    };
  }

  /** Among numbers, a lone word or a spelling of "missing" is a bad cell rather than a class. */
  #refuseStray(words: readonly Label[]): void {
    const isStray = (label: Label): boolean => label.count === 1 || MISSING.test(label.text);
    const wordRows = words.reduce((sum, label) => sum + label.count, 0);
    const amongNumbers = this.#seen.size - words.length >= 2 && 2 * wordRows < this.#rows;
    if (words.length === 0 || !amongNumbers || !words.every(isStray)) return;
    throw new InputError(
      `row ${words[0].firstRow}, ${this.#where}: the label is ${quote(words[0].text)}, but the others are numbers. ` +
        'Correct it or remove the row.',
    );
  }

  #notClasses(distinct: string): InputError {
    return new InputError(
      `${this.#where} has ${distinct} different values in ${this.#rows} rows ` +
        `(${quoteList([...this.#seen.keys()].slice(0, 3))}, …), so it looks like a regression target or an ` +
        `identifier, not classes. ${this.#advice}`,
    );
  }
}
