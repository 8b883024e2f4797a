// Prints a matmul of tiles whose epilogue is a group's elementwise work.

import { loadText, type Operand, productSizes, productText } from '../../../backend/fallback/product.js';
import { Mode } from '../../../command/command.js';
import type { MatrixStrides } from '../../../command/library-calls.js';
import { type Expression, keyOf, type Read } from '../expression.js';
import type { Product } from '../group.js';
import type { Store } from '../write-back.js';
import { Point, type Printing } from './point.js';
import { Body } from './source.js';

/** The loads of these expressions, besides the matmul's operands. */
function loadsOf(roots: readonly Expression[], result: Expression): Read[] {
  const seen = new Set(roots);
  for (const part of seen) if (part !== result) for (const arg of part.args) seen.add(arg);
  return [...seen].filter((part) => part.kind === 'load');
}

export function printProduct(printing: Printing, { call, tiling, result }: Product, stores: readonly Store[]): void {
  const { source, memoryOf } = printing;
  const { dtype, tf32, m, n, k } = call;
  const { rows, columns, depth, stages } = tiling.tile;
  const [views, before]: string[][] = [[], []];
  const viewOf = (array: string, shape: readonly number[], strides: readonly number[], offset: number): string => {
    const name = source.name();
    views.push(`const ${name}View = t.view(${array}, [${shape}], { strides: [${strides}], offset: ${offset} });`);
    return name;
  };
  const arrayOf = (read: Read): string => source.array(memoryOf(read.node), read.dtype, Mode.Read);
  const operandOf = (
    read: Read,
    { row, column }: MatrixStrides,
    sides: readonly [number, number],
  ): Pick<Operand, 'name' | 'transposed'> => {
    const transposed = column !== 1;
    const shape = [1, ...(transposed ? sides.toReversed() : sides)];
    return { name: viewOf(arrayOf(read), shape, [0, transposed ? column : row, 1], read.at.offset), transposed };
  };
  // The epilogue's inputs are loaded while the sum is computed.
  const tiles = new Map<string, string>();
  const tileOf = (read: Read, [row, column] = read.at.strides): string => {
    const key = `${keyOf(read)} ${row}`;
    const name = tiles.get(key) ?? source.name();
    if (tiles.has(key)) return name;
    tiles.set(key, name);
    const { offset } = read.at;
    const line = row === 0 ? '0' : `Math.min(top + t.rows(${rows}), ${m - 1}) * ${row}`;
    const load = (shape: readonly number[], at: string, height: number, stages: number): string =>
      `t.loadTile(${viewOf(arrayOf(read), shape, [row, 1], offset)}View, [${at}, left], [${height}, ${columns}], { stages: ${stages} })`;
    const tile =
      column === 0
        ? `${arrayOf(read)}[${line} + ${offset}]`
        : row === 0
          ? load([1, n], '0', 1, 2)
          : load([m, n], 'top', rows, 1);
    before.push(`const ${name} = ${tile};`);
    return name;
  };

  const [a, b, bias] = result.args as Read[];
  const operands = [operandOf(a, call.a, [m, k]), operandOf(b, call.b, [k, n])];
  const roots = stores.map(({ expression }) => expression);
  const known = new Map<Expression, string[]>(loadsOf(roots, result).map((read) => [read, [tileOf(read)]]));
  const body = new Body(source);
  const sum = bias ? body.bind(`sum + ${tileOf(bias, [0, 1])}`) : 'sum';
  // It is rounded as the library's result would be.
  known.set(result, [body.bind(`t.${dtype}(${sum})`)]);
  const point = new Point(printing, body, [], 1, known);
  for (const { expression, memory } of stores) {
    const view = viewOf(source.array(memory, expression.dtype, Mode.Overwrite), [m, n], [n, 1], 0);
    const [value] = point.unrounded(expression);
    body.add(`t.storeTile(${view}View, [top, left], ${value});`);
  }
  const store = source.lines.splice(0).join('\n');
  for (const [name, size] of Object.entries(productSizes(call, tiling)))
    source.lines.push(`const ${name} = t.${name.endsWith('Magic') ? 'u32' : 'index'}(${size});`);
  source.lines.push(
    productText({
      ...{ tile: tiling.tile, dtype, tf32, views: views.join('\n'), before: before.join('\n'), store },
      a: loadText(operands[0], ['top', 'start'], [rows, depth], stages),
      b: loadText(operands[1], ['start', 'left'], [depth, columns], stages),
    }),
  );
}
