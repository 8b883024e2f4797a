// Reads the config of a BERT or an XLM-RoBERTa.

import type { Family } from '../models/architecture.js';
import type { Sizes } from '../models/config.js';
import {
  type Fields,
  GELUS,
  headSizeOf,
  MOST_HEADS,
  MOST_LAYERS,
  MOST_TOKENS,
  MOST_WIDTH,
} from '../models/config-fields.js';

function readBert(fields: Fields, paddingToken?: number): Sizes {
  fields.require({ position_embedding_type: 'absolute', is_decoder: false });
  const hidden = fields.count('hidden_size', 768, MOST_WIDTH);
  const heads = fields.count('num_attention_heads', 12, MOST_HEADS);
  const positions = fields.count('max_position_embeddings', 512, MOST_TOKENS);
  const context = positions - (paddingToken ?? -1) - 1;
  if (context < 1) throw fields.bad('max_position_embeddings', 'above pad_token_id + 1');
  return {
    vocabulary: fields.count('vocab_size', 30_522, MOST_TOKENS),
    hidden,
    layers: fields.count('num_hidden_layers', 12, MOST_LAYERS),
    heads,
    kvHeads: heads,
    headSize: headSizeOf(fields, hidden, heads),
    intermediate: fields.count('intermediate_size', 3072, MOST_WIDTH),
    context,
    norm: 'layer',
    epsilon: fields.positive('layer_norm_eps', 1e-12),
    activation: fields.choice('hidden_act', 'gelu', GELUS),
    attention: [],
    biases: { qkv: true, output: true, mlp: true },
    tied: fields.flag('tie_word_embeddings', true),
    encoder: { positions, tokenTypes: fields.count('type_vocab_size', 2, MOST_TOKENS), paddingToken },
  };
}

function readXlmRoberta(fields: Fields): Sizes {
  const padding = fields.get('pad_token_id') ?? 1;
  if (typeof padding === 'number' && Number.isInteger(padding) && padding >= 0) return readBert(fields, padding);
  throw fields.bad('pad_token_id', 'a token id');
}

const encoderClasses = (stem: string): string[] =>
  ['Model', 'ForSequenceClassification', 'ForMaskedLM', 'ForPreTraining'].map((head) => stem + head);

export const bert: Family = { read: (fields) => readBert(fields), classes: encoderClasses('Bert'), usualStop: [] };
export const xlmRoberta: Family = { read: readXlmRoberta, classes: encoderClasses('XLMRoberta'), usualStop: [] };
