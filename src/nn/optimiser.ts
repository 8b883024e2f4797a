// What optimisers share: pairing parameters with gradients, checking settings, and owning state on the device.

import { isFloat } from '../base/dtype.js';
import { checkOptions } from '../base/options.js';
import { type DType, scope, type Tensor, tensorsOf } from '../index.js';

export function checkSetting(name: string, value: number, below = Number.POSITIVE_INFINITY): number {
  if (typeof value === 'number' && value >= 0 && value < below) return value;
  const range = Number.isFinite(below) ? `at least 0 and below ${below}` : 'finite and at least 0';
  throw new RangeError(`${name} is ${String(value)}. Give a number that is ${range}.`);
}

const shapesOf = (tensors: readonly Tensor[]): string => tensors.map(({ shape }) => `[${shape}]`).join(' ');

/** Updates are worked out in f32: in 16 bits, a small gradient's square is zero. */
const isHalf = (dtype: DType): boolean => dtype === 'f16' || dtype === 'bf16';

export interface StepOptions {
  /** A bool on the device. If it is false, the step changes nothing. */
  readonly when?: Tensor;
}

/** Writes a new value of a parameter or of the optimiser's state. */
export type Update = (target: Tensor, value: Tensor) => void;

export function isTrainable({ dtype, detached }: Tensor): boolean {
  return isFloat(dtype) && !detached;
}

/** All that changes between steps is on the device, so a compiled step means what an eager one does. */
export abstract class Optimiser<Parameters> {
  /** The rate of a step that is given none. */
  readonly lr: number;
  /** What it keeps between steps, in an order that depends only on the parameters and the options. */
  readonly state: Tensor[] = [];
  /** @internal The floats that are not detached, each once. */
  protected readonly parameters: readonly Tensor[];
  /** For each of those, its places among all the tensors that were given. */
  readonly #places: readonly (readonly number[])[];
  readonly #shapes: string;

  /** @internal */
  protected constructor(parameters: Parameters, lr: number) {
    this.lr = checkSetting('lr', lr);
    const all = tensorsOf(parameters);
    this.parameters = [...new Set(all.filter(isTrainable))];
    if (this.parameters.length === 0) {
      throw new TypeError('There is no tensor to optimise. Pass a tensor, a layer, or arrays and objects of them.');
    }
    this.#places = this.parameters.map((parameter) => all.flatMap((one, place) => (one === parameter ? place : [])));
    this.#shapes = shapesOf(all);
  }

  /** Updates the parameters in place. `gradients` has their structure, as `valueAndGrad` returns it. */
  step(gradients: Parameters, lr: number | Tensor = this.lr, options: StepOptions = {}): void {
    checkOptions(options, ['when'], 'step');
    const { when } = options;
    const flat = tensorsOf(gradients);
    // Before any update, so that a mistake leaves the model whole; broadcasting would hide some.
    if (shapesOf(flat) !== this.#shapes) {
      throw new TypeError(
        `The parameters have shapes ${this.#shapes}, but the gradients have ${shapesOf(flat) || 'none'}. ` +
          'Pass the gradients that valueAndGrad gives for these parameters.',
      );
    }
    if (typeof lr === 'number') checkSetting('lr', lr);
    if (when !== undefined && (when?.dtype !== 'bool' || when.shape.length > 0))
      throw new TypeError('`when` must be a bool tensor of shape [].');
    const wide = (place: number): Tensor => (isHalf(flat[place].dtype) ? flat[place].cast('f32') : flat[place]);
    scope(() => {
      const sums = this.#places.map((places) => places.map(wide).reduce((sum, part) => sum.add(part)));
      this.update(sums, lr, (target, value) => target.assign(when ? when.where(value, target) : value));
    });
  }

  /** Frees the optimiser's state, and not the parameters. */
  free(): void {
    for (const tensor of this.state.splice(0)) tensor.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }

  /** @internal */
  protected own(tensor: Tensor): Tensor {
    this.state.push(tensor);
    return tensor;
  }

  /** @internal */
  protected zerosForEach(): Tensor[] {
    return this.parameters.map(({ device, shape, dtype }) =>
      this.own(device.zeros(shape, isHalf(dtype) ? 'f32' : dtype)),
    );
  }

  /** @internal */
  protected abstract update(gradients: readonly Tensor[], lr: number | Tensor, set: Update): void;
}
