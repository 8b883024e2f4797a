// Plots a run's loss, and its accuracy or error, by epoch.

import { writeAtomically } from '../../io/atomic.js';
import type { FileKind } from '../../io/outputs.js';
import { chartsToSvg } from './chart.js';
import type { Task } from './data/examples.js';
import type { Epoch } from './objective.js';
import type { Settings } from './settings.js';

export const PLOT_FILE: FileKind = {
  name: 'a plot from freshet train',
  matches: (head) => /^<svg .* role="img" .*\n<title>.*>Loss<\/text>/s.test(head.toString()),
};

export function savePlot(
  path: string,
  title: string,
  task: Task,
  settings: Settings,
  history: readonly Epoch[],
): Promise<void> {
  const { model, precision, batch, lr, epochs } = settings;
  const [measure, unit] = task === 'regression' ? ['RMSE', ''] : ['Accuracy', '%'];
  const scores = history.map((epoch) =>
    'testRmse' in epoch ? [epoch.trainRmse, epoch.testRmse] : [100 * epoch.trainAccuracy, 100 * epoch.testAccuracy],
  );
  const last = scores.at(-1);
  const outcome = last ? `; ${Number(last[1].toPrecision(3))}${unit} held out` : '';
  const subtitle = `${model} in ${precision}, batch ${batch}, rate ${lr}; ${history.length} of ${epochs} epochs${outcome}`;
  const loss = [{ name: 'training', values: history.map((epoch) => epoch.loss) }];
  const series = ['training', 'held out'].map((name, i) => ({ name, values: scores.map((both) => both[i]) }));
  const svg = chartsToSvg(title, subtitle, [
    { title: 'Loss', xLabel: 'epoch', unit: '', series: loss },
    { title: measure, xLabel: 'epoch', unit, series },
  ]);
  return writeAtomically(path, [Buffer.from(svg)]);
}
