// What CUDA's driver can do and HIP's cannot: early launches, conditional nodes, child kernels and a few queries.

import { CU } from '../gpu/driver/abi.js';
import type { Driver } from '../gpu/driver/driver.js';
import type { Conditionals, Extensions, MapFields } from '../gpu/vendor.js';
import { type Bound, bind, listAt, out, Struct, withList } from '../native.js';
import { CONDITIONAL_NODE, CUDA_ONLY, LAUNCH_ATTRIBUTE, LAUNCH_CONFIG, OWN_SIGNATURES } from './driver.js';
import { link } from './linker.js';

type Calls = Bound<typeof OWN_SIGNATURES>;

/** Switch nodes were the last kind of conditional node to be added, in CUDA 12.8. */
const CONDITIONALS_FROM_DRIVER = 12080;

const early = new Struct(LAUNCH_ATTRIBUTE.bytes)
  .set32(LAUNCH_ATTRIBUTE.id, CUDA_ONLY.LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
  .set32(LAUNCH_ATTRIBUTE.value, 1);
const config = new Struct(LAUNCH_CONFIG.bytes).set32(LAUNCH_CONFIG.count, 1);

function conditionals(calls: Calls): Conditionals {
  return {
    // NVRTC must be new enough to know `cudaGraphSetConditional`.
    oldestCompiler: 12040,
    create: (graph, context) => out(calls.conditionCreate, graph, context, 0, 0),
    add(graph, after, { condition, loops, bodies, context }) {
      const parameters = new Struct(CONDITIONAL_NODE.bytes)
        .set32(CONDITIONAL_NODE.nodeType, CUDA_ONLY.GRAPH_NODE_TYPE_CONDITIONAL)
        .set64(CONDITIONAL_NODE.handle, condition)
        .set32(CONDITIONAL_NODE.type, loops ? CUDA_ONLY.GRAPH_COND_TYPE_WHILE : CUDA_ONLY.GRAPH_COND_TYPE_SWITCH)
        .set32(CONDITIONAL_NODE.size, bodies)
        .set64(CONDITIONAL_NODE.context, context);
      const node = withList(after, (list) => out(calls.graphAddNode, graph, list, 0, after.length, parameters.address));
      return { node, bodies: listAt(parameters.get64(CONDITIONAL_NODE.bodies), bodies) };
    },
    captureBody: (stream, body) => calls.captureInto(stream, body, 0, 0, 0, CU.STREAM_CAPTURE_MODE_RELAXED),
  };
}

/** Four lists of up to five axes, innermost first: sizes, strides, the box's sides, and the steps between its elements. */
const lists = new Struct(4 * 40);

function encodeMap(
  calls: Calls,
  to: number,
  { address, bytes, shape, steps, rows, columns, swizzled, tf32 }: MapFields,
): boolean {
  const rank = shape.length;
  for (let axis = 0; axis < rank; axis++) {
    lists.set64(8 * axis, shape[rank - 1 - axis]).set64(40 + 8 * axis, steps[rank - 2 - axis] ?? 0);
    lists.set32(80 + 4 * axis, [columns, rows][axis] ?? 1).set32(120 + 4 * axis, 1);
  }
  const type = CUDA_ONLY[`TENSOR_MAP_DATA_TYPE_${tf32 ? 'TFLOAT32' : `UINT${8 * bytes}`}` as keyof typeof CUDA_ONLY];
  const swizzle =
    CUDA_ONLY[`TENSOR_MAP_SWIZZLE_${swizzled ? `${columns * bytes}B` : 'NONE'}` as keyof typeof CUDA_ONLY];
  const addresses = [0, 40, 80, 120].map((offset) => lists.address + offset);
  const promotion = CUDA_ONLY.TENSOR_MAP_L2_PROMOTION_L2_128B;
  return calls.status.encodeMap(to, type, rank, address, ...addresses, 0, swizzle, promotion, 0) === 0;
}

export function cudaExtensions(driver: Omit<Driver, 'extensions'>): Extensions {
  const calls = bind(driver.handle, OWN_SIGNATURES, driver.fail);
  return {
    conditionals: driver.version >= CONDITIONALS_FROM_DRIVER ? conditionals(calls) : undefined,
    link: (code, compilerPath) => link(calls, driver, code, compilerPath),
    allowShared: (code, bytes) =>
      calls.functionSet(code, CUDA_ONLY.FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes),
    encodeMap: (to, fields) => encodeMap(calls, to, fields),
    parameterBytes(code) {
      const sizes: number[] = [];
      const result = new Struct(16);
      while (calls.status.functionParameter(code, sizes.length, result.address, result.address + 8) === 0)
        sizes.push(result.get64(8));
      return sizes;
    },
    launchEarly(stream, code, sizes, sharedBytes, parameters) {
      for (let i = 0; i < 6; i++) config.set32(LAUNCH_CONFIG.dimensions + 4 * i, sizes[i]);
      config.set32(LAUNCH_CONFIG.sharedBytes, sharedBytes).set64(LAUNCH_CONFIG.stream, stream);
      config.set64(LAUNCH_CONFIG.attributes, early.address);
      return calls.status.launchWith(config.address, code, parameters, 0);
    },
  };
}
