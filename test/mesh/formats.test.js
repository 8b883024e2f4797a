// Meshes read the same in every format, and a bad file gets an error that says where.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { InputError } from 'freshet/io';
import { readMesh } from 'freshet/mesh';
import { fileOf } from '../io/scratch.js';
import { dataFolder } from '../support/data.js';
import { seeded } from '../support/random.js';
import { binaryStl, obj, ply, textStl } from './writers.js';

const read = (content) => readMesh(fileOf(content, 'mesh'));

const TEXT = { obj, textStl, ply };
const WRITERS = {
  ...TEXT,
  binaryStl,
  little: (mesh) => ply(mesh, 'binary_little_endian'),
  big: (mesh) => ply(mesh, 'binary_big_endian'),
};
const TRIANGLE = {
  points: [
    [0, 0, 0],
    [1, 0, 0],
    [0, 1, 0],
  ],
  polygons: [[0, 1, 2]],
};
const cornersOf = ({ vertices, faces }) =>
  Array.from(faces, (index) => [...vertices.subarray(3 * index, 3 * index + 3)]);

function randomMesh({ next, below }) {
  const points = Array.from({ length: 3 + below(9) }, () =>
    [0, 0, 0].map(() => Math.fround((next() - 0.5) * 10 ** (below(24) - 12))),
  );
  return { points, polygons: Array.from({ length: 1 + below(9) }, () => [0, 0, 0].map(() => below(points.length))) };
}

test('random meshes survive every format, however it is saved', async () => {
  const savings = [
    (text) => `\ufeff${text.replaceAll('\n', '\r\n')}`,
    (text) => text.replaceAll('\n', '\r').trimEnd(),
    (text) => text.toUpperCase().replaceAll(' ', ' \t'),
    (text) => text.replaceAll('.', ','),
    (text) => Buffer.from(`\ufeff${text}`, 'utf16le'),
    (text) => Buffer.from(`\ufeff${text}`, 'utf16le').swap16(),
  ];
  for (let seed = 0; seed < 6; seed++) {
    const mesh = randomMesh(seeded(seed));
    const expected = mesh.polygons.flat().map((index) => mesh.points[index]);
    for (const [name, write] of Object.entries(WRITERS)) {
      const content = write(mesh);
      const other =
        name in TEXT ? savings[seed % savings.length](content) : Buffer.concat([content, Buffer.from('\0end\n')]);
      for (const form of [content, gzipSync(content), other])
        assert.deepEqual(cornersOf(await read(form)), expected, `${name}, seed ${seed}`);
    }
  }
});

test('OBJ keeps its numbering but for welds, with continued lines and faces before vertices', async () => {
  const { vertices, faces } = await read(
    'f 2 3 \\\r\n 5 # a\nv 9 9 9\nv 0 0 0\nv 1 0 0\nv -0 0.0 0e3\nv 0 1\\\n0\nl 1 2\nf 4 5 3',
  );
  assert.deepEqual([...vertices], [9, 9, 9, 0, 0, 0, 1, 0, 0, 0, 1, 0]);
  assert.deepEqual([...faces], [1, 2, 3, 1, 3, 2]);
});

test('several solids, an STL with no count, and PLY strips', async () => {
  assert.equal((await read(textStl(TRIANGLE).repeat(2))).faces.length, 6);
  assert.equal((await read(binaryStl(TRIANGLE).fill(0, 80, 84))).faces.length, 3);
  const { faces } =
    await read(`ply\nformat ascii 1.0\nelement vertex 4\n${[...'xyz'].map((axis) => `property float ${axis}\n`).join('')}element tristrips 1
property list int int vertex_indices\nend_header\n0 0 0\n1 0 0\n0 1 0\n1 1 0\n8 0 1 2 3 -1 3 1 0\n`);
  assert.deepEqual([...faces], [0, 1, 2, 2, 1, 3, 3, 1, 0]);
});

test('concave polygons are covered once, face their own way and keep corners on straight edges', async () => {
  for (let seed = 0; seed < 100; seed++) {
    const { below, chance } = seeded(seed);
    const heights = Array.from({ length: 2 + below(7) }, () => 1 + below(4));
    const top = heights.flatMap((y, x) => [[x, y], ...(heights[x + 1] === y ? [] : [[x + 1, y]])]);
    const outline = [...heights.map((_, x) => [x, 0]), [heights.length, 0], ...top.reverse()];
    const [axis, way, count, start] = [below(3), chance(0.5) ? 1 : -1, outline.length, below(outline.length)];
    const points = outline.map(([u, v]) => [0, 1, 2].map((i) => [u, way * v, 5][(i + axis) % 3]));
    const { faces } = await read(obj({ points, polygons: [outline.map((_, i) => (i + start) % count)] }));
    const balance = new Map();
    const add = (from, to) => {
      const key = `${Math.min(from, to)} ${Math.max(from, to)}`;
      balance.set(key, (balance.get(key) ?? 0) + Math.sign(to - from));
    };
    for (let i = 0; i < count; i++) add((i + 1) % count, i);
    for (let at = 0; at < faces.length; at += 3) {
      const [a, b, c] = [0, 1, 2].map((i) => outline[faces[at + i]]);
      assert.ok((b[0] - a[0]) * (c[1] - a[1]) >= (b[1] - a[1]) * (c[0] - a[0]), `seed ${seed}`);
      for (let i = 0; i < 3; i++) add(faces[at + i], faces[at + ((i + 1) % 3)]);
    }
    assert.equal(faces.length, 3 * (count - 2));
    assert.deepEqual(new Set(balance.values()), new Set([0]), `seed ${seed}`);
  }
});

test('errors say where', async () => {
  const beyond = { ...TRIANGLE, polygons: [[0, 1, 3]] };
  const nan = { ...TRIANGLE, points: TRIANGLE.points.with(1, [0, Number.NaN, 0]) };
  for (const [content, message] of [
    [obj(beyond), /line 8: the face index 4 is out of range/],
    ['v 0 0 0\nf 1 1 -2', /line 2: the face index -2/],
    [ply(beyond), /line 15: the face index 3 is out of range/],
    [WRITERS.big(beyond), /face 0 at byte \d+: the face index 3/],
    [obj(nan), /line 4: the vertex \(0, NaN, 0\)/],
    ['v 0 0 1.#QNAN\n', /line 1: the vertex \(0, 0, NaN\)/],
    [textStl(nan), /line 5: the vertex/],
    [binaryStl(nan), /triangle 0 at byte 84: the vertex/],
    [WRITERS.little(nan), /vertex 1 at byte \d+: the vertex/],
    ['', /the mesh is empty/],
    ['solid\nendsolid\n', /the mesh is empty/],
    [ply({ ...TRIANGLE, polygons: [] }), /3 vertices but no faces/],
    ['v 0 0 0\nv 1 0', /line 2: the file is cut short/],
    [binaryStl(TRIANGLE).fill(255, 80, 84), /promises 4294967295 triangles, but it ends at byte 134/],
    [ply(TRIANGLE).replace('vertex 3', 'vertex 4000000000'), /line 9: .* promises 4000000000/],
    ['glTF\x02\0\0\0', /is a glTF file/],
  ]) {
    await assert.rejects(read(content), { name: 'InputError', message });
  }
});

test('truncations are noticed, and mutations give a sound mesh or an InputError', async () => {
  for (const [name, write] of Object.entries(WRITERS)) {
    const random = seeded(name.length);
    const whole = Buffer.from(write(randomMesh(random)));
    for (let round = 0; round < 60; round++) {
      const isCut = round % 2 === 0;
      const bytes = isCut
        ? whole.subarray(0, random.below(whole.length - (name in TEXT ? 25 : 0)))
        : Buffer.from(whole);
      for (let i = 0; i < 3 && !isCut; i++)
        bytes[random.below(bytes.length)] = random.pick([random.below(256), ...Buffer.from('9-\n \\')]);
      const mesh = await read(bytes).catch((error) => assert.ok(error instanceof InputError, error.stack));
      if (!mesh) continue;
      assert.ok(!isCut || name === 'obj', `${name} cut to ${bytes.length}`);
      assert.ok(cornersOf(mesh).every((point) => point.length === 3 && point.every(Number.isFinite)));
    }
  }
});

const folder = dataFolder('meshes');
test('published meshes have their known counts', { skip: !folder && 'the test data is absent' }, async () => {
  for (const [name, triangles] of Object.entries({ 'penguin.obj': 6720, 'featuretype.ply': 3476, 'teapot.stl': 894 })) {
    const { vertices, faces } = await readMesh(join(folder, name));
    assert.equal(faces.length, 3 * triangles);
    if (name === 'featuretype.ply') assert.equal(vertices.length, 3 * 1722);
  }
});
