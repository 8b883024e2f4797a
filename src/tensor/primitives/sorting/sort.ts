// Chooses and launches the kernels that sort rows, or find the first k elements of their order. All are stable.

import type { Tensor } from '../../tensor.js';
import { MOST_TILE_ITEMS, sortByCounting, sortTile } from './in-block.js';
import { DIGITS, flipOf, passesOf } from './keys.js';
import { countAllDigits, sortPass } from './onesweep.js';
import { mostItemsOf } from './ranking.js';
import { countCandidates, LISTED, listSelected } from './select.js';
import { MOST_INSERTED, sortByInsertion, sortPassSerially, splitKeys } from './serial.js';

export interface Sorted {
  readonly values: Tensor;
  /** i32: where each value was along the axis. */
  readonly indices: Tensor;
}

/** Up to this length, comparing all pairs takes a GPU fewer instructions than the passes of a radix sort. */
const LONGEST_COUNTED = 128;

/** The rows of a matrix. If they have been moved already, `given` has their elements' indices. */
interface Rows {
  readonly x: Tensor;
  readonly given?: Tensor;
  readonly flip: number;
}

function empty({ stream, dtype, shape: [rows] }: Tensor, length: number): Sorted {
  const [values, indices] = [dtype, 'i32' as const].map((type) =>
    stream.empty(type, rows * length).asTensor([rows, length]),
  );
  return { values, indices };
}

/** A kernel that is given no indices never reads that argument. */
function argumentsOf({ x, given, flip }: Rows, target: Sorted) {
  return { x, given: given ?? target.indices, flip, length: x.shape[1], ...target };
}

/** A block's share of a row, such that the blocks fill the device a few times over. */
function chunksOf({ size, shape: [rows, length], device }: Tensor): { chunk: number; blocks: number } {
  const wanted = Math.ceil(length / Math.ceil((length / size) * 16 * device.info.processors));
  const chunk = LISTED * Math.ceil(wanted / LISTED);
  return { chunk, blocks: rows * Math.ceil(length / chunk) };
}

/** Gives a function that launches one pass. */
function startOnesweep({ x, flip }: Rows, indexed = true): (source: Rows, target: Sorted, pass: number) => void {
  const { stream } = x;
  const dtype = x.dtype as 'f32';
  const [rows, length] = x.shape;
  const [passes, tiles] = [passesOf(dtype), rows * Math.ceil(length / (DIGITS * mostItemsOf(dtype)))];
  const wordsOf = (pass: number): number => DIGITS * (rows * passes + pass * (tiles + 1));
  const state = stream.zeros('i32', wordsOf(passes));
  const { chunk, blocks } = chunksOf(x);
  stream.launch(countAllDigits(dtype), { blocks, block: DIGITS }, { x, state, length, chunk, flip });
  return (source, target, pass) => {
    const args = { ...argumentsOf(source, target), state, pass, words: wordsOf(pass) };
    stream.launch(sortPass(dtype, source.given !== undefined, indexed), { blocks: tiles, block: DIGITS }, args);
  };
}

function passSerially(source: Rows, target: Sorted, pass: number): void {
  const { stream, dtype, shape } = source.x;
  const args = { ...argumentsOf(source, target), pass };
  stream.launch(sortPassSerially(dtype as 'f32', source.given !== undefined), { blocks: shape[0], block: 1 }, args);
}

function sortInPasses(rows: Rows, kept: number): Sorted {
  const { x, flip } = rows;
  const [passes, length] = [passesOf(x.dtype), x.shape[1]];
  const launch = x.device.info.parallel ? startOnesweep(rows) : passSerially;
  const targets = Array.from({ length: Math.min(2, passes) }, () => empty(x, length));
  let source = rows;
  for (let pass = 0; pass < passes; pass++) {
    const target = targets[pass % 2];
    launch(source, target, pass);
    source = { x: target.values, given: target.indices, flip };
  }
  const cut = (whole: Tensor): Tensor => (kept === length ? whole : whole.slice(1, 0, kept).copy());
  return { values: cut(source.x), indices: cut(source.given as Tensor) };
}

function select({ x, flip }: Rows, k: number): Rows {
  const { stream } = x;
  const dtype = x.dtype as 'f32';
  const [rows, length] = x.shape;
  const { chunk, blocks } = chunksOf(x);
  const totals = stream.zeros('i32', rows * passesOf(dtype) * DIGITS);
  const args = { x, totals, below: stream.empty('i32', blocks * (DIGITS + 1)), flip, length, chunk, k };
  for (let pass = passesOf(dtype) - 1; pass >= 0; pass--)
    stream.launch(countCandidates(dtype), { blocks, block: DIGITS }, { ...args, pass });
  const selected = empty(x, k);
  stream.launch(listSelected(dtype), { blocks, block: DIGITS }, { ...args, ...selected });
  return { x: selected.values, given: selected.indices, flip };
}

function firstOnGpu(rows: Rows, kept: number): Sorted {
  const { x, given } = rows;
  const dtype = x.dtype as 'f32';
  const [count, length] = x.shape;
  if (length > DIGITS * MOST_TILE_ITEMS)
    return 2 * kept <= length ? firstOnGpu(select(rows, kept), kept) : sortInPasses(rows, kept);
  const sorted = empty(x, kept);
  const args = { ...argumentsOf(rows, sorted), kept };
  if (length <= LONGEST_COUNTED) {
    const blocks = Math.ceil(count / Math.floor(DIGITS / length));
    x.stream.launch(sortByCounting(dtype, given !== undefined), { blocks, block: DIGITS }, args);
  } else {
    const items = Math.max(1, 2 ** Math.ceil(Math.log2(length / DIGITS)));
    x.stream.launch(sortTile(dtype, given !== undefined, items), { blocks: count, block: DIGITS }, args);
  }
  return sorted;
}

function firstOnCpu(rows: Rows, kept: number): Sorted {
  const { x, flip } = rows;
  const { stream, size, shape } = x;
  const dtype = x.dtype as 'f32';
  if (kept <= (4 * kept <= shape[1] ? MOST_INSERTED : MOST_INSERTED / 4)) {
    const sorted = empty(x, kept);
    stream.launch(sortByInsertion(dtype), { blocks: shape[0], block: 1 }, { ...argumentsOf(rows, sorted), kept });
    return sorted;
  }
  if (passesOf(dtype) < 8) return sortInPasses(rows, kept);
  const [low, high] = [0, 1].map(() => stream.empty('u32', size).asTensor(shape));
  stream.launch(splitKeys(dtype), { threads: size }, { x, low, high, flip });
  const given = sortInPasses({ x: low, flip: 0 }, shape[1]).indices;
  const { indices } = sortInPasses({ x: high.takeAlong(given), given, flip: 0 }, kept);
  return { values: x.takeAlong(indices), indices };
}

/** A contiguous vector in ascending order. A GPU's passes over a long one move no indices. It leaves its temporaries to a scope. */
export function sortValues(vector: Tensor): Tensor {
  const { stream, dtype, size } = vector;
  let x = vector.reshape([1, size]);
  if (!x.device.info.parallel || size <= DIGITS * MOST_TILE_ITEMS)
    return sortRows(x, false, size).values.reshape([size]);
  checkLength(size);
  const flip = flipOf(dtype, false);
  const launch = startOnesweep({ x, flip }, false);
  const indices = stream.empty('i32', 1).asTensor();
  const targets = Array.from({ length: Math.min(2, passesOf(dtype)) }, () =>
    stream.empty(dtype, size).asTensor([1, size]),
  );
  for (let pass = 0; pass < passesOf(dtype); pass++) {
    launch({ x, flip }, { values: targets[pass % 2], indices }, pass);
    x = targets[pass % 2];
  }
  return x.reshape([size]);
}

function checkLength(length: number): void {
  if (length > 2 ** 30) throw new RangeError(`An axis to sort along has at most 2³⁰ elements, not ${length}.`);
}

/** The first `kept` elements in the order of each row of a contiguous matrix. NaN is the largest. It leaves its temporaries to a scope. */
export function sortRows(x: Tensor, descending: boolean, kept: number): Sorted {
  const [rows, length] = x.shape;
  checkLength(length);
  if (rows * kept === 0) return empty(x, kept);
  return (x.device.info.parallel ? firstOnGpu : firstOnCpu)({ x, flip: flipOf(x.dtype, descending) }, kept);
}
