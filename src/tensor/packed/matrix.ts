// A matrix of quantised weights, which stays packed in memory.

import { DTYPES, isFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { roundUp } from '../../base/numbers.js';
import { checkOptions } from '../../base/options.js';
import {
  type Packing,
  QUANTIZATIONS,
  type Quantization,
  RUN,
  type Section,
  sectionsOf,
  TILE_ROWS,
} from '../../base/packing.js';
import { showShape } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import type { Device } from '../../runtime/api/device.js';
import type { Stream } from '../../runtime/api/stream.js';
import { refuseInRecording } from '../../runtime/graph/recording.js';
import { tapes, withoutTapes } from '../autograd/tape.js';
import { sameNumbers } from '../strides.js';
import { Tensor } from '../tensor.js';
import { byGroups, type Routes } from './groups.js';
import { dense, emptyOn, lastOf, rowsOf } from './launching.js';
import { addUp, fusedWay, packedMatmul } from './matmul.js';
import { packingFor, roundRows } from './quantize.js';
import { gatherRows, unpackRows, writeRows } from './rows.js';

export type PackedDType = 'f32' | 'f16' | 'bf16';

/** A weight is (code − zero) × scale, or with offsets, code × scale + offset. */
export interface PackedParts {
  /** [rows, columns], of u8 with one code in each element, or of f8_e4m3. */
  readonly codes: Tensor;
  /** Those of an integer code. By default 8. */
  readonly bits?: Packing['bits'];
  /** How many neighbouring columns share a scale: 16, or a multiple of 32. By default all do. */
  readonly group?: number;
  /** [rows, groups], like `zeros` and `offsets`. */
  readonly scales: Tensor;
  /** By default 2^(bits − 1), or for fp8, 0. */
  readonly zeros?: Tensor;
  readonly offsets?: Tensor;
  /** The type that it multiplies in and unpacks to. By default that of the scales. */
  readonly dtype?: PackedDType;
}

/** Rounding takes several temporaries in f32, so it takes this many weights at a time. */
const ROUNDED_AT_ONCE = 2 ** 22;

const shown = (value: unknown): string =>
  value instanceof Tensor ? `${value.dtype}${showShape(value.shape)}` : describe(value);

const isMatrix = (value: unknown): value is Tensor =>
  value instanceof Tensor && value.shape.length === 2 && value.size > 0;

function checkDType(dtype: unknown): PackedDType {
  if (dtype === 'f32' || dtype === 'f16' || dtype === 'bf16') return dtype;
  throw new TypeError(`A PackedMatrix computes in "f32", "f16" or "bf16", not ${describe(dtype)}.`);
}

function packingOf({ codes, bits = 8, group, scales, zeros, offsets }: PackedParts): Packing {
  const refuse = (reason: string): never => {
    throw new RangeError(`PackedMatrix.from: ${reason}.`);
  };
  if (!isMatrix(codes) || (codes.dtype !== 'u8' && codes.dtype !== 'f8_e4m3'))
    refuse(`the codes must be a matrix of u8 or f8_e4m3, not ${shown(codes)}`);
  const [[rows, columns], fp8] = [codes.shape, codes.dtype !== 'u8'];
  if (!(fp8 ? [8] : [4, 5, 6, 8]).includes(bits))
    refuse(`a code has ${fp8 ? 8 : '4, 5, 6 or 8'} bits, not ${describe(bits)}`);
  const span = group === undefined || group >= columns ? roundUp(columns, RUN) : group;
  if (span !== 16 && !(span > 0 && span % RUN === 0))
    refuse(`a group is 16 or a multiple of 32, not ${describe(group)}`);
  if ((zeros && offsets) || (fp8 && (zeros || offsets)))
    refuse('integer codes may have zeros or offsets, and fp8 has neither');
  const shape = [rows, Math.ceil(columns / span)];
  for (const [name, field] of Object.entries({ scales, ...(zeros && { zeros }), ...(offsets && { offsets }) })) {
    if (!isMatrix(field) || !sameNumbers(field.shape, shape) || (name !== 'zeros' && !isFloat(field.dtype)))
      refuse(
        `the ${name} must be ${name === 'zeros' ? 'numbers' : 'floats'} of shape ${showShape(shape)}, not ${shown(field)}`,
      );
  }
  const fitsF16 = [scales, zeros, offsets].every((one) => !one || one.dtype === 'f16' || one.dtype === 'u8');
  const shift = zeros ? 'zeros' : offsets && 'offsets';
  return { bits, ...(fp8 && { fp8 }), group: span, scales: fitsF16 && !fp8 ? 'f16' : 'f32', ...(shift && { shift }) };
}

/** x as the rows that the packed terms multiply. */
function asTerms({ shape: [, columns], sections: [{ terms }], dtype, order }: PackedMatrix, x: Tensor): Tensor {
  const flat = (x.dtype === dtype ? x : x.cast(dtype)).reshape([-1, columns]);
  const ordered = order ? flat.take(order, 1) : flat;
  return terms > columns ? ordered.pad([[0, terms - columns]]) : ordered;
}

function asColumns({ shape, order }: PackedMatrix, rows: Tensor): Tensor {
  return order ? rows.take(order.argsort(), 1) : dense(rows.slice(1, 0, shape[1]));
}

/** Rows are the outputs of a linear layer, and columns its inputs. */
export class PackedMatrix {
  readonly shape: readonly [rows: number, columns: number];
  /** The type that it multiplies in and unpacks to. */
  readonly dtype: PackedDType;
  /** @internal */
  readonly words: Tensor;
  /** @internal */
  readonly sections: readonly Section[];
  /** @internal If set, an i32 vector with the column that each packed term belongs to. */
  order: Tensor | undefined;

  private constructor(stream: Stream, shape: PackedMatrix['shape'], dtype: PackedDType, sections: Section[]) {
    this.shape = shape;
    this.dtype = dtype;
    this.sections = sections;
    this.words = scope(() => stream.zeros('u32', lastOf(sections).end).asTensor());
  }

  /** @internal A matrix of zeros, for `write`. All the parts but the last have whole tiles of rows. */
  static blank(
    stream: Stream,
    parts: readonly Pick<Section, 'packing' | 'rows'>[],
    columns: number,
    dtype: PackedDType,
  ): PackedMatrix {
    refuseInRecording('Making a PackedMatrix');
    const tiled = parts.map(({ packing, rows }) => ({ packing, rows: roundUp(rows, TILE_ROWS) }));
    const rows = parts.reduce((sum, part) => sum + part.rows, 0);
    return new PackedMatrix(stream, [rows, columns], dtype, sectionsOf(tiled, roundUp(columns, RUN)));
  }

  /** @internal How `quantize` packs a matrix. */
  static packingFor(form: Quantization, columns: number): Packing {
    return packingFor(form, roundUp(columns, RUN));
  }

  /** Packs weights that are already quantised, without changing their values. */
  static from(parts: PackedParts): PackedMatrix {
    checkOptions(parts, ['codes', 'bits', 'group', 'scales', 'zeros', 'offsets', 'dtype'], 'PackedMatrix.from');
    const packing = packingOf(parts);
    const { codes, scales, zeros, offsets, dtype = scales.dtype } = parts;
    const [rows, columns] = codes.shape;
    return PackedMatrix.#filled(codes.stream, { packing, rows }, columns, checkDType(dtype), (matrix, places) => {
      const fields = [scales, zeros ?? offsets].flatMap((field) => field?.cast(packing.scales as 'f32') ?? []);
      matrix.write(0, places, codes, fields);
    });
  }

  /** Rounds a matrix of floats. By default the result computes in their type. */
  static quantize(weights: Tensor, form: Quantization, options: { readonly dtype?: PackedDType } = {}): PackedMatrix {
    checkOptions(options, ['dtype'], 'PackedMatrix.quantize');
    if (!isMatrix(weights) || !isFloat(weights.dtype))
      throw new TypeError(`PackedMatrix.quantize takes a matrix of floats, not ${shown(weights)}.`);
    if (!QUANTIZATIONS.includes(form))
      throw new RangeError(`PackedMatrix.quantize: the form is "fp8", "int8" or "int4", not ${describe(form)}.`);
    const [rows, columns] = weights.shape;
    const part = { packing: PackedMatrix.packingFor(form, columns), rows };
    const height = Math.ceil(ROUNDED_AT_ONCE / columns);
    return PackedMatrix.#filled(
      weights.stream,
      part,
      columns,
      checkDType(options.dtype ?? weights.dtype),
      (matrix, places) => {
        for (let first = 0; first < rows; first += height) {
          const some = (all: Tensor): Tensor => all.slice(0, first, Math.min(rows, first + height));
          scope(() => matrix.writeRounded(some(places), some(weights), form));
        }
      },
    );
  }

  static #filled(
    stream: Stream,
    part: Pick<Section, 'packing' | 'rows'>,
    columns: number,
    dtype: PackedDType,
    fill: (matrix: PackedMatrix, places: Tensor) => void,
  ): PackedMatrix {
    return withoutTapes(() =>
      scope(() => {
        const matrix = PackedMatrix.blank(stream, [part], columns, dtype);
        fill(matrix, stream.upload(Int32Array.from({ length: part.rows }, (_, row) => row)).asTensor());
        return matrix;
      }),
    );
  }

  get device(): Device {
    return this.words.device;
  }

  /** The memory that it takes. */
  get bytes(): number {
    return DTYPES.u32.bytes * (this.words.size + (this.order?.size ?? 0));
  }

  /** @internal See `writeRows`. `row` is any row of the section. The codes are in the order of the columns. */
  write(row: number, places: Tensor, codes: Tensor, fields: readonly Tensor[]): void {
    const section = this.sections.findLastIndex(({ firstRow }) => firstRow <= row);
    scope(() => writeRows(this, section, places, this.order ? codes.take(this.order, 1) : codes, fields));
  }

  /** @internal */
  writeRounded(places: Tensor, rows: Tensor, form: Quantization): void {
    scope(() => {
      const { codes, fields } = roundRows(rows, form);
      this.write(0, places, codes, fields);
    });
  }

  /** @internal Whether `multiply` would round this many rows to fp8 now, in ops that `applyFused` can hold. */
  roundsRows(rows: number): boolean {
    return tapes.length === 0 && fusedWay(this, rows, this.dtype) === 'fp8';
  }

  /** x times the transpose of this matrix, plus any bias: [..., columns] gives [..., rows]. It has gradients for x and the bias. */
  multiply(x: Tensor, options: { readonly bias?: Tensor } = {}): Tensor {
    checkOptions(options, ['bias'], 'multiply');
    const [[rows, columns], { bias }] = [this.shape, options];
    if (x instanceof Tensor && x.varies)
      return scope(() =>
        this.multiply(x.zeroed([x.lengths.length - 1]), options).cutTo([...x.lengths.slice(0, -1), rows]),
      );
    if (!(x instanceof Tensor) || x.shape.at(-1) !== columns)
      throw new RangeError(`multiply takes a tensor whose last axis has ${columns} elements, not ${shown(x)}.`);
    if (bias !== undefined && !(bias instanceof Tensor && sameNumbers(bias.shape, [rows])))
      throw new RangeError(`multiply: the bias must be a tensor of shape [${rows}], not ${shown(bias)}.`);
    const shape = x.shape.with(-1, rows);
    return scope(() => {
      if (x.size === 0) return x.sum(-1, { keepDims: true }).cast(this.dtype).broadcastTo(shape).copy();
      const spare = rowsOf(this.sections) - rows;
      const all = packedMatmul(asTerms(this, x), this, spare > 0 ? bias?.pad([[0, spare]]) : bias);
      return (spare > 0 ? all.slice(1, 0, rows).copy() : all).reshape(shape);
    });
  }

  /** @internal For a stack of matrices, in one section, whose heights are whole tiles. The result has a row for each source. */
  multiplyRouted(x: Tensor, routes: Routes): Tensor {
    return scope(() => addUp(byGroups(dense(asTerms(this, x)), this, routes), this.dtype));
  }

  /** The rows that these integers name, unpacked. One that is out of range is a fault. */
  gather(ids: Tensor): Tensor {
    if (!(ids instanceof Tensor) || ids.dtype !== 'i32')
      throw new TypeError(`gather takes a tensor of i32, not ${shown(ids)}.`);
    return scope(() =>
      asColumns(this, gatherRows(this, ids, this.dtype, this.shape[0])).reshape([...ids.shape, this.shape[1]]),
    );
  }

  /** All the weights, as a tensor. */
  unpack(): Tensor {
    const shape = [this.shape[0], this.sections[0].terms];
    return scope(() => asColumns(this, unpackRows(this, emptyOn(this.words.stream, this.dtype, shape))));
  }

  free(): void {
    this.words.free();
    this.order?.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }
}
