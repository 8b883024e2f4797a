// Tensor ops written as plain loops over f64, sharing nothing with the code under test.

import assert from 'node:assert/strict';

const count = (shape) => shape.reduce((a, b) => a * b, 1);

function* indices(shape) {
  const index = shape.map(() => 0);
  for (let n = count(shape); n > 0; n--) {
    yield index;
    for (let axis = shape.length - 1; axis >= 0 && ++index[axis] === shape[axis]; axis--) index[axis] = 0;
  }
}

export class Reference {
  constructor(shape, data) {
    this.shape = shape;
    this.data = data;
  }

  static from(shape, element) {
    return new Reference(
      shape,
      Array.from(indices(shape), (index) => Number(element(index))),
    );
  }

  static random(shape, random) {
    return Reference.from(shape, () => Math.fround(4 * random.next() - 2));
  }

  get size() {
    return this.data.length;
  }

  /** Extra leading indices, and those along a length of one, are ignored. */
  at(index) {
    const skip = index.length - this.shape.length;
    return this.data[this.shape.reduce((at, length, axis) => at * length + (length === 1 ? 0 : index[axis + skip]), 0)];
  }

  to(gpu, dtype = 'f32') {
    return gpu.tensor(this.data, { shape: this.shape, dtype });
  }

  zip(f, ...others) {
    const all = [this, ...others.map((other) => (typeof other === 'number' ? new Reference([], [other]) : other))];
    return Reference.from(widest(all.map((one) => one.shape)), (index) => f(...all.map((one) => one.at(index))));
  }

  fold(f, axis, { keepDims = false } = {}) {
    const axes = (axis === undefined ? this.shape.map((_, i) => i) : [axis].flat()).map(
      (i) => (i + this.shape.length) % this.shape.length,
    );
    const kept = this.shape.map((length, i) => (axes.includes(i) ? 1 : length));
    const along = this.shape.map((length, i) => (axes.includes(i) ? length : 1));
    const { data } = Reference.from(kept, (index) =>
      f(Array.from(indices(along), (step) => this.at(step.map((by, i) => by + index[i])))),
    );
    return new Reference(keepDims ? kept : kept.filter((_, i) => !axes.includes(i)), data);
  }

  reshape(shape) {
    return new Reference(shape, this.data);
  }

  transpose(i = this.shape.length - 2, j = this.shape.length - 1) {
    const swap = (list) => list.with(i, list[j]).with(j, list[i]);
    return Reference.from(swap(this.shape), (index) => this.at(swap(index)));
  }

  where(a, b) {
    return this.zip((condition, x, y) => (condition ? x : y), a, b);
  }

  softmax(axis = -1) {
    const powers = this.sub(this.max(axis, { keepDims: true })).exp();
    return powers.div(powers.sum(axis, { keepDims: true }));
  }

  logSoftmax(axis = -1) {
    return this.softmax(axis).log();
  }

  crossEntropy(labels) {
    const logs = this.logSoftmax();
    return Reference.from(labels.shape, (index) => -logs.at([...index, labels.at(index)])).mean();
  }

  gather(rows) {
    const rank = rows.shape.length;
    return Reference.from([...rows.shape, ...this.shape.slice(1)], (index) =>
      this.at([rows.at(index.slice(0, rank)), ...index.slice(rank)]),
    );
  }

  matmul(other) {
    const shape = [
      ...widest([this.shape.slice(0, -2), other.shape.slice(0, -2)]),
      this.shape.at(-2),
      other.shape.at(-1),
    ];
    return Reference.from(shape, (index) => {
      let total = 0;
      for (let k = 0; k < this.shape.at(-1); k++) total += this.at(index.with(-1, k)) * other.at(index.with(-2, k));
      return total;
    });
  }
}

function widest(shapes) {
  const rank = Math.max(...shapes.map((shape) => shape.length));
  return Array.from(
    { length: rank },
    (_, i) => shapes.map((shape) => shape.at(i - rank) ?? 1).find((length) => length !== 1) ?? 1,
  );
}

const ELEMENTWISE = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  pow: (a, b) => a ** b,
  maximum: Math.max,
  minimum: Math.min,
  eq: (a, b) => a === b,
  ne: (a, b) => a !== b,
  lt: (a, b) => a < b,
  le: (a, b) => a <= b,
  gt: (a, b) => a > b,
  ge: (a, b) => a >= b,
  neg: (a) => -a,
  square: (a) => a * a,
  abs: Math.abs,
  relu: (a) => Math.max(a, 0),
  sqrt: Math.sqrt,
  exp: Math.exp,
  log: Math.log,
  tanh: Math.tanh,
  sigmoid: (a) => 1 / (1 + Math.exp(-a)),
  copy: (a) => a,
};
for (const [name, f] of Object.entries(ELEMENTWISE)) {
  Reference.prototype[name] = function (...others) {
    return this.zip(f, ...others);
  };
}

const total = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b));
const FOLDS = {
  sum: total,
  mean: (values) => total(values) / values.length,
  max: largest,
  min: (values) => values.reduce((a, b) => Math.min(a, b)),
  argmax: (values) => values.indexOf(largest(values)),
};
for (const [name, f] of Object.entries(FOLDS)) {
  Reference.prototype[name] = function (axis, options) {
    return this.fold(f, axis, options);
  };
}

/** The tolerance is a share of the largest expected value, or of one. */
export async function assertMatches(tensor, expected, tolerance = 1e-5, what = 'result') {
  assert.deepEqual(tensor.shape, expected.shape, `${what}: shape`);
  const actual = await tensor.read();
  const scale = expected.data.reduce(
    (most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most),
    1,
  );
  for (const [i, value] of expected.data.entries()) {
    const found = Number(actual[i]);
    if (Object.is(found, value) || Math.abs(found - value) <= tolerance * scale) continue;
    assert.fail(`${what}: element ${i} is ${found}, not ${value}`);
  }
}
