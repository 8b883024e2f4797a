// What `freshet train` and `freshet finetune` share: some options, their plot's files, and how they stop.

import { unfinishedPath } from '../apps/train/destination.js';
import { PLOT_FILE } from '../apps/train/plot.js';
import { quote } from '../io/errors.js';
import { claimOutput } from '../io/outputs.js';
import { UsageError } from './arguments.js';
import { stopOnSignal } from './signals.js';

export const RUN_FLAGS = {
  resume: 'boolean',
  'save-every': 'string',
  plot: 'string',
  device: 'string',
  json: 'boolean',
} as const;

export const MAX_COUNT = 2 ** 31 - 1;

export function checkPlotName(plot: string | undefined): void {
  if (plot !== undefined && !/\.svg$/i.test(plot))
    throw new UsageError(`--plot writes SVG, so ${quote(plot)} should end in .svg.`);
}

export async function claimPlot(plot: string | undefined): Promise<void> {
  for (const path of plot === undefined ? [] : [plot, unfinishedPath(plot)]) await claimOutput(path, 'plot', PLOT_FILE);
}

/** mpirun follows its SIGTERM with SIGKILL, too soon for the ranks to agree on a step and save it. */
export function stopOfTraining(ranks: number): AbortSignal {
  if (ranks > 1) return new AbortController().signal;
  return stopOnSignal(['SIGINT', 'SIGTERM'], '\nSaving and stopping. Ctrl-C again exits at once.');
}
