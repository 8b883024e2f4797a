// Writes a mesh's signed distances to a .npy file, a few parts at a time, so that memory stays bounded.

import { sizeOf } from '../base/shape.js';
import { type Device, type Stream, scope, type Tensor } from '../index.js';
import { InputError, printable } from '../io/errors.js';
import { writeNpyChunks } from '../io/npy.js';
import type { FileKind } from '../io/outputs.js';
import { writePng } from '../io/png.js';
import { type Box, boxOf, byAxis, centreOf, enlarged, Frame, sidesOf, type Triple } from './box.js';
import { signedDistance, signedDistanceGrid } from './distance.js';
import type { HostMesh } from './formats/builder.js';
import type { PointFile } from './formats/points.js';
import type { Real } from './kernels/geometry.js';
import { drawSlices } from './preview.js';
import { slabsOf } from './slabs.js';
import type { Sign } from './surface.js';
import { MeshTree } from './tree.js';

export interface FieldJob {
  readonly mesh: HostMesh;
  /** A grid's counts, or points. */
  readonly where: Triple | PointFile;
  readonly out: string;
  readonly preview?: string;
  readonly dtype: Real;
  readonly sign: Sign;
  /** The share of each side of the mesh's box that the grid and the preview add at both its ends. */
  readonly margin: number;
  readonly signal?: AbortSignal;
  onProgress?(done: number, total: number): void;
}

export interface Field {
  readonly shape: readonly number[];
  /** A grid's first and last points. */
  readonly box?: Box;
  readonly sign: Exclude<Sign, 'auto'>;
}

export const FIELD_FILE: FileKind = {
  name: 'a .npy file of f32 or f64',
  matches: (head) => /^\x93NUMPY.{4}\{'descr': '<f[48]', 'fortran_order': False/s.test(head.toString('latin1')),
};

type Reals = Float32Array | Float64Array;
/** Enqueues the work for one part. */
type Part = () => Tensor;

const IN_FLIGHT = 3;
const MOST_POINTS = 2 ** 22;
/** Small, so that progress shows and Ctrl-C acts soon. */
const CPU_POINTS = 2 ** 14;
/**
 * The furthest that a point may be, in lengths of the mesh. Beyond that, the cubes in the solid-angle formula overflow.
 */
const FURTHEST = { f32: 1e12, f64: 1e100 };

function read(part: Part, signal?: AbortSignal): Promise<Reals> {
  signal?.throwIfAborted();
  const distances = scope(part);
  const values = distances.read({ signal }) as Promise<Reals>;
  distances.free();
  // When one part fails, nobody waits for those behind it.
  values.catch(() => {});
  return values;
}

async function* inFlight(parts: Iterable<Part> | AsyncIterable<Part>, signal?: AbortSignal): AsyncGenerator<Reals> {
  const reads: Promise<Reals>[] = [];
  for await (const part of parts) {
    if (reads.push(read(part, signal)) === IN_FLIGHT) yield* reads.splice(0, 1);
  }
  yield* reads;
}

function* gridParts(tree: MeshTree, box: Box, counts: Triple, size: number): Generator<Part> {
  for (const slab of slabsOf(box, counts, size, MOST_POINTS)) yield () => signedDistanceGrid(tree, slab);
}

async function* pointParts(
  stream: Stream,
  tree: MeshTree,
  frame: Frame,
  file: PointFile,
  size: number,
): AsyncGenerator<Part> {
  const furthest = FURTHEST[tree.dtype];
  let first = 0;
  for await (const points of file.parts(size)) {
    const moved = frame.points(points, tree.dtype);
    for (let i = 0; i < moved.length; i++) {
      if (Math.abs(moved[i]) <= furthest) continue;
      const row = Math.floor(i / 3);
      const problem = Number.isFinite(points[i]) ? `is too far from the mesh for ${tree.dtype}` : 'is not finite';
      const point = points.subarray(3 * row, 3 * row + 3).join(', ');
      throw new InputError(`${printable(file.path)}, row ${first + row}: the point (${point}) ${problem}.`);
    }
    first += moved.length / 3;
    yield () => signedDistance(tree, stream.tensor(moved, { shape: [moved.length / 3, 3], dtype: tree.dtype }));
  }
}

/** An axis with one point has it in the middle. */
function gridBox(box: Box, counts: Triple): Box {
  const corner = (end: Triple): Triple => byAxis((axis) => (counts[axis] > 1 ? end : centreOf(box))[axis]);
  return { min: corner(box.min), max: corner(box.max) };
}

function checkSize(box: Box, dtype: Real): void {
  const longest = Math.max(...sidesOf(box));
  const [least, most] = dtype === 'f32' ? [1e-30, 1e30] : [1e-290, 1e290];
  if (longest === 0 || (longest >= least && longest <= most)) return;
  throw new InputError(`The mesh is ${longest} long, and ${dtype} serves from ${least} to ${most}. Scale the mesh.`);
}

/** The vertices, with those that no face uses moved to `rest`, since they could be anywhere. */
function usedVertices({ vertices, faces }: FieldJob['mesh'], rest: Triple): Float64Array {
  const kept = new Float64Array(vertices.length);
  for (let i = 0; i < kept.length; i++) kept[i] = rest[i % 3];
  for (const vertex of faces) for (let i = 3 * vertex; i < 3 * vertex + 3; i++) kept[i] = vertices[i];
  return kept;
}

/** Each file appears whole or not at all. */
export async function writeField(device: Device, job: FieldJob): Promise<Field> {
  const { mesh, where, dtype, signal } = job;
  const tight = boxOf(mesh);
  checkSize(tight, dtype);
  const [frame, around, stream] = [new Frame(tight), enlarged(tight, job.margin), device.main];
  const vertices = frame.points(usedVertices(mesh, tight.min), dtype);
  const tree = new MeshTree({ vertices, faces: mesh.faces }, { stream, dtype, sign: job.sign });
  try {
    const size = device.kind === 'cpu' ? CPU_POINTS : MOST_POINTS / 4;
    const [shape, box, parts] =
      'parts' in where
        ? [where.shape, undefined, pointParts(stream, tree, frame, where, size)]
        : [where, gridBox(around, where), gridParts(tree, frame.box(gridBox(around, where)), where, size)];
    async function* scaled(): AsyncGenerator<Reals> {
      let done = 0;
      for await (const values of inFlight(parts, signal)) {
        signal?.throwIfAborted();
        for (let i = 0; i < values.length; i++) values[i] *= frame.unit;
        yield values;
        done += values.length;
        job.onProgress?.(done, sizeOf(shape));
      }
    }
    // The picture is quick, and shows whether a long run is worth waiting for.
    if (job.preview !== undefined) {
      const picture = await drawSlices(frame.box(around), (grid) => read(() => signedDistanceGrid(tree, grid), signal));
      await writePng(job.preview, picture);
    }
    await writeNpyChunks(job.out, { dtype, shape }, scaled());
    return { shape, box, sign: await tree.sign() };
  } finally {
    tree.free();
  }
}
