// Text is decoded alike wherever the pieces are cut.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { decodeText } from '../../dist/base/text.js';

const decode = (bytes) => [...decodeText(bytes)].join('');

test('characters that cross a piece are whole, and a byte-order mark is not part of the text', () => {
  const text = 'é日😀'.repeat(30_000);
  const wide = () => Buffer.from(`\ufeff${text}`, 'utf16le');
  for (const bytes of [Buffer.from(text), Buffer.from(`\ufeff${text}`), wide(), wide().swap16()]) {
    assert.ok(decode(bytes) === text);
  }
});

test('Windows-1252 is read as such, though its first special byte comes late', () => {
  const bytes = Buffer.concat([Buffer.alloc(100_000, 'a'), Buffer.from([0x80, 0x92, 0xe9])]);
  assert.equal(decode(bytes).slice(-4), 'a€’é');
});
