// A matmul and a reduction whose rows are shared among devices. Each part is copied back while the others are still
// being computed.

import { isNarrowFloat } from '../base/dtype.js';
import { type Device, DeviceLost, type Stream, scope, type Tensor } from '../index.js';
import { Balancer, type Chunk, unlessLost } from './balancer.js';

export interface PartitionOptions {
  /** Rows in a chunk. A reduction's rounding depends on this, and not on which device did what. */
  readonly chunkRows?: number;
  readonly signal?: AbortSignal;
}

type Devices = readonly Device[] | Balancer;

const CHUNKS_EACH = 8;

function checkOperand(x: Tensor, op: string, axes: number): void {
  if (x?.shape?.length >= axes) return;
  throw new TypeError(`${op} takes tensors of ${axes} or more axes, not ${String(x)}.`);
}

/** Gives `part` each chunk's rows on the device that is to do it, and gathers the results along the first axis. */
async function partition(
  devices: Devices,
  x: Tensor,
  options: PartitionOptions,
  rowsOf: (chunk: Chunk) => [number, number],
  part: (rows: Tensor) => Tensor,
): Promise<Tensor> {
  const balancer = devices instanceof Balancer ? devices : new Balancer(devices);
  const [items] = x.shape;
  const { chunkRows: chunkItems = Math.ceil(items / (CHUNKS_EACH * balancer.devices.length)), signal } = options;
  const allocate = ({ dtype, shape: partShape }: Tensor): Tensor => {
    const [, length] = rowsOf({ index: Math.ceil(items / chunkItems) - 1, start: 0, end: items });
    const shape = partShape.with(0, length);
    const size = shape.reduce((a, b) => a * b);
    return scope(() => x.stream.empty(dtype, size).asTensor(shape));
  };
  // Chunks are enqueued as devices become free, and by then the program may have changed or freed x.
  const snapshot = x.copy();
  const merging: Stream = x.device.stream();
  let whole: Tensor | undefined;
  try {
    await balancer.run({
      items,
      chunkItems,
      signal,
      work: ({ start, end }, stream) => part(snapshot.slice(0, start, end).to(stream)),
      merge(chunk, result) {
        const target = whole ?? allocate(result);
        whole = target;
        scope(() => merging.copy(target.slice(0, ...rowsOf(chunk)), result));
      },
    });
    // x's stream may be a manual one, and a device may yet be lost while its part is on the way.
    await merging.finished();
    return whole as Tensor;
  } catch (error) {
    whole?.free();
    throw error;
  } finally {
    snapshot.free();
    merging.free();
  }
}

/** `a.matmul(b)` for matrices, on a's device. It uses the operands as they are at this call. */
export async function partitionedMatmul(
  devices: Devices,
  a: Tensor,
  b: Tensor,
  options: PartitionOptions & { readonly precision?: 'f32' | 'tf32' } = {},
): Promise<Tensor> {
  for (const operand of [a, b]) checkOperand(operand, 'partitionedMatmul', 2);
  if (a.shape.length + b.shape.length > 4 || a.shape[1] !== b.shape[0]) {
    throw new RangeError(
      `partitionedMatmul takes matrices with equal inner lengths, not [${a.shape.join(', ')}] and [${b.shape.join(', ')}].`,
    );
  }
  if (a.size === 0 || b.size === 0) return a.matmul(b.to(a.stream));
  const balancer = devices instanceof Balancer ? devices : new Balancer(devices);
  const copies = new Map(
    balancer.devices.map((device) => [device, unlessLost(() => (device === b.device ? b.copy() : b.to(device)))]),
  );
  try {
    const { precision } = options;
    return await partition(
      balancer,
      a,
      options,
      ({ start, end }) => [start, end],
      (rows) => {
        const copy = copies.get(rows.device);
        if (copy instanceof DeviceLost) throw copy;
        return rows.matmul(copy as Tensor, { precision });
      },
    );
  } finally {
    for (const copy of copies.values()) if (!(copy instanceof DeviceLost)) copy.free();
  }
}

/** The sum, largest or smallest of x's rows, on its device. It uses x as it is at this call. */
export async function partitionedReduce(
  devices: Devices,
  x: Tensor,
  reduction: 'sum' | 'max' | 'min',
  options: PartitionOptions = {},
): Promise<Tensor> {
  checkOperand(x, 'partitionedReduce', 1);
  if (!['sum', 'max', 'min'].includes(reduction))
    throw new RangeError(`The reduction is 'sum', 'max' or 'min', not ${String(reduction)}.`);
  if (x.size === 0) return x[reduction](0);
  const narrow = isNarrowFloat(x.dtype);
  const parts = await partition(
    devices,
    x,
    options,
    ({ index }) => [index, index + 1],
    (rows) => (narrow ? rows.cast('f32') : rows)[reduction](0, { keepDims: true }),
  );
  try {
    return scope(() => (narrow ? parts[reduction](0).cast(x.dtype) : parts[reduction](0)));
  } finally {
    parts.free();
  }
}
