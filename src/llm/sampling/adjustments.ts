// Changes to the logits before a token is drawn: biases, penalties and a grammar's mask.

import { memoise } from '../../base/containers/memoise.js';
import { kernel } from '../../index.js';
import { FIELDS, floatAt } from './settings.js';

/** `biases` has three words for each entry: a row, a token, and the float to add. */
export const addBiases = memoise(() =>
  kernel(
    { logits: 'f32[]', vocabulary: 'i32', biases: 'i32[]' },
    ({ logits, vocabulary, biases }, t, { floatAt }) => {
      const at = 3 * t.global.x;
      logits[t.index(biases[at]) * vocabulary + biases[at + 1]] += floatAt(t, biases, at + 2);
    },
    { name: 'addBiases', writes: ['logits'], helpers: { floatAt } },
  ),
);

/**
 * Counts each row's tokens, with a thread for each position. They are read from the cache's pages, so a row has no state to
 * restore after preemption. Bit 0 of a count says that the prompt has the token, and the other bits count it in the output.
 */
export const countTokens = memoise(() =>
  kernel(
    { settings: 'i32[]', table: 'i32[]', history: 'i32[]', pageTokens: 'i32', vocabulary: 'i32', counts: 'i32[]' },
    ({ settings, table, history, pageTokens, vocabulary, counts }, t, c) => {
      const [position, record] = [t.global.x, t.global.y * c.RECORD];
      const pages = settings[record + c.TABLE];
      if (pages < 0 || position >= settings[record + c.LENGTH]) return;
      const page = table[pages + Math.trunc(position / pageTokens)];
      const at = t.global.y * vocabulary + history[t.index(page) * pageTokens + (position % pageTokens)];
      if (position < settings[record + c.PROMPT_LENGTH]) t.atomicOr(counts, at, 1);
      else t.atomicAdd(counts, at, 2);
    },
    { name: 'countTokens', writes: ['counts'], constants: FIELDS },
  ),
);

/** The repetition penalty as transformers computes it, and then the presence and frequency penalties as OpenAI defines them. */
export const penalise = memoise(() =>
  kernel(
    { logits: 'f32[]', vocabulary: 'i32', settings: 'i32[]', counts: 'i32[]' },
    ({ logits, vocabulary, settings, counts }, t, c) => {
      const [at, record] = [t.global.y * vocabulary + t.global.x, t.global.y * c.RECORD];
      if (counts[at] === 0) return;
      const [logit, outputs] = [logits[at], counts[at] >> 1];
      const factor = c.floatAt(t, settings, record + c.REPETITION);
      const presence = outputs > 0 ? c.floatAt(t, settings, record + c.PRESENCE) : 0;
      const frequency = t.f32(outputs) * c.floatAt(t, settings, record + c.FREQUENCY);
      logits[at] = (logit < 0 ? logit * factor : logit / factor) - presence - frequency;
    },
    { name: 'penaliseRepeats', writes: ['logits'], helpers: { floatAt }, constants: FIELDS },
  ),
);

/** A mask has a bit for each token that is allowed. */
export const applyMasks = memoise(() =>
  kernel(
    { logits: 'f32[]', vocabulary: 'i32', settings: 'i32[]', masks: 'i32[]' },
    ({ logits, vocabulary, settings, masks }, t, c) => {
      const token = t.i32(t.global.x);
      const mask = settings[t.global.y * c.RECORD + c.MASK];
      if (mask < 0) return;
      if (((masks[mask + (token >> 5)] >> (token & 31)) & 1) === 0) logits[t.global.y * vocabulary + token] = -Infinity;
    },
    { name: 'applyMasks', writes: ['logits'], constants: FIELDS },
  ),
);
