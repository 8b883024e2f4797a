// Reads and writes safetensors files: a length, a JSON header, then little-endian arrays.

import type { FileHandle } from 'node:fs/promises';
import { DTYPES, type DType, type HostArray } from '../base/dtype.js';
import { isObject } from '../base/json.js';
import { isCounts, showShape, sizeOf } from '../base/shape.js';
import { writeAtomically } from './atomic.js';
import { readElements, readInto, withFile } from './bytes.js';
import { InputError, printable, quote } from './errors.js';
import { refuseLfsPointer } from './lfs.js';

export interface StoredTensor {
  readonly dtype: DType;
  readonly shape: readonly number[];
  /** Bit patterns, as on a device: a `Uint16Array` for f16 and bf16. */
  readonly data: HostArray;
}

export interface Safetensors {
  readonly tensors: ReadonlyMap<string, StoredTensor>;
  readonly metadata: Readonly<Record<string, string>>;
}

export interface Entry {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: readonly number[];
  /** In bytes from the start of the data. */
  readonly begin: number;
  readonly end: number;
}

export interface Header {
  /** In the order of their data. */
  readonly entries: readonly Entry[];
  readonly metadata: Readonly<Record<string, string>>;
  /** Where in the file the data starts. */
  readonly dataStart: number;
}

const METADATA = '__metadata__';
/** The reference implementation's limit. */
const MAX_HEADER_BYTES = 100_000_000;
const DTYPE_OF = new Map((Object.keys(DTYPES) as DType[]).map((dtype) => [dtype.toUpperCase(), dtype]));

export async function writeSafetensors(path: string, { tensors, metadata }: Safetensors): Promise<void> {
  // Widest first keeps every array aligned, since the format allows no padding between them.
  const ordered = [...tensors].sort(([, a], [, b]) => DTYPES[b.dtype].bytes - DTYPES[a.dtype].bytes);
  const entries: [string, unknown][] = [[METADATA, metadata]];
  const arrays: Uint8Array[] = [];
  let offset = 0;
  for (const [name, { dtype, shape, data }] of ordered) {
    const { storage } = DTYPES[dtype];
    const found = `${data.constructor.name} of ${data.length}`;
    if (name === METADATA) throw new RangeError(`A tensor cannot be named ${METADATA}. Choose another name.`);
    if (data.length !== sizeOf(shape) || !(data instanceof storage)) {
      throw new RangeError(
        `Tensor ${quote(name)} is ${dtype} ${showShape(shape)}, so it needs a ${storage.name} of ` +
          `${sizeOf(shape)}, not a ${found}.`,
      );
    }
    entries.push([name, { dtype: dtype.toUpperCase(), shape, data_offsets: [offset, offset + data.byteLength] }]);
    arrays.push(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
    offset += data.byteLength;
  }
  const json = Buffer.from(JSON.stringify(Object.fromEntries(entries)));
  const header = Buffer.alloc(8 + Math.ceil(json.length / 8) * 8, ' ');
  header.writeBigUInt64LE(BigInt(header.length - 8));
  json.copy(header, 8);
  await writeAtomically(path, [header, ...arrays]);
}

function invalid(path: string, reason: string): InputError {
  return new InputError(`${printable(path)} is not a valid safetensors file: ${reason}. Save or copy it again.`);
}

function checkEntry(path: string, name: string, value: unknown): Entry {
  const { dtype: code, shape, data_offsets: offsets } = isObject(value) ? value : ({} as Record<string, unknown>);
  if (typeof code !== 'string' || !isCounts(shape) || !isCounts(offsets) || offsets.length !== 2) {
    throw invalid(path, `tensor ${quote(name)} lacks a proper dtype, shape or data_offsets`);
  }
  const dtype = DTYPE_OF.get(code);
  if (dtype === undefined) {
    throw new InputError(
      `${printable(path)}: tensor ${quote(name)} has dtype ${quote(code)}. ` +
        `Convert it to one of ${[...DTYPE_OF.keys()].join(', ')}.`,
    );
  }
  const [begin, end] = offsets;
  const bytes = sizeOf(shape) * DTYPES[dtype].bytes;
  if (end - begin !== bytes) throw invalid(path, `tensor ${quote(name)} needs ${bytes} bytes but has ${end - begin}`);
  return { name, dtype, shape, begin, end };
}

function checkHeader(path: string, bytes: Uint8Array, dataBytes: number): [Entry[], Record<string, string>] {
  let header: unknown;
  try {
    header = JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(bytes));
  } catch {
    throw invalid(path, 'its header is not JSON');
  }
  if (!isObject(header)) throw invalid(path, 'its header is not a JSON object');
  const metadata = header[METADATA] ?? {};
  if (!isObject(metadata) || !Object.values(metadata).every((value) => typeof value === 'string')) {
    throw invalid(path, 'its metadata is not all strings');
  }
  const entries = Object.entries(header)
    .filter(([name]) => name !== METADATA)
    .map(([name, value]) => checkEntry(path, name, value))
    .sort((a, b) => a.begin - b.begin || a.end - b.end);
  let covered = 0;
  for (const { name, begin, end } of entries) {
    if (begin !== covered) throw invalid(path, `tensor ${quote(name)} starts at byte ${begin} instead of ${covered}`);
    covered = end;
  }
  if (covered !== dataBytes) throw invalid(path, `its header promises ${covered} bytes of data, not ${dataBytes}`);
  return [entries, metadata as Record<string, string>];
}

async function readRange(path: string, file: FileHandle, start: number, bytes: number): Promise<Buffer> {
  const buffer = Buffer.alloc(bytes);
  await readInto(path, file, start, buffer);
  return buffer;
}

/** @internal Reads the header alone, and checks all of it against the file's size. */
export async function readHeader(path: string, file: FileHandle): Promise<Header> {
  const { size } = await file.stat();
  const promised = (await readRange(path, file, 0, 8)).readBigUInt64LE();
  if (promised > Math.min(size - 8, MAX_HEADER_BYTES)) {
    refuseLfsPointer(path, await readRange(path, file, 0, Math.min(size, 64)));
    throw invalid(path, `it has ${size} bytes and promises a header of ${promised}`);
  }
  const dataStart = 8 + Number(promised);
  const header = await readRange(path, file, 8, dataStart - 8);
  const [entries, metadata] = checkHeader(path, header, size - dataStart);
  return { entries, metadata, dataStart };
}

/** The whole header is checked before any array is allocated. */
export function readSafetensors(path: string): Promise<Safetensors> {
  return withFile(path, async (file) => {
    const { entries, metadata, dataStart } = await readHeader(path, file);
    const tensors = new Map<string, StoredTensor>();
    for (const { name, dtype, shape, begin } of entries) {
      const data = await readElements(path, file, dataStart + begin, dtype, sizeOf(shape));
      tensors.set(name, { dtype, shape, data });
    }
    return { tensors, metadata };
  });
}
