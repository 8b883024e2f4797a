// Matrices that are spread over the lanes of a warp, and their products.

import type { Collective } from '../machine.js';
import { typeNamed } from '../syntax/values.js';
import { decode, double, doubleBits, encode, FORMATS, Rounding, single, singleBits } from './rounding.js';
import { HIGH } from './words.js';

export interface Fragment {
  /** PTX specifies the layout for `mma`, and leaves that for `wmma` open. */
  readonly layout: 'mma' | 'wmma';
  readonly role: 'a' | 'b' | 'c';
  readonly type: string;
  readonly rows: number;
  readonly columns: number;
  /** In each lane. */
  readonly words: number;
}

const LANES = 32;
const bitsOf = ({ type }: Fragment): number => typeNamed(type).bits;

/** For each lane's elements in turn, the index in the matrix, row by row. */
function placesOf(fragment: Fragment): Int32Array {
  const { layout, role, rows, columns, words } = fragment;
  const count = (32 * words) / bitsOf(fragment);
  const inRegister = Math.ceil(32 / bitsOf(fragment));
  return Int32Array.from({ length: LANES * count }, (_, at) => {
    if (layout === 'wmma') return at % (rows * columns);
    const [lane, element] = [Math.floor(at / count), at % count];
    const [group, member, register] = [lane >> 2, lane & 3, Math.floor(element / inRegister)];
    if (role === 'c') return (group + 8 * (element >> 1)) * columns + 2 * member + (element & 1);
    const depth = (step: number): number => (4 * step + member) * inRegister + (element % inRegister);
    return role === 'a'
      ? (group + 8 * (register & 1)) * columns + depth(register >> 1)
      : depth(register) * columns + group;
  });
}

function readerOf({ type }: Fragment): (low: number, high: number) => number {
  if (type === 'f64') return double;
  if (type === 'f32') return single;
  if (type === 'tf32') return (bits) => single(bits & ~0x1fff);
  if (type in FORMATS) return (bits) => decode(bits, FORMATS[type]);
  return type === 's8' ? (bits) => (bits << 24) >> 24 : type === 'u8' ? (bits) => bits & 255 : (bits) => bits;
}

function writerOf({ type }: Fragment, saturates: boolean): (value: number) => number {
  if (type === 'f64') return doubleBits;
  if (type === 'f32') return singleBits;
  if (type === 'f16') return (value) => encode(value, FORMATS.f16, Rounding.Nearest, saturates);
  return (value) => (saturates ? Math.max(-(2 ** 31), Math.min(2 ** 31 - 1, value)) : value) | 0;
}

/** Takes the words of A, B and C in each lane, and leaves those of D. Sums are made in doubles and rounded once. */
export function multiplier(fragments: readonly Fragment[], saturates: boolean): Collective {
  const places = fragments.map(placesOf);
  const widths = fragments.map(bitsOf);
  const readers = fragments.map(readerOf);
  const write = writerOf(fragments[3], saturates);
  const matrices = fragments.slice(0, 3).map(({ rows, columns }) => new Float64Array(rows * columns));
  const [a, b, c] = matrices;
  const [{ rows, columns: depth }, { columns }] = fragments;
  return (lanes) => {
    for (let which = 0, first = 0; which < 3; first += fragments[which++].words) {
      const [place, read, matrix, count] = [
        places[which],
        readers[which],
        matrices[which],
        places[which].length / LANES,
      ];
      for (let lane = 0; lane < lanes.length; lane++) {
        const { words } = lanes[lane];
        for (let i = 0, bit = 32 * first; i < count; i++, bit += widths[which])
          matrix[place[lane * count + i]] = read(
            words[bit >> 5] >> bit,
            widths[which] > 32 ? words[(bit >> 5) + 1] : 0,
          );
      }
    }
    for (let row = 0; row < rows; row++) {
      for (let k = 0; k < depth; k++)
        for (let column = 0; column < columns; column++)
          c[row * columns + column] += a[row * depth + k] * b[k * columns + column];
    }
    const count = places[3].length / LANES;
    for (const [lane, { words }] of lanes.entries()) {
      words.fill(0);
      for (let i = 0, bit = 0; i < count; i++, bit += widths[3]) {
        words[bit >> 5] |= write(c[places[3][lane * count + i]]) << bit;
        if (widths[3] > 32) words[(bit >> 5) + 1] = HIGH[0];
      }
    }
  };
}

/** Turns the rows of 8 × 8 matrices of halves, one in each of the first lanes, into fragments; or back, if it `stores`. */
export function transposer(count: number, transposes: boolean, stores: boolean): Collective {
  return (lanes) => {
    const before = lanes.map(({ words }) => words);
    for (const lane of lanes) lane.words = [0, 0, 0, 0];
    const move = (from: number, fromHalf: number, to: number, toHalf: number): void => {
      if (Math.max(from, to) >= lanes.length) return;
      lanes[to].words[toHalf >> 1] |= ((before[from][fromHalf >> 1] >> (16 * fromHalf)) & 0xffff) << (16 * toHalf);
    };
    for (let lane = 0; lane < LANES; lane++) {
      for (let half = 0; half < 2 * count; half++) {
        const [row, column] = [lane >> 2, 2 * (lane & 3) + (half & 1)];
        const [holder, place] = [8 * (half >> 1) + (transposes ? column : row), transposes ? row : column];
        if (stores) move(lane, half, holder, place);
        else move(holder, place, lane, half);
      }
    }
  };
}
