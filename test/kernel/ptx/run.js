// Runs CUDA C as a raw kernel, on the device that FRESHET_DEVICE names.

import { rawKernel } from 'freshet';
import { device } from '../../support/devices.js';
import { needsNvrtc } from './nvrtc.js';

export const gpu = await device();

/** A test's options: it needs NVRTC, and an NVIDIA card of this architecture or the CPU device. */
export function needs(arch = 75) {
  const lacks = gpu.kind === 'hip' ? 'it is written for CUDA' : gpu.info.arch < arch && `it needs sm_${arch}`;
  return { skip: needsNvrtc.skip || lacks };
}

const DTYPES = new Map([
  [Int32Array, 'i32'],
  [Uint32Array, 'u32'],
  [Uint8Array, 'u8'],
  [Float32Array, 'f32'],
  [Float64Array, 'f64'],
  [BigUint64Array, 'u64'],
  [BigInt64Array, 'i64'],
]);

/** The arguments are typed arrays, in the order of the C parameters. Resolves to what they hold afterwards. */
export async function run(source, shape, arrays, options = {}) {
  const each = (make) => Object.fromEntries(Object.entries(arrays).map(([name, array]) => [name, make(array)]));
  const schema = each((array) => `${DTYPES.get(array.constructor)}[]`);
  const kernel = rawKernel(schema, source, { accesses: each(() => 'readwrite'), ...options });
  const stream = gpu.stream();
  try {
    const buffers = each((array) => stream.upload(array));
    stream.launch(kernel, shape, buffers);
    const read = async ([name, buffer]) => [name, await stream.download(buffer)];
    return Object.fromEntries(await Promise.all(Object.entries(buffers).map(read)));
  } finally {
    stream.free();
  }
}
