// Matches the optimiser state in a checkpoint to the current parameters, so that each tensor is restored to the right
// one.

import { DTYPES } from '../../base/dtype.js';
import { isObject } from '../../base/json.js';
import type { Tensor } from '../../index.js';
import type { StoredTensor } from '../../io/safetensors.js';
import { nameOf, type Path } from '../paths.js';
import type { Inventory } from './inventory.js';
import type { Stored } from './state.js';

type Found = Inventory['optimisers'][number];

/** From a name in the tree to the name in the file. */
type Renames = [name: string, saved: string][];

/**
 * The name of each tensor in the whole tree. A tensor with several names gets the same one whatever the order of the
 * keys.
 */
function treeNamesOf({ tensors }: Inventory): Map<Tensor, string> {
  return new Map([...tensors].sort(([a], [b]) => (a < b ? 1 : -1)).map(([name, tensor]) => [tensor, name]));
}

/**
 * For each optimiser, the name in the whole tree of each parameter, by its name in the optimiser. An optimiser that was
 * given a list knows only positions, and this is what still pairs them when the list's order changes.
 */
export function describeParameters(inventory: Inventory): Record<string, Record<string, string | undefined>> {
  const names = treeNamesOf(inventory);
  return Object.fromEntries(
    inventory.optimisers.map(({ path, optimiser }) => {
      const { parameters } = optimiser.describe();
      const pairs = parameters.flatMap(({ tensor, paths }) => paths.map((own) => [nameOf(own), names.get(tensor)]));
      return [nameOf(path), Object.fromEntries(pairs)];
    }),
  );
}

/** `saved` is what `describeParameters` gave. Unless it has every parameter, the optimiser's own names decide. */
function byTreeNames({ path, optimiser }: Found, names: ReadonlyMap<Tensor, string>, saved: unknown): Renames {
  const { slots, parameters } = optimiser.describe();
  const owns = new Map<unknown, string[]>();
  for (const [own, name] of Object.entries(isObject(saved) ? saved : {}))
    owns.set(name, [...(owns.get(name) ?? []), own]);
  const before = parameters.map(({ tensor }) => owns.get(names.get(tensor)) ?? []);
  if (parameters.some(({ paths }, i) => paths.length !== before[i].length)) return [];
  return slots.flatMap(({ kind, parameter }) =>
    parameter === undefined
      ? []
      : parameters[parameter].paths.map((own, i): Renames[number] => {
          const then = before[parameter][i];
          return [nameOf([...path, kind, ...own]), nameOf([...path, kind, ...(then === '' ? [] : [then])])];
        }),
  );
}

/**
 * The index that each parameter had in the optimiser that wrote a version 1 file. If the optimiser's parameters are
 * also in the saved tree, the order of the file's tensors gives it, since the file keeps the tree's order among tensors
 * of one element size. Otherwise the current index is used.
 */
function placesThen({ optimiser }: Found, { tensors }: Inventory, stored: Stored): number[] {
  const { parameters } = optimiser.describe();
  const now = [...parameters.keys()];
  const inFile = new Map([...stored.keys()].map((name, place) => [name, place]));
  const inTree = new Map([...tensors.keys()].map((name, place) => [name, place]));
  const first = parameters[0].tensor;
  const tail = nameOf(parameters[0].paths[0]);
  const prefixes = [...tensors].flatMap(([name, tensor]) =>
    tensor === first && name.endsWith(tail) ? [name.slice(0, name.length - tail.length)] : [],
  );
  const prefix = prefixes.find((one) =>
    parameters.every(({ tensor, paths }) =>
      paths.every((own) => tensors.get(one + nameOf(own)) === tensor && inFile.has(one + nameOf(own))),
    ),
  );
  if (prefix === undefined) return now;
  const ranksIn = (order: ReadonlyMap<string, number>): number[] =>
    parameters.map(({ paths }) => Math.min(...paths.map((own) => order.get(prefix + nameOf(own)) as number)));
  const [ranksNow, ranksThen] = [inTree, inFile].map(ranksIn);
  if (ranksNow.some((rank, i) => rank < ranksNow[i - 1])) return now;
  const widths = parameters.map(({ tensor }) => DTYPES[tensor.dtype].bytes);
  const places = [...now];
  for (const width of new Set(widths)) {
    const members = now.filter((i) => widths[i] === width);
    for (const [k, i] of members.toSorted((a, b) => ranksThen[a] - ranksThen[b]).entries()) places[i] = members[k];
  }
  return places;
}

/** Version 1 numbers the state: all of one kind in the parameters' order, and then the next kind. */
function byNumbers(found: Found, inventory: Inventory, stored: Stored): Renames {
  const { path, optimiser } = found;
  const { slots, parameters } = optimiser.describe();
  const numbered = (index: number): string => nameOf([...path, 'state', index]);
  // With another count of parameters, the numbers mean something else.
  if (!stored.has(numbered(slots.length - 1)) || stored.has(numbered(slots.length))) return [];
  const places = placesThen(found, inventory, stored);
  return slots.flatMap(({ kind, parameter }, index) => {
    const paths: Path[] = parameter === undefined ? [[]] : parameters[parameter].paths;
    const saved = numbered(parameter === undefined ? index : index - parameter + places[parameter]);
    return paths.map((own): Renames[number] => [nameOf([...path, kind, ...own]), saved]);
  });
}

/** The file's tensors, with the optimisers' state under the names that it has in this tree. */
export function withStateRenamed(inventory: Inventory, stored: Stored, version: number, described: unknown): Stored {
  const names = treeNamesOf(inventory);
  const renames = inventory.optimisers
    .flatMap((found) =>
      version === 1
        ? byNumbers(found, inventory, stored)
        : byTreeNames(found, names, isObject(described) ? described[nameOf(found.path)] : undefined),
    )
    .filter(([, saved]) => stored.has(saved));
  const renamed = new Map(stored);
  for (const [, saved] of renames) renamed.delete(saved);
  for (const [name, saved] of renames) renamed.set(name, stored.get(saved) as StoredTensor);
  return renamed;
}
