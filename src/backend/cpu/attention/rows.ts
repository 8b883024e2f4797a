// WebAssembly for the work between attention's matmuls. Each kernel goes down a strip, with a record for each row.

import { DTYPES, type DType } from '../../../base/dtype.js';
import { GROUP_BYTES } from '../matmul/layout.js';
import type { Code, Procedure } from '../wasm/encoding.js';
import { type Arithmetic, elementsOf, foldLanes, ZERO } from '../wasm/floats.js';
import { i32, i32x4, memory, v128 } from '../wasm/instructions.js';
import { advance, type Declare, type Local, procedure, repeat, set, times, walk } from '../wasm/procedure.js';
import { Exponentials } from './exponentials.js';
import { FRAME, RECORD } from './layout.js';

/** What a kernel has to write one row with. */
interface Row {
  readonly wide: Arithmetic;
  readonly math: Exponentials;
  readonly local: Declare;
  readonly frame: Local;
  readonly record: Local;
  /** The row's address, its length in groups, and the distance from it to the same row of a second strip. */
  readonly start: Local;
  readonly groups: Local;
  readonly apart: Local;
  /** A vector of one of the record's floats. */
  field(offset: number): Code;
  /** Runs `step` for each vector of the row, with its address as a base and an offset. */
  eachVector(step: (x: Local, at: Local, offset: number) => Code): Code;
}

/** `pitch` is between the rows, unless it is left for an argument to give. */
function rowKernel(name: string, dtype: DType, pitch: number | undefined, write: (row: Row) => Code): Procedure {
  return procedure(name, ['frame', 'record', 'rows', 'start', 'groups', 'apart'], (p, local) => {
    const { wide } = elementsOf(dtype, local);
    const math = new Exponentials(wide, p.frame, local);
    const field: Row['field'] = (offset) => wide.loadSplat(p.record, offset);
    const eachVector: Row['eachVector'] = (step) => {
      const [at, vectors] = [local('i32'), times(2, () => local('v128'))];
      const loads = vectors.map((x, half) => set(x, v128.load(at, 16 * half)));
      const steps = vectors.map((x, half) => step(x, at, 16 * half));
      return [set(at, p.start), walk(local, at, GROUP_BYTES, p.groups, [loads, steps])];
    };
    const body = write({ ...p, wide, math, local, field, eachVector });
    const next = [advance(p.record, RECORD.bytes), advance(p.start, pitch ?? p.apart)];
    return [math.prologue, repeat(local, p.rows, [body, next])];
  });
}

/** Multiplies or divides each row by the field of its record at `from`. */
function byField(operation: 'mul' | 'div', from: number): (row: Row) => Code {
  return ({ wide, local, field, eachVector }) => {
    const factor = local('v128');
    const step: Parameters<Row['eachVector']>[0] = (x, at, offset) =>
      v128.store(at, wide[operation](x, factor), offset);
    return [set(factor, field(from)), eachVector(step)];
  };
}

/** Applies the soft cap. For the gradient, it writes the cap's derivative to the second strip. */
function softCap(keepsBends: boolean): (row: Row) => Code {
  return ({ wide, math, frame, apart, eachVector }) => {
    const cap = wide.loadSplat(frame, FRAME.cap);
    return eachVector((x, at, offset) => [
      set(x, wide.div(x, cap)),
      math.tanh(x),
      v128.store(at, wide.mul(x, cap), offset),
      keepsBends ? v128.store(i32.add(at, apart), wide.sub(math.real(1), wide.mul(x, x)), offset) : [],
    ]);
  };
}

const firstSeen = ({ wide, record, start }: Row): Code =>
  i32.add(start, i32.mul(i32.load(record, RECORD.start), wide.bytes));

/** Applies a mask to the columns that the query sees, and reads no other entry. */
function withMask(dtype: DType): (row: Row) => Code {
  return (row) => {
    const { wide, math, local, record } = row;
    const [at, entry, count] = times(3, () => local('i32'));
    const entries = times(2, () => local('v128'));
    let loadGroup: Code;
    let loadOne: Code;
    let apply: (score: Code, entries: Code) => Code = wide.add;
    if (dtype === 'bool') {
      // Each lane gets the bools of all the lanes, and picks out its own.
      const own = math.words(times(4, (word) => 0xff << (8 * Math.floor((word * wide.lanes) / 4))));
      const load = wide.lanes === 4 ? i32.load : i32.load16U;
      loadGroup = entries.map((vector, half) => set(vector, i32x4.splat(load(entry, half * wide.lanes))));
      loadOne = set(entries[0], i32x4.splat(i32.load8U(entry)));
      apply = (score, bools) => v128.bitselect(math.real(-Infinity), score, i32x4.eq(v128.and(bools, own), ZERO));
    } else {
      const elements = elementsOf(dtype, local);
      [loadGroup, loadOne] = [elements.loadGroup(entries, entry), elements.loadOne(entries[0], entry)];
    }
    const group = 2 * wide.lanes;
    return [
      set(at, firstSeen(row)),
      set(entry, i32.load(record, RECORD.mask)),
      set(count, i32.load(record, RECORD.count)),
      walk(local, at, GROUP_BYTES, i32.shrU(count, Math.log2(group)), [
        loadGroup,
        entries.map((vector, half) => v128.store(at, apply(v128.load(at, 16 * half), vector), 16 * half)),
        advance(entry, group * DTYPES[dtype].bytes),
      ]),
      walk(local, at, wide.bytes, i32.and(count, group - 1), [
        loadOne,
        wide.storeOne(at, apply(wide.loadOne(at), entries[0])),
        advance(entry, DTYPES[dtype].bytes),
      ]),
    ];
  };
}

/** Gives the score -Infinity to the columns that the query does not see. */
function hide({ wide, math, local, record, start, groups }: Row): Code {
  const [at, before, seen] = times(3, () => local('i32'));
  const fill = (count: Code): Code => walk(local, at, wide.bytes, count, wide.storeOne(at, math.real(-Infinity)));
  return [
    set(at, start),
    set(before, i32.load(record, RECORD.start)),
    set(seen, i32.load(record, RECORD.count)),
    fill(before),
    advance(at, i32.mul(seen, wide.bytes)),
    fill(i32.sub(i32.mul(groups, 2 * wide.lanes), i32.add(before, seen))),
  ];
}

/**
 * One step of the online softmax. It turns scores into exp(score - highest), updates the highest and the total, and leaves
 * the factor by which the earlier sums must shrink.
 */
function weigh({ wide, math, local, record, field, eachVector }: Row): Code {
  const [highest, other, total, shrink] = times(4, () => local('v128'));
  const halves = [highest, other];
  return [
    halves.map((half) => set(half, field(RECORD.highest))),
    eachVector((x, _, offset) => set(halves[offset / 16], wide.pmax(halves[offset / 16], x))),
    set(highest, wide.pmax(highest, other)),
    foldLanes(wide, wide.pmax, highest),
    set(total, ZERO),
    eachVector((x, at, offset) => [
      set(x, wide.sub(x, highest)),
      math.exp(x),
      v128.store(at, x, offset),
      set(total, wide.add(total, x)),
    ]),
    foldLanes(wide, wide.add, total),
    set(shrink, wide.sub(field(RECORD.highest), highest)),
    math.exp(shrink),
    wide.storeOne(record, wide.multiplyAdd(field(RECORD.total), shrink, total), RECORD.total),
    wide.storeOne(record, highest, RECORD.highest),
    wide.storeOne(record, shrink, RECORD.factor),
  ];
}

/** Turns scores into weights, and the weights' gradients, which are in the second strip, into the scores'. */
function differentiate({ wide, math, local, apart, field, eachVector }: Row): Code {
  const [highest, inverse, dot] = times(3, () => local('v128'));
  return [
    set(highest, field(RECORD.highest)),
    set(inverse, wide.div(math.real(1), field(RECORD.total))),
    set(dot, field(RECORD.dot)),
    eachVector((x, at, offset) => {
      const slope = wide.sub(v128.load(i32.add(at, apart), offset), dot);
      return [
        set(x, wide.sub(x, highest)),
        math.exp(x),
        set(x, wide.mul(x, inverse)),
        v128.store(at, x, offset),
        v128.store(i32.add(at, apart), v128.andNot(wide.mul(x, slope), wide.eq(x, ZERO)), offset),
      ];
    }),
  ];
}

/** Multiplies by the second strip, which may hold anything where this one has zeros. */
function bend({ wide, apart, eachVector }: Row): Code {
  return eachVector((x, at, offset) =>
    v128.store(at, v128.andNot(wide.mul(x, v128.load(i32.add(at, apart), offset)), wide.eq(x, ZERO)), offset),
  );
}

/** Copies out the columns that the query sees. */
function keep(row: Row): Code {
  const bytes = i32.mul(i32.load(row.record, RECORD.count), row.wide.bytes);
  return memory.copy(i32.load(row.record, RECORD.kept), firstSeen(row), bytes);
}

export function rowKernels(dtype: DType, pitch: number): Procedure[] {
  const onScores = {
    ...{ softCap: softCap(false), softCapAndBends: softCap(true), hide, weigh, differentiate, bend, keep },
    maskByBools: withMask('bool'),
    maskAsStored: withMask(dtype),
    maskByWide: withMask(dtype === 'f64' ? 'f64' : 'f32'),
  };
  return [
    ...Object.entries(onScores).map(([name, write]) => rowKernel(name, dtype, pitch, write)),
    rowKernel('multiplyRows', dtype, undefined, byField('mul', RECORD.factor)),
    rowKernel('divideRows', dtype, undefined, byField('div', RECORD.total)),
    procedure('clear', ['start', 'bytes'], (p) => memory.fill(p.start, 0, p.bytes)),
  ];
}
