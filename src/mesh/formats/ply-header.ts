// Parses the header of a PLY file.

import { quote } from '../../io/errors.js';
import type { Words } from './words.js';

export interface Scalar {
  readonly bytes: number;
  read(view: DataView, at: number, littleEndian: boolean): number;
}

export interface Property {
  readonly name: string;
  readonly type: Scalar;
  /** For a list, the type of its length. */
  readonly length?: Scalar;
}

export interface Element {
  readonly name: string;
  readonly count: number;
  readonly line: number;
  readonly properties: Property[];
}

const FORMATS = ['ascii', 'binary_little_endian', 'binary_big_endian'] as const;

export interface PlyHeader {
  readonly format: (typeof FORMATS)[number];
  readonly elements: readonly Element[];
}

const SCALARS: readonly (readonly [names: string, bytes: number, read: Scalar['read']])[] = [
  ['char int8', 1, (view, at) => view.getInt8(at)],
  ['uchar uint8', 1, (view, at) => view.getUint8(at)],
  ['short int16', 2, (view, at, little) => view.getInt16(at, little)],
  ['ushort uint16', 2, (view, at, little) => view.getUint16(at, little)],
  ['int int32', 4, (view, at, little) => view.getInt32(at, little)],
  ['uint uint32', 4, (view, at, little) => view.getUint32(at, little)],
  ['int64', 8, (view, at, little) => Number(view.getBigInt64(at, little))],
  ['uint64', 8, (view, at, little) => Number(view.getBigUint64(at, little))],
  ['float float32', 4, (view, at, little) => view.getFloat32(at, little)],
  ['double float64', 8, (view, at, little) => view.getFloat64(at, little)],
];

const TYPES = new Map(
  SCALARS.flatMap(([names, bytes, read]) => names.split(' ').map((name) => [name, { bytes, read }])),
);
const MOST_LINES = 2 ** 16;

/** Leaves `words` just after "end_header". */
export function parsePlyHeader(words: Words): PlyHeader {
  const word = (what: string): string => {
    words.need(what);
    return words.text().toLowerCase();
  };
  const scalar = (name: string): Scalar => {
    const type = TYPES.get(name);
    if (type) return type;
    throw words.fail(`${quote(name)} is not a PLY type, such as float or int`);
  };
  const elements: Element[] = [];
  let format: PlyHeader['format'] | undefined;
  for (; words.nextAnywhere(); words.nextLine()) {
    if (words.line > MOST_LINES) throw words.fail(`the header has no "end_header" in ${MOST_LINES} lines`);
    if (words.text().toLowerCase() === 'end_header') {
      if (format) return { format, elements };
      throw words.fail('the header has no "format" line');
    }
    if (words.is('format')) {
      const name = word('the format');
      format = FORMATS.find((known) => known === name);
      if (!format) throw words.fail(`the format is ${quote(name)}, not one of ${FORMATS.join(', ')}`);
    } else if (words.is('element')) {
      const [name, count] = [word("the element's name"), words.nextNumber("the element's count")];
      if (!Number.isInteger(count) || count < 0) throw words.fail(`${quote(words.text())} is not a count`);
      elements.push({ name, count, line: words.line, properties: [] });
    } else if (words.is('property')) {
      const element = elements.at(-1);
      if (!element) throw words.fail('a property comes before any element');
      const first = word("the property's type");
      const length = first === 'list' ? scalar(word("the type of the list's length")) : undefined;
      const type = scalar(length ? word("the list's type") : first);
      element.properties.push({ name: word("the property's name"), type, length });
    }
  }
  throw words.fail('the file is cut short: "end_header" is missing. Copy it again');
}
