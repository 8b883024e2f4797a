// A graph of cuDNN's operations as plain data, and its descriptors.

import { getOrInsert } from '../../../base/containers/memoise.js';
import { Attribute, Data, Descriptor, Pointwise, type Reduce, Type } from '../cudnn.js';
import type { Descriptors, Field } from '../descriptors.js';

/** The alignment that a plan may assume of its arrays' addresses. */
export const ALIGNMENT_BYTES = 16;

/**
 * Where a tensor is when the plan runs: one of the command's accesses; the workspace, where it may first be filled with
 * an i32; or a number on the host.
 */
export type Place =
  { readonly access: number } | { readonly scratchBytes: number; readonly fill?: number } | { readonly value: number };

export interface Tensor {
  readonly type: number;
  readonly shape: readonly number[];
  readonly strides: readonly number[];
  /** A tensor with none is virtual, and exists only inside the kernel. */
  readonly place?: Place;
}

type Operation = { readonly inputs: readonly Tensor[]; readonly output: Tensor } & (
  | { readonly kind: 'reshape' }
  /** Its inputs after the second are each row's real length along the axes of `limited`. */
  | { readonly kind: 'matmul'; readonly limited: readonly number[] }
  | { readonly kind: 'reduction'; readonly mode: Reduce }
  | { readonly kind: 'pointwise'; readonly mode: Pointwise; readonly precision: Data; readonly axis?: number }
);

export function dense(shape: readonly number[], type: number = Data.FLOAT): Tensor {
  return { type, shape, strides: shape.map((_, i) => shape.slice(i + 1).reduce((a, b) => a * b, 1)) };
}

export function transposed(x: Tensor): Tensor {
  const swap = ([a, b, c, d]: readonly number[]): number[] => [a, b, d, c];
  return { ...x, shape: swap(x.shape), strides: swap(x.strides) };
}

export function scalar(value: number, type: Data = Data.FLOAT): Tensor {
  return { ...dense([1, 1, 1, 1], type), place: { value } };
}

export class Operations {
  readonly #list: Operation[] = [];

  /** In the order of their first use. A tensor's id is its index here, plus one. */
  get tensors(): Tensor[] {
    return [...new Set(this.#list.flatMap(({ inputs, output }) => [...inputs, output]))];
  }

  /** Text that is the same for graphs which differ only in their numbers, and so can share a compiled plan. */
  get key(): string {
    const { tensors } = this;
    const list = this.#list.map(({ inputs, output, ...rest }) => [
      rest,
      [...inputs, output].map((x) => tensors.indexOf(x)),
    ]);
    return JSON.stringify([tensors.map(({ place, ...rest }) => [rest, Object.keys(place ?? {})]), list]);
  }

  /** The result has the shape of the first input. */
  map(mode: Pointwise, inputs: readonly Tensor[], output = dense(inputs[0].shape), precision = Data.FLOAT): Tensor {
    return this.#add({ kind: 'pointwise', mode, precision, inputs, output });
  }

  /** Each element's position along the axis. */
  positions(x: Tensor, axis: number, precision = Data.FLOAT): Tensor {
    const output = dense(x.shape, Data.INT32);
    return this.#add({
      kind: 'pointwise',
      mode: Pointwise.GEN_INDEX,
      precision,
      axis,
      inputs: [x],
      output,
    });
  }

  /** By default it reduces the last axis. */
  reduce(mode: Reduce, x: Tensor, output = dense(x.shape.with(3, 1))): Tensor {
    return this.#add({ kind: 'reduction', mode, inputs: [x], output });
  }

  /** `lengths` may give each row's real m, n and k. */
  matmul(
    a: Tensor,
    b: Tensor,
    output = dense(a.shape.with(3, b.shape[3])),
    lengths: readonly (Tensor | undefined)[] = [],
  ): Tensor {
    const limited = [0, 1, 2].filter((axis) => lengths[axis]);
    return this.#add({
      kind: 'matmul',
      limited,
      inputs: [a, b, ...limited.map((axis) => lengths[axis] as Tensor)],
      output,
    });
  }

  transpose(x: Tensor, type = x.type): Tensor {
    return this.#add({ kind: 'reshape', inputs: [x], output: { ...transposed(x), type, place: undefined } });
  }

  /** Returns the descriptors of the operations, in order. */
  describe(descriptors: Descriptors): number[] {
    const ids = new Map(this.tensors.map((tensor, i) => [tensor, i + 1]));
    const made = new Map<Tensor, number>();
    const link = (attribute: Attribute, tensor: Tensor): Field => [
      attribute,
      Type.BACKEND_DESCRIPTOR,
      getOrInsert(made, tensor, () => describeTensor(descriptors, tensor, ids.get(tensor) as number)),
    ];
    return this.#list.map((operation) => describeOperation(descriptors, operation, link));
  }

  #add(operation: Operation): Tensor {
    this.#list.push(operation);
    return operation.output;
  }
}

function describeTensor(descriptors: Descriptors, { type, shape, strides, place }: Tensor, id: number): number {
  return descriptors.make(
    Descriptor.TENSOR,
    [Attribute.TENSOR_DATA_TYPE, Type.DATA_TYPE, type],
    [Attribute.TENSOR_DIMENSIONS, Type.INT64, ...shape],
    [Attribute.TENSOR_STRIDES, Type.INT64, ...strides],
    [Attribute.TENSOR_UNIQUE_ID, Type.INT64, id],
    [Attribute.TENSOR_BYTE_ALIGNMENT, Type.INT64, ALIGNMENT_BYTES],
    [Attribute.TENSOR_IS_VIRTUAL, Type.BOOLEAN, Number(place === undefined)],
    [Attribute.TENSOR_IS_BY_VALUE, Type.BOOLEAN, Number(place !== undefined && 'value' in place)],
  );
}

const POINTWISE_INPUTS = [
  Attribute.OPERATION_POINTWISE_XDESC,
  Attribute.OPERATION_POINTWISE_BDESC,
  Attribute.OPERATION_POINTWISE_TDESC,
];

function describeOperation(
  descriptors: Descriptors,
  operation: Operation,
  link: (attribute: Attribute, tensor: Tensor) => Field,
): number {
  const { inputs, output } = operation;
  const settings = (attribute: Attribute, kind: Descriptor, ...fields: Field[]): Field => [
    attribute,
    Type.BACKEND_DESCRIPTOR,
    descriptors.make(kind, ...fields),
  ];
  switch (operation.kind) {
    case 'matmul':
      return descriptors.make(
        Descriptor.OPERATION_MATMUL,
        settings(Attribute.OPERATION_MATMUL_DESC, Descriptor.MATMUL, [
          Attribute.MATMUL_COMP_TYPE,
          Type.DATA_TYPE,
          Data.FLOAT,
        ]),
        link(Attribute.OPERATION_MATMUL_ADESC, inputs[0]),
        link(Attribute.OPERATION_MATMUL_BDESC, inputs[1]),
        link(Attribute.OPERATION_MATMUL_CDESC, output),
        ...operation.limited.map((axis, i) =>
          link(Attribute.OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC + axis, inputs[2 + i]),
        ),
      );
    case 'reshape':
      return descriptors.make(
        Descriptor.OPERATION_RESHAPE,
        link(Attribute.OPERATION_RESHAPE_XDESC, inputs[0]),
        link(Attribute.OPERATION_RESHAPE_YDESC, output),
      );
    case 'reduction':
      return descriptors.make(
        Descriptor.OPERATION_REDUCTION,
        settings(
          Attribute.OPERATION_REDUCTION_DESC,
          Descriptor.REDUCTION,
          [Attribute.REDUCTION_COMP_TYPE, Type.DATA_TYPE, Data.FLOAT],
          [Attribute.REDUCTION_OPERATOR, Type.REDUCTION_OPERATOR_TYPE, operation.mode],
        ),
        link(Attribute.OPERATION_REDUCTION_XDESC, inputs[0]),
        link(Attribute.OPERATION_REDUCTION_YDESC, output),
      );
    case 'pointwise': {
      const { mode, precision, axis } = operation;
      return descriptors.make(
        Descriptor.OPERATION_POINTWISE,
        settings(
          Attribute.OPERATION_POINTWISE_PW_DESCRIPTOR,
          Descriptor.POINTWISE,
          [Attribute.POINTWISE_MODE, Type.POINTWISE_MODE, mode],
          [Attribute.POINTWISE_MATH_PREC, Type.DATA_TYPE, precision],
          ...(axis === undefined ? [] : [[Attribute.POINTWISE_AXIS, Type.INT64, axis] as const]),
        ),
        ...inputs.map((input, i) => link(POINTWISE_INPUTS[i], input)),
        link(Attribute.OPERATION_POINTWISE_YDESC, output),
      );
    }
  }
}
