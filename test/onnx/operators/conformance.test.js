// The node cases that the onnx package generates. Each passes, or docs/onnx-operators.md says why it does not.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { loadOnnx } from 'freshet/onnx';
import { supported } from '../../../dist/onnx/support.js';
import { checkGenerated, generatedCases, testCases, typesLacking } from './generated.js';

const { cases, skip } = generatedCases('node');
const page = readFileSync(new URL('../../../docs/onnx-operators.md', import.meta.url), 'utf8');

/** The words in code type in the first column of the table under a heading. */
function listedUnder(heading) {
  const [section] = page.split(`## ${heading}\n`)[1].split('\n#');
  return [...section.matchAll(/^\|([^|]*)/gm)].flatMap(([, cell]) =>
    [...cell.matchAll(/`(.*?)`/g)].map(([, name]) => name),
  );
}

const [unsupported, lackingTypes] = ['Operators that are not supported', 'Types that are not supported'].map(
  listedUnder,
);
const differing = listedUnder('Cases that differ').map((name) => new RegExp(`^${name.replaceAll('*', '.*')}$`));
const isRefused = (one) => typesLacking(one).length > 0 || one.operators.some((type) => unsupported.includes(type));
const differs = ({ name }) => differing.some((pattern) => pattern.test(name));

async function verify(gpu, one) {
  if (isRefused(one)) await assert.rejects(loadOnnx(gpu, Buffer.from(one.model, 'base64')), /does not support/);
  else if (differs(one)) await assert.rejects(checkGenerated(gpu, one), /In run 0|does not support/);
  else await checkGenerated(gpu, one);
}

test('the page lists the operators and types that the cases use and Freshet lacks, and no others', { skip }, () => {
  const missing = (names, isKnown) => [...new Set(names)].filter((name) => !isKnown(name)).sort();
  const types = supported();
  const used = cases.flatMap(({ operators }) => operators);
  assert.deepEqual(
    missing(used, (type) => types.includes(type) || unsupported.includes(type)),
    [],
  );
  assert.deepEqual(
    missing(unsupported, (type) => !types.includes(type)),
    [],
  );
  assert.deepEqual(
    missing(cases.flatMap(typesLacking), (name) => lackingTypes.includes(name)),
    [],
  );
  for (const pattern of differing)
    assert.ok(
      cases.some(({ name }) => pattern.test(name)),
      `No case is ${pattern}.`,
    );
});

test("the page lists exactly those of onnxruntime's operators that run", () => {
  const rows = page.split("## onnxruntime's operators\n")[1].split('\n#')[0].match(/^\|.*/gm);
  const listed = [...`${rows}`.matchAll(/`(.*?)`/g)].map(([, name]) => `com.microsoft.${name}`);
  assert.deepEqual(
    listed.sort(),
    supported().filter((type) => type.startsWith('com.microsoft.')),
  );
});

test('the page has the counts, and under 5% of the cases in scope do not pass', { skip }, () => {
  const isTraining = ({ name, operators }) => name.startsWith('training_') || `${operators}`.includes('.training.');
  const inScope = cases.filter((one) => typesLacking(one).length === 0 && !isTraining(one));
  const failing = inScope.filter((one) => isRefused(one) || differs(one));
  assert.ok(failing.length < 0.05 * inScope.length);
  const passing = cases.filter((one) => !isRefused(one) && !differs(one));
  const counts = [cases.length, passing.length, cases.length - passing.length - failing.length, failing.length];
  const [, ...stated] = /([\d,]+) node cases.*? ([\d,]+) pass\D+([\d,]+) use\D+([\d,]+) are/.exec(page);
  assert.deepEqual(
    stated,
    counts.map((count) => count.toLocaleString('en')),
  );
});

await testCases(cases, ({ name }) => name.split('_')[0], verify);
