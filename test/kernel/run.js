// Runs a kernel on data, with the code printed for the CPU.

import { DTYPES } from '../../dist/base/dtype.js';
import { fromBf16Bits, fromF16Bits, toBf16Bits, toF16Bits } from '../../dist/base/half.js';
import { buildCpuKernel } from '../../dist/kernel/print-js.js';

const ENCODE = { f16: toF16Bits, bf16: toBf16Bits, i64: BigInt, u64: BigInt };
const DECODE = { f16: fromF16Bits, bf16: fromBf16Bits };

const triple = (size) => [...[size].flat(), 1, 1].slice(0, 3);

/**
 * An array argument is a list of values, or a length for zeros. Resolves to the arrays that the kernel writes, as
 * plain arrays, or rejects with its fault.
 */
export async function run(kernel, shape, given) {
  const { params, sites } = kernel.program;
  const block = triple(shape.block ?? 64);
  const threads = shape.blocks ? triple(shape.blocks).map((count, axis) => count * block[axis]) : triple(shape.threads);
  const blocks = threads.map((count, axis) => Math.ceil(count / block[axis]));
  const args = params.map(({ name, dtype, array }) => {
    const [value, Storage] = [given[name], DTYPES[dtype].storage];
    if (!array) return value;
    return typeof value === 'number' ? new Storage(value) : Storage.from(value, ENCODE[dtype] ?? Number);
  });
  const fault = (site, index, bound) => {
    throw Object.assign(new Error(), sites[site], { index, bound });
  };
  const launch = { args, blocks, block, threads, sharedBytes: 0, fault };
  buildCpuKernel(kernel.program)(launch, 0, blocks[0] * blocks[1] * blocks[2]);
  return Object.fromEntries(
    params.flatMap(({ name, dtype, writes }, at) => (writes ? [[name, Array.from(args[at], DECODE[dtype])]] : [])),
  );
}
