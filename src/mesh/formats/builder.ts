// Gathers the vertices and polygons of any format, and makes welded triangles of them.

import { grown } from '../../base/containers/grown.js';
import { InputError } from '../../io/errors.js';
import { triangulate } from './polygon.js';
import { PAUSE_EVERY, type Steps } from './steps.js';
import { weld } from './weld.js';

/** Three numbers for each vertex, and three indices for each triangle. */
export interface HostMesh {
  readonly vertices: Float64Array;
  readonly faces: Int32Array;
}

/** Makes an error that says where the reader is. */
export type Fail = (problem: string) => InputError;

export const MOST = 2 ** 26;
/** Ear clipping is quadratic at worst, and cannot pause. */
export const MOST_CORNERS = 2 ** 14;

export class MeshBuilder {
  #coordinates = new Float64Array(3 * 256);
  #vertices = 0;
  /** For each polygon, the number of its corners and then the corners. Vertices may come later, so it is split last. */
  #polygons = new Int32Array(1024);
  #used = 0;
  #triangles = 0;
  readonly #fail: Fail;
  readonly #mostVertices: number;

  /** A `soup` repeats its vertices for each triangle, so the limit holds only once they are welded. */
  constructor(fail: Fail, soup = false) {
    this.#fail = fail;
    this.#mostVertices = soup ? 3 * MOST : MOST;
  }

  get vertices(): number {
    return this.#vertices;
  }

  /** Returns its index. */
  vertex(x: number, y: number, z: number): number {
    if (!(Number.isFinite(x) && Number.isFinite(y) && Number.isFinite(z)))
      throw this.#fail(`the vertex (${x}, ${y}, ${z}) is not finite. Repair the mesh`);
    if (this.#vertices === this.#mostVertices) throw this.#fail('there are over 2^26 vertices. Simplify the mesh');
    const at = 3 * this.#vertices;
    if (at === this.#coordinates.length) this.#coordinates = grown(this.#coordinates, 2 * at);
    // Adding zero turns -0 into 0, so that equal points have equal bits.
    this.#coordinates[at] = x + 0;
    this.#coordinates[at + 1] = y + 0;
    this.#coordinates[at + 2] = z + 0;
    return this.#vertices++;
  }

  /** Takes the first `count` of `corners`, whose range the caller checks. */
  polygon(corners: readonly number[], count: number): void {
    if (count < 3) throw this.#fail(`a face needs three corners or more, and this has ${count}`);
    if (count > MOST_CORNERS) throw this.#fail(`a face has over ${MOST_CORNERS} corners. Export it as triangles`);
    this.#triangles += count - 2;
    if (this.#triangles > MOST) throw this.#fail('there are over 2^26 triangles. Simplify the mesh');
    if (this.#used + count >= this.#polygons.length) this.#polygons = grown(this.#polygons, 2 * (this.#used + count));
    this.#polygons[this.#used++] = count;
    for (let i = 0; i < count; i++) this.#polygons[this.#used++] = corners[i];
  }

  *finish(name: string): Steps<HostMesh> {
    if (this.#triangles === 0) {
      const has = this.#vertices > 0 ? `${this.#vertices} vertices but no faces` : 'no vertices and no faces';
      throw new InputError(`${name}: the mesh is empty: it has ${has}. Export a surface of polygons.`);
    }
    const { vertices, places } = yield* weld(this.#coordinates.subarray(0, 3 * this.#vertices));
    if (vertices.length > 3 * MOST) throw new InputError(`${name} has over 2^26 vertices. Simplify the mesh.`);
    const [polygons, faces] = [this.#polygons, new Int32Array(3 * this.#triangles)];
    for (let at = 0, filled = 0, pause = PAUSE_EVERY; at < this.#used; ) {
      const count = polygons[at++];
      if (count === 3) {
        for (let i = 0; i < 3; i++) faces[filled++] = places[polygons[at + i]];
      } else {
        const corners: number[] = [];
        for (let i = 0; i < count; i++) corners.push(places[polygons[at + i]]);
        for (const corner of triangulate(vertices, corners)) faces[filled++] = corners[corner];
      }
      at += count;
      if (at < pause) continue;
      pause = at + PAUSE_EVERY;
      yield;
    }
    return { vertices, faces };
  }
}
