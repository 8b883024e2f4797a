// One rank that prints the graph of a training step with three hidden layers, if it is the first.

import { openGroup } from 'freshet';
import { loadDataset } from '../../../dist/apps/train/data/dataset.js';
import { chooseSettings } from '../../../dist/apps/train/settings.js';
import { Trainer } from '../../../dist/apps/train/trainer.js';

const group = await openGroup();
const dataset = await loadDataset(process.argv[2], { seed: 0 });
const settings = chooseSettings(dataset, { hidden: [9, 7, 5] }, group.size);
const { step } = new Trainer(group, dataset, settings);
const dot = step.toDot(settings.lr);
if (group.rank === 0) console.log(dot);
await group.close();
