// Saves and loads the state of a training loop as a safetensors file.

import { describe } from '../../base/errors.js';
import { isObject, tryJson } from '../../base/json.js';
import { checkOptions } from '../../base/options.js';
import { scope, type Tensor } from '../../index.js';
import { removeStaleDrafts } from '../../io/atomic.js';
import { InputError, printable, quote, quoteList } from '../../io/errors.js';
import { inTurn } from '../../io/file-order.js';
import { readSafetensors, writeSafetensors } from '../../io/safetensors.js';
import { type Inventory, inventoryOf } from './inventory.js';
import { describeParameters, withStateRenamed } from './saved-state.js';
import { checkFit, type Named, restore, type Stored, snapshot } from './state.js';

export interface SaveOptions {
  readonly metadata?: Readonly<Record<string, string>>;
  /** By default NaN or an infinity is refused, so that a run that has diverged keeps its last good file. */
  readonly allowNonFinite?: boolean;
}

export interface LoadOptions {
  /** True by default: the file and the tree must have the same names. Otherwise those in both are loaded. */
  readonly strict?: boolean;
}

export interface LoadedCheckpoint {
  readonly metadata: Readonly<Record<string, string>>;
  /** Names that only the tree has. */
  readonly missing: readonly string[];
  /** Names that only the file has. */
  readonly unexpected: readonly string[];
}

const VERSION_KEY = 'freshetCheckpoint';
/** Version 1 numbered an optimiser's state, and left out buffers and hidden fields. */
const VERSION = 2;
const PARAMETERS_KEY = 'freshetParameters';

export function checkVersion(path: string, found: string | undefined, latest: number): void {
  if (/^[1-9]\d*$/.test(found ?? '') && Number(found) <= latest) return;
  throw new InputError(
    `${printable(path)} has format version ${quote(found ?? '')}, and this Freshet reads up to ${latest}. Upgrade Freshet.`,
  );
}

function checkedInventory(tree: unknown): Inventory {
  return scope(() => {
    const inventory = inventoryOf(tree);
    const { tensors, unsaved } = inventory;
    if (tensors.size + unsaved.size > 0 && !tensors.has('')) return inventory;
    throw new TypeError('A checkpoint takes tensors in a layer, an array or an object, such as { model, optimiser }.');
  });
}

function freeBuffers({ tensors, buffers }: Inventory): void {
  for (const name of buffers) tensors.get(name)?.free();
}

function refuseUnsaved({ unsaved }: Inventory): void {
  for (const [name, problem] of unsaved) {
    throw new TypeError(`A checkpoint cannot hold ${name === '' ? 'this object' : quote(name)}, which ${problem}.`);
  }
}

function parseParameters(path: string, json = '{}'): unknown {
  const parameters = tryJson(json);
  if (parameters !== undefined) return parameters;
  throw new InputError(`${printable(path)} is damaged: its ${PARAMETERS_KEY} is not JSON. Save or copy it again.`);
}

/** Saves the tensors as they are at this call, so training can go on before it resolves. A failure leaves the old file. */
export async function saveCheckpoint(path: string, tree: unknown, options: SaveOptions = {}): Promise<void> {
  checkOptions(options, ['metadata', 'allowNonFinite'], 'saveCheckpoint');
  if (!isObject(options.metadata ?? {}))
    throw new TypeError(`The metadata must be an object, not ${describe(options.metadata)}.`);
  const metadata: Record<string, string> = { ...options.metadata, [VERSION_KEY]: String(VERSION) };
  for (const [key, value] of Object.entries(metadata)) {
    if (typeof value !== 'string')
      throw new TypeError(
        `Metadata ${quote(key)} is ${describe(value)}. Make it a string, with String or JSON.stringify.`,
      );
  }
  const notFinite = (name: string): Error =>
    new RangeError(
      `${quote(name)} is not finite, so ${printable(path)} was not written. If that is meant, pass allowNonFinite.`,
    );
  const { taken } = scope(() => {
    const inventory = checkedInventory(tree);
    refuseUnsaved(inventory);
    if (inventory.optimisers.length > 0) metadata[PARAMETERS_KEY] = JSON.stringify(describeParameters(inventory));
    return { taken: snapshot(inventory.tensors, options.allowNonFinite ? undefined : notFinite) };
  });
  await inTurn(path, async (earlier) => {
    const [tensors] = await Promise.all([taken, earlier]);
    await removeStaleDrafts(path);
    await writeSafetensors(path, { tensors, metadata });
  });
}

interface Plan {
  readonly targets: Named;
  readonly stored: Stored;
  readonly result: LoadedCheckpoint;
}

/** Reads the file, and throws unless it fits. */
async function planLoad(path: string, inventory: Inventory, strict: boolean): Promise<Plan> {
  const file = await readSafetensors(path);
  // A file from PyTorch has no version.
  const { [VERSION_KEY]: version = '1', [PARAMETERS_KEY]: parameters, ...metadata } = file.metadata;
  checkVersion(path, version, VERSION);
  const { tensors: named, buffers, unsaved } = inventory;
  const tensors = withStateRenamed(inventory, file.tensors, Number(version), parseParameters(path, parameters));
  const missing = [...named.keys(), ...unsaved.keys()].filter((name) => !named.has(name) || !tensors.has(name));
  const unexpected = [...tensors.keys()].filter((name) => !named.has(name));
  // A version 1 file cannot be required to have the tensors that version 1 did not save.
  const isOld = file.metadata[VERSION_KEY] === '1';
  const excused = strict ? missing.filter((name) => isOld && (buffers.has(name) || unsaved.has(name))) : missing;
  if (strict && !isOld) refuseUnsaved(inventory);
  if (strict && missing.length === excused.length && unexpected.length > 0) {
    throw new InputError(
      `${printable(path)} also has ${quoteList(unexpected)}. To load only a part, pass { strict: false }.`,
    );
  }
  const skipped = new Set(excused);
  const targets = new Map([...named].filter(([name]) => !skipped.has(name)));
  checkFit(path, targets, tensors);
  if (strict && excused.length > 0) {
    const warning = `${printable(path)} has format version 1, which left out ${quoteList(excused)}, so that was not loaded.`;
    process.emitWarning(warning, { code: 'FRESHET_CHECKPOINT' });
  }
  return { targets, stored: tensors, result: { metadata, missing, unexpected } };
}

/** Reserves the tensors on each of their devices, and synchronously calls `work` with the aliases of all of them. */
function reserveAll<T>(
  tensors: readonly Tensor[],
  work: (aliases: ReadonlyMap<Tensor, Tensor>) => Promise<T>,
): Promise<T> {
  if (tensors.length === 0) return work(new Map());
  const { device } = tensors[0];
  const here = tensors.filter((tensor) => tensor.device === device);
  const elsewhere = tensors.filter((tensor) => tensor.device !== device);
  return device.reserve(here, 'loadCheckpoint', (ours) =>
    reserveAll(elsewhere, (theirs) => work(new Map([...ours, ...theirs]))),
  );
}

/**
 * Loads into the tensors in place. The load is ordered at this call, so later ops and compiled functions see the new
 * values. A file that does not fit changes nothing.
 */
export async function loadCheckpoint(
  path: string,
  tree: unknown,
  options: LoadOptions = {},
): Promise<LoadedCheckpoint> {
  checkOptions(options, ['strict'], 'loadCheckpoint');
  const { strict = true } = options;
  const inventory = checkedInventory(tree);
  const outcome = await inTurn(path, (earlier) =>
    reserveAll([...inventory.tensors.values()], async (aliases) => {
      await earlier;
      // A rejection here would mark the tensors as faulted, though nothing has touched them.
      const [plan] = await Promise.allSettled([planLoad(path, inventory, strict)]);
      if (plan.status === 'rejected') return plan;
      const { targets, stored } = plan.value;
      await restore(path, new Map([...targets].map(([name, tensor]) => [name, aliases.get(tensor) as Tensor])), stored);
      return plan;
    }),
  ).finally(() => freeBuffers(inventory));
  if (outcome.status === 'rejected') throw outcome.reason;
  return outcome.value.result;
}
