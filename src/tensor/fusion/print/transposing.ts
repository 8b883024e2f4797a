// Prints elementwise work that reads a transposed array. A block loads a tile of that array along the axis on which it lies
// into shared memory, and then computes the tile along the other axis, so that both its loads and its stores coalesce.

import { DTYPES } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import { Mode } from '../../../command/command.js';
import type { Shape } from '../../strides.js';
import { type Expression, type Read, readsOf } from '../expression.js';
import { Axes, accessesOf } from '../group.js';
import { BLOCK } from '../tuning.js';
import type { Store } from '../write-back.js';
import type { Part } from './parts.js';
import { LONGEST_RUN, literal, Place, Point } from './point.js';

/** Along a shorter axis, too much of each tile would be idle. */
const SHORTEST = 16;

/** The side of a square tile for these reads, such that they fit in shared memory. */
function sideOf(tiled: readonly Read[]): { side: number; bytes: number } | undefined {
  const sizes = tiled.map(({ dtype }) => DTYPES[DTYPES[dtype].compute].bytes);
  const bytes = sizes.reduce((a, b) => a + b);
  return bytes > 32 ? undefined : { side: bytes > 8 || sizes.includes(8) ? 32 : 64, bytes };
}

/** The axis along which the read takes neighbours from memory, if that is not the last. Otherwise -1. */
function axisOf(read: Read, axes: Axes): number {
  const strides = axes.stridesOf(read.at);
  const [axis, step] = [strides.indexOf(1), strides.at(-1) ?? 0];
  if (read.kind === 'load') return step > 1 ? axis : -1;
  const takesOneRow = accessesOf(read.args).every((at) => axes.stridesOf(at)[axis] === 0);
  return step !== 1 && takesOneRow && sizeOf(read.node.shape) >= SHORTEST ? axis : -1;
}

/** `axes` is the domain with its axes merged, and a thread can take `longest` neighbours along the last. Undefined if tiles do not suit. */
export function transposingPart(
  domain: Shape,
  axes: Axes,
  stores: readonly Store[],
  longest: number,
): Part | undefined {
  const expressions = stores.map((store) => store.expression);
  const reads = readsOf(expressions);
  const axis = Math.max(-1, ...reads.map((read) => axisOf(read, axes)));
  if (axis < 0 || Math.min(axes.shape[axis], sizeOf(axes.shape.slice(axis + 1))) < SHORTEST) return undefined;
  const tiled = reads.filter((read) => axisOf(read, axes) === axis);
  const tiling = sideOf(tiled);
  if (tiling === undefined || stores.some(({ at }) => axes.stridesOf(at).at(-1) !== 1)) return undefined;
  const { side, bytes } = tiling;
  // A thread stores `run` neighbours of a row at once, and loads `wide` neighbours of a column.
  const run = Math.min(longest, side ** 2 / BLOCK);
  const wide = Math.min(LONGEST_RUN, side ** 2 / BLOCK, ...tiled.map(({ dtype }) => 16 / DTYPES[dtype].bytes));

  const mergedInto = (given: number): number =>
    axes.shape.findIndex((_, merged) => sizeOf(axes.shape.slice(0, merged + 1)) >= sizeOf(domain.slice(0, given + 1)));
  const accesses = [...accessesOf(expressions), ...stores.map((store) => store.at)];
  const among = (chosen: (merged: number) => boolean): Axes =>
    new Axes(domain, (one) => chosen(mergedInto(one)), accesses);
  const rows = among((merged) => merged === axis);
  const columns = among((merged) => merged !== axis);
  // Loads start at a multiple of their width. Where a column does not, they start before it, and so cover less of it.
  const isAligned = tiled.every((read) =>
    [...axes.stridesOf(read.at).with(axis, 0), read.at.offset, read.kind === 'gather' ? read.step : 0].every(
      (step) => step % wide === 0,
    ),
  );
  // Short columns, such as an image's few channels, get a tile that is wider instead.
  const height = isAligned ? Math.min(side, 2 ** Math.ceil(Math.log2(rows.size))) : side;
  const [width, margin] = [side ** 2 / height, height < side ? 0 : wide];
  const covered = isAligned ? height : height - wide;
  const [down, across] = [Math.ceil(rows.size / covered), Math.ceil(columns.size / width)];
  // A column has a margin before it for an early start. The odd pitch and a skew keep a warp's reads in different banks.
  const [pitch, skew] = [height + margin + 1, Math.ceil((32 * run) / width)];
  const cellOf = (column: string): string => `${column} * ${pitch} + (${column} >> 5) * ${skew} + ${margin}`;
  const cells = width * pitch + (width / 32) * skew;

  const print: Part['print'] = (printing, body, block) => {
    const { source, memoryOf } = printing;
    source.reach(axes.size + width);
    // Blocks go along the shorter side first, so that those which run together read and write long stretches of memory.
    const byShorter = source.divider(Math.min(down, across), down * across);
    const [fast, slow] = [byShorter.remainder(block, body), byShorter.quotient(block, body)];
    const [tall, isWide, lastRow, lastColumn, lastRun] = [
      covered,
      Number(down < across),
      rows.size - 1,
      columns.size - 1,
      columns.size / run - 1,
    ].map((size) => source.size(size));
    const top = body.bind(`(${isWide} > 0 ? ${fast} : ${slow}) * ${tall}`);
    const left = body.bind(`${isWide} > 0 ? ${slow} : ${fast}`);
    const [byRow, byColumn, byRun] = [
      new Place(source, rows, ''),
      new Place(source, columns, ''),
      new Place(source, columns, '', run),
    ];
    // Threads past an edge load from the edge, so that no branch keeps their loads from being in flight together.
    const within = (place: Place, index: string, most: string): Place =>
      place.at(body.bind(`Math.min(${index}, ${most})`));
    /** The block's threads cover `lines` lines of the tile in several turns, with `lanes` of them side by side. */
    const turnsOf = (lanes: number, lines: number): [lane: string, line: string][] =>
      Array.from({ length: (lanes * lines) / BLOCK }, (_, turn) => [
        body.bind(`t.local.x & ${lanes - 1}`),
        body.bind(`(t.local.x >> ${Math.log2(lanes)}) + ${(turn * BLOCK) / lanes}`),
      ]);

    const tiles = tiled.map(({ dtype }) => {
      const name = source.name();
      body.add(`const ${name} = t.shared('${DTYPES[dtype].compute}', ${cells});`);
      return name;
    });
    const copies = turnsOf(height / wide, width).flatMap(([lane, column]) => {
      const places = [byRow.at(top), within(byColumn, `${left} * ${width} + ${column}`, lastColumn)];
      const point = new Point(printing, body, places, 1);
      return tiled.map((read, i) => {
        const array = source.array(memoryOf(read.node), read.dtype, Mode.Read);
        const [index, bound] = read.args.map((arg) => point.values(arg)[0]);
        const row = read.kind === 'gather' ? point.row(index, bound, read.step) : undefined;
        const own = point.index(read.at, 0);
        const start = row ? body.bind(`${row.inside} ? ${row.offset} + ${own} : 0`) : own;
        const skipped = body.bind(`${lane} * ${wide} - ${margin > 0 ? `(${start} & ${wide - 1})` : 0}`);
        const [first, cell] = [`${start} + ${skipped}`, `${cellOf(column)} + ${skipped}`].map(body.bind);
        const fits = body.bind(`${first} + ${wide} <= ${array}.length`);
        const from = body.bind(`${fits} ? ${first} : 0`);
        const put = (k: number | string, value: string): string =>
          `${tiles[i]}[${cell} + ${k}] = ${row ? `${row.inside} ? ${value} : ${literal(0, read.dtype)}` : value};`;
        return { array, first, fits, from, put };
      });
    });
    const loaded = copies.map(({ array, from }) => body.bind(`t.load(${array}, ${from}, ${wide})`));

    const turns = turnsOf(width / run, height).map(([column, row]) => {
      const [y, x] = [`${top} + Math.min(${row}, ${tall} - 1)`, `${left} * ${width / run} + ${column}`].map(body.bind);
      const places = [within(byRow, y, lastRow), within(byRun, x, lastRun)];
      const point = new Point(printing, body, places, run);
      const plain = reads.filter((read) => !readsOf([read]).some((one) => tiled.includes(one)));
      point.fetch(plain);
      for (const read of plain) if (read.kind === 'gather') point.values(read);
      return { row, column, places, inside: `${row} < ${tall} && ${y} <= ${lastRow} && ${x} <= ${lastRun}` };
    });
    for (const [i, { array, first, fits, put }] of copies.entries()) {
      body.nest(`if (${fits})`, (own) => {
        for (let k = 0; k < wide; k++) own.add(put(k, `${loaded[i]}[${k}]`));
      });
      body.nest(`else for (let k = ${first}; k < ${array}.length; k++)`, (own) =>
        own.add(put(`k - ${first}`, `${array}[k]`)),
      );
    }
    body.add('t.barrier();');
    for (const { row, column, places, inside } of turns) {
      body.nest(`if (${inside})`, (own) => {
        const cell = own.bind(`${cellOf(own.bind(`${column} * ${run}`))} + ${row}`);
        const namesIn = (tile: string): string[] =>
          Array.from({ length: run }, (_, k) => own.bind(`${tile}[${cell} + ${k * pitch}]`));
        const known = new Map<Expression, string[]>(tiled.map((read, i) => [read, namesIn(tiles[i])]));
        new Point(printing, own, places, run, known).store(stores);
      });
    }
  };
  return { blocks: down * across, block: BLOCK, totals: (cells * bytes) / 2048, print };
}
