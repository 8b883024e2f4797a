// Servers for tests, and a model that writes what a test tells it to.

import { once } from 'node:events';
import { createServer } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { createHandler } from 'freshet/serve';

/** Listens on loopback until the test ends. `mount` turns the handler into the server's listener. */
export async function serve(t, model, options, mount = (handler) => handler) {
  const errors = [];
  const handler = createHandler(model, { onError: (error) => errors.push(error), ...options });
  const server = createServer(mount(handler));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  const { port } = server.address();
  const url = `http://127.0.0.1:${port}`;
  const post = (path, body, init) =>
    fetch(url + path, { method: 'POST', body: typeof body === 'string' ? body : JSON.stringify(body), ...init });
  const metric = async (name) => {
    const lines = (await (await fetch(`${url}/metrics`)).text()).split('\n');
    return Number(lines.find((line) => line.startsWith(`freshet_${name} `))?.split(' ')[1]);
  };
  return { handler, port, url, post, metric, errors };
}

/** The data of each event, parsed unless it is `[DONE]`. */
export async function eventsOf(response) {
  const events = (await response.text()).split('\n\n').slice(0, -1);
  return events.map((event) => (event === 'data: [DONE]' ? '[DONE]' : JSON.parse(event.replace(/^data: /, ''))));
}

export async function until(isTrue) {
  while (!(await isTrue())) await new Promise((resolve) => setTimeout(resolve, 2));
}

/** A model whose pieces come from `write(prompt, options)`, an async generator. */
export function scripted(write, tokenizer) {
  const model = {
    task: 'generate',
    config: { vocabulary: 400, context: 4096, stopTokens: [1] },
    stats: { running: 0, waiting: 0, cacheTokens: { total: 0, used: 0, reusable: 0 } },
    tokenizer,
    generate: (prompt, options) => model.generateBatch([prompt], options),
    generateBatch(prompts, options) {
      async function* pieces() {
        model.stats.running++;
        try {
          for (const [row, prompt] of prompts.entries()) {
            for await (const piece of write(prompt, options)) {
              await nextTurn();
              options.signal.throwIfAborted();
              yield { row, token: 5, ...piece };
            }
          }
        } finally {
          model.stats.running--;
        }
      }
      return Object.assign(pieces(), { usage: { promptTokens: prompts.length, cachedTokens: 0 } });
    },
  };
  Object.assign(model.stats, {
    promptTokens: 0,
    cachedTokens: 0,
    outputTokens: 0,
    preemptions: 0,
    draftedTokens: 0,
    acceptedTokens: 0,
  });
  return model;
}

/** The pieces of an ASCII text, as a model with this tokenizer would give them. */
export async function* piecesOf(tokenizer, text) {
  for (const token of (await tokenizer.encode(text)).slice(1)) yield { token, text: tokenizer.decode([token]) };
  yield { token: 1, text: '', finish: 'stop' };
}
