// An HTTP server that streams completions from one model. Each request is a generation with a cache of its own.
//
//   node examples/completion-server.js HuggingFaceTB/SmolLM2-135M-Instruct --port 8080
//   curl -N localhost:8080/completions -d '{ "prompt": "Once upon a time", "maxTokens": 32 }'
//
// The body has `prompt`, as text or token ids, or `messages`; and any of maxTokens, temperature, topK, topP, seed and
// stopTokens. The answer has a line of JSON for each token. A generation that fails ends with a line that has `error`.
// With no model, the program asks a tiny random one for a completion, and ends.

import { once } from 'node:events';
import { realpathSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { open } from 'freshet';
import { writeSafetensors } from 'freshet/io';
import { loadModel } from 'freshet/llm';

// Prompts take turns on the tokenizer's thread, and each generation holds device memory, so both are bounded.
const MAX_BODY_BYTES = 64 * 1024;
const MAX_TOKENS = 4096;
const MAX_GENERATIONS = 16;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function readBody(request) {
  const chunks = [];
  let bytes = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    bytes += chunk.length;
    if (bytes > MAX_BODY_BYTES) throw new Refusal(413, `The body is past the limit of ${MAX_BODY_BYTES} bytes.`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

/** `generate` checks options and token ids at the call. Text is encoded first, so its mistakes come with the first step. */
function start(model, body, signal) {
  try {
    const { prompt, messages, maxTokens = 128, temperature, topK, topP, seed, stopTokens } = JSON.parse(body);
    if (maxTokens > MAX_TOKENS) throw new RangeError(`maxTokens is at most ${MAX_TOKENS}.`);
    const options = { maxTokens, temperature, topK, topP, seed, stopTokens, signal };
    return model.generate(messages === undefined ? prompt : { messages }, options);
  } catch (error) {
    throw new Refusal(400, error.message);
  }
}

const isBadPrompt = (error) => error instanceof RangeError || error.name === 'InputError';

/** Resolves to a server that is listening on localhost. Port 0 takes any free one. */
export async function serve(model, port) {
  let running = 0;

  async function complete(request, response, signal) {
    if (request.method !== 'POST' || request.url !== '/completions') throw new Refusal(404, 'POST to /completions.');
    const body = await readBody(request);
    if (running === MAX_GENERATIONS) throw new Refusal(503, 'The server is busy. Try again.');
    running++;
    try {
      const steps = start(model, body, signal);
      // The status goes out with the first token, so until then it can be a refusal.
      response.setHeader('content-type', 'application/x-ndjson');
      for await (const { token, text, finish } of steps) {
        if (!response.write(`${JSON.stringify({ token, text, finish })}\n`)) await once(response, 'drain', { signal });
      }
    } catch (error) {
      throw isBadPrompt(error) ? new Refusal(400, error.message) : error;
    } finally {
      running--;
    }
  }

  const server = createServer(async (request, response) => {
    const hungUp = new AbortController();
    response.on('close', () => hungUp.abort());
    try {
      await complete(request, response, hungUp.signal);
      response.end();
    } catch (error) {
      if (hungUp.signal.aborted) return;
      if (!response.headersSent) {
        response.writeHead(error.status ?? 500, { 'content-type': 'application/json', connection: 'close' });
      }
      response.end(`${JSON.stringify({ error: error.message })}\n`);
    }
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return server;
}

/** A Llama of one layer, with random weights. It has no tokenizer, so its prompts are token ids. */
async function randomModel(gpu) {
  const size = 64;
  const config = {
    model_type: 'llama',
    vocab_size: size,
    hidden_size: size,
    intermediate_size: size,
    num_hidden_layers: 1,
    num_attention_heads: 2,
    max_position_embeddings: 256,
    tie_word_embeddings: true,
  };
  const random = gpu.random(1);
  const tensors = { 'model.embed_tokens.weight': random.normal([size, size]), 'model.norm.weight': gpu.ones([size]) };
  for (const name of ['self_attn.q', 'self_attn.k', 'self_attn.v', 'self_attn.o', 'mlp.gate', 'mlp.up', 'mlp.down']) {
    tensors[`model.layers.0.${name}_proj.weight`] = random.normal([size, size]);
  }
  for (const name of ['input', 'post_attention']) tensors[`model.layers.0.${name}_layernorm.weight`] = gpu.ones([size]);
  const folder = await mkdtemp(join(tmpdir(), 'random-llama-'));
  try {
    await writeFile(join(folder, 'config.json'), JSON.stringify(config));
    await writeSafetensors(join(folder, 'model.safetensors'), { tensors });
    return await loadModel(gpu, folder);
  } finally {
    await rm(folder, { recursive: true });
  }
}

async function main() {
  const { values, positionals } = parseArgs({
    options: { port: { type: 'string', default: '8080' } },
    allowPositionals: true,
  });
  const [source] = positionals;
  const gpu = await open();
  const model = source === undefined ? await randomModel(gpu) : await loadModel(gpu, source);
  const server = await serve(model, source === undefined ? 0 : Number(values.port));
  const url = `http://127.0.0.1:${server.address().port}/completions`;
  console.log(`Listening on ${url}`);
  if (source === undefined) {
    const body = JSON.stringify({ prompt: [1, 2, 3], maxTokens: 4 });
    const answer = await (await fetch(url, { method: 'POST', body })).text();
    console.log(answer.trimEnd());
    if (!answer.includes('"finish"')) process.exitCode = 1;
  } else {
    await once(process, 'SIGINT');
  }
  server.closeAllConnections();
  await once(server.close(), 'close');
  await gpu.close();
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) await main();
