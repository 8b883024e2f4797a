// Lets an asynchronous function read or write tensors at the place that its call has in the order of commands.

import { Mode } from '../command/command.js';
import { unscoped } from '../runtime/api/array.js';
import { DeviceBuffer } from '../runtime/api/buffer.js';
import type { Device } from '../runtime/api/device.js';
import { refuseInRecording } from '../runtime/graph/recording.js';
import { Lease } from '../runtime/order/lease.js';
import { Tensor } from './tensor.js';

export type Work<T> = (aliases: ReadonlyMap<Tensor, Tensor>) => Promise<T>;

export async function reserve<T>(
  device: Device,
  tensors: readonly Tensor[],
  what: string,
  work: Work<T>,
  only?: 'reads',
): Promise<T> {
  const { context } = device;
  refuseInRecording(what);
  context.checkOpen();
  const extents = tensors.map((x) =>
    unscoped(() => new DeviceBuffer(x.stream, x.storage, x.dtype, x.offset, x.extent, x)),
  );
  const uses = extents.map((extent) => extent.use(context, only ? Mode.Read : Mode.Write, `A tensor of ${what}`));
  // The tensors' own streams may come to wait behind the lease.
  const stream = unscoped(() => device.stream());
  const lease = new Lease(context, uses);
  const aliasOf = (x: Tensor): Tensor => unscoped(() => new Tensor(stream, lease.alias(x).storage, x.offset, x.layout));
  try {
    return await lease.run(what, () => work(new Map(tensors.map((x) => [x, aliasOf(x)]))));
  } finally {
    stream.free();
  }
}
