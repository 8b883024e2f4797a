// `freshet train`: a classifier or a regression from a CSV file or a folder of IDX files.

import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { basename, resolve } from 'node:path';
import { type Dataset, fingerprint as fingerprintOf, loadDataset } from '../../apps/train/data/dataset.js';
import { TASKS } from '../../apps/train/data/examples.js';
import { Destination, unfinishedPath, WEIGHTS_FILE } from '../../apps/train/destination.js';
import { countInputs } from '../../apps/train/inputs.js';
import { type Baseline, baselineOf } from '../../apps/train/objective.js';
import { savePlot } from '../../apps/train/plot.js';
import { checkSameData, loadToResume } from '../../apps/train/resume.js';
import { chooseSettings, imageShape, MAX_WIDTH, MODELS, PRECISIONS, type Settings } from '../../apps/train/settings.js';
import { type Progress, type Trained, trainModel } from '../../apps/train/train.js';
import { placeInJob } from '../../backend/group/launcher.js';
import { printable, quote } from '../../io/errors.js';
import { claimInput, claimOutput } from '../../io/outputs.js';
import { type Arguments, oneOf, parseArguments, positiveNumber, UsageError, wholeNumber } from '../arguments.js';
import { withGroup } from '../device.js';
import { grouped, percent, printJson } from '../output.js';
import { ProgressBar } from '../progress.js';
import { describeScore, quantity } from '../scores.js';
import { checkPlotName, claimPlot, MAX_COUNT, RUN_FLAGS, stopOfTraining } from '../training.js';

export const usage = `Usage: freshet train DATA [options]

Trains a classifier or a regression, reports its score on held-out data, and saves its weights.
DATA is a CSV file, or a folder of IDX files such as MNIST's; either may be gzipped.

  --model NAME      mlp, or cnn for images (default: mlp)
  --precision TYPE  of the matmuls: f32, tf32, f16, bf16 (default: f32)
  --label COLUMN    the CSV column to predict, by name or number from 1
                    (default: the one named label, else the last)
  --task TASK       classification or regression (default: regression for a measurement)
  --ignore COL,...  CSV columns to leave out, by name or number; may be repeated
  --keep COL,...    CSV columns to use although they look like identifiers
  --shape H,W[,C]   of a cnn's images, channels last (default: as in IDX, or a square)
  --hidden N,...    widths of the hidden linear layers, or 0 for none (default: 128; mlp: 256*)
  --epochs N        passes over the data (default: enough for 600 steps, and at least 10; cnn: 12)
  --batch N         rows in a step, for each rank (default: 64, or 128*)
  --lr RATE         AdamW's first rate, which falls to zero (default: 0.01, or 0.003*; cnn: 0.003, or 0.002*)
  --seed N          chooses the held-out rows, first weights and order (default: 0)
  --out FILE        where the weights go (default: DATA's name with .safetensors, here)
  --resume          go on with the last run that was saved for --out
  --save-every S    the least seconds between saves at the ends of epochs (default: 1)
  --plot FILE.svg   draw the loss, and the accuracy or error, by epoch
  --device NAME     cuda, cuda:1, cpu (default: FRESHET_DEVICE, else the best one here)
  --json            print the result as one JSON object

* with 10,000 training rows or more
Ctrl-C saves and stops. Earlier weights in --out stay until this run has finished.
\`mpirun -n N freshet train DATA\` trains one model on N devices. There Ctrl-C keeps the last save.`;

const FLAGS = {
  model: 'string',
  precision: 'string',
  label: 'string',
  task: 'string',
  ignore: 'strings',
  keep: 'strings',
  shape: 'string',
  hidden: 'string',
  epochs: 'string',
  batch: 'string',
  lr: 'string',
  seed: 'string',
  out: 'string',
  ...RUN_FLAGS,
} as const;

function hiddenWidths(text: string | undefined): number[] | undefined {
  if (text === '0') return [];
  return text?.split(',').flatMap((width) => wholeNumber('hidden', width.trim(), 1, MAX_WIDTH) ?? []);
}

function parseShape(text: string | undefined): number[] | undefined {
  const sizes = text?.split(/[,x×]/).flatMap((size) => wholeNumber('shape', size.trim(), 1, MAX_COUNT) ?? []);
  if (sizes === undefined || sizes.length === 3) return sizes;
  if (sizes.length === 2) return [...sizes, 1];
  throw new UsageError(`--shape takes HEIGHT,WIDTH or HEIGHT,WIDTH,CHANNELS, not ${quote(text ?? '')}.`);
}

function parseSettings(flags: Arguments<typeof FLAGS>['flags'], ranks: number): Partial<Settings> {
  const batch = wholeNumber('batch', flags.batch, 1, MAX_COUNT);
  return {
    model: oneOf('model', flags.model, MODELS),
    precision: oneOf('precision', flags.precision, PRECISIONS),
    hidden: hiddenWidths(flags.hidden),
    epochs: wholeNumber('epochs', flags.epochs, 1, MAX_COUNT),
    batch: batch && batch * ranks,
    lr: positiveNumber('lr', flags.lr),
    seed: wholeNumber('seed', flags.seed, 0, 2 ** 32 - 1),
    label: flags.label,
    task: oneOf('task', flags.task, TASKS),
    ignore: flags.ignore,
    keep: flags.keep,
    shape: parseShape(flags.shape),
  };
}

async function claimFiles(data: string, out: string, plot: string | undefined): Promise<void> {
  await claimInput(data, 'data');
  for (const path of [out, unfinishedPath(out)]) await claimOutput(path, 'weights', WEIGHTS_FILE);
  await claimPlot(plot);
}

function describeData({ train, test, standardisation, task, classes, table }: Dataset): string {
  const what = task === 'regression' ? 'regression on a measurement' : `${grouped(classes.length)} classes`;
  return (
    `${grouped(train.labels.length)} rows to train on and ${grouped(test.labels.length)} held out; ` +
    `${grouped(standardisation.mean.length)} features; ${what}${table ? ` in ${quote(table.label.name)}` : ''}.`
  );
}

function describeProgress({ epoch, measures, samplesPerSecond }: Progress, epochs: number): string {
  const score =
    'trainRmse' in measures ? `RMSE ${quantity(measures.trainRmse)}` : `accuracy ${percent(measures.trainAccuracy)}`;
  return `epoch ${epoch}/${epochs}  loss ${measures.loss.toFixed(4)}  ${score}  ${grouped(samplesPerSecond)} samples/s`;
}

function printSummary(
  { step, steps, measures: last, seconds }: Trained,
  baseline: Baseline,
  testRows: number,
  out: string,
): void {
  const measures = 'testRmse' in last ? { rmse: last.testRmse, mae: last.testMae } : { accuracy: last.testAccuracy };
  console.log(`Held-out ${describeScore({ labelled: testRows, measures, baseline })}`);
  if (step < steps)
    console.log(
      `Stopped at step ${grouped(step)} of ${grouped(steps)}, saved in ${printable(out)}. Add --resume to go on.`,
    );
  else console.log(`Trained in ${seconds.toFixed(1)} s. The weights are in ${printable(out)}.`);
}

export async function run(args: readonly string[]): Promise<number> {
  const { flags, operands } = parseArguments(args, FLAGS, ['DATA']);
  const [data] = operands;
  const name = basename(resolve(data));
  const { rank, size: ranks } = placeInJob();
  const given = parseSettings(flags, ranks);
  const saveEveryMs = 1000 * (wholeNumber('save-every', flags['save-every'], 0, MAX_COUNT) ?? 1);
  const { plot, out = `${name.replace(/(?:\.(?:csv|tsv|txt))?(?:\.gz)?$/i, '')}.safetensors` } = flags;
  checkPlotName(plot);
  if (rank === 0) await claimFiles(data, out, plot);
  const destination = new Destination(out, flags.resume === true);
  const { progress } = destination;
  const resumed = flags.resume ? await loadToResume(progress, given, ranks) : undefined;
  const { model, label, task, ignore, keep, seed = 0, shape } = resumed?.settings ?? given;
  if (shape && model !== 'cnn') throw new UsageError('--shape is for --model cnn.');

  const { device, dataset, settings, trained, signal } = await withGroup(flags.device, async (group) => {
    const { device } = group;
    const dataset = await loadDataset(data, {
      label,
      task,
      ignore,
      keep,
      seed,
      schema: resumed?.schema,
      asImage: model === 'cnn' ? (found) => imageShape(found, shape) : undefined,
    });
    const fingerprint = await fingerprintOf(dataset);
    if (resumed) checkSameData(progress, resumed, fingerprint);
    const settings = resumed?.settings ?? chooseSettings(dataset, given, ranks);
    const signal = stopOfTraining(ranks);
    const say = rank === 0 ? console.error : (): void => {};
    for (const line of [...dataset.notes, describeData(dataset)]) say(line);
    if (model === 'cnn') say(`Images are ${dataset.shape.join(' × ')} (height, width, channels).`);
    if (resumed) say(`Resuming after step ${grouped(resumed.step)} of ${grouped(resumed.steps)}.`);
    if (progress !== out)
      say(`Saves go to ${printable(progress)}, and replace ${printable(out)} once the run has finished.`);
    const others = ranks > 1 ? `, as rank 0 of ${ranks}, with ${grouped(settings.batch)} rows in a step` : '';
    say(`Training on ${device.name} (${device.info.model})${others}.`);
    const bar = new ProgressBar();
    const onProgress = (progress: Progress): void => {
      if (rank === 0) bar.update(progress.done, describeProgress(progress, settings.epochs));
    };
    const job = { dataset, fingerprint, settings, destination, resumed, saveEveryMs, signal, onProgress };
    const trained = await trainModel(group, job).finally(() => bar.end());
    return { device: device.name, dataset, settings, trained, signal };
  });
  if (rank > 0) return 0;
  const interrupted = trained.step < trained.steps;
  // If the run diverged, its weights are still in the unfinished file beside --out, and --resume reports on that file.
  const beside = progress !== out && existsSync(progress);
  const [weights, drawn] = beside ? [progress, plot && unfinishedPath(plot)] : [out, plot];
  if (drawn !== undefined) await savePlot(drawn, name, dataset.task, settings, trained.history);
  if (plot !== undefined && !beside) await rm(unfinishedPath(plot), { force: true });

  const testRows = dataset.test.labels.length;
  const baseline = baselineOf(dataset);
  if (flags.json) {
    const { measures, ...run } = trained;
    printJson({
      ...measures,
      baseline,
      ...run,
      ...settings,
      task: dataset.task,
      interrupted,
      resumedFrom: resumed?.step,
      device,
      ranks,
      trainRows: dataset.train.labels.length,
      testRows,
      features: dataset.standardisation.mean.length,
      inputs: countInputs(dataset),
      columns: dataset.table?.features.map(({ name }) => name),
      shape: dataset.shape,
      label: dataset.table?.label.name,
      classes: dataset.target ? undefined : dataset.classes,
      notes: dataset.notes,
      out: weights,
      plot: drawn,
    });
  } else {
    printSummary(trained, baseline, testRows, weights);
  }
  return interrupted ? signal.reason : 0;
}
