// The one place where the bytes of a user's file become text.

import { isUtf8 } from 'node:buffer';

/** Small enough that handling one piece holds the event loop for only a few milliseconds. */
const PIECE_BYTES = 1 << 16;
const BYTE_ORDER_MARKS: Readonly<Record<string, string | undefined>> = { fffe: 'utf-16le', feff: 'utf-16be' };

/** The encoding that a byte-order mark declares, if it is UTF-16, as PowerShell and Excel's "Unicode Text" save. */
export function utf16Of(bytes: Buffer): string | undefined {
  return BYTE_ORDER_MARKS[bytes.toString('hex', 0, 2)];
}

/** Gives the text in pieces, since a file can be longer than the longest string. Excel's plain CSV is Windows-1252. */
export function* decodeText(bytes: Buffer): Generator<string> {
  const decoder = new TextDecoder(utf16Of(bytes) ?? (isUtf8(bytes) ? 'utf-8' : 'windows-1252'));
  for (let at = 0; at < bytes.length; at += PIECE_BYTES) {
    yield decoder.decode(bytes.subarray(at, at + PIECE_BYTES), { stream: true });
  }
  yield decoder.decode();
}
