// What the launches on packed weights share.

import type { DType } from '../../base/dtype.js';
import type { Section } from '../../base/packing.js';
import { sizeOf } from '../../base/shape.js';
import { DeferredProgram } from '../../kernel/deferred.js';
import { Kernel, type Schema } from '../../kernel/kernel.js';
import type { Stream } from '../../runtime/api/stream.js';
import type { Shape } from '../strides.js';
import type { Tensor } from '../tensor.js';

/** A matrix's memory and layout. */
export interface Packed {
  readonly words: Tensor;
  readonly sections: readonly Section[];
}

export const lastOf = (sections: readonly Section[]): Section => sections[sections.length - 1];
export const rowsOf = (sections: readonly Section[]): number => lastOf(sections).firstRow + lastOf(sections).rows;

interface Text {
  readonly name: string;
  /** Besides `words`. */
  readonly schema: Readonly<Record<string, string>>;
  readonly writes: string;
  readonly block: number;
  readonly body: string;
}

/** The kernel is promised the length of `words`, so it checks none of those subscripts. */
export function kernelOver(sections: readonly Section[], { name, writes, block, body, ...rest }: Text): Kernel {
  const schema = { words: 'u32[]', ...rest.schema } as Schema;
  const text = `({ ${Object.keys(schema).join(', ')} }, t) => {\n${body}\n}`;
  const promises = { block, lengths: { words: lastOf(sections).end } };
  return new Kernel(schema, new DeferredProgram({ name, schema, text, promises, writes: [writes] }));
}

/** Within a scope, which frees the buffer. */
export const emptyOn = (stream: Stream, dtype: DType, shape: Shape): Tensor =>
  stream.empty(dtype, sizeOf(shape)).asTensor(shape);

export const dense = (x: Tensor): Tensor => (x.contiguous ? x : x.copy());
