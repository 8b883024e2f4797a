// Tensor cores take images with their channels last. Convolutions are turned to that order, with their weights, and so are the
// elementwise nodes between them. A 1 × 1 convolution is then a matmul.

import { isHalfFloat } from '../../base/dtype.js';
import type { NodeProto } from '../graph.js';
import { type Editor, nodeLike, type Rule } from './editor.js';
import { LINEAR } from './linear.js';

const [TO_LAST, TO_FIRST] = [
  [0, 2, 3, 1],
  [0, 3, 1, 2],
];
const ELEMENTWISE = new Set(
  'Add Sub Mul Div Relu LeakyRelu Clip Sigmoid HardSigmoid HardSwish Tanh Gelu Elu Mish'.split(' '),
);

/** The image with its channels last, of which this value is a view. */
function lastOf(name: string, editor: Editor): string | undefined {
  const node = editor.maker(name, 'Transpose');
  return `${node?.attributes.get('perm')}` === `${TO_FIRST}` ? node?.inputs[0] : undefined;
}

/** The node, which now has the channels last, and the view of its result under its old name. */
function turnedBack(node: NodeProto, editor: Editor): NodeProto[] {
  const result = editor.fresh();
  return [{ ...node, outputs: [result] }, nodeLike(node, 'Transpose', [result], { perm: TO_FIRST })];
}

function convolution(node: NodeProto, editor: Editor): NodeProto[] | undefined {
  const {
    inputs: [x, weight, bias = ''],
    attributes,
  } = node;
  const { dtype, shape = [] } = editor.form(weight) ?? {};
  const listOf = (name: string, usual: number[]): number[] => (attributes.get(name) as number[]) ?? usual;
  const [stride, dilation, pads] = [
    listOf('strides', [1, 1]),
    listOf('dilations', [1, 1]),
    listOf('pads', [0, 0, 0, 0]),
  ];
  const groups = Number(attributes.get('group') ?? 1);
  const rounds = dtype === 'f32' ? editor.weights.precision === 'tf32' : dtype !== undefined && isHalfFloat(dtype);
  const isEven =
    pads.length === 4 &&
    pads[0] === pads[2] &&
    pads[1] === pads[3] &&
    (attributes.get('auto_pad') || 'NOTSET') === 'NOTSET';
  if (!rounds || !isEven || shape.length !== 4 || shape.includes(0)) return undefined;
  const given = lastOf(x, editor);
  const image = given ?? editor.fresh();
  const isMatmul = `${shape.slice(2)} ${stride} ${pads} ${groups}` === '1,1 1,1 0,0,0,0 1';
  const arranged = editor.constant(() => {
    const stored = editor.tensor(weight);
    return isMatmul ? stored.flatten(1).transpose() : stored.permute(TO_LAST).copy().permute(TO_FIRST);
  });
  const settings = { stride, dilation, padding: pads.slice(0, 2), groups };
  const turned = nodeLike(
    node,
    isMatmul ? LINEAR : 'freshet.ChannelsLastConv',
    [image, arranged, bias],
    isMatmul ? {} : settings,
  );
  return [
    ...(given ? [] : [nodeLike(node, 'Transpose', [x], { perm: TO_LAST }, [image])]),
    ...turnedBack(turned, editor),
  ];
}

export const channelsLast: Rule = (node, editor) => {
  if (!editor.weights.device.info.parallel) return undefined;
  if (node.type === 'Conv') return convolution(node, editor);
  if (!ELEMENTWISE.has(node.type)) return undefined;
  const images = node.inputs.map((name) => lastOf(name, editor));
  const suits =
    images.some(Boolean) && node.inputs.every((name, i) => !name || images[i] || editor.scalar(name) !== undefined);
  return suits ? turnedBack({ ...node, inputs: node.inputs.map((name, i) => images[i] ?? name) }, editor) : undefined;
};
