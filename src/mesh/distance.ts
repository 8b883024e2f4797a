// Signed distances to a mesh, of given points or over a grid. Nothing here waits, so all of it can be recorded.

import { describe } from '../base/errors.js';
import { checkOptions } from '../base/options.js';
import { type Stream, scope, type Tensor } from '../index.js';
import type { Box, Triple } from './box.js';
import { BRICK, query } from './kernels/query.js';
import { isTensor, type Mesh, realOf, streamFor } from './mesh.js';
import { buildSurface, type Surface } from './surface.js';
import { checkSettings, MeshTree, type TreeOptions } from './tree.js';

export interface DistanceOptions extends TreeOptions {
  /** 'tree', the default, builds a bounding-volume hierarchy for this call. 'brute' tests every triangle. */
  readonly method?: 'tree' | 'brute';
  /** Also give the closest point and face. */
  readonly closest?: boolean;
}

export interface Closest {
  readonly distance: Tensor;
  /** With a last axis of three. */
  readonly point: Tensor;
  /** i32. */
  readonly face: Tensor;
}

/** Evenly spaced points from one corner of a box to the other, both included. */
export interface Grid extends Box {
  readonly counts: number | Triple;
  /** Only the planes from the first of these up to the second, along x. */
  readonly slab?: readonly [from: number, to: number];
}

type Source = Mesh | MeshTree;
type WithClosest = DistanceOptions & { readonly closest: true };

const BLOCK = BRICK[0] * BRICK[1] * BRICK[2];

interface Prepared {
  readonly stream: Stream;
  readonly surface: Surface;
}

function prepare(op: string, source: Source, options: DistanceOptions, points?: Tensor): Prepared {
  if (source instanceof MeshTree) {
    checkOptions(options, ['closest', 'stream'], `With a tree, ${op}`);
    return { stream: streamFor(op, options.stream, points, source.surface.triangles.faces), surface: source.surface };
  }
  checkOptions(options, ['closest', 'stream', 'method', 'sign', 'dtype'], op);
  const { method = 'tree', dtype = points && realOf(points, 'The points') } = options;
  if (method !== 'tree' && method !== 'brute')
    throw new RangeError(`${op}: the method is 'tree' or 'brute', not ${describe(method)}.`);
  const { sign, real } = checkSettings(source, { ...options, dtype }, op);
  const stream = streamFor(op, options.stream, points, source.vertices, source.faces);
  const surface = buildSurface(stream, source, real, method === 'tree', sign);
  if (method === 'tree') return { stream, surface };
  // Over all triangles the winding number is exact, and costs no more than the distance.
  const normals = sign === 'normals' ? surface.normals : undefined;
  return { stream, surface: { ...surface, normals, hierarchy: undefined, irregular: undefined } };
}

/** `where` has the points, or the numbers of a grid. */
function measure(
  { stream, surface }: Prepared,
  shape: readonly number[],
  threads: number,
  where: object,
  options: DistanceOptions,
): Tensor | Closest {
  const closest = Boolean(options.closest);
  const { real, triangles, hierarchy, normals, irregular } = surface;
  const size = shape.reduce((count, length) => count * length, 1);
  const distances = stream.empty(real, size).asTensor(shape);
  const found = closest && {
    closest: stream.empty(real, 3 * size).asTensor([...shape, 3]),
    closestFaces: stream.empty('i32', size).asTensor(shape),
  };
  const args = {
    ...triangles,
    ...hierarchy,
    ...normals,
    ...(irregular && { irregular }),
    ...where,
    distances,
    ...found,
  };
  const arrays = Object.entries(args).flatMap(([name, value]) => (isTensor(value) ? [[name, `${value.dtype}[]`]] : []));
  const form = {
    GRID: !('points' in where),
    NORMALS: normals !== undefined,
    WINDING: !normals || irregular !== undefined,
    CLOSEST: closest,
  };
  const kernel = query(real, hierarchy !== undefined, form, Object.fromEntries(arrays));
  stream.launch(kernel, { threads, block: BLOCK }, { ...args, leaves: triangles.order.size });
  return found ? { distance: distances, point: found.closest, face: found.closestFaces } : distances;
}

/** For points of shape […, 3], a tensor of shape […], negative inside. */
export function signedDistance(mesh: Source, points: Tensor, options: WithClosest): Closest;
export function signedDistance(mesh: Source, points: Tensor, options?: DistanceOptions): Tensor;
export function signedDistance(mesh: Source, points: Tensor, options: DistanceOptions = {}): Tensor | Closest {
  if (!isTensor(points) || points.shape.at(-1) !== 3) {
    throw new TypeError(
      `signedDistance takes points as a tensor whose last axis has length 3, not ${isTensor(points) ? String(points) : describe(points)}.`,
    );
  }
  realOf(points, 'The points');
  return scope(() => {
    const { stream, surface } = prepare('signedDistance', mesh, options, points);
    const flat = points.contiguous && points.dtype === surface.real ? points : points.on(stream).cast(surface.real);
    return measure({ stream, surface }, points.shape.slice(0, -1), points.size / 3, { points: flat }, options);
  });
}

function checkGrid(grid: Grid): { counts: Triple; from: number; to: number } {
  checkOptions(grid, ['min', 'max', 'counts', 'slab'], 'A grid');
  const counts: Triple = typeof grid.counts === 'number' ? [grid.counts, grid.counts, grid.counts] : grid.counts;
  for (const [name, triple] of Object.entries({ min: grid.min, max: grid.max })) {
    if (triple?.length !== 3 || !Array.from(triple).every(Number.isFinite))
      throw new RangeError(`A grid's ${name} must be three finite numbers.`);
  }
  if (counts?.length !== 3 || !counts.every((count) => Number.isInteger(count) && count >= 1 && count <= 2 ** 16)) {
    throw new RangeError(
      `A grid's counts must be one or three whole numbers from 1 to 65,536, not ${Array.isArray(counts) ? counts.join(', ') : describe(counts)}.`,
    );
  }
  const [from, to] = grid.slab ?? [0, counts[0]];
  if (!(Number.isInteger(from) && Number.isInteger(to) && from >= 0 && from <= to && to <= counts[0])) {
    throw new RangeError(`A grid's slab must lie within its ${counts[0]} planes, not from ${from} to ${to}.`);
  }
  return { counts, from, to };
}

/** A tensor that is indexed by x, y and z. */
export function signedDistanceGrid(mesh: Source, grid: Grid, options: WithClosest): Closest;
export function signedDistanceGrid(mesh: Source, grid: Grid, options?: DistanceOptions): Tensor;
export function signedDistanceGrid(mesh: Source, grid: Grid, options: DistanceOptions = {}): Tensor | Closest {
  const { counts, from, to } = checkGrid(grid);
  const shape = [to - from, counts[1], counts[2]];
  const [[x0, y0, z0], [nx, ny, nz]] = [grid.min, shape];
  const [dx, dy, dz] = counts.map((count, axis) => (grid.max[axis] - grid.min[axis]) / Math.max(1, count - 1));
  const bricks = shape.reduce((count, length, axis) => count * Math.ceil(length / BRICK[axis]), 1);
  const where = { x0, y0, z0, dx, dy, dz, nx, ny, nz, firstX: from };
  return scope(() => measure(prepare('signedDistanceGrid', mesh, options), shape, bricks * BLOCK, where, options));
}
