// The public names of `freshet/llm`.

export type { Cache as KvCache } from './cache.js';
export type { ModelConfig } from './config.js';
export type { Piece } from './generation.js';
export type { LoadOptions } from './load.js';
export { loadModel, type Model } from './model.js';
export type { GenerateOptions, Prompt } from './request.js';
export type { Message, Tokenizer } from './tokenizer.js';
