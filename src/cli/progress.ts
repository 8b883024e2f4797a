// Shows progress: a bar redrawn in place on a terminal, and occasional plain lines anywhere else.

import { formatBytes, printable } from '../base/errors.js';
import type { Progress } from '../io/hub/options.js';

export interface Output {
  readonly isTTY?: boolean;
  readonly columns?: number;
  write(text: string): unknown;
}

const REDRAW_MS = 50;
const LINE_MS = 5000;
const BAR_CELLS = 20;

export class ProgressBar {
  readonly #output: Output;
  readonly #redraws: boolean;
  #shownMs = Number.NEGATIVE_INFINITY;
  #shownTenth = 0;
  #lineIsOpen = false;

  constructor(output: Output = process.stderr) {
    this.#output = output;
    this.#redraws = output.isTTY === true && process.env.TERM !== 'dumb';
  }

  /** `done` is from 0 to 1. */
  update(done: number, text: string): void {
    const nowMs = performance.now();
    const tenth = Math.floor(done * 10);
    if (tenth === this.#shownTenth && nowMs - this.#shownMs < (this.#redraws ? REDRAW_MS : LINE_MS)) return;
    this.#shownMs = nowMs;
    this.#shownTenth = tenth;
    const line = `${String(Math.floor(done * 100)).padStart(3)}%  ${text}`;
    if (!this.#redraws) {
      this.#output.write(`${line}\n`);
      return;
    }
    // A line that wrapped could not be redrawn, so the bar gives way first and then the text.
    const width = (this.#output.columns || 80) - 1;
    const cells = Math.max(0, Math.min(BAR_CELLS, width - line.length - 1));
    const bar = '█'.repeat(Math.floor(done * cells)).padEnd(cells, '░');
    this.#output.write(`\r${`${bar} ${line}`.slice(0, width)}\x1b[K`);
    this.#lineIsOpen = true;
  }

  end(): void {
    if (this.#lineIsOpen) this.#output.write('\n');
    this.#lineIsOpen = false;
  }
}

/** Shows the progress that `load` reports of a model's download and upload. */
export async function withLoadingBar<T>(load: (onProgress: (progress: Progress) => void) => Promise<T>): Promise<T> {
  const bar = new ProgressBar();
  try {
    return await load(({ stage, file, doneBytes, totalBytes }) => {
      const verb = stage === 'download' ? 'downloading' : 'loading';
      bar.update(doneBytes / totalBytes, `${verb} ${formatBytes(totalBytes)}: ${printable(file)}`);
    });
  } finally {
    bar.end();
  }
}
