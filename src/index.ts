// Freshet's public names. Each is a promise to users, so there are few.

import './tensor/create.js';
import './tensor/ops/math.js';
import './tensor/ops/shape.js';
import './tensor/recorded-graph.js';

export type { DType } from './base/dtype.js';
export { DeviceFault, DeviceLost, DeviceUnavailable, OutOfMemory } from './base/errors.js';
export type { DeviceInfo } from './command/protocol.js';
export { KernelError } from './kernel/error.js';
export { type Kernel, kernel, type Tile, type Vector } from './kernel/kernel.js';
export { rawKernel } from './kernel/raw.js';
export type { Thread } from './kernel/thread.js';
export { scope } from './runtime/array.js';
export { autotune } from './runtime/autotune.js';
export type { DeviceBuffer } from './runtime/buffer.js';
export type { Device } from './runtime/device.js';
export type { StreamEvent } from './runtime/event.js';
export type { HostBuffer, UnifiedBuffer } from './runtime/host-buffer.js';
export { open } from './runtime/open.js';
export { pipeline } from './runtime/pipeline.js';
export type { Stream } from './runtime/stream.js';
export { adaptive } from './tensor/adaptive.js';
export { valueAndGrad } from './tensor/autograd.js';
export { compile } from './tensor/compile.js';
export { branch, cond, whileLoop } from './tensor/control.js';
export { concat } from './tensor/ops/shape.js';
export { tensorScatter } from './tensor/ops/tensor-scatter.js';
export type { Random } from './tensor/random.js';
export type { DeviceGraph } from './tensor/recorded-graph.js';
export type { Tensor } from './tensor/tensor.js';
export { mapTensors, tensorsOf } from './tensor/trees.js';
