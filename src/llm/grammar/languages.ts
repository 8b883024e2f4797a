// Sets of strings, closed under union, intersection and complement. Their derivatives are the states of a finite automaton.

import { getOrInsert } from '../../base/containers/memoise.js';
import type { Range } from './rules.js';

/** Code points, as ranges in order. */
export type CharacterSet = readonly Range[];

type Form =
  | { readonly kind: 'character'; readonly set: CharacterSet; readonly rest: Language }
  | { readonly kind: 'or' | 'and'; readonly parts: readonly Language[] }
  | { readonly kind: 'not' | 'atStart'; readonly inner: Language }
  | { readonly kind: 'length'; readonly least: number; readonly most: number }
  /** A repetition, whose `body` leads back to it. */
  | { readonly kind: 'loop'; body: Language };

/** Equal forms are one object. */
export type Language = Form & { readonly id: number };

/** Every code point that UTF-8 can hold. */
export const EVERY_CHARACTER: CharacterSet = [
  [0, 0xd7ff],
  [0xe000, 0x10ffff],
];

const MAX_LANGUAGES = 200_000;

export const includes = (set: CharacterSet, point: number): boolean =>
  set.some(([first, last]) => first <= point && point <= last);

export class Languages {
  readonly #known = new Map<string, Language>();
  readonly #setIds = new Map<CharacterSet, number>();
  readonly nothing = this.#intern('nothing', { kind: 'or', parts: [] });
  readonly anything = this.ofLength(0, Infinity);
  readonly empty = this.ofLength(0, 0);

  ofLength(least: number, most: number): Language {
    return least > most ? this.nothing : this.#intern(`length ${least} ${most}`, { kind: 'length', least, most });
  }

  /** One character of `set`, and then a string of `rest`. */
  character(set: CharacterSet, rest: Language): Language {
    const id = getOrInsert(this.#setIds, set, () => this.#setIds.size);
    return this.#intern(`character ${id} ${rest.id}`, { kind: 'character', set, rest });
  }

  or(...parts: Language[]): Language {
    return this.#join('or', parts, this.nothing, this.anything);
  }

  and(...parts: Language[]): Language {
    return this.#join('and', parts, this.anything, this.nothing);
  }

  not(inner: Language): Language {
    if (inner === this.nothing || inner === this.anything) return inner === this.nothing ? this.anything : this.nothing;
    return this.#intern(`not ${inner.id}`, { kind: 'not', inner });
  }

  /** `inner` where no character has been read yet, and nothing elsewhere. */
  atStart(inner: Language): Language {
    return this.#intern(`atStart ${inner.id}`, { kind: 'atStart', inner });
  }

  /** Any number of repeats, and then `rest`. `repeat` gives one repeat followed by its argument. */
  loop(repeat: (rest: Language) => Language, rest: Language): Language {
    const loop = this.#intern(`loop ${this.#known.size}`, { kind: 'loop', body: rest }) as Language & { kind: 'loop' };
    loop.body = this.or(rest, repeat(loop));
    return loop;
  }

  /**
   * What may follow the character `point`. For the end of the string, which is undefined, the result is `anything` if the string
   * may end here, and otherwise `nothing`. The sets that were consulted are added to `consulted`.
   */
  after(language: Language, point: number | undefined, isStart: boolean, consulted?: Set<CharacterSet>): Language {
    const openLoops = new Set<Language>();
    const derive = (from: Language): Language => {
      switch (from.kind) {
        case 'character':
          consulted?.add(from.set);
          return point !== undefined && includes(from.set, point) ? from.rest : this.nothing;
        case 'or':
        case 'and':
          return this[from.kind](...from.parts.map(derive));
        case 'not':
          return this.not(derive(from.inner));
        case 'atStart':
          return isStart ? derive(from.inner) : this.nothing;
        case 'length':
          if (point === undefined) return from.least === 0 ? this.anything : this.nothing;
          return this.ofLength(Math.max(0, from.least - 1), from.most - 1);
        case 'loop': {
          // A repeat that reads no character adds nothing.
          if (openLoops.has(from)) return this.nothing;
          openLoops.add(from);
          const derived = derive(from.body);
          openLoops.delete(from);
          return derived;
        }
      }
    };
    return derive(language);
  }

  /** Whether the string may end here, and the characters that lead to each next state. */
  stepsOf(language: Language, isStart: boolean): { mayEnd: boolean; steps: Map<Language, Range[]> } {
    const sets = new Set([EVERY_CHARACTER]);
    const mayEnd = this.after(language, undefined, isStart, sets) === this.anything;
    const edges = new Set([...sets].flat().flatMap(([first, last]) => [first, last + 1]));
    const cuts = [...edges].sort((a, b) => a - b);
    const steps = new Map<Language, Range[]>();
    for (const [at, first] of cuts.entries()) {
      const next = includes(EVERY_CHARACTER, first) ? this.after(language, first, isStart) : this.nothing;
      if (next === this.nothing) continue;
      const ranges = steps.get(next) ?? [];
      const start = ranges.at(-1)?.[1] === first - 1 ? (ranges.pop() as Range)[0] : first;
      ranges.push([start, cuts[at + 1] - 1]);
      steps.set(next, ranges);
    }
    return { mayEnd, steps };
  }

  #join(kind: 'or' | 'and', given: Language[], neutral: Language, absorbing: Language): Language {
    const distinct = new Set(given.flatMap((part) => (part.kind === kind && part !== absorbing ? part.parts : part)));
    if (distinct.has(absorbing)) return absorbing;
    distinct.delete(neutral);
    const parts = [...distinct].sort((a, b) => a.id - b.id);
    if (parts.length < 2) return parts[0] ?? neutral;
    return this.#intern(`${kind} ${parts.map(({ id }) => id)}`, { kind, parts });
  }

  #intern(key: string, form: Form): Language {
    const language = this.#known.get(key) ?? { ...form, id: this.#known.size };
    if (language.id >= MAX_LANGUAGES) {
      throw new RangeError(
        "The schema's patterns and lengths need too many states. Simplify them, or lower their counts.",
      );
    }
    this.#known.set(key, language);
    return language;
  }
}
