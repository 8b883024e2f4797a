// A mesh that is prepared once, for many queries.

import { describe } from '../base/errors.js';
import { checkOptions } from '../base/options.js';
import { type Stream, type Tensor, tensorsOf } from '../index.js';
import type { Real } from './kernels/geometry.js';
import { type Mesh, realOf, streamFor } from './mesh.js';
import { buildSurface, refitSurface, type Sign, type Surface } from './surface.js';

export interface TreeOptions {
  /** 'auto' by default. */
  readonly sign?: Sign;
  /** By default that of the vertices. */
  readonly dtype?: Real;
  /** By default the first of the operands' that is not the main one. */
  readonly stream?: Stream;
}

export function checkSettings(
  mesh: Mesh,
  { sign = 'auto', dtype }: TreeOptions,
  op: string,
): { sign: Sign; real: Real } {
  if (typeof mesh !== 'object' || mesh === null)
    throw new TypeError(`${op} takes a mesh { vertices, faces }, not ${describe(mesh)}.`);
  if (!['auto', 'normals', 'winding'].includes(sign))
    throw new RangeError(`${op}: the sign is 'auto', 'normals' or 'winding', not ${describe(sign)}.`);
  if (dtype !== undefined && dtype !== 'f32' && dtype !== 'f64')
    throw new RangeError(`${op}: the dtype is 'f32' or 'f64', not ${describe(dtype)}.`);
  return { sign, real: dtype ?? realOf(mesh.vertices, "A mesh's vertices") };
}

export class MeshTree {
  /** @internal */
  readonly surface: Surface;

  /** It keeps its own copy of what it needs, so the mesh may be freed or changed at once. */
  constructor(mesh: Mesh, options: TreeOptions = {}) {
    checkOptions(options, ['sign', 'dtype', 'stream'], 'MeshTree');
    const { sign, real } = checkSettings(mesh, options, 'MeshTree');
    this.surface = buildSurface(
      streamFor('MeshTree', options.stream, mesh.vertices, mesh.faces),
      mesh,
      real,
      true,
      sign,
    );
  }

  get dtype(): 'f32' | 'f64' {
    return this.surface.real;
  }

  /**
   * Updates the tree in place for moved vertices. Results stay exact, but after large moves a new tree is faster to
   * query.
   */
  refit(vertices: Mesh['vertices'], options: Pick<TreeOptions, 'stream'> = {}): void {
    checkOptions(options, ['stream'], 'refit');
    refitSurface(streamFor('refit', options.stream, vertices, this.surface.triangles.faces), this.surface, vertices);
  }

  /** The method that it uses for signs, once the device has chosen. Rejects if the mesh caused a fault. */
  async sign(): Promise<Exclude<Sign, 'auto'>> {
    const { irregular, normals, triangles } = this.surface;
    const probe: Tensor = (irregular ?? triangles.frames).slice(0, 0, 1);
    const read = probe.item();
    probe.free();
    const value = await read;
    return normals && !(irregular && value) ? 'normals' : 'winding';
  }

  free(): void {
    for (const tensor of tensorsOf(this.surface)) tensor.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }
}
