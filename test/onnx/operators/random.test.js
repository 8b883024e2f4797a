// Seeded random models of one operator each, at three sizes, against onnxruntime's results.

import { test } from 'node:test';
import { generatedCases, testCases } from './generated.js';

const { cases, skip } = generatedCases('random');
if (skip) test('random models', { skip }, () => {});
else await testCases(cases, ({ name }) => name.replace(/_\d+$/, ''));
