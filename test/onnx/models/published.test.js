// Published models against onnxruntime. `test/fixtures/onnx/make.py hub FOLDER` downloads them and records its outputs.

import { test } from 'node:test';
import { device } from '../../support/devices.js';
import { checkRecorded, namesIn } from './recorded.js';

const folder = process.env.FRESHET_TEST_ONNX_MODELS;

if (folder) {
  const gpu = await device();
  for (const name of namesIn(folder)) test(name, () => checkRecorded(gpu, folder, name));
} else {
  test('published models', { skip: 'FRESHET_TEST_ONNX_MODELS names no folder' });
}
