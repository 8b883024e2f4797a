// The fine-tuning loop. Like that of `freshet train`, it runs a little ahead of the device, and measures and saves from snapshots.

import { DTYPES } from '../../base/dtype.js';
import type { Group } from '../../index.js';
import type { InputError } from '../../io/errors.js';
import { checkRoom } from '../../io/outputs.js';
import type { Model } from '../../llm/index.js';
import { restore, snapshot } from '../../nn/checkpoints/state.js';
import { Backlog } from '../train/backlog.js';
import { permutation } from '../train/data/shuffle.js';
import { checkSameRun } from '../train/parallel.js';
import { diverged } from '../train/train.js';
import type { Resumed, RunFolder, RunRecord } from './folder.js';
import type { Plan } from './settings.js';
import { Trainer } from './trainer.js';

export interface Progress {
  /** Those that the device has finished. */
  readonly step: number;
  readonly loss: number;
  readonly heldOutLoss: number | undefined;
  readonly tokensPerSecond: number;
}

export interface Job extends Plan {
  readonly model: Model;
  readonly fingerprint: string;
  readonly folder: RunFolder;
  readonly resumed?: Resumed;
  /** Recompute activations even if they would fit. */
  readonly recompute: boolean;
  /** The least time between checkpoints. */
  readonly saveEveryMs: number;
  /** Saves at the current step, and stops. */
  readonly signal: AbortSignal;
  onStart(recomputes: boolean): void;
  onProgress(progress: Progress): void;
}

export interface Tuned extends RunRecord {
  readonly seconds: number;
  readonly tokensPerSecond: number;
  readonly recomputes: boolean;
  /** How many weights were trained. */
  readonly parameters: number;
}

/** The held-out loss is measured at most this often, and takes at most one row for so many that are trained on. */
const MEASURING = { times: 20, trainedRows: 4 };

class Loop {
  readonly #trainer: Trainer;
  readonly #group: Group;
  readonly #job: Job;
  readonly #backlog: Backlog;
  readonly #losses: number[];
  readonly #heldOut: RunRecord['heldOut'][number][];
  #order: { readonly pass: number; readonly rows: Int32Array } | undefined;
  #startMs = performance.now();
  #tokens = 0;
  #pace = { seconds: 0, tokensPerSecond: 0 };

  constructor(trainer: Trainer, group: Group, job: Job) {
    this.#trainer = trainer;
    this.#group = group;
    this.#job = job;
    this.#backlog = new Backlog(job.saveEveryMs);
    this.#losses = [...(job.resumed?.losses ?? [])];
    this.#heldOut = [...(job.resumed?.heldOut ?? [])];
  }

  async run(): Promise<RunRecord & Pick<Tuned, 'seconds' | 'tokensPerSecond'>> {
    await this.#backlog.finish(this.#takeSteps());
    return { ...this.#recordAt(this.#losses.length), ...this.#pace };
  }

  async #takeSteps(): Promise<void> {
    const { settings, data, rows, signal, folder } = this.#job;
    const { steps } = settings;
    const [backlog, { rank, device }] = [this.#backlog, this.#group];
    const measureEvery = Math.ceil(
      Math.max(steps / MEASURING.times, (MEASURING.trainedRows * data.heldOut.count) / rows),
    );
    if (this.#losses.length === 0) this.#measure(0);
    for (let step = this.#losses.length + 1; step <= steps && !backlog.hasFailed; step++) {
      this.#advance(step);
      // A stop adds no measurement, which on the CPU device could put off its save by minutes.
      if (step === steps || step % measureEvery === 0) this.#measure(step);
      // A step on the CPU device takes seconds, so any that was enqueued early would only delay a stop.
      await backlog.keepWithin(device.kind === 'cpu' ? 0 : 2);
      const isLast = step === steps || signal.aborted;
      if (rank === 0 && step < steps && (isLast || backlog.isSaveDue)) {
        const taken = snapshot(this.#trainer.state, () => this.#diverged('the weights are not finite'));
        await backlog.save(taken, (tensors) => folder.save(this.#recordAt(step), tensors));
      }
      if (isLast) return;
    }
  }

  /** The passes over the data follow each other with no gap, each in an order of its own, so every step is full. */
  #rowAt(place: number): number {
    const [{ count }, { seed }] = [this.#job.data.train, this.#job.settings];
    const pass = Math.floor(place / count);
    if (this.#order?.pass !== pass) this.#order = { pass, rows: permutation(count, seed, pass + 1) };
    return this.#order.rows[place % count];
  }

  #advance(step: number): void {
    const { settings, data, rows, onProgress } = this.#job;
    const { rank, size } = this.#group;
    const all = Array.from({ length: rows }, (_, i) => this.#rowAt((step - 1) * rows + i));
    const words = data.train.words(all.slice((rank * rows) / size, ((rank + 1) * rows) / size));
    const { tokens, targets } = data.train.sizeOf(all);
    const found = this.#trainer.step(words, targets, settings.lr * (1 - (step - 1) / settings.steps));
    this.#backlog.read(this.#group.agree(found), (loss) => {
      if (!Number.isFinite(loss)) throw this.#diverged(`the loss is ${loss} at step ${step}`);
      this.#losses.push(loss);
      this.#tokens += tokens;
      const seconds = (performance.now() - this.#startMs) / 1000;
      this.#pace = { seconds, tokensPerSecond: this.#tokens / seconds };
      onProgress({ step, loss, heldOutLoss: this.#heldOut.at(-1)?.loss, ...this.#pace });
    });
  }

  #measure(step: number): void {
    const [{ heldOut }, { rank, size }] = [this.#job.data, this.#group];
    if (heldOut.count === 0) return;
    const own = Array.from({ length: heldOut.count }, (_, row) => row).filter((row) => row % size === rank);
    const sum = this.#trainer.score(own.map((row) => heldOut.words([row])));
    this.#backlog.read(this.#group.agree(sum), (sum) => {
      if (!Number.isFinite(sum)) throw this.#diverged(`the held-out loss is ${sum} after step ${step}`);
      this.#heldOut.push({ step, loss: sum / heldOut.targets });
      if (step === 0) this.#startMs = performance.now();
    });
  }

  #recordAt(step: number): RunRecord {
    const { settings, fingerprint } = this.#job;
    const heldOut = this.#heldOut.filter((point) => point.step <= step);
    return { settings, fingerprint, losses: this.#losses.slice(0, step), heldOut };
  }

  #diverged(what: string): InputError {
    const { lr, dtype } = this.#job.settings;
    return diverged(what, lr, dtype === 'f16' && '--dtype');
  }
}

/** Leaves the model in the folder, as it is after the last step that was taken. */
export async function finetune(group: Group, job: Job): Promise<Tuned> {
  const { model, settings, fingerprint, data, folder, resumed } = job;
  await checkSameRun(group, [fingerprint, { ...settings, model: undefined }, resumed?.losses.length]);
  const trainer = new Trainer(group, model, settings.dtype);
  try {
    const parameters = trainer.parameters.reduce((sum, { size }) => sum + size, 0);
    // A checkpoint has each weight and its two moments, and is written beside the last one or the model.
    if (group.rank === 0)
      await checkRoom(folder.checkpoint, (resumed?.tensors ? 4 : 6) * DTYPES.f32.bytes * parameters);
    if (resumed?.tensors) await restore(folder.checkpoint, trainer.state, resumed.tensors);
    const shape = { ...data.train, rows: job.rows / group.size };
    const heldOut = data.heldOut.count > 0 ? { ...data.heldOut, rows: 1 } : undefined;
    const recomputes = await group.agree(trainer.prepare(shape, heldOut, job.recompute));
    if (group.rank === 0 && !resumed) await folder.begin({ settings, fingerprint, losses: [], heldOut: [] });
    job.onStart(recomputes);
    const { seconds, tokensPerSecond, ...record } = await new Loop(trainer, group, job).run();
    const save = async (): Promise<void> => {
      await model.save(folder.path, { dtype: settings.dtype }).catch((error: unknown) => {
        throw error instanceof RangeError ? diverged('the weights are not finite', settings.lr) : error;
      });
      if (record.losses.length === settings.steps) await folder.finish(record);
    };
    await group.agree(group.rank === 0 ? save() : undefined);
    return { ...record, seconds, tokensPerSecond, recomputes, parameters };
  } finally {
    trainer.free();
  }
}
