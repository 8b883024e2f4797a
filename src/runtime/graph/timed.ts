// Runs the variant that a chooser picks. If the chooser wants it timed, events time it in the background.

import type { Stream } from '../api/stream.js';
import type { Chooser } from './chooser.js';

export function runChosen<T>(chooser: Chooser, stream: Stream, run: (variant: number) => T): T {
  const { variant, timed } = chooser.next();
  if (!timed) return run(variant);
  const start = stream.record({ timing: true });
  const result = run(variant);
  stream
    .record({ timing: true })
    .sampleMs(start)
    // A device that closes or is lost first gives no time. That is reported elsewhere.
    .then((ms) => ms === undefined || chooser.record(variant, ms));
  return result;
}
