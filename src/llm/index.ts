// The public names of `freshet/llm`.

export type { Cache as KvCache } from './cache.js';
export type { ModelConfig } from './config.js';
export type { Piece } from './generation.js';
export { type LoadOptions, loadTokenizer } from './load.js';
export { loadModel, type Model } from './model.js';
export type { GenerateOptions, Prompt } from './request.js';
export type { Message } from './tokenizer/prompt.js';
export type { Tokenizer } from './tokenizer/tokenizer.js';
