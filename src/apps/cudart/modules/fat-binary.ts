// Finds the PTX in a fat binary, in the program's memory.

import { createRequire } from 'node:module';
import { Unsupported } from '../errors.js';
import { wordAt } from '../host/connection.js';
import type { ProcessMemory } from '../host/process-memory.js';

const WRAPPER_MAGIC = 0x466243b1;
const MAGIC = 0xba55ed50;
/** The wrapper of separately compiled code, which also lists the fat binaries that were linked. */
const LINKED = 2;
const PTX = 1;
const LZ4 = 0x2000;
const ZSTANDARD = 0x8000;

export interface Image {
  /** Such as 75 for sm_75. */
  readonly architecture: number;
  /** Undefined for machine code. */
  readonly text: (() => string) | undefined;
}

interface Lz4 {
  decompressBlock(from: Uint8Array, to: Uint8Array, start: number, length: number, at: number): number;
}

function unpack(packed: Buffer, flags: number, bytes: number): Uint8Array {
  const require = createRequire(import.meta.url);
  if (flags & ZSTANDARD) return (require('fzstd') as typeof import('fzstd')).decompress(packed);
  const text = new Uint8Array(bytes);
  (require('lz4js') as Lz4).decompressBlock(packed, text, 0, packed.length, 0);
  return text;
}

function imagesAt(memory: ProcessMemory, address: number): Image[] {
  const header = memory.read(address, 16);
  if (header.readUInt32LE(0) !== MAGIC) throw new Unsupported('A fat binary is in a format that Freshet cannot read.');
  const start = address + header.readUInt16LE(6);
  const images: Image[] = [];
  for (let at = start; at < start + wordAt(header, 8); ) {
    const entry = memory.read(at, 64);
    const [payload, bytes, flags] = [at + entry.readUInt32LE(4), wordAt(entry, 8), entry.readUInt32LE(40)];
    if (payload === at) throw new Unsupported('A fat binary is damaged.');
    const text = (): string => {
      const plain =
        flags & (LZ4 | ZSTANDARD)
          ? unpack(memory.read(payload, entry.readUInt32LE(16)), flags, wordAt(entry, 56))
          : memory.read(payload, bytes);
      const end = plain.indexOf(0);
      return new TextDecoder().decode(end < 0 ? plain : plain.subarray(0, end));
    };
    images.push({ architecture: entry.readUInt32LE(28), text: entry.readUInt16LE(0) === PTX ? text : undefined });
    at = payload + bytes;
  }
  return images;
}

/** One image for each source file: its oldest PTX, whose instructions are the plainest, or else its machine code. */
export function imagesOf(memory: ProcessMemory, wrapper: number): Image[] {
  const fields = memory.read(wrapper, 24);
  const isWrapper = fields.readUInt32LE(0) === WRAPPER_MAGIC;
  const parts = [isWrapper ? wordAt(fields, 8) : wrapper];
  if (isWrapper && fields.readUInt32LE(4) === LINKED) {
    for (let at = wordAt(fields, 16); at !== 0 && memory.word(at) !== 0; at += 8) parts.push(memory.word(at));
  }
  const rank = ({ text, architecture }: Image): number => (text ? architecture : 1e6 - architecture);
  return parts.flatMap((part) =>
    imagesAt(memory, part)
      .sort((a, b) => rank(a) - rank(b))
      .slice(0, 1),
  );
}
