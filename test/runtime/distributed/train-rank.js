// `freshet train`, where MISHAP strikes rank 1: a signal once there is a checkpoint, or "fault" in the fourth epoch.

import { existsSync, writeSync } from 'node:fs';
import { Batches } from '../../../dist/apps/train/batches.js';

const mishap = process.env.OMPI_COMM_WORLD_RANK === '1' && process.env.MISHAP;

if (mishap === 'fault') {
  const { shuffle } = Batches.prototype;
  Batches.prototype.shuffle = function (seed, epoch, first) {
    // A batch past the last is out of range.
    shuffle.call(this, seed, epoch, epoch === 4 ? this.perEpoch : first);
  };
  // Rank 0 has time to save what it should not, before mpirun ends it.
  process.on('exit', () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000));
} else if (mishap) {
  const timer = setInterval(() => {
    if (!existsSync('w.safetensors')) return;
    clearInterval(timer);
    writeSync(2, `struck at ${Date.now()}\n`);
    process.kill(process.pid, mishap);
  }, 50).unref();
}

await import('../../../dist/cli/main.js');
