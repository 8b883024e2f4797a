// Writes small ONNX models, by the field numbers of onnx.proto.

import { PbfWriter } from 'pbf';

const FLOATS = new Set([
  'activation_alpha',
  'activation_params',
  'alpha',
  'beta',
  'epsilon',
  'high',
  'low',
  'mean',
  'momentum',
  'scale',
  'seed',
  'softcap',
]);

function writeAttribute(pbf, name, value) {
  pbf.writeStringField(1, name);
  if (typeof value === 'string') pbf.writeStringField(4, value);
  else if (FLOATS.has(name)) for (const one of [value].flat()) pbf.writeFloatField(Array.isArray(value) ? 7 : 2, one);
  else for (const one of [value].flat()) pbf.writeVarintField(Array.isArray(value) ? 8 : 3, one);
  pbf.writeVarintField(20, typeof value === 'string' ? 3 : (FLOATS.has(name) ? 1 : 2) + (Array.isArray(value) ? 5 : 0));
}

function writeNode(pbf, { op, name = op, inputs, outputs, attributes = {} }) {
  for (const input of inputs) pbf.writeStringField(1, input);
  for (const output of outputs) pbf.writeStringField(2, output);
  pbf.writeStringField(3, name);
  pbf.writeStringField(4, op.split('.').at(-1));
  for (const entry of Object.entries(attributes)) pbf.writeMessage(5, () => writeAttribute(pbf, ...entry));
  pbf.writeStringField(7, op.split('.').slice(0, -1).join('.'));
}

/** Its inputs are the names that no node makes, and its outputs those that none uses. They have no declared types. */
export function modelOf(nodes, opset = 21) {
  const [used, made] = ['inputs', 'outputs'].map(
    (side) => new Set(nodes.flatMap((node) => node[side]).filter(Boolean)),
  );
  const pbf = new PbfWriter();
  pbf.writeVarintField(1, 10);
  pbf.writeMessage(7, () => {
    for (const node of nodes) pbf.writeMessage(1, () => writeNode(pbf, node));
    for (const name of used) if (!made.has(name)) pbf.writeMessage(11, () => pbf.writeStringField(1, name));
    for (const name of made) if (!used.has(name)) pbf.writeMessage(12, () => pbf.writeStringField(1, name));
  });
  for (const [domain, version] of Object.entries({ '': opset, 'com.microsoft': 1 })) {
    pbf.writeMessage(8, () => {
      pbf.writeStringField(1, domain);
      pbf.writeVarintField(2, version);
    });
  }
  return pbf.finish();
}
