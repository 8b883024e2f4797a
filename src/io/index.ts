// The public names of `freshet/io`.

export { InputError } from './errors.js';
export { type DownloadOptions, downloadFile } from './hub/download.js';
export { type NpyArray, type NpySource, readNpy, writeNpy } from './npy.js';
export {
  readValues as readSafetensors,
  type SafetensorsFile,
  writeValues as writeSafetensors,
} from './safetensors-values.js';
