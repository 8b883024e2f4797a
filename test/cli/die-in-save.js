// Preloaded into a run: kills it in its third save, with half of the draft on disk.

import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';

const { rename } = fs.promises;
let saves = 0;
fs.promises.rename = (draft, target) => {
  if (target.endsWith('.safetensors') && ++saves === 3) {
    fs.truncateSync(draft, fs.statSync(draft).size >> 1);
    process.kill(process.pid, 'SIGKILL');
  }
  return rename(draft, target);
};
syncBuiltinESMExports();
