// Freshet's side of the sweep: makes a case's operands, summarises its results, and times it. sweep.py mirrors this file.

import { customOp, scope, stack, tensorsOf, valueAndGrad } from '../../dist/index.js';
import { OPS } from './ops.js';
import { FLOATS, PERIOD } from './plan.js';
import { sizeOf } from './shapes.js';

/** The numbers in a result's summary. */
const PARTS = 16;
/** A stream that waits for a compiler starts only the next few compilations, so it takes several to keep all compilers busy. */
const STREAMS = 4;
/** A timed round lasts about this long, and repeats its step at most so often. */
export const TIMING = { rounds: 3, roundMs: 1.5, mostSteps: 200 };

/** A loss that costs no kernel, and whose gradient for the result is `weights`, as PyTorch's `grad_outputs` is. */
const lossOf = customOp({
  forward: (_result, _weights, zero) => zero,
  gradient: (_, { inputs: [, weights] }) => [weights],
});

export class Runner {
  #gpu;
  #random;
  #zero;
  #uniform;
  #streams;
  #stream;

  /** No operand or result has over `most` elements. */
  constructor(gpu, seed, most) {
    this.#gpu = gpu;
    this.#random = gpu.random(seed);
    this.#zero = gpu.zeros([]);
    this.#streams = Array.from({ length: STREAMS }, () => gpu.stream());
    this.#uniform = scope(() => this.#random.uniform([PERIOD]).tile([Math.ceil(most / PERIOD) + 1]));
  }

  /** One period of the numbers that operands are made from. */
  readUniform() {
    return this.#uniform.slice(0, 0, PERIOD).useOnce((period) => period.read());
  }

  /** For each pass, a summary of each of its results. It enqueues all its work at the call, on the next stream in turn. */
  summarise(one) {
    this.#stream = this.#streams[(this.#streams.indexOf(this.#stream) + 1) % STREAMS];
    const reads = {};
    scope(() => {
      for (const [pass, step] of Object.entries(this.#stepsOf(one)))
        reads[pass] = Promise.all(tensorsOf(step()).map((result) => this.#summaryOf(result, one.moments)));
    });
    return Promise.all(Object.entries(reads).map(async ([pass, read]) => [pass, await read])).then(Object.fromEntries);
  }

  /** Resolves when the last `summarise`'s stream has room for more. */
  get ready() {
    return this.#stream.ready;
  }

  /** The microseconds of each pass, by the wall clock until the device has finished. */
  async time(one) {
    const { main } = this.#gpu;
    this.#stream = main;
    let steps;
    const held = scope(() => {
      const kept = [];
      steps = this.#stepsOf(one, kept);
      return kept;
    });
    const times = {};
    for (const [pass, step] of Object.entries(steps)) {
      const round = async (count) => {
        await main.finished();
        const startedAt = performance.now();
        for (let i = 0; i < count; i++) scope(() => void step());
        await main.finished();
        return (performance.now() - startedAt) / count;
      };
      await round(1);
      const count = Math.min(TIMING.mostSteps, Math.ceil(TIMING.roundMs / (await round(2))));
      const rounds = [];
      while (rounds.length < TIMING.rounds) rounds.push(await round(count));
      times[pass] = 1000 * Math.min(...rounds);
    }
    for (const tensor of held) tensor.free();
    return times;
  }

  #numbers(shape, offset) {
    return this.#uniform
      .on(this.#stream)
      .slice(0, offset, offset + sizeOf(shape))
      .reshape(shape);
  }

  #operand({ stored, offset, low, high, dtype, sorted, axes, start }) {
    return scope(() => {
      const spread = this.#numbers(stored, offset)
        .mul(high - low)
        .add(low);
      const ordered = sorted ? spread.sort(-1, { descending: sorted === 'descending' }).values : spread;
      return (FLOATS.includes(dtype) ? ordered : ordered.floor()).cast(dtype).permute(axes).slice(-1, start);
    });
  }

  /** The gradient's pass includes the forward one. `kept` gets the tensors that the steps use. */
  #stepsOf({ name, operands, values, dtype, varied }, kept = []) {
    const tensors = Object.fromEntries(Object.entries(operands).map(([key, one]) => [key, this.#operand(one)]));
    kept.push(...Object.values(tensors));
    const all = { ...values, ...tensors, gpu: this.#gpu, random: this.#random, dtype };
    const { run } = OPS[name];
    const forward = () => run(all);
    if (varied.length === 0) return { forward };
    const firstOf = (result) => result.values ?? result;
    const weights = scope(() => {
      const result = firstOf(forward());
      return this.#numbers(result.shape, 1).sub(0.5).cast(result.dtype);
    });
    kept.push(weights);
    const params = Object.fromEntries(varied.map((key) => [key, tensors[key]]));
    const differentiated = valueAndGrad((given) => lossOf(firstOf(run({ ...all, ...given })), weights, this.#zero));
    return { forward, gradient: () => differentiated(params)[1] };
  }

  /**
   * Sums of the elements with random weights, in f64. The distance between two results' sums is about that between the
   * results, so every element is checked and little is read.
   */
  #summaryOf(result, moments) {
    const { size, shape, dtype } = result;
    return scope(() => {
      const x = result.cast('f64').flatten();
      if (moments) return stack([x.mean(), x.square().mean()]);
      const terms = x.mul(this.#numbers([size], 2).sub(0.5));
      return terms
        .pad([[0, PARTS - (size % PARTS)]])
        .reshape([PARTS, -1])
        .sum(1);
    }).useOnce((sums) => sums.read().then((found) => ({ shape, dtype, sums: Array.from(found, String) })));
  }
}
