// Drafts for the tiny models, and engines whose widths and delays a test chooses.

import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { readSafetensors, writeSafetensors } from 'freshet/io';
import { Engine } from '../../../dist/llm/engine/engine.js';
import { generation } from '../../../dist/llm/engine/generation.js';
import { checkRequest } from '../../../dist/llm/engine/request.js';
import { Runner } from '../../../dist/llm/engine/runner.js';
import { sizingOf } from '../../../dist/llm/engine/sizing.js';
import { Network } from '../../../dist/llm/models/network.js';
import { Governor } from '../../../dist/llm/speculation/governor.js';
import { loadWithDraft } from '../../../dist/llm/speculation/load.js';
import { seeded } from '../../support/random.js';
import { alteredModel, collect, configWith } from '../models.js';

/** A copy of a model, after `change` has been at its map of tensors. */
export async function changed(name, change, config = {}) {
  const folder = alteredModel(name, configWith(name, config));
  const path = join(folder, 'model.safetensors');
  const { tensors } = await readSafetensors(path);
  change(tensors);
  await writeSafetensors(path, {
    tensors: new Map([...tensors].map(([key, { data, shape }]) => [key, { data, shape }])),
  });
  return folder;
}

/** It often agrees with the model, and often does not. */
export function noisy(name, config) {
  const { next } = seeded(1);
  const shake = (tensors) => {
    for (const { data } of tensors.values()) for (const i of data.keys()) data[i] *= 0.97 + 0.06 * next();
  };
  return changed(name, shake, config);
}

export const forceWidths = (t, choose) => t.mock.method(Governor.prototype, 'choose', choose);

/** Results come late, so that as many steps are in flight as on a GPU. */
export function delayReads(t, { below }) {
  for (const method of ['send', 'speculate']) {
    const send = Runner.prototype[method];
    t.mock.method(Runner.prototype, method, async function (plan) {
      const [{ sampled }, delay] = [await send.call(this, plan), setTimeout(below(3) * below(20))];
      return { sampled: sampled.finally(() => delay) };
    });
  }
}

/** Like a model, but with these changes to its sizing, and by default a GPU's depth of steps in flight. */
export async function engineOf(gpu, folder, options, changes) {
  const { parts, draft } = await loadWithDraft(gpu, folder, { dtype: 'f32', ...options });
  const networks = [parts, draft].map((one) => (one?.config ? new Network(one.config, one.weights) : undefined));
  const sizing = { ...sizingOf(parts, undefined, networks[1]), ahead: 6, ...changes };
  const engine = new Engine(networks[0], sizing, networks[1] ?? draft);
  return {
    engine,
    run: (prompt, own) =>
      collect(
        generation({ engine }, checkRequest([prompt], { stopTokens: [], ...own }, parts.config, engine.cacheTokens)),
      ),
    free() {
      for (const each of [engine, ...networks, parts.tokenizer]) each?.free();
    },
  };
}
