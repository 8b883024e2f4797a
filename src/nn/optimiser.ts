// What optimisers share: pairing parameters with gradients, checking settings, and owning state on the device.

import { type DType, scope, type Tensor, tensorsOf } from '../index.js';

export function checkSetting(name: string, value: number, below = Number.POSITIVE_INFINITY): number {
  if (typeof value === 'number' && value >= 0 && value < below) return value;
  const range = Number.isFinite(below) ? `at least 0 and below ${below}` : 'finite and at least 0';
  throw new RangeError(`${name} is ${String(value)}. Give a number that is ${range}.`);
}

/** Updates are worked out in f32: in 16 bits, a small gradient's square is zero. */
const isHalf = (dtype: DType): boolean => dtype === 'f16' || dtype === 'bf16';

/** All that changes between steps is on the device, so a compiled step means what an eager one does. */
export abstract class Optimiser<Parameters> {
  /** The rate of a step that is given none. */
  readonly lr: number;
  protected readonly parameters: readonly Tensor[];
  /** A plain field, so that a scope that returns the optimiser keeps it. */
  private readonly state: Tensor[] = [];

  protected constructor(parameters: Parameters, lr: number) {
    this.lr = checkSetting('lr', lr);
    this.parameters = tensorsOf(parameters);
    if (this.parameters.length === 0) {
      throw new TypeError('There is no tensor to optimise. Pass a tensor, a layer, or arrays and objects of them.');
    }
    if (new Set(this.parameters).size < this.parameters.length) {
      throw new TypeError('A tensor occurs twice among the parameters, and would be updated twice. List it once.');
    }
  }

  /** Updates the parameters in place. `gradients` has their structure, as `valueAndGrad` returns it. */
  step(gradients: Parameters, lr: number | Tensor = this.lr): void {
    const flat = tensorsOf(gradients);
    const shapesOf = (tensors: readonly Tensor[]): string => tensors.map(({ shape }) => `[${shape}]`).join(' ');
    // Before any update, so that a mistake leaves the model whole; broadcasting would hide some.
    if (shapesOf(flat) !== shapesOf(this.parameters)) {
      throw new TypeError(
        `The parameters have shapes ${shapesOf(this.parameters)}, but the gradients have ${shapesOf(flat) || 'none'}. ` +
          'Pass the gradients that valueAndGrad gives for these parameters.',
      );
    }
    if (typeof lr === 'number') checkSetting('lr', lr);
    scope(() =>
      this.update(
        flat.map((gradient) => (isHalf(gradient.dtype) ? gradient.cast('f32') : gradient)),
        lr,
      ),
    );
  }

  /** Frees the optimiser's state, and not the parameters. */
  free(): void {
    for (const tensor of this.state.splice(0)) tensor.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }

  protected own(tensor: Tensor): Tensor {
    this.state.push(tensor);
    return tensor;
  }

  protected zerosForEach(): Tensor[] {
    return this.parameters.map(({ device, shape, dtype }) =>
      this.own(device.zeros(shape, isHalf(dtype) ? 'f32' : dtype)),
    );
  }

  protected abstract update(gradients: readonly Tensor[], lr: number | Tensor): void;
}
