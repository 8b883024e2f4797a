// The training loop. It runs a little ahead of the device, and measures and saves from snapshots.

import type { Group } from '../../index.js';
import { InputError } from '../../io/errors.js';
import { restore, snapshot } from '../../nn/checkpoints/state.js';
import { Backlog } from './backlog.js';
import type { Dataset } from './data/dataset.js';
import type { Destination } from './destination.js';
import type { Epoch } from './objective.js';
import { checkSameRun } from './parallel.js';
import type { Settings } from './settings.js';
import { Trainer } from './trainer.js';
import type { Weights } from './weights.js';

export interface Progress {
  /** From 1. */
  readonly epoch: number;
  /** The share of all steps that the device has finished. */
  readonly done: number;
  /** Those of the training rows are means over the epoch so far. */
  readonly measures: Epoch;
  readonly samplesPerSecond: number;
}

export interface Job {
  readonly dataset: Dataset;
  readonly fingerprint: string;
  readonly settings: Settings;
  readonly destination: Destination;
  /** What the destination holds, to go on from. */
  readonly resumed?: Weights;
  /** The least time between saves at the ends of epochs. */
  readonly saveEveryMs: number;
  /** Saves at the current step, and stops. */
  readonly signal: AbortSignal;
  onProgress(progress: Progress): void;
}

export interface Trained {
  readonly measures: Epoch;
  /** Fewer than `steps` if it was stopped. */
  readonly step: number;
  readonly steps: number;
  readonly history: readonly Epoch[];
  readonly seconds: number;
  readonly samplesPerSecond: number;
}

/**
 * The forward pass's multiply-adds between two reads of the loss. This is some tens of milliseconds on each kind of
 * device.
 */
const WORK_PER_READING = { cpu: 2e7, gpu: 2e10 };
const MOST_STEPS_PER_READING = 1000;
/** Enough to keep the device busy, and so few that stopping is prompt. */
const READINGS_AHEAD = 3;

/** `widens` is the option that would choose bf16, for a run in f16. */
export function diverged(what: string, lr: number, widens?: string | false): InputError {
  return new InputError(`Training diverged: ${what}. Try an --lr below ${lr}${widens ? `, or ${widens} bf16` : ''}.`);
}

class Loop {
  readonly #trainer: Trainer;
  readonly #job: Job;
  readonly #steps: number;
  readonly #firstStep: number;
  readonly #history: Epoch[];
  readonly #startMs = performance.now();
  #step: number;
  #latest: Omit<Trained, 'step' | 'steps' | 'history'>;
  readonly #backlog: Backlog;

  constructor(trainer: Trainer, job: Job) {
    this.#trainer = trainer;
    this.#job = job;
    this.#backlog = new Backlog(job.saveEveryMs);
    this.#steps = job.settings.epochs * trainer.batches.perEpoch;
    this.#step = this.#firstStep = job.resumed?.step ?? 0;
    this.#history = [...(job.resumed?.history ?? [])];
    const measures = this.#history.at(-1) ?? trainer.objective.epoch(0, 0, []);
    this.#latest = { measures, seconds: 0, samplesPerSecond: 0 };
  }

  async run(): Promise<Trained> {
    await this.#backlog.finish(this.#takeSteps());
    return { ...this.#latest, step: this.#step, steps: this.#steps, history: this.#history };
  }

  async #takeSteps(): Promise<void> {
    const { batches, group, model, step, sums } = this.#trainer;
    const { settings, signal } = this.#job;
    const { device } = group;
    const budget = device.kind === 'cpu' ? WORK_PER_READING.cpu : WORK_PER_READING.gpu;
    const stepsPerReading = Math.min(Math.ceil(budget / (settings.batch * model.work)), MOST_STEPS_PER_READING);
    const backlog = this.#backlog;
    while (this.#step < this.#steps && !backlog.hasFailed) {
      const epoch = Math.floor(this.#step / batches.perEpoch) + 1;
      const before = this.#step % batches.perEpoch;
      if (before === 0 || this.#step === this.#firstStep) batches.shuffle(settings.seed, epoch, before);
      if (before === 0) for (const sum of Object.values(sums)) sum.assign(0);
      step(settings.lr * (1 - this.#step++ / this.#steps));

      const endsEpoch = before + 1 === batches.perEpoch;
      const isLast = this.#step === this.#steps || signal.aborted;
      if (endsEpoch || isLast || (before + 1) % stepsPerReading === 0) {
        this.#startReading(epoch, before + 1, endsEpoch || isLast);
      }
      if (group.rank === 0 && (isLast || (endsEpoch && backlog.isSaveDue))) await this.#startSaving();
      if (isLast) return;
      await backlog.keepWithin(READINGS_AHEAD);
      await device.main.ready;
    }
  }

  #diverged(what: string): InputError {
    const { lr, precision } = this.#job.settings;
    return diverged(what, lr, precision === 'f16' && '--precision');
  }

  #startReading(epoch: number, inEpoch: number, withTest: boolean): void {
    const { sums, batches, group, objective } = this.#trainer;
    const { settings, onProgress } = this.#job;
    const step = this.#step;
    const test = withTest ? this.#trainer.testScores() : [];
    // A save waits for this, and the test reads every weight, so a fault on any rank stops the save.
    const agreed = group.agree(Promise.all([sums.loss.item(), sums.accuracy.item(), test]));
    this.#backlog.read(agreed, ([losses, trainScores, testScores]) => {
      const loss = losses / inEpoch;
      if (!Number.isFinite(loss)) throw this.#diverged(`the loss is ${loss} in epoch ${epoch}`);
      const seconds = (performance.now() - this.#startMs) / 1000;
      const samplesPerSecond = ((step - this.#firstStep) * settings.batch) / seconds;
      const measures = objective.epoch(loss, trainScores / inEpoch, testScores);
      if (inEpoch === batches.perEpoch) this.#history.push(measures);
      this.#latest = { measures, seconds, samplesPerSecond };
      onProgress({ measures, samplesPerSecond, epoch, done: step / this.#steps });
    });
  }

  #startSaving(): Promise<void> {
    const { dataset, fingerprint, settings, destination } = this.#job;
    const { state, batches } = this.#trainer;
    const step = this.#step;
    const epochs = Math.floor(step / batches.perEpoch);
    // The loss is measured before each update, so it cannot show that the last update diverged. The weights are checked
    // too.
    const taken = snapshot(state, (name) => this.#diverged(`${name} is not finite`));
    return this.#backlog.save(taken, (tensors) => {
      const position = { step, steps: this.#steps, history: this.#history.slice(0, epochs) };
      const { standardisation, target } = dataset;
      return destination.save({
        schema: dataset,
        standardisation,
        target,
        fingerprint,
        settings,
        ...position,
        tensors,
      });
    });
  }
}

export async function trainModel(group: Group, job: Job): Promise<Trained> {
  await checkSameRun(group, [job.fingerprint, job.settings, job.resumed?.step]);
  const trainer = new Trainer(group, job.dataset, job.settings);
  try {
    if (job.resumed) await restore(job.destination.progress, trainer.state, job.resumed.tensors);
    await trainer.upload();
    return await new Loop(trainer, job).run();
  } finally {
    trainer.free();
  }
}
