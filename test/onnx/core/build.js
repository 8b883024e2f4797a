// Writes ONNX files for tests, by the field numbers of onnx.proto, with nodes in a short text form.

import { PbfWriter } from 'pbf';
import { Kind } from '../../../dist/command/command.js';

const CODES = { f32: 1, u8: 2, i8: 3, i32: 6, i64: 7, string: 8, bool: 9, f16: 10, f64: 11, i4: 22 };
const ARRAYS = {
  f32: Float32Array,
  u8: Uint8Array,
  i32: Int32Array,
  i64: BigInt64Array,
  bool: Uint8Array,
  f64: Float64Array,
};

/** A message is a list of [field, value]. A number is a varint, and `{ float }` is a float. */
export function encode(fields) {
  const pbf = new PbfWriter();
  for (const [field, value] of fields) {
    if (typeof value === 'string') pbf.writeStringField(field, value);
    else if (typeof value === 'number') pbf.writeVarintField(field, value);
    else if (value?.float !== undefined) pbf.writeFloatField(field, value.float);
    else if (value !== undefined) pbf.writeBytesField(field, Array.isArray(value) ? encode(value) : value);
  }
  return pbf.finish();
}

const each = (field, values) => values.map((value) => [field, value]);

/** An array on the host, as a run takes it and as a constant is given here. */
export function array(dtype, shape, elements) {
  return { dtype, shape, data: ARRAYS[dtype].from(elements, dtype === 'i64' ? BigInt : Number) };
}

export const ints = (...elements) => array('i64', [elements.length], elements);
export const float = (value) => array('f32', [], [value]);
export const ramp = (...shape) =>
  array(
    'f32',
    shape,
    Array.from({ length: shape.reduce((a, b) => a * b, 1) }, (_, i) => Math.sin(1 + i * i)),
  );

export function tensorOf(name, { dtype, shape, data, external, fields = [] }) {
  const entries = Object.entries(external ?? {}).map((entry) => entry.map((text, i) => [i + 1, `${text}`]));
  const bytes = data && new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return [
    ...each(1, shape),
    [2, CODES[dtype]],
    [8, name],
    [9, bytes],
    ...each(13, entries),
    [14, external && 1],
    ...fields,
  ];
}

function attributeOf([name, value]) {
  const parts = () => {
    if (Array.isArray(value)) return [...each(8, value), [20, 7]];
    if (typeof value === 'string') return [[4, value]];
    if (typeof value === 'number') return [Number.isInteger(value) ? [3, value] : [2, { float: value }]];
    return [value.nodes ? [6, graphOf(value)] : [5, tensorOf('', value)]];
  };
  return [[1, name], ...parts()];
}

/** As 'y z = Type a _ b', where _ is left out, or as that and its attributes. A node is named for its first output. */
export function nodeOf(given) {
  const [text, attributes = {}] = [given].flat();
  const [outputs, [type, ...inputs]] = text
    .split(' = ')
    .map((side) => side.split(' ').map((name) => name.replace(/^_$/, '')));
  const [domain, op] = [type.split('.').slice(0, -1).join('.'), type.split('.').at(-1)];
  const own = Object.entries(attributes).map(attributeOf);
  return [...each(1, inputs), ...each(2, outputs), [3, `makes ${outputs[0]}`], [4, op], ...each(5, own), [7, domain]];
}

/** As 'name', or 'name f32 rows 3' with its type and shape. */
function portOf(text) {
  const [name, dtype, ...shape] = text.split(' ');
  const lengths = shape.map((length) => (/^\d+$/.test(length) ? [[1, Number(length)]] : [[2, length]]));
  return [
    [1, name],
    [
      2,
      dtype && [
        [
          1,
          [
            [1, CODES[dtype]],
            [2, each(1, lengths)],
          ],
        ],
      ],
    ],
  ];
}

function graphOf({ inputs = [], outputs, nodes, constants = {}, fields = [] }) {
  const tensors = Object.entries(constants).map((entry) => tensorOf(...entry));
  return [
    ...each(1, nodes.map(nodeOf)),
    ...each(5, tensors),
    ...each(11, inputs.map(portOf)),
    ...each(12, outputs.map(portOf)),
    ...fields,
  ];
}

export function modelOf({ opset = 20, functions = [], ...graph }) {
  const locals = functions.map(({ name, inputs, outputs, nodes }) => [
    [1, name],
    ...each(4, inputs),
    ...each(5, outputs),
    ...each(7, nodes.map(nodeOf)),
    [10, 'local'],
  ]);
  return encode([[1, 10], [7, graphOf(graph)], ...each(25, locals), [8, [[2, opset]]]]);
}

/** The outputs' shapes and elements. It frees them. */
export async function valuesOf(running) {
  const outputs = Object.entries(await running);
  const reads = await Promise.allSettled(outputs.map(([, x]) => x.read()));
  for (const [, x] of outputs) x.free();
  for (const { reason } of reads) if (reason) throw reason;
  return Object.fromEntries(outputs.map(([name, { shape }], i) => [name, { shape, elements: [...reads[i].value] }]));
}

/** What `work` enqueues: its graph launches, kernels, reads and copies within the device. */
export async function commandsOf({ context: { timeline } }, work) {
  const counts = { graphs: 0, kernels: 0, reads: 0, copies: 0 };
  const { enqueue } = timeline;
  timeline.enqueue = (command) => {
    // Only the pages that data is staged in have no history.
    const [from, to] = command.accesses.map(({ memory }) => memory.block.tracked);
    if (command.kind === Kind.Graph) counts.graphs++;
    if (command.kind === Kind.Launch || command.kind === Kind.Library) counts.kernels++;
    if (command.kind === Kind.Copy && from) counts[to ? 'copies' : 'reads']++;
    enqueue.call(timeline, command);
  };
  try {
    await work();
  } finally {
    delete timeline.enqueue;
  }
  return counts;
}
