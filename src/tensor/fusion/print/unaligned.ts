// Prints large elementwise work whose rows have a length that wide loads do not divide. One narrow load for each thread leaves most of
// a GPU's bandwidth unused, so a thread takes several places, a block's width apart, and starts all their loads together.

import { readsOf, weightOf } from '../expression.js';
import type { Axes } from '../group.js';
import { BLOCK } from '../tuning.js';
import type { Store } from '../write-back.js';
import type { Part } from './parts.js';
import { Place, Point } from './point.js';

const TURNS = 4;
/** Heavier work hides the wait for its loads by itself. */
const HEAVIEST = 32;

/** A thread can take `run` neighbours at a time. Undefined if the work has no need of this. */
export function unalignedPart(axes: Axes, stores: readonly Store[], run: number): Part | undefined {
  const expressions = stores.map((store) => store.expression);
  if (axes.shape[axes.shape.length - 1] % 4 === 0 || weightOf(expressions) > HEAVIEST) return undefined;
  const count = axes.size / run;
  const print: Part['print'] = (printing, body, block) => {
    const { source } = printing;
    source.reach(axes.size + TURNS * BLOCK * run);
    const [last, along] = [source.size(count - 1), new Place(source, axes, '', run)];
    const turns = Array.from({ length: TURNS }, (_, turn) => {
      const index = body.bind(`${block} * ${TURNS * BLOCK} + ${turn * BLOCK} + t.local.x`);
      const places = [along.at(body.bind(`Math.min(${index}, ${last})`))];
      const point = new Point(printing, body, places, run);
      point.fetch(readsOf(expressions));
      return { index, places, point };
    });
    const computed = turns.map(({ point }) => expressions.map((expression) => point.unrounded(expression)));
    for (const [turn, { index, places }] of turns.entries())
      body.nest(`if (${index} <= ${last})`, (own) =>
        new Point(printing, own, places, run).write(stores, computed[turn]),
      );
  };
  return { blocks: Math.ceil(count / (TURNS * BLOCK)), block: BLOCK, print };
}
