// Grammar rules for strings whose lengths are counted outside the grammar. Where a count is reached, the matcher is given a marker,
// which leads from one set of rules to the next: past a minimum the string may end, and near a maximum it must.

import type { Language, Languages } from './languages.js';
import { type Element, literal, type Range, type Rules } from './rules.js';
import type { Markers } from './string-limits.js';
import { spellingsOf, stringRule } from './strings.js';

/** Shorter lengths are cheap enough to count in the grammar, which is exact. */
const LEAST_COUNTED = 32;
/** How far into a string it is worked out which states can be reached. */
const MOST_TRACED = 4096;

interface State {
  readonly steps: Map<State, Range[]>;
  readonly sources: State[];
  /** The fewest characters after which the string may end. */
  distance: number;
}

/** The automaton of a language, less the states that can never end. The first is its start, and an empty language has none. */
function statesOf(languages: Languages, start: Language): State[] {
  const newState = (): State => ({ steps: new Map(), sources: [], distance: Infinity });
  const [first, known] = [newState(), new Map<Language, State>()];
  const found: [Language, State][] = [[start, first]];
  if (start.kind === 'length') known.set(start, first);
  for (const [language, state] of found) {
    const { mayEnd, steps } = languages.stepsOf(language, state === first);
    if (mayEnd) state.distance = 0;
    for (const [rest, set] of steps) {
      const next = known.get(rest) ?? newState();
      if (!known.has(rest)) found.push([rest, next]);
      known.set(rest, next);
      state.steps.set(next, set);
      next.sources.push(state);
    }
  }
  const states = found.map(([, state]) => state);
  const live = new Set(states.filter(({ distance }) => distance === 0));
  for (const state of live) {
    for (const source of state.sources) {
      if (!live.has(source)) source.distance = state.distance + 1;
      live.add(source);
    }
  }
  for (const { steps } of live) for (const next of steps.keys()) if (!live.has(next)) steps.delete(next);
  return states.filter((state) => live.has(state));
}

/** The greatest length at which any string of the automaton can still end within `most` characters. */
function lastFreeLength(states: readonly State[], most: number): number {
  const farthest = (some: readonly State[]): number => some.reduce((far, { distance }) => Math.max(far, distance), 0);
  let last = most - farthest(states);
  let reached = states.slice(0, 1);
  for (let length = 0; last < most && length <= Math.min(most, MOST_TRACED); length++) {
    if (length + farthest(reached) <= most) last = Math.max(last, length);
    reached = [...new Set(reached.flatMap(({ steps }) => [...steps.keys()]))];
  }
  return last;
}

export class CountedStrings {
  readonly #rules: Rules;
  readonly #languages: Languages;
  readonly #markers: Markers;

  constructor(rules: Rules, languages: Languages, markers: Markers) {
    this.#rules = rules;
    this.#languages = languages;
    this.#markers = markers;
  }

  /** The rest of a string of `language` after its opening quote, with from `least` to `most` characters. */
  rule(language: Language, least: number, most: number): number {
    const [rules, all] = [this.#rules, this.#languages];
    const isFree = language === all.anything;
    const marker = isFree && least >= LEAST_COUNTED && least <= most ? this.#markers.terminal(least, most) : undefined;
    if (marker !== undefined) {
      const [rest, [set]] = [this.#upTo(language, most), all.stepsOf(language, false).steps.values()];
      if (rest !== undefined) {
        const short: number = rules.rule(`short ${marker}`, () => [
          ...spellingsOf(set).map((spelling) => [spelling, short]),
          [marker, rest],
        ]);
        return short;
      }
    }
    const counted = isFree || most >= LEAST_COUNTED;
    return (
      (counted ? this.#upTo(all.and(all.ofLength(least, Infinity), language), most) : undefined) ??
      stringRule(rules, all, all.and(all.ofLength(least, most), language))
    );
  }

  /** After its marker, a string takes only the shortest ways to an end. Undefined if no marker can serve. */
  #upTo(language: Language, most: number): number | undefined {
    if (most === Infinity) return stringRule(this.#rules, this.#languages, language);
    const states = statesOf(this.#languages, language);
    const last = lastFreeLength(states, most);
    const marker = states.length > 0 ? this.#markers.terminal(last, last) : undefined;
    if (marker === undefined) return undefined;
    const numbers = new Map(states.map((state, number) => [state, number]));
    const ruleOf = (state: State, isClosing: boolean): number =>
      this.#rules.rule(`counted ${language.id} ${numbers.get(state)} ${isClosing || marker}`, () => {
        const body: Element[][] = state.distance === 0 ? [[literal('"')]] : [];
        for (const [next, set] of state.steps) {
          if (isClosing && next.distance >= state.distance) continue;
          body.push(...spellingsOf(set).map((spelling) => [spelling, ruleOf(next, isClosing)]));
        }
        return isClosing ? body : [...body, [marker, ruleOf(state, true)]];
      });
    return ruleOf(states[0], false);
  }
}
