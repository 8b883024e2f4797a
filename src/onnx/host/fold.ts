// Shape arithmetic: a node whose inputs are all small and known is computed on the host, where lengths stay symbolic.

import type { Node } from '../node.js';
import type { Known } from '../values.js';
import { ARITHMETIC } from './arithmetic.js';
import { REARRANGING } from './rearranging.js';

const FOLDS = new Map(Object.entries({ ...ARITHMETIC, ...REARRANGING }));

export const isFoldable = (type: string): boolean => FOLDS.has(type);

/** Undefined if the node is for the device. */
export function foldOnHost(node: Node): Known | Known[] | undefined {
  const fold = FOLDS.get(node.type);
  if (fold === undefined || !node.has(0)) return undefined;
  const inputs = node.proto.inputs.map((_, input) => node.known(input) as Known);
  return inputs.every((known, input) => known || !node.has(input)) ? fold(inputs, node) : undefined;
}
