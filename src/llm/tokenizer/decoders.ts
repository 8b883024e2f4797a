// The decoders of tokenizer.json, which turn tokens' texts back into text. They run on the caller's thread, with no wait.

import { prepends, type Step } from './steps.js';

type Decoder = (texts: string[]) => string[];

/** A byte-level vocabulary writes each printable byte as itself, and maps the other bytes in order to U+0100 and up. */
const BYTE_OF = new Map<string, number>();
for (let byte = 0, next = 0x100; byte < 256; byte++) {
  const prints = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
  BYTE_OF.set(String.fromCharCode(prints ? byte : next++), byte);
}

/** An added token may have characters outside the byte-level alphabet. Its bytes are then its own UTF-8. */
function bytesOf(text: string): Iterable<number> {
  const bytes = Array.from(text, (character) => BYTE_OF.get(character));
  return bytes.includes(undefined) ? Buffer.from(text) : (bytes as number[]);
}

const BYTE_TOKEN = /^<0x[0-9a-fA-F]{2}>$/;

/** Joins each run of tokens such as "<0xE2>" into characters. */
function joinBytes(texts: string[]): string[] {
  const parts: (string | number[])[] = [];
  for (const text of texts) {
    const last = parts.at(-1);
    if (!BYTE_TOKEN.test(text)) parts.push(text);
    else if (Array.isArray(last)) last.push(Number(text.slice(1, -1)));
    else parts.push([Number(text.slice(1, -1))]);
  }
  return parts.map((part) => (Array.isArray(part) ? Buffer.from(part).toString() : part));
}

/** Removes the space that pre-tokenization put before punctuation and English contractions. */
const cleanUp = (text: string): string => text.replaceAll(" ' ", "'").replace(/ ([.?!,]|n't|'m|'s|'ve|'re)/g, '$1');

function strip(text: string, content: string, start: number, stop: number): string {
  let rest = text;
  for (let i = 0; i < start && rest.startsWith(content); i++) rest = rest.slice(content.length);
  for (let i = 0; i < stop && rest.endsWith(content); i++) rest = rest.slice(0, -content.length);
  return rest;
}

function decoderFor(step: Step): Decoder {
  const each =
    (change: (text: string, at: number, all: string[]) => string): Decoder =>
    (texts) =>
      texts.map(change);
  const {
    content,
    replacement,
    prefix,
    suffix,
    pad_token: pad,
    word_delimiter_token: delimiter,
  } = step as Record<string, string>;
  const tidy = step.cleanup ? cleanUp : (text: string) => text;
  switch (step.type) {
    case 'ByteLevel':
      return (texts) => [Buffer.from(texts.flatMap((text) => [...bytesOf(text)])).toString()];
    case 'ByteFallback':
      return joinBytes;
    case 'Fuse':
      return (texts) => [texts.join('')];
    case 'Metaspace':
      return each((text, at) => text.replaceAll(replacement, at === 0 && prepends(step) ? '' : ' '));
    case 'Replace': {
      const { String: literal, Regex: regex } = step.pattern as Record<string, string>;
      const pattern = literal ?? new RegExp(regex, 'gu');
      return each((text) => text.replaceAll(pattern, () => content));
    }
    case 'Strip':
      return each((text) => strip(text, content, Number(step.start), Number(step.stop)));
    case 'WordPiece':
      return each((text, at) =>
        tidy(at === 0 ? text : text.startsWith(prefix) ? text.slice(prefix.length) : ` ${text}`),
      );
    case 'BPEDecoder':
      return each((text, at, all) => text.replaceAll(suffix, at === all.length - 1 ? '' : ' '));
    case 'CTC':
      return each((text, at, all) => {
        const kept = text === all[at - 1] ? '' : text.replaceAll(pad, '');
        return step.cleanup ? cleanUp(kept).replaceAll(delimiter, ' ') : kept;
      });
  }
  throw new TypeError(`the decoder "${step.type}" is not supported`);
}

/** With no decoder, tokens are joined by spaces. */
export function decoderOf(steps: readonly Step[]): (texts: string[]) => string {
  const decoders = steps.map(decoderFor);
  return (texts) => decoders.reduce((parts, decode) => decode(parts), texts).join(steps.length > 0 ? '' : ' ');
}

/** Gives the bytes that a token's text adds in the middle of a text. They may be only part of a character. */
export function byteDecoderOf(steps: readonly Step[]): (text: string) => Uint8Array {
  const has = (type: string): boolean => steps.some((step) => step.type === type);
  if (has('ByteLevel')) return (text) => Uint8Array.from(bytesOf(text));
  const [decode, hasByteTokens, utf8] = [decoderOf(steps), has('ByteFallback'), new TextEncoder()];
  return (text) => {
    if (hasByteTokens && BYTE_TOKEN.test(text)) return Uint8Array.of(Number(text.slice(1, -1)));
    // Decoders treat the first and last tokens differently, so this one goes between two others.
    return utf8.encode(text && decode(['a', text, 'b']).slice(1, -decode(['a', 'b']).slice(1).length));
  };
}
