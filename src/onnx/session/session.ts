// A model behind onnxruntime's `InferenceSession`: its feeds go in, and its outputs come to the host or stay on the device.

import type { InferenceSession, InferenceSessionHandler, Tensor as OrtTensor } from 'onnxruntime-common';
import { DTYPES, type DType, type HostArray } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { showShape } from '../../base/shape.js';
import { scope, type Tensor, tensorsOf } from '../../index.js';
import { quote } from '../../io/errors.js';
import type { OnnxModel } from '../model.js';
import type { OnnxInput, OnnxPort } from '../ports.js';

type Locations = InferenceSession.SessionOptions['preferredOutputLocation'];

const TYPES: Partial<Record<DType, OrtTensor.Type>> = {
  bool: 'bool',
  i8: 'int8',
  u8: 'uint8',
  i16: 'int16',
  u16: 'uint16',
  i32: 'int32',
  u32: 'uint32',
  i64: 'int64',
  u64: 'uint64',
  f16: 'float16',
  f32: 'float32',
  f64: 'float64',
};
/** onnxruntime's tensors can be on a device in these types only. */
const DEVICE_DTYPES: readonly DType[] = ['bool', 'u8', 'i32', 'u32', 'i64', 'f16', 'f32'];
const ON_DEVICE = 'gpu-buffer';

function typeOf(name: string, dtype: DType): OrtTensor.Type {
  const type = TYPES[dtype];
  if (type) return type;
  throw new TypeError(`${quote(name)} is ${dtype}, which onnxruntime's tensors cannot hold. Use loadOnnx.`);
}

function metadataOf({ name, dtype, shape = [], sequence }: OnnxPort): InferenceSession.ValueMetadata {
  if (sequence || dtype === undefined) return { name, isTensor: false };
  return { name, isTensor: true, type: typeOf(name, dtype), shape: shape.map((length) => length ?? '') };
}

function inputOf({ name, dtype, optional }: OnnxPort, feed: OrtTensor): OnnxInput {
  if (feed === null && optional) return null;
  const title = (): string => `The input ${quote(name)}`;
  if (typeof feed?.type !== 'string') throw new TypeError(`${title()} must be a Tensor, not ${describe(feed)}.`);
  if (dtype && feed.type !== TYPES[dtype]) throw new TypeError(`${title()} must be ${TYPES[dtype]}, not ${feed.type}.`);
  if (feed.location === 'none') throw new Error(`${title()} has been disposed.`);
  if (feed.location !== ON_DEVICE) return { data: feed.data as HostArray, shape: feed.dims };
  const x = feed.gpuBuffer as unknown as Tensor;
  if (!x.storage) throw new TypeError(`${title()} is in a GPU buffer that is not one of Freshet's tensors.`);
  // transformers.js reshapes a tensor by assigning to its `dims`. That is rare on the device, so the view is left to the collector.
  return `${x.shape}` === `${feed.dims}` ? x : x.reshape(feed.dims);
}

/** onnxruntime holds 16-bit floats as their bits. */
async function dataOf(x: Tensor): Promise<never> {
  const data = await x.read(x.dtype === 'f16' ? { as: 'u16' } : undefined);
  const { Float16Array } = globalThis as { Float16Array?: Uint16ArrayConstructor };
  return (
    x.dtype === 'f16' && Float16Array ? new Float16Array(data.buffer, data.byteOffset, data.length) : data
  ) as never;
}

/** An output that is not fetched can still fail the run, and reading one element shows that. */
const checkForFault = (x: Tensor): Promise<unknown> => scope(() => [x.flatten().slice(0, 0, 1).read()])[0];

/** The outputs that are wanted on the device. With `keepsCache` they include those that the next run takes as its past. */
function keptOutputs({ inputs, outputs }: OnnxModel, wanted: Locations, keepsCache: boolean): Set<string> {
  const hasCache = keepsCache && inputs.some(({ name }) => name.startsWith('past'));
  const isKept = (name: string): boolean => {
    const location = typeof wanted === 'string' ? wanted : new Map(Object.entries(wanted ?? {})).get(name);
    if (location === undefined) return hasCache && name.startsWith('present');
    if (location === ON_DEVICE || location === 'cpu' || location === 'cpu-pinned') return location === ON_DEVICE;
    throw new RangeError(`preferredOutputLocation is 'cpu' or '${ON_DEVICE}', not ${describe(location)}.`);
  };
  return new Set(outputs.map(({ name }) => name).filter(isKept));
}

export class Session implements InferenceSessionHandler {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly #Tensor: typeof OrtTensor;
  readonly #model: OnnxModel;
  readonly #kept: ReadonlySet<string>;

  constructor(tensorClass: typeof OrtTensor, model: OnnxModel, locations: Locations, keepsCache: boolean) {
    this.inputNames = model.inputs.map(({ name }) => name);
    this.outputNames = model.outputs.map(({ name }) => name);
    this.inputMetadata = model.inputs.map(metadataOf);
    this.outputMetadata = model.outputs.map(metadataOf);
    this.#Tensor = tensorClass;
    this.#model = model;
    this.#kept = keptOutputs(model, locations, keepsCache);
  }

  /** As in onnxruntime, a feed that the model does not take is ignored. A fetch is null, or a tensor to fill. */
  async run(
    feeds: Readonly<Record<string, OrtTensor>>,
    fetches: Readonly<Record<string, OrtTensor | null>>,
  ): Promise<Record<string, OrtTensor>> {
    const model = this.#model;
    const inputs = model.inputs.map((port) => [port.name, inputOf(port, feeds[port.name])]);
    const outputs = await model.run(Object.fromEntries(inputs));
    const names = Object.keys(fetches);
    const others = tensorsOf(this.outputNames.filter((name) => !names.includes(name)).map((name) => outputs[name]));
    const [results, checks] = await Promise.all([
      Promise.allSettled(names.map((name) => this.#result(name, outputs[name], fetches[name]))),
      Promise.allSettled(others.filter(({ size }) => size > 0).map(checkForFault)),
    ]);
    for (const x of tensorsOf(outputs)) x.free();
    const made = results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
    const failure = [...results, ...checks].find((result) => result.status === 'rejected');
    if (!failure) return Object.fromEntries(names.map((name, i) => [name, made[i]]));
    for (const tensor of made) if (!Object.values(fetches).includes(tensor)) tensor.dispose();
    throw failure.reason;
  }

  dispose(): Promise<void> {
    return this.#model.close();
  }

  /** `freshet profile` profiles a program, and needs no calls in it. */
  startProfiling(): void {}
  endProfiling(): void {}

  async #result(name: string, x: Tensor | Tensor[] | null, target: OrtTensor | null): Promise<OrtTensor> {
    if (x === null || Array.isArray(x))
      throw new TypeError(`The output ${quote(name)} is not a tensor, so a session cannot give it. Use loadOnnx.`);
    const [type, dims] = [typeOf(name, x.dtype), [...x.shape]];
    if (target) return fill(name, target, x);
    // A merged decoder gives an empty cache for its encoder at each step, which transformers.js never disposes.
    if (x.size === 0) return new this.#Tensor(type, new DTYPES[x.dtype].storage(0) as never, dims);
    if (!this.#kept.has(name) || !DEVICE_DTYPES.includes(x.dtype)) return new this.#Tensor(type, await dataOf(x), dims);
    const kept = x.twin();
    return this.#Tensor.fromGpuBuffer(kept as never, {
      dataType: type as OrtTensor.GpuBufferDataTypes,
      dims,
      download: () => dataOf(kept),
      dispose: () => kept.free(),
    });
  }
}

async function fill(name: string, target: OrtTensor, x: Tensor): Promise<OrtTensor> {
  const [found, wanted] = [`${target.type} ${showShape(target.dims)}`, `${TYPES[x.dtype]} ${showShape(x.shape)}`];
  if (found !== wanted) throw new TypeError(`The output ${quote(name)} is ${wanted}, but its fetch is ${found}.`);
  if (target.location === ON_DEVICE) (target.gpuBuffer as unknown as Tensor).assign(x);
  else (target.data as Float32Array).set(await dataOf(x));
  return target;
}
