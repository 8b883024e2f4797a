// Finds a model's bytes, and the files of its external data, which must be inside its folder.

import { realpath } from 'node:fs/promises';
import { dirname, isAbsolute, join, posix, relative, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe } from '../base/errors.js';
import { readInto, withFile } from '../io/bytes.js';
import { InputError, printable, quote, rethrowReading } from '../io/errors.js';
import { downloadFile } from '../io/hub/download.js';
import type { HubOptions } from '../io/hub/options.js';

/** A path, a file's bytes, or a file on the Hub as "hf://owner/model/path". */
export type OnnxSource = string | URL | Uint8Array | ArrayBuffer;

/** The bytes or the path of each file of external data, by the name that the model gives it. */
export type ExternalData = Readonly<Record<string, string | Uint8Array>>;

/** Protobuf's limit. Larger models keep their weights in external data. */
const LARGEST_BYTES = 2 ** 31 - 1;
const HUB = /^hf:\/\/([^/]+\/[^/]+)\/(.+)$/s;

export interface Source {
  /** For messages. */
  readonly title: string;
  readonly bytes: Uint8Array;
  /** The path or the bytes of a file of external data. */
  find(location: string): Promise<string | Uint8Array>;
}

function readModel(path: string): Promise<Uint8Array> {
  return withFile(path, async (file) => {
    const found = await file.stat();
    if (!found.isFile()) throw new InputError(`${printable(path)} is not a file. Name a model's .onnx file.`);
    if (found.size > LARGEST_BYTES)
      throw new InputError(`${printable(path)} is over 2 GiB, which no ONNX file can be.`);
    const bytes = Buffer.allocUnsafeSlow(found.size);
    await readInto(path, file, 0, bytes);
    return bytes;
  });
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

export async function openSource(given: OnnxSource, external: ExternalData, hub: HubOptions): Promise<Source> {
  const source = (title: string, bytes: Uint8Array, usual: Source['find']): Source => ({
    title,
    bytes,
    find: async (location) => (Object.hasOwn(external, location) ? external[location] : usual(location)),
  });
  if (given instanceof Uint8Array || given instanceof ArrayBuffer) {
    return source('The data', given instanceof ArrayBuffer ? new Uint8Array(given) : given, (location) => {
      throw new InputError(
        `The model has external data in ${quote(location)}. Load it by its path, or give that file in the option externalData.`,
      );
    });
  }
  if (typeof given !== 'string' && !(given instanceof URL))
    throw new TypeError(`loadOnnx takes a path, bytes or "hf://owner/model/file.onnx", not ${describe(given)}.`);
  const name = given instanceof URL ? fileURLToPath(given) : given;
  const [, repository, file] = HUB.exec(name) ?? [];
  if (repository === undefined) {
    if (name.startsWith('hf://'))
      throw new InputError(`${quote(name)} names no file. Write "hf://owner/model/file.onnx".`);
    return source(printable(name), await readModel(name), (location) => besideModel(name, location));
  }
  const path = await downloadFile(repository, file, hub);
  // The data must come from the same commit, which names the snapshot's folder.
  const revision = path.split(sep).at(-1 - file.split('/').length);
  return source(printable(name), await readModel(path), (location) =>
    downloadFile(repository, posix.join(posix.dirname(file), checkLocation(location)), { ...hub, revision }),
  );
}
