// cuBLASLt's and hipBLASLt's functions: column-major matmuls, with a workspace.

import { DTYPES } from '../../dist/base/dtype.js';
import { decodeElements, encodeElements, hostArray } from '../../dist/base/elements.js';
import { bytesAt, demand, get32, get64, put32, put64 } from './status.js';

/** So large that a graph's third independent matmul has to wait for a workspace. */
const WORKSPACE_BYTES = 5 << 20;
const TYPES = { 0: 'f32', 1: 'f64', 2: 'f16', 14: 'bf16', 28: 'f8_e4m3' };
const ACTIVATIONS = {
  4: (x) => x,
  6: (x) => Math.max(x, 0),
  36: (x) => 0.5 * x * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3))),
};

function decoded(dtype, stored) {
  const values = hostArray(dtype, stored.length);
  decodeElements(dtype, stored, values, 0);
  return values;
}

/** `table` is the vendor's, for its constants. */
export function blasFunctions(prefix, card, { constants: LT, heuristicResult }) {
  const { memory } = card;
  const object = (name, kind, create) => ({
    [`${name}Create`]: create ?? ((result) => put64(result, card.add(kind, {}))),
    [`${name}Destroy`]: (handle) => card.remove(kind, handle),
    [`${name}SetAttribute`](handle, attribute, value, bytes) {
      card.get(kind, handle)[attribute] = bytes === 8 ? get64(value) : get32(value);
    },
  });
  const matrixOf = (address, handle, transposed) => {
    const { type, rows, columns, leading, ...set } = card.get('layout', handle);
    const [batch, stride] = [set[LT.MATRIX_LAYOUT_BATCH_COUNT] ?? 1, set[LT.MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] ?? 0];
    demand(leading >= rows, "a matrix's columns overlap");
    const length = (batch - 1) * stride + (columns - 1) * leading + rows;
    const at = (b, i, j) => b * stride + (transposed ? j + i * leading : i + j * leading);
    const shape = transposed ? [columns, rows] : [rows, columns];
    return {
      dtype: TYPES[type],
      batch,
      shape,
      at,
      ranges: memory.ranges(address, DTYPES[TYPES[type]].bytes * length),
      view: () => memory.view(DTYPES[TYPES[type]].storage, address, length),
    };
  };
  const functions = {
    ...object('', 'library handle'),
    ...object('MatmulDesc', 'description', (result, _compute, _scale) => put64(result, card.add('description', {}))),
    ...object('MatmulPreference', 'preference'),
    ...object('MatrixLayout', 'layout', (result, type, rows, columns, leading) =>
      put64(result, card.add('layout', { type, rows, columns, leading })),
    ),
    MatmulAlgoGetHeuristic(library, _description, a, _b, _c, _d, preference, _most, result, count) {
      card.get('library handle', library);
      card.get('preference', preference);
      put32(count, card.get('layout', a).type in TYPES);
      put64(result + heuristicResult.workspaceBytes, WORKSPACE_BYTES);
    },
    Matmul(
      _library,
      description,
      alpha,
      a,
      aLayout,
      b,
      bLayout,
      beta,
      _c,
      _cLayout,
      d,
      dLayout,
      _algorithm,
      workspace,
      bytes,
      stream,
    ) {
      const set = { ...card.get('description', description) };
      const left = matrixOf(a, aLayout, set[LT.MATMUL_DESC_TRANSA] === LT.OP_T);
      const right = matrixOf(b, bLayout, set[LT.MATMUL_DESC_TRANSB] === LT.OP_T);
      const product = matrixOf(d, dLayout, false);
      const { dtype } = product;
      const [[m, k], [, n]] = [left.shape, right.shape];
      demand(`${right.shape[0]},${product.shape}` === `${k},${m},${n}`, 'the shapes make no product');
      demand(
        bytesAt(alpha, 8)[dtype === 'f64' ? 'readDoubleLE' : 'readFloatLE']() === 1 && get32(beta) === 0,
        'the double only overwrites',
      );
      demand(bytes >= WORKSPACE_BYTES && workspace % 256 === 0, 'the workspace is small or misaligned');
      if (left.dtype === 'f8_e4m3') {
        demand(set[LT.MATMUL_DESC_TRANSA] === LT.OP_T && set[LT.MATMUL_DESC_TRANSB] === LT.OP_N, 'fp8 must be TN');
        demand(
          [a, b, d, k, 2 * m].every((bytes) => bytes % 16 === 0),
          'fp8 must be aligned to 16 bytes',
        );
      }
      const activate = ACTIVATIONS[set[LT.MATMUL_DESC_EPILOGUE]];
      const bias = activate ? set[LT.MATMUL_DESC_BIAS_POINTER] : 0;
      const run = () => {
        if (card.skipsKernels) return;
        const [x, y] = [left, right].map((operand) => decoded(operand.dtype, operand.view()));
        const z = new Float64Array(product.view().length);
        const shifts = bias && decoded(dtype, memory.view(DTYPES[dtype].storage, bias, m));
        for (let p = 0; p < product.batch; p++) {
          for (let e = 0; e < m * n; e++) {
            const [i, j] = [e % m, Math.floor(e / m)];
            let sum = 0;
            for (let t = 0; t < k; t++) sum += x[left.at(p, i, t)] * y[right.at(p, t, j)];
            z[product.at(p, i, j)] = bias ? activate(sum + shifts[i]) : sum;
          }
        }
        product.view().set(encodeElements(dtype, z));
      };
      const reads = [...left.ranges, ...right.ranges, ...memory.ranges(bias, bias && DTYPES[dtype].bytes * m)];
      const writes = [...product.ranges, ...memory.ranges(workspace, bytes)];
      card.submit(stream, 'library kernel', { name: 'a matmul', reads, writes, run });
    },
  };
  return Object.fromEntries(Object.entries(functions).map(([name, body]) => [prefix + name, body]));
}
