// The public names of `freshet/llm`.

export type { Embeddings, EmbedOptions, RerankOptions, Scores } from './encoders/encoder.js';
export type { EngineStats } from './engine/engine.js';
export type { Generation, Piece } from './engine/generation.js';
export type { GenerateOptions } from './engine/options.js';
export type { Prompt } from './engine/request.js';
export type { Cache as KvCache } from './forward/forward.js';
export { type LoadOptions, loadTokenizer } from './load.js';
export type { LoraOptions } from './lora/load.js';
export { loadModel, type Model } from './model.js';
export type { ModelConfig } from './models/config.js';
export type { Message } from './tokenizer/prompt.js';
export type { Tokenizer } from './tokenizer/tokenizer.js';
export type { LossOptions } from './training/loss.js';
