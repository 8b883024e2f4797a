// Parses the header of one GGUF file. A tokenizer's lists take a second, so this runs only on Freshet's own threads.

import { open } from 'node:fs/promises';
import { resolve } from 'node:path';
import { GGMLQuantizationType, gguf } from '@huggingface/gguf';
import { messageOf } from '../../base/errors.js';
import { InputError, printable, rethrowReading } from '../errors.js';
import { refuseLfsPointer } from '../lfs.js';
import { cutShort, type GgufHeader } from './header.js';

// The library makes a decoder for each string, which would drop the U+FEFF that some tokens start with.
const keepingMarks = new TextDecoder('utf-8', { ignoreBOM: true });
const Usual = TextDecoder;
class KeepsMarks {
  decode = (bytes: ArrayBuffer): string => keepingMarks.decode(bytes);
}

async function checkStart(path: string): Promise<number> {
  const file = await open(path);
  try {
    const { buffer } = await file.read(Buffer.alloc(64), 0, 64, 0);
    refuseLfsPointer(path, buffer);
    if (buffer.toString('latin1', 0, 4) !== 'GGUF') throw new InputError(`${printable(path)} is not a GGUF file.`);
    return (await file.stat()).size;
  } finally {
    await file.close();
  }
}

export async function parseGguf(path: string): Promise<GgufHeader> {
  const bytes = await checkStart(path).catch(rethrowReading(path));
  globalThis.TextDecoder = KeepsMarks as never;
  const { metadata, tensorInfos, tensorDataOffset, littleEndian } = await gguf(resolve(path), { allowLocalFile: true })
    .catch((cause: unknown) => {
      throw new InputError(
        `${printable(path)} is damaged or cut short: ${printable(messageOf(cause))}. Download it again.`,
        { cause },
      );
    })
    .finally(() => {
      globalThis.TextDecoder = Usual;
    });
  if (!littleEndian) throw new InputError(`${printable(path)} is big-endian. Use a little-endian file.`);
  // The library reads zeros past the end, which make a key with no name.
  if (Object.hasOwn(metadata, '') || (tensorInfos.length > 0 && tensorDataOffset > bytes))
    throw cutShort(path, bytes, 'inside its header');
  const plain = (value: unknown): unknown => (typeof value === 'bigint' ? Number(value) : value);
  return {
    metadata: Object.fromEntries(Object.entries(metadata).map(([key, value]) => [key, plain(value)])),
    tensors: tensorInfos.map(({ name, shape, dtype, offset }) => ({
      ...{ name, shape: shape.map(Number).reverse(), type: GGMLQuantizationType[dtype] ?? `number ${dtype}` },
      begin: Number(tensorDataOffset + offset),
    })),
    bytes,
  };
}
