// The public names of `freshet/onnx`.

export { loadOnnx, type OnnxOptions } from './load.js';
export type { OnnxModel } from './model.js';
export type { OnnxInput, OnnxPort } from './ports.js';
export type { OnnxSource } from './source.js';
