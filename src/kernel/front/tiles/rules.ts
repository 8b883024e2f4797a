// What a kernel may do with tiles, which can be judged only once their shapes are known.

import { DTYPES } from '../../../base/dtype.js';
import type { Statement } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { heldBy, RUN_BYTES, type TileCall, type TileShape } from '../../tiles.js';
import { eachStatement, holdersOf, synchronises } from '../../walk.js';
import type { Builder } from '../builder.js';
import { errorAt, type Place } from '../source/source.js';
import { axesOf, BY, type Dependence } from './dependence.js';
import { isTile, placeOf, type Shapes, showShape } from './shapes.js';

/** The most warps among which the rows of every tile in registers divide. */
export function chooseWarps({ tiles }: Builder, shapes: Shapes): number {
  const products = [...tiles.details].filter(([, { name }]) => name === 'product');
  const held = [...shapes.elementwise.values(), ...products.map(([{ target }]) => shapes.of(target))];
  const heights = held.map(({ rows }) => rows).filter((rows) => rows > 1);
  return [8, 12].find((warps) => heights.length > 0 && heights.every((rows) => rows % (16 * warps) === 0)) ?? 4;
}

export function checkHeld(shape: TileShape, warps: number, place: Place): void {
  const { rows, columns } = heldBy(warps, shape);
  const uneven = (side: number, held: number): boolean => side > 1 && held % 2 !== 0;
  if (uneven(shape.rows, rows) || uneven(shape.columns, columns)) {
    throw errorAt(
      place,
      `This tile is ${showShape(shape)}. With ${warps} warps, a tile that is computed has 1 row or a multiple of ` +
        `${16 * warps}, and 1 column or a multiple of 8.`,
    );
  }
  if (rows * columns <= LIMITS.tileElements) return;
  throw errorAt(
    place,
    `A tile of ${showShape(shape)} gives each thread ${rows * columns} elements, and the limit is ` +
      `${LIMITS.tileElements}. Use a smaller tile, or more warps.`,
  );
}

export function checkElementwise(builder: Builder, dependence: Dependence, statement: Statement): void {
  eachStatement([statement], (it) => {
    const refuse = (problem: string): never => {
      throw errorAt(placeOf(builder, it), problem);
    };
    if (it.kind === 'tileCall') {
      refuse(
        "A whole block makes this call together, so it cannot depend on a test of a tile's elements. Make the call " +
          'before the test, and choose among the results with ?:.',
      );
    }
    if (it.kind === 'launch' || (!('test' in it) && it.kind !== 'block' && synchronises([it]))) {
      refuse("Barriers, shuffles and reductions over threads cannot depend on a tile. Use t.rowSum for a tile's rows.");
    }
    if (dependence.of(it) & BY.thread) {
      refuse(
        "A tile meets a value that differs between threads, as t.local and the draws of t.random(seed) do. Tell a tile's " +
          'elements apart with t.rows and t.columns, as in t.random(seed, t.rows(M) * N + t.columns(N)).',
      );
    }
    if (it.kind !== 'atomic' || dependence.of(it) === (BY.row | BY.column)) return;
    if (builder.body.some((other) => holdersOf(other, builder.arrays).reads.has(it.target))) {
      refuse('An atomic on a tile of one row or one column gives no result.');
    }
  });
}

/** A variable that is assigned beside wider tiles, under one test of a tile, is held at their shape. */
export function checkWidened(builder: Builder, shapes: Shapes, dependence: Dependence, call: TileCall): void {
  if (call.operands.every((it) => (axesOf(shapes.ofValue(it, call)) & ~dependence.ofValue(it)) === 0)) return;
  throw errorAt(
    placeOf(builder, call),
    'This tile is assigned under a test of a tile, together with wider ones. Give it an if of its own, or use ?:.',
  );
}

export function checkCall(builder: Builder, shapes: Shapes, call: TileCall, warps: number): void {
  const place = placeOf(builder, call);
  const refuse = (problem: string): never => {
    throw errorAt(place, problem);
  };
  const detail = builder.tiles.detailOf(call);
  const { name } = detail;
  const operands = call.operands.map((it) => shapes.ofValue(it, call));
  const tiles = name === 'product' ? 2 : ['share', 'transpose', 'reduce', 'store'].includes(name) ? 1 : 0;
  if (!operands.slice(0, tiles).every(isTile)) {
    refuse('Expected a tile, but this is a single number. Make a tile of it with t.tile([rows, columns], value).');
  }
  if (name !== 'product' && operands.slice(tiles).some(isTile)) {
    refuse('Coordinates, sizes and subscripts here are numbers, but one of them is a tile.');
  }
  const [a, b] = operands;
  if (name === 'reduce' && a.columns === 1) refuse(`A tile of ${showShape(a)} has no rows to reduce.`);
  if (name === 'gather') checkGather(builder, shapes, call, refuse);
  if (detail.name !== 'product') return;

  if (a.columns !== b.rows) refuse(`Cannot multiply a tile of ${showShape(a)} by one of ${showShape(b)}.`);
  const step = Math.max(8, (2 * RUN_BYTES) / DTYPES[detail.dtype].bytes);
  if (a.rows === 1 || a.columns % step !== 0 || b.columns % 16 !== 0) {
    refuse(
      `This multiplies ${showShape(a)} by ${showShape(b)}. For ${detail.dtype}, the result needs a multiple of ` +
        `${16 * warps} rows and of 16 columns, and each sum a multiple of ${step} terms. Loads give zeros past an edge.`,
    );
  }
  checkHeld(shapes.of(call.target), warps, place);
}

/** Other threads run a gather's function, and earlier, so it must only compute. */
function checkGather(builder: Builder, shapes: Shapes, call: TileCall, refuse: (problem: string) => never): void {
  const { arrays } = builder;
  const { reads, writes } = holdersOf({ kind: 'block', label: 0, body: call.body }, arrays);
  if ([...reads].some((it) => isTile(shapes.of(it)))) refuse("A gather's function cannot use tiles.");
  const own = new Set<Statement>();
  eachStatement(call.body, (it) => own.add(it));
  eachStatement(builder.body, (it) => {
    const array = 'access' in it ? it.access.array : undefined;
    const isLocal = array === undefined || arrays[array].space === 'local';
    const written = it.kind === 'assign' ? it.target : array === undefined ? undefined : ~array;
    const acts = !isLocal || it.kind === 'tileCall' || (!('body' in it) && !('test' in it) && synchronises([it]));
    if (own.has(it) ? acts : written !== undefined && writes.has(written)) {
      refuse("A gather's function may only compute a subscript. It cannot change anything outside itself.");
    }
  });
}
