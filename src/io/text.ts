// Streams a file as text with plain newlines, in whichever encoding it was saved.

import { isUtf8 } from 'node:buffer';
import { readBytes } from './bytes.js';
import { InputError } from './errors.js';

/** Called with nothing at the end, to give up what it held back. */
type Decode = (chunk?: Buffer) => string;

function decoderFor(encoding: string): Decode {
  const decoder = new TextDecoder(encoding);
  return (chunk) => decoder.decode(chunk, { stream: chunk !== undefined });
}

/** UTF-8 until a byte proves otherwise; then Windows-1252, which is what Excel's plain "CSV" writes. */
function utf8OrWindows(): Decode {
  let held: Buffer = Buffer.alloc(0);
  let windows: Decode | undefined;
  return (chunk) => {
    const bytes = chunk === undefined ? held : Buffer.concat([held, chunk]);
    // The last character may continue in the next chunk.
    let end = bytes.length;
    while (chunk !== undefined && end > 0 && bytes.length - end < 4 && bytes[end - 1] >= 0x80) {
      if (bytes[--end] >= 0xc0) break;
    }
    held = bytes.subarray(end);
    const whole = bytes.subarray(0, end);
    if (windows === undefined && !isUtf8(whole)) windows = decoderFor('windows-1252');
    return windows ? windows(whole) : whole.toString();
  };
}

function chooseDecoder(head: Buffer): Decode {
  const signature = head.toString('hex', 0, 4);
  const refuse = (what: string): InputError => new InputError(`this is ${what}. Save the table as CSV, in UTF-8.`);
  if (signature === '504b0304' || signature === 'd0cf11e0') throw refuse('a workbook or a zip archive, not text');
  if (signature === 'fffe0000' || signature === '0000feff') throw refuse('in UTF-32');
  if (/^00000[89b-e]0[1-4]/.test(signature)) {
    throw new InputError(`this is an IDX file. Name the folder that holds the images and the labels.`);
  }
  if (signature.startsWith('fffe')) return decoderFor('utf-16le');
  if (signature.startsWith('feff')) return decoderFor('utf-16be');
  const start = head.subarray(0, 1024);
  const zeros = [0, 0];
  for (const [index, byte] of start.entries()) if (byte === 0) zeros[index % 2]++;
  // With no mark, UTF-16 still shows in the zero halves of digits and separators.
  if (zeros[1] > start.length / 4 && zeros[0] < start.length / 16) return decoderFor('utf-16le');
  if (zeros[0] > start.length / 4 && zeros[1] < start.length / 16) return decoderFor('utf-16be');
  if (zeros[0] + zeros[1] > 0) throw refuse('binary data, not text');
  return utf8OrWindows();
}

/** Byte-order marks turn up mid-file where files were joined, and DOS ends a file with Ctrl-Z. */
function tidy(text: string): string {
  return text
    .replace(/\r\r?\n|\r/g, '\n')
    .replaceAll('\ufeff', '')
    .replaceAll('\x1a', '');
}

export async function* readText(path: string): AsyncGenerator<string> {
  let decode: Decode | undefined;
  let held = '';
  for await (const chunk of readBytes(path)) {
    decode ??= chooseDecoder(chunk);
    const text = held + decode(chunk);
    held = text.endsWith('\r') ? '\r' : '';
    yield tidy(held ? text.slice(0, -1) : text);
  }
  if (decode) yield tidy(held + decode());
}
