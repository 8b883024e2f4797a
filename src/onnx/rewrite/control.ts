// Checks the nodes that have subgraphs, and turns Scan and SequenceMap into Loop.

import { InputError } from '../../io/errors.js';
import { type Graph, isGraph, type NodeProto, titleOf } from '../graph.js';
import { type Editor, nodeLike, type Rule } from './editor.js';

function subgraph(node: NodeProto, name: string, inputs: number, outputs: number): Graph {
  const graph = node.attributes.get(name);
  if (graph === undefined || !isGraph(graph)) throw new InputError(`The ${titleOf(node)} lacks its ${name}.`);
  if (graph.inputs.length === inputs && graph.outputs.length >= outputs) return graph;
  throw new InputError(
    `The ${name} of ${titleOf(node)} has ${graph.inputs.length} inputs and ${graph.outputs.length} outputs, but needs ${inputs} and ${outputs}.`,
  );
}

const freshNames = (editor: Editor, count: number): string[] => Array.from({ length: count }, () => editor.fresh());

/** A loop gains a last output, its number of turns, to which the rows that it has collected are then cut. */
function counted(loop: NodeProto, editor: Editor): NodeProto[] {
  const states = loop.inputs.length - 2;
  const body = subgraph(loop, 'body', loop.inputs.length, 1 + Math.max(states, loop.outputs.length));
  const [count, ...rows] = freshNames(editor, body.outputs.length - states);
  const cuts = rows.flatMap((name, i) => {
    const output = loop.outputs[states + i];
    return output ? nodeLike(loop, 'freshet.FirstRows', [name, count], {}, [output]) : [];
  });
  const outputs = [...Array.from({ length: states }, (_, i) => loop.outputs[i] ?? ''), ...rows, count];
  return [{ ...loop, outputs }, ...cuts];
}

/** A loop with a count and no condition. `parts` makes its body from the name of the turn's number. */
function forLoop(
  node: NodeProto,
  editor: Editor,
  [count, ...initial]: readonly string[],
  outputs: readonly string[],
  parts: (turn: string) => Graph,
): NodeProto[] {
  const [turn, going] = freshNames(editor, 2);
  const part = parts(turn);
  const body = {
    nodes: part.nodes,
    inputs: [turn, going, ...part.inputs],
    outputs: [going, ...part.outputs],
    outputTypes: [undefined, ...part.outputTypes],
  };
  return counted(nodeLike(node, 'Loop', [count, '', ...initial], { body }, outputs), editor);
}

function scan(node: NodeProto, editor: Editor): NodeProto[] {
  const states = node.inputs.length - Number(node.attributes.get('num_scan_inputs'));
  if (!(states >= 0 && states < node.inputs.length))
    throw new InputError(`The ${titleOf(node)} has a wrong num_scan_inputs.`);
  const body = subgraph(node, 'body', node.inputs.length, Math.max(states, node.outputs.length));
  const way = (side: string, i: number): Record<string, number> => {
    const [axis, reversed] = ['axes', 'directions'].map(
      (key) => (node.attributes.get(`scan_${side}_${key}`) as number[])?.[i] ?? 0,
    );
    return { axis, reversed };
  };
  const [count, ...tables] = freshNames(editor, 1 + node.inputs.length - states);
  const results = node.outputs.map((name, i) => (i < states ? name : editor.fresh()));
  const parts = (turn: string): Graph => {
    const rows = tables.map((table, i) => nodeLike(node, 'Gather', [table, turn], {}, [body.inputs[states + i]]));
    return { ...body, inputs: body.inputs.slice(0, states), nodes: [...editor.added(rows), ...body.nodes] };
  };
  return [
    ...tables.map((table, i) => nodeLike(node, 'freshet.ToRows', [node.inputs[states + i]], way('input', i), [table])),
    nodeLike(node, 'freshet.RowCount', tables, {}, [count]),
    ...forLoop(node, editor, [count, ...node.inputs.slice(0, states)], results, parts),
    ...results
      .slice(states)
      .map((rows, i) => nodeLike(node, 'freshet.FromRows', [rows], way('output', i), [node.outputs[states + i]])),
  ];
}

function sequenceMap(node: NodeProto, editor: Editor): NodeProto[] {
  const body = subgraph(node, 'body', node.inputs.length, node.outputs.length);
  const [count, empty] = freshNames(editor, 2);
  const parts = (turn: string): Graph => {
    const [inputs, outputs] = [freshNames(editor, node.outputs.length), freshNames(editor, node.outputs.length)];
    const items = node.inputs.map((name, i) => nodeLike(node, 'freshet.Item', [name, turn], {}, [body.inputs[i]]));
    const appends = inputs.map((name, i) =>
      nodeLike(node, 'freshet.Append', [name, body.outputs[i]], {}, [outputs[i]]),
    );
    return {
      inputs,
      outputs,
      outputTypes: [],
      nodes: [...editor.added(items), ...body.nodes, ...editor.added(appends)],
    };
  };
  return [
    nodeLike(node, 'freshet.ItemCount', node.inputs, {}, [count, empty]),
    ...forLoop(node, editor, [count, ...node.outputs.map(() => empty)], node.outputs, parts),
  ];
}

export const lowerControl: Rule = (node, editor) => {
  if (node.type === 'Scan') return scan(node, editor);
  if (node.type === 'SequenceMap') return sequenceMap(node, editor);
  if (node.type === 'Loop')
    return counted({ ...node, inputs: [node.inputs[0] ?? '', node.inputs[1] ?? '', ...node.inputs.slice(2)] }, editor);
  if (node.type !== 'If') return undefined;
  if (!node.inputs[0]) throw new InputError(`The ${titleOf(node)} lacks its condition.`);
  for (const name of ['then_branch', 'else_branch']) subgraph(node, name, 0, node.outputs.length);
  return undefined;
};
