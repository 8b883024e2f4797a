// Turns a column of labels into classes, and refuses one that cannot be classes.

import { grown } from '../../../base/containers/grown.js';
import { InputError, quote, quoteList } from '../../../io/errors.js';
import { type Mark, readNumeral } from '../../../io/numerals.js';
import { isMissing, isMissingNumber, looseSpelling } from '../table/spelling.js';
import { UNKNOWN } from './examples.js';

export const MAX_CLASSES = 10_000;

/** Up to this many distinct values are believable as classes whatever they look like. */
const FEW_CLASSES = 20;

interface Label {
  readonly id: number;
  readonly text: string;
  readonly firstRow: number;
  count: number;
}

export interface Classes {
  readonly classes: string[];
  /** As in `Examples`. */
  readonly labels: Float64Array;
  readonly notes: string[];
}

/** The label's value if it is a number; else NaN. */
function numberOf(text: string, mark: Mark): number {
  if (!/\d/.test(text)) return Number.NaN;
  const numeral = readNumeral(text);
  return Number.isNaN(numeral[mark]) ? numeral[mark === '.' ? ',' : '.'] : numeral[mark];
}

/**
 * Labels that differ as text are different classes, as the codes 1.1 and 1.10 are. The exception is a column of whole
 * numbers, which pandas writes as 1.0 once it has a gap, and NumPy as 1.000e+00.
 */
function namesOfNumbers(labels: readonly Label[], values: readonly number[], mark: Mark): string[] {
  const allWhole = values.every(Number.isSafeInteger);
  return labels.map(({ text }, i) => {
    if (allWhole && /[.,]/.test(text)) return String(values[i]);
    return mark === ',' && /^[+-]?\d+,\d+$/.test(text) ? text.replace(',', '.') : text;
  });
}

/** The first two texts that have the same key. */
function twins(texts: readonly string[], keys: readonly string[]): string[] | undefined {
  const last = new Map(keys.map((key, i) => [key, texts[i]]));
  const first = keys.findIndex((key, i) => last.get(key) !== texts[i]);
  return first < 0 ? undefined : [texts[first], last.get(keys[first]) ?? ''];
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

  /** Whether it has too many different labels for classes, and so takes no more. */
  get isFull(): boolean {
    return this.#seen.size > MAX_CLASSES;
  }

  add(text: string, row: number): void {
    if (this.isFull) return;
    let label = this.#seen.get(text);
    if (label === undefined) {
      label = { id: this.#seen.size, text, firstRow: row, count: 0 };
      this.#seen.set(text, label);
    }
    label.count++;
    if (this.#rows === this.#ids.length) this.#ids = grown(this.#ids, 2 * this.#rows);
    this.#ids[this.#rows++] = label.id;
  }

  /**
   * Classes are sorted, by value if all are numbers, so that the order of rows does not change them. Unless it
   * `isForced`, a column whose labels hardly repeat is refused.
   */
  finish(mark: Mark, isForced = false): Classes {
    if (this.isFull) throw this.#notClasses(`over ${MAX_CLASSES}`);
    const present = this.#present(mark);
    const texts = present.map(({ text }) => text);
    const values = texts.map((text) => numberOf(text, mark));
    const numeric = !values.some(Number.isNaN);
    const names = numeric ? namesOfNumbers(present, values, mark) : texts;
    const classes = [...new Set(names)].sort();
    if (numeric) classes.sort((a, b) => numberOf(a, '.') - numberOf(b, '.'));
    if (classes.length < 2) {
      const found =
        classes.length === 0 ? 'has no value in any row' : `is ${quote(classes[0])} in every row that has a value`;
      throw new InputError(`${this.#where} ${found}, and a classifier needs two classes or more. ${this.#advice}`);
    }
    const rowsEach = present.reduce((sum, { count }) => sum + count, 0) / classes.length;
    const hardlyRepeats = rowsEach < (classes.length > FEW_CLASSES ? 2 : 1.5) && classes.length > FEW_CLASSES / 2;
    if (hardlyRepeats && !numeric && !isForced) throw this.#notClasses(`${classes.length}`);

    const positions = new Map(classes.map((name, position) => [name, position]));
    const positionOf = new Map(present.map(({ id }, i) => [id, positions.get(names[i])]));
    const [merged, alike] = [twins(texts, names), twins(classes, classes.map(looseSpelling))];
    const notes: string[] = [];
    if (merged) notes.push(`Labels that spell the same whole number are one class: ${quoteList(merged)}.`);
    if (alike)
      notes.push(`Labels that differ only in case, width or a full stop are separate classes: ${quoteList(alike)}.`);
    return { classes, labels: this.#labels(({ id }) => positionOf.get(id) ?? Number.NaN), notes };
  }

  /** Matches the labels to classes that are settled already: by their text, or else by their value or loose spelling. */
  match(classes: readonly string[], mark: Mark): Classes {
    if (this.isFull) throw this.#notClasses(`over ${MAX_CLASSES}`);
    const keyOf = (text: string, by: Mark): string | number => {
      const value = numberOf(text, by);
      return Math.abs(value) <= Number.MAX_SAFE_INTEGER ? value : looseSpelling(text);
    };
    const exact = new Map(classes.map((name, position) => [name, position]));
    const loose = new Map(classes.map((name, position) => [keyOf(name, '.'), position]));
    const unknown: string[] = [];
    const labels = this.#labels(({ text }) => {
      const position =
        exact.get(text) ?? exact.get(mark === ',' ? text.replace(',', '.') : text) ?? loose.get(keyOf(text, mark));
      if (position !== undefined || isMissingNumber(text)) return position ?? Number.NaN;
      unknown.push(text);
      return UNKNOWN;
    });
    const note = `Labels that the model has no class for count as wrong: ${quoteList(unknown)}.`;
    return { classes: [...classes], labels, notes: unknown.length > 0 ? [note] : [] };
  }

  #labels(valueFor: (label: Label) => number): Float64Array {
    const byId = [...this.#seen.values()].map(valueFor);
    const labels = new Float64Array(this.#rows);
    for (let row = 0; row < labels.length; row++) labels[row] = byId[this.#ids[row]];
    return labels;
  }

  /** The labels that do not mean "missing". Among numbers, a lone word is a bad cell rather than a class. */
  #present(mark: Mark): Label[] {
    const written = [...this.#seen.values()].filter(({ text }) => text !== '');
    const present = written.filter(({ text }) => !isMissing(text));
    // Beside one other class, "null" or "NA" must be the second.
    if (present.length === 1) return written;
    const numbers = present.filter(({ text }) => !Number.isNaN(numberOf(text, mark)));
    const words = present.filter(({ text }) => Number.isNaN(numberOf(text, mark)) && !isMissingNumber(text));
    if (numbers.length < 2 || words.some(({ count }) => count > 1) || 2 * words.length >= this.#rows) return present;
    if (words.length === 0) return numbers;
    throw new InputError(
      `row ${words[0].firstRow}, ${this.#where}: the label is ${quote(words[0].text)}, but the others are numbers. ` +
        'Correct it or remove the row.',
    );
  }

  #notClasses(distinct: string): InputError {
    return new InputError(
      `${this.#where} has ${distinct} different values in ${this.#rows} rows ` +
        `(${quoteList([...this.#seen.keys()].slice(0, 3))}, …), which is too many for classes. ${this.#advice}`,
    );
  }
}
