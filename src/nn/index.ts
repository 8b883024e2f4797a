// The public names of `freshet/nn`.

export { AdamW, type AdamWOptions } from './adamw.js';
export { attention, type KeysAndValues } from './attention/attention.js';
export type { AttentionOptions } from './attention/describe.js';
export { type LoadedCheckpoint, loadCheckpoint, saveCheckpoint } from './checkpoint.js';
export { loadPredictor, type Prediction, type Predictor } from './classifier/predictor.js';
export { Conv2d } from './conv.js';
export { Dropout } from './dropout.js';
export { Embedding } from './embedding.js';
export { clipGradients, LossScaler } from './gradients.js';
export type { Precision } from './layer.js';
export { Linear, type LinearOptions } from './linear.js';
export { binaryCrossEntropy, crossEntropy, huberLoss, l1Loss, mseLoss } from './losses.js';
export { MultiheadAttention } from './multihead.js';
export { BatchNorm, LayerNorm, RMSNorm } from './norms.js';
export type { Optimiser } from './optimiser.js';
export { rotary, rotaryFrequencies } from './rotary.js';
export { cosineSchedule, linearSchedule, type Schedule, stepSchedule } from './schedules.js';
export { lengthsOf, swiglu } from './sequences.js';
export { SGD, type SGDOptions } from './sgd.js';
