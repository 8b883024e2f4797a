// cuDNN as a library of the back end, for convolutions and attention.

import type { Attention, Convolution } from '../../command/library-calls.js';
import type { Library } from '../gpu/libraries/library.js';
import { suitsCudnn } from './attention/limits.js';
import { AttentionPlanner } from './attention/plans.js';
import { ConvolutionPlan, withinLimits } from './convolutions.js';
import { CUDNN, type Cudnn, findCudnn } from './cudnn.js';

export const CUDNN_LIBRARY: Library<Convolution | Attention, Cudnn> = {
  spec: CUDNN,
  serves: ['convolution', 'attention'],
  accepts: (call) => (call.type === 'attention' ? suitsCudnn(call) : withinLimits(call)),
  find: findCudnn,
  open(api, host) {
    const handle = host.driver.resources.create(api.create, api.destroy);
    const session = { ...host, api, handle, innerHandles: new Map() };
    const attention = new AttentionPlanner(session);
    return { plan: (call) => (call.type === 'attention' ? attention.plan(call) : ConvolutionPlan.of(session, call)) };
  },
};
