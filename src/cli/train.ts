// `freshet train`: a classifier from a CSV file or a folder of IDX files.

import { realpath } from 'node:fs/promises';
import { basename, resolve } from 'node:path';
import { checkWritable } from '../io/atomic.js';
import { type Dataset, loadDataset } from '../io/dataset.js';
import { printable, quote } from '../io/errors.js';
import { type Progress, trainClassifier } from '../nn/classifier.js';
import { chooseSettings } from '../nn/settings.js';
import { saveWeights } from '../nn/weights.js';
import { parseArguments, positiveNumber, UsageError, wholeNumber } from './arguments.js';
import { withDevice } from './device.js';
import { grouped, percent, printJson } from './output.js';
import { ProgressBar } from './progress.js';

export const usage = `Usage: freshet train DATA [options]

Trains a classifier, reports its accuracy on held-out data, and saves its weights.
DATA is a CSV file, or a folder of IDX files such as MNIST's; either may be gzipped.

  --label COLUMN  the CSV column of classes, by name or number from 1
                  (default: the one named label, else the last)
  --hidden N,...  widths of the hidden layers, or 0 for none (default: 128, or 256*)
  --epochs N      passes over the data (default: enough for 600 steps, and at least 10)
  --batch N       rows in a step (default: 64, or 128*)
  --lr RATE       AdamW's first rate, which falls to zero (default: 0.01, or 0.003*)
  --seed N        chooses the held-out rows, first weights and order (default: 0)
  --out FILE      where the weights go (default: DATA's name with .safetensors, here)
  --device NAME   cuda, cuda:1, cpu (default: FRESHET_DEVICE, else the best one here)
  --json          print the result as one JSON object

* with 10,000 training rows or more`;

const FLAGS = {
  label: 'string',
  hidden: 'string',
  epochs: 'string',
  batch: 'string',
  lr: 'string',
  seed: 'string',
  out: 'string',
  device: 'string',
  json: 'boolean',
} as const;

const MAX_WIDTH = 1 << 16;
const MAX_COUNT = 2 ** 31 - 1;

function hiddenWidths(text: string | undefined): number[] | undefined {
  if (text === '0') return [];
  return text?.split(',').flatMap((width) => wholeNumber('hidden', width.trim(), 1, MAX_WIDTH) ?? []);
}

async function checkOut(out: string, data: string): Promise<void> {
  const [target, source] = await Promise.all([out, data].map((path) => realpath(path).catch(() => undefined)));
  if (target !== undefined && target === source) {
    throw new UsageError(`--out would overwrite the data, ${printable(data)}. Name another file.`);
  }
  await checkWritable(out);
}

function describeData({ train, test, standardisation, classes, labelName }: Dataset): string {
  return (
    `${grouped(train.labels.length)} rows to train on and ${grouped(test.labels.length)} held out; ` +
    `${grouped(standardisation.mean.length)} features; ${grouped(classes.length)} classes` +
    `${labelName === undefined ? '' : ` in ${quote(labelName)}`}.`
  );
}

function describeProgress({ epoch, loss, accuracy, samplesPerSecond }: Progress, epochs: number): string {
  const speed = `${grouped(samplesPerSecond)} samples/s`;
  return `epoch ${epoch}/${epochs}  loss ${loss.toFixed(4)}  accuracy ${percent(accuracy)}  ${speed}`;
}

export async function run(args: readonly string[]): Promise<number> {
  const { flags, operands } = parseArguments(args, FLAGS, ['DATA']);
  const [data] = operands;
  const given = {
    hidden: hiddenWidths(flags.hidden),
    epochs: wholeNumber('epochs', flags.epochs, 1, MAX_COUNT),
    batch: wholeNumber('batch', flags.batch, 1, MAX_COUNT),
    lr: positiveNumber('lr', flags.lr),
    seed: wholeNumber('seed', flags.seed, 0, 2 ** 32 - 1) ?? 0,
  };
  const out = flags.out ?? `${basename(resolve(data)).replace(/(?:\.(?:csv|tsv|txt))?(?:\.gz)?$/i, '')}.safetensors`;
  await checkOut(out, data);

  const { device, dataset, settings, trained } = await withDevice(flags.device, async (device) => {
    const dataset = await loadDataset(data, { label: flags.label, seed: given.seed });
    const settings = chooseSettings(dataset.train.labels.length, given);
    for (const line of [...dataset.notes, describeData(dataset)]) console.error(line);
    console.error(`Training on ${device.name} (${device.info.model}).`);
    const bar = new ProgressBar();
    const trained = await trainClassifier(device, dataset, settings, (progress) => {
      bar.update(progress.done, describeProgress(progress, settings.epochs));
    }).finally(() => bar.end());
    return { device: device.name, dataset, settings, trained };
  });
  await saveWeights(out, dataset, settings, trained);

  const { parameters: _, ...measures } = trained;
  const testRows = dataset.test.labels.length;
  if (flags.json) {
    printJson({
      ...measures,
      ...settings,
      device,
      trainRows: dataset.train.labels.length,
      testRows,
      features: dataset.standardisation.mean.length,
      label: dataset.labelName,
      classes: dataset.classes,
      notes: dataset.notes,
      out,
    });
  } else {
    const correct = `${grouped(trained.testAccuracy * testRows)} of ${grouped(testRows)}`;
    console.log(`Held-out accuracy: ${percent(trained.testAccuracy)} (${correct}).`);
    console.log(`Trained in ${trained.seconds.toFixed(1)} s. The weights are in ${printable(out)}.`);
  }
  return 0;
}
