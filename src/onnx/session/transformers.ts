// `freshet/transformers`: importing it makes transformers.js run its models on Freshet.
// That library creates its sessions through onnxruntime-node, so Freshet becomes a back end of the copy of onnxruntime-common
// which that package requires. Its other hook, `Symbol.for('onnxruntime')`, works only if it is set first and with `device: 'auto'`.

import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import type * as common from 'onnxruntime-common';
import { backendFor, gpuNameOf, type SessionOptions } from './backend.js';

const PATH_OF_PACKAGES = ['@huggingface/transformers', 'onnxruntime-node', 'onnxruntime-common'];
const LOADED_COPY = /[\\/]onnxruntime-common[\\/]dist[\\/]cjs[\\/]index\.js$/;
/** A back end with a negative priority is used only by name. */
const PRIORITY = -1;

const require = createRequire(import.meta.url);

function copyFrom(file: string): string[] {
  try {
    return [PATH_OF_PACKAGES.reduce((from, name) => createRequire(from).resolve(name), file)];
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'MODULE_NOT_FOUND') return [];
    throw error;
  }
}

/**
 * `registerBackend` never replaces a name that is taken, whatever its priority, and onnxruntime-node may already have taken
 * 'cpu' and 'cuda'. So each session's providers are replaced instead, and the order of a program's imports does not matter.
 */
function takeOver({ InferenceSession, Tensor, registerBackend }: typeof common): void {
  // transformers.js asks for 'cpu' unless it is told otherwise, so that does not choose the CPU device. It asks for a decoder's
  // cache to stay on the device only with WebGPU, but handles one there with any provider.
  const deviceNameOf = ({ requested }: SessionOptions & { requested?: SessionOptions }) => gpuNameOf(requested ?? {});
  registerBackend('freshet', backendFor(Tensor, { deviceNameOf, keepsCache: true }), PRIORITY);
  const create = InferenceSession.create as (...args: unknown[]) => Promise<common.InferenceSession>;
  InferenceSession.create = (source: unknown, ...rest: unknown[]) => {
    const range = rest.filter((one) => typeof one === 'number');
    const requested = rest.find((one) => typeof one === 'object');
    return create(source, ...range, { ...requested, requested, executionProviders: ['freshet'] });
  };
}

// A linked Freshet, or a workspace, may not see the packages that the program sees.
const places = [import.meta.url, resolve(process.argv[1] ?? '.'), join(process.cwd(), 'package.json')];
const copies = new Set([
  ...places.flatMap(copyFrom),
  ...Object.keys(require.cache).filter((path) => LOADED_COPY.test(path)),
]);
if (copies.size === 0)
  throw new Error(
    'freshet/transformers cannot find transformers.js. Run `npm install @huggingface/transformers`, or if it is installed elsewhere, import it first.',
  );
for (const copy of copies) takeOver(require(copy));
