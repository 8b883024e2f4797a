// Tells whether a program uses the code that a call returned, from the instructions after the call.

import type { Frame, Stack } from '../host/stacks.js';
import { fileAddress, outputOf } from './source-lines.js';

const RESULT = /%(?:[er]?ax|al)\b/;
const OVERWRITES = /^(?:(?:mov|lea|pop)\w*\s+(?:(?!.*%(?:[er]?ax|al)\b.*,%[er]ax$).*,)?%[er]ax|xor\s+%eax,%eax)$/;
const WINDOW_BYTES = 96;
const MOST_JUMPS = 8;

async function instructionsAt(binary: string, address: number): Promise<string[]> {
  const range = [`--start-address=${address}`, `--stop-address=${address + WINDOW_BYTES}`];
  const text = await outputOf('objdump', ['-d', '--no-show-raw-insn', ...range, binary]);
  return [...text.matchAll(/^ *[\da-f]+:\t([^#\n]*)/gm)].map(([, instruction]) => instruction.trim());
}

async function fateAt(frame: Frame): Promise<'used' | 'dropped' | 'returned'> {
  let address: number | undefined = fileAddress(frame);
  for (let jumps = 0; jumps < MOST_JUMPS && address !== undefined; jumps++) {
    const instructions = await instructionsAt(frame.binary, address);
    address = undefined;
    for (const instruction of instructions) {
      if (instruction.includes('nop')) continue;
      if (OVERWRITES.test(instruction) || /^(?:call|jmp.*@plt)/.test(instruction)) return 'dropped';
      if (RESULT.test(instruction) || /^(?:cltq|jmp\w*\s+\*)/.test(instruction)) return 'used';
      if (/^(?:repz? )?ret/.test(instruction)) return 'returned';
      const target = /^jmp\w*\s+([\da-f]+)/.exec(instruction)?.[1];
      if (target === undefined) continue;
      address = Number.parseInt(target, 16);
      break;
    }
  }
  return 'used';
}

/** True wherever it cannot tell: on AArch64, without objdump, or when the result is stored. */
export async function usesResult({ frames }: Stack): Promise<boolean> {
  if (process.arch !== 'x64') return true;
  for (const frame of frames) {
    const fate = await fateAt(frame);
    if (fate !== 'returned') return fate === 'used';
  }
  return true;
}
