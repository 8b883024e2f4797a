// Describes a convolution to cuDNN, and plans it on the engines that its heuristics suggest.

import { DTYPES, isNarrowFloat } from '../../base/dtype.js';
import type { Convolution, Pair } from '../../command/library-calls.js';
import { unlessRefused } from '../gpu/libraries/libraries.js';
import { Attribute, Behavior, CROSS_CORRELATION, Descriptor, Heuristic, Note, Type } from './cudnn.js';
import type { Descriptors, Field } from './descriptors.js';

/** The alignment that every plan may assume of its arrays' addresses. */
export const ALIGNMENT_BYTES = 32;

const [W, X, Y] = [1, 2, 3];

/** `ids` are those of the call's accesses, in order. */
export const PASSES = {
  forward: {
    kind: Descriptor.OPERATION_CONVOLUTION_FORWARD,
    alpha: Attribute.OPERATION_CONVOLUTION_FORWARD_ALPHA,
    ids: [X, W, Y],
  },
  input: {
    kind: Descriptor.OPERATION_CONVOLUTION_BACKWARD_DATA,
    alpha: Attribute.OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
    ids: [Y, W, X],
  },
  weight: {
    kind: Descriptor.OPERATION_CONVOLUTION_BACKWARD_FILTER,
    alpha: Attribute.OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
    ids: [X, Y, W],
  },
} as const;

export interface Plan {
  readonly descriptor: number;
  readonly workspaceBytes: number;
}

/** cuDNN infers the groups, from the channels of x and w. */
function describeOperation(descriptors: Descriptors, call: Convolution): number {
  const { dtype, batch, inputs, outputs } = call;
  const tensor = (id: number, count: number, channels: number, [height, width]: Pair): number => {
    const inner = call.channelsLast ? [1, width * channels, channels] : [height * width, width, 1];
    return descriptors.make(
      Descriptor.TENSOR,
      [Attribute.TENSOR_DATA_TYPE, Type.DATA_TYPE, DTYPES[dtype].cudnn as number],
      [Attribute.TENSOR_DIMENSIONS, Type.INT64, count, channels, height, width],
      [Attribute.TENSOR_STRIDES, Type.INT64, channels * height * width, ...inner],
      [Attribute.TENSOR_UNIQUE_ID, Type.INT64, id],
      [Attribute.TENSOR_BYTE_ALIGNMENT, Type.INT64, ALIGNMENT_BYTES],
    );
  };
  const parts = [
    descriptors.make(
      Descriptor.CONVOLUTION,
      [Attribute.CONVOLUTION_COMP_TYPE, Type.DATA_TYPE, DTYPES[DTYPES[dtype].compute].cudnn as number],
      [Attribute.CONVOLUTION_CONV_MODE, Type.CONVOLUTION_MODE, CROSS_CORRELATION],
      [Attribute.CONVOLUTION_SPATIAL_DIMS, Type.INT64, 2],
      [Attribute.CONVOLUTION_PRE_PADDINGS, Type.INT64, ...call.padding],
      [Attribute.CONVOLUTION_POST_PADDINGS, Type.INT64, ...call.padding],
      [Attribute.CONVOLUTION_DILATIONS, Type.INT64, ...call.dilation],
      [Attribute.CONVOLUTION_FILTER_STRIDES, Type.INT64, ...call.stride],
    ),
    tensor(W, outputs, inputs / call.groups, call.window),
    tensor(X, batch, inputs, call.image),
    tensor(Y, batch, outputs, call.result),
  ];
  const { kind, alpha } = PASSES[call.pass];
  const scale = dtype === 'f64' ? Type.DOUBLE : Type.FLOAT;
  const fields = parts.map((part, i): Field => [alpha + 2 + i, Type.BACKEND_DESCRIPTOR, part]);
  return descriptors.make(kind, ...fields, [alpha, scale, 1], [alpha + 1, scale, 0]);
}

/** The numerical notes that rule out an engine, as less precise than the call asks for. */
function refusedNotes({ dtype, tf32 }: Convolution): Note[] {
  const notes = [Note.DOWN_CONVERT_INPUTS];
  if (dtype === 'f32' && !tf32) notes.push(Note.TENSOR_CORE);
  if (isNarrowFloat(dtype)) notes.push(Note.REDUCED_PRECISION_REDUCTION);
  return notes;
}

/**
 * Yields execution plans, best first, and builds each only on demand. The order is the one that PyTorch uses when it
 * does not benchmark.
 */
export function* plansFor(descriptors: Descriptors, handle: number, call: Convolution): Generator<Plan, undefined> {
  const graph = unlessRefused(() =>
    descriptors.make(
      Descriptor.OPERATIONGRAPH,
      [Attribute.OPERATIONGRAPH_OPS, Type.BACKEND_DESCRIPTOR, describeOperation(descriptors, call)],
      [Attribute.OPERATIONGRAPH_HANDLE, Type.HANDLE, handle],
    ),
  );
  if (graph === undefined) return;
  const refused = refusedNotes(call);
  const suggest = (mode: Heuristic): number[] => {
    const heuristic = descriptors.make(
      Descriptor.ENGINEHEUR,
      [Attribute.ENGINEHEUR_OPERATION_GRAPH, Type.BACKEND_DESCRIPTOR, graph],
      [Attribute.ENGINEHEUR_MODE, Type.HEUR_MODE, mode],
    );
    return descriptors.children(heuristic, Attribute.ENGINEHEUR_RESULTS, Descriptor.ENGINECFG);
  };
  const build = (configuration: number): Plan | undefined => {
    const [engine] = descriptors.children(configuration, Attribute.ENGINECFG_ENGINE, Descriptor.ENGINE, 1);
    const notes = descriptors.enums(engine, Attribute.ENGINE_NUMERICAL_NOTE, Type.NUMERICAL_NOTE, Note.TYPE_COUNT);
    if (notes.some((note) => refused.includes(note))) return undefined;
    const does = descriptors.enums(engine, Attribute.ENGINE_BEHAVIOR_NOTE, Type.BEHAVIOR_NOTE, Behavior.TYPE_COUNT);
    // NVRTC would take over the program's signal handlers, and stall this thread for each new shape.
    if (does.includes(Behavior.RUNTIME_COMPILATION)) throw new Error('an engine would run NVRTC in this process');
    const descriptor = descriptors.make(
      Descriptor.EXECUTION_PLAN,
      [Attribute.EXECUTION_PLAN_ENGINE_CONFIG, Type.BACKEND_DESCRIPTOR, configuration],
      [Attribute.EXECUTION_PLAN_HANDLE, Type.HANDLE, handle],
    );
    return { descriptor, workspaceBytes: descriptors.integer(descriptor, Attribute.EXECUTION_PLAN_WORKSPACE_SIZE) };
  };
  for (const mode of [Heuristic.INSTANT, Heuristic.FALLBACK]) {
    for (const configuration of unlessRefused(() => suggest(mode)) ?? []) {
      const plan = unlessRefused(() => build(configuration));
      if (plan) yield plan;
    }
  }
}
