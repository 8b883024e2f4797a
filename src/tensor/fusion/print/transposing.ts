// Prints elementwise work that reads a transposed array. A block loads a square tile of that array along the axis on which it lies
// into shared memory, and then computes the tile along the other axis, so that both its loads and its stores coalesce.

import { DTYPES } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import type { Shape } from '../../strides.js';
import { type Expression, type Read, readsOf } from '../expression.js';
import { Axes, accessesOf } from '../group.js';
import { BLOCK } from '../tuning.js';
import type { Store } from '../write-back.js';
import type { Part } from './parts.js';
import { Place, Point } from './point.js';

/** Along a shorter axis, too much of each tile would be idle. */
const SHORTEST = 16;
/** The side of the tiles, if they take at most so many bytes of shared memory for each element. */
const SIDES = [
  { side: 64, bytes: 8 },
  { side: 32, bytes: 32 },
];

/** `axes` is the domain with its axes merged, and a thread can take `run` neighbours along the last. Undefined if tiles do not suit. */
export function transposingPart(domain: Shape, axes: Axes, stores: readonly Store[], run: number): Part | undefined {
  const expressions = stores.map((store) => store.expression);
  const reads = readsOf(expressions);
  const axisOf = ({ kind, at }: Read): number =>
    kind === 'load' && (axes.stridesOf(at).at(-1) ?? 0) > 1 ? axes.stridesOf(at).indexOf(1) : -1;
  const [axis, last] = [Math.max(-1, ...reads.map(axisOf)), axes.shape.length - 1];
  if (axis < 0 || Math.min(axes.shape[axis], axes.shape[last]) < SHORTEST) return undefined;
  const tiled = reads.filter((read) => axisOf(read) === axis);
  const bytes = tiled.reduce((sum, { dtype }) => sum + DTYPES[DTYPES[dtype].compute].bytes, 0);
  const side = SIDES.find((one) => bytes <= one.bytes)?.side;
  if (side === undefined || stores.some(({ at }) => axes.stridesOf(at)[last] !== 1)) return undefined;

  const mergedInto = (given: number): number =>
    axes.shape.findIndex((_, merged) => sizeOf(axes.shape.slice(0, merged + 1)) >= sizeOf(domain.slice(0, given + 1)));
  const accesses = [...accessesOf(expressions), ...stores.map((store) => store.at)];
  const among = (chosen: (merged: number) => boolean): Axes =>
    new Axes(domain, (one) => chosen(mergedInto(one)), accesses);
  const [rows, columns] = [axis, last].map((wanted) => among((merged) => merged === wanted));
  const others = among((merged) => merged !== axis && merged !== last);
  const [down, across] = [rows, columns].map(({ size }) => Math.ceil(size / side));
  // The padding keeps a column of the tile out of one bank.
  const pitch = side + 1;

  const print: Part['print'] = (printing, body, block) => {
    const { source } = printing;
    source.reach(axes.size + side);
    const [tilesDown, tilesAcross] = [down, across].map((count) => source.size(count));
    const band = body.bind(`Math.trunc(${block} / ${tilesAcross})`);
    const outer = new Place(source, others, body.bind(`Math.trunc(${band} / ${tilesDown})`));
    const top = body.bind(`(${band} % ${tilesDown}) * ${side}`);
    const left = body.bind(`${block} % ${tilesAcross}`);
    const [lastRow, lastColumn, lastRun] = [rows.size, columns.size, columns.size / run].map((size) =>
      source.size(size - 1),
    );
    const [byRow, byColumn, byRun] = [
      new Place(source, rows, ''),
      new Place(source, columns, ''),
      new Place(source, columns, '', run),
    ];
    // Threads past an edge load from the edge, so that no branch keeps their loads from being in flight together.
    const within = (place: Place, index: string, most: string): Place =>
      place.at(body.bind(`Math.min(${index}, ${most})`));
    /** The block's threads cover the tile in several turns, with `width` of them side by side. */
    const turnsOf = (width: number): [fast: string, slow: string][] =>
      Array.from({ length: (side * width) / BLOCK }, (_, turn) => [
        body.bind(`t.local.x & ${width - 1}`),
        body.bind(`(t.local.x >> ${Math.log2(width)}) + ${(turn * BLOCK) / width}`),
      ]);

    const tiles = tiled.map(({ dtype }) => {
      const name = source.name();
      body.add(`const ${name} = t.shared('${DTYPES[dtype].compute}', ${side * pitch});`);
      return name;
    });
    const copies = turnsOf(side).flatMap(([row, column]) => {
      const places = [
        outer,
        within(byRow, `${top} + ${row}`, lastRow),
        within(byColumn, `${left} * ${side} + ${column}`, lastColumn),
      ];
      const point = new Point(printing, body, places, 1);
      return tiled.map((read, i) => `${tiles[i]}[${column} * ${pitch} + ${row}] = ${point.values(read)[0]};`);
    });
    for (const copy of copies) body.add(copy);

    const turns = turnsOf(side / run).map(([column, row]) => {
      const [y, x] = [`${top} + ${row}`, `${left} * ${side / run} + ${column}`].map(body.bind);
      const places = [outer, within(byRow, y, lastRow), within(byRun, x, lastRun)];
      new Point(printing, body, places, run).fetch(reads.filter((read) => !tiled.includes(read)));
      return { row, column, places, inside: `${y} <= ${lastRow} && ${x} <= ${lastRun}` };
    });
    body.add('t.barrier();');
    for (const { row, column, places, inside } of turns) {
      body.nest(`if (${inside})`, (own) => {
        const namesIn = (tile: string): string[] =>
          Array.from({ length: run }, (_, k) => own.bind(`${tile}[(${column} * ${run} + ${k}) * ${pitch} + ${row}]`));
        const known = new Map<Expression, string[]>(tiled.map((read, i) => [read, namesIn(tiles[i])]));
        new Point(printing, own, places, run, known).store(stores);
      });
    }
  };
  return { blocks: others.size * down * across, block: BLOCK, totals: (side * pitch * bytes) / 2048, print };
}
