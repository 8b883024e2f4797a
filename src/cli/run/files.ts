// Matches the files on `freshet run`'s command line with a model's inputs and outputs.

import { basename, join } from 'node:path';
import { DTYPES } from '../../base/dtype.js';
import { InputError, printable, quote, quoteList } from '../../io/errors.js';
import { type NpyArray, readNpy } from '../../io/npy.js';
import { claimInput } from '../../io/outputs.js';
import type { OnnxInput, OnnxPort } from '../../onnx/index.js';
import { UsageError } from '../arguments.js';

const NPY = /\.npy$/i;
const LONGEST_NAME = 200;

const namesOf = (ports: readonly OnnxPort[]): string =>
  quoteList(
    ports.map(({ name }) => name),
    16,
  ) || 'none';

/** The port and the path in NAME=FILE. A FILE alone is for the port that it is named after, or for the only one. */
function match(text: string, ports: readonly OnnxPort[], role: 'input' | 'output'): [OnnxPort, string] {
  // Both a name and a path may have an equals sign.
  const [named] = ports.filter(({ name }) => text.startsWith(`${name}=`)).sort((a, b) => b.name.length - a.name.length);
  if (named && text.length === named.name.length + 1) throw new UsageError(`${quote(text)} names no file.`);
  if (named) return [named, text.slice(named.name.length + 1)];
  const known = `The model's ${role}s are ${namesOf(ports)}.`;
  const [, unknown] = /^(?!\.*[\\/])([^=]*)=/.exec(text) ?? [];
  if (unknown !== undefined) throw new InputError(`There is no ${role} ${quote(unknown)}. ${known}`);
  const port = ports.length === 1 ? ports[0] : ports.find(({ name }) => name === basename(text).replace(NPY, ''));
  if (port) return [port, text];
  throw new UsageError(`Say which ${role} ${printable(text)} is, as NAME=FILE.npy. ${known}`);
}

async function arrayFor({ name, dtype }: OnnxPort, path: string): Promise<NpyArray> {
  await claimInput(path, `input ${quote(name)}`);
  const array = await readNpy(path);
  // NumPy lacks bf16 and the 8-bit floats, so they are saved as f32.
  const wanted = dtype && !DTYPES[dtype].npy ? 'f32' : dtype;
  if (wanted === undefined || array.dtype === wanted) return array;
  throw new InputError(
    `The input ${quote(name)} must be ${wanted}, but ${printable(path)} is ${array.dtype}. Convert it with NumPy's astype.`,
  );
}

/** A sequence takes each file that is given for it, in order. */
export async function readInputs(
  operands: readonly string[],
  ports: readonly OnnxPort[],
): Promise<Record<string, OnnxInput>> {
  const given = operands.map((text) => match(text, ports, 'input'));
  const missing = ports.filter((port) => !port.optional && !given.some(([one]) => one === port));
  if (missing.length > 0) throw new InputError(`The model also needs ${namesOf(missing)}. Give each as NAME=FILE.npy.`);
  const inputs = new Map<string, NpyArray | NpyArray[]>();
  for (const [port, path] of given) {
    const earlier = inputs.get(port.name) ?? [];
    if (!Array.isArray(earlier)) throw new UsageError(`The input ${quote(port.name)} is given twice.`);
    const array = await arrayFor(port, path);
    inputs.set(port.name, port.sequence ? [...earlier, array] : array);
  }
  return Object.fromEntries(inputs);
}

/** A name comes from the model, so it may not choose a folder or hide a file. Some file systems ignore case. */
function fileNamesOf(ports: readonly OnnxPort[]): string[] {
  const taken = new Set<string>();
  return ports.map(({ name }) => {
    const plain = name.replace(/[^\w.-]|^[.-]/g, '_').slice(0, LONGEST_NAME);
    let stem = plain;
    for (let count = 2; taken.has(stem.toLowerCase()); count++) stem = `${plain}-${count}`;
    taken.add(stem.toLowerCase());
    return `${stem}.npy`;
  });
}

/** The folder that the values of --out name, or undefined if they name files. */
export function folderOf(outs: readonly string[]): string | undefined {
  const folder = outs.find((out) => !NPY.test(out));
  if (folder !== undefined && outs.length > 1)
    throw new UsageError(`--out takes one folder, or .npy files, but ${quote(folder)} is given with others.`);
  return outs.length === 0 ? '.' : folder;
}

/** The name and the path of each output that is to be saved. */
export function outputPaths(outs: readonly string[], ports: readonly OnnxPort[]): [string, string][] {
  const folder = folderOf(outs);
  if (folder === undefined)
    return outs.map((out) => match(out, ports, 'output')).map(([{ name }, path]) => [name, path]);
  const named = ports.find(({ name }) => folder.startsWith(`${name}=`));
  if (named) throw new UsageError(`The file for ${quote(named.name)} must end in .npy.`);
  return fileNamesOf(ports).map((file, i) => [ports[i].name, join(folder, file)]);
}

export const itemPath = (path: string, index: number): string => path.replace(NPY, `.${index}$&`);
