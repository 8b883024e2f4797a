// Measures the roofline's ceilings: a device's bandwidth in a copy, and its FLOP/s in a matmul of each precision.

import { messageOf } from '../base/errors.js';
import { type Device, type DeviceInfo, type DType, open, scope } from '../index.js';
import type { Ceilings, DeviceProfile } from './model.js';

/** A matmul's size is doubled until one takes this long. */
const LONG_ENOUGH_MS = 1;
const SIZES = {
  gpu: { copyBytes: 512 << 20, firstSide: 1024, lastSide: 8192, rounds: 4 },
  // The CPU device needs more rounds, since its code is optimised and its workers start only after the first few.
  cpu: { copyBytes: 8 << 20, firstSide: 256, lastSide: 256, rounds: 48 },
};

const sizesFor = ({ kind }: Device): typeof SIZES.gpu => SIZES[kind === 'cpu' ? 'cpu' : 'gpu'];

function precisionsOf({ kind, arch = 0 }: DeviceInfo): string[] {
  if (kind === 'cpu') return ['f32', 'f64'];
  return ['f32', 'f64', 'f16', ...(kind === 'hip' ? ['bf16'] : arch >= 80 ? ['bf16', 'tf32'] : [])];
}

/** The first, untimed call keeps the device busy while the rest are enqueued, so that no round includes a wait for the host. */
async function fastestMs(device: Device, work: () => void): Promise<number> {
  const marks = Array.from({ length: sizesFor(device).rounds + 1 }, () => {
    work();
    return device.main.record({ timing: true });
  });
  return Math.min(...(await Promise.all(marks.slice(1).map((mark, i) => mark.elapsedMs(marks[i])))));
}

async function copyRate(device: Device): Promise<number> {
  const length = Math.floor(Math.min(sizesFor(device).copyBytes, device.info.memoryBytes / 16) / 4);
  const [from, to] = [device.main.zeros('f32', length), device.main.zeros('f32', length)];
  const ms = await fastestMs(device, () => device.main.copy(to, from));
  from.free();
  to.free();
  return (8 * length) / (ms / 1000);
}

async function matmulRate(device: Device, precision: string): Promise<number> {
  const { firstSide, lastSide } = sizesFor(device);
  const options = { precision: precision === 'tf32' ? 'tf32' : 'f32' } as const;
  const dtype = (precision === 'tf32' ? 'f32' : precision) as DType;
  let best = 0;
  for (let side = firstSide; side <= lastSide; side *= 2) {
    // Zeros would draw less power than real data, and so run at a higher clock.
    const a = scope(() => device.random(0).normal([side, side]).cast(dtype));
    const ms = await fastestMs(device, () => a.matmul(a, options).free());
    a.free();
    best = Math.max(best, (2 * side ** 3) / (ms / 1000));
    if (ms > LONG_ENOUGH_MS) break;
  }
  return best;
}

async function measure(info: DeviceInfo): Promise<Ceilings> {
  const device = await open(`${info.kind}:${info.index}`);
  try {
    if (device.info.model !== info.model) throw new Error(`${device.name} here is ${device.info.model}`);
    const bytesPerSecond = Math.round(await copyRate(device));
    const operationsPerSecond: Record<string, number> = {};
    for (const precision of precisionsOf(info))
      operationsPerSecond[precision] = Math.round(await matmulRate(device, precision));
    return { bytesPerSecond, operationsPerSecond };
  } finally {
    // A fault has already ended the measurement, with the better message.
    await device.close().catch(() => {});
  }
}

/** Once for each model of device. One that cannot be measured gets a note, since the rest of its profile is still good. */
export async function addCeilings(devices: readonly DeviceProfile[]): Promise<void> {
  const measured = new Map<string, Promise<Ceilings>>();
  for (const device of devices.filter(({ spans }) => spans > 0)) {
    const { model } = device.info;
    if (!measured.has(model)) measured.set(model, measure(device.info));
    try {
      device.ceilings = await measured.get(model);
    } catch (error) {
      device.notes.push(`The roofline has no ceilings, since they could not be measured: ${messageOf(error)}`);
    }
  }
}
