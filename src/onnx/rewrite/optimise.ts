// The passes that make a model's graph ready to run, in their order.

import { findLifetimes, type Graph } from '../graph.js';
import type { Work } from '../run/turns.js';
import type { Weights } from '../run/weights.js';
import { foldConstants } from './constants.js';
import { lowerControl } from './control.js';
import { convolution } from './convolution.js';
import { Editor } from './editor.js';
import { angle, gelu, norm } from './formulas.js';
import { unfuse } from './fused.js';
import { channelsLast } from './layout.js';
import { linear, packing } from './linear.js';

export function* optimise(weights: Weights, graph: Graph): Work<Graph> {
  const editor = new Editor(weights, graph);
  yield* editor.countUses();
  yield* editor.apply(lowerControl, unfuse);
  yield* foldConstants(editor);
  yield* editor.apply(gelu, norm, angle, convolution);
  yield* editor.apply(channelsLast);
  yield* editor.apply(linear);
  yield* editor.apply(packing());
  for (const name of weights.names) if (editor.usesOf(name) === 0) yield weights.drop(name);
  weights.forget();
  yield* findLifetimes(editor.graph);
  return editor.graph;
}
