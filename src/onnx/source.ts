// Finds a model's bytes, and the files of its external data, which must be inside its folder.

import { open, realpath } from 'node:fs/promises';
import { dirname, isAbsolute, join, posix, relative, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe } from '../base/errors.js';
import { readInto } from '../io/bytes.js';
import { InputError, printable, quote, rethrowReading } from '../io/errors.js';
import { downloadFile } from '../io/hub/download.js';
import type { HubOptions } from '../io/hub/options.js';
import { refuseLfsPointer } from '../io/lfs.js';
import type { Bytes } from './format/protobuf.js';
import { inMemory } from './format/tensors.js';

/** A path, a file's bytes, or a file on the Hub as "hf://owner/model/path". */
export type OnnxSource = string | URL | Uint8Array | ArrayBuffer;

/** The bytes or the path of each file of external data, by the name that the model gives it. */
export type ExternalData = Readonly<Record<string, string | Uint8Array>>;

/** Protobuf's limit. Larger models keep their weights in external data. */
const LARGEST_BYTES = 2 ** 31 - 1;
const HUB = /^hf:\/\/([^/]+\/[^/]+)\/(.+)$/s;

/** @internal */
export interface Source extends Bytes {
  /** For messages. */
  readonly title: string;
  /** The path or the bytes of a file of external data. */
  find(location: string): Promise<string | Uint8Array>;
}

/** The file stays open until `use` ends, so one that is replaced meanwhile is still read whole. */
async function withModel<T>(path: string, use: (bytes: Bytes) => Promise<T>): Promise<T> {
  const file = await open(path).catch(rethrowReading(path));
  try {
    const found = await file.stat();
    if (!found.isFile()) throw new InputError(`${printable(path)} is not a file. Name a model's .onnx file.`);
    if (found.size > LARGEST_BYTES)
      throw new InputError(`${printable(path)} is over 2 GiB, which no ONNX file can be.`);
    const read = async (start: number, count: number): Promise<Uint8Array> => {
      const bytes = Buffer.allocUnsafe(count);
      await readInto(path, file, start, bytes).catch(rethrowReading(path));
      return bytes;
    };
    refuseLfsPointer(path, await read(0, Math.min(found.size, 64)));
    return await use({ size: found.size, read });
  } finally {
    await file.close();
  }
}

const leaves = (location: string): InputError =>
  new InputError(`The model's external data is at ${quote(location)}, which is not inside the model's folder.`);

/** The location in its plainest form, which goes up through no folder. */
function checkLocation(location: string): string {
  const plain = posix.normalize(location.replaceAll('\\', '/'));
  if (/^(\/|\w:|\.\.?(\/|$))|\0/.test(plain)) throw leaves(location);
  return plain;
}

/** A link may not lead out either. In the Hub's cache a model is itself a link, and its data lies beside its target. */
async function besideModel(model: string, location: string): Promise<string> {
  const path = join(dirname(model), checkLocation(location));
  const [real, folder, target] = await Promise.all(
    [path, dirname(model), model].map((one) => realpath(one).catch(rethrowReading(one))),
  );
  const isInside = (home: string): boolean =>
    relative(home, real).split(sep)[0] !== '..' && !isAbsolute(relative(home, real));
  if (isInside(folder) || dirname(real) === dirname(target)) return real;
  throw leaves(location);
}

/** @internal */
export async function withSource<T>(
  given: OnnxSource,
  external: ExternalData,
  hub: HubOptions,
  use: (source: Source) => Promise<T>,
): Promise<T> {
  const source = (title: string, bytes: Bytes, usual: Source['find']): Promise<T> =>
    use({
      title,
      ...bytes,
      find: async (location) => (Object.hasOwn(external, location) ? external[location] : usual(location)),
    });
  if (given instanceof Uint8Array || given instanceof ArrayBuffer) {
    return source('The data', inMemory(given instanceof ArrayBuffer ? new Uint8Array(given) : given), (location) => {
      throw new InputError(
        `The model has external data in ${quote(location)}. Load it by its path, or give that file in the option externalData.`,
      );
    });
  }
  if (typeof given !== 'string' && !(given instanceof URL))
    throw new TypeError(`loadOnnx takes a path, bytes or "hf://owner/model/file.onnx", not ${describe(given)}.`);
  const name = `${given}`.startsWith('file://') ? fileURLToPath(given) : `${given}`;
  if (/^https?:\/\//.test(name))
    throw new InputError(
      `${quote(name)} is a web address. Download it first, or for the Hub write "hf://owner/model/file.onnx".`,
    );
  const [, repository, file] = HUB.exec(name) ?? [];
  if (repository === undefined) {
    if (name.startsWith('hf://'))
      throw new InputError(`${quote(name)} names no file. Write "hf://owner/model/file.onnx".`);
    return withModel(name, (bytes) => source(printable(name), bytes, (location) => besideModel(name, location)));
  }
  const path = await downloadFile(repository, file, hub);
  // The data must come from the same commit, which names the snapshot's folder.
  const revision = path.split(sep).at(-1 - file.split('/').length);
  return withModel(path, (bytes) =>
    source(printable(name), bytes, (location) =>
      downloadFile(repository, posix.join(posix.dirname(file), checkLocation(location)), { ...hub, revision }),
    ),
  );
}
