// Times signed distances over a 256³ grid, and the building of trees. Usage: mesh.js MESH [--alone]
// The mesh is subdivided twice for the grid, and further for a million triangles. mesh.py times libigl on what it saves.

import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { open, scope } from 'freshet';
import { writeNpy } from 'freshet/io';
import { MeshTree, readMesh, signedDistanceGrid } from 'freshet/mesh';

const [SIDE, MARGIN, SAMPLES, ROUNDS] = [256, 0.1, 1_000_000, 7];

/** Each triangle becomes four, at its edges' midpoints. */
function subdivide({ vertices, faces }) {
  const [points, middles, split] = [Array.from(vertices), new Map(), []];
  const middle = (a, b) => {
    const key = Math.min(a, b) * vertices.length + Math.max(a, b);
    if (!middles.has(key))
      middles.set(
        key,
        points.push(...[0, 1, 2].map((axis) => (vertices[3 * a + axis] + vertices[3 * b + axis]) / 2)) / 3 - 1,
      );
    return middles.get(key);
  };
  for (let at = 0; at < faces.length; at += 3) {
    const [a, b, c] = faces.subarray(at, at + 3);
    const [ab, bc, ca] = [middle(a, b), middle(b, c), middle(c, a)];
    split.push(a, ab, ca, ab, b, bc, ca, bc, c, ab, bc, ca);
  }
  return { vertices: Float32Array.from(points), faces: Int32Array.from(split) };
}

const gpu = await open();

async function medianMs(work) {
  const times = [];
  for (let round = -2; round < ROUNDS; round++) {
    await gpu.main.finished();
    const start = performance.now();
    scope(() => void work());
    await gpu.main.finished();
    if (round >= 0) times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b)[ROUNDS >> 1];
}

const onDevice = (mesh) =>
  Object.fromEntries(
    Object.entries(mesh).map(([name, data]) => [name, gpu.tensor(data, { shape: [data.length / 3, 3] })]),
  );

async function peer(mesh, grid, distances) {
  const chosen = gpu.random(1).integers([SAMPLES], SIDE ** 3);
  const folder = mkdtempSync(join(tmpdir(), 'freshet-mesh-'));
  const arrays = {
    ...mesh,
    chosen,
    distances: distances.flatten().gather(chosen),
    box: gpu.tensor([grid.min, grid.max], { dtype: 'f64' }),
  };
  try {
    for (const [name, tensor] of Object.entries(arrays)) await writeNpy(join(folder, `${name}.npy`), tensor);
    return JSON.parse(
      execFileSync(process.env.PYTHON ?? 'python3', [
        fileURLToPath(new URL('mesh.py', import.meta.url)),
        folder,
        `${SIDE}`,
      ]),
    );
  } finally {
    rmSync(folder, { recursive: true });
  }
}

let host = subdivide(subdivide(await readMesh(process.argv[2])));
const mesh = onDevice(host);
const [least, most] = await Promise.all([mesh.vertices.min(0).toArray(), mesh.vertices.max(0).toArray()]);
const grown = (from, to) => from.map((value, axis) => value + MARGIN * (value - to[axis]));
const grid = { min: grown(least, most), max: grown(most, least), counts: SIDE };
const result = { device: gpu.info.model, triangles: host.faces.length / 3 };
for (const [name, options] of Object.entries({ default: {}, winding: { sign: 'winding' }, f64: { dtype: 'f64' } })) {
  const tree = new MeshTree(mesh, options);
  const ms = await medianMs(() => signedDistanceGrid(tree, grid));
  result[name] = { sign: await tree.sign(), ms, queriesPerSecond: (1000 * SIDE ** 3) / ms };
  tree.free();
}
if (process.argv[3] !== '--alone') {
  result.libigl = await peer(mesh, grid, signedDistanceGrid(mesh, grid));
  result.speedUp = result.default.queriesPerSecond / result.libigl.queriesPerSecond;
}
while (host.faces.length < 3e6) host = subdivide(host);
const large = onDevice(host);
const insideOut = onDevice({ ...host, faces: host.faces.toReversed() });
const tree = new MeshTree(large);
result.large = {
  triangles: host.faces.length / 3,
  sign: await tree.sign(),
  buildMs: await medianMs(() => new MeshTree(large)),
  insideOutBuildMs: await medianMs(() => new MeshTree(insideOut)),
  refitMs: await medianMs(() => tree.refit(large.vertices)),
};
await gpu.close();
console.log(JSON.stringify(result));
