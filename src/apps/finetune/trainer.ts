// What fine-tuning keeps on the device, and the graphs that advance and measure it. None of them waits.

import { formatBytes } from '../../base/errors.js';
import {
  type Device,
  type DeviceGraph,
  type Group,
  OutOfMemory,
  scope,
  type Tensor,
  tensorsOf,
  valueAndGrad,
} from '../../index.js';
import { InputError } from '../../io/errors.js';
import type { LossOptions, Model } from '../../llm/index.js';
import { type Named, namedTensors } from '../../nn/checkpoints/state.js';
import { AdamW } from '../../nn/optimisers/adamw.js';
import { clipGradients, LossScaler } from '../../nn/optimisers/gradients.js';
import { isTrainable } from '../../nn/optimisers/optimiser.js';

const LARGEST_NORM = 1;
/** What must be free besides a step's temporaries, for the libraries' workspace and the kernels' code. */
const SPARE_BYTES = 2 ** 27;

export interface Shape {
  /** Those of one rank's step. */
  readonly rows: number;
  readonly length: number;
  /** Whether any row has several documents. Attention then needs a mask. */
  readonly isPacked: boolean;
}

/** `words` is i32 [3, rows, length]: the tokens, their targets and their positions. */
type Rows = { words: Tensor };
type Step = DeviceGraph<Rows & { lr: number; share: number }, Tensor>;

/** Whether blocks of all these sizes fit at once. Other programs may hold some of the device's memory, so only allocating can tell. */
async function hasRoom(device: Device, sizes: readonly number[]): Promise<boolean> {
  const { liveBytes, totalBytes } = await device.memory();
  if (sizes.reduce((sum, bytes) => sum + bytes, liveBytes) > totalBytes) return false;
  const { main } = device;
  const probes = sizes.map((bytes) => main.empty('f32', Math.max(1, Math.ceil(bytes / 4))));
  const lasts = probes.map((probe) => probe.view(probe.length - 1));
  for (const last of lasts) main.fill(last, 0);
  const reads = await Promise.allSettled(lasts.map((last) => main.download(last)));
  for (const buffer of [...lasts, ...probes]) buffer.free();
  for (const read of reads) if (read.status === 'rejected' && !(read.reason instanceof OutOfMemory)) throw read.reason;
  return reads.every(({ status }) => status === 'fulfilled');
}

export class Trainer {
  /** All that a later step depends on, but for the position in the data. */
  readonly state: Named;
  readonly parameters: readonly Tensor[];
  readonly #group: Group;
  readonly #model: Model;
  readonly #precision: Model['dtype'];
  readonly #optimiser: AdamW<readonly Tensor[]>;
  readonly #scaler: LossScaler | undefined;
  #step: Step | undefined;
  #score: DeviceGraph<Rows, Tensor> | undefined;
  #rows = 0;

  constructor(group: Group, model: Model, precision: Model['dtype']) {
    const parameters = [...new Set(tensorsOf(model.weights))].filter(isTrainable);
    this.parameters = parameters;
    this.#group = group;
    this.#model = model;
    this.#precision = precision;
    this.#optimiser = new AdamW(parameters, { weightDecay: 0 });
    this.#scaler = precision === 'f16' ? new LossScaler(group.device) : undefined;
    this.state = namedTensors({ parameters, optimiser: { state: this.#optimiser.state }, scaler: this.#scaler });
  }

  /** Records the graphs, and resolves to whether the step recomputes activations. It does if `recompute` is set or memory is short. */
  async prepare(shape: Shape, heldOut: Shape | undefined, recompute: boolean): Promise<boolean> {
    const { device } = this.#group;
    const { liveBytes, totalBytes } = await device.memory();
    const [held, total] = [liveBytes, totalBytes].map(formatBytes);
    if (liveBytes > totalBytes) {
      throw new InputError(
        `The model and the optimiser need ${held}, and ${device.name} has ${total}. An adapter of a low --rank needs the least, and --quantize less still.`,
      );
    }
    const blank = ({ rows, length }: Shape): Tensor => device.zeros([3, rows, length], 'i32');
    this.#rows = shape.rows;
    this.#score ??=
      heldOut && scope(() => device.graph(({ words }) => this.#summedLoss(words, heldOut), { words: blank(heldOut) }));
    this.#step = scope(() =>
      device.graph(
        ({ words, lr, share }) => this.#advance(() => this.#summedLoss(words, shape, recompute).mul(share), lr),
        {
          words: blank(shape),
          lr: 0,
          share: 1,
        },
      ),
    );
    const sizes = [this.#step, this.#score].map((graph) => graph?.memory.temporaryBytes ?? 0);
    if (await hasRoom(device, [...sizes, SPARE_BYTES])) return recompute;
    this.#step.free();
    if (!recompute) return this.prepare(shape, heldOut, true);
    throw new InputError(
      `Even with its activations recomputed, a step needs ${formatBytes(sizes[0] + sizes[1])} besides ${held} for the model and ` +
        `the optimiser. That much is not free on ${device.name}, which has ${total}. Lower --batch or --length.`,
    );
  }

  /** `targets` counts those of all ranks. Resolves to their mean loss, from before the update. */
  step(words: Int32Array, targets: number, lr: number): Promise<number> {
    const loss = scope(() =>
      (this.#step as Step).launch({ words: this.#upload(words, this.#rows), lr, share: 1 / targets }),
    );
    return loss.useOnce((value) => value.item() as Promise<number>);
  }

  /** The sum of the losses of these held-out rows and those of the other ranks, for the weights as they are at this call. */
  score(rows: readonly Int32Array[]): Promise<number> {
    return this.#group.device.zeros([], 'f32').useOnce((total) => {
      for (const row of rows)
        scope(() => void total.assign(total.add(this.#score?.launch({ words: this.#upload(row, 1) }) as Tensor)));
      this.#group.allReduce(total);
      return total.item() as Promise<number>;
    });
  }

  free(): void {
    for (const owned of [this.#step, this.#score, this.#optimiser, ...tensorsOf(this.#scaler)]) owned?.free();
  }

  #upload(words: Int32Array, rows: number): Tensor {
    return this.#group.device.tensor(words, { shape: [3, rows, words.length / 3 / rows] });
  }

  #summedLoss(words: Tensor, { isPacked }: Shape, recompute = false): Tensor {
    const [tokens, targets, positions] = [0, 1, 2].map((i) => words.select(0, i));
    const options: LossOptions = { targets, recompute, precision: this.#precision, reduction: 'sum' };
    return this.#model.loss(tokens, isPacked ? { ...options, positions } : options);
  }

  #advance(lossOf: () => Tensor, lr: Tensor): Tensor {
    const [group, scaler] = [this.#group, this.#scaler];
    const [[, loss], found] = valueAndGrad((_: readonly Tensor[]): [Tensor, Tensor] => {
      const loss = lossOf();
      return [scaler ? scaler.scale(loss) : loss, loss];
    })(this.parameters);
    if (group.size > 1) for (const part of [loss, ...found.toReversed()]) group.allReduce(part);
    const unscaled = scaler?.unscale(found);
    const { gradients } = clipGradients(unscaled?.gradients ?? found, LARGEST_NORM);
    this.#optimiser.step(gradients, lr, { when: unscaled?.finite });
    return loss;
  }
}
