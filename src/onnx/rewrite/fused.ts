// Takes apart the nodes that onnxruntime's optimiser has joined to their activations, so that the other passes see plain ones.

import type { Attribute, NodeProto } from '../graph.js';
import { nodeLike, type Rule } from './editor.js';

/** The plain operator of each. */
export const FUSED: ReadonlyMap<string, string> = new Map([
  ['com.microsoft.FusedConv', 'Conv'],
  ['com.microsoft.FusedGemm', 'Gemm'],
]);

/** Each with its attributes, in the order of FusedConv's `activation_params`. */
const ACTIVATIONS: ReadonlyMap<unknown, readonly string[]> = new Map(
  Object.entries({
    Relu: [],
    Tanh: [],
    Sigmoid: [],
    Softplus: [],
    Softsign: [],
    Elu: ['alpha'],
    LeakyRelu: ['alpha'],
    ThresholdedRelu: ['alpha'],
    Selu: ['alpha', 'gamma'],
    HardSigmoid: ['alpha', 'beta'],
    Clip: ['min', 'max'],
  }),
);

/** The reason, if there is one, to refuse a fused node. */
export function checkFused({ attributes }: NodeProto): string | undefined {
  const activation = attributes.get('activation');
  return activation === undefined || ACTIVATIONS.has(activation) ? undefined : `with ${activation}`;
}

export const unfuse: Rule = (node, editor) => {
  const type = FUSED.get(node.type);
  if (type === undefined) return undefined;
  const { inputs, attributes } = node;
  const entries = [...attributes].filter(([name]) => !name.startsWith('activation'));
  const nodes = [nodeLike(node, type, inputs.slice(0, 3), Object.fromEntries(entries))];
  const follow = (next: string, others: readonly string[], own: Record<string, Attribute> = {}): void => {
    const result = editor.fresh();
    nodes.push({ ...(nodes.pop() as NodeProto), outputs: [result] });
    nodes.push(nodeLike(node, next, [result, ...others], own));
  };
  if (inputs[3]) follow('Add', [inputs[3]]);
  const activation = attributes.get('activation') as string | undefined;
  const listed = (attributes.get('activation_params') ?? []) as readonly number[];
  const settings = (ACTIVATIONS.get(activation) ?? []).map((name, i) => [
    name,
    listed[i] ?? attributes.get(`activation_${name}`),
  ]);
  if (activation) follow(activation, [], Object.fromEntries(settings.filter(([, value]) => value !== undefined)));
  return nodes;
};
