// Computes, once and for all, the nodes whose inputs are all constants.

import { OutOfMemory } from '../../index.js';
import { type NodeProto, subgraphsOf, usesOf } from '../graph.js';
import { evaluate } from '../run/evaluate.js';
import { Frame, retained } from '../run/frame.js';
import { knownFrom } from '../run/runner.js';
import type { Work } from '../run/turns.js';
import { isTensor, MOST_KNOWN, type Value } from '../values.js';
import type { Editor } from './editor.js';

const RANDOM = /^(Random\w+|Multinomial|Bernoulli|Dropout)$/;

function* fold(node: NodeProto, { weights }: Editor): Work<boolean> {
  const frame = new Frame(weights, 'eager');
  try {
    for (let read = evaluate(weights, node, frame); read !== undefined; read = evaluate(weights, node, frame))
      frame.adopt(read, yield* knownFrom(frame.get(read) as Value));
    const outputs = node.outputs.filter(Boolean);
    for (const name of outputs) {
      const value = frame.get(name);
      if (isTensor(value) && value.size <= MOST_KNOWN) frame.adopt(name, yield* knownFrom(value));
      // In a trace, a filled tensor is one number.
      else if (node.type === 'ConstantOfShape') return false;
    }
    for (const name of outputs) weights.adopt(name, retained(frame.get(name) as Value));
    return true;
  } catch (error) {
    if (error instanceof OutOfMemory) throw error;
    // The node may be in a branch that is never taken. If not, a run meets the same error.
    return false;
  } finally {
    frame.free();
  }
}

export function foldConstants(editor: Editor): Work<void> {
  const { weights } = editor;
  return editor.pass(function* (node) {
    yield;
    if (node.type === 'Identity' && node.inputs[0]) {
      editor.alias(node.outputs[0], node.inputs[0]);
      return [];
    }
    const isFixed =
      subgraphsOf(node).length === 0 && !RANDOM.test(node.type) && usesOf(node).every((name) => weights.has(name));
    return isFixed && (yield* fold(node, editor)) ? [] : undefined;
  });
}
