// Convolutions by weights. Each takes in the batch norm that follows it.

import type { Tensor } from '../../index.js';
import type { NodeProto } from '../graph.js';
import type { Editor, Rule } from './editor.js';

/** The convolution that makes this value for one user, if its weights are constants of f32. */
function openConvolution(name: string, editor: Editor): NodeProto | undefined {
  const node = editor.soleMaker(name, 'Conv');
  const isFixed = node?.inputs.slice(1).every((one) => !one || editor.form(one)?.dtype === 'f32');
  return isFixed && node?.inputs[1] ? node : undefined;
}

/** A constant with a number for each channel of the convolution's result, which it broadcasts over. */
function isPerChannel(name: string, { inputs }: NodeProto, editor: Editor): boolean {
  const [channels, , ...plane] = editor.form(inputs[1])?.shape ?? [];
  const { dtype, shape } = editor.form(name) ?? {};
  const wanted = [channels, ...plane.map(() => 1)];
  return dtype === 'f32' && [`${wanted}`, `1,${wanted}`].includes(`${shape}`);
}

function changed(
  node: NodeProto,
  convolution: NodeProto,
  editor: Editor,
  factor: (() => Tensor) | undefined,
  change: (bias: Tensor) => Tensor,
): NodeProto[] {
  const [x, weight, bias] = convolution.inputs;
  const { shape } = editor.tensor(weight);
  const scaled =
    factor &&
    editor.constant(() => editor.tensor(weight).mul(factor().reshape(shape.map((_, axis) => (axis ? 1 : -1)))));
  const shift = editor.constant(() => change(bias ? editor.tensor(bias) : editor.weights.device.zeros([shape[0]])));
  return [{ ...convolution, inputs: [x, scaled ?? weight, shift], outputs: node.outputs.slice(0, 1) }];
}

export const convolution: Rule = (node, editor) => {
  const { type, inputs, attributes } = node;
  if (!['BatchNormalization', 'Mul', 'Add'].includes(type)) return undefined;
  const source = openConvolution(inputs[0], editor);
  if (source === undefined) return undefined;
  const vector = (input: number): Tensor => editor.tensor(inputs[input]).reshape([-1]);
  if (type !== 'BatchNormalization') {
    if (!isPerChannel(inputs[1], source, editor)) return undefined;
    if (type === 'Add') return changed(node, source, editor, undefined, (bias) => bias.add(vector(1)));
    return changed(
      node,
      source,
      editor,
      () => vector(1),
      (bias) => bias.mul(vector(1)),
    );
  }
  const wanted = `f32 ${editor.form(source.inputs[1])?.shape[0]}`;
  const isFixed =
    inputs.length === 5 &&
    inputs.slice(1).every((name) => `${editor.form(name)?.dtype} ${editor.form(name)?.shape}` === wanted);
  if (!isFixed || attributes.get('training_mode') || node.outputs.slice(1).some(Boolean)) return undefined;
  const factor = (): Tensor =>
    vector(1).div(
      vector(4)
        .add(Number(attributes.get('epsilon') ?? 1e-5))
        .sqrt(),
    );
  return changed(node, source, editor, factor, (bias) => bias.sub(vector(3)).mul(factor()).add(vector(2)));
};
