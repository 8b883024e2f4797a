// `freshet predict`: a trained model's answers for a file of examples.

import { loadInputs } from '../../apps/train/data/inputs.js';
import { type Answers, scoreAnswers, TrainedModel } from '../../apps/train/predict.js';
import { loadWeights } from '../../apps/train/weights.js';
import { parseArguments } from '../arguments.js';
import { withDevice } from '../device.js';
import { csvCell, printJson } from '../output.js';
import { describeScore } from '../scores.js';

export const usage = `Usage: freshet predict WEIGHTS DATA [options]

Prints CSV with each example's likeliest class and its probability, or for a regression its value.
If there are labels, it also reports the accuracy or the error.
WEIGHTS comes from freshet train. DATA is a CSV, IDX or .npy file, or a folder of IDX files.

  --label COLUMN  the CSV column of true labels, by name or number from 1 (default: as in training)
  --labels FILE   an IDX or .npy file of true labels, for data in those formats
  --device NAME   cuda, cuda:1, cpu (default: FRESHET_DEVICE, else the best one here)
  --json          print the result as one JSON object`;

const FLAGS = { label: 'string', labels: 'string', device: 'string', json: 'boolean' } as const;
const ROWS_A_WRITE = 10_000;

/**
 * Rounds a prediction to its significant digits. The network computes its offset from the mean in f32, so further
 * digits are noise.
 */
function rounded(value: number, deviation: number): number {
  const extra = Math.max(0, Math.floor(Math.log10(Math.abs(value) / deviation)));
  return Number(value.toPrecision(Math.min(7 + extra, 17)));
}

function printCsv(header: string, rows: number, lineOf: (row: number) => string): void {
  console.log(header);
  for (let first = 0; first < rows; first += ROWS_A_WRITE) {
    console.log(Array.from({ length: Math.min(ROWS_A_WRITE, rows - first) }, (_, i) => lineOf(first + i)).join('\n'));
  }
}

function printAnswers({ values, confidences }: Answers, classes: readonly string[]): void {
  const cells = classes.map(csvCell);
  if (confidences)
    printCsv('class,confidence', values.length, (row) => `${cells[values[row]]},${confidences[row].toFixed(4)}`);
  else printCsv('value', values.length, (row) => String(values[row]));
}

export async function run(args: readonly string[]): Promise<number> {
  const { flags, operands } = parseArguments(args, FLAGS, ['WEIGHTS', 'DATA']);
  const [path, data] = operands;
  const weights = await loadWeights(path);
  const { schema, target, step, steps } = weights;
  const examples = await loadInputs(data, schema, flags);
  const notes = [...examples.notes];
  if (step < steps) notes.push(`Training stopped at step ${step} of ${steps}; freshet train --resume finishes it.`);
  for (const note of notes) console.error(note);
  const { device, answers } = await withDevice(flags.device, async (device) => {
    const model = await TrainedModel.load(device, path, weights);
    return { device: device.name, answers: await model.answer(examples).finally(() => model.free()) };
  });
  const score = scoreAnswers(examples, answers);
  const { confidences } = answers;
  const values = target ? answers.values.map((value) => rounded(value, 1 / target.scale[0])) : answers.values;
  if (flags.json) {
    printJson({
      task: schema.task,
      rows: values.length,
      labelled: score?.labelled ?? 0,
      ...(score?.measures ?? (target ? { rmse: null, mae: null } : { accuracy: null })),
      baseline: score?.baseline ?? null,
      device,
      classes: target ? undefined : schema.classes,
      notes,
      predictions: Array.from(values, (value) => (target ? value : schema.classes[value])),
      confidences: confidences && Array.from(confidences, (confidence) => Number(confidence.toFixed(6))),
    });
    return 0;
  }
  printAnswers({ values, confidences }, schema.classes);
  if (score) console.error(describeScore(score).replace(/^./, (first) => first.toUpperCase()));
  return 0;
}
