// Runs tests on the HIP back end, over the shim that build.sh made and an NVIDIA card.
// Usage: node test/hip/run.js SHIM [PATH...]

import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { NVRTC } from '../../dist/backend/cuda/nvrtc.js';
import { Rtc } from '../../dist/backend/gpu/kernels/rtc.js';

const [shim, ...paths] = process.argv.slice(2);
if (shim === undefined) throw new Error('Give the folder that test/hip/build.sh filled.');
const before = (folder, variable) => [folder, process.env[variable]].filter(Boolean).join(delimiter);
const nvrtc = Rtc.find(NVRTC).path;
// The cache's key knows nothing of the prelude.
const cache = mkdtempSync(join(tmpdir(), 'freshet-shim-'));
const env = {
  ...process.env,
  FRESHET_DEVICE: 'hip',
  FRESHET_CACHE: cache,
  FRESHET_LIBRARY_PATH: before(resolve(shim), 'FRESHET_LIBRARY_PATH'),
  LD_LIBRARY_PATH: before(nvrtc.includes('/') && dirname(nvrtc), 'LD_LIBRARY_PATH'),
};
const runner = fileURLToPath(new URL('../../scripts/test.js', import.meta.url));
const tests = paths.length > 0 ? paths : ['test/runtime', 'test/kernel'];
process.exitCode = spawnSync(process.execPath, [runner, ...tests], { env, stdio: 'inherit' }).status ?? 1;
rmSync(cache, { recursive: true });
