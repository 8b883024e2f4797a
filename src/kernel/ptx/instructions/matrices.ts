// The tensor cores' instructions: `mma` with `ldmatrix` and `stmatrix`, and `wmma`.

import { memoise } from '../../../base/containers/memoise.js';
import { type Fragment, multiplier, transposer } from '../arithmetic/fragments.js';
import type { Collective } from '../machine.js';
import type { Operand } from '../syntax/body.js';
import { B32, B64, type Type, typeNamed } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';
import { addressOf, packed, stage, takeSpace, unpack } from './addresses.js';
import type { Family } from './table.js';

const ELEMENTS = ['f16', 'bf16', 'tf32', 'f32', 'f64', 's8', 'u8', 's32'] as const;
const ROW_BYTES = 16;

const multiplierFor = memoise(multiplier);
const transposerFor = memoise(transposer);
const registerOf = (element: string): Type => (element === 'f64' ? B64 : B32);

function takeShape(w: Writer): [m: number, n: number, k: number] {
  w.need('sync');
  w.need('aligned');
  const shape = w.takeMatching((it) => /^m\d+n\d+(k\d+)?$/.test(it));
  if (shape === undefined) throw w.unsupported();
  const [m, n, k] = shape.slice(1).split(/[nk]/).map(Number);
  return [m, n, k];
}

/** The whole warp exchanges `t.words`. With no operation it is a barrier, as around each access to a matrix. */
function meet(w: Writer, operation?: Collective, words?: Words): void {
  if (words) w.emit(`t.words = [${words}];`);
  w.emit(`m.collective(${w.site}, -1, ${operation && w.use(operation)});`);
  w.pause();
}

function multiply(w: Writer, layout: Fragment['layout']): void {
  const [m, n, k] = takeShape(w);
  const orders = [w.need('row', 'col'), w.need('row', 'col')];
  const types: string[] = [];
  for (let type = w.take(...ELEMENTS); type; type = w.take(...ELEMENTS)) types.push(type);
  const [d, a, b, c] = types.length === 2 ? [types[0], 'f16', 'f16', types[1]] : types;
  const saturates = w.take('satfinite') !== undefined;
  w.take('rn');
  if (c === undefined || (layout === 'mma' && (`${orders}` !== 'row,col' || (m === 8 && a === 'f16'))))
    throw w.unsupported();
  const words = [a, b, c].map((type, i) => packed(w, w.items(w.operands[i + 1]), registerOf(type)));
  const results = w.items(w.operands[0]);
  const fragments: Fragment[] = [
    { layout, role: 'a', type: a, rows: m, columns: k, words: words[0].length },
    { layout, role: 'b', type: b, rows: k, columns: n, words: words[1].length },
    { layout, role: 'c', type: c, rows: m, columns: n, words: words[2].length },
    { layout, role: 'c', type: d, rows: m, columns: n, words: (results.length * registerOf(d).bits) / 32 },
  ];
  meet(w, multiplierFor(fragments, saturates), words.flat());
  unpack(w, results, registerOf(d), (i) => `t.words[${i}]`);
}

/** `wmma.load` and `wmma.store`. A lane holds consecutive elements, row by row, and starts over if the matrix ends. */
function transfer(w: Writer, stores: boolean): void {
  const role = w.need('a', 'b', 'c', 'd');
  const [m, n, k] = takeShape(w);
  const [rows, columns] = role === 'a' ? [m, k] : role === 'b' ? [k, n] : [m, n];
  const [byRows, element, space] = [w.need('row', 'col') === 'row', w.need(...ELEMENTS), takeSpace(w)];
  const [fragment, address]: Operand[] = stores ? [w.operands[1], w.operands[0]] : [w.operands[0], w.operands[1]];
  const [items, register, bytes] = [w.items(fragment), registerOf(element), typeNamed(element).bits / 8];
  const count = (items.length * register.bits) / 8 / bytes;
  const stride = w.operands[2] ? w.word(w.operands[2]) : byRows ? columns : rows;
  const [low, high, offset] = addressOf(w, address, space);
  const [row, column] = [`(at / ${columns} | 0)`, `at % ${columns}`];
  const place = `${offset} + ${bytes} * (${byRows ? `${row} * ${stride} + ${column}` : `${column} * ${stride} + ${row}`})`;
  const access = `${w.site}, ${low}, ${high}, ${place}, ${bytes}`;
  const [word, shift] = [`t.words[i * ${bytes} >> 2]`, `(i * ${8 * bytes} & 31)`];
  const [load, store] =
    bytes === 8
      ? [
          `m.loadWords(${access}); t.words[2 * i] = loaded[0]; t.words[2 * i + 1] = loaded[1];`,
          `stored[0] = t.words[2 * i]; stored[1] = t.words[2 * i + 1]; m.storeWords(${access});`,
        ]
      : [`${word} |= m.load(${access}) << ${shift};`, `m.store(${access}, ${word} >> ${shift});`];
  meet(w, undefined, stores ? packed(w, items, register) : Array(Math.ceil((count * bytes) / 4)).fill('0'));
  w.emit(`for (let i = 0; i < ${count}; i++) { const at = ((t.index & 31) * ${count} + i) % ${rows * columns};`);
  w.emit(`${stores ? store : load} }`);
  meet(w);
  if (!stores) unpack(w, items, register, (i) => `t.words[${i}]`);
}

/** `ldmatrix` and `stmatrix`. Each of the first lanes moves one row of eight halves. */
function moveRows(w: Writer): void {
  if (`${takeShape(w).slice(0, 2)}` !== '8,8') throw w.unsupported();
  w.need('b16');
  const stores = w.name === 'stmatrix';
  const count = Number(w.need('x1', 'x2', 'x4')[1]);
  const exchange = transposerFor(count, w.take('trans') !== undefined, stores);
  const items = w.items(w.operands[stores ? 1 : 0]);
  const access = `${w.site}, ${addressOf(w, w.operands[stores ? 0 : 1], takeSpace(w))}, ${ROW_BYTES}`;
  const row = (array: string): Words => [0, 1, 2, 3].map((i) => `${array}[${i}]`);
  meet(w);
  if (stores) {
    meet(w, exchange, packed(w, items, B32));
    stage(w, row('t.words'));
  }
  w.emit(`if ((t.index & 31) < ${8 * count}) m.${stores ? 'storeWords' : 'loadWords'}(${access});`);
  if (!stores) meet(w, exchange, row('loaded'));
  meet(w);
  if (!stores) unpack(w, items, B32, (i) => `t.words[${i}]`);
}

export const MATRICES: Family = {
  mma: (w) => multiply(w, 'mma'),
  wmma(w) {
    const form = w.need('mma', 'load', 'store');
    if (form === 'mma') multiply(w, 'wmma');
    else transfer(w, form === 'store');
  },
  ldmatrix: moveRows,
  stmatrix: moveRows,
};
