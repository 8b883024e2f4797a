// transformers.js's pipelines on Freshet, against the same ones on onnxruntime-node, and the examples of ONNX models.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { downloadFile } from 'freshet/io';
import { readWav } from '../../../examples/onnx/wav.js';
import { folderOf, seeded } from '../../io/scratch.js';
import { device, settledBytes } from '../../support/devices.js';
import { installed } from '../../support/installed.js';
import { commandsOf, modelOf, ramp } from '../core/build.js';
import { projectOf, withoutTransformers } from './project.js';

const { FRESHET_TEST_MODELS, FRESHET_TEST_ONNX_MODELS } = process.env;
const skip =
  withoutTransformers ||
  (!(FRESHET_TEST_MODELS && FRESHET_TEST_ONNX_MODELS) && 'set FRESHET_TEST_MODELS and FRESHET_TEST_ONNX_MODELS');

const pathOf = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
const SENTENCES = ['Melting snow swells the streams.', 'Hello', 'The cat sat on the mat', 'Shares fell on Monday.'];
const BATCHES = [SENTENCES, ...SENTENCES.map((sentence) => [sentence])];
const WORDS = { language: 'en', return_timestamps: 'word' };

function node(args, cwd) {
  const { status, stdout, stderr } = spawnSync(process.execPath, [...process.execArgv, ...args], {
    cwd,
    encoding: 'utf8',
  });
  assert.equal(status, 0, stderr);
  return stdout;
}

/** A folder in the cache that Python's downloads share. */
async function folderWith(repository, files) {
  const names = ['config.json', 'tokenizer.json', 'tokenizer_config.json', ...files];
  return dirname((await Promise.all(names.map((name) => downloadFile(repository, name))))[0]);
}

function errorOf(found, wanted) {
  assert.deepEqual([found.type, found.dims], [wanted.type, wanted.dims]);
  return Math.max(...wanted.data.map((x, i) => Math.abs(x - found.data[i])));
}

/** A convolution that stands for a classifier, laid out as on the Hub, and a picture. */
async function classifierOf({ RawImage }) {
  const random = seeded(1);
  const folder = folderOf({
    'onnx/model.onnx': modelOf({
      inputs: ['pixel_values f32 rows 3 16 16'],
      outputs: ['logits f32 rows 4'],
      nodes: ['maps = Conv pixel_values filters', 'most = GlobalMaxPool maps', 'logits = Flatten most'],
      constants: { filters: ramp(4, 3, 3, 3) },
    }),
    'config.json': JSON.stringify({ model_type: 'resnet', id2label: ['river', 'bridge', 'snow', 'stone'] }),
    'preprocessor_config.json': JSON.stringify({
      image_processor_type: 'ViTImageProcessor',
      do_resize: true,
      size: { height: 16, width: 16 },
    }),
  });
  const picture = join(folder, 'picture.jpg');
  await new RawImage(
    new Uint8ClampedArray(40 * 30 * 3).map(() => random.below(256)),
    40,
    30,
    3,
  ).save(picture);
  return { folder, picture };
}

const isAbsent = { skip: existsSync(installed('@huggingface/transformers')) && 'it is installed in this clone' };

test('without transformers.js, the import says what to install', isAbsent, () => {
  const program = "await import('freshet/transformers').catch(({ message }) => console.log(message));";
  assert.match(node(['--input-type=module', '--eval', program], pathOf('')), /npm install @huggingface\/transformers/);
});

test('transformers.js', { skip }, async (t) => {
  const project = projectOf({
    'library.mjs': "export * from '@huggingface/transformers';",
    'classify.mjs': readFileSync(pathOf('examples/onnx/classify.js')),
  });
  const library = await import(pathToFileURL(join(project, 'library.mjs')));
  const minilm = await folderWith('Xenova/all-MiniLM-L6-v2', ['onnx/model.onnx', 'onnx/model_quantized.onnx']);
  const whisper = await folderWith('Xenova/whisper-tiny', [
    ...['generation', 'preprocessor'].map((name) => `${name}_config.json`),
    ...['encoder_model', 'decoder_model_merged'].map((name) => `onnx/${name}.onnx`),
  ]);
  const recording = resolve(FRESHET_TEST_ONNX_MODELS, 'speech.wav');
  const { rate, samples } = await readWav(recording);
  const speech = Float32Array.from(
    { length: (samples.length * 16000) / rate },
    (_, i) => samples[Math.floor((i * rate) / 16000)],
  );
  const classifier = await classifierOf(library);

  async function using(task, model, options, work) {
    const pipe = await library.pipeline(task, model, { dtype: 'fp32', ...options });
    return work(pipe).finally(() => pipe.dispose());
  }
  const embed = (options) =>
    using('feature-extraction', minilm, options, (pipe) =>
      Promise.all(BATCHES.map((batch) => pipe(batch, { pooling: 'mean', normalize: true }))),
    );

  // These come first, and so run on onnxruntime-node.
  const wanted = {
    fp32: await embed({}),
    q8: await embed({ dtype: 'q8' }),
    words: await using('automatic-speech-recognition', whisper, {}, (pipe) => pipe(speech, WORDS)),
    classes: await using('image-classification', classifier.folder, {}, (pipe) => pipe(classifier.picture)),
  };
  assert.match(wanted.words.text, /snow swells the streams/);
  await import('freshet/transformers');
  const gpu = await device();
  const session_options = { extra: { freshet: { device: gpu } } };

  // Where activations are quantised, a last bit that differs can move an element by a whole step. onnxruntime then
  // differs from itself by 2e-2, with its optimiser on and off. That is rare in a short sentence.
  for (const [dtype, tolerance, provider] of [
    ['fp32', 1e-5],
    ['q8', 5e-2, 'auto'],
  ]) {
    await t.test(`MiniLM in ${dtype} gives onnxruntime's vectors`, async () => {
      let found;
      const { reads } = await commandsOf(gpu, async () => {
        found = await embed({ dtype, device: provider, session_options });
      });
      assert.ok(reads > 0, 'It did not run on Freshet.');
      const errors = found.map((vectors, i) => errorOf(vectors, wanted[dtype][i]));
      assert.ok(Math.max(...errors) < tolerance, `${errors}`);
      assert.ok(errors.filter((error) => error < 1e-5).length >= 2, `${errors}`);
    });
  }

  await t.test("Whisper gives onnxruntime's words and times, in a launch a token, and leaks nothing", async () => {
    const before = await settledBytes(gpu);
    await using('automatic-speech-recognition', whisper, { session_options }, async (pipe) => {
      const { model: encoder, decoder_model_merged: decoder } = pipe.model.sessions;
      const [encode, decode] = [encoder, decoder].map((session) => session.run.bind(session));
      let encoded;
      encoder.run = (feeds) => {
        encoded ??= encode(feeds);
        return encoded.then((outputs) => ({ ...outputs }));
      };
      assert.deepEqual(await pipe(speech, WORDS), wanted.words);

      const generate = (tokens) => pipe(speech, { language: 'en', min_new_tokens: tokens, max_new_tokens: tokens });
      await generate(28);
      const held = await settledBytes(gpu);
      const steps = [];
      decoder.run = async (feeds) => {
        let outputs;
        const { graphs, kernels } = await commandsOf(gpu, async () => {
          outputs = await decode(feeds);
        });
        const cache = Object.entries(outputs).filter(([name, { size }]) => name.startsWith('present') && size > 0);
        steps.push({ graphs, kernels, cache: [...new Set(cache.map(([, { location }]) => location))] });
        return outputs;
      };
      await generate(28);
      assert.deepEqual(steps, Array(28).fill({ graphs: 1, kernels: 0, cache: ['gpu-buffer'] }));
      assert.equal((await gpu.memory()).liveBytes, held);
    });
    assert.equal(await settledBytes(gpu), before);
  });

  await t.test('the example that classifies a photograph', () => {
    const lines = wanted.classes
      .slice(0, 3)
      .map(({ label, score }) => `${(100 * score).toFixed(1).padStart(6)}%  ${label}\n`);
    const output = node(['classify.mjs', classifier.picture, '--model', classifier.folder], project);
    assert.equal(output, `${classifier.picture}\n${lines.join('')}`);
  });

  await t.test('the example that transcribes a recording', () => {
    const output = node([pathOf('examples/onnx/transcribe.js'), recording]);
    assert.match(
      output,
      /^Melting snow swells the streams every spring, and the river rises over the old stone \w+\.\n$/,
    );
  });

  await t.test('the example that searches documents', () => {
    const texts = [
      'Knead the dough, and bake it for an hour.',
      'The thaw makes rivers flood.',
      'Shares fell. '.repeat(100),
    ];
    writeFileSync(join(project, 'notes.txt'), texts.join('\r\n\r\n'));
    const output = node([pathOf('examples/onnx/search.js'), 'high water in spring', 'notes.txt'], project);
    assert.match(output, /^0\.\d+ {2}notes.txt\nThe thaw makes rivers flood.\n/);
  });
});
