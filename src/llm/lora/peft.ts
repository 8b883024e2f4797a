// Reads a folder in PEFT's format, and matches its tensors to a model.

import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { runInNewContext } from 'node:vm';
import { isFloat } from '../../base/dtype.js';
import { isObject } from '../../base/json.js';
import { showShape } from '../../base/shape.js';
import { InputError, printable, quote } from '../../io/errors.js';
import { readValues, type SafetensorsFile } from '../../io/safetensors-values.js';
import { FILES, type JsonObject, readJson, sizeOfFile } from '../files.js';
import { architectureOf, type Config } from '../models/config.js';
import { Fields } from '../models/config-fields.js';
import { bareName, type Factors, type Site } from './factors.js';

export const MOST_RANK = 4096;
/** PEFT puts this before the name that a module has in transformers. */
export const WRAPPER = 'base_model.model.';

/** These describe how an adapter was made or stored, and do not change what it computes. */
const HARMLESS = new Set([
  ...['auto_mapping', 'peft_version', 'inference_mode', 'lora_dropout', 'fan_in_fan_out', 'runtime_config'],
  ...['megatron_core', 'qalora_group_size', 'eva_config', 'ensure_weight_tying', 'unsloth_fixed'],
  ...['target_modules', 'exclude_modules', 'layers_to_transform', 'layers_pattern', 'rank_pattern'],
]);
/** The other ways to start an adapter, such as PiSSA, change the model's own weights too. */
const PLAIN_STARTS: readonly unknown[] = [true, false, 'gaussian', 'eva', 'orthogonal'];
const PATTERN_MS = 2000;

export interface PeftFolder {
  readonly folder: string;
  readonly config: JsonObject;
  readonly fields: Fields;
  /** The model that it adapts, as a folder or a name on the Hub. */
  readonly base: string | undefined;
  readonly revision: string | undefined;
}

const isUnset = (value: unknown): boolean =>
  value === false || (typeof value === 'object' && Object.keys(value ?? {}).length === 0);

/** Undefined if the folder has no adapter. An option that would change the result, or that is not known, is refused. */
export async function readPeftConfig(folder: string): Promise<PeftFolder | undefined> {
  const path = join(folder, FILES.adapterConfig);
  const config = await readJson(path);
  if (config === undefined) return undefined;
  const fields = new Fields(path, config);
  const refuse = (key: string): InputError =>
    fields.unsupported(key, "Use a plain LoRA adapter, or merge this one into its model with PEFT's merge_and_unload.");
  for (const [key, only] of Object.entries({ peft_type: 'LORA', task_type: 'CAUSAL_LM', bias: 'none' }))
    if ((fields.get(key) ?? only) !== only) throw refuse(key);
  if (!PLAIN_STARTS.includes(fields.get('init_lora_weights') ?? true)) throw refuse('init_lora_weights');
  fields.count('r', 8, MOST_RANK);
  fields.positive('lora_alpha', 8);
  fields.flag('use_rslora', false);
  fields.apart('alpha_pattern');
  const [base, revision] = ['base_model_name_or_path', 'revision'].map((key) => {
    const value = fields.get(key) ?? '';
    if (typeof value !== 'string') throw fields.bad(key, 'text');
    return value || undefined;
  });
  const [other] = fields.unread((key, value) => HARMLESS.has(key) || isUnset(value));
  if (other !== undefined) throw refuse(other);
  return { folder, config, fields, base, revision };
}

export async function readPeftTensors({ folder }: PeftFolder): Promise<SafetensorsFile> {
  const path = join(folder, FILES.adapterWeights);
  if ((await sizeOfFile(path)) !== undefined) return readValues(path);
  throw new InputError(
    `${printable(folder)} has no ${FILES.adapterWeights}. An adapter in another format must be saved as safetensors first.`,
  );
}

/** For each name, the first of these regular expressions that matches all of it, or -1. One that runs for too long is refused. */
function firstMatches(fields: Fields, key: string, patterns: readonly string[], names: readonly string[]): number[] {
  if (patterns.length === 0) return names.map(() => -1);
  try {
    const tests = patterns.map((pattern) => new RegExp(`^(?:${pattern})$`));
    const match = (): number[] => names.map((name) => tests.findIndex((test) => test.test(name)));
    return runInNewContext('match()', { match }, { timeout: PATTERN_MS });
  } catch {
    throw fields.unsupported(key, 'Use plain names, or simple regular expressions.');
  }
}

/** Whether the config says that each of these modules has an adapter. */
function areTargets(fields: Fields, names: readonly string[], layers: readonly number[]): boolean[] {
  const [targeted, excluded] = ['target_modules', 'exclude_modules'].map((key) => {
    const value = fields.get(key);
    if (typeof value === 'string') return firstMatches(fields, key, [value], names).map((found) => found === 0);
    const ends = fields.list(key, undefined, 'names', (name) => typeof name === 'string') ?? [];
    return names.map((name) => ends.some((end) => name === end || name.endsWith(`.${end}`)));
  });
  const chosen = [fields.get('layers_to_transform') ?? []].flat();
  return names.map((_, i) => targeted[i] && !excluded[i] && (chosen.length === 0 || chosen.includes(layers[i])));
}

export function forAnotherModel({ folder }: PeftFolder, base: string, reason: string): InputError {
  return new InputError(
    `The adapter in ${printable(folder)} is for another model than ${printable(base)}: ${reason}. ` +
      `Name the model that it was trained on as base_model_name_or_path in its ${FILES.adapterConfig}.`,
  );
}

/** The factors by the bare names of their modules. Throws unless every tensor has a place, and every target its tensors. */
export async function matchFactors(
  peft: PeftFolder,
  { tensors }: SafetensorsFile,
  model: { readonly base: string; readonly config: Config; readonly sites: readonly Site[] },
): Promise<Map<string, Factors>> {
  const [{ fields }, { base, config, sites }] = [peft, model];
  const path = printable(join(peft.folder, FILES.adapterWeights));
  const modules = new Map(sites.flatMap(({ modules, layer }) => modules.map((one) => [one.name, { ...one, layer }])));
  const found = new Map<string, string>();
  let prefix = '';
  for (const key of tensors.keys()) {
    const name = key.startsWith(WRAPPER) ? key.slice(WRAPPER.length) : '';
    if (architectureOf(config).unneeded?.test(name)) continue;
    const full = /^(.+)\.lora_[AB]\.weight$/.exec(name)?.[1];
    if (full === undefined || /(^|\.)(lm_head|experts)(\.|$)/.test(full)) {
      throw new InputError(
        `${path} has ${quote(name || key)}, which is not supported. Only LoRA's factors for attention and the MLPs are computed, ` +
          "and none for the embedding, the head or experts. Merge the adapter into its model with PEFT's merge_and_unload.",
      );
    }
    const bare = bareName(config, full);
    if (!modules.has(bare)) throw forAnotherModel(peft, base, `that model has no ${quote(full)}`);
    found.set(bare, full);
    prefix = full.slice(0, -bare.length);
  }
  if (found.size === 0) throw new InputError(`${path} has no factors for a language model. Save it again.`);

  const lacking = sites.flatMap(({ modules, layer, isRouter }) =>
    modules.filter(({ name }) => !isRouter && !found.has(name)).map(({ name }) => ({ name: prefix + name, layer })),
  );
  const wanted = areTargets(
    fields,
    lacking.map(({ name }) => name),
    lacking.map(({ layer }) => layer),
  ).indexOf(true);
  if (wanted >= 0) throw forAnotherModel(peft, base, `it has no factors for ${quote(lacking[wanted].name)}`);

  const alphas = fields.apart('alpha_pattern');
  const keys = isObject(peft.config.alpha_pattern) ? Object.keys(peft.config.alpha_pattern) : [];
  const patterns = keys.map((key) => `(.*\\.)?(${key})`);
  const matches = firstMatches(fields, 'alpha_pattern', patterns, [...found.values()]);
  const factors = new Map<string, Factors>();
  for (const [i, [bare, full]] of [...found].entries()) {
    const { inputs, rows } = modules.get(bare) as Site['modules'][number];
    const [a, b] = ['A', 'B'].map((which) => {
      const name = `${full}.lora_${which}.weight`;
      const factor = tensors.get(WRAPPER + name);
      if (factor && isFloat(factor.dtype) && (factor.data as Float32Array).every(Number.isFinite)) return factor;
      throw new InputError(
        `${path}: ${quote(name)} is ${factor ? 'not all finite floats' : 'missing'}. Save it again.`,
      );
    });
    const [rank] = a.shape;
    if (!(rank > 0) || `${a.shape} ${b.shape}` !== `${rank},${inputs} ${rows.length},${rank}`) {
      const shapes = `${showShape(a.shape.slice(0, 8))} and ${showShape(b.shape.slice(0, 8))}`;
      const reason = `${quote(full)} has ${inputs} inputs and ${rows.length} outputs, but factors of ${shapes}`;
      throw forAnotherModel(peft, base, reason);
    }
    const alpha = matches[i] < 0 ? fields.positive('lora_alpha', 8) : (alphas as Fields).positive(keys[matches[i]]);
    const scale = alpha / (fields.flag('use_rslora', false) ? Math.sqrt(rank) : rank);
    factors.set(bare, { rank, scale, a: a.data as Float32Array, b: b.data as Float32Array });
    await nextTurn();
  }
  return factors;
}
