// Writes down what is said in a WAV file, with Whisper. The spectrogram, the decoder's cache and the logits stay on the device.
// Usage: node examples/onnx/transcribe.js RECORDING.wav

import { readFile } from 'node:fs/promises';
import { open, scope } from 'freshet';
import { downloadFile } from 'freshet/io';
import { loadTokenizer } from 'freshet/llm';
import { loadOnnx } from 'freshet/onnx';
import { readWav } from './wav.js';

const MODEL = 'Xenova/whisper-tiny';
/** Whisper hears 30 s at a time, as a frame of 400 samples every 160, in 80 bands. */
const [SECONDS, RATE, FRAME, HOP, BANDS] = [30, 16000, 400, 160, 80];

if (process.argv.length !== 3) {
  console.error('Usage: node examples/onnx/transcribe.js RECORDING.wav');
  process.exit(2);
}
const { rate, samples } = await readWav(process.argv[2]);

const gpu = await open();
const tokenizer = await loadTokenizer(MODEL);
const config = JSON.parse(await readFile(await downloadFile(MODEL, 'generation_config.json'), 'utf8'));
const encoder = await loadOnnx(gpu, `hf://${MODEL}/onnx/encoder_model.onnx`);
const decoder = await loadOnnx(gpu, `hf://${MODEL}/onnx/decoder_model_merged.onnx`);

/** Triangles of equal area on Slaney's mel scale, which is linear up to 1 kHz. The shape is [bands, bins]. */
function melFilters() {
  const step = Math.log(6.4) / 27;
  const top = 15 + Math.log(RATE / 2 / 1000) / step;
  const mels = gpu.linspace(0, top, BANDS + 2).unsqueeze(1);
  const edges = mels.lt(15).where(mels.mul(1000 / 15), mels.sub(15).mul(step).exp().mul(1000));
  const [low, middle, high] = [0, 1, 2].map((i) => edges.slice(0, i, i + BANDS));
  const hertz = gpu.linspace(0, RATE / 2, FRAME / 2 + 1);
  const [rising, falling] = [hertz.sub(low).div(middle.sub(low)), high.sub(hertz).div(high.sub(middle))];
  return rising.minimum(falling).maximum(0).mul(2).div(high.sub(low));
}

/** Dropping or adding high frequencies changes a window's rate to Whisper's. */
function resampled(window) {
  const sound = gpu.tensor(window).pad([[0, SECONDS * rate - window.length]]);
  if (rate === RATE) return sound;
  const bins = (SECONDS * RATE) / 2 + 1;
  const spectrum = sound.rfft().mul(RATE / rate);
  return spectrum
    .pad([
      [0, bins],
      [0, 0],
    ])
    .slice(0, 0, bins)
    .irfft();
}

function spectrogramOf(window) {
  const sound = resampled(window).pad([[FRAME / 2, FRAME / 2]], { mode: 'reflect' });
  const starts = gpu.arange(0, SECONDS * RATE, HOP).unsqueeze(1);
  const hann = gpu
    .linspace(0, Math.PI, FRAME + 1)
    .slice(0, 0, FRAME)
    .sin()
    .square();
  const frames = sound.take(starts.add(gpu.arange(FRAME)), 0).mul(hann);
  const power = frames.rfft().square().sum(-1);
  const levels = melFilters().matmul(power.transpose()).maximum(1e-10).log10();
  return levels.maximum(levels.max().sub(8)).add(4).div(4).unsqueeze(0);
}

/** The first step finds the language. Each later one takes the last one's cache, and is one graph launch. */
async function transcribe(window) {
  const features = scope(() => spectrogramOf(window));
  const { last_hidden_state: states } = await encoder.run({ input_features: features });
  const inputs = { encoder_hidden_states: states };
  for (const { name, shape } of decoder.inputs.filter(({ name }) => name.startsWith('past_key_values')))
    inputs[name] = gpu.zeros([1, shape[1], 0, shape[3]]);

  async function likeliest(token, isFirst, candidates) {
    const outputs = await decoder.run({
      ...inputs,
      input_ids: { data: [token], shape: [1, 1] },
      use_cache_branch: { data: [!isFirst], shape: [1] },
    });
    const [best] = scope(() => [candidates.take(outputs.logits.flatten().take(candidates, 0).argmax(), 0).item()]);
    for (const [name, tensor] of Object.entries(outputs)) {
      // Only the first step gives the encoder's part of the cache. The later ones leave it empty.
      const past = name.replace('present', 'past_key_values');
      const isKept = past in inputs && tensor.size > 0;
      (isKept ? inputs[past] : tensor).free();
      if (isKept) inputs[past] = tensor;
    }
    return best;
  }

  const prompt = [await likeliest(config.decoder_start_token_id, true, languages), config.task_to_id.transcribe];
  for (const token of prompt) await likeliest(token, false, words);
  const tokens = [config.no_timestamps_token_id];
  while (tokens.at(-1) !== config.eos_token_id && tokens.length < config.max_length / 2)
    tokens.push(await likeliest(tokens.at(-1), false, words));
  for (const tensor of [features, ...Object.values(inputs)]) tensor.free();
  return tokenizer.decode(tokens.slice(1)).trim();
}

/** A window ends in the quietest tenth of a second of its last five, so that it cuts no word. */
function endOf(start) {
  const [last, tenth] = [start + SECONDS * rate, Math.floor(rate / 10)];
  if (last >= samples.length) return samples.length;
  const ends = Array.from({ length: 50 }, (_, i) => last - i * tenth);
  const energies = ends.map((end) => samples.subarray(end - tenth, end).reduce((sum, x) => sum + x * x, 0));
  return ends[energies.indexOf(Math.min(...energies))] - (tenth >> 1);
}

const languages = gpu.tensor(Int32Array.from(Object.values(config.lang_to_id)));
const suppressed = new Set(config.suppress_tokens);
const words = gpu.tensor(
  Int32Array.from({ length: config.eos_token_id + 1 }, (_, i) => i).filter((id) => !suppressed.has(id)),
);

for (let start = 0; start < samples.length; start = endOf(start))
  console.log(await transcribe(samples.subarray(start, endOf(start))));
tokenizer.free();
await gpu.close();
