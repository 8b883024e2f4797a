// `freshet finetune` as a user runs it: its losses against PEFT's, its folder, resuming, mpirun, and its refusals.

import assert from 'node:assert/strict';
import { cpSync, existsSync, readdirSync, readFileSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { readSafetensors } from 'freshet/io';
import { fileOf, folderOf } from '../io/scratch.js';
import { modelFolder } from '../llm/models.js';
import { adapterFolder, assertNear, reference } from '../llm/training/adapters.js';
import { needsMpi, runRanks } from '../runtime/distributed/mpirun.js';
import { freshet } from './freshet.js';

const LLAMA = modelFolder('llama');
const CHATS = fileOf(reference.chats.map((messages) => JSON.stringify({ messages })).join('\n'), 'chats.jsonl');
const TEXT = fileOf(
  'Once upon a time there was a stream that ran down the hill to the river.\n'.repeat(12),
  'story.txt',
);
const preload = (name) => ({ NODE_OPTIONS: `--import=${new URL(name, import.meta.url)}` });

const finetune = (model, data, options, more) =>
  freshet(['finetune', model, data, '--out', 'run', ...options.split(' ').filter(Boolean)], more);

function resultOf({ status, stdout, stderr }, expected = 0) {
  assert.equal(status, expected, stderr);
  return JSON.parse(stdout.slice(stdout.indexOf('{')));
}

function assertRefused({ status, stderr }, message) {
  assert.notEqual(status, 0);
  assert.match(stderr, message);
  assert.doesNotMatch(stderr, /loading|Training|\n +at /);
}

const AS_REFERENCE = `--steps 20 --lr ${reference.rate} --held-out 0 --dtype f32 --json`;

test("twenty steps on chats have PEFT's losses, and generate takes the folder", () => {
  const run = finetune(adapterFolder('llama'), CHATS, `${AS_REFERENCE} --batch 64 --length 100000`);
  const { losses, batch, length, trainTokens } = resultOf(run);
  assertNear(losses, reference.chatLosses, 1e-3);
  assert.deepEqual([batch, length], [1, trainTokens]);
  const { cwd } = run;
  assert.deepEqual(readdirSync(join(cwd, 'run')).sort(), [
    'adapter_config.json',
    'adapter_model.safetensors',
    'finetune.json',
  ]);
  const { stdout, stderr } = freshet(['generate', 'run', 'Where does the stream run?', '--chat'], { cwd });
  assert.equal(stdout.trim(), 'Down the hill.', stderr);
});

test("two ranks have PEFT's losses too, although their rows have unequal numbers of targets", needsMpi, async () => {
  const args = ['finetune', adapterFolder('llama'), CHATS, '--out', 'run', '--recompute', ...AS_REFERENCE.split(' ')];
  const run = await runRanks(2, '../../../dist/cli/main.js', args, { cwd: folderOf() });
  const { losses, ranks, batch } = resultOf(run);
  assertNear(losses, reference.chatLosses, 1e-3);
  assert.deepEqual([ranks, batch, run.stderr.match(/Training an adapter/g).length], [2, 2, 1]);
});

test('an adapter over int8 learns a text, and a stopped run resumes to the same result after its model has moved', () => {
  const options =
    '--quantize int8 --rank 4 --lr 0.01 --steps 8 --batch 2 --length 32 --held-out 0.2 --plot loss.svg --json';
  const adapterIn = (cwd) => readFileSync(join(cwd, 'run', 'adapter_model.safetensors'));
  const whole = finetune(LLAMA, TEXT, options);
  const { losses, heldOut } = resultOf(whole);
  assert.ok(heldOut[0].step === 0 && heldOut.at(-1).step === 8 && heldOut.at(-1).loss < heldOut[0].loss - 1);
  assert.match(readFileSync(join(whole.cwd, 'loss.svg'), 'utf8'), /8 of 8 steps.*training.*held out/s);

  const [before, after] = [folderOf(), folderOf()].map((folder) => join(folder, 'base'));
  cpSync(LLAMA, before, { recursive: true });
  const stopped = finetune(before, TEXT, options, { env: preload('./interrupt.js') });
  const { cwd } = stopped;
  assert.ok(resultOf(stopped, 130).step < 8 && !adapterIn(cwd).equals(adapterIn(whole.cwd)));
  assertRefused(finetune(LLAMA, TEXT, '', { cwd }), /a new run replaces nothing. Add --resume/);
  renameSync(before, after);
  assertRefused(finetune(LLAMA, TEXT, '--resume', { cwd }), /is a run on .*base/);
  assertRefused(finetune(after, TEXT, '--resume --lr 1', { cwd }), /--lr 0.01, not 1/);
  assertRefused(finetune(after, CHATS, '--resume', { cwd }), /trained on other data/);
  const resumed = resultOf(finetune(after, TEXT, '--resume --json', { cwd }));
  assert.deepEqual(...[resumed.heldOut, heldOut].map((points) => points.map(({ step }) => step)));
  assertNear(resumed.losses, losses, resumed.device === 'cpu' ? 0 : 0.05);
  if (resumed.device === 'cpu') assert.ok(adapterIn(cwd).equals(adapterIn(whole.cwd)));
  assert.ok(!existsSync(join(cwd, 'run', 'finetune.checkpoint')));
});

test('--full in f16 lowers the loss, and saves a whole model in that type', async () => {
  const run = finetune(LLAMA, TEXT, '--full --dtype f16 --lr 0.003 --steps 16 --batch 2 --length 32 --json');
  const { heldOut } = resultOf(run);
  assert.ok(heldOut.at(-1).loss < heldOut[0].loss - 1, JSON.stringify(heldOut));
  const { tensors } = await readSafetensors(join(run.cwd, 'run', 'model.safetensors'));
  assert.equal(tensors.get('model.embed_tokens.weight').dtype, 'f16');
  const names = readdirSync(LLAMA).filter((name) => !name.startsWith('reference'));
  assert.deepEqual(readdirSync(join(run.cwd, 'run')).sort(), [...names, 'finetune.json'].sort());
});

test('bad input is refused before any work, and leaves nothing', () => {
  const bad = finetune(LLAMA, fileOf('{"text": "a"}\n{"text"\n', 'bad.jsonl'), '');
  assertRefused(bad, /bad.jsonl, line 2: it is not JSON/);
  assert.deepEqual(readdirSync(bad.cwd), []);
  assertRefused(finetune(LLAMA, TEXT, '--full --quantize int4'), /does not go with --full/);
  assertRefused(finetune(LLAMA, TEXT, '--resume'), /no run to resume/);
  const cwd = folderOf({ 'run/notes.txt': 'Mine.' });
  assertRefused(finetune(LLAMA, TEXT, '', { cwd }), /run already has "notes.txt"/);
  assert.deepEqual(readdirSync(join(cwd, 'run')), ['notes.txt']);
});

test('a run that diverges saves no model', () => {
  const { status, stderr, cwd } = finetune(LLAMA, TEXT, '--lr 1e38 --steps 4 --length 32');
  assert.match(`${status} ${stderr}`, /^[12] .*Training diverged/s);
  assert.deepEqual(readdirSync(cwd), []);
});
