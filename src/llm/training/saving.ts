// Saves a trained model: its adapter as PEFT does, or all its weights as transformers does. The config is written last, so a new
// folder that has one is whole.

import { existsSync } from 'node:fs';
import { mkdir, readFile, realpath } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { DTYPES } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { isObject } from '../../base/json.js';
import { checkOptions } from '../../base/options.js';
import { sizeOf } from '../../base/shape.js';
import { PackedMatrix, scope, type Tensor } from '../../index.js';
import { writeAtomically } from '../../io/atomic.js';
import { fileError, InputError, printable, quote, rethrowReading } from '../../io/errors.js';
import { type StoredTensor, writeSafetensors } from '../../io/safetensors.js';
import { storedFrom } from '../../io/safetensors-values.js';
import { FILES, readText, TOKENIZER_FILES } from '../files.js';
import { readFactors } from '../lora/factors.js';
import { MARKS_KEY, type Origin } from '../lora/load.js';
import { WRAPPER } from '../lora/peft.js';
import { architectureOf } from '../models/config.js';
import type { Network } from '../models/network.js';
import { openCheckpoint } from '../weights/checkpoint.js';
import { type Part, rowsOf, type Target } from '../weights/layout.js';
import type { Matrix, WeightDType } from '../weights/weights.js';

const TORCH_DTYPES = { f32: 'float32', f16: 'float16', bf16: 'bfloat16' } as const;
const VALUES_AT_ONCE = 1 << 21;
/** Other tools read these, beside the files that Freshet does. */
const OTHER_TOKENIZER_FILES = ['vocab.json', 'merges.txt', 'tokenizer.model', 'added_tokens.json'];

interface Saved {
  readonly tensors: ReadonlyMap<string, StoredTensor>;
  readonly metadata?: Readonly<Record<string, string>>;
  readonly config: string;
  /** The folder whose tokenizer and settings go with it. */
  readonly copiesFrom: string | undefined;
}

const notFinite = (name: string): Error => new RangeError(`${quote(name)} is not finite, so the model was not saved.`);

async function adapterOf({ config, weights }: Network, origin: Origin): Promise<Saved> {
  const { sites, ranks, baseMarks, config: own } = origin.adapter as NonNullable<Origin['adapter']>;
  const { prefixes, modulePrefix = prefixes[0] } = architectureOf(config);
  const tensors = new Map<string, StoredTensor>();
  for (const [module, { rank, a, b }] of await readFactors(weights, sites, ranks)) {
    for (const [factor, shape, values] of [
      ['A', [rank, module.inputs], a],
      ['B', [module.rows.length, rank], b],
    ] as const) {
      const name = `${WRAPPER}${modulePrefix}${module.name}.lora_${factor}.weight`;
      tensors.set(name, await storedFrom({ dtype: 'f32', shape }, values, () => notFinite(name)));
    }
    await nextTurn();
  }
  return {
    tensors,
    metadata: { [MARKS_KEY]: baseMarks },
    config: `${JSON.stringify({ ...own, base_model_name_or_path: origin.base, revision: origin.revision ?? null }, undefined, 2)}\n`,
    copiesFrom: origin.peft?.folder,
  };
}

/** Pairs each target in the layout's tree with what it became in the weights' tree. */
function homesOf(planned: unknown, placed: unknown, homes = new Map<Target, Matrix>()): Map<Target, Matrix> {
  if (isObject(planned) && 'parts' in planned) return homes.set(planned as unknown as Target, placed as Matrix);
  if (typeof planned === 'object' && planned !== null)
    for (const [key, child] of Object.entries(planned)) homesOf(child, (placed as Record<string, unknown>)[key], homes);
  return homes;
}

/** The device rounds and checks it, so the host only copies bits. */
async function readPart(matrix: Tensor, part: Part, dtype: WeightDType): Promise<StoredTensor> {
  const [{ stored, transposed, plus }, { stream }] = [part, matrix];
  const [flat, isSound] = scope(() => {
    const rows = matrix.gather(stream.upload(rowsOf(part)).asTensor());
    const flat = (transposed ? rows.transpose() : plus ? rows.sub(plus) : rows).cast(dtype).reshape([-1]);
    return [flat, flat.isFinite().all()];
  });
  try {
    if (!(await isSound.item())) throw notFinite(stored.name);
    const data = new DTYPES[dtype].storage(flat.size) as Uint16Array;
    for (let at = 0; at < flat.size; at += VALUES_AT_ONCE) {
      const some = flat.slice(0, at, at + VALUES_AT_ONCE);
      data.set((await some.useOnce((x) => x.read({ as: dtype === 'f32' ? dtype : 'u16' }))) as Uint16Array, at);
    }
    return { dtype, shape: stored.shape, data };
  } finally {
    flat.free();
    isSound.free();
  }
}

async function wholeOf({ config, weights }: Network, { layout, folder }: Origin, dtype: WeightDType): Promise<Saved> {
  const homes = [...homesOf(layout.tree, weights)];
  const isQuantised = ([{ parts }, home]: [Target, Matrix]): boolean =>
    home instanceof PackedMatrix || parts.some(({ stored }) => stored.quantised);
  if (homes.some(isQuantised) || !existsSync(join(folder, FILES.config)))
    throw new InputError(
      'A model that is quantised or from a GGUF file cannot be saved whole. Train an adapter for it.',
    );
  const matrices = homes.map(([, home]) => home as Tensor);
  const readAll = async (aliases: ReadonlyMap<Tensor, Tensor>): Promise<Map<string, StoredTensor>> => {
    const all = new Map<string, StoredTensor>();
    // A scope around the call would otherwise free the first part's tensors.
    await nextTurn();
    // Norms and biases are computed in f32, and rounding them would undo small updates.
    for (const [i, [{ parts, shape }]] of homes.entries())
      for (const part of parts)
        all.set(
          part.stored.name,
          await readPart(aliases.get(matrices[i]) as Tensor, part, shape.length === 1 ? 'f32' : dtype),
        );
    return all;
  };
  const tensors = await weights.embedding.device.reserve(matrices, 'save', readAll, 'reads');
  await addUnloaded(tensors, folder);
  let text = withEntry(
    (await readText(join(folder, FILES.config))) ?? '',
    ['dtype', 'torch_dtype'],
    TORCH_DTYPES[dtype],
  );
  // A tied head that was stored as well, as Qwen3's is, trains apart from the embedding. Other tools would drop it.
  if (config.tied && layout.tree.head.weight !== layout.tree.embedding)
    text = withEntry(text, ['tie_word_embeddings'], false);
  return { tensors, config: text, copiesFrom: folder };
}

/** The text is changed in place, since parsing it would turn 3.0 into 3, which transformers refuses for a float. */
function withEntry(config: string, keys: readonly string[], value: string | boolean): string {
  const [entry, json] = [
    new RegExp(`("(?:${keys.join('|')})"\\s*:\\s*)(?:"\\w+"|null|true)`, 'g'),
    JSON.stringify(value),
  ];
  return config.match(entry) ? config.replace(entry, `$1${json}`) : config.replace('{', `{"${keys[0]}": ${json}, `);
}

/** Adds the stored tensors that Freshet has no use for, such as an encoder of images. */
async function addUnloaded(tensors: Map<string, StoredTensor>, folder: string): Promise<void> {
  const checkpoint = await openCheckpoint(folder);
  try {
    for (const { name, dtype, shape, read } of checkpoint.tensors.values()) {
      if (tensors.has(name)) continue;
      const data = new DTYPES[dtype].storage(sizeOf(shape));
      await read(0, new Uint8Array(data.buffer));
      tensors.set(name, { dtype, shape, data });
    }
  } finally {
    await checkpoint.close();
  }
}

/** The weights are saved as they are at this call. An earlier save in the folder is replaced, but no other model. */
export async function saveModel(
  network: Network,
  origin: Origin,
  folder: string,
  options: { dtype?: WeightDType },
): Promise<void> {
  if (typeof folder !== 'string' || folder === '') throw new TypeError(`save takes a folder, not ${describe(folder)}.`);
  checkOptions(options, ['dtype'], 'save');
  const { dtype = network.weights.dtype } = options;
  if (!Object.hasOwn(TORCH_DTYPES, dtype))
    throw new RangeError(`save: dtype is "f32", "f16" or "bf16", not ${describe(dtype)}.`);
  const { adapter } = origin;
  const [weightsFile, configFile, others] = adapter
    ? [FILES.adapterWeights, FILES.adapterConfig, [FILES.config]]
    : [FILES.weights, FILES.config, [FILES.adapterConfig, FILES.index]];
  const { tensors, metadata, config, copiesFrom } = await (adapter ? adapterOf : wholeOf)(network, origin, dtype);
  const [target, source] = await Promise.all([folder, origin.folder].map((path) => realpath(path).catch(() => path)));
  if (target === source || others.some((file) => existsSync(join(folder, file)))) {
    const what = target === source ? 'the model that this one was loaded from' : 'another kind of model';
    throw new InputError(`Cannot save in ${printable(folder)}: it holds ${what}. Name another folder.`);
  }
  const makeFolder = (path: string) =>
    mkdir(path, { recursive: true }).catch((error: unknown) => Promise.reject(fileError('write', path, error)));
  await makeFolder(folder);
  await writeSafetensors(join(folder, weightsFile), { tensors, metadata: { format: 'pt', ...metadata } });
  for (const name of copiesFrom ? [FILES.generation, ...TOKENIZER_FILES, ...OTHER_TOKENIZER_FILES] : []) {
    const [from, to] = [copiesFrom as string, folder].map((place) => join(place, name));
    if (!existsSync(from)) continue;
    await makeFolder(dirname(to));
    await writeAtomically(to, [await readFile(from).catch(rethrowReading(from))]);
  }
  await writeAtomically(join(folder, configFile), [Buffer.from(config)]);
}
