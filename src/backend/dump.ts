// With FRESHET_KERNEL_DUMP set, saves each kernel's IR, so that CI can compile all that the suite ran for real GPUs.

import { createHash } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { serialize } from 'node:v8';
import type { Program } from '../kernel/ir.js';

export function dumpKernel(program: Program): void {
  const folder = process.env.FRESHET_KERNEL_DUMP;
  if (!folder) return;
  const bytes = serialize(program);
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, `${createHash('sha256').update(bytes).digest('hex').slice(0, 24)}.ir`), bytes);
}
