// Finds the program's own source lines in a stack, with addr2line.

import { execFile } from 'node:child_process';
import { closeSync, openSync, readSync } from 'node:fs';
import { basename, isAbsolute, relative } from 'node:path';
import type { Frame, Stack } from '../host/stacks.js';

const SYSTEM_BINARY =
  /\/(?:ld-linux[^/]*|lib(?:c|pthread|stdc\+\+|c\+\+|gcc_s|gomp|cudart|cuda|freshet-shim)(?:-[\d.]+)?)\.so[^/]*$/;
/** The headers of the system and of CUDA, and the stubs that nvcc writes. */
const SYSTEM_SOURCE = /^\/usr\/(?:include|lib)\/|\/(?:cuda_runtime\.h$|crt\/|(?:cccl|thrust|cub)\/)|\.stub\.c$/;
/** The same, for code without lines. A template's name follows its return type. */
const SYSTEM_FUNCTION = /^_start$|^(?:cudaError )?cuda[A-Z]|(?:^| )(?:thrust|cub)::\S*(?:<|$)/;
const MOST_LINES = 4;
const POSITION_DEPENDENT = 2;

interface Line {
  readonly function: string;
  readonly at: string | undefined;
}

/** What a tool prints, or nothing if it is missing or fails. */
export function outputOf(tool: string, args: readonly string[], input = ''): Promise<string> {
  return new Promise((resolve) => {
    const options = { maxBuffer: 1 << 28, env: { ...process.env, LC_ALL: 'C' } };
    const child = execFile(tool, args, options, (error, stdout) => resolve(error ? '' : stdout));
    child.stdin?.on('error', () => {}).end(input);
  });
}

function isPositionDependent(binary: string): boolean {
  const type = Buffer.alloc(2);
  try {
    const file = openSync(binary, 'r');
    readSync(file, type, 0, 2, 16);
    closeSync(file);
  } catch {
    // A binary that has been deleted has no lines either.
  }
  return type.readUInt16LE() === POSITION_DEPENDENT;
}

const fixed = new Map<string, boolean>();

/** The frame's address as its binary's own tables give it. */
export function fileAddress({ binary, base, address }: Frame): number {
  if (!fixed.has(binary)) fixed.set(binary, isPositionDependent(binary));
  return fixed.get(binary) ? address : address - base;
}

export function shortPath(path: string): string {
  const inside = isAbsolute(path) ? relative(process.cwd(), path) : path;
  return inside.startsWith('..') ? path : inside;
}

/** The lines of each address, with inlined functions first. */
async function lookUp(binary: string, addresses: ReadonlySet<number>): Promise<Map<number, Line[]>> {
  const input = [...addresses].map((address) => `0x${address.toString(16)}\n`).join('');
  const found = new Map<number, Line[]>();
  for (const part of (await outputOf('addr2line', ['-afiC', '-e', binary], input)).split(/^0x/m).slice(1)) {
    const [address, ...rest] = part.trimEnd().split('\n');
    const lines: Line[] = [];
    for (let row = 0; row + 1 < rest.length; row += 2) {
      lines.push({ function: rest[row].split('(')[0], at: /^[^?].*:[1-9]\d*/.exec(rest[row + 1])?.[0] });
    }
    found.set(Number.parseInt(address, 16), lines);
  }
  return found;
}

/** Gives a function from a stack to its lines, innermost first. Without `-g`, those are functions and offsets. */
export async function sourceLines(stacks: ReadonlySet<Stack>): Promise<(stack: Stack) => string[]> {
  const own = ({ frames }: Stack): Frame[] => frames.filter(({ binary }) => !SYSTEM_BINARY.test(binary));
  const wanted = new Map<string, Set<number>>();
  for (const frame of [...stacks].flatMap(own)) {
    wanted.set(frame.binary, (wanted.get(frame.binary) ?? new Set<number>()).add(fileAddress(frame) - 1));
  }
  const tables = new Map<string, Map<number, Line[]>>();
  for (const [binary, addresses] of wanted) tables.set(binary, await lookUp(binary, addresses));
  const describe = (frame: Frame): string[] => {
    const lines = tables.get(frame.binary)?.get(fileAddress(frame) - 1) ?? [{ function: '??', at: undefined }];
    return lines.flatMap(({ function: name, at }) => {
      if (at !== undefined) return SYSTEM_SOURCE.test(at.replace(/:\d+$/, '')) ? [] : [shortPath(at)];
      if (SYSTEM_FUNCTION.test(name)) return [];
      const offset = `${basename(frame.binary)}+0x${fileAddress(frame).toString(16)}`;
      return [name === '??' ? offset : `${name} (${offset})`];
    });
  };
  return (stack) => own(stack).flatMap(describe).slice(0, MOST_LINES);
}
