// Devices for tests. The suite runs on whichever one FRESHET_DEVICE names.

import { after } from 'node:test';
import { open } from 'freshet';
import { retune } from '../../dist/tensor/fusion/tuning.js';

/** Closed when the file's tests end, which fails them if a fault went unseen. */
export async function device(options) {
  const gpu = await open(undefined, options);
  after(() => gpu.close());
  return gpu;
}

/** The device, and beside the CPU device another that runs the kernels which a small GPU would get. */
export async function tunedDevices() {
  const gpu = await device();
  if (gpu.kind !== 'cpu') return [[gpu.name, gpu]];
  const other = await device();
  retune(other.context, { parallel: true, warpSize: 32, processors: 4 });
  return [
    ['cpu', gpu],
    ["cpu, with a GPU's kernels", other],
  ];
}

/** Opens a device with these variables set. */
export async function withEnvironment(variables, body) {
  const before = { ...process.env };
  Object.assign(process.env, variables);
  const opening = open();
  for (const name of Object.keys(variables)) {
    if (name in before) process.env[name] = before[name];
    else delete process.env[name];
  }
  const gpu = await opening;
  try {
    return await body(gpu);
  } finally {
    await gpu.close();
  }
}
