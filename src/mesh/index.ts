// The public names of `freshet/mesh`.

export type { HostMesh } from '../io/mesh/builder.js';
export { readMesh } from '../io/mesh/read.js';
export { type Closest, type DistanceOptions, type Grid, signedDistance, signedDistanceGrid } from './distance.js';
export type { Mesh } from './mesh.js';
export { MeshTree, type TreeOptions } from './tree.js';
