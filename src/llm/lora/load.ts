// Loads a language model's weights with any adapter, stored or new, and notes what saving them will need.

import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { DTYPES, isFloat } from '../../base/dtype.js';
import { decodeElements } from '../../base/elements.js';
import { describe } from '../../base/errors.js';
import { toBf16Bits } from '../../base/half.js';
import { mix } from '../../base/numbers.js';
import { checkOptions } from '../../base/options.js';
import { sizeOf } from '../../base/shape.js';
import type { Device } from '../../index.js';
import { InputError, printable } from '../../io/errors.js';
import type { HubOptions } from '../../io/hub/options.js';
import { FILES, isGgufFile, type JsonObject } from '../files.js';
import { findModel } from '../hub.js';
import { architectureOf, type Config } from '../models/config.js';
import type { Checkpoint } from '../weights/checkpoint.js';
import type { Layout, Target } from '../weights/layout.js';
import { freeWeights, loadWeights, type WeightOptions, type Weights } from '../weights/weights.js';
import { attach, type Factors, freshFactors, frozen, type Site, sitesOf } from './factors.js';
import { forAnotherModel, MOST_RANK, matchFactors, type PeftFolder, readPeftConfig, readPeftTensors } from './peft.js';

export interface LoraOptions {
  /** 16 by default. */
  readonly rank?: number;
  /** The adapter's output is scaled by alpha / rank. By default twice the rank. */
  readonly alpha?: number;
  /** For its first weights: 0 by default. */
  readonly seed?: number;
}

/** Where a model's files are. */
export interface Located {
  /** The model without any adapter, as it is named and at which revision, and its folder or GGUF file. */
  readonly base: string;
  readonly revision: string | undefined;
  readonly folder: string;
  readonly peft?: PeftFolder;
}

export interface Origin extends Located {
  readonly layout: Layout;
  readonly adapter?: {
    /** Its adapter_config.json. */
    readonly config: JsonObject;
    readonly sites: readonly Site[];
    readonly ranks: ReadonlyMap<string, number>;
    readonly baseMarks: string;
  };
}

/** In the metadata of the adapters that Freshet saves. A new way to make the marks would take a new key. */
export const MARKS_KEY = 'freshet_base_v1';
const MARKED_WEIGHTS = 1 << 14;

export function checkLoraOptions(options: LoraOptions): void {
  if (typeof options !== 'object' || options === null)
    throw new TypeError(`lora is an object such as { rank: 16 }, not ${describe(options)}.`);
  checkOptions(options, ['rank', 'alpha', 'seed'], 'lora');
  const { rank = 1, alpha = 1, seed = 0 } = options;
  if (!Number.isInteger(rank) || rank < 1 || rank > MOST_RANK)
    throw new RangeError(`lora.rank is a whole number from 1 to ${MOST_RANK}, not ${describe(rank)}.`);
  if (!(Number.isFinite(alpha) && alpha > 0)) throw new RangeError(`lora.alpha is above 0, not ${describe(alpha)}.`);
  if (!Number.isInteger(seed)) throw new RangeError(`lora.seed is a whole number, not ${describe(seed)}.`);
}

/** Follows an adapter to the model that it names, unless its own folder has one. */
export async function locate(source: string, options: HubOptions): Promise<Located> {
  const found = await findModel(source, options);
  const peft = (await isGgufFile(found)) ? undefined : await readPeftConfig(found);
  const named = (name: string, revision?: string) =>
    existsSync(name) ? { base: resolve(name), revision: undefined } : { base: name, revision };
  const hasModel = (at: string): boolean => [FILES.weights, FILES.index].some((file) => existsSync(join(at, file)));
  if (peft === undefined || hasModel(found)) return { ...named(source, options.revision), folder: found, peft };
  const { base, revision, fields } = peft;
  if (base === undefined)
    throw fields.bad('base_model_name_or_path', 'the folder or the name of the model that it adapts');
  const name = [base, resolve(found, base)].find((path) => existsSync(path)) ?? base;
  const folder = await findModel(name, { ...options, revision }).catch((cause: unknown) => {
    if (!(cause instanceof InputError)) throw cause;
    throw fields.error(
      `the model that base_model_name_or_path names cannot be loaded. ${cause.message} If it has moved, change that entry.`,
    );
  });
  // An adapter beside that model is the one that this was trained further from, so this takes its place.
  if (existsSync(join(folder, FILES.adapterConfig)) && !hasModel(folder))
    throw fields.unsupported('base_model_name_or_path', 'That is an adapter too. Name a whole model.');
  return { ...named(name, revision), folder, peft };
}

/** An adapter's own tokenizer comes before its model's. */
export function tokenizerFolder({ peft, folder }: Located): string {
  return peft && existsSync(join(peft.folder, FILES.tokenizer)) ? peft.folder : folder;
}

/** A hash of a tensor's first weights, rounded to bf16 so that its type does not matter. A quantised one has none. */
async function markOf({ parts: [{ stored, plus }] }: Target): Promise<string> {
  if (stored.quantised) return '';
  const bits = new DTYPES[stored.dtype].storage(Math.min(MARKED_WEIGHTS, sizeOf(stored.shape)));
  await stored.read(0, new Uint8Array(bits.buffer));
  const values = new Float32Array(bits.length);
  decodeElements(stored.dtype, bits, values, 0);
  // f16 loses the last digits of very small weights.
  const rounded = Uint16Array.from(values, (value) =>
    Math.abs(value + plus) < 2 ** -12 ? 0 : toBf16Bits(value + plus),
  );
  return createHash('sha256').update(rounded).digest('hex').slice(0, 16);
}

async function freshAdapter(model: Config, sites: readonly Site[], options: LoraOptions) {
  const { rank = 16, alpha = 2 * rank, seed = 0 } = options;
  const modules = sites.flatMap(({ modules, isRouter }) => (isRouter ? [] : modules));
  const factors = new Map<string, Factors>();
  for (const [i, module] of modules.entries()) {
    factors.set(module.name, freshFactors(module, rank, alpha / rank, mix(mix(seed) + i)));
    await nextTurn();
  }
  const { prefixes, modulePrefix = prefixes[0], unneeded } = architectureOf(model);
  // Short names would also match experts, or the layers of an encoder of images.
  const isAmbiguous = model.experts !== undefined || unneeded !== undefined;
  const targets = modules.map(({ name }) => (isAmbiguous ? modulePrefix + name : name.replace(/.*\./, '')));
  const config = {
    ...{ peft_type: 'LORA', task_type: 'CAUSAL_LM', r: rank, lora_alpha: alpha, target_modules: [...new Set(targets)] },
    ...{ lora_dropout: 0, bias: 'none', fan_in_fan_out: model.architecture === 'gpt2', inference_mode: true },
  };
  return { factors, config };
}

/** An adapter is checked against the model's headers before anything is allocated. With one, all the other weights are frozen. */
export async function loadDecoder(
  gpu: Device,
  located: Located,
  checkpoint: Checkpoint | undefined,
  config: Config,
  options: WeightOptions & { readonly lora?: LoraOptions },
): Promise<{ weights: Weights; origin: Origin }> {
  const { base, folder, peft } = located;
  let origin: Origin | undefined;
  let factors: ReadonlyMap<string, Factors> | undefined;
  const inspect = async (layout: Layout): Promise<void> => {
    origin = { ...located, layout };
    if (!peft && !options.lora) return;
    const sites = sitesOf(config, layout);
    const marks = await Promise.all([layout.tree.finalNorm.scale, layout.tree.embedding].map(markOf));
    let made: { factors: ReadonlyMap<string, Factors>; config: JsonObject };
    if (peft) {
      const file = await readPeftTensors(peft);
      made = { factors: await matchFactors(peft, file, { base, config, sites }), config: peft.config };
      if (file.metadata[MARKS_KEY]?.split(' ').some((mark, i) => mark && marks[i] && mark !== marks[i]))
        throw forAnotherModel(peft, base, 'the two have the same shapes, but not the same weights');
    } else made = await freshAdapter(config, sites, options.lora as LoraOptions);
    factors = made.factors;
    const ranks = new Map([...factors].map(([name, { rank }]) => [name, rank]));
    origin = { ...origin, adapter: { config: made.config, sites, ranks, baseMarks: marks.join(' ') } };
  };
  const loaded = await loadWeights(gpu, checkpoint ?? folder, config, options, inspect);
  const weights = frozen(loaded, ({ dtype }) => factors !== undefined || !isFloat(dtype));
  try {
    if (factors) await attach(weights, origin?.adapter?.sites ?? [], factors);
  } catch (error) {
    freeWeights(weights);
    throw error;
  }
  return { weights, origin: origin as Origin };
}

export function refuseSecondAdapter({ peft }: Located, lora: LoraOptions | undefined): void {
  if (!peft || !lora) return;
  throw new InputError(
    `${printable(peft.folder)} already has an adapter, which can be trained as it is. For a new one, name its base model.`,
  );
}
