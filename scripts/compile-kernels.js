// Compiles, with NVRTC, the kernels that a run with FRESHET_KERNEL_DUMP=FOLDER saved. Needs no GPU.
// Usage: node scripts/compile-kernels.js FOLDER

import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { deserialize } from 'node:v8';
import { isMainThread, Worker, workerData } from 'node:worker_threads';
import { compileOptions, Nvrtc } from '../dist/backend/cuda/nvrtc.js';
import { DECIDE, DELIVER } from '../dist/backend/gpu/own-kernels.js';
import { printCuda } from '../dist/kernel/print-c.js';

/** Between them, these have each choice of the printer go both ways. */
const TARGETS = [
  { arch: 75, variant: { wide: true, distinct: false, aligned: false } },
  { arch: 90, variant: { wide: false, distinct: true, aligned: true } },
];

if (isMainThread) {
  const [folder] = process.argv.slice(2);
  const files = readdirSync(folder).map((name) => join(folder, name));
  if (files.length === 0) throw new Error(`${folder} holds no kernels.`);
  const { api } = Nvrtc.find();
  for (const { arch } of TARGETS) for (const { source } of [DECIDE, DELIVER]) api.compile(source, compileOptions(arch));
  const threads = Math.min(8, availableParallelism());
  const run = (_, thread) =>
    new Promise((resolve, reject) => {
      const share = files.filter((_, i) => i % threads === thread);
      new Worker(new URL(import.meta.url), { workerData: share }).on('error', reject).on('exit', resolve);
    });
  await Promise.all(Array.from({ length: threads }, run));
  console.log(
    `NVRTC ${api.version} compiled ${files.length} kernels for ${TARGETS.map(({ arch }) => `sm_${arch}`).join(' and ')}.`,
  );
} else {
  const { api } = Nvrtc.find();
  for (const file of workerData) {
    const program = deserialize(readFileSync(file));
    for (const { arch, variant } of TARGETS) {
      // Every other kernel is printed as it is for a place in a chain of a graph.
      const overlapped = arch >= 90 && !program.children && workerData.indexOf(file) % 2 === 1;
      const ahead = overlapped && program.streamed?.length > 0;
      const source = printCuda(program, { ...variant, overlapped, ahead }, { arch });
      try {
        api.compile(source, compileOptions(arch, program));
      } catch (error) {
        throw new Error(`Kernel ${program.name}, for sm_${arch}: ${error.message}\n${source}`);
      }
    }
  }
}
