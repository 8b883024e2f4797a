// Reads how a config says that its checkpoint is quantised. What the tensors' own shapes say is left to them.

import { isObject } from '../../base/json.js';
import { type Fields, MOST_WIDTH } from './config-fields.js';

export interface Scheme {
  readonly method: 'fp8' | 'awq' | 'gptq' | 'compressed';
  /** Those of an integer code that is packed into words, and how many share a scale, where 0 is a whole row. */
  readonly bits: 4 | 8;
  readonly group: number;
  /** The rows and columns that share a scale, for codes of a byte. */
  readonly block?: readonly number[];
  /** The first format of GPTQ stores each zero point less one. */
  readonly zerosLessOne?: boolean;
}

function bitsOf(fields: Fields, key: string, allowed: readonly number[] = [4, 8]): Scheme['bits'] {
  const bits = fields.get(key);
  if (allowed.includes(bits as number)) return bits as Scheme['bits'];
  throw fields.unsupported(key, `Use a model of ${allowed.join(' or ')} bits.`);
}

const groupOf = (fields: Fields, key: string): number =>
  (fields.get(key) ?? -1) === -1 ? 0 : fields.count(key, 0, MOST_WIDTH);

const blockOf = (fields: Fields, key: string): number[] | undefined =>
  fields.list(key, 2, 'whole numbers', (one) => Number.isInteger(one) && Number(one) > 0) as number[] | undefined;

function fp8(fields: Fields): Scheme {
  fields.require({ fmt: 'e4m3' });
  return { method: 'fp8', bits: 8, group: 0, block: blockOf(fields, 'weight_block_size') };
}

function awq(fields: Fields): Scheme {
  const key = fields.has('version') ? 'version' : 'format';
  if (String(fields.get(key) ?? 'gemm').toLowerCase() !== 'gemm')
    throw fields.unsupported(key, 'Use a model whose version is "gemm".');
  fields.require({ zero_point: true });
  return { method: 'awq', bits: bitsOf(fields, 'bits', [4]), group: groupOf(fields, 'group_size') };
}

function gptq(fields: Fields): Scheme {
  fields.require({ is_marlin_format: false, dynamic: {}, pack_dtype: 'int32' });
  const key = fields.has('checkpoint_format') ? 'checkpoint_format' : 'format';
  const zerosLessOne = fields.choice(key, 'gptq', { gptq: true, gptq_v2: false });
  return { method: 'gptq', bits: bitsOf(fields, 'bits'), group: groupOf(fields, 'group_size'), zerosLessOne };
}

function compressed(fields: Fields): Scheme {
  const formats = ['float-quantized', 'int-quantized', 'naive-quantized', 'pack-quantized'];
  fields.choice('format', undefined, Object.fromEntries(formats.map((format) => [format, true])));
  fields.require({ transform_config: {} });
  fields.nested('sparsity_config')?.require({ format: 'dense' });
  const [names, groups] = [fields.get('config_groups'), fields.nested('config_groups')];
  const [name, ...others] = isObject(names) ? Object.keys(names) : [];
  const weights = groups?.nested(name)?.nested('weights');
  if (!weights || others.length > 0)
    throw fields.unsupported('config_groups', 'Use a model with one scheme for its weights.');
  const [group, block] = [groupOf(weights, 'group_size'), blockOf(weights, 'block_structure')];
  return { method: 'compressed', bits: bitsOf(weights, 'num_bits'), group, block };
}

const METHODS = { fp8, fbgemm_fp8: fp8, awq, gptq, 'compressed-tensors': compressed };

/** Undefined for a model that is not quantised. */
export function readScheme(fields: Fields): Scheme | undefined {
  const [newer, older] = ['quantization_config', 'compression_config'].map((key) => fields.apart(key));
  const options = newer ?? older;
  return options?.choice('quant_method', undefined, METHODS)(options);
}
