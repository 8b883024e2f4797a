// Matmuls by weights. Each takes in the bias, scale and activation that follow it, and those of one input become one matmul.

import { isFloat, isFp8 } from '../../base/dtype.js';
import { concat, type Tensor } from '../../index.js';
import type { NodeProto } from '../graph.js';
import { type Editor, nodeLike, type Rule } from './editor.js';

/** Its inputs are x, a weight of [inputs, outputs], and perhaps a bias. */
export const LINEAR = 'freshet.Linear';
/** Joining more would take long to plan, and keep many results in memory at once. */
const MOST_JOINED = 4;

function isWeight(name: string, editor: Editor): boolean {
  const form = editor.form(name);
  return form?.shape.length === 2 && !form.shape.includes(0) && isFloat(form.dtype) && !isFp8(form.dtype);
}

const columnsOf = ({ inputs }: NodeProto, editor: Editor): number => editor.form(inputs[1])?.shape[1] as number;

function isBias(name: string, columns: number | undefined, editor: Editor): boolean {
  return `${editor.form(name)?.shape}` === `${columns}`;
}

/** The linear node that makes this value for one user, if it has no activation yet. */
function openLinear(name: string, editor: Editor): NodeProto | undefined {
  const node = editor.soleMaker(name, LINEAR);
  return node?.attributes.has('activation') ? undefined : node;
}

function gemm(node: NodeProto, editor: Editor): NodeProto[] | undefined {
  const [x, weight, bias] = node.inputs;
  const [alpha = 1, beta = 1, transA = 0, transB = 0] = ['alpha', 'beta', 'transA', 'transB'].map((key) =>
    node.attributes.get(key),
  );
  if (!isWeight(weight, editor) || alpha !== 1 || transA !== 0) return undefined;
  if (bias && (beta !== 1 || !isBias(bias, editor.form(weight)?.shape[transB ? 0 : 1], editor))) return undefined;
  return [
    nodeLike(node, LINEAR, [x, transB ? editor.constant(() => editor.tensor(weight).transpose()) : weight, bias ?? '']),
  ];
}

function scaledBy(factor: number | undefined, node: NodeProto, input: string, editor: Editor): NodeProto[] | undefined {
  const [x, ...terms] = openLinear(input, editor)?.inputs ?? [];
  // Narrow weights would be rounded again, and could leave their range.
  if (!factor || !Number.isFinite(factor) || editor.form(terms[0])?.dtype !== 'f32') return undefined;
  const scaled = terms.map((name) => name && editor.constant(() => editor.tensor(name).mul(factor)));
  return [nodeLike(node, LINEAR, [x, ...scaled])];
}

export const linear: Rule = (node, editor) => {
  const { type, inputs } = node;
  const [a, b] = inputs;
  if (type === 'MatMul') return isWeight(b, editor) ? [nodeLike(node, LINEAR, [a, b, ''])] : undefined;
  if (type === 'Gemm') return gemm(node, editor);
  if (type === 'Mul') return scaledBy(editor.scalar(b), node, a, editor) ?? scaledBy(editor.scalar(a), node, b, editor);
  if (type === 'Div') return scaledBy(1 / (editor.scalar(b) ?? 0), node, a, editor);
  if (type === 'Add') {
    const [source, bias] = openLinear(a, editor) ? [openLinear(a, editor), b] : [openLinear(b, editor), a];
    const suits = source && !source.inputs[2] && isBias(bias, columnsOf(source, editor), editor);
    return suits ? [nodeLike(node, LINEAR, source.inputs.with(2, bias))] : undefined;
  }
  const activation =
    type === 'Relu' ? 'relu' : type === 'Gelu' && node.attributes.get('approximate') === 'tanh' && 'geluTanh';
  const source = activation && openLinear(a, editor);
  return source ? [nodeLike(node, LINEAR, source.inputs, { activation })] : undefined;
};

/** Makes the rule that joins the weights of one input's matmuls, such as those for q, k and v, and lays them out for the device. */
export function packing(): Rule {
  const places = new Map<string, NodeProto>();
  return (node, editor) => {
    if (node.type !== LINEAR) return undefined;
    const placed = places.get(node.outputs[0]);
    if (placed) return [placed];
    const kindOf = ({ inputs: [x, weight], attributes }: NodeProto): string =>
      `${x} ${editor.form(weight)?.dtype} ${editor.form(weight)?.shape[0]} ${attributes.get('activation')}`;
    const alike = editor.siblings.filter(
      (one) => one.type === LINEAR && one.inputs[0] === node.inputs[0] && kindOf(one) === kindOf(node),
    );
    const first = alike.findIndex(({ outputs }) => outputs[0] === node.outputs[0]);
    const group = alike.slice(first, first + MOST_JOINED);
    const { device } = editor.weights;
    const weights = group.map(({ inputs }) => editor.tensor(inputs[1]));
    // A GPU's matmuls are fastest with each output's weights together.
    const byOutputs = device.info.parallel;
    if (group.length === 1 && (!byOutputs || editor.tensor(node.inputs[1]).layout.strides[0] === 1)) return undefined;
    const weight = editor.constant(() =>
      byOutputs
        ? concat(
            weights.map((one) => one.transpose()),
            0,
          ).transpose()
        : concat(weights, 1),
    );
    if (group.length === 1) return [{ ...node, inputs: node.inputs.with(1, weight) }];
    const biases = (): Tensor[] =>
      group.map(({ inputs }, i) =>
        inputs[2] ? editor.tensor(inputs[2]) : device.zeros([weights[i].shape[1]], weights[i].dtype),
      );
    const bias = group.some(({ inputs }) => inputs[2]) ? editor.constant(() => concat(biases(), 0)) : '';
    const joined = editor.fresh();
    let end = 0;
    for (const member of group) {
      const start = end;
      end += columnsOf(member, editor);
      places.set(member.outputs[0], nodeLike(member, 'freshet.Columns', [joined], { start, end }));
    }
    return [
      { ...node, inputs: [node.inputs[0], weight, bias], outputs: [joined] },
      places.get(node.outputs[0]) as NodeProto,
    ];
  };
}
