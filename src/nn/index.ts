// The public names of `freshet/nn`.

export { attention, type KeysAndValues } from './attention/attention.js';
export type { AttentionOptions } from './attention/describe.js';
export { type LoadedCheckpoint, loadCheckpoint, saveCheckpoint } from './checkpoints/checkpoint.js';
export { Conv2d } from './layers/conv.js';
export { Dropout } from './layers/dropout.js';
export { Embedding } from './layers/embedding.js';
export type { Precision } from './layers/layer.js';
export { Linear, type LinearOptions } from './layers/linear.js';
export { MultiheadAttention } from './layers/multihead.js';
export { BatchNorm, LayerNorm, RMSNorm } from './layers/norms.js';
export { binaryCrossEntropy, crossEntropy, huberLoss, l1Loss, mseLoss } from './losses.js';
export { AdamW, type AdamWOptions } from './optimisers/adamw.js';
export { clipGradients, LossScaler } from './optimisers/gradients.js';
export type { Optimiser } from './optimisers/optimiser.js';
export { cosineSchedule, linearSchedule, type Schedule, stepSchedule } from './optimisers/schedules.js';
export { SGD, type SGDOptions } from './optimisers/sgd.js';
export { rotary, rotaryFrequencies } from './rotary.js';
export { lengthsOf, swiglu } from './sequences.js';
