// Runs a kernel on data, on the device that FRESHET_DEVICE names.

import { after } from 'node:test';
import { open } from 'freshet';

const gpu = await open();
after(() => gpu.close());

export const { info } = gpu;

/**
 * An array argument is a list of values, or a length for zeros. Resolves to the arrays that the kernel writes, as
 * plain arrays, or rejects with its fault.
 */
export async function run(kernel, shape, args) {
  const { params } = kernel.program;
  const stream = gpu.stream();
  const prepare = ({ name, dtype, array }) => {
    const given = args[name];
    if (!array) return given;
    if (typeof given === 'number') return stream.zeros(dtype, given);
    return stream.upload(given.map(dtype === 'i64' || dtype === 'u64' ? BigInt : Number), { dtype });
  };
  try {
    const values = Object.fromEntries(params.map((param) => [param.name, prepare(param)]));
    stream.launch(kernel, shape, values);
    const read = async ({ name }) => [name, [...(await stream.download(values[name]))]];
    return Object.fromEntries(await Promise.all(params.filter((param) => param.writes).map(read)));
  } finally {
    stream.free();
  }
}
