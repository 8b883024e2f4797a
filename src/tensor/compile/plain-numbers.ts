// Decides which number arguments of a compiled function must be traced as plain numbers, because the function tests
// them. Tests in its own source are found by reading that. If a number escapes to other code, the function is also
// traced with the plain number, for the values that are likely to be tested, and the two traces are compared.

import { entriesOf, isBranch } from '../../base/branches.js';
import { Lru } from '../../base/containers/lru.js';
import { getOrInsert } from '../../base/containers/memoise.js';
import { isPlain } from '../../runtime/tree.js';
import type { Parameter } from '../value.js';
import { type NumberTests, testsOf } from './number-tests.js';
import type { Outline } from './outline.js';
import type { Signature } from './signature.js';

/** Sorted indices into a signature's numbers: those that are passed as plain numbers. */
export type Plain = readonly number[];
export const NONE_PLAIN: Plain = [];

const ALWAYS_TRIED = [0, 1, -1, Infinity, -Infinity, Number.NaN];
/**
 * Besides `ALWAYS_TRIED`, each argument's first few integer values are tried. If no op uses the argument, more are
 * tried, including fractions.
 */
const MOST_TRIED = { whole: 8, unused: 24 } as const;
/** Several numbers that change have many combinations. Past this many, only a new value is a reason to try one. */
const MOST_COMBINATIONS = 256;
/** The most doubtful numbers that are traced one by one to see which matter. With more, all are kept plain. */
const MOST_SEPARATED = 16;

/** What a function does with the number at one place in its arguments. */
interface Usage {
  readonly tests: NumberTests;
  readonly tried: Set<number>;
  /** No op or kernel takes it, so it is either tested or ignored. */
  unused: boolean;
  /** One of its values has changed the trace. */
  mattered: boolean;
}

/** What is known for one signature. */
interface Known {
  readonly usages: readonly Usage[];
  readonly verdicts: Map<string, Plain>;
}

/** Each leaf that `wanted` accepts, outside instances of classes, with its path. They are in a signature's order. */
export function leavesWithPaths<T>(
  tree: unknown,
  wanted: (leaf: unknown) => leaf is T,
  path: unknown[] = [],
): [unknown[], T][] {
  if (wanted(tree)) return [[path, tree]];
  if (!isBranch(tree) || !isPlain(tree)) return [];
  const entries = entriesOf(tree instanceof Set ? [...tree] : tree);
  return entries.flatMap(([key, child]) => leavesWithPaths(child, wanted, [...path, key]));
}

export const isNumber = (leaf: unknown): leaf is number => typeof leaf === 'number';

export function textOfPlain(plain: Plain, numbers: readonly number[]): string {
  return plain.map((i) => ` ${i}:${Object.is(numbers[i], -0) ? '-0' : numbers[i]}`).join('');
}

/** Whether the function failed because it took a plain number for a tensor. */
export function wantedTensor(error: unknown): boolean {
  return error instanceof TypeError && /is not a function|is not iterable|undefined|tensor/i.test(error.message);
}

function isWorthTrying({ tests, tried, unused }: Usage, value: number): boolean {
  if (!tests.escapes) return false;
  if (ALWAYS_TRIED.includes(value) || tried.has(value)) return true;
  const others = tried.size - ALWAYS_TRIED.filter((one) => tried.has(one)).length;
  return unused ? others < MOST_TRIED.unused : Number.isInteger(value) && others < MOST_TRIED.whole;
}

export class PlainNumbers {
  readonly #fn: object;
  readonly #usages = new Map<string, Usage>();
  readonly #known = new Lru<string, Known>(256);
  /** The values that may be tested, for any number seen so far. It lets most calls skip all the rest. */
  #suspects: 'none' | 'whole' | 'all' = 'none';

  constructor(fn: object) {
    this.#fn = fn;
  }

  /** False if none of these needs to be plain, for a signature that `choose` has seen. */
  mayMatter(numbers: readonly number[]): boolean {
    if (this.#suspects === 'none') return false;
    return this.#suspects === 'all' || numbers.some((value) => Number.isInteger(value) || !Number.isFinite(value));
  }

  testsAt(path: readonly unknown[]): NumberTests {
    return this.#usageAt(path).tests;
  }

  /** Whether its traces must keep an outline, to be compared. */
  compares(args: readonly unknown[], signature: Signature): boolean {
    return this.#knownFor(args, signature).usages.some(({ tests }) => tests.escapes);
  }

  /**
   * Chooses the numbers to pass as plain. `base` returns the outline of a trace with just the given numbers plain, and
   * `trial` does the same for a trace that will be discarded. If `base` returns nothing, no trials are run.
   */
  choose(
    args: readonly unknown[],
    signature: Signature,
    base: (plain: Plain) => Outline | undefined,
    trial: (plain: Plain) => Outline,
  ): Plain {
    const { usages, verdicts } = this.#knownFor(args, signature);
    const { numbers } = signature;
    const places = [...numbers.keys()];
    const shown = places.filter((i) => usages[i].tests.decides(numbers[i]));
    let doubtful = places.filter((i) => !shown.includes(i) && isWorthTrying(usages[i], numbers[i]));
    if (verdicts.size >= MOST_COMBINATIONS)
      doubtful = doubtful.filter((i) => usages[i].mattered || !usages[i].tried.has(numbers[i]));
    if (doubtful.length === 0) return shown;
    const key = `${textOfPlain(shown, numbers)};${textOfPlain(doubtful, numbers)}`;
    const withShown = (more: Plain): Plain => [...shown, ...more].sort((a, b) => a - b);
    let verdict = verdicts.get(key);
    if (verdict === undefined) {
      const outline = base(shown);
      verdict = outline ? thoseThatMatter(doubtful, numbers, outline, (more) => trial(withShown(more))) : [];
      for (const i of doubtful) usages[i].tried.add(numbers[i]);
      for (const i of verdict) usages[i].mattered = true;
      verdicts.set(key, verdict);
    }
    return withShown(verdict);
  }

  /** Takes in what a new trace showed. Gives whether that may change what `choose` gives. */
  learn(
    args: readonly unknown[],
    signature: Signature,
    parameters: readonly Parameter[],
    outline: Outline | undefined,
  ): boolean {
    const { usages } = this.#knownFor(args, signature);
    let changed = false;
    for (const { index, tests = [] } of parameters) {
      const usage = usages[index];
      for (const inner of tests) changed = usage.tests.absorb(inner) || changed;
      if (usage.tests.escapes && !usage.unused && outline?.uses(index) === false) changed = usage.unused = true;
      this.#suspect(usage);
    }
    return changed;
  }

  #suspect({ tests: { all, values, escapes }, unused }: Usage): void {
    if (all || unused || [...values].some((value) => Number.isFinite(value) && !Number.isInteger(value)))
      this.#suspects = 'all';
    else if (this.#suspects === 'none' && (escapes || values.size > 0)) this.#suspects = 'whole';
  }

  #usageAt(path: readonly unknown[]): Usage {
    const key = JSON.stringify(path.map((step) => (Object(step) === step ? null : String(step))));
    return getOrInsert(this.#usages, key, () => {
      const usage: Usage = { tests: testsOf(this.#fn, path), tried: new Set(), unused: false, mattered: false };
      this.#suspect(usage);
      return usage;
    });
  }

  #knownFor(args: readonly unknown[], { key }: Signature): Known {
    return getOrInsert(this.#known, key, () => ({
      usages: leavesWithPaths(args, isNumber).map(([path]) => this.#usageAt(path)),
      verdicts: new Map(),
    }));
  }
}

/** Those of the `doubtful` numbers that change the trace from `base` by being plain. */
function thoseThatMatter(
  doubtful: Plain,
  numbers: readonly number[],
  base: Outline,
  trial: (plain: Plain) => Outline,
): Plain {
  const attempt = (plain: Plain): Outline | undefined => {
    try {
      return plain.length > 0 ? trial(plain) : base;
    } catch (error) {
      if (wantedTensor(error)) return undefined;
      throw error;
    }
  };
  let plain = doubtful;
  let meant = attempt(plain);
  if (meant === undefined) {
    // Some are used as tensors. The others may still be tested.
    [plain, meant] = [[], base];
    for (const i of doubtful.length > 1 ? doubtful.slice(0, MOST_SEPARATED) : []) {
      const outline = attempt([...plain, i]);
      if (outline) [plain, meant] = [[...plain, i], outline];
    }
  }
  if (meant.matches(base, numbers)) return [];
  for (const i of plain.length <= MOST_SEPARATED ? plain : []) {
    const fewer = plain.filter((other) => other !== i);
    if (attempt(fewer)?.matches(meant, numbers)) plain = fewer;
  }
  return plain;
}
