// Names the tensors in a tree of layers, optimisers, generators and buffers, and lists what in it cannot be saved.

import { isBranch } from '../../base/branches.js';
import { privateFieldsOf } from '../../base/private-fields.js';
import type { DeviceArray, DeviceBuffer, Tensor } from '../../index.js';
import { quote } from '../../io/errors.js';
import { BatchNorm } from '../layers/norms.js';
import { Optimiser } from '../optimisers/optimiser.js';
import { childrenOf, isTensor, nameOf, type Path } from '../paths.js';

export interface Inventory {
  /** As in PyTorch, a shared tensor is there under each of its paths. A buffer is there as a new tensor, for the caller to free. */
  readonly tensors: Map<string, Tensor>;
  readonly buffers: Set<string>;
  readonly optimisers: { readonly path: Path; readonly optimiser: Optimiser<unknown> }[];
  /** The names of things that cannot be saved, each with the reason and the remedy. */
  readonly unsaved: Map<string, string>;
}

const TORCH_NAMES: Readonly<Record<string, string>> = { runningMean: 'running_mean', runningVariance: 'running_var' };

const isLeafWith = (value: unknown, method: string): boolean =>
  !isBranch(value) && typeof (value as Record<string, unknown> | undefined)?.[method] === 'function';
const isBuffer = (value: unknown): value is DeviceBuffer => isLeafWith(value, 'asTensor');
/** A graph keeps the buffers that it uses alive, and they may be reachable in no other way. */
const isGraph = (value: unknown): boolean => typeof value === 'object' && isLeafWith(value, 'toDot');

/**
 * The private and non-enumerable fields, which a walk of the tree skips. Undefined if some may exist that cannot be
 * inspected.
 */
function hiddenFieldsOf(branch: object): [name: string, value: unknown][] | undefined {
  // An optimiser's private fields hold only its state, which is saved, and its parameters, which are saved with the
  // model.
  const secret = branch instanceof Optimiser ? [] : privateFieldsOf(branch);
  const isCollection = branch instanceof Map || branch instanceof Set || Array.isArray(branch);
  const unlisted = Reflect.ownKeys(branch).flatMap((key): [string, unknown][] => {
    const { value, enumerable } = Object.getOwnPropertyDescriptor(branch, key) as PropertyDescriptor;
    const isListed = typeof key === 'string' && enumerable && (!isCollection || /^\d+$/.test(key));
    return isListed ? [] : [[String(key), value]];
  });
  return secret && [...secret, ...unlisted];
}

/** Whether device memory that is not `saved` can be reached from here, by any field. */
function holdsMemory(root: unknown, saved: ReadonlySet<unknown>): boolean {
  const reached = new Set([root]);
  for (const node of reached) {
    if (isGraph(node)) return true;
    if ((isTensor(node) || isBuffer(node)) && !node.freed && !saved.has(node)) return true;
    if (!isBranch(node)) continue;
    for (const [, child] of [...childrenOf(node), ...(hiddenFieldsOf(node) ?? [])]) {
      if (typeof child === 'object') reached.add(child);
    }
  }
  return false;
}

/** The caller's scope owns the tensors that this makes of buffers. */
export function inventoryOf(tree: unknown): Inventory {
  const inventory: Inventory = { tensors: new Map(), buffers: new Set(), optimisers: [], unsaved: new Map() };
  const { tensors, buffers, optimisers, unsaved } = inventory;
  const saved = new Set<DeviceArray>();
  const branches = new Map<object, string>();

  const add = (array: Tensor | DeviceBuffer, path: Path): void => {
    const name = nameOf(path);
    if (tensors.has(name)) throw new RangeError(`Two tensors would both be named ${quote(name)}. Rename one.`);
    if (array.freed) throw new Error(`Tensor ${quote(name)} has been freed.`);
    if (isBuffer(array)) buffers.add(name);
    tensors.set(name, isBuffer(array) ? array.asTensor() : array);
    saved.add(array);
  };

  const addOptimiser = (optimiser: Optimiser<unknown>, path: Path): void => {
    const { slots, parameters } = optimiser.describe();
    for (const { kind, parameter, tensor } of slots) {
      for (const own of parameter === undefined ? [[]] : parameters[parameter].paths)
        add(tensor, [...path, kind, ...own]);
    }
    optimisers.push({ path, optimiser });
  };

  const visit = (node: unknown, path: Path, above: readonly unknown[]): void => {
    if (isTensor(node) || isBuffer(node)) add(node, path);
    else if (isGraph(node)) unsaved.set(nameOf(path), 'is a graph. Leave it out, and save the arrays that it uses');
    else if (ArrayBuffer.isView(node)) unsaved.set(nameOf(path), 'is a typed array. Make it a tensor, or leave it out');
    if (!isBranch(node) || above.includes(node)) return;
    branches.set(node, nameOf(path));
    if (node instanceof Optimiser) addOptimiser(node, path);
    const within = [...above, node];
    for (const [key, child] of childrenOf(node)) {
      if (typeof child !== 'object' || (node instanceof Optimiser && (key === 'state' || key === 'parameters')))
        continue;
      visit(child, [...path, node instanceof BatchNorm ? (TORCH_NAMES[key as string] ?? key) : key], within);
    }
  };

  visit(tree, [], []);
  for (const [branch, name] of branches) {
    const fields = hiddenFieldsOf(branch);
    const field = fields?.find(([, value]) => holdsMemory(value, saved));
    if (fields && !field) continue;
    const problem = field
      ? `keeps device memory in the hidden field ${field[0]}`
      : 'has private fields that cannot be inspected';
    unsaved.set(
      name,
      `${problem}. Use plain fields, or leave it out; loadModel gives a language model's weights again`,
    );
  }
  return inventory;
}
