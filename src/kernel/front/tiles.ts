// Lowers tensor-core tiles. A tile in memory is checked as a whole, and an operation on a bad one is skipped.

import type { DType } from '../../base/dtype.js';
import { type Expression, TILE, type TilePlace, type TileStatement } from '../ir.js';
import { type Builtin, type BuiltinCall, builtin, describe, type Meaning, NOTHING } from './builder.js';
import { asArray, lengthOf, newArray } from './memory.js';
import { all, binary, not, select } from './operators.js';
import { refuse } from './source.js';
import { convert, geometry, integer, literal, promote } from './types.js';

interface Checked {
  readonly place: TilePlace;
  readonly dtype: DType;
  readonly fits: Expression;
}

function asTile(meaning: Meaning): number {
  return meaning.kind === 'tile'
    ? meaning.id
    : refuse(`Expected a tile, but this is ${describe(meaning)}. Make one with t.tile().`);
}

/** Takes an array, a start and a stride from the call's arguments at `first`. */
function checked({ builder, args, place, scalar }: BuiltinCall, first: number, dtypes: readonly DType[]): Checked {
  const array = asArray(args[first]);
  const { dtype, space } = builder.arrays[array];
  if (space === 'local')
    refuse('A whole warp uses a tile, so it cannot be in a local array. Use t.shared or an argument.');
  if (!dtypes.includes(dtype)) refuse(`This tile is in an array of ${dtype}. Use ${dtypes.join(' or ')}.`);
  const at = builder.hold(integer(scalar(first + 1), "A tile's start"));
  const stride = builder.hold(integer(scalar(first + 2), "A tile's stride"));
  const length = convert(lengthOf(builder, array), 'index');
  const [zero, side, last] = [0, TILE.side, TILE.side - 1].map(literal);

  const forward = binary('>=', stride, zero);
  builder.failIf(not(forward), { place, message: "A tile's stride is negative" }, stride);
  // Dividing the room, where multiplying the stride could overflow.
  const room = binary('-', length, side);
  const widest = promote('quot', 'index', [binary('-', room, convert(at, 'index')), last]);
  const fits = builder.hold(
    all(
      forward,
      binary('>=', length, side),
      binary('>=', at, zero),
      binary('<=', at, room),
      binary('<=', stride, widest),
    ),
  );
  const [start, step] = [at, stride].map((it) => convert(it, 'i64'));
  const end = binary('+', binary('+', start, last), binary('*', step, last));
  builder.failIf(not(fits), { place, array }, select(binary('<', start, zero), start, end), length);
  return { dtype, fits, place: { array, at: convert(at, 'index'), stride: convert(stride, 'index') } };
}

function emit(
  { builder, place }: BuiltinCall,
  kind: TileStatement['kind'],
  tile: number,
  operands: readonly Checked[],
): Meaning {
  const threads = promote('mul', 'i32', [
    promote('mul', 'i32', [geometry('blockSize', 0), geometry('blockSize', 1)]),
    geometry('blockSize', 2),
  ]);
  const warpSize = convert(geometry('warpSize'), 'i32');
  const whole = builder.hold(binary('===', binary('%', threads, warpSize), literal(0)));
  const message = 'Tiles need whole warps, so the size of a block must be a multiple of t.warpSize';
  builder.failIf(not(whole), { place, message }, threads, warpSize);
  const test = all(whole, ...operands.map((it) => it.fits));
  builder.emit({ kind: 'if', test, yes: [{ kind, tile, places: operands.map((it) => it.place) }], no: [] });
  return NOTHING;
}

export const TILES: Readonly<Record<string, Builtin>> = {
  tile: builtin(0, ({ builder }) => {
    const id = newArray(builder, 'local', 'f32', TILE.perLane);
    builder.emit({ kind: 'zero', array: id });
    return { kind: 'tile', id };
  }),
  mma: builtin(7, (call) => {
    const tile = asTile(call.args[0]);
    const a = checked(call, 1, ['f16', 'bf16']);
    return emit(call, 'mma', tile, [a, checked(call, 4, [a.dtype])]);
  }),
  storeTile: builtin(4, (call) =>
    emit(call, 'storeTile', asTile(call.args[3]), [checked(call, 0, ['f32', 'f16', 'bf16'])]),
  ),
};
