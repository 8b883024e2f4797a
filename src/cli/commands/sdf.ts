// `freshet sdf`: signed distances to a mesh, over a grid or at given points.

import { DTYPES } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import { printable, quote } from '../../io/errors.js';
import { checkRoom, claimInput, claimOutput } from '../../io/outputs.js';
import type { Triple } from '../../mesh/box.js';
import { FIELD_FILE, writeField } from '../../mesh/field.js';
import { openPoints } from '../../mesh/formats/points.js';
import { readMesh } from '../../mesh/formats/read.js';
import { PREVIEW_FILE } from '../../mesh/preview.js';
import { oneOf, parseArguments, UsageError, wholeNumber } from '../arguments.js';
import { withDevice } from '../device.js';
import { grouped, printJson } from '../output.js';
import { ProgressBar } from '../progress.js';
import { stopOnSignal } from '../signals.js';

export const usage = `Usage: freshet sdf MESH (--grid N | --points FILE.npy) --out FILE.npy [options]

Saves signed distances to a mesh, negative inside. MESH is an OBJ, STL or PLY file.

  --grid N            N points a side, or NX,NY,NZ, over the mesh's box; the result is indexed by x, y, z
  --points FILE.npy   points of shape (n, 3)
  --out FILE.npy      where the distances go
  --preview FILE.png  also draw three slices: blue inside, orange outside
  --margin SHARE      how much of each side the box gains at both its ends (default: 0.1)
  --dtype TYPE        f32 or f64 (default: f32)
  --sign METHOD       auto for any mesh, normals for closed ones, or winding to take faces as wound (default: auto)
  --device NAME       cuda, cuda:1, cpu (default: FRESHET_DEVICE, else the best one here)
  --json              print the result as one JSON object`;

const FLAGS = {
  grid: 'string',
  points: 'string',
  out: 'string',
  preview: 'string',
  margin: 'string',
  dtype: 'string',
  sign: 'string',
  device: 'string',
  json: 'boolean',
} as const;

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
const MOST_COUNT = 2 ** 16;
const MOST_MARGIN = 1000;

function parseCounts(text: string): Triple {
  const counts = text.split(/[,x×]/).flatMap((count) => wholeNumber('grid', count.trim(), 1, MOST_COUNT) ?? []);
  if (counts.length !== 1 && counts.length !== 3)
    throw new UsageError(`--grid takes one count or three, such as 128 or 128,64,32, not ${quote(text)}.`);
  const [x, y = x, z = x] = counts;
  return [x, y, z];
}

function parseMargin(text = '0.1'): number {
  const share = text.endsWith('%') ? Number(text.slice(0, -1)) / 100 : Number(text);
  if (/\d/.test(text) && share >= 0 && share <= MOST_MARGIN) return share;
  throw new UsageError(`--margin takes a share from 0 to ${MOST_MARGIN}, such as 0.1 or 10%, not ${quote(text)}.`);
}

export async function run(args: readonly string[]): Promise<number> {
  const startMs = performance.now();
  const { flags, operands } = parseArguments(args, FLAGS, ['MESH']);
  const { out, preview } = flags;
  const source = flags.grid === undefined ? flags.points : parseCounts(flags.grid);
  if (source === undefined || (flags.grid && flags.points))
    throw new UsageError('Give either --grid N or --points FILE.npy.');
  if (out === undefined) throw new UsageError('--out FILE.npy is missing.');
  const dtype = oneOf('dtype', flags.dtype, ['f32', 'f64']) ?? 'f32';
  const sign = oneOf('sign', flags.sign, ['auto', 'normals', 'winding']) ?? 'auto';
  const margin = parseMargin(flags.margin);
  const outputs = preview ? [out, preview] : [out];
  await claimInput(operands[0], 'mesh');
  if (flags.points) await claimInput(flags.points, 'points');
  await claimOutput(out, 'distances', FIELD_FILE);
  if (preview) await claimOutput(preview, 'preview', PREVIEW_FILE);
  const where = typeof source === 'string' ? await openPoints(source) : source;
  const points = sizeOf('shape' in where ? where.shape : where);
  await checkRoom(out, points * DTYPES[dtype].bytes);
  const mesh = await readMesh(operands[0]);
  const [vertices, triangles] = [mesh.vertices.length / 3, mesh.faces.length / 3];
  console.error(`${grouped(triangles)} triangles; ${grouped(points)} points.`);

  const [signal, bar] = [stopOnSignal(SIGNALS), new ProgressBar()];
  const onProgress = (done: number): void => bar.update(done / points, `${grouped(done)} points`);
  const result = await withDevice(flags.device, async (device) => ({
    device: device.name,
    ...(await writeField(device, { mesh, where, out, preview, dtype, sign, margin, signal, onProgress })),
  }))
    .finally(() => bar.end())
    .catch((error) => {
      if (!signal.aborted) throw error;
    });
  if (!result) {
    const error = `Stopped; ${out} was not written.`;
    console.error(printable(error));
    if (flags.json) printJson({ error });
    return signal.reason;
  }
  const { box, ...rest } = result;
  const seconds = Math.round(performance.now() - startMs) / 1000;
  if (flags.json) {
    printJson({ out, preview, dtype, ...rest, ...box, points, vertices, triangles, seconds });
    return 0;
  }
  console.log(
    `${dtype} [${result.shape.join(', ')}] in ${seconds.toFixed(1)} s, with signs from ${result.sign === 'winding' ? 'winding numbers' : 'normals'}.`,
  );
  if (box) console.log(`The grid runs from (${box.min.join(', ')}) to (${box.max.join(', ')}).`);
  console.log(`Saved ${outputs.map(printable).join(' and ')}.`);
  return 0;
}
