// Freshet as a back end of onnxruntime-common. It turns a session's options into a device and a model.

import type { Backend, InferenceSession, Tensor } from 'onnxruntime-common';
import { getOrInsert } from '../../base/containers/memoise.js';
import { describe } from '../../base/errors.js';
import { type Device, open } from '../../index.js';
import { loadOnnx, type OnnxOptions } from '../load.js';
import type { ExternalData } from '../source.js';
import { Session } from './session.js';

export type SessionOptions = InferenceSession.SessionOptions;

interface Policy {
  /** The device that a session's providers ask for, or undefined for the best one here. */
  deviceNameOf(options: SessionOptions): string | undefined;
  /** Whether a decoder's cache stays on the device unasked. */
  readonly keepsCache: boolean;
}

interface Provider {
  readonly name: string;
  readonly deviceId?: number;
}

interface OwnOptions extends Pick<OnnxOptions, 'precision'> {
  readonly device?: string | Device;
}

const CUDA_PROVIDERS = ['cuda', 'tensorrt'];

/** Sessions share these, so that one's outputs can be another's inputs. They stay open until the process ends. */
const devices = new Map<string | undefined, Promise<Device>>();

async function openOnce(name: string | undefined): Promise<Device> {
  const opened = await open(name).catch((error) => {
    devices.delete(name);
    throw error;
  });
  // Two names, such as 'cuda' and none, may mean one device.
  const key = `#${opened.name}`;
  if (devices.has(key)) await opened.close();
  return getOrInsert(devices, key, async () => opened);
}

function deviceOf(given: OwnOptions['device']): Device | Promise<Device> {
  return typeof given === 'object' ? given : getOrInsert(devices, given, () => openOnce(given));
}

export function providersOf({ executionProviders = [] }: SessionOptions): Provider[] {
  return executionProviders.map((one) => (typeof one === 'string' ? { name: one } : one));
}

/** CUDA is required, and not just preferred, where a card is named or there is no other provider to fall back on. */
export function gpuNameOf(options: SessionOptions): string | undefined {
  const providers = providersOf(options);
  const cuda = providers.filter(({ name }) => CUDA_PROVIDERS.includes(name));
  if (cuda[0]?.deviceId) return `cuda:${cuda[0].deviceId}`;
  return cuda.length > 0 && cuda.length === providers.length ? 'cuda' : undefined;
}

function ownOptionsOf({ extra }: SessionOptions): OwnOptions {
  const own = extra?.freshet ?? {};
  if (typeof own !== 'object') throw new TypeError(`extra.freshet must be an object, not ${describe(own)}.`);
  const unknown = Object.keys(own).find((key) => key !== 'device' && key !== 'precision');
  if (unknown) throw new TypeError(`extra.freshet has no option ${describe(unknown)}. It has device and precision.`);
  return own;
}

async function externalDataOf({ externalData = [] }: SessionOptions): Promise<ExternalData> {
  const entries = externalData.map(async (file) => {
    const { path, data } = typeof file === 'string' ? { path: file, data: file } : file;
    if (typeof data === 'string' || data instanceof Uint8Array) return [path, data];
    return [path, new Uint8Array(data instanceof Blob ? await data.arrayBuffer() : data)];
  });
  return Object.fromEntries(await Promise.all(entries));
}

/** Each copy of onnxruntime-common has its own `Tensor` class, and takes only that from a back end. */
export function backendFor(tensorClass: typeof Tensor, policy: Policy): Backend {
  return {
    init: async () => {},
    async createInferenceSessionHandler(source, options = {}) {
      const { device = process.env.FRESHET_DEVICE || policy.deviceNameOf(options), precision } = ownOptionsOf(options);
      const externalData = await externalDataOf(options);
      const model = await loadOnnx(await deviceOf(device), source, { precision, externalData });
      try {
        return new Session(tensorClass, model, options.preferredOutputLocation, policy.keepsCache);
      } catch (error) {
        await model.close();
        throw error;
      }
    },
  };
}
