// Lowers the 16×16 tiles of a single warp. A tile in memory is checked as a whole, and an operation on a bad one is skipped.

import { type DType, MMA_DTYPES } from '../../../base/dtype.js';
import { type Expression, TILE, type TilePlace, type TileStatement } from '../../ir.js';
import { type Builtin, type BuiltinCall, builtin, describe, type Meaning, NOTHING } from '../builder.js';
import { all, binary, not, select } from '../operators.js';
import { refuse } from '../source/source.js';
import { convert, integer, literal, promote } from '../types/types.js';
import { asArray, asCount, lengthOf, newArray } from './memory.js';

/** A lane loads all its terms before it multiplies any, and more would not fit in its registers. */
const MOST_TERMS = 256;

interface Checked {
  readonly place: TilePlace;
  readonly dtype: DType;
  readonly fits: Expression;
}

function asTile({ builder }: BuiltinCall, meaning: Meaning): number {
  const info = meaning.kind === 'array' ? builder.arrays[meaning.id] : undefined;
  if (info?.space === 'local' && info.dtype === 'f32' && info.length === TILE.perLane) return asArray(meaning);
  return refuse(`Expected a tile, but this is ${describe(meaning)}. Make one with t.tile().`);
}

/** Takes an array, a start and a stride from the call's arguments at `first`. */
function checked(
  { builder, args, place, scalar }: BuiltinCall,
  first: number,
  dtypes: readonly DType[],
  rows: number = TILE.side,
  columns: number = TILE.side,
): Checked {
  const array = asArray(args[first]);
  const { dtype, space } = builder.arrays[array];
  if (space === 'local')
    refuse('A whole warp uses a tile, so it cannot be in a local array. Use t.shared or an argument.');
  if (!dtypes.includes(dtype)) refuse(`This tile is in an array of ${dtype}. Use ${dtypes.join(' or ')}.`);
  const at = builder.hold(integer(scalar(first + 1), "A tile's start"));
  const stride = builder.hold(integer(scalar(first + 2), "A tile's stride"));
  const length = convert(lengthOf(builder, array), 'index');
  const [zero, side, lastRow, lastColumn] = [0, columns, rows - 1, columns - 1].map(literal);

  const forward = binary('>=', stride, zero);
  builder.failIf(not(forward), { place, message: "A tile's stride is negative" }, stride);
  // This divides the remaining length, because multiplying the stride could overflow.
  const room = binary('-', length, side);
  const widest = promote('quot', 'index', [binary('-', room, convert(at, 'index')), literal(Math.max(1, rows - 1))]);
  const fits = builder.hold(
    all(
      forward,
      binary('>=', length, side),
      binary('>=', at, zero),
      binary('<=', at, room),
      ...(rows > 1 ? [binary('<=', stride, widest)] : []),
    ),
  );
  const [start, step] = [at, stride].map((it) => convert(it, 'i64'));
  const end = binary('+', binary('+', start, lastColumn), binary('*', step, lastRow));
  builder.failIf(not(fits), { place, array }, select(binary('<', start, zero), start, end), length);
  const origin = builder.origins.push({ place, array }) - 1;
  return { dtype, fits, place: { array, at: convert(at, 'index'), stride: convert(stride, 'index'), origin } };
}

function emit(
  { builder }: BuiltinCall,
  kind: TileStatement['kind'],
  tile: number,
  operands: readonly Checked[],
  transposed?: TileStatement['transposed'],
): Meaning {
  const test = all(...(operands.map((it) => it.fits) as [Expression]));
  builder.emit({ kind: 'if', test, yes: [{ kind, tile, places: operands.map((it) => it.place), transposed }], no: [] });
  return NOTHING;
}

function mmaTransposed(call: BuiltinCall): Meaning {
  const tile = asTile(call, call.args[0]);
  const terms = asCount(call.args[7], 'The length of the rows');
  const rows = call.args.length > 8 ? asCount(call.args[8], 'The number of rows') : TILE.side;
  if (terms % TILE.side !== 0 || terms > MOST_TERMS) {
    refuse(`The rows are ${terms} long. Use a multiple of ${TILE.side}, up to ${MOST_TERMS}.`);
  }
  if (rows > TILE.side) refuse(`A tile has at most ${TILE.side} rows, not ${rows}.`);
  const a = checked(call, 1, MMA_DTYPES, TILE.side, terms);
  return emit(call, 'mma', tile, [a, checked(call, 4, [a.dtype], rows, terms)], { terms, rows });
}

export const WARP_TILES: Readonly<Record<string, Builtin>> = {
  tile: builtin(0, ({ builder }) => {
    const id = newArray(builder, 'local', 'f32', TILE.perLane);
    builder.emit({ kind: 'zero', array: id });
    return { kind: 'array', id };
  }),
  mma: builtin(7, (call) => {
    const tile = asTile(call, call.args[0]);
    const a = checked(call, 1, MMA_DTYPES);
    return emit(call, 'mma', tile, [a, checked(call, 4, [a.dtype])]);
  }),
  mmaTransposed: builtin(8, mmaTransposed, 9),
  storeTile: builtin(4, (call) =>
    emit(call, 'storeTile', asTile(call, call.args[3]), [checked(call, 0, ['f32', ...MMA_DTYPES])]),
  ),
};
