// Plots a fine-tuning run's loss by step.

import { writeAtomically } from '../../io/atomic.js';
import { chartsToSvg } from '../train/chart.js';
import type { RunRecord } from './folder.js';

/** A longer run is drawn as the means of so many stretches of steps. */
const MOST_POINTS = 200;

export function savePlot(path: string, title: string, { settings, losses, heldOut }: RunRecord): Promise<void> {
  const { full, dtype, batch, lr, steps } = settings;
  const stretch = Math.ceil(losses.length / MOST_POINTS);
  const ends = Array.from({ length: Math.ceil(losses.length / stretch) }, (_, i) =>
    Math.min(losses.length, (i + 1) * stretch),
  );
  const means = ends.map((end, i) => losses.slice(i * stretch, end).reduce((a, b) => a + b) / (end - i * stretch));
  const series = [
    { name: 'training', values: means, places: ends },
    { name: 'held out', values: heldOut.map(({ loss }) => loss), places: heldOut.map(({ step }) => step) },
  ].filter(({ values }) => values.length > 0);
  const subtitle = `${full ? 'all weights' : 'LoRA'} in ${dtype}, batch ${batch}, rate ${lr}; ${losses.length} of ${steps} steps`;
  const svg = chartsToSvg(title, subtitle, [{ title: 'Loss', xLabel: 'step', unit: '', series }]);
  return writeAtomically(path, [Buffer.from(svg)]);
}
