// `freshet run`: an ONNX model's outputs for inputs in .npy files, or what it takes and gives.

import { mkdir } from 'node:fs/promises';
import type { Tensor } from '../../index.js';
import { fileError, InputError, printable, quote } from '../../io/errors.js';
import { type NpyArray, writeNpy } from '../../io/npy.js';
import { claimInput, claimOutput, type FileKind } from '../../io/outputs.js';
import { loadOnnx, type OnnxModel, type OnnxPort } from '../../onnx/index.js';
import { oneOf, parseArguments, UsageError } from '../arguments.js';
import { withDevice } from '../device.js';
import { printJson } from '../output.js';
import { withLoadingBar } from '../progress.js';
import { folderOf, itemPath, outputPaths, readInputs } from '../run/files.js';

export const usage = `Usage: freshet run MODEL.onnx [NAME=FILE.npy ...] [options]

Runs an ONNX model on the inputs, and saves each output as NAME.npy. With no inputs it describes the model.
MODEL is a path, or hf://OWNER/NAME/FILE.onnx for a file on the Hugging Face Hub.
NAME= may be left out for a file that is named after its input, or if there is only one.

  --out FOLDER         where the outputs go (default: the current folder)
  --out NAME=FILE.npy  save only this output; it may be repeated
  --precision TYPE     f32, or tf32 for a GPU's tensor cores (default: f32)
  --device NAME        cuda, cuda:1, cpu (default: FRESHET_DEVICE, else the best one here)
  --json               print the result as one JSON object`;

const FLAGS = { out: 'strings', precision: 'string', device: 'string', json: 'boolean' } as const;

const NPY_FILE: FileKind = { name: 'a .npy file', matches: (head) => head.toString('latin1', 0, 6) === '\x93NUMPY' };

interface Output extends NpyArray {
  readonly name: string;
  readonly file: string;
}

function describeType({ dtype, shape, sequence, optional }: Partial<OnnxPort>): string {
  const lengths = shape ? `[${shape.map((length) => length ?? '?').join(', ')}]` : 'of any shape';
  return `${optional ? 'optional ' : ''}${sequence ? 'sequence of ' : ''}${dtype ?? 'any type'} ${lengths}`;
}

function printRows(rows: readonly (readonly [string, string])[], indent = ''): void {
  const width = rows.reduce((most, [name]) => Math.max(most, printable(name).length), 0);
  for (const [name, text] of rows) console.log(`${indent}${printable(name).padEnd(width)}  ${printable(text)}`);
}

function describeModel({ inputs, outputs }: OnnxModel): void {
  for (const [title, ports] of Object.entries({ Inputs: inputs, Outputs: outputs })) {
    console.log(`${title}:${ports.length > 0 ? '' : ' none'}`);
    printRows(
      ports.map((port) => [port.name, describeType(port)]),
      '  ',
    );
  }
}

/** Every output is read before any is saved, so a fault leaves the older files as they were. */
async function compute(model: OnnxModel, operands: readonly string[], outs: readonly string[]): Promise<Output[]> {
  const [paths, folder] = [outputPaths(outs, model.outputs), folderOf(outs)];
  const inputs = await readInputs(operands, model.inputs);
  if (folder)
    await mkdir(folder, { recursive: true }).catch((error) => Promise.reject(fileError('write', folder, error)));
  const claim = (name: string, path: string): Promise<void> => claimOutput(path, `output ${quote(name)}`, NPY_FILE);
  for (const [name, path] of paths)
    if (!model.outputs.find((port) => port.name === name)?.sequence) await claim(name, path);
  const values = await model.run<Record<string, Tensor | Tensor[] | null>>(inputs).catch((cause) => {
    throw cause instanceof TypeError || cause instanceof RangeError ? new InputError(cause.message, { cause }) : cause;
  });
  const outputs: Output[] = [];
  for (const [name, path] of paths) {
    const value = values[name];
    for (const [i, x] of [value ?? []].flat().entries()) {
      const file = Array.isArray(value) ? itemPath(path, i) : path;
      if (file !== path) await claim(name, file);
      outputs.push({ name, file, dtype: x.dtype, shape: x.shape, data: await x.read() });
    }
  }
  return outputs;
}

export async function run(args: readonly string[]): Promise<number> {
  const startMs = performance.now();
  const {
    flags,
    operands: [source, ...files],
  } = parseArguments(args, FLAGS);
  if (source === undefined) throw new UsageError('MODEL.onnx is missing.');
  const precision = oneOf('precision', flags.precision, ['f32', 'tf32']);
  const outs = flags.out ?? [];
  await claimInput(source, 'model');
  const { model, device, outputs } = await withDevice(flags.device, async (gpu) => {
    const model = await withLoadingBar((onProgress) =>
      loadOnnx(gpu, source, {
        precision,
        onProgress: (progress) => progress.stage === 'download' && onProgress(progress),
      }),
    );
    const isRun = files.length > 0 || outs.length > 0;
    return { model, device: gpu.name, outputs: isRun ? await compute(model, files, outs) : undefined };
  });
  if (outputs === undefined) {
    if (flags.json) printJson({ inputs: model.inputs, outputs: model.outputs });
    else describeModel(model);
    return 0;
  }
  for (const output of outputs) await writeNpy(output.file, output);
  const seconds = Math.round(performance.now() - startMs) / 1000;
  if (flags.json) printJson({ outputs: outputs.map(({ data, ...rest }) => rest), device, seconds });
  else printRows(outputs.map((output) => [output.name, `${describeType(output)}, saved as ${output.file}`]));
  return 0;
}
