// Freshet's public names. Each is a promise to users, so there are few.

/// <reference lib="esnext.disposable" preserve="true" />

import './tensor/ops/bitwise.js';
import './tensor/ops/convolution.js';
import './tensor/ops/fusing.js';
import './tensor/ops/math.js';
import './tensor/ops/indexing.js';
import './tensor/ops/matmul.js';
import './tensor/ops/norms.js';
import './tensor/ops/ordering.js';
import './tensor/ops/pooling.js';
import './tensor/ops/printing.js';
import './tensor/ops/reductions.js';
import './tensor/ops/search/selecting.js';
import './tensor/ops/search/statistics.js';
import './tensor/ops/shape.js';
import './tensor/ops/signal/fourier.js';
import './tensor/ops/signal/interpolate.js';
import './tensor/runtime-methods.js';

export type { DType, HostArray } from './base/dtype.js';
export { DeviceFault, DeviceLost, DeviceUnavailable, OutOfMemory } from './base/errors.js';
export type { Length } from './base/length.js';
export type { DeviceInfo, DeviceKind, KernelReport } from './command/protocol.js';
export { KernelError } from './kernel/error.js';
export { type Kernel, kernel } from './kernel/kernel.js';
export { rawKernel } from './kernel/raw.js';
export type {
  KernelArray,
  LocalArray,
  Matrix,
  RandomGenerator,
  Schema,
  Thread,
  Tile,
  Vector,
  View,
} from './kernel/thread.js';
export { type DeviceArray, scope } from './runtime/api/array.js';
export { autotune, type Tuned } from './runtime/api/autotune.js';
export type { DeviceBuffer } from './runtime/api/buffer.js';
export type { Device, MemoryUsage } from './runtime/api/device.js';
export type { StreamEvent } from './runtime/api/event.js';
export type { HostBuffer, UnifiedBuffer } from './runtime/api/host-buffer.js';
export type { LaunchShape } from './runtime/api/launch.js';
export { type OpenOptions, open } from './runtime/api/open.js';
export { pipeline } from './runtime/api/pipeline.js';
export type { LaunchArgs, Stream } from './runtime/api/stream.js';
export type { Group } from './runtime/distributed/group.js';
export { openGroup } from './runtime/distributed/open-group.js';
export { valueAndGrad } from './tensor/autograd/autograd.js';
export { customOp } from './tensor/autograd/custom.js';
export { type Adaptive, adaptive } from './tensor/compile/adaptive.js';
export { type Compiled, compile } from './tensor/compile/compile.js';
export { branch, cond, whileLoop } from './tensor/compile/control.js';
export { type Tried, tryInHalf } from './tensor/compile/half.js';
export type { DeviceGraph, GraphMemory } from './tensor/compile/recorded-graph.js';
export { einsum } from './tensor/ops/einsum/einsum.js';
export { concat, stack } from './tensor/ops/joining.js';
export type { Nested as NestedArray } from './tensor/ops/printing.js';
export { tensorScatter } from './tensor/ops/tensor-scatter.js';
export { PackedMatrix, type PackedParts } from './tensor/packed/matrix.js';
export type { Operand } from './tensor/primitive.js';
export type { Sorted } from './tensor/primitives/sorting/sort.js';
export type { Random } from './tensor/random.js';
export type { Shape } from './tensor/strides.js';
export type { Tensor } from './tensor/tensor.js';
export { mapTensors, tensorsOf } from './tensor/trees.js';
