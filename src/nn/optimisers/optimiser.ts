// What optimisers share: pairing parameters with gradients, checking settings, and owning state on the device.

import { isFloat, isNarrowFloat, widened } from '../../base/dtype.js';
import { checkOptions } from '../../base/options.js';
import { showShape } from '../../base/shape.js';
import { scope, type Tensor } from '../../index.js';
import { isTensor, keyOf, nameOf, type Path, pathsOf } from '../paths.js';

export function checkSetting(name: string, value: number, below = Number.POSITIVE_INFINITY): number {
  if (typeof value === 'number' && value >= 0 && value < below) return value;
  const range = Number.isFinite(below) ? `at least 0 and below ${below}` : 'finite and at least 0';
  throw new RangeError(`${name} is ${String(value)}. Give a number that is ${range}.`);
}

const shown = (path: Path): string => (path.length > 0 ? JSON.stringify(nameOf(path)) : 'the lone tensor');

/** Updates are worked out in f32: in 16 bits, a small gradient's square is zero. */
export const wide = (x: Tensor): Tensor => (isNarrowFloat(x.dtype) ? x.cast('f32') : x);

export interface StepOptions {
  /** A bool on the device. If it is false, the step changes nothing. */
  readonly when?: Tensor;
}

/** Writes a new value of a parameter or of the optimiser's state. */
export type Update = (target: Tensor, value: Tensor) => void;

/** @internal One tensor of an optimiser's state. */
export interface Slot {
  /** Such as 'mean'. */
  readonly kind: string;
  /** The index of its parameter, or undefined for state that all parameters share. */
  readonly parameter: number | undefined;
  readonly tensor: Tensor;
}

export function isTrainable({ dtype, detached }: Tensor): boolean {
  return isFloat(dtype) && !detached;
}

/** All state that changes between steps is on the device, so a compiled step does the same as an eager one. */
export abstract class Optimiser<Parameters> {
  /** The learning rate that `step` uses by default. */
  readonly lr: number;
  /** What it keeps between steps, in an order that depends only on the parameters and the options. */
  readonly state: Tensor[] = [];
  /** @internal The floats that are not detached, each once. */
  protected readonly parameters: readonly Tensor[];
  /** All the tensors that were given, frozen ones too, by the key of their path. */
  readonly #given: ReadonlyMap<string, { readonly path: Path; readonly tensor: Tensor }>;
  /** For each parameter, the keys of all its paths. */
  readonly #keys: readonly (readonly string[])[];
  /** A bare list, such as `tensorsOf` gives, has no names to pair by. */
  readonly #isList: boolean;
  readonly #slots: Slot[] = [];

  /** @internal */
  protected constructor(parameters: Parameters, lr: number) {
    this.lr = checkSetting('lr', lr);
    this.#given = new Map(pathsOf(parameters).map((one) => [keyOf(one.path), one]));
    const keys = new Map<Tensor, string[]>();
    for (const [key, { tensor }] of this.#given)
      if (isTrainable(tensor)) keys.set(tensor, [...(keys.get(tensor) ?? []), key]);
    if (keys.size === 0) {
      throw new TypeError('There is no tensor to optimise. Pass a tensor, a layer, or arrays and objects of them.');
    }
    this.parameters = [...keys.keys()];
    this.#keys = [...keys.values()];
    this.#isList = Array.isArray(parameters) && parameters.every(isTensor);
  }

  /** Updates the parameters in place. `gradients` has their names, in any order, as `valueAndGrad` returns it. */
  step(gradients: Parameters, lr: number | Tensor = this.lr, options: StepOptions = {}): void {
    checkOptions(options, ['when'], 'step');
    const { when } = options;
    // All checks come before any update, so that a mistake leaves the model whole.
    const paired = this.#pair(gradients);
    if (typeof lr === 'number') checkSetting('lr', lr);
    if (when !== undefined && (when?.dtype !== 'bool' || when.shape.length > 0))
      throw new TypeError('`when` must be a bool tensor of shape [].');
    for (const parameter of this.parameters) parameter.checkWritable('A parameter of the optimiser');
    scope(() => {
      const sums = this.#keys.map((keys) =>
        keys.map((key) => wide(paired.get(key) as Tensor)).reduce((sum, part) => sum.add(part)),
      );
      this.update(sums, lr, (target, value) => target.assign(when ? when.where(value, target) : value));
    });
  }

  /** @internal For checkpoints: the state, in its order, and each parameter with all its paths. */
  describe(): { slots: readonly Slot[]; parameters: { tensor: Tensor; paths: Path[] }[] } {
    const pathsAt = (i: number): Path[] => this.#keys[i].map((key) => this.#given.get(key)?.path as Path);
    return { slots: this.#slots, parameters: this.parameters.map((tensor, i) => ({ tensor, paths: pathsAt(i) })) };
  }

  /** Frees the optimiser's state, and not the parameters. */
  free(): void {
    for (const tensor of this.state.splice(0)) tensor.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }

  /** @internal */
  protected own(kind: string, tensor: Tensor, parameter?: number): Tensor {
    this.state.push(tensor);
    this.#slots.push({ kind, parameter, tensor });
    return tensor;
  }

  /** @internal */
  protected zerosForEach(kind: string): Tensor[] {
    return this.parameters.map(({ device, shape, dtype }, i) => this.own(kind, device.zeros(shape, widened(dtype)), i));
  }

  /** Each gradient, by the key of its parameter. */
  #pair(gradients: unknown): Map<string, Tensor> {
    const fail = (problem: string): never => {
      throw new TypeError(`${problem}. Pass the gradients that valueAndGrad gives for these parameters.`);
    };
    const paired = new Map<string, Tensor>();
    for (const [place, { path, tensor }] of pathsOf(gradients).entries()) {
      const key = keyOf(this.#isList ? [place] : path);
      const { shape } =
        this.#given.get(key)?.tensor ?? fail(`There is a gradient for ${shown(path)}, but no parameter of that name`);
      // Broadcasting would hide some of these.
      if (`${shape}` !== `${tensor.shape}`)
        fail(
          `The gradient for ${shown(path)} has the shape ${showShape(tensor.shape)}, but its parameter has ${showShape(shape)}`,
        );
      paired.set(key, tensor);
    }
    for (const [key, { path, tensor }] of this.#given) {
      if (!paired.has(key) && (this.#isList || isTrainable(tensor)))
        fail(`There is no gradient with the name of ${shown(path)}`);
    }
    return paired;
  }

  /** @internal */
  protected abstract update(gradients: readonly Tensor[], lr: number | Tensor, set: Update): void;
}
