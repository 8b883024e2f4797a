// Devices for tests. The suite runs on whichever one FRESHET_DEVICE names.

import { after } from 'node:test';
import { open } from 'freshet';

/** Closed when the file's tests end, which fails them if a fault went unseen. */
export async function device(options) {
  const gpu = await open(undefined, options);
  after(() => gpu.close());
  return gpu;
}

/** The same, opened with these variables set. */
export async function deviceWith(variables) {
  const gpu = await openWith(variables);
  after(() => gpu.close());
  return gpu;
}

/** The device, and beside the CPU device another that runs the kernels which a small GPU would get. */
export async function tunedDevices() {
  const gpu = await device();
  if (gpu.kind !== 'cpu') return [[gpu.name, gpu]];
  if (gpu.info.parallel) return [["cpu, with a GPU's kernels", gpu]];
  const other = await openWith({ FRESHET_GPU_KERNELS: '1' });
  after(() => other.close());
  return [
    ['cpu', gpu],
    ["cpu, with a GPU's kernels", other],
  ];
}

/** A GPU's kernels are slow on the CPU device, so a plain run gives them a sample of some cases. CI's other steps give them all. */
export function takesSample(gpu) {
  const { FRESHET_TEST_FULL, FRESHET_CHECK, FRESHET_GPU_KERNELS } = process.env;
  return gpu.kind === 'cpu' && gpu.info.parallel && !(FRESHET_TEST_FULL || FRESHET_CHECK || FRESHET_GPU_KERNELS);
}

function openWith(variables) {
  const before = { ...process.env };
  Object.assign(process.env, variables);
  const opening = open();
  for (const name of Object.keys(variables)) {
    if (name in before) process.env[name] = before[name];
    else delete process.env[name];
  }
  return opening;
}

/** Two devices: simulated ones, or one card opened twice. They close when the file's tests end. */
export async function pair(variables = {}) {
  const first = await openWith(variables);
  const second = await openWith(first.kind === 'cpu' ? { ...variables, FRESHET_DEVICE: 'cpu:1' } : variables);
  after(() => Promise.all([first.close(), second.close()]));
  return [first, second];
}

/** Opens a device with these variables set. */
export async function withEnvironment(variables, body) {
  const gpu = await openWith(variables);
  try {
    return await body(gpu);
  } finally {
    await gpu.close();
  }
}

/** A device and its thread, for a test that loses it. */
export function openWithThread(name) {
  const started = new Promise((resolve) => process.once('worker', resolve));
  return Promise.all([open(name), started]);
}

/** For a test in which the host acts while a kernel runs. */
export const needsConcurrency = {
  skip: process.env.FRESHET_DOUBLE !== undefined && "the driver's double runs a graph in one piece",
};

/** The bytes in use once earlier tests' garbage has gone, so that a collection cannot lower them during a check for leaks. */
export async function settledBytes(gpu) {
  gpu.context.collector.collect();
  await new Promise((resolve) => setTimeout(resolve));
  return (await gpu.memory()).liveBytes;
}
