// What queries read of a mesh, on the device: its triangles, and as needed a hierarchy and pseudonormals.

import { type Stream, scope, type Tensor } from '../index.js';
import { empty, filled, hashTable } from './arrays.js';
import { FRAME, type Real } from './kernels/geometry.js';
import { fitNodes, linkNodes, mortonKeys } from './kernels/hierarchy.js';
import { listEdges, pairEdges, sumNormals } from './kernels/normals.js';
import { survey } from './kernels/survey.js';
import { checkFaces, checkVertices, describeTriangles } from './kernels/triangles.js';
import { facesOn, type Mesh, verticesOn } from './mesh.js';
import { orient } from './orient.js';

/**
 * How the sign is found. 'normals' needs the closed surface of a solid. 'winding' takes any mesh as it is wound. With
 * 'auto', the device chooses between them, and orients the parts.
 */
export type Sign = 'auto' | 'normals' | 'winding';

type Arrays<Names extends string> = Readonly<Record<Names, Tensor>>;

/** The layout of each array is described with the kernel that writes it. */
export interface Surface {
  readonly real: Real;
  readonly vertexCount: number;
  readonly triangles: Arrays<'faces' | 'order' | 'frames' | 'corners' | 'turns'>;
  readonly hierarchy: Arrays<'children' | 'slots' | 'boxes' | 'moments'> | undefined;
  readonly normals: Arrays<'twins' | 'faceNormals' | 'vertexNormals'> | undefined;
  /** Where the device chooses the sign's method: 1 for winding numbers. */
  readonly irregular: Tensor | undefined;
}

function checkedVertices(stream: Stream, given: Tensor): Tensor {
  const vertices = empty(stream, given.dtype, given.size);
  stream.launch(checkVertices(given.dtype as Real), { threads: given.size }, { given, vertices });
  return vertices.reshape(given.shape);
}

function link(stream: Stream, vertices: Tensor, faces: Tensor): Arrays<'order' | 'children' | 'slots'> {
  const leaves = faces.size / 3;
  const keys = empty(stream, 'i32', leaves);
  stream.launch(
    mortonKeys(vertices.dtype as Real),
    { threads: leaves },
    { vertices, faces, least: vertices.min(0), most: vertices.max(0), keys },
  );
  const { values, indices: order } = keys.sort();
  const [children, slots] = [empty(stream, 'i32', 2 * (leaves - 1)), empty(stream, 'i32', 2 * leaves - 1)];
  stream.launch(linkNodes(), { threads: leaves - 1 }, { keys: values, children, slots });
  return { order, children, slots };
}

function pair(stream: Stream, faces: Tensor): Tensor {
  const [table, twins] = [hashTable(stream, 2 * faces.size), empty(stream, 'i32', faces.size)];
  stream.launch(listEdges(), { threads: faces.size }, { faces, table });
  stream.launch(pairEdges(), { threads: faces.size }, { faces, table, twins });
  return twins;
}

/** Works out all that depends on where the vertices are. */
function fit(stream: Stream, { real, triangles, hierarchy, normals, irregular }: Surface, vertices: Tensor): void {
  const { faces, order, frames, corners } = triangles;
  const leaves = order.size;
  const each = { threads: leaves, block: 128 };
  stream.launch(describeTriangles(real), each, { vertices, ...triangles });
  const visits = hierarchy && stream.zeros('i32', leaves - 1);
  const fitNodesIf = (wanted: Tensor): void => {
    if (!hierarchy || !visits) return;
    const { slots, boxes, moments } = hierarchy;
    stream.launch(fitNodes(real), each, { corners, slots, boxes, moments, visits, wanted });
  };
  fitNodesIf(filled(stream, 'i32', 1, 1));
  if (normals) {
    const { faceNormals, vertexNormals } = normals;
    stream.fill(vertexNormals, 0);
    stream.launch(sumNormals(real), each, { vertices, faces, faceNormals, vertexNormals });
  }
  if (hierarchy && normals && irregular) {
    const { children, boxes, moments } = hierarchy;
    const { twins, faceNormals } = normals;
    stream.fill(irregular, 0);
    stream.launch(survey(real), each, {
      frames,
      corners,
      faces,
      order,
      children,
      boxes,
      moments,
      twins,
      faceNormals,
      irregular,
      leaves,
    });
    const arrays = { vertices, faces, order, frames, corners, children, moments, faceNormals, irregular };
    orient(stream, real, arrays, fitNodesIf);
  }
}

/** 'auto' gets a tree even if none is wanted, since orienting the parts without one would take quadratic time. */
export function buildSurface(stream: Stream, mesh: Mesh, real: Real, wantsTree: boolean, sign: Sign): Surface {
  return scope(() => {
    const given = facesOn(stream, mesh.faces);
    const vertices = checkedVertices(stream, verticesOn(stream, mesh.vertices, real));
    const [[leaves], [vertexCount]] = [given.shape, vertices.shape];
    const faces = empty(stream, 'i32', given.size);
    stream.launch(checkFaces(given.dtype), { threads: given.size }, { given, count: vertexCount, faces });
    const linked =
      (wantsTree || sign === 'auto') && leaves > 1 ? scope(() => link(stream, vertices, faces)) : undefined;
    const reals = (length: number): Tensor => empty(stream, real, length);
    const order = linked?.order ?? stream.zeros('i32', leaves).asTensor().add(1).cumsum().sub(1);
    const chooses = sign === 'auto' && linked !== undefined;
    const surface: Surface = {
      real,
      vertexCount,
      triangles: {
        faces,
        order,
        frames: reals(FRAME * leaves),
        corners: reals(FRAME * leaves),
        turns: empty(stream, 'u8', leaves),
      },
      hierarchy: linked && {
        children: linked.children,
        slots: linked.slots,
        boxes: reals(6 * linked.children.size),
        moments: reals(8 * linked.children.size),
      },
      normals:
        chooses || sign === 'normals'
          ? {
              twins: scope(() => pair(stream, faces)),
              faceNormals: reals(3 * leaves),
              vertexNormals: reals(vertices.size),
            }
          : undefined,
      irregular: chooses ? empty(stream, 'i32', 1) : undefined,
    };
    fit(stream, surface, vertices);
    return surface;
  });
}

export function refitSurface(stream: Stream, surface: Surface, given: Mesh['vertices']): void {
  scope(() => {
    const vertices = verticesOn(stream, given, surface.real);
    if (vertices.shape[0] !== surface.vertexCount) {
      throw new RangeError(
        `The tree was built over ${surface.vertexCount} vertices, and cannot be fitted to ${vertices.shape[0]}. Build another.`,
      );
    }
    // A fill clears the mark of an earlier refit's fault, which the kernels' scattered writes would not.
    const { triangles, hierarchy, normals } = surface;
    for (const remade of [
      triangles.frames,
      triangles.corners,
      triangles.turns,
      hierarchy?.boxes,
      hierarchy?.moments,
      normals?.faceNormals,
    ])
      if (remade) stream.fill(remade, 0);
    fit(stream, surface, checkedVertices(stream, vertices));
  });
}
