// Refuses a function that sets, adds or deletes a field of its arguments, where the caller would not see the change.

import { entriesOf, isBranch } from '../base/branches.js';

type Entries = readonly (readonly [key: unknown, value: unknown])[];

interface Branch {
  readonly branch: object;
  readonly name: string;
  readonly entries: Entries;
}

/** A getter may give something new each time, so only stored fields count. */
function storedEntries(branch: object): Entries {
  const entries = entriesOf(branch);
  if (Array.isArray(branch) || branch instanceof Map || branch instanceof Set) return entries;
  return entries.filter(([key]) => Object.getOwnPropertyDescriptor(branch, key as string)?.get === undefined);
}

function restore({ branch, entries }: Branch): void {
  if (branch instanceof Map || branch instanceof Set) branch.clear();
  else if (Array.isArray(branch)) branch.length = 0;
  else
    for (const [key] of storedEntries(branch))
      if (!entries.some(([old]) => old === key)) Reflect.deleteProperty(branch, key as string);
  for (const [key, value] of entries) {
    if (branch instanceof Map) branch.set(key, value);
    else if (branch instanceof Set) branch.add(value);
    else Reflect.set(branch, key as string, value);
  }
}

const stepTo = (key: unknown): string =>
  typeof key === 'string' ? `.${key}` : typeof key === 'number' ? `[${key}]` : '[…]';

export class FieldGuard {
  readonly #branches: Branch[] = [];

  /** If `args` were copied from `originals`, the parts that they share are not guarded, since a change there is seen. */
  constructor(args: readonly unknown[], originals?: readonly unknown[]) {
    const seen = new Set<object>();
    const visit = (branch: unknown, original: unknown, name: string): void => {
      if (!isBranch(branch) || branch === original || seen.has(branch)) return;
      seen.add(branch);
      const entries = storedEntries(branch);
      const before = isBranch(original) ? entriesOf(original) : [];
      this.#branches.push({ branch, name, entries });
      for (const [i, [key, value]] of entries.entries())
        if (isBranch(value)) visit(value, before[i]?.[1], name + stepTo(key));
    };
    for (const [i, arg] of args.entries()) visit(arg, originals?.[i], `arguments[${i}]`);
  }

  /** Puts back whatever has changed, and gives the name of the first such field. */
  undo(): string | undefined {
    let first: string | undefined;
    for (const one of this.#branches) {
      const now = storedEntries(one.branch);
      const differs = ([key, value]: Entries[number], i: number, others: Entries): boolean =>
        i >= others.length || key !== others[i][0] || !Object.is(value, others[i][1]);
      const changed = one.entries.find((entry, i) => differs(entry, i, now)) ?? now[one.entries.length];
      if (changed === undefined) continue;
      first ??= one.name + stepTo(changed[0]);
      restore(one);
    }
    return first;
  }

  check(who: string): void {
    const field = this.undo();
    if (field === undefined) return;
    throw new TypeError(
      `${who} sets, adds or deletes ${field}, a change to its argument that would be lost. ` +
        'Write to a tensor with assign(), return the new value, or change a copy of the object.',
    );
  }
}
