// Opens the device that a command computes on, and closes it afterwards.

import { type Device, open } from '../index.js';

/** `name` is the value of `--device`. */
export async function withDevice<T>(name: string | undefined, work: (device: Device) => Promise<T>): Promise<T> {
  const device = await open(name);
  if (device.kind === 'cpu' && name === undefined && !process.env.FRESHET_DEVICE) {
    console.error('No GPU found, so the CPU device serves. `freshet doctor` says why.');
  }
  let result: T;
  try {
    result = await work(device);
  } catch (error) {
    // Closing after a fault can fail with the same fault, which must not replace the first report.
    await device.close().catch(() => {});
    throw error;
  }
  await device.close();
  return result;
}
