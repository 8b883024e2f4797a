// `freshet/onnxruntime`: onnxruntime's JavaScript interface, with Freshet as its back end.

import * as common from 'onnxruntime-common';
import { backendFor, gpuNameOf, providersOf, type SessionOptions } from './backend.js';

const HOST_PROVIDERS = ['cpu', 'wasm', 'xnnpack'];
const OTHER_PROVIDERS = ['cuda', 'tensorrt', 'webgpu', 'dml', 'coreml'];

const deviceNameOf = (options: SessionOptions): string | undefined =>
  HOST_PROVIDERS.includes(providersOf(options)[0]?.name) ? 'cpu' : gpuNameOf(options);

// With no providers, a session is offered every back end whose priority is not negative.
const backend = backendFor(common.Tensor, { deviceNameOf, keepsCache: false });
common.registerBackend('freshet', backend, 0);
for (const name of [...HOST_PROVIDERS, ...OTHER_PROVIDERS]) common.registerBackend(name, backend, -1);

export { env, InferenceSession, Tensor } from 'onnxruntime-common';
export default common;
