// The time to the first training step's loss with empty compiler caches, beside torch.compile's. Prints JSON.
// `seconds` run from an open device to the loss, and `processSeconds` from the start of the process.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));

async function firstStep() {
  const [{ open }, { mlp }] = await Promise.all([import('freshet'), import('../dist/apps/bench/mlp.js')]);
  const gpu = await open();
  const startedAt = performance.now();
  const loss = await mlp(gpu.random(1), [784, 256, 10], 128).step().item();
  console.log(JSON.stringify({ loss, seconds: (performance.now() - startedAt) / 1000 }));
}

async function cold(program, args) {
  const folder = mkdtempSync(join(tmpdir(), 'freshet-cold-'));
  const caches = ['FRESHET_CACHE', 'TORCHINDUCTOR_CACHE_DIR', 'TRITON_CACHE_DIR', 'CUDA_CACHE_PATH'];
  const env = { ...process.env, ...Object.fromEntries(caches.map((name) => [name, join(folder, name)])) };
  const startedAt = performance.now();
  const child = spawn(program, args, { env, stdio: ['ignore', 'pipe', 'inherit'] });
  const closed = once(child, 'close');
  const [output] = await Promise.race([once(child.stdout, 'data'), closed]);
  const processSeconds = (performance.now() - startedAt) / 1000;
  const [status] = await closed;
  rmSync(folder, { recursive: true });
  const { loss, seconds } = status === 0 ? JSON.parse(output) : {};
  // Random weights give about the loss of a uniform guess.
  if (!(Math.abs(loss - Math.log(10)) < 1))
    throw new Error(`${program} exited with ${status}, and its loss is ${loss}.`);
  return { seconds, processSeconds };
}

if (process.argv[2] === '--first-step') {
  await firstStep();
} else {
  const freshet = await cold(process.execPath, [path('first-step.js'), '--first-step']);
  const peer = await cold(process.env.PYTHON ?? 'python3', ['-u', path('peers.py'), '--first-step']);
  console.log(JSON.stringify({ freshet, 'torch.compile': peer }));
}
