// The public names of `freshet/nn`.

export { AdamW, type AdamWOptions } from './adamw.js';
export { Linear, type LinearOptions } from './linear.js';
export { SGD, type SGDOptions } from './sgd.js';
