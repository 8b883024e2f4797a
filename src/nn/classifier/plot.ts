// Plots a run's loss and accuracy by epoch.

import { writeAtomically } from '../../io/atomic.js';
import { chartsToSvg } from '../../io/chart.js';
import type { FileKind } from '../../io/outputs.js';
import type { Settings } from './settings.js';
import type { Epoch } from './weights.js';

export const PLOT_FILE: FileKind = {
  name: 'a plot from freshet train',
  matches: (head) => /^<svg .* role="img" .*\n<title>.*>Loss<\/text>/s.test(head.toString()),
};

export function savePlot(path: string, title: string, settings: Settings, history: readonly Epoch[]): Promise<void> {
  const { model, precision, batch, lr, epochs } = settings;
  const last = history.at(-1);
  const outcome = last ? `; ${(100 * last.testAccuracy).toFixed(1)}% held out` : '';
  const subtitle = `${model} in ${precision}, batch ${batch}, rate ${lr}; ${history.length} of ${epochs} epochs${outcome}`;
  const loss = [{ name: 'training', values: history.map((epoch) => epoch.loss) }];
  const accuracy = [
    { name: 'training', values: history.map((epoch) => 100 * epoch.trainAccuracy) },
    { name: 'held out', values: history.map((epoch) => 100 * epoch.testAccuracy) },
  ];
  const svg = chartsToSvg(title, subtitle, [
    { title: 'Loss', xLabel: 'epoch', unit: '', series: loss },
    { title: 'Accuracy', xLabel: 'epoch', unit: '%', series: accuracy },
  ]);
  return writeAtomically(path, [Buffer.from(svg)]);
}
