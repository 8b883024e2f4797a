// Gives the values of a PLY file's body in turn, alike for text and binary.

import { InputError, printable } from '../../io/errors.js';
import type { Fail } from './builder.js';
import type { Element, PlyHeader, Scalar } from './ply-header.js';
import type { Words } from './words.js';

export interface Rows {
  readonly fail: Fail;
  begin(element: Element, row: number): void;
  value(type: Scalar): number;
  skip(type: Scalar): void;
  end(): void;
}

const [LF, CR] = Buffer.from('\n\r');

/**
 * Checks that the file is long enough for its header's counts. It takes each list as empty and each word as one
 * character, so no valid file is refused.
 */
function checkPromise(words: Words, { format, elements }: PlyHeader, heldBytes: number): void {
  let bytes = 0;
  for (const { name, count, line, properties } of elements) {
    for (const { type, length } of properties) bytes += count * (format === 'ascii' ? 2 : (length ?? type).bytes);
    if (bytes <= heldBytes) continue;
    throw words.fail(
      `the file is cut short: its header promises ${count} of the element ${printable(name)}, which takes the data to ` +
        `${bytes} bytes or more, but only ${heldBytes} follow. Copy or export it again`,
      line,
    );
  }
}

function textRows(words: Words): Rows {
  let isFirst = false;
  const skip = (): void => {
    if (!isFirst) words.need('a value');
    isFirst = false;
  };
  return {
    fail: words.fail,
    begin({ name, count }, row) {
      words.nextLine();
      if (!words.nextAnywhere())
        throw words.fail(
          `the file is cut short: it has ${row} of ${count} of the element ${printable(name)}. Copy it again`,
        );
      isFirst = true;
    },
    value() {
      skip();
      return words.number();
    },
    skip,
    end() {
      words.nextLine();
      if (words.nextAnywhere() && /^[-+.\d]/.test(words.text()))
        throw words.fail('there are more rows than the header counts. Export it again');
    },
  };
}

function binaryRows(name: string, bytes: Buffer, start: number, littleEndian: boolean): Rows {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let [at, rowStart, element, row] = [start, start, '', 0];
  const fail: Fail = (problem) =>
    new InputError(`${name}, ${printable(element)} ${row} at byte ${rowStart}: ${problem}.`);
  const skip = (type: Scalar): void => {
    at += type.bytes;
    if (at > bytes.length) throw fail(`the file is cut short at byte ${bytes.length}. Copy it again`);
  };
  return {
    fail,
    begin(next, index) {
      element = next.name;
      row = index;
      rowStart = at;
    },
    value(type) {
      skip(type);
      return type.read(view, at - type.bytes, littleEndian);
    },
    skip,
    end() {},
  };
}

/** `words` is just after "end_header". */
export function plyRows(name: string, bytes: Buffer, words: Words, header: PlyHeader): Rows {
  if (header.format === 'ascii') {
    checkPromise(words, header, bytes.length - words.offset);
    return textRows(words);
  }
  let start = words.offset;
  while (start < bytes.length && bytes[start] !== LF && bytes[start] !== CR) start++;
  // Where lines end in a bare return, a line feed after the last is data.
  const hasLineFeeds = bytes.subarray(0, start).includes(LF);
  start = Math.min(bytes.length, start + (hasLineFeeds && bytes[start] === CR && bytes[start + 1] === LF ? 2 : 1));
  checkPromise(words, header, bytes.length - start);
  return binaryRows(name, bytes, start, header.format === 'binary_little_endian');
}
