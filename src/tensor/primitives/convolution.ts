// The three passes of a convolution, which are each other's gradients.

import { memoiseWeakly } from '../../base/containers/memoise.js';
import { isNarrowFloat } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import type { Convolution } from '../../command/library-calls.js';
import { isLarge } from '../fusion/tuning.js';
import type { Primitive } from '../primitive.js';
import { floating, promote } from '../promotion.js';
import { isDense, type Shape } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { broadcast, cast, constant, inMemory, make, map, type Value } from '../value.js';
import { suitsDepth, throughDepth } from './space-to-depth.js';

export type Pass = Convolution['pass'];
/** What the three passes share. */
export type Geometry = Omit<Convolution, 'type' | 'pass' | 'dtype'>;

/** The operands of each pass, named by the passes that make arrays of their shapes. */
const OPERANDS: Readonly<Record<Pass, readonly [Pass, Pass]>> = {
  forward: ['input', 'weight'],
  input: ['forward', 'weight'],
  weight: ['input', 'forward'],
};

/** The shape that a pass makes, as it lies in memory. */
function storedShape(pass: Pass, geometry: Geometry): Shape {
  const { batch, inputs, outputs, groups, image, window, result } = geometry;
  const count = pass === 'weight' ? outputs : batch;
  const channels = pass === 'weight' ? inputs / groups : pass === 'input' ? inputs : outputs;
  const plane = pass === 'weight' ? window : pass === 'input' ? image : result;
  return geometry.channelsLast ? [count, plane[0], plane[1], channels] : [count, channels, plane[0], plane[1]];
}

function permuted(value: Value, order: readonly number[]): Value {
  return { ...value, shape: order.map((axis) => value.shape[axis]), strides: order.map((axis) => value.strides[axis]) };
}

function liesChannelsLast(image: Value): boolean {
  const { shape, strides } = permuted(image, [0, 2, 3, 1]);
  return isDense(shape, strides) && !isDense(image.shape, image.strides);
}

/** Passes that need the same copy share it. */
function contiguous(value: Value): Value {
  return isDense(value.shape, value.strides) ? inMemory(value) : map('copy', value.node.dtype, value);
}

function byLibrary(call: Convolution, operands: readonly Value[]): Value {
  return make({ kind: 'library', call }, call.dtype, storedShape(call.pass, call), operands.map(contiguous));
}

const textOf = memoiseWeakly((geometry: Geometry) => JSON.stringify(geometry));

/** The caller has checked the operands' shapes. As an operand, a weight has its channels second; a result is as it is stored. */
export function convolution(pass: Pass, geometry: Geometry): Primitive {
  const roles = OPERANDS[pass];
  const permutes = (role: Pass): boolean => role === 'weight' && geometry.channelsLast;
  return {
    name: 'convolution',
    detail: pass + textOf(geometry),
    build(operands, { tuning, fusing }) {
      const dtype = floating(promote(operands));
      const shape = storedShape(pass, geometry);
      const sizes = [shape, ...operands.map((operand) => operand.shape)].map(sizeOf);
      if (sizes.includes(0)) return broadcast(constant(0, dtype), shape);
      const tf32 = geometry.tf32 && dtype === 'f32';
      // Tensor cores need the channels last. Under `compile`, the ops between convolutions then keep that order too.
      // An eager op does the same for an image whose channels already lie last.
      const prefersLast = fusing
        ? isLarge(tuning, Math.max(...sizes))
        : tuning.parallel &&
          !geometry.channelsLast &&
          operands.some((value, i) => roles[i] !== 'weight' && liesChannelsLast(value));
      const rearranges = prefersLast && (tf32 || isNarrowFloat(dtype));
      const channelsLast = geometry.channelsLast || rearranges;
      const call: Convolution = { type: 'convolution', pass, dtype, ...geometry, channelsLast, tf32 };
      const arranged = operands.map((value, i) => {
        const isArranged = !channelsLast || (geometry.channelsLast && roles[i] !== 'weight');
        return cast(isArranged ? value : permuted(value, [0, 2, 3, 1]), dtype);
      });
      const made =
        fusing && rearranges && suitsDepth(call) ? throughDepth(call, arranged, byLibrary) : byLibrary(call, arranged);
      return channelsLast === geometry.channelsLast ? made : permuted(made, [0, 3, 1, 2]);
    },
    gradient(grad, index, operands) {
      const wanted = roles[index];
      const shown = (x: Tensor, role: Pass): Tensor => (permutes(role) ? x.permute([0, 3, 1, 2]) : x);
      const [first, second] = OPERANDS[wanted].map((role) =>
        role === pass ? shown(grad, pass) : (operands[1 - index] as Tensor),
      );
      return shown(first.apply(convolution(wanted, geometry), second), wanted);
    },
  };
}
