// `freshet finetune`: trains a language model, or a LoRA adapter for it, on text or chats.

import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { basename, resolve } from 'node:path';
import { type Document, encodeExamples } from '../../apps/finetune/documents.js';
import { finetune, type Progress, type Tuned } from '../../apps/finetune/finetune.js';
import { type Resumed, RunFolder, type RunRecord } from '../../apps/finetune/folder.js';
import { fingerprintOf } from '../../apps/finetune/packing.js';
import { savePlot } from '../../apps/finetune/plot.js';
import { readExamples } from '../../apps/finetune/records.js';
import { type Plan, planRun, type Settings, USUAL } from '../../apps/finetune/settings.js';
import { unfinishedPath } from '../../apps/train/destination.js';
import { checkSameData } from '../../apps/train/resume.js';
import { placeInJob } from '../../backend/group/launcher.js';
import type { Device, Group } from '../../index.js';
import { InputError, printable, quote } from '../../io/errors.js';
import { claimInput } from '../../io/outputs.js';
import { isGgufFile } from '../../llm/files.js';
import { loadTokenizer, type Model } from '../../llm/index.js';
import { locate } from '../../llm/lora/load.js';
import { MOST_RANK } from '../../llm/lora/peft.js';
import { readConfig } from '../../llm/models/config.js';
import { type Arguments, parseArguments, positiveNumber, UsageError, wholeNumber } from '../arguments.js';
import { withGroup } from '../device.js';
import { loadOptionsOf, loadWithProgress, MODEL_USAGE } from '../model.js';
import { grouped, printJson } from '../output.js';
import { ProgressBar, withLoadingBar } from '../progress.js';
import { checkPlotName, claimPlot, MAX_COUNT, RUN_FLAGS, stopOfTraining } from '../training.js';

export const usage = `Usage: freshet finetune MODEL DATA --out FOLDER [options]

Trains a LoRA adapter for a language model, and saves it in PEFT's format. generate and serve take FOLDER as a model.
${MODEL_USAGE}
DATA is a text, or JSON Lines or a JSON list in which each object has "text", or "messages". Of those, only the
assistant's are learned.

  --out FOLDER      a new or empty folder
  --steps N         updates (default: one pass over the data, or up to three to reach 100; at least 20)
  --batch N         rows in a step, for each rank (default: 8, or 1 on the CPU device)
  --length N        the most tokens in a row, which may hold several documents (default: 1024)
  --lr RATE         AdamW's first rate, which falls to zero (default: 2e-4; with --full, 2e-5)
  --rank N          of the adapter on each linear layer (default: 16)
  --alpha N         the adapter's output is scaled by alpha / rank (default: twice the rank)
  --full            train all the weights instead, and save a whole model
  --dtype TYPE      of the matmuls: bf16, f16, f32 (default: as for generate; with --full, bf16 on a GPU)
  --quantize FORM   keep the frozen weights in fp8, int8 or int4
  --recompute       recompute activations even if memory is not short
  --held-out SHARE  of the data, to measure the loss on (default: 0.05)
  --seed N          chooses the held-out data, first weights and order (default: 0)
  --resume          go on with the run in --out
  --save-every S    the least seconds between checkpoints (default: 60; with --full, 600)
  --plot FILE.svg   draw the training and held-out loss by step
  --device NAME     cuda, cuda:1, cpu (default: FRESHET_DEVICE, else the best one here)
  --json            print the result as one JSON object

Ctrl-C saves and stops. \`mpirun -n N freshet finetune ...\` trains on N devices. There Ctrl-C keeps the last checkpoint.`;

const FLAGS = {
  out: 'string',
  steps: 'string',
  batch: 'string',
  length: 'string',
  lr: 'string',
  rank: 'string',
  alpha: 'string',
  full: 'boolean',
  dtype: 'string',
  quantize: 'string',
  recompute: 'boolean',
  'held-out': 'string',
  seed: 'string',
  ...RUN_FLAGS,
} as const;

type Flags = Arguments<typeof FLAGS>['flags'];
type Given = Partial<Settings> & Pick<Settings, 'model'>;

function heldOutShare(text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  if (/\d/.test(text) && Number(text) >= 0 && Number(text) <= 0.5) return Number(text);
  throw new UsageError(`--held-out takes a share from 0 to 0.5, not ${quote(text)}.`);
}

function parseSettings(source: string, flags: Flags, ranks: number): Given {
  const batch = wholeNumber('batch', flags.batch, 1, MAX_COUNT);
  const { dtype, quantize } = loadOptionsOf(flags);
  const unsuited = (['rank', 'alpha', 'quantize'] as const).find((name) => flags[name] !== undefined);
  if (flags.full && unsuited) throw new UsageError(`--${unsuited} is for an adapter, so it does not go with --full.`);
  return {
    ...{ model: existsSync(source) ? resolve(source) : source, full: flags.full, dtype, quantize },
    rank: wholeNumber('rank', flags.rank, 1, MOST_RANK),
    alpha: positiveNumber('alpha', flags.alpha),
    steps: wholeNumber('steps', flags.steps, 1, MAX_COUNT),
    batch: batch && batch * ranks,
    length: wholeNumber('length', flags.length, 1, MAX_COUNT),
    lr: positiveNumber('lr', flags.lr),
    seed: wholeNumber('seed', flags.seed, 0, 2 ** 32 - 1),
    'held-out': heldOutShare(flags['held-out']),
  };
}

/** Needs only the model's tokenizer, so that a bad line is found before its weights are fetched. */
async function readData(source: string, path: string, shows: boolean): Promise<Document[][]> {
  const examples = await readExamples(path);
  const tokenizer = await loadTokenizer(source);
  const [bar, startMs] = [new ProgressBar(), performance.now()];
  try {
    return await encodeExamples(path, examples, tokenizer, (done) => {
      if (shows && performance.now() - startMs > 1000) bar.update(done, `tokenising ${printable(path)}`);
    });
  } finally {
    bar.end();
    tokenizer.free();
  }
}

/** The settings, with those of the adapter if it is to be a new one. An adapter that is given as the model is trained further. */
async function withAdapter(given: Given, shows: boolean): Promise<Given> {
  const { peft, folder } = await withLoadingBar((onProgress) => locate(given.model, shows ? { onProgress } : {}));
  const unsuited = (['full', 'rank', 'alpha'] as const).find((name) => given[name]);
  if (peft && unsuited)
    throw new InputError(
      `${printable(given.model)} is an adapter, which is trained as it is. For --${unsuited}, name its base model.`,
    );
  if (given.full && ((await isGgufFile(folder)) || (await readConfig(folder)).scheme)) {
    throw new InputError(
      `--full needs a folder of unquantised weights, which ${printable(given.model)} is not. Leave it out to train an adapter.`,
    );
  }
  const { rank = USUAL.rank, alpha = 2 * rank } = given;
  return peft || given.full ? given : { ...given, rank, alpha };
}

/** All the weights are trained in f32, in which small updates are not lost, and are narrowed for each matmul. */
async function loadToTrain(device: Device, given: Given, shows: boolean): Promise<[Model, Settings['dtype']]> {
  const { full, rank, alpha, seed, dtype, quantize } = given;
  const lora = rank === undefined ? undefined : { rank, alpha, seed };
  const model = await loadWithProgress(device, given.model, full ? { dtype: 'f32' } : { dtype, quantize, lora }, shows);
  const narrow = (device.info.arch ?? 80) < 80 ? 'f16' : 'bf16';
  return [model, dtype ?? (full && device.kind !== 'cpu' ? narrow : model.dtype)];
}

function describeData({ data: { train, heldOut, cut }, rows }: Plan): string[] {
  const learned = train.targets < train.tokens ? `, of which ${grouped(train.targets)} are learned` : '';
  return [
    `${grouped(train.tokens)} tokens to train on${learned}; ${grouped(heldOut.tokens)} held out. ` +
      `A step takes ${grouped(rows)} of ${grouped(train.count)} rows of ${grouped(train.length)} tokens.`,
    ...(cut > 0 ? [`Documents that are longer than a row, and so were cut into several: ${grouped(cut)}.`] : []),
  ];
}

function describeProgress({ step, loss, heldOutLoss, tokensPerSecond }: Progress, steps: number): string {
  const heldOut = heldOutLoss === undefined ? '' : `  held out ${heldOutLoss.toFixed(4)}`;
  return `step ${step}/${steps}  loss ${loss.toFixed(4)}${heldOut}  ${grouped(tokensPerSecond)} tokens/s`;
}

function printSummary({ settings, losses, heldOut }: RunRecord, seconds: number | undefined, out: string): void {
  const isMeasured = heldOut.at(-1)?.step === losses.length;
  const [first, last] = (isMeasured ? [heldOut[0].loss, heldOut.at(-1)?.loss] : [losses[0], losses.at(-1)]).map(
    (loss) => loss?.toFixed(4),
  );
  console.log(`${isMeasured ? 'Held-out' : 'Training'} loss ${last}, from ${first} at the start.`);
  const what = `The ${settings.full ? 'model' : 'adapter'} is in ${printable(out)}.`;
  if (losses.length < settings.steps)
    console.log(
      `Stopped at step ${grouped(losses.length)} of ${grouped(settings.steps)}. ${what} Add --resume to go on.`,
    );
  else
    console.log(`${seconds === undefined ? 'That run had finished' : `Trained in ${seconds.toFixed(1)} s`}. ${what}`);
}

interface Start {
  readonly data: string;
  readonly examples: readonly Document[][];
  readonly fingerprint: string;
  readonly given: Given;
  readonly folder: RunFolder;
  readonly resumed: Resumed | undefined;
  readonly recompute: boolean;
  readonly saveEveryMs: number;
}

async function train(group: Group, { data, examples, given, ...job }: Start) {
  const { device, rank, size: ranks } = group;
  const say = rank === 0 ? console.error : (): void => {};
  const [model, dtype] = await loadToTrain(device, given, rank === 0);
  const bar = new ProgressBar();
  try {
    if (model.task !== 'generate')
      throw new InputError(`${printable(given.model)} is an encoder, not a language model.`);
    const chosen = { ...given, dtype, full: given.full === true };
    const plan = planRun(data, examples, chosen, model, { ranks, onCpu: device.kind === 'cpu' });
    const { steps } = plan.settings;
    for (const line of describeData(plan)) say(line);
    if (job.resumed) say(`Resuming after step ${grouped(job.resumed.losses.length)} of ${grouped(steps)}.`);
    const signal = stopOfTraining(ranks);
    const tuned = await finetune(group, {
      ...{ ...plan, ...job, model, signal },
      onStart(recomputes) {
        const how = `${ranks > 1 ? `, as rank 0 of ${ranks}` : ''}${recomputes ? ', recomputing activations' : ''}`;
        say(
          `Training ${chosen.full ? 'all the weights' : 'an adapter'} in ${dtype} on ${device.name} (${device.info.model})${how}.`,
        );
      },
      onProgress(progress) {
        if (rank === 0) bar.update(progress.step / steps, describeProgress(progress, steps));
      },
    });
    const { train, heldOut } = plan.data;
    const sizes = { trainTokens: train.tokens, learnedTokens: train.targets, heldOutTokens: heldOut.tokens };
    return { tuned, signal, facts: { device: device.name, ranks, ...sizes, batch: plan.rows, length: train.length } };
  } finally {
    bar.end();
    model.free();
  }
}

async function report(flags: Flags, data: string, record: RunRecord & Partial<Tuned>, facts: object): Promise<void> {
  const { settings, fingerprint: _, losses, heldOut, ...pace } = record;
  const { plot, out } = flags as Flags & { out: string };
  const interrupted = losses.length < settings.steps;
  const drawn = plot !== undefined && interrupted && existsSync(plot) ? unfinishedPath(plot) : plot;
  if (drawn !== undefined) await savePlot(drawn, basename(resolve(data)), record);
  if (plot !== undefined && !interrupted) await rm(unfinishedPath(plot), { force: true });
  if (!flags.json) return printSummary(record, record.seconds, out);
  const latest = { step: losses.length, loss: losses.at(-1), heldOutLoss: heldOut.at(-1)?.loss };
  printJson({ ...latest, ...settings, ...pace, ...facts, interrupted, out, plot: drawn, losses, heldOut });
}

export async function run(args: readonly string[]): Promise<number> {
  const { flags, operands } = parseArguments(args, FLAGS, ['MODEL', 'DATA']);
  const [source, data] = operands;
  if (flags.out === undefined) throw new UsageError('--out is missing. Name a new folder for the result.');
  const { rank, size: ranks } = placeInJob();
  const asked = parseSettings(source, flags, ranks);
  const saveEvery = wholeNumber('save-every', flags['save-every'], 0, MAX_COUNT);
  checkPlotName(flags.plot);
  const folder = new RunFolder(flags.out);
  try {
    const resumed = flags.resume ? await folder.resume(asked, ranks) : undefined;
    if (rank === 0) {
      if (!resumed) await folder.claim();
      await claimInput(data, 'data');
      await claimPlot(flags.plot);
    }
    const examples = await readData(source, data, rank === 0);
    const fingerprint = fingerprintOf(examples);
    if (resumed) checkSameData(folder.path, resumed, fingerprint);
    const resumedFrom = resumed?.losses.length;
    if (resumed && resumedFrom === resumed.settings.steps) {
      if (rank === 0) await report(flags, data, resumed, { resumedFrom });
      return 0;
    }
    const given = resumed?.settings ?? (await withAdapter(asked, rank === 0));
    const saveEveryMs = 1000 * (saveEvery ?? (given.full ? 600 : 60));
    const start = {
      data,
      examples,
      fingerprint,
      given,
      folder,
      resumed,
      saveEveryMs,
      recompute: flags.recompute === true,
    };
    const { tuned, signal, facts } = await withGroup(flags.device, (group) => train(group, start));
    if (rank === 0) await report(flags, data, tuned, { ...facts, resumedFrom });
    return tuned.losses.length < tuned.settings.steps ? signal.reason : 0;
  } catch (error) {
    await folder.abandon();
    throw error;
  }
}
