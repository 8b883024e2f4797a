// Reads a mesh file, telling its format from its content.

import { describe } from '../../base/errors.js';
import { decodeText, utf16Of } from '../../base/text.js';
import { readBytes } from '../../io/bytes.js';
import { InputError, printable } from '../../io/errors.js';
import { refuseLfsPointer } from '../../io/lfs.js';
import type { HostMesh, MeshBuilder } from './builder.js';
import { readObj } from './obj.js';
import { readPly } from './ply.js';
import { runSteps, type Steps } from './steps.js';
import { hasBinaryStlSize, readBinaryStl, readTextStl } from './stl.js';
import { Words } from './words.js';

const MOST_BYTES = 2 ** 31 - 1;
const HEAD_BYTES = 512;

const OTHER_FORMATS: readonly (readonly [signature: RegExp, what: string])[] = [
  [/^glTF/, 'a glTF file'],
  [/^(?:Kaydara FBX|; FBX)/, 'an FBX file'],
  [/^PK\cC\cD/, 'a zip archive, such as 3MF'],
  [/^\x93NUMPY/, 'a NumPy array'],
  [/^C?N?OFF\s/, 'an OFF file'],
  [/^ISO-10303/, 'a STEP file'],
  [/^\s*<[!?a-z]/i, 'a web page or XML'],
  [/^\0?(?:[\t-~]\0)+[\t-~]?$/, 'UTF-16 with no byte-order mark'],
];

async function readWhole(path: string): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of readBytes(path)) {
    size += chunk.length;
    if (size > MOST_BYTES) throw new InputError(`${printable(path)} holds 2 GiB or more. Simplify the mesh.`);
    chunks.push(chunk);
  }
  return runSteps(join(chunks, size));
}

/** `Buffer.concat`, with pauses. */
function* join(chunks: readonly Buffer[], size: number): Steps<Buffer> {
  const whole = Buffer.allocUnsafe(size);
  let at = 0;
  for (const chunk of chunks) {
    at += chunk.copy(whole, at);
    yield;
  }
  return whole;
}

/** The readers of text formats work on ASCII bytes. */
function* fromUtf16(bytes: Buffer): Steps<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for (const text of decodeText(bytes)) {
    chunks.push(Buffer.from(text));
    size += chunks[chunks.length - 1].length;
    yield;
  }
  return yield* join(chunks, size);
}

/** Binary STL has no signature, but the top byte of its count is below any in text, and zeros soon follow. */
function isBinary(head: string): boolean {
  const unpadded = head.replace(/\0+$/, '');
  return (
    !/^\s*solid[^\n\r]*[\n\r]\s*facet\s[\t-~]{80}/i.test(head) && (unpadded.includes('\0') || head.charCodeAt(83) <= 4)
  );
}

function* parse(path: string, raw: Buffer): Steps<MeshBuilder> {
  const name = printable(path);
  if (hasBinaryStlSize(raw)) return yield* readBinaryStl(name, raw);
  const bytes = utf16Of(raw) ? yield* fromUtf16(raw) : raw;
  const [words, probe] = [new Words(name, bytes), new Words(name, bytes)];
  const hasWords = probe.nextAnywhere();
  if (hasWords && probe.is('ply') && !probe.next()) return yield* readPly(name, bytes, words);
  const head = bytes.toString('latin1', 0, HEAD_BYTES);
  const other = OTHER_FORMATS.find(([signature]) => signature.test(head));
  if (other) throw new InputError(`${name} is ${other[1]}. Export the mesh as OBJ, STL or PLY.`);
  if (isBinary(head)) return yield* readBinaryStl(name, bytes);
  if (hasWords && (probe.is('solid') || probe.is('facet'))) return yield* readTextStl(words);
  const mesh = yield* readObj(words);
  if (!hasWords || mesh.vertices > 0 || /\.obj(?:\.gz)?$/i.test(path)) return mesh;
  if (/\.stl(?:\.gz)?$/i.test(path) && bytes.length < 84) return yield* readBinaryStl(name, bytes);
  throw new InputError(`${name} is not a mesh: it starts with neither "ply" nor "solid", and has no OBJ vertices.`);
}

/** Reads OBJ, STL or PLY, as triangles whose equal vertices are welded. Rejects with `InputError` for a bad file. */
export async function readMesh(path: string): Promise<HostMesh> {
  if (typeof path !== 'string') throw new TypeError(`readMesh takes a path, not ${describe(path)}.`);
  const bytes = await readWhole(path);
  refuseLfsPointer(path, bytes);
  const mesh = await runSteps(parse(path, bytes));
  return runSteps(mesh.finish(printable(path)));
}
