// The public names of `freshet/onnx`.

export type { OnnxSource } from './format/source.js';
export { loadOnnx, type OnnxOptions } from './load.js';
export type { OnnxModel } from './model.js';
export type { OnnxInput, OnnxPort } from './ports.js';
