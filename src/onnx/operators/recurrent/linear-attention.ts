// Linear attention, whose state is a matrix for each head.

import { memoise } from '../../../base/containers/memoise.js';
import { kernel, type Tensor } from '../../../index.js';
import type { Node } from '../../node.js';
import { asType, choiceOf, dense, expectLengths, expectRank, type Operators, without } from '../operands.js';
import { repeated } from '../shapes.js';

/**
 * The columns of a state are independent, so a thread keeps one in registers through all the steps. Each state head has
 * READERS query heads, and DECAYS factors at each step: none, one, or one for each row.
 */
const attend = memoise((KEY: number, VALUE: number, READERS: number, DECAYS: number, DELTA: boolean, KEEPS: boolean) =>
  kernel(
    {
      q: 'f32[]',
      k: 'f32[]',
      v: 'f32[]',
      decay: 'f32[]',
      beta: 'f32[]',
      state: 'f32[]',
      y: 'f32[]',
      states: 'f32[]',
      steps: 'i32',
      heads: 'i32',
    },
    ({ q, k, v, decay, beta, state, y, states, steps, heads }, t, { KEY, VALUE, READERS, DECAYS, DELTA, KEEPS }) => {
      const [matrix, column] = [Math.trunc(t.global.x / VALUE), t.global.x % VALUE];
      const own = t.array('f32', KEY);
      for (let i = 0; i < KEY; i++) own[i] = state[(matrix * KEY + i) * VALUE + column];
      for (let step = 0; step < steps; step++) {
        const at = (Math.trunc(matrix / heads) * steps + step) * heads + (matrix % heads);
        if (DECAYS > 0) for (let i = 0; i < KEY; i++) own[i] *= decay[DECAYS === 1 ? at : at * KEY + i];
        let value = v[at * VALUE + column];
        if (DELTA) {
          for (let i = 0; i < KEY; i++) value -= own[i] * k[at * KEY + i];
          value *= beta[at];
        }
        for (let i = 0; i < KEY; i++) own[i] += k[at * KEY + i] * value;
        if (KEEPS) for (let i = 0; i < KEY; i++) states[(at * KEY + i) * VALUE + column] = own[i];
        for (let reader = at * READERS; reader < (at + 1) * READERS; reader++) {
          let sum = 0;
          for (let i = 0; i < KEY; i++) sum += own[i] * q[reader * KEY + i];
          y[reader * VALUE + column] = sum;
        }
      }
      for (let i = 0; i < KEY; i++) state[(matrix * KEY + i) * VALUE + column] = own[i];
    },
    {
      name: 'linearAttention',
      writes: ['state', 'y', 'states'],
      constants: { KEY, VALUE, READERS, DECAYS, DELTA, KEEPS },
    },
  ),
);

function linearAttention(node: Node): Tensor[] {
  const { device } = node;
  const [batch, steps, width] = expectRank(node.tensor(0), 'query', 3).lengths;
  const [queryHeads, keyHeads] = [node.int('q_num_heads'), node.int('kv_num_heads')];
  const heads = node.int('v_num_heads', 0) || keyHeads;
  const outputHeads = Math.max(queryHeads, heads);
  const [keySize, valueSize] = [Number(width) / queryHeads, Number(node.lengths(2)[2]) / heads];
  if (![keySize, valueSize, heads / keyHeads, outputHeads / heads, outputHeads / queryHeads].every(Number.isInteger))
    throw new RangeError(
      `Its inputs do not divide into ${queryHeads} query, ${keyHeads} key and ${heads} value heads.`,
    );
  const byHead = (input: number, own: number, wanted: number, size: number): Tensor => {
    const x = expectLengths(asType(node.tensor(input), 'f32'), `Input ${input}`, [batch, steps, own * size]);
    return dense(repeated(x.reshape([batch, steps, own, size]), 2, wanted / own));
  };
  const rule = choiceOf(node, 'update_rule', ['gated_delta', 'linear', 'gated', 'delta']);
  const decays = !rule.includes('gated') ? 0 : node.lengths(4)[2].equals(heads) ? 1 : keySize;
  const matrices = [batch, heads, keySize, valueSize];
  const args = {
    q: byHead(0, queryHeads, outputHeads, keySize),
    k: byHead(1, keyHeads, heads, keySize),
    v: byHead(2, heads, heads, valueSize),
    decay: decays > 0 ? byHead(4, heads, heads, decays).exp() : device.zeros([1]),
    beta: rule.includes('delta') ? byHead(5, node.lengths(5)[2].equals(1) ? 1 : heads, heads, 1) : device.zeros([1]),
    state: node.has(3) ? expectLengths(node.tensor(3), 'past_state', matrices).cast('f32') : device.zeros(matrices),
    y: device.zeros([batch, steps, outputHeads * valueSize]),
    states: device.zeros(node.wants(2) ? matrices.toSpliced(1, 0, steps) : [1]),
    steps,
    heads,
  };
  const chosen = attend(keySize, valueSize, outputHeads / heads, decays, rule.includes('delta'), node.wants(2));
  // There are few threads, and small blocks spread them over more multiprocessors.
  args.q.stream.launch(chosen, { threads: batch.mul(heads * valueSize), block: 32 }, args);
  const y = asType(args.y.mul(node.float('scale', 0) || keySize ** -0.5), node.dtype(0));
  return [y, ...[args.state, args.states].map((x) => asType(x, node.dtype(node.has(3) ? 3 : 0)))];
}

export const LINEAR_ATTENTION: Operators = {
  LinearAttention: linearAttention,
  'com.microsoft.LinearAttention': without(['state_window'], linearAttention),
};
