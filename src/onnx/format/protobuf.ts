// Decodes the messages of onnx.proto that running a model needs. It reads a file in small windows, and passes over
// the weights: collecting one buffer of a model's size would stall the event loop, at some time after the load.

import type { PbfReader } from 'pbf';
import type { Sliced } from '../../base/slices.js';
import { drive, type Work } from '../run/turns.js';

/** A file, or bytes in memory. */
export interface Bytes {
  readonly size: number;
  read(start: number, count: number): Promise<Uint8Array>;
}

/** A range of the file that has not been read. */
export interface Extent {
  readonly start: number;
  readonly length: number;
}

export interface TensorProto {
  name?: string;
  dims: number[];
  dataType?: number;
  rawData?: Uint8Array | Extent;
  floatData: number[];
  doubleData: number[];
  int32Data: number[];
  int64Data: bigint[];
  uint64Data: bigint[];
  externalData: { key?: string; value?: string }[];
  dataLocation?: number;
}

export interface SparseProto {
  values?: TensorProto;
  indices?: TensorProto;
  dims: number[];
}

export interface TypeProto {
  tensor?: { elemType?: number; shape?: { dim: { value?: number; param?: string }[] } };
  sequence?: { elemType?: TypeProto };
  optional?: { elemType?: TypeProto };
  map?: object;
}

export interface AttributeProto {
  name?: string;
  /** In a function, the attribute of the call that gives this one its value. */
  reference?: string;
  type?: number;
  f?: number;
  i?: bigint;
  s?: string;
  t?: TensorProto;
  g?: GraphProto;
  tp?: TypeProto;
  sparse?: SparseProto;
  floats: number[];
  ints: bigint[];
  strings: string[];
}

export interface NodeMessage {
  name?: string;
  opType?: string;
  domain?: string;
  overload?: string;
  input: string[];
  output: string[];
  attribute: AttributeProto[];
}

export interface ValueInfoProto {
  name?: string;
  type?: TypeProto;
}

export interface GraphProto {
  node: NodeMessage[];
  initializer: TensorProto[];
  sparseInitializer: SparseProto[];
  input: ValueInfoProto[];
  output: ValueInfoProto[];
}

export interface OpsetProto {
  domain?: string;
  version?: number;
}

export interface FunctionProto {
  name?: string;
  domain?: string;
  overload?: string;
  input: string[];
  output: string[];
  defaults: AttributeProto[];
  node: NodeMessage[];
  opsets: OpsetProto[];
}

export interface ModelProto {
  graph?: GraphProto;
  opsets: OpsetProto[];
  functions: FunctionProto[];
}

interface Messages {
  Model: ModelProto;
  Tensor: TensorProto;
}

/** Each message's fields by their numbers, as `name type`, where `type[]` is repeated. */
const SCHEMA: Readonly<Record<string, Readonly<Record<number, string>>>> = {
  Model: { 7: 'graph Graph', 8: 'opsets Opset[]', 25: 'functions Function[]' },
  Opset: { 1: 'domain string', 2: 'version int' },
  Function: {
    1: 'name string',
    4: 'input string[]',
    5: 'output string[]',
    7: 'node Node[]',
    9: 'opsets Opset[]',
    10: 'domain string',
    11: 'defaults Attribute[]',
    13: 'overload string',
  },
  Graph: {
    1: 'node Node[]',
    5: 'initializer Tensor[]',
    11: 'input ValueInfo[]',
    12: 'output ValueInfo[]',
    15: 'sparseInitializer Sparse[]',
  },
  Node: {
    1: 'input string[]',
    2: 'output string[]',
    3: 'name string',
    4: 'opType string',
    5: 'attribute Attribute[]',
    7: 'domain string',
    8: 'overload string',
  },
  Attribute: {
    1: 'name string',
    2: 'f float',
    3: 'i bigint',
    4: 's string',
    5: 't Tensor',
    6: 'g Graph',
    7: 'floats float[]',
    8: 'ints bigint[]',
    9: 'strings string[]',
    14: 'tp Type',
    20: 'type int',
    21: 'reference string',
    22: 'sparse Sparse',
  },
  Tensor: {
    1: 'dims int[]',
    2: 'dataType int',
    4: 'floatData float[]',
    5: 'int32Data int[]',
    7: 'int64Data bigint[]',
    8: 'name string',
    9: 'rawData bytes',
    10: 'doubleData double[]',
    11: 'uint64Data bigint[]',
    13: 'externalData Entry[]',
    14: 'dataLocation int',
  },
  Sparse: { 1: 'values Tensor', 2: 'indices Tensor', 3: 'dims int[]' },
  Entry: { 1: 'key string', 2: 'value string' },
  ValueInfo: { 1: 'name string', 2: 'type Type' },
  Type: { 1: 'tensor TensorType', 4: 'sequence Container', 5: 'map Unread', 9: 'optional Container' },
  TensorType: { 1: 'elemType int', 2: 'shape Shape' },
  Container: { 1: 'elemType Type' },
  Shape: { 1: 'dim Dimension[]' },
  Dimension: { 1: 'value int', 2: 'param string' },
  Unread: {},
};

const LENGTH_DELIMITED = 2;
/** Protobuf's own parsers stop here too. */
const DEEPEST = 100;
const WINDOW_BYTES = 1 << 16;
/** A tag, and a length or a number. */
const LONGEST_HEADER = 20;
const [FLOAT, DOUBLE] = [1, 11];

/** The library gives numbers, so a value that one cannot hold is put together again from its bytes. */
function readBigInt(reader: PbfReader): bigint {
  const start = reader.pos;
  const near = reader.readVarint(true);
  if (Number.isSafeInteger(near)) return BigInt(near);
  const bytes = [...reader.buf.subarray(start, reader.pos)];
  return BigInt.asIntN(
    64,
    bytes.reduceRight((value, byte) => (value << 7n) | BigInt(byte & 0x7f), 0n),
  );
}

const SCALARS: Readonly<Record<string, { wire: number; read(reader: PbfReader): unknown }>> = {
  int: { wire: 0, read: (reader) => reader.readVarint(true) },
  bigint: { wire: 0, read: readBigInt },
  double: { wire: 1, read: (reader) => reader.readDouble() },
  float: { wire: 5, read: (reader) => reader.readFloat() },
  string: { wire: LENGTH_DELIMITED, read: (reader) => reader.readString() },
  bytes: { wire: LENGTH_DELIMITED, read: (reader) => reader.readBytes() },
};

interface Field {
  readonly name: string;
  readonly type: string;
  readonly repeated: boolean;
}

function fieldOf(text: string): Field {
  const [name, type] = text.split(' ');
  return { name, type: type.replace('[]', ''), repeated: type.endsWith('[]') };
}

const FIELDS = new Map(
  Object.entries(SCHEMA).map(([message, fields]) => [
    message,
    new Map(Object.entries(fields).map(([number, text]) => [Number(number), fieldOf(text)])),
  ]),
);

/** Reads the part of a file of `size` bytes that begins at byte `base`. */
type Window = PbfReader & { readonly base: number; readonly size: number };
type Message = Record<string, unknown>;

/** Where the length-delimited field that the reader is at ends. It does not move the reader. */
function endOfField(reader: Window, limit: number): number {
  const start = reader.pos;
  const end = reader.readVarint() + reader.pos;
  reader.pos = start;
  if (end <= limit) return end;
  throw new RangeError(
    reader.base + limit === reader.size
      ? `it ends ${end - limit} bytes before the end of the field at byte ${reader.base + start}, so it may have been cut short`
      : `the field at byte ${reader.base + start} is longer than the message that holds it`,
  );
}

function emptyMessage(type: string, depth: number): Message {
  if (depth > DEEPEST) throw new RangeError(`its messages are nested more than ${DEEPEST} deep`);
  const message: Message = {};
  for (const { name, repeated } of FIELDS.get(type)?.values() ?? []) message[name] = repeated ? [] : undefined;
  return message;
}

function store(message: Message, { name, repeated }: Field, value: unknown): void {
  if (repeated) (message[name] as unknown[]).push(value);
  else message[name] = value;
}

/** Adds the fields from the reader's place up to `end` to the message. */
function* readMessage(
  reader: Window,
  type: string,
  end: number,
  depth: number,
  message = emptyMessage(type, depth),
): Sliced<Message> {
  const fields = FIELDS.get(type) as Map<number, Field>;
  for (let number = reader.nextField(end); number > 0; number = reader.nextField(end)) {
    const isDelimited = reader.type === LENGTH_DELIMITED;
    const fieldEnd = isDelimited ? endOfField(reader, end) : end;
    const field = fields.get(number);
    if (field === undefined) continue;
    const scalar = SCALARS[field.type];
    if (reader.type === (scalar?.wire ?? LENGTH_DELIMITED)) {
      if (!scalar) reader.readVarint();
      store(message, field, scalar ? scalar.read(reader) : yield* readMessage(reader, field.type, fieldEnd, depth + 1));
    } else if (isDelimited && field.repeated) {
      const list = message[field.name] as unknown[];
      reader.readVarint();
      while (reader.pos < fieldEnd) if (list.push(scalar.read(reader)) % 4096 === 0) yield;
    } else {
      throw new RangeError(
        `the field at byte ${reader.base + reader.pos} has the wrong type for ${type}.${field.name}`,
      );
    }
  }
  if (reader.pos !== end)
    throw new RangeError(`a ${type} message does not end where it should, at byte ${reader.base + end}`);
  if (type === 'Node' || type === 'Tensor' || type === 'ValueInfo') yield;
  return message;
}

/** Gives the start of the first field that may pass the window's end, with its number and contents if it is known to. */
function firstOverflow(reader: Window, limit: number): { at: number; number?: number; start?: number; end?: number } {
  while (reader.pos + LONGEST_HEADER <= reader.length) {
    const [at, tag] = [reader.pos, reader.readVarint()];
    if ((tag & 7) === LENGTH_DELIMITED && endOfField(reader, limit) > reader.length) {
      const length = reader.readVarint();
      return { at, number: tag >>> 3, start: reader.pos, end: reader.pos + length };
    }
    reader.skip(tag);
  }
  return { at: reader.pos };
}

/** A packed list of floats has the same bytes as raw data. Older exporters write all weights so. */
const isRaw = ({ name }: Field, { dataType }: Message): boolean =>
  name === 'rawData' || (name === 'floatData' && dataType === FLOAT) || (name === 'doubleData' && dataType === DOUBLE);

/** Throws if the file is not a whole message of that type. */
export async function decode<Name extends keyof Messages>(
  type: Name,
  { size, read }: Bytes,
  windowBytes = WINDOW_BYTES,
): Promise<Messages[Name]> {
  const { PbfReader } = await import('pbf');
  const windowOn = (bytes: Uint8Array, base: number): Window => Object.assign(new PbfReader(bytes), { base, size });

  function* readRange(type: string, from: number, to: number, depth: number): Work<Message> {
    const message = emptyMessage(type, depth);
    const add = (bytes: Uint8Array, base: number): Sliced<Message> =>
      readMessage(windowOn(bytes, base), type, bytes.length, depth, message);
    for (let base = from; base < to; ) {
      const bytes = (yield read(base, Math.min(windowBytes, to - base))) as Uint8Array;
      if (base + bytes.length === to) return yield* add(bytes, base);
      const { at, number = 0, start = at, end = at } = firstOverflow(windowOn(bytes, base), to - base);
      yield* add(bytes.subarray(0, at), base);
      const field = FIELDS.get(type)?.get(number);
      if (field && isRaw(field, message) && !message.rawData)
        message.rawData = { start: base + start, length: end - start };
      else if (field && SCALARS[field.type]) yield* add((yield read(base + at, end - at)) as Uint8Array, base + at);
      else if (field) store(message, field, yield* readRange(field.type, base + start, base + end, depth + 1));
      base += end;
    }
    return message;
  }
  return drive(readRange(type, 0, size, 0)) as Promise<never>;
}
