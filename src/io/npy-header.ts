// The header of a .npy file: a signature, a version, a length, and a Python dictionary.

import { DTYPE_NAMES, DTYPES, type DType } from '../base/dtype.js';
import { isCounts } from '../base/shape.js';
import { InputError, printable, quote } from './errors.js';
import { refuseLfsPointer } from './lfs.js';

export interface NpyHeader {
  readonly dtype: DType;
  readonly shape: readonly number[];
  readonly bigEndian: boolean;
  readonly fortranOrder: boolean;
  readonly dataStart: number;
}

const SIGNATURE = Buffer.from('\x93NUMPY', 'latin1');
/** Only arrays of records have headers anywhere near this long. */
export const MAX_HEADER_BYTES = 1 << 16;
const MAX_AXES = 64;
const ALIGNMENT = 64;

export function isNpy(head: Uint8Array): boolean {
  return SIGNATURE.equals(head.subarray(0, SIGNATURE.length));
}

export function invalid(path: string, reason: string): InputError {
  return new InputError(`${printable(path)} is not a valid .npy file: ${reason}. Save or copy it again.`);
}

/** The source text of each value. The dictionary is matched, never evaluated. */
function fieldsOf(text: string): Map<string, string> | undefined {
  const body = /^\{(.*)\}$/s.exec(text.trim())?.[1].trim() ?? '';
  const field = /(['"])(\w+)\1\s*:\s*('[^']*'|"[^"]*"|True|False|\([^()]*\))\s*(?:,\s*|$)/y;
  const fields = new Map<string, string>();
  while (field.lastIndex < body.length) {
    const match = field.exec(body);
    if (!match) return undefined;
    fields.set(match[2], match[3]);
  }
  return fields;
}

function shapeOf(tuple: string): number[] | undefined {
  const items = tuple
    .slice(1, -1)
    .split(',')
    .map((item) => item.trim());
  if (items.at(-1) === '') items.pop();
  // Python 2 wrote an L after a long integer.
  const shape = items.map((item) => Number(/^(\d+)L?$/.exec(item)?.[1]));
  return tuple.startsWith('(') && isCounts(shape) && shape.length <= MAX_AXES ? shape : undefined;
}

/** `head` is the start of the file: all of it, or `MAX_HEADER_BYTES`. */
export function parseHeader(path: string, head: Buffer): NpyHeader {
  const refuse = (what: string, advice: string): InputError => new InputError(`${printable(path)} ${what}. ${advice}.`);
  refuseLfsPointer(path, head);
  if (head.toString('latin1', 0, 2) === 'PK')
    throw refuse('is a zip archive, such as .npz', 'Unzip it and name one .npy file');
  if (!isNpy(head)) throw invalid(path, head.length === 0 ? 'it is empty' : "it lacks NumPy's signature");
  if (head.length < 12) throw invalid(path, 'it ends inside its header');
  const [major, minor] = head.subarray(6);
  if (major < 1 || major > 3 || minor !== 0)
    throw refuse(`is in version ${major}.${minor} of .npy`, 'Save it in version 1, 2 or 3');
  const textStart = major === 1 ? 10 : 12;
  const dataStart = textStart + head.readUIntLE(8, textStart - 8);
  if (dataStart > head.length) throw invalid(path, `it promises a header of ${dataStart} bytes`);
  const text = head.toString(major === 3 ? 'utf8' : 'latin1', textStart, dataStart);
  if (/['"]descr['"]\s*:\s*\[/.test(text))
    throw refuse('holds records with named fields', 'Save a plain array of numbers');
  const fields = fieldsOf(text);
  const [descr, order, tuple] = ['descr', 'fortran_order', 'shape'].map((key) => fields?.get(key) ?? '');
  const shape = shapeOf(tuple);
  if (fields?.size !== 3 || !/^['"]/.test(descr) || !/^(?:True|False)$/.test(order) || !shape) {
    throw invalid(path, `its header, ${quote(text.trim())}, lacks a proper descr, fortran_order or shape`);
  }
  const code = descr.slice(1, -1).replace(/^[<>|=]/, '');
  if (code.startsWith('O'))
    throw refuse('holds pickled Python objects, which are never loaded', 'Save an array of numbers');
  const dtype = DTYPE_NAMES.find((one) => DTYPES[one].npy === code);
  if (!dtype)
    throw refuse(`has dtype ${quote(descr.slice(1, -1))}`, 'Convert it to bools, integers or floats of up to 64 bits');
  return { dtype, shape, bigEndian: descr[1] === '>', fortranOrder: order === 'True', dataStart };
}

/** Version 1, little-endian and row-major. */
export function encodeHeader(dtype: DType, shape: readonly number[]): Buffer {
  if (!isCounts(shape) || shape.length > MAX_AXES) {
    throw new RangeError(`A shape is up to ${MAX_AXES} whole numbers, not [${shape}].`);
  }
  const descr = `${DTYPES[dtype].bytes === 1 ? '|' : '<'}${DTYPES[dtype].npy}`;
  const text = `{'descr': '${descr}', 'fortran_order': False, 'shape': (${shape.join(', ')}${shape.length === 1 ? ',' : ''}), }`;
  const header = Buffer.alloc(Math.ceil((text.length + 11) / ALIGNMENT) * ALIGNMENT, ' ');
  header.set([...SIGNATURE, 1, 0]);
  header.writeUInt16LE(header.length - 10, 8);
  header.write(text, 10);
  header.write('\n', header.length - 1);
  return header;
}
