// Chooses the order in which einsum contracts pairs of operands.

import type { Equation, Label } from './equation.js';

type Terms = readonly (readonly Label[])[];

/** Takes two terms out of the list, and appends their contraction, which has the labels `kept`. */
export interface Contraction {
  readonly first: number;
  readonly second: number;
  readonly kept: readonly Label[];
}

/** Every order of this many terms is tried, which is 180 orders. A longer list is shortened greedily first. */
const MOST_SEARCHED = 5;

/** The order with the fewest multiplications that the search finds. */
export function contractionOrder(inputs: Terms, { output, lengths }: Equation): readonly Contraction[] {
  const sizeOf = (labels: readonly Label[]): number =>
    labels.reduce((size, label) => size * (lengths.get(label) as number), 1);

  function candidate(terms: Terms, first: number, second: number) {
    const [a, b] = [terms[first], terms[second]];
    const others = terms.filter((_, i) => i !== first && i !== second);
    const labels = [...new Set([...a, ...b])];
    const kept = labels.filter((label) => output.includes(label) || others.some((term) => term.includes(label)));
    return {
      step: { first, second, kept },
      next: [...others, kept],
      cost: sizeOf(labels),
      growth: sizeOf(kept) - sizeOf(a) - sizeOf(b),
      isOuterProduct: labels.length === a.length + b.length,
    };
  }

  function search(terms: Terms): { cost: number; steps: Contraction[] } {
    if (terms.length < 2) return { cost: 0, steps: [] };
    const pairs = terms.flatMap((_, second) =>
      terms.slice(0, second).map((_, first) => candidate(terms, first, second)),
    );
    // The greedy choice is the pair that frees the most memory, among those that share a label.
    pairs.sort((a, b) => Number(a.isOuterProduct) - Number(b.isOuterProduct) || a.growth - b.growth);
    return pairs
      .slice(0, terms.length > MOST_SEARCHED ? 1 : undefined)
      .map(({ step, next, cost }) => {
        const rest = search(next);
        return { cost: cost + rest.cost, steps: [step, ...rest.steps] };
      })
      .reduce((best, order) => (order.cost < best.cost ? order : best));
  }

  return search(inputs).steps;
}
