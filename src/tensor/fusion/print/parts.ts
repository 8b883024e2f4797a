// Prints one group's share of a kernel. A part gets its own range of blocks, so several can share a launch.

import { DTYPES } from '../../../base/dtype.js';
import { Mode } from '../../../command/command.js';
import type { Allocation } from '../../../runtime/memory/memory.js';
import type { Shape, Strided } from '../../strides.js';
import type { Node } from '../../value.js';
import { type Expression, readsOf, rewrite, weightOf } from '../expression.js';
import { Axes, accessesOf } from '../group.js';
import { BLOCK, isLarge, type Tuning } from '../tuning.js';
import type { Store } from '../write-back.js';
import { LONGEST_RUN, Place, Point, type Printing, runLength } from './point.js';
import type { Body } from './source.js';
import { transposingPart } from './transposing.js';
import { unalignedPart } from './unaligned.js';

export interface Part {
  readonly blocks: number;
  /** The threads in each. Only parts with the usual number share launches. */
  readonly block: number;
  /** The running totals that its threads share. */
  readonly totals?: number;
  /** `block` names the block's number within the part. */
  print(printing: Printing, body: Body, block: string): void;
}

const ATOMICS = { sum: 'Add', max: 'Max', min: 'Min' } as const;

/** Below this many elements, more threads matter more than wider loads. */
const LEAST_FOR_RUNS = 8192;
/** A thread takes several runs only up to this many operations. */
const HEAVIEST_THREAD = 2048;

function eachElement(axes: Axes, run: number, print: (point: Point, body: Body, printing: Printing) => void): Part {
  const count = axes.size / run;
  return {
    blocks: Math.ceil(count / BLOCK),
    block: BLOCK,
    print(printing, outer, block) {
      const { source } = printing;
      const index = outer.bind(block === 't.block.x' ? 't.global.x' : `${block} * ${BLOCK} + t.local.x`);
      outer.nest(`if (${index} < ${source.size(count)})`, (body) => {
        print(new Point(printing, body, [new Place(source, axes, index, run)], run), body, printing);
      });
    },
  };
}

function axesOf(domain: Shape, stores: readonly Store[]): Axes {
  const accesses = [...accessesOf(stores.map((store) => store.expression)), ...stores.map((store) => store.at)];
  return new Axes(domain, () => true, accesses);
}

/** A thread takes `count` runs, which are neighbours along an axis other than the last. */
interface Repeats {
  readonly axis: number;
  readonly count: number;
}

function repeatsOf(axes: Axes, run: number, expressions: readonly Expression[]): Repeats | undefined {
  const reads = readsOf(expressions);
  if (axes.shape.length < 2 || reads.some(({ kind }) => kind === 'gather')) return undefined;
  const upTo = (most: number, axis: number): Repeats | undefined => {
    const weight = run * weightOf(expressions);
    const count = [8, 4, 2].find(
      (one) => one <= most && axes.shape[axis] % one === 0 && one * weight <= HEAVIEST_THREAD,
    );
    return count === undefined ? undefined : { axis, count };
  };
  // An array that is being transposed lies along another axis, and is then loaded in runs along that.
  for (const { at, dtype } of reads) {
    const strides = axes.stridesOf(at);
    const isTransposed = !strides.includes(0) && strides.at(-1) !== 1 && strides.includes(1);
    if (isTransposed) return upTo(16 / DTYPES[dtype].bytes, strides.indexOf(1));
  }
  // The runs share the loads of whatever is broadcast along the first axis, such as the statistics of a batch norm.
  const shared = reads.filter(
    ({ at }) => axes.stridesOf(at)[0] === 0 && axes.stridesOf(at).some((stride) => stride !== 0),
  );
  return shared.length > 1 ? upTo(run < 4 ? 4 : 2, 0) : undefined;
}

/** Wide loads take a vector up to its last whole run, and one more block takes the rest. Undefined if that gains nothing over `run`. */
function withTail(axes: Axes, stores: readonly Store[], run: number): Part | undefined {
  const cut = axes.size - (axes.size % LONGEST_RUN);
  const from = (start: number): Store[] => {
    const moved = (at: Strided): Strided => {
      const strides = axes.stridesOf(at);
      return { strides, offset: at.offset + start * strides[0] };
    };
    return stores.map((store) => ({
      ...store,
      expression: rewrite(store.expression, (part) =>
        'at' in part ? { ...part, at: moved(part.at) } : part,
      ) as Expression,
      at: moved(store.at),
      fills: axes.size * DTYPES[store.expression.dtype].bytes === store.memory.bytes,
    }));
  };
  if (axes.shape.length > 1 || cut === axes.size) return undefined;
  const [first, rest] = [from(0), from(cut)];
  const whole = axesOf([cut], first);
  const widest = runLength(whole, first, [cut]);
  if (widest === run) return undefined;
  const main = eachElement(whole, widest, (point) => point.store(first));
  const tail = eachElement(axesOf([axes.size - cut], rest), 1, (point) => point.store(rest));
  const print: Part['print'] = (printing, outer, block) => {
    main.print(printing, outer, block);
    const last = printing.source.size(main.blocks);
    outer.nest(`if (${block} === ${last})`, (own) => tail.print(printing, own, own.bind(`${block} - ${last}`)));
  };
  return { blocks: main.blocks + 1, block: BLOCK, print };
}

/** With `specialised`, the kernel serves this shape alone. */
export function mapPart(tuning: Tuning, domain: Shape, stores: readonly Store[], specialised: boolean): Part {
  const axes = axesOf(domain, stores);
  let run = tuning.parallel && axes.size >= LEAST_FOR_RUNS ? runLength(axes, stores, domain) : 1;
  // Work that is not long enough to be bound by memory gains more from twice the threads.
  if (run === 8 && !isLarge(tuning, axes.size / 2)) run = 4;
  const expressions = stores.map((store) => store.expression);
  // Tiles and turns load past their own elements, which is safe since an eager result never overwrites an operand.
  const isEagerAndLarge = !specialised && isLarge(tuning, axes.size);
  const special =
    isEagerAndLarge &&
    (transposingPart(domain, axes, stores, run) ?? withTail(axes, stores, run) ?? unalignedPart(axes, stores, run));
  if (special) return special;
  const repeats = specialised && isLarge(tuning, axes.size / 2) ? repeatsOf(axes, run, expressions) : undefined;
  if (repeats === undefined) return eachElement(axes, run, (point) => point.store(stores));
  const { axis, count } = repeats;
  const repeated = Array.from({ length: count }, (_, index) => {
    const moved = (at: Strided): Strided => {
      const strides = axes.stridesOf(at);
      return { strides: strides.with(axis, strides[axis] * count), offset: at.offset + index * strides[axis] };
    };
    const movedPart = (part: Expression): Expression => {
      if (!('at' in part)) return part;
      const isAcross =
        part.kind === 'load' && axes.stridesOf(part.at)[axis] === 1 && axes.stridesOf(part.at).at(-1) !== 1;
      return { ...part, at: moved(part.at), ...(isAcross && { among: { index, count } }) };
    };
    return stores.map(({ expression, memory, at, fills }) => ({
      expression: rewrite(expression, movedPart) as Expression,
      memory,
      at: moved(at),
      fills: fills || axes.size * DTYPES[expression.dtype].bytes === memory.bytes,
    }));
  }).flat();
  return eachElement(axesOf(axes.shape.with(axis, axes.shape[axis] / count), repeated), run, (point) => {
    point.fetch(readsOf(repeated.map((store) => store.expression)));
    point.store(repeated);
  });
}

/** Combines each update with its row of memory, which an earlier step has filled. */
export function scatterPart(
  node: Extract<Node, { kind: 'scatter' }>,
  args: readonly Expression[],
  memory: Allocation,
): Part {
  const axes = new Axes(node.operands[0].shape, () => true, [...accessesOf(args), node.into]);
  return eachElement(axes, 1, (point, body, { source }) => {
    const [update, index, bound] = args.map((arg) => point.values(arg)[0]);
    const { inside, offset } = point.row(index, bound, node.step);
    const array = source.array(memory, node.dtype, Mode.Accumulate);
    const place = `${offset} + ${point.index(node.into, 0)}`;
    const { reduction } = node;
    body.add(
      reduction === 'replace'
        ? `if (${inside}) ${array}[${place}] = ${update};`
        : `if (${inside}) t.atomic${ATOMICS[reduction]}(${array}, ${place}, ${update});`,
    );
  });
}
