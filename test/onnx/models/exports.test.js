// Small models from PyTorch's exporters, and graphs with control flow or onnxruntime's operators, against onnxruntime.

import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { tunedDevices } from '../../support/devices.js';
import { checkRecorded, namesIn } from './recorded.js';

const SAMPLE = ['bert-dynamo', 'resnet', 'loop'];

for (const [deviceName, gpu] of await tunedDevices()) {
  // The CPU device is slow with a GPU's kernels, and under the race check.
  const { FRESHET_CHECK, FRESHET_GPU_KERNELS } = process.env;
  const isSample = gpu.kind === 'cpu' && (gpu.info.parallel || FRESHET_CHECK) && !FRESHET_GPU_KERNELS;
  for (const group of ['small', 'graphs']) {
    const folder = fileURLToPath(new URL(`../../fixtures/onnx/${group}`, import.meta.url));
    for (const name of namesIn(folder).filter((one) => !isSample || SAMPLE.includes(one)))
      test(`${name} on ${deviceName}`, () => checkRecorded(gpu, folder, name));
  }
}
