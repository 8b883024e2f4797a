// `freshet predict`: a trained classifier's answers for a file of examples.

import { loadInputs } from '../io/inputs.js';
import { type Predictions, predict } from '../nn/classifier/predict.js';
import { loadWeights } from '../nn/classifier/weights.js';
import { parseArguments } from './arguments.js';
import { withDevice } from './device.js';
import { csvCell, grouped, percent, printJson } from './output.js';

export const usage = `Usage: freshet predict WEIGHTS DATA [options]

Prints each example's likeliest class and its probability as CSV, and the accuracy if there are labels.
WEIGHTS comes from freshet train. DATA is a CSV, IDX or .npy file, or a folder of IDX files.

  --label COLUMN  the CSV column of true classes, by name or number from 1 (default: as in training)
  --labels FILE   an IDX or .npy file of true classes, for data in those formats
  --device NAME   cuda, cuda:1, cpu (default: FRESHET_DEVICE, else the best one here)
  --json          print the result as one JSON object`;

const FLAGS = { label: 'string', labels: 'string', device: 'string', json: 'boolean' } as const;
const ROWS_A_WRITE = 10_000;

function printCsv({ classes, confidences }: Predictions, names: readonly string[]): void {
  const cells = names.map(csvCell);
  console.log('class,confidence');
  for (let first = 0; first < classes.length; first += ROWS_A_WRITE) {
    const some = classes.subarray(first, first + ROWS_A_WRITE);
    console.log(Array.from(some, (best, i) => `${cells[best]},${confidences[first + i].toFixed(4)}`).join('\n'));
  }
}

export async function run(args: readonly string[]): Promise<number> {
  const { flags, operands } = parseArguments(args, FLAGS, ['WEIGHTS', 'DATA']);
  const [path, data] = operands;
  const weights = await loadWeights(path);
  const { schema, step, steps } = weights;
  const examples = await loadInputs(data, schema, flags);
  const notes = [...examples.notes];
  if (step < steps) notes.push(`Training stopped at step ${step} of ${steps}; freshet train --resume finishes it.`);
  for (const note of notes) console.error(note);
  const { device, ...result } = await withDevice(flags.device, async (device) => ({
    device: device.name,
    ...(await predict(device, path, weights, examples)),
  }));
  const { classes, confidences, labelled, correct } = result;
  if (flags.json) {
    printJson({
      rows: classes.length,
      labelled,
      accuracy: labelled > 0 ? correct / labelled : null,
      device,
      classes: schema.classes,
      notes,
      predictions: Array.from(classes, (best) => schema.classes[best]),
      confidences: Array.from(confidences, (confidence) => Number(confidence.toFixed(6))),
    });
    return 0;
  }
  printCsv(result, schema.classes);
  if (labelled > 0)
    console.error(`Accuracy: ${percent(correct / labelled)} (${grouped(correct)} of ${grouped(labelled)}).`);
  return 0;
}
