// Reads a folder of IDX files, the format of MNIST, into labelled examples.

import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { showShape } from '../../../base/shape.js';
import { readBytes } from '../../../io/bytes.js';
import { InputError, printable, quoteList, rethrowReading } from '../../../io/errors.js';
import { type Examples, MAX_VALUES, type Task } from './examples.js';
import { type Classes, LabelColumn } from './labels.js';

type Values = Uint8Array | Int8Array | Int16Array | Int32Array | Float32Array | Float64Array;

export interface IdxArray {
  readonly shape: readonly number[];
  readonly values: Values;
}

interface ElementType {
  new (buffer: ArrayBuffer): Values;
  readonly BYTES_PER_ELEMENT: number;
}

const TYPES: Readonly<Record<number, ElementType | undefined>> = {
  8: Uint8Array,
  9: Int8Array,
  11: Int16Array,
  12: Int32Array,
  13: Float32Array,
  14: Float64Array,
};

interface Header {
  readonly type: ElementType;
  readonly shape: number[];
  readonly headerBytes: number;
  readonly dataBytes: number;
}

function readHeader(name: string, head: Buffer): Header {
  const type = head[0] === 0 && head[1] === 0 && head[3] > 0 ? TYPES[head[2]] : undefined;
  if (type === undefined) {
    const found = head.length > 0 ? `starts with the bytes ${head.toString('hex', 0, 4)}` : 'is empty';
    throw new InputError(`${name} is not an IDX file: it ${found}. Copy or download it again.`);
  }
  const headerBytes = 4 + 4 * head[3];
  if (head.length < headerBytes) throw new InputError(`${name} ends inside its header. Copy or download it again.`);
  const shape = Array.from({ length: head[3] }, (_, axis) => head.readUInt32BE(4 + 4 * axis));
  const count = shape.reduce((product, size) => product * size, 1);
  if (!(count > 0 && count <= MAX_VALUES)) {
    throw new InputError(
      `${name} promises ${shape.join(' × ')} values, and 1 to ${MAX_VALUES} can be read. Check that it is undamaged.`,
    );
  }
  return { type, shape, headerBytes, dataBytes: count * type.BYTES_PER_ELEMENT };
}

/** Memory is taken only for bytes that arrive, whatever the header promises. */
export async function readIdx(path: string): Promise<IdxArray> {
  const name = printable(path);
  const chunks: Buffer[] = [];
  let header: Header | undefined;
  let bytes = 0;
  for await (const chunk of readBytes(path)) {
    let data = chunk;
    if (header === undefined) {
      header = readHeader(name, chunk);
      data = chunk.subarray(header.headerBytes);
    }
    chunks.push(data);
    bytes += data.length;
    if (bytes > header.dataBytes) break;
  }
  const { type, shape, dataBytes } = header ?? readHeader(name, Buffer.alloc(0));
  if (bytes !== dataBytes) {
    throw new InputError(
      `${name} promises ${shape.join(' × ')} values in ${dataBytes} bytes, but has ` +
        `${bytes < dataBytes ? `only ${bytes}` : 'more'}. Copy or download it again.`,
    );
  }
  const buffer = new ArrayBuffer(bytes);
  const whole = Buffer.from(buffer);
  let offset = 0;
  for (const [index, chunk] of chunks.entries()) {
    offset += chunk.copy(whole, offset);
    if (index % 64 === 63) await nextTurn();
  }
  // IDX is big-endian.
  if (type.BYTES_PER_ELEMENT === 2) whole.swap16();
  if (type.BYTES_PER_ELEMENT === 4) whole.swap32();
  if (type.BYTES_PER_ELEMENT === 8) whole.swap64();
  const values = new type(buffer);
  const floats = values instanceof Float32Array || values instanceof Float64Array;
  const bad = floats ? values.findIndex((value) => !Number.isFinite(value)) : -1;
  if (bad >= 0) {
    const item = Math.floor(bad / (values.length / shape[0])) + 1;
    throw new InputError(`${name} has ${values[bad]} in item ${item}. Every value must be finite.`);
  }
  return { shape, values };
}

const FILE_NAME = /(?:^|[-_.])(train|t10k|test)[-_.](images|labels)(?:[-_.]idx\d[-_.]\w+|\.idx\d?)?(?:\.gz)?$/i;

/** The file for each of "train images", "train labels", "test images" and "test labels" that is there. */
async function findFiles(folder: string): Promise<Map<string, string>> {
  const files = new Map<string, string>();
  // Sorted, a plain file comes before its gzipped twin, and is the one used.
  for (const name of (await readdir(folder)).sort()) {
    const match = FILE_NAME.exec(name);
    if (!match || name.startsWith('.') || !(await stat(join(folder, name))).isFile()) continue;
    const role = `${match[1].toLowerCase() === 'train' ? 'train' : 'test'} ${match[2].toLowerCase()}`;
    const earlier = files.get(role);
    const stem = (file: string): string => file.replace(/\.gz$/i, '').replace(/[-_.]/g, '');
    if (earlier === undefined) files.set(role, name);
    else if (stem(earlier) !== stem(name)) {
      throw new InputError(
        `${printable(folder)} has two files of ${role}: ${quoteList([earlier, name])}. Keep one data set to a folder.`,
      );
    }
  }
  return files;
}

async function readPart(folder: string, files: Map<string, string>, part: string): Promise<[IdxArray, Values]> {
  const [imagesPath, labelsPath] = ['images', 'labels'].map((kind) => {
    const name = files.get(`${part} ${kind}`);
    if (name !== undefined) return join(folder, name);
    const expected = `${part === 'test' ? 't10k' : part}-${kind}-idx${kind === 'images' ? 3 : 1}-ubyte`;
    throw new InputError(
      `${printable(folder)} has no file of ${part} ${kind}. Add ${expected} (or .gz), or name a CSV file instead.`,
    );
  });
  const labels = await readIdx(labelsPath);
  const images = await readIdx(imagesPath);
  if (images.shape.length < 2 || labels.values.length !== labels.shape[0] || labels.shape[0] !== images.shape[0]) {
    throw new InputError(
      `${printable(imagesPath)} has shape ${showShape(images.shape)} and ${printable(labelsPath)} has shape ` +
        `${showShape(labels.shape)}. There must be one label for each image.`,
    );
  }
  return [images, labels.values];
}

/** A folder's test set, or its training set if it has no other. */
export async function readIdxTestSet(folder: string): Promise<{ images: IdxArray; labels?: Values; part: string }> {
  const files = await findFiles(folder).catch(rethrowReading(folder));
  const part = files.has('test images') ? 'test' : 'train';
  const name = files.get(`${part} images`);
  if (name && !files.has(`${part} labels`)) return { images: await readIdx(join(folder, name)), part };
  const [images, labels] = await readPart(folder, files, part);
  return { images, labels, part };
}

function classesOf(folder: string, labels: Float64Array): Classes {
  const column = new LabelColumn(
    `the label in ${printable(folder)}`,
    'Check the files of labels, or add --task regression.',
  );
  for (const [item, label] of labels.entries()) column.add(String(label), item + 1);
  return column.finish('.');
}

export async function readIdxFolder(folder: string, task: Task = 'classification'): Promise<Examples> {
  const files = await findFiles(folder).catch(rethrowReading(folder));
  const [train, trainLabels] = await readPart(folder, files, 'train');
  const hasTest = files.has('test images') || files.has('test labels');
  const [test, testLabels] = hasTest ? await readPart(folder, files, 'test') : [];
  const shape = train.shape.slice(1);
  if (test && test.shape.slice(1).join() !== shape.join()) {
    throw new InputError(
      `${printable(folder)}: training images are ${shape.join(' × ')} but test images are ` +
        `${test.shape.slice(1).join(' × ')}. Use files from one data set.`,
    );
  }
  const values = Float64Array.from([...trainLabels, ...(testLabels ?? [])]);
  const [trainRows] = train.shape;
  const width = train.values.length / trainRows;
  return {
    ...(task === 'regression' ? { classes: [], labels: values, notes: [] } : classesOf(folder, values)),
    task,
    shape,
    testRows: test?.shape[0],
    row(index: number): Values {
      const [{ values }, item] = test && index >= trainRows ? [test, index - trainRows] : [train, index];
      return values.subarray(item * width, (item + 1) * width);
    },
  };
}
