// The public names of `freshet/llm`.

export type { Cache as KvCache } from './engine/cache.js';
export type { Piece } from './engine/generation.js';
export type { GenerateOptions, Prompt } from './engine/request.js';
export { type LoadOptions, loadTokenizer } from './load.js';
export { loadModel, type Model } from './model.js';
export type { ModelConfig } from './models/config.js';
export type { Message } from './tokenizer/prompt.js';
export type { Tokenizer } from './tokenizer/tokenizer.js';
