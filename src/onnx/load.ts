// Loads an ONNX model: reads and checks its file, sends its weights to the device, and prepares its graph.

import { describe, messageOf } from '../base/errors.js';
import { inSlices, type Sliced } from '../base/slices.js';
import type { Device } from '../index.js';
import { InputError, quote } from '../io/errors.js';
import { checkHubOptions, type HubOptions } from '../io/hub/options.js';
import { lower } from './format/lower.js';
import { decode, type ModelProto, type ValueInfoProto } from './format/protobuf.js';
import { type Stored, storedOf } from './format/tensors.js';
import { upload } from './format/upload.js';
import type { Graph } from './graph.js';
import { OnnxModel } from './model.js';
import { type OnnxPort, portOf } from './ports.js';
import { optimise } from './rewrite/optimise.js';
import { drive } from './run/turns.js';
import { Weights } from './run/weights.js';
import { type ExternalData, type OnnxSource, type Source, withSource } from './source.js';
import { checkSupport } from './support.js';

export interface OnnxOptions extends HubOptions {
  /** 'tf32' lets a GPU's tensor cores round the f32 operands of matmuls, convolutions and attention. By default 'f32'. */
  readonly precision?: 'f32' | 'tf32';
  /** Files of external data, by the names that the model gives them. Any other is looked for in the model's folder. */
  readonly externalData?: ExternalData;
}

interface Checked {
  readonly graph: Graph;
  readonly constants: ReadonlyMap<string, Stored>;
  readonly inputs: OnnxPort[];
  readonly outputs: OnnxPort[];
}

function* check(model: ModelProto): Sliced<Checked> {
  const { graph, constants: protos, inputs: declared } = yield* lower(model);
  /** Each type that is missing, with the first value that has it. */
  const lacking = new Map<string, string>();
  const typed = <T>(name: string | undefined, make: () => T): T[] => {
    try {
      return [make()];
    } catch (error) {
      if (!(error instanceof TypeError)) throw error;
      if (!lacking.has(error.message)) lacking.set(error.message, `The type of ${quote(name ?? '')}: ${error.message}`);
      return [];
    }
  };
  const portsOf = (infos: readonly ValueInfoProto[] = []): OnnxPort[] =>
    infos.flatMap((info) => typed(info.name, () => portOf(info)));
  const [inputs, outputs] = [portsOf(declared), portsOf(model.graph?.output)];
  const constants = new Map<string, Stored>();
  for (const [name, proto] of protos) yield void typed(name, () => constants.set(name, storedOf(proto)));
  yield* checkSupport(graph, [...lacking.values()]);
  return { graph, constants, inputs, outputs };
}

function checkArguments(device: Device, options: OnnxOptions): void {
  if (typeof device?.tensor !== 'function' || device.main === undefined)
    throw new TypeError(`loadOnnx takes a device first, as open() gives, not ${describe(device)}.`);
  checkHubOptions('loadOnnx', options, ['precision', 'externalData']);
  const { precision = 'f32', externalData = {} } = options;
  if (precision !== 'f32' && precision !== 'tf32')
    throw new RangeError(`precision is 'f32' or 'tf32', not ${describe(precision)}.`);
  const isFile = (file: unknown): boolean => typeof file === 'string' || file instanceof Uint8Array;
  if (typeof externalData !== 'object' || externalData === null || !Object.values(externalData).every(isFile))
    throw new TypeError(`externalData gives a path or a Uint8Array for each name, but is ${describe(externalData)}.`);
}

/** A model that needs an operator or a type that Freshet lacks is refused here, with all of them listed. */
export async function loadOnnx(device: Device, source: OnnxSource, options: OnnxOptions = {}): Promise<OnnxModel> {
  checkArguments(device, options);
  const { precision, externalData = {}, ...hub } = options;
  hub.signal?.throwIfAborted();
  return withSource(source, externalData, hub, (file) => load(device, file, precision, hub));
}

async function load(
  device: Device,
  file: Source,
  precision: OnnxOptions['precision'],
  hub: HubOptions,
): Promise<OnnxModel> {
  const model = await decode('Model', file).catch((cause) => {
    if (cause instanceof InputError) throw cause;
    throw new InputError(`${file.title} is not a whole ONNX model: ${messageOf(cause)}.`, { cause });
  });
  const { graph, constants, inputs, outputs } = await inSlices(check(model));
  const weights = new Weights(device, precision === 'tf32' ? precision : undefined);
  try {
    await upload(weights, file, constants, hub);
    const optimised = await drive(optimise(weights, graph));
    await weights.ready();
    hub.signal?.throwIfAborted();
    return new OnnxModel(weights, optimised, inputs, outputs);
  } catch (error) {
    await weights.ready().catch(() => {});
    weights.free();
    throw error;
  }
}
