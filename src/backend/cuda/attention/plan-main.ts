// The entry of a process that has cuDNN compile one pass of attention. It uses no card, only a description of one.

import { messageOf } from '../../../base/errors.js';
import { send, tieToParent } from '../../gpu/kernels/compile-child.js';
import { Attribute, Descriptor, findCudnn, Heuristic, loadRuntimeNeeds, Note, Type } from '../cudnn.js';
import { Descriptors, type Field } from '../descriptors.js';
import type { PlanJob } from './compiler.js';
import { operationsOf } from './passes.js';

const IMPRECISE = [Note.DOWN_CONVERT_INPUTS, Note.REDUCED_PRECISION_REDUCTION];

/** Returns the execution plan of the first engine that compiles, as JSON with its machine code inside. */
function compile({ call, card, driverVersion }: PlanJob): Uint8Array {
  const { api } = findCudnn(driverVersion);
  loadRuntimeNeeds(api);
  const descriptors = new Descriptors(api);
  const link = (attribute: Attribute, ...list: number[]): Field => [attribute, Type.BACKEND_DESCRIPTOR, ...list];
  const device = descriptors.make(Descriptor.DEVICEPROP, [Attribute.DEVICEPROP_JSON_REPRESENTATION, Type.CHAR, card]);
  const operations = operationsOf(call, api.release).describe(descriptors);
  const heuristic = descriptors.make(
    Descriptor.ENGINEHEUR,
    link(
      Attribute.ENGINEHEUR_OPERATION_GRAPH,
      descriptors.make(Descriptor.OPERATIONGRAPH, link(Attribute.OPERATIONGRAPH_OPS, ...operations)),
    ),
    [Attribute.ENGINEHEUR_MODE, Type.HEUR_MODE, Heuristic.INSTANT],
    link(Attribute.ENGINEHEUR_DEVICEPROP, device),
  );
  let refusal: unknown = new Error('it has no engine for it');
  for (const configuration of descriptors.children(heuristic, Attribute.ENGINEHEUR_RESULTS, Descriptor.ENGINECFG)) {
    try {
      const [engine] = descriptors.children(configuration, Attribute.ENGINECFG_ENGINE, Descriptor.ENGINE, 1);
      const notes = descriptors.enums(engine, Attribute.ENGINE_NUMERICAL_NOTE, Type.NUMERICAL_NOTE, Note.TYPE_COUNT);
      if (notes.some((note) => IMPRECISE.includes(note))) continue;
      const plan = descriptors.make(
        Descriptor.EXECUTION_PLAN,
        link(Attribute.EXECUTION_PLAN_ENGINE_CONFIG, configuration),
      );
      return descriptors.text(plan, Attribute.EXECUTION_PLAN_JSON_REPRESENTATION);
    } catch (error) {
      refusal = error;
    }
  }
  throw refusal;
}

tieToParent();
process.once('message', (job: PlanJob) => {
  try {
    void send({ type: 'compiled', binary: compile(job) });
  } catch (error) {
    void send({ type: 'failed', log: messageOf(error) });
  }
});
