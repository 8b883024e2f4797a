// Checkpoints that are quantised in the layout of transformers: FP8, AWQ, GPTQ and compressed-tensors. Each layer's several stored
// tensors become one weight, which knows how to turn them into codes and scales.

import { roundUp } from '../../base/numbers.js';
import { type Packing, RUN } from '../../base/packing.js';
import { showShape } from '../../base/shape.js';
import type { Tensor } from '../../index.js';
import { InputError, printable, quote } from '../../io/errors.js';
import type { Scheme } from '../models/scheme.js';
import { type Bits, unpackBits } from './bits.js';
import type { Checkpoint, Quantised, Stored } from './checkpoint.js';

/** Activations get a scale for each token as they are made, and the cache has none, so stored ones are not needed. */
const UNUSED = /\.(input_scale(_ub)?|input_zero_point|output_scale|(k|v|kv|q|prob)_scale|weight_shape)$/;
const FLOATS = ['f32', 'f16', 'bf16'];

/** The stored tensors of one linear layer. */
class Layer {
  readonly #tensors: Map<string, Stored>;
  readonly #folder: string;
  readonly name: string;

  constructor(tensors: Map<string, Stored>, folder: string, name: string) {
    this.#tensors = tensors;
    this.#folder = folder;
    this.name = name;
  }

  has(key: string): boolean {
    return this.#tensors.has(`${this.name}.${key}`);
  }

  error(reason: string): InputError {
    return new InputError(`${printable(this.#folder)}: the quantised layer ${quote(this.name)} ${reason}.`);
  }

  /** Removes a tensor from the checkpoint. A length that is undefined may be any. */
  take(key: string, dtypes: readonly string[], shape?: readonly (number | undefined)[]): Stored {
    const stored = this.#tensors.get(`${this.name}.${key}`);
    if (stored === undefined) throw this.error(`has no ${key}`);
    const suits =
      !shape ||
      (stored.shape.length === shape.length &&
        shape.every((one, axis) => (one ?? stored.shape[axis]) === stored.shape[axis]));
    if (!suits || !dtypes.includes(stored.dtype) || stored.end === stored.begin) {
      const wanted = `${dtypes.join(' or ')}${shape ? ` [${shape.map((one) => one ?? 'any').join(', ')}]` : ''}`;
      throw this.error(`has a ${key} of ${stored.dtype} ${showShape(stored.shape)}, where its config means ${wanted}`);
    }
    this.#tensors.delete(stored.name);
    return stored;
  }

  /** The terms that share a scale, where `given` of 0 is all of them. */
  groupOf(given: number, columns: number): number {
    if (given === 0 || given >= columns) return roundUp(columns, RUN);
    if (given === 16 || given % RUN === 0) return given;
    throw this.error(`has groups of ${given}. Use a model with groups of 16, or of a multiple of 32`);
  }

  /** With act-order, the columns of a group lie apart. This gives them group by group, or undefined if they already are so. */
  async orderOf(key: string, columns: number, group: number): Promise<Int32Array | undefined> {
    if (!this.has(key)) return undefined;
    const groups = new Int32Array(columns);
    await this.take(key, ['i32'], [columns]).read(0, new Uint8Array(groups.buffer));
    const [order, counts] = [new Int32Array(columns), new Int32Array(Math.ceil(columns / group))];
    for (const [column, own] of groups.entries()) {
      const place = own * group + counts[own]++;
      if (!(counts[own] <= group && place < columns))
        throw this.error(`has a ${key} that does not make groups of ${group}`);
      order[place] = column;
    }
    return order.every((column, place) => column === place) ? undefined : order;
  }
}

const asWeight = ({ name }: Layer, codes: Stored, shape: readonly number[], quantised: Quantised): Stored => ({
  ...{ ...codes, name: `${name}.weight`, shape, quantised },
});

/** FP8 or int8, with a scale for the whole, for each row, or for each block. */
function ofBytes(layer: Layer, { block }: Scheme): Stored {
  const codes = layer.take('weight', ['f8_e4m3', 'i8'], [undefined, undefined]);
  const scales = layer.take(layer.has('weight_scale_inv') ? 'weight_scale_inv' : 'weight_scale', FLOATS);
  if (layer.has('weight_zero_point')) throw layer.error('has zero points for bytes, which is not supported');
  const [[rows, columns], [down = 1, across = 1]] = [codes.shape, scales.shape];
  const [height, width] = [
    down === 1 ? rows : down === rows ? 1 : block?.[0],
    across === 1 ? columns : (block?.[1] ?? columns / across),
  ];
  if (!height || scales.shape.length > 2 || Math.ceil(rows / height) !== down || Math.ceil(columns / width) !== across)
    throw layer.error(
      `has scales of shape ${showShape(scales.shape)}, which do not suit its ${showShape(codes.shape)}`,
    );
  const fp8 = codes.dtype !== 'i8';
  return asWeight(layer, codes, codes.shape, {
    packing: { bits: 8, ...(fp8 && { fp8 }), group: layer.groupOf(width, columns), scales: 'f32' },
    others: [scales],
    decode([bytes, all], first, count) {
      const blocks = Int32Array.from({ length: count }, (_, row) => Math.floor((first + row) / height));
      const own = all.reshape([down, across]).gather(all.stream.upload(blocks).asTensor()).cast('f32');
      return { codes: (fp8 ? bytes : bytes.cast('i16').add(128).cast('u8')).reshape([count, columns]), fields: [own] };
    },
  });
}

function integerPacking(bits: 4 | 8, group: number, scales: Stored, hasZeros: boolean): Packing {
  return { bits, group, scales: scales.dtype === 'f16' ? 'f16' : 'f32', ...(hasZeros && { shift: 'zeros' }) };
}

/** AWQ and GPTQ store everything transposed. AWQ packs the codes of neighbouring rows into a word, and GPTQ those of columns. */
async function ofQweight(layer: Layer, { method, bits, group: given, zerosLessOne }: Scheme): Promise<Stored> {
  const [each, isAwq] = [32 / bits, method === 'awq'];
  const codes = layer.take('qweight', ['i32'], [undefined, undefined]);
  const [rows, columns] = isAwq ? [codes.shape[1] * each, codes.shape[0]] : [codes.shape[1], codes.shape[0] * each];
  const group = layer.groupOf(given, columns);
  const groups = Math.ceil(columns / group);
  const scales = layer.take('scales', FLOATS, [groups, rows]);
  const zeros = layer.take('qzeros', ['i32'], [groups, Math.ceil(rows / each)]);
  const order = await layer.orderOf('g_idx', columns, group);
  const packing = integerPacking(bits, group, scales, true);
  const byRows: Bits = { bits, along: 'rows', transposed: true, interleaved: isAwq };
  return asWeight(layer, codes, [rows, columns], {
    ...{ packing, order, others: [scales, zeros], whole: true },
    decode: ([words, scales, zeros]) => ({
      codes: unpackBits(words, { ...byRows, along: isAwq ? 'rows' : 'columns' }, rows, columns),
      fields: [
        scales.reshape([groups, rows]).transpose(),
        unpackBits(zeros, { ...byRows, plus: zerosLessOne ? 1 : 0 }, rows, groups),
      ].map((field) => field.cast(packing.scales as 'f32')),
    }),
  });
}

/** compressed-tensors packs the codes of neighbouring columns, and the zero points of neighbouring rows. */
async function ofPacked(layer: Layer, { bits, group: given }: Scheme): Promise<Stored> {
  const size = new BigInt64Array(2);
  const sizes = layer.take('weight_shape', ['i64', 'i32'], [2]);
  await sizes.read(0, new Uint8Array(size.buffer, 0, sizes.end - sizes.begin));
  const [rows, columns] = sizes.dtype === 'i64' ? [...size].map(Number) : new Int32Array(size.buffer);
  const codes = layer.take('weight_packed', ['i32'], [rows, Math.ceil((columns * bits) / 32)]);
  const group = layer.groupOf(given, columns);
  const groups = Math.ceil(columns / group);
  const others = [layer.take('weight_scale', FLOATS, [rows, groups])];
  if (layer.has('weight_zero_point'))
    others.push(layer.take('weight_zero_point', ['i32'], [Math.ceil((rows * bits) / 32), groups]));
  const order = await layer.orderOf('weight_g_idx', columns, group);
  const packing = integerPacking(bits, group, others[0], others.length > 1);
  return asWeight(layer, codes, [rows, columns], {
    ...{ packing, order, others, whole: true },
    decode([words, scales, zeros]) {
      const fields: Tensor[] = [scales.reshape([rows, groups])];
      if (zeros) fields.push(unpackBits(zeros, { bits, along: 'rows' }, rows, groups));
      const codes = unpackBits(words, { bits, along: 'columns' }, rows, columns);
      return { codes, fields: fields.map((field) => field.cast(packing.scales as 'f32')) };
    },
  });
}

function readerOf({ name, dtype }: Stored, { method }: Scheme): typeof ofBytes | typeof ofPacked | undefined {
  if (method === 'awq' || method === 'gptq') return name.endsWith('.qweight') ? ofQweight : undefined;
  if (name.endsWith('.weight_packed') && method === 'compressed') return ofPacked;
  return name.endsWith('.weight') && (dtype === 'f8_e4m3' || dtype === 'i8') ? ofBytes : undefined;
}

export async function withScheme(checkpoint: Checkpoint, scheme: Scheme): Promise<Checkpoint> {
  const tensors = new Map(checkpoint.tensors);
  for (const stored of checkpoint.tensors.values()) {
    const read = readerOf(stored, scheme);
    if (read === undefined) continue;
    const layer = new Layer(tensors, checkpoint.folder, stored.name.replace(/\.\w+$/, ''));
    const weight = await read(layer, scheme);
    tensors.set(weight.name, weight);
    // AutoGPTQ saved a bias of zeros for each layer that has none.
    const bias = tensors.get(`${layer.name}.bias`);
    if (bias && scheme.method === 'gptq') tensors.set(bias.name, { ...bias, isOptional: await isZero(bias) });
  }
  for (const name of tensors.keys()) if (UNUSED.test(name)) tensors.delete(name);
  return { ...checkpoint, tensors };
}

async function isZero(stored: Stored): Promise<boolean> {
  const bytes = new Uint8Array(Math.min(stored.end - stored.begin, 1 << 24));
  await stored.read(0, bytes);
  return bytes.every((byte) => byte === 0);
}
