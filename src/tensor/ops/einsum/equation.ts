// Parses an einsum equation, and checks it against the operands' shapes.

import { showShape } from '../../../base/shape.js';
import type { Shape } from '../../strides.js';

/** A letter, or for an axis under the ellipsis its place from the ellipsis's end, such as '.1'. */
export type Label = string;

export interface Equation {
  /** The label of each axis of each operand. */
  readonly inputs: readonly (readonly Label[])[];
  readonly output: readonly Label[];
  /** Each label's length, after broadcasting. */
  readonly lengths: ReadonlyMap<Label, number>;
}

const ELLIPSIS = '...';
const TERM = /^[a-zA-Z]*(\.\.\.)?[a-zA-Z]*$/;

const lettersOf = (term: string): Label[] => [...term.replace(ELLIPSIS, '')];

/** Replaces the ellipsis by `count` labels. They count from its end, since that is how shapes broadcast. */
function expand(term: string, count: number): Label[] {
  const [before, after] = term.split(ELLIPSIS);
  if (after === undefined) return [...before];
  return [...before, ...Array.from({ length: count }, (_, i) => `.${count - i}`), ...after];
}

/** With no arrow, the result has the ellipsis and then the letters that appear once, in alphabetical order. */
function implicitOutput(terms: readonly string[]): string {
  const letters = terms.flatMap(lettersOf);
  const single = letters.filter((letter) => letters.indexOf(letter) === letters.lastIndexOf(letter));
  return ELLIPSIS + single.sort().join('');
}

export function parseEquation(text: string, shapes: readonly Shape[]): Equation {
  const fail = (problem: string): never => {
    throw new RangeError(`einsum('${text}'): ${problem}.`);
  };
  const sides = text.replace(/\s/g, '').split('->');
  if (sides.length > 2) fail("there is more than one '->'");
  const terms = sides[0].split(',');
  const result = sides[1] ?? implicitOutput(terms);
  for (const term of [...terms, result])
    if (!TERM.test(term)) fail(`'${term}' must be letters, with at most one '...'`);
  if (terms.length !== shapes.length) fail(`it names ${terms.length} operands, but got ${shapes.length}`);

  const spans = terms.map((term, i) => {
    const span = shapes[i].length - lettersOf(term).length;
    if (span < 0 || (span > 0 && !term.includes(ELLIPSIS)))
      fail(`'${term}' does not have a letter for each axis of operand ${i}, whose shape is ${showShape(shapes[i])}`);
    return span;
  });
  const inputs = terms.map((term, i) => expand(term, spans[i]));
  const output = expand(result, Math.max(...spans));

  const lengths = new Map<Label, number>();
  for (const [i, labels] of inputs.entries()) {
    for (const [axis, label] of labels.entries()) {
      const [length, known] = [shapes[i][axis], lengths.get(label) ?? 1];
      if (length !== shapes[i][labels.indexOf(label)])
        fail(`'${label}' names axes of different lengths in operand ${i}, whose shape is ${showShape(shapes[i])}`);
      if (length !== known && length !== 1 && known !== 1) {
        const what = label.startsWith('.') ? "an axis under '...'" : `'${label}'`;
        fail(`${what} has the length ${length} in operand ${i}, but ${known} in an earlier one`);
      }
      lengths.set(label, length === 1 ? known : length);
    }
  }
  for (const [axis, label] of output.entries()) {
    if (!lengths.has(label)) fail(`the result's '${label}' is in no operand`);
    if (output.indexOf(label) !== axis) fail(`the result has '${label}' twice`);
  }
  return { inputs, output, lengths };
}
