// Opens the device that a command computes on, and closes it afterwards.

import { type Device, type Group, open, openGroup } from '../index.js';

function noteFallback(device: Device, name: string | undefined): void {
  if (device.kind === 'cpu' && name === undefined && !process.env.FRESHET_DEVICE && !device.info.whyNoGpu) {
    console.error('No GPU found, so the CPU device serves. `freshet doctor` says why.');
  }
}

/** `name` is the value of `--device`. */
export async function withDevice<T>(name: string | undefined, work: (device: Device) => Promise<T>): Promise<T> {
  const device = await open(name);
  noteFallback(device, name);
  const result = await work(device).catch(async (error: unknown) => {
    // Closing after a fault can fail with the same fault, which must not replace the first report.
    await device.close().catch(() => {});
    throw error;
  });
  await device.close();
  return result;
}

/** The same for a command that mpirun or srun may have started several times. */
export async function withGroup<T>(name: string | undefined, work: (group: Group) => Promise<T>): Promise<T> {
  const group = await openGroup(name);
  if (group.rank === 0) noteFallback(group.device, name);
  const result = await work(group).catch(async (error: unknown) => {
    // Closing would wait for collectives that the other ranks may never issue.
    if (group.size === 1) await group.close().catch(() => {});
    throw error;
  });
  await group.close();
  return result;
}
