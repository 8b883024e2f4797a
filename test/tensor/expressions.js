// Seeded random programs that run alike on tensors and on references.

import { seeded } from '../support/random.js';
import { Reference } from '../support/reference.js';

const LENGTHS = [1, 2, 3, 4, 5, 8, 33];

function broadcasts(a, b) {
  return a.every((length, i) => [1, length, undefined].includes(b.at(i - a.length)) || length === 1);
}

/** `smooth` leaves out ops whose derivative jumps, where finite differences say nothing. */
export function randomProgram(seed, { smooth = false, steps = 10, lengths = LENGTHS } = {}) {
  const random = seeded(seed);
  const [m, n, k] = [0, 0, 0].map(() => random.pick(lengths));
  const inputs = [[m, n], [n], [m, 1], [n, k], [2, m, n]].map((shape) => Reference.random(shape, random));
  const rows = Reference.from([random.pick(lengths)], () => random.below(m));
  const values = [...inputs];
  const ops = [];
  while (ops.length < steps) {
    const i = random.chance(0.6) ? values.length - 1 : random.below(values.length);
    const j = random.below(values.length);
    const [{ shape, size }, other] = [values[i], values[j].shape];
    const [axis, second] = [random.below(shape.length), random.below(shape.length)];
    const keepDims = random.chance(0.6);
    const unary = random.pick(['tanh', 'sigmoid', 'neg', 'copy', ...(smooth ? [] : ['relu', 'abs'])]);
    const binary = random.pick(['add', 'sub', 'mul', ...(smooth ? [] : ['maximum'])]);
    const fold = random.pick(['sum', 'mean', ...(smooth ? [] : ['max', 'min'])]);
    const pair = broadcasts(shape, other);
    const op = random.pick([
      (v) => v[i][unary](),
      (v) => v[i].tanh().square().mul(0.5).add(0.25).log(),
      pair && ((v) => v[i][binary](v[j])),
      pair && ((v) => v[j][binary](v[i])),
      pair && ((v) => v[i].div(v[j].square().add(1).sqrt())),
      shape.length > 0 && ((v) => v[i][fold](axis, { keepDims })),
      shape.length > 0 && ((v) => v[i].sub(v[i][fold](axis, { keepDims: true }))),
      shape.length > 0 && ((v) => v[i].softmax(axis)),
      shape.length > 1 && ((v) => v[i].transpose(axis, second)),
      shape.length > 1 && ((v) => v[i].reshape(keepDims ? [size] : shape.toReversed())),
      shape.length > 1 && other.length === 2 && shape.at(-1) === other[0] && ((v) => v[i].matmul(v[j]).mul(0.25)),
      shape.length > 1 && ((v) => v[i].matmul(v[i].transpose()).mul(0.125).tanh()),
      shape[0] === m && ((v, indices) => v[i].gather(indices)),
    ]);
    if (!op) continue;
    const value = op(values, rows);
    if (value.size > 6000) continue;
    values.push(value);
    ops.push(op);
  }
  const outputs = [values.length - 1, inputs.length + random.below(steps), random.below(values.length)];
  const run = (given, indices) => {
    const all = [...given];
    for (const op of ops) all.push(op(all, indices));
    return outputs.map((i) => all[i]);
  };
  return { inputs, rows, run };
}
