// A small convolutional network: stages that each halve the image, then linear layers.

import { sizeOf } from '../../../base/shape.js';
import { type Random, scope, type Tensor } from '../../../index.js';
import { Conv2d } from '../../../nn/layers/conv.js';
import type { Dropout } from '../../../nn/layers/dropout.js';
import type { Precision } from '../../../nn/layers/layer.js';
import { Mlp } from './mlp.js';

const FEWEST_STAGES = 2;
/** Stages are added until this few pixels are left, which bounds the first linear layer. */
const MOST_PIXELS = 64;
const FIRST_CHANNELS = 32;
const MOST_CHANNELS = 128;

/** The height, width and channels going into each stage, and out of the last. */
function planStages(image: readonly number[]): (readonly number[])[] {
  const shapes = [image];
  for (let [height, width] = image; shapes.length <= FEWEST_STAGES || height * width > MOST_PIXELS; ) {
    [height, width] = [Math.ceil(height / 2), Math.ceil(width / 2)];
    shapes.push([height, width, Math.min(FIRST_CHANNELS * 2 ** (shapes.length - 1), MOST_CHANNELS)]);
  }
  return shapes;
}

export class Cnn extends Mlp {
  readonly convolutions: readonly Conv2d[];
  private readonly shapes: readonly (readonly number[])[];

  /** `image` is the height, width and channels. `sizes` runs through the hidden layers to the outputs. */
  constructor(image: readonly number[], sizes: readonly number[], random: Random, precision: Precision) {
    const shapes = planStages(image);
    super([sizeOf(shapes[shapes.length - 1]), ...sizes], random, precision);
    this.shapes = shapes;
    this.convolutions = shapes
      .slice(1)
      .map(
        ([, , outputs], stage) =>
          new Conv2d(shapes[stage][2], outputs, 3, random, { padding: 1, channelsLast: true, precision }),
      );
  }

  override get work(): number {
    return this.convolutions.reduce(
      (sum, { weight }, stage) => sum + weight.size * sizeOf(this.shapes[stage].slice(0, 2)),
      super.work,
    );
  }

  override get widest(): number {
    const [height, width, channels] = this.shapes[0];
    return Math.max(super.widest, height * width * Math.max(channels, FIRST_CHANNELS));
  }

  /** `x` has a flat row for each image. */
  override forward(x: Tensor, dropout?: Dropout): Tensor {
    const [rows] = x.shape;
    return scope(() => {
      // ReLU commutes with max pooling, and has a quarter as many values to process after it.
      const maps = this.convolutions.reduce(
        (images, layer) => layer.forward(images).maxPool2d(2, { ceil: true, channelsLast: true }).relu(),
        x.reshape([rows, ...this.shapes[0]]),
      );
      return super.forward(maps.reshape([rows, -1]), dropout);
    });
  }
}
