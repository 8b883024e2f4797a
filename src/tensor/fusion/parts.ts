// Prints one group's share of a kernel. A part gets its own range of blocks, so several can share a launch.

import { Mode } from '../../command/command.js';
import type { Allocation } from '../../runtime/memory/memory.js';
import type { Shape } from '../strides.js';
import type { Node } from '../value.js';
import type { Expression } from './expression.js';
import { Axes, accessesOf } from './group.js';
import { Place, Point, type Printing, runLength } from './point.js';
import type { Body } from './source.js';
import { BLOCK, type Tuning } from './tuning.js';
import type { Store } from './write-back.js';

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

export function mapPart(tuning: Tuning, domain: Shape, stores: readonly Store[]): Part {
  const accesses = [...accessesOf(stores.map((store) => store.expression)), ...stores.map((store) => store.at)];
  const axes = new Axes(domain, () => true, accesses);
  const run = tuning.parallel && axes.size >= LEAST_FOR_RUNS ? runLength(axes, stores) : 1;
  return eachElement(axes, run, (point) => point.store(stores));
}

/** Combines each update with its row of memory, which starts as the reduction's neutral value. */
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
    body.add(
      `if (${inside}) t.atomic${ATOMICS[node.reduction]}(${array}, ${offset} + ${point.index(node.into, 0)}, ${update});`,
    );
  });
}
