// The public names of `freshet/nn`.

export { AdamW, type AdamWOptions } from './adamw.js';
export { attention, type KeysAndValues } from './attention/attention.js';
export type { AttentionOptions } from './attention/describe.js';
export { Linear, type LinearOptions } from './linear.js';
export { rotary, rotaryFrequencies } from './rotary.js';
export { lengthsOf, swiglu } from './sequences.js';
export { SGD, type SGDOptions } from './sgd.js';
