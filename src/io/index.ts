// The public names of `freshet/io`.

export { InputError } from './errors.js';
export { type NpyArray, type NpySource, readNpy, writeNpy } from './npy.js';
