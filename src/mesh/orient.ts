// Gives each face a weight in winding numbers: 1, -1 if it is inside out, or 0 if it is only the back of another. The
// device decides which passes have work, so the host never waits. For a consistently wound mesh they return at once.

import type { Kernel, Stream, Tensor } from '../index.js';
import { empty, filled, hashTable } from './arrays.js';
import type { Real } from './kernels/geometry.js';
import { probe, STAGES, weigh } from './kernels/orientation.js';
import { findBacks, joinFaces, listHalfEdges, measureParts, RUN, sumParts, weld } from './kernels/parts.js';
import { PART, type PassArray, SUMS } from './kernels/passes.js';

type SurfaceArrays = Readonly<
  Record<
    'vertices' | 'faces' | 'order' | 'frames' | 'corners' | 'children' | 'moments' | 'faceNormals' | 'irregular',
    Tensor
  >
>;

/** `fitNodesIf` brings the hierarchy up to date with the weights, unless the first element of its flag is 0. */
export function orient(stream: Stream, real: Real, surface: SurfaceArrays, fitNodesIf: (flag: Tensor) => void): void {
  const [leaves, vertexCount] = [surface.order.size, surface.vertices.size / 3];
  const halfEdges = 3 * leaves;
  const arrays: Record<PassArray, Tensor> = {
    ...surface,
    welded: empty(stream, 'i32', halfEdges),
    vertexTable: hashTable(stream, 2 * vertexCount),
    edgeTable: hashTable(stream, 1.25 * halfEdges),
    next: filled(stream, 'i32', halfEdges, -1),
    leads: empty(stream, 'u8', halfEdges),
    parents: empty(stream, 'i32', 2 * leaves),
    labels: empty(stream, 'i32', leaves),
    backs: empty(stream, 'i32', halfEdges),
    folded: filled(stream, 'i32', vertexCount, 0),
    depths: empty(stream, 'u8', leaves),
    parts: filled(stream, 'i32', PART * leaves, 0),
    sums: filled(stream, 'f64', SUMS * leaves, 0),
    verdicts: filled(stream, 'i32', leaves, 0),
    flags: filled(stream, 'i32', 3, 0),
  };
  const run = (pass: (real: Real) => Kernel, threads = leaves, stage = 0): void => {
    stream.launch(pass(real), { threads, block: 128 }, { ...arrays, leaves, stage });
  };
  run(weld, halfEdges);
  run(listHalfEdges, halfEdges);
  run(joinFaces, halfEdges);
  run(sumParts, Math.ceil(leaves / RUN));
  run(measureParts);
  run(findBacks);
  for (const stage of Object.values(STAGES)) {
    run(weigh, leaves, stage);
    fitNodesIf(arrays.flags);
    if (stage !== STAGES.BY_VERDICT) run(probe, leaves, stage);
  }
}
