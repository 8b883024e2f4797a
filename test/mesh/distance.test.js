// Signed distances against their definition, on seeded meshes that are hard in one way each.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile } from 'freshet';
import { MeshTree, signedDistance, signedDistanceGrid } from 'freshet/mesh';
import { device, settledBytes, withEnvironment } from '../support/devices.js';
import { seeded } from '../support/random.js';
import { ball, joined, measure, moved, pointsNear } from './reference.js';

const gpu = await device();
const onDevice = ({ vertices, faces }, on = gpu.main) => ({
  vertices: on.tensor(vertices),
  faces: on.tensor(faces, { dtype: 'i32' }),
});
const spiky = (random) =>
  moved(
    ball(5, () => 0.3 + random.next()),
    (vertex) => vertex,
  );
const shifted = (mesh, by, scale = 1) => moved(mesh, (vertex) => vertex.map((value, axis) => value * scale + by[axis]));

/** Splits faces at a point on or just beside an edge, which leaves the surface closed. */
function withSlivers({ vertices, faces }, random) {
  const split = faces.flatMap(([a, b, c]) => {
    if (random.chance(0.6)) return [[a, b, c]];
    const [along, off] = [random.pick([0, random.next()]), random.pick([0, 1e-7, 1e-5, 1e-3])];
    const added =
      vertices.push(
        vertices[a].map((value, axis) =>
          Math.fround(value + along * (1 - off) * (vertices[b][axis] - value) + off * (vertices[c][axis] - value)),
        ),
      ) - 1;
    return [
      [a, b, added],
      [b, c, added],
      [c, a, added],
    ];
  });
  return { vertices, faces: split };
}

const MESHES = {
  spiky: [spiky, 'normals'],
  'far from the origin': [(random) => shifted(spiky(random), [3000, -700, 20]), 'normals'],
  'two apart': [(random) => joined(spiky(random), shifted(spiky(random), [3, 0, 0])), 'normals'],
  'with slivers and faces of no area': [(random) => withSlivers(spiky(random), random), 'winding'],
  'as sharp as a blade': [
    (random) => moved(spiky(random), ([x, y, z]) => [x + z * 1e-3, y, z * 2e-3 + x / 2]),
    'winding',
  ],
  open: [(random) => ({ ...spiky(random), faces: spiky(random).faces.slice(7) }), 'winding'],
  'one inside another': [(random) => joined(spiky(random), shifted(spiky(random), [0, 0, 0], 0.1)), 'winding'],
  // No face's centre is inside the other part.
  'two that just cross': [
    () =>
      joined(
        shifted(
          ball(2, () => 1),
          [0, 0, 0],
        ),
        shifted(
          ball(2, () => 1),
          [0.01, 0, 1.9],
        ),
      ),
    'winding',
  ],
  'one triangle': [
    () => ({
      vertices: [
        [0, 0, 0],
        [1, 0, 0],
        [0, 1, 0],
      ],
      faces: [[0, 1, 2]],
    }),
    'winding',
  ],
  'one triangle many times': [
    () => ({
      vertices: [
        [0, 0, 0],
        [1, 0, 0],
        [2, 0, 0],
      ],
      faces: Array(70).fill([0, 1, 2]),
    }),
    'winding',
  ],
};

/** Gives the number of wrong signs, and throws for a wrong distance. */
async function wrongSigns(mesh, points, distances, tolerance = 1e-6) {
  const found = await distances.read();
  return points.filter((point, i) => {
    const { distance, winding } = measure(mesh, point);
    assert.ok(
      Math.abs(Math.abs(found[i]) - distance) <= tolerance,
      `At ${point} the distance is ${found[i]}, not ${distance}.`,
    );
    return distance > 1e-5 && Math.abs(winding - 0.5) > 0.1 && found[i] < 0 !== winding > 0.5;
  }).length;
}

for (const [seed, [name, [make, sign]]] of Object.entries(MESHES).entries()) {
  test(`a mesh ${name}`, async () => {
    const random = seeded(seed);
    const mesh = make(random);
    const points = pointsNear(mesh, random, 150);
    const [given, at] = [onDevice(mesh), gpu.tensor(points)];
    const tree = new MeshTree(given);
    assert.equal(await tree.sign(), sign);
    const ways = [
      signedDistance(tree, at),
      signedDistance(given, at, { method: 'brute' }),
      signedDistance(given, at, { sign: 'winding' }),
    ];
    if (sign === 'normals') ways.push(signedDistance(given, at, { method: 'brute', sign }));
    for (const distances of ways) assert.equal(await wrongSigns(mesh, points, distances), 0);

    const { distance, point, face } = signedDistance(given, at.cast('f64'), { closest: true });
    assert.equal(await wrongSigns(mesh, points, distance, 1e-9), 0);
    const [nearest, faces] = await Promise.all([point.toArray(), face.read()]);
    for (const [i, from] of points.entries()) {
      const away = Math.hypot(...from.map((value, axis) => value - nearest[i][axis]));
      assert.ok(
        Math.abs(away - measure(mesh, from).distance) < 1e-9 && measure(mesh, nearest[i]).each[faces[i]] < 1e-9,
      );
    }
  });
}

test('a grid is indexed by x, y and z, from corner to corner, and a slab is a part of it', async () => {
  const mesh = spiky(seeded(1));
  const grid = { min: [-1, -0.5, 0], max: [1, 0.5, 2], counts: [5, 3, 9] };
  const points = Array.from({ length: 135 }, (_, i) => [
    Math.floor(i / 27) / 2 - 1,
    (Math.floor(i / 9) % 3) / 2 - 0.5,
    (i % 9) / 4,
  ]);
  const host = { vertices: Float32Array.from(mesh.vertices.flat()), faces: Uint32Array.from(mesh.faces.flat()) };
  const whole = signedDistanceGrid(host, grid, { stream: gpu.main });
  assert.deepEqual(whole.shape, grid.counts);
  assert.equal(await wrongSigns(mesh, points, whole), 0);
  assert.deepEqual(
    await signedDistanceGrid(onDevice(mesh), { ...grid, slab: [1, 3] }).read(),
    await whole.slice(0, 1, 3).read(),
  );
});

test('a refitted tree follows its vertices, and chooses its signs again, in a graph too', async () => {
  const random = seeded(2);
  const first = spiky(random);
  const points = pointsNear(first, random, 60);
  const [tree, at, { faces }] = [new MeshTree(onDevice(first)), gpu.tensor(points), onDevice(first)];
  const refitted = compile((vertices) => {
    tree.refit(vertices);
    return signedDistance(tree, at);
  });
  const rebuilt = compile((vertices) => signedDistance({ vertices, faces }, at));
  const crumpled = { ...first, vertices: first.vertices.with(0, [0.1, 0, -2]) };
  for (const [mesh, sign] of [
    [crumpled, 'winding'],
    [spiky(random), 'normals'],
  ]) {
    for (const how of [refitted, rebuilt])
      assert.equal(await wrongSigns(mesh, points, how(gpu.tensor(mesh.vertices))), 0);
    assert.equal(await tree.sign(), sign);
  }
});

test('a good refit mends a tree that a bad one spoiled', async () => {
  const random = seeded(2);
  const mesh = spiky(random);
  const [points, tree] = [pointsNear(mesh, random, 20), new MeshTree(onDevice(mesh))];
  tree.refit(gpu.tensor(mesh.vertices.with(1, [0, Number.NaN, 0])));
  await assert.rejects(signedDistance(tree, gpu.tensor(points)).read(), /NaN/);
  tree.refit(gpu.tensor(mesh.vertices));
  assert.equal(await wrongSigns(mesh, points, signedDistance(tree, gpu.tensor(points))), 0);
});

test("it runs on the caller's stream alone, and frees its temporaries", async () => {
  const [stream, mesh] = [gpu.stream(), spiky(seeded(3))];
  const [given, at] = [onDevice(mesh, stream), stream.tensor([[0, 0, 0]])];
  const before = await settledBytes(gpu);
  let release;
  const held = gpu.main.callback(() => new Promise((resolve) => (release = resolve)));
  for (const method of ['tree', 'brute']) {
    const distances = signedDistance(given, at, { method });
    assert.equal(distances.stream, stream);
    assert.equal(await wrongSigns(mesh, [[0, 0, 0]], distances), 0);
    distances.free();
  }
  assert.equal((await gpu.memory()).liveBytes, before);
  while (!release) await gpu.stream().finished();
  release();
  await held;
});

test('it is right under the adversarial schedule, and a fault shows it if the normals are not zeroed', async () => {
  const random = seeded(4);
  const mesh = spiky(random);
  // Just inside each vertex.
  const points = mesh.vertices.map((vertex) => vertex.map((value) => Math.fround(0.97 * value)));
  await withEnvironment({ FRESHET_DEVICE: 'cpu', FRESHET_SCHEDULE: 'adversarial:4' }, async (hostile) => {
    const [making, asking] = [hostile.stream(), hostile.stream()];
    const wrong = () =>
      wrongSigns(
        mesh,
        points,
        signedDistance(new MeshTree(onDevice(mesh, making), { sign: 'normals' }), asking.tensor(points)),
      );
    assert.equal(await wrong(), 0);
    // The checker would report the missing fill itself, and fail the process.
    if (process.env.FRESHET_CHECK) return;
    const { fill } = making;
    making.fill = (target, value) => target.dtype !== 'f32' && fill.call(making, target, value);
    await assert.rejects(wrong(), /vertexNormals\[\d+\] is read, but nothing has written it/);
  });
});

test('a bad mesh is a fault that says where, and a bad point gives NaN', async () => {
  const mesh = spiky(seeded(5));
  const at = gpu.tensor([
    [0, 0, 0],
    [NaN, 0, 0],
  ]);
  for (const method of ['tree', 'brute']) {
    const read = (changes) => signedDistance(onDevice({ ...mesh, ...changes }), at, { method }).read();
    for (const index of [-1, mesh.vertices.length]) {
      await assert.rejects(read({ faces: mesh.faces.with(9, [0, index, 1]) }), {
        name: 'DeviceFault',
        row: 9,
        index,
        message: /names a vertex/,
      });
    }
    await assert.rejects(read({ vertices: mesh.vertices.with(4, [0, 0, NaN]) }), {
      name: 'DeviceFault',
      row: 4,
      index: 2,
      message: /NaN/,
    });
    assert.deepEqual([...(await read({}))].map(Math.sign), [-1, NaN]);
  }
  assert.throws(() => signedDistance({ ...onDevice(mesh), faces: new Int32Array(0) }, at), /empty: it has no faces/);
  assert.throws(() => signedDistance(onDevice(mesh), gpu.zeros([4, 2])), /last axis has length 3/);
  assert.throws(
    () => signedDistanceGrid(onDevice(mesh), { min: [0, 0, 0], max: [1, 1], counts: 2 }),
    /max must be three/,
  );
  assert.deepEqual(signedDistance(onDevice(mesh), gpu.zeros([0, 3])).shape, [0]);
});
