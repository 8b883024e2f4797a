// Time of `freshet check` on a CUDA saxpy, and its growth with the threads and with the launches. Prints JSON.
// It needs nvcc on PATH, or in NVCC. The status is 1 if a target is missed.

import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const MAIN = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const ROUNDS = 3;
const TARGETS = { seconds: 3, growth: 12 };
const SOURCE = `
#include <cstdlib>
#include <vector>

__global__ void saxpy(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

int main(int, char **args) {
  int n = atoi(args[1]), launches = atoi(args[2]);
  std::vector<float> host(n, 1);
  float *x, *y;
  for (float **array : {&x, &y}) {
    cudaMalloc(array, n * sizeof(float));
    cudaMemcpy(*array, host.data(), n * sizeof(float), cudaMemcpyHostToDevice);
  }
  for (int i = 0; i < launches; i++) saxpy<<<(n + 255) / 256, 256>>>(n, 2, x, y);
  cudaMemcpy(host.data(), y, n * sizeof(float), cudaMemcpyDeviceToHost);
  return cudaFree(x) || cudaFree(y) || host[n - 1] != 1 + 2 * launches;
}`;

const folder = mkdtempSync(join(tmpdir(), 'freshet-bench-'));
const program = join(folder, 'saxpy');

/** The median, of the whole command. */
function secondsFor(threads, launches) {
  const times = Array.from({ length: ROUNDS }, () => {
    const startedAt = performance.now();
    execFileSync(process.execPath, [MAIN, 'check', program, `${threads}`, `${launches}`]);
    return Math.round(performance.now() - startedAt) / 1000;
  });
  return times.sort((a, b) => a - b)[ROUNDS >> 1];
}

function growthOf(small, large) {
  const seconds = [secondsFor(...small), secondsFor(...large)];
  return { sizes: [small, large], seconds, growth: Number((seconds[1] / seconds[0]).toFixed(1)) };
}

try {
  writeFileSync(`${program}.cu`, SOURCE);
  execFileSync(process.env.NVCC ?? 'nvcc', ['--cudart', 'shared', '-g', '-lineinfo', `${program}.cu`, '-o', program]);
  const threads = growthOf([2 ** 20, 1], [10 * 2 ** 20, 1]);
  const launches = growthOf([256, 10_000], [256, 100_000]);
  console.log(JSON.stringify({ threads, launches, targets: TARGETS }, undefined, 2));
  const met = threads.seconds[0] < TARGETS.seconds && Math.max(threads.growth, launches.growth) <= TARGETS.growth;
  process.exitCode = met ? 0 : 1;
} finally {
  rmSync(folder, { recursive: true, force: true });
}
