// The members of `t` for block tiles. A tile is lowered as if it were a scalar, so that all scalar code works on it, and
// spread.ts then repeats that code for each element.

import { accumulatorOf, DTYPES, type DType } from '../../../base/dtype.js';
import { computeType, type Expression, type Statement, type Type } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { RUN_BYTES, type TileCall, type TileShape } from '../../tiles.js';
import { asScalar, type Builtin, type BuiltinCall, builtin, describe, type Meaning, NOTHING } from '../builder.js';
import { asArray, asCount } from '../intrinsics/memory.js';
import { WARP_TILES } from '../intrinsics/warp-tiles.js';
import { refuse } from '../source/source.js';
import { forStore } from '../types/casts.js';
import { commonType, convert, literal, settle } from '../types/types.js';
import { asIndex, asSide, indicesOf, lowerArgument, optionsOf, shapeOf } from './arguments.js';
import type { Detail } from './draft.js';

const MOST_AXES = 5;

function emit(
  { builder, place }: BuiltinCall,
  detail: Detail,
  type: Type,
  operands: readonly Expression[],
  { array, body = [] }: Partial<Pick<TileCall, 'array' | 'body'>> = {},
): Expression & { kind: 'variable' } {
  const result = builder.variable(type);
  const call: TileCall = { kind: 'tileCall', target: result.id, operands, array, body };
  builder.tiles.details.set(call, detail);
  builder.emit(call);
  builder.tiles.places.set(call, place);
  return result;
}

function inShared({ builder }: BuiltinCall, tile: Expression & { kind: 'variable' }, dtype: DType): Expression {
  builder.tiles.shared.set(tile.id, dtype);
  return tile;
}

/** The element type of a tile that is in shared memory. */
function sharedType({ builder }: BuiltinCall, tile: Expression): DType | undefined {
  return tile.kind === 'variable' ? builder.tiles.shared.get(tile.id) : undefined;
}

function ownType({ builder }: BuiltinCall, tile: Expression): DType {
  const rounded = tile.kind === 'variable' ? builder.tiles.rounded.get(tile.id) : undefined;
  return tile.kind === 'narrow' ? tile.dtype : (rounded ?? (tile.type === 'index' ? 'i64' : tile.type));
}

function share(call: BuiltinCall, tile: Expression, dtype: DType): Expression {
  if (sharedType(call, tile) !== undefined) return tile;
  return inShared(call, emit(call, { name: 'share', dtype }, computeType(dtype), [forStore(tile, dtype)]), dtype);
}

function asArgument({ builder }: BuiltinCall, given: Meaning): number {
  const array = asArray(given);
  return builder.arrays[array].space === 'global' ? array : refuse("Tiles move only to and from a kernel's arguments.");
}

function view(call: BuiltinCall): Meaning {
  const { args } = call;
  const array = asArgument(call, args[0]);
  const shape = indicesOf(call, args[1], "A view's shape");
  const options = optionsOf(call, 2, ['strides', 'offset']);
  const rank = shape.length;
  if (rank < 2 || rank > MOST_AXES) refuse(`A view has from 2 to ${MOST_AXES} axes, not ${rank}. A vector is [1, n].`);
  const strides = options.strides && indicesOf(call, options.strides, "A view's strides");
  const last = strides?.pop();
  if (strides && (strides.length !== rank - 1 || last?.kind !== 'constant' || Number(last.value) !== 1)) {
    refuse(
      `This view needs ${rank} strides, of which the last is 1. For a matrix that is stored by columns, view its ` +
        'transpose and use t.transpose. For other layouts, use t.gatherTile.',
    );
  }
  const offset = asIndex(options.offset ?? literal(0), "A view's offset");
  const { id } = emit(call, { name: 'view', rank }, 'bool', [offset, ...shape, ...(strides ?? [])], { array });
  return { kind: 'view', id, array, rank };
}

function asView(given: Meaning): Meaning & { kind: 'view' } {
  if (given.kind === 'view') return given;
  return refuse(`Expected a view, but this is ${describe(given)}. Make one with t.view(x, [rows, columns]).`);
}

/** The coordinates, and then the limit on the rows. */
function placeOf(call: BuiltinCall, rows: Meaning | undefined): Expression[] {
  const { args } = call;
  const { rank } = asView(args[0]);
  const at = indicesOf(call, args[1], "A tile's start");
  if (at.length !== rank) refuse(`The view has ${rank} axes, but this start has ${at.length} coordinates.`);
  return rows ? [...at, asIndex(rows, 'The option rows')] : at;
}

function loadedShape(call: BuiltinCall, given: Meaning, dtype: DType): TileShape {
  const shape = shapeOf(call, given);
  const run = RUN_BYTES / DTYPES[dtype].bytes;
  if (shape.columns % run === 0) return shape;
  return refuse(
    `A loaded tile of ${dtype} has a multiple of ${run} columns, not ${shape.columns}. A wider tile is safe, since ` +
      'it gets zeros past the edge. For one column, load [1, n] and use t.transpose.',
  );
}

function stagesOf(given: Meaning | undefined): number | undefined {
  const stages = given && asCount(given, 'The option stages');
  if (stages === undefined || stages <= LIMITS.tileStages) return stages;
  return refuse(`A load has at most ${LIMITS.tileStages} stages, not ${stages}.`);
}

function loadTile(call: BuiltinCall): Meaning {
  const { id, array } = asView(call.args[0]);
  const { dtype } = call.builder.arrays[array];
  const { stages, rows, streamed = literal(false) } = optionsOf(call, 3, ['stages', 'rows', 'streamed']);
  if (streamed.kind !== 'constant') refuse('The option streamed must be known at compile time.');
  const shape = loadedShape(call, call.args[2], dtype);
  const detail = {
    name: 'load',
    view: id,
    shape,
    stages: stagesOf(stages),
    streamed: Boolean(streamed.value),
  } as const;
  return inShared(call, emit(call, detail, computeType(dtype), placeOf(call, rows), { array }), dtype);
}

function gatherTile(call: BuiltinCall): Meaning {
  const { builder, args, node } = call;
  const array = asArgument(call, args[0]);
  const { dtype, bytes } = { ...builder.arrays[array], ...DTYPES[builder.arrays[array].dtype] };
  const shape = loadedShape(call, args[1], dtype);
  const options = optionsOf(call, 3, ['run', 'stages']);
  const run = options.run ? asCount(options.run, 'The option run') : 1;
  const whole = RUN_BYTES / bytes;
  if (run % whole !== 0 && whole % run !== 0) {
    refuse(`The option run is ${run}. For ${dtype}, use a divisor or a multiple of ${whole}.`);
  }
  const find = args[2];
  if (find.kind !== 'helper') refuse('t.gatherTile takes a function, as in (row, column) => subscript.');
  const [row, column] = [builder.variable('i32', 'row'), builder.variable('i32', 'column')];
  const body: Statement[] = [];
  const index = builder.into(body, () => asIndex(find.inline(builder, node, [row, column], true), 'A subscript'));
  const detail = {
    name: 'gather',
    shape,
    stages: stagesOf(options.stages),
    run,
    row: row.id,
    column: column.id,
  } as const;
  return inShared(call, emit(call, detail, computeType(dtype), [index], { array, body }), dtype);
}

function storeTile(call: BuiltinCall): Meaning {
  const { id, array } = asView(call.args[0]);
  const value = forStore(call.scalar(2), call.builder.arrays[array].dtype);
  const { rows } = optionsOf(call, 3, ['rows']);
  emit(call, { name: 'store', view: id }, 'bool', [value, ...placeOf(call, rows)]);
  return NOTHING;
}

function matmul(call: BuiltinCall): Meaning {
  const [a, b] = [call.scalar(0), call.scalar(1)];
  const [aType, bType] = [sharedType(call, a), sharedType(call, b)];
  if (aType && bType && aType !== bType) {
    refuse(`These tiles are of ${aType} and ${bType}. Cast one, as in t.matmul(t.${bType}(a), b).`);
  }
  const dtype = bType ?? aType ?? ownType(call, b);
  const other = [a, b].map((it) => sharedType(call, it) ?? ownType(call, it)).find((it) => it !== dtype);
  if (other && (DTYPES[dtype].kind !== 'float' || DTYPES[dtype].bytes === 1)) {
    refuse(`These tiles are of ${other} and ${dtype}. Cast one of them, as in t.bf16(x) or t.${dtype}(x).`);
  }
  const type = accumulatorOf(dtype) as Type;
  const hasSum = call.args.length > 3 || (call.args.length > 2 && call.args[2].kind !== 'struct');
  const flag = optionsOf(call, hasSum ? 3 : 2, ['tf32']).tf32 ?? literal(false);
  if (flag.kind !== 'constant') refuse('The option tf32 must be known at compile time.');
  // The tensor cores take their left operand from registers only where its layout is that of their sums.
  const left = dtype === 'f32' || DTYPES[dtype].mma ? a : share(call, a, dtype);
  const factors = [left === a && !aType ? convert(a, 'f32') : left, share(call, b, dtype)];
  const addend = hasSum ? [convert(call.scalar(2), type)] : [];
  const detail = { name: 'product', dtype, tf32: dtype === 'f32' && Boolean(flag.value) } as const;
  return emit(call, detail, type, [...factors, ...addend]);
}

function transpose(call: BuiltinCall): Meaning {
  const given = call.scalar(0);
  const dtype = sharedType(call, given) ?? ownType(call, given);
  return inShared(call, emit(call, { name: 'transpose' }, computeType(dtype), [share(call, given, dtype)]), dtype);
}

function reduction(operator: 'add' | 'min' | 'max'): Builtin {
  return builtin(1, (call) => {
    const type = commonType([call.scalar(0)]);
    return emit(call, { name: 'reduce', operator }, type, [convert(call.scalar(0), type)]);
  });
}

function coordinate(side: keyof TileShape): Builtin {
  return builtin(1, ({ builder, args }) => {
    const count = asSide(args[0]);
    if (count === 1) return convert(literal(0), 'i32');
    const variable = builder.variable('i32');
    builder.tiles.coordinates.set(variable.id, { rows: 1, columns: 1, [side]: count });
    return variable;
  });
}

function tile(call: BuiltinCall): Meaning {
  const value = call.args.length > 1 ? settle(asScalar(call.args[1])) : convert(literal(0), 'f32');
  return emit(call, { name: 'fill', shape: shapeOf(call, call.args[0]) }, value.type, [value]);
}

function warps({ builder, args }: BuiltinCall): Meaning {
  const count = asCount(args[0], 'The number of warps');
  if (![4, 8, 12, 16].includes(count)) refuse(`A block of tiles has 4, 8, 12 or 16 warps, not ${count}.`);
  if ((builder.tiles.warps ?? count) !== count)
    refuse(`The kernel has already asked for ${builder.tiles.warps} warps.`);
  builder.tiles.warps = count;
  return NOTHING;
}

function withLists(least: number, lower: Builtin['lower'], most: number): Builtin {
  return { ...builtin(least, lower, most), lowerArgument };
}

/** `t.tile` and `t.storeTile` also have forms for the 16×16 tile of a single warp. */
export const TILES: Readonly<Record<string, Builtin>> = {
  ...WARP_TILES,
  tile: withLists(0, (call) => (call.args.length > 0 ? tile : WARP_TILES.tile.lower)(call), 2),
  storeTile: withLists(
    3,
    (call) => (call.args[0].kind === 'array' && call.args.length === 4 ? WARP_TILES.storeTile.lower : storeTile)(call),
    4,
  ),
  view: withLists(2, view, 3),
  loadTile: withLists(3, loadTile, 4),
  gatherTile: withLists(3, gatherTile, 4),
  matmul: withLists(2, matmul, 4),
  transpose: builtin(1, transpose),
  rows: coordinate('rows'),
  columns: coordinate('columns'),
  rowSum: reduction('add'),
  rowMin: reduction('min'),
  rowMax: reduction('max'),
  warps: builtin(1, warps),
};
