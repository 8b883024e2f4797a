// The public names of `freshet/mesh`.

export { type Closest, type DistanceOptions, type Grid, signedDistance, signedDistanceGrid } from './distance.js';
export type { HostMesh } from './formats/builder.js';
export { readMesh } from './formats/read.js';
export type { Mesh } from './mesh.js';
export { MeshTree, type TreeOptions } from './tree.js';
