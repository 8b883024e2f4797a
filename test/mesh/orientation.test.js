// The inside of meshes that are inside out, double-sided, nested or hollow, against the boxes that they were made from.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile } from 'freshet';
import { MeshTree, signedDistance } from 'freshet/mesh';
import { device } from '../support/devices.js';
import { seeded } from '../support/random.js';
import { ball } from './reference.js';

const gpu = await device();

// A surface here is a list of polygons, and a polygon a list of points.
const SIDES = ['0462', '1375', '0154', '2673', '0231', '4576'];
const triple = (value) => (Array.isArray(value) ? value : [value, value, value]);
const box = (min, max) =>
  SIDES.map((side) =>
    [...side].map((corner) => [0, 1, 2].map((axis) => triple(corner & (1 << axis) ? max : min)[axis])),
  );
const inBox = (min, max) => (p) => p.every((value, axis) => value > triple(min)[axis] && value < triple(max)[axis]);
/** A quadrilateral keeps its diagonal. */
const reversed = (surface) => surface.map(([first, ...rest]) => [first, ...rest.reverse()]);
/** A quadrilateral gets its other diagonal. */
const recut = (surface) => surface.map((polygon) => polygon.toReversed());
const doubled = (surface) => [...surface, ...reversed(surface)];
const cracked = (surface) => surface.map((side, i) => side.map((p) => p.map((value) => value + 1e-4 * i)));
const mapped = (surface, move) => surface.map((polygon) => polygon.map(move));

function meshOf(surface, shared) {
  const [vertices, known] = [[], new Map()];
  const vertex = (point) => {
    if (!shared || !known.has(`${point}`)) known.set(`${point}`, vertices.push(point) - 1);
    return known.get(`${point}`);
  };
  const faces = surface.flatMap(([first, ...rest]) => rest.slice(1).flatMap((last, i) => [first, rest[i], last]));
  return { faces: Int32Array.from(faces, vertex), vertices: Float32Array.from(vertices.flat()) };
}

/** The centres of the unit cells from -1 to 9. No box has a face within half a unit of one. */
const CELLS = Array.from({ length: 1000 }, (_, i) => [100, 10, 1].map((by) => (Math.floor(i / by) % 10) - 0.5));
const slanted = ([x, y, z]) => [0.6 * x - 0.8 * y + 20, 0.48 * x + 0.36 * y - 0.8 * z, 0.64 * x + 0.48 * y + 0.6 * z];

async function check(surface, isInside, { shared = true, move = (p) => p, points = CELLS, ...options } = {}) {
  const found = await signedDistance(
    meshOf(mapped(surface, move), shared),
    gpu.tensor(points.map(move)),
    options,
  ).read();
  const wrong = points.filter((point, i) => found[i] < 0 !== isInside(point));
  assert.equal(wrong.length, 0, `The sign is wrong at ${wrong.slice(0, 5).join('; ')}.`);
}

const [outer, inOuter] = [box(0, 8), inBox(0, 8)];
const hollow = [...outer, ...reversed(box(1, 7))];
const inHollow = (p) => inOuter(p) && !inBox(1, 7)(p);
const either = (first, second) => (p) => first(p) || second(p);
const sphere = ({ vertices, faces }) => faces.map((face) => face.map((i) => vertices[i].map((value) => value + 4)));
const SHAPES = {
  'a box': [outer, inOuter],
  'an inside-out part beside a right one': [[...box(0, 3), ...reversed(box(4, 8))], either(inBox(0, 3), inBox(4, 8))],
  'an inside-out part through a right one': [[...box(0, 5), ...reversed(box(3, 7))], either(inBox(0, 5), inBox(3, 7))],
  'an inside-out part that shares a side with a right one': [
    [...box(0, 4), ...reversed(box([4, 0, 0], [8, 4, 4]))],
    inBox(0, [8, 4, 4]),
  ],
  'nested parts': [[...outer, ...box(2, 6)], inOuter],
  'a cavity': [hollow, inHollow],
  'a cavity with a thin wall': [[...box(0.999, 7.001), ...reversed(box(1, 7))], () => false],
  'cavities that overlap': [
    [...outer, ...reversed(box(1, 5)), ...reversed(box(3, 7))],
    (p) => inOuter(p) && !inBox(1, 5)(p) && !inBox(3, 7)(p),
  ],
  'an island in a cavity': [[...hollow, ...box(3, 5)], either(inHollow, inBox(3, 5))],
  'an inside-out island in a cavity': [[...hollow, ...reversed(box(3, 5))], either(inHollow, inBox(3, 5))],
  'a double-sided island in a cavity': [[...hollow, ...doubled(box(3, 5))], either(inHollow, inBox(3, 5))],
  'a hollow part beside an inside-out hollow one': [
    [...box(0, 3), ...reversed(box(1, 2)), ...reversed(box(4, 8)), ...box(5, 7)],
    (p) => either(inBox(0, 3), inBox(4, 8))(p) && !either(inBox(1, 2), inBox(5, 7))(p),
  ],
  'a cavity that another part fills': [[...hollow, ...box(1, 7)], inOuter],
  'a double-sided box': [doubled(outer), inOuter],
  'a double-sided box whose sides are cut differently': [[...outer, ...recut(outer)], inOuter],
  'a double-sided box with warped sides': [
    mapped([...outer, ...recut(outer)], (p) => (p.every((value) => value === 8) ? [8.2, 8.3, 8.1] : p)),
    inOuter,
  ],
  'a box with one side doubled': [[...reversed(outer.slice(0, 1)), ...outer], inOuter],
  'a box with three sides doubled': [[...outer, ...reversed(outer.slice(0, 3))], inOuter],
  'a box with five sides doubled': [[...recut(outer.slice(1)), ...outer], inOuter],
  'a box with two sides reversed': [[...reversed(outer.slice(0, 2)), ...outer.slice(2)], inOuter],
  'a box with every face twice': [[...outer, ...outer], inOuter],
  'a double-sided hollow box': [doubled(hollow), inHollow],
  'a double-sided hollow box, face by face': [hollow.flatMap((side) => [side, ...recut([side])]), inHollow],
  'double-sided nested parts': [doubled([...outer, ...box(2, 6)]), inOuter],
  'a double-sided sheet': [doubled(outer.slice(0, 1)), () => false],
  'an open box': [outer.slice(1), inOuter],
  'a double-sided open box': [doubled(outer.slice(1)), inOuter],
  'a double-sided open box with warped sides': [
    mapped([...outer.slice(1), ...recut(outer.slice(1))], (p) => (`${p}` === '0,8,8' ? [0, 8.3, 8.2] : p)),
    inOuter,
  ],
  'a cavity in an open box': [[...outer.slice(1), ...reversed(box(3, 6))], (p) => inOuter(p) && !inBox(3, 6)(p)],
  'a double-sided box with a loose lid, beside a plain one': [
    [...doubled([...box(0, 4).slice(1), box(-0.01, 4)[0]]), ...box(5, 8)],
    either(inBox(0, 4), inBox(5, 8)),
  ],
  'a double-sided box with cracks between its sides': [doubled(cracked(outer)), inOuter],
  'a hollow box with cracks between its sides': [cracked(hollow), inHollow],
};

for (const [name, [surface, isInside]] of Object.entries(SHAPES)) {
  test(`${name}, as it is and wholly inside out`, async () => {
    const points = CELLS.filter((_, i) => i % 3 === 0);
    await check(surface, isInside, { points });
    await check(reversed(surface), isInside, { points, shared: false, move: slanted });
  });
}

test('brute force and f64 orient a mesh too, and the sign "winding" takes it as it is wound', async () => {
  await check(doubled(reversed(hollow)), inHollow, { method: 'brute', dtype: 'f64' });
  await check(reversed(hollow), () => false, { sign: 'winding' });
});

test('a part with more faces than vote', async () => {
  const shell = [...sphere(ball(24, () => 4)), ...reversed(sphere(ball(8, () => 2)))];
  const radius = (p) => Math.hypot(...p.map((value) => value - 4));
  const points = CELLS.filter((p, i) => i % 7 === 0 && [2, 4].every((r) => Math.abs(radius(p) - r) > 0.1));
  await check(doubled(reversed(shell)), (p) => radius(p) > 2 && radius(p) < 4, { points });
});

test('a flat tetrahedron, whose sharp rim is no double-sided surface', async () => {
  const [a, b, c, d] = [
    [-4, 0, 0.2],
    [4, 0, 0.2],
    [0, -4, -0.2],
    [0, 4, -0.2],
  ];
  const faces = [
    [a, b, d],
    [b, a, c],
    [c, d, b],
    [d, c, a],
  ];
  const points = [
    [0, 0, 0],
    [1, 1, 0],
    [0, 0, 0.3],
    [0, 0, -0.3],
  ];
  for (const surface of [reversed(faces), doubled(faces), [...faces, ...reversed(faces.slice(0, 1))]])
    await check(surface, (p) => p[2] === 0, { points });
});

test('a pit in open ground stays outside', async () => {
  const rim = box([3, 3, 1], [5, 5, 4]);
  const [near, far] = [rim[5], box([-20, -20, 0], [28, 28, 4])[5]];
  const ground = far.map((corner, i) => [corner, far[(i + 1) % 4], near[(i + 1) % 4], near[i]]);
  await check([...ground, ...reversed(rim.slice(0, 5))], () => false, {
    points: CELLS.filter(inBox([3, 3, 1], [5, 5, 9])),
  });
});

test('seeded stacks of cubes that share their sides', async () => {
  for (let seed = 0; seed < 6; seed++) {
    const random = seeded(seed);
    const corners = CELLS.filter((p) => inBox(0, 3)(p) && random.chance(0.7)).map((p) => p.map(Math.floor));
    const cubes = corners.map((min) =>
      box(
        min,
        min.map((value) => value + 1),
      ),
    );
    const surface = [cubes.flat(), reversed(cubes.flat()), doubled(cubes.flat())][seed % 3];
    const isInside = (p) => corners.some((min) => `${min}` === `${p.map(Math.floor)}`);
    await check(surface, isInside, { points: CELLS.filter(inBox(-1, 4)), shared: seed % 2 === 0 });
  }
});

test('a refit that mirrors a mesh turns it inside out, and it keeps its inside, in a graph too', async () => {
  const mesh = meshOf(hollow, true);
  const tree = new MeshTree(mesh, { stream: gpu.main });
  const points = gpu.tensor([
    [0.25, 4, 4],
    [4, 4, 4],
    [-2, 4, 4],
  ]);
  const refitted = compile((vertices) => {
    tree.refit(vertices);
    return signedDistance(tree, points);
  });
  for (const mirrored of [true, false, true]) {
    const vertices = mesh.vertices.map((value, i) => (mirrored && i % 3 === 0 ? 8 - value : value));
    const found = await refitted(gpu.tensor(vertices, { shape: [16, 3] })).read();
    assert.deepEqual(
      Array.from(found, (value) => value.toFixed(4)),
      ['-0.2500', '3.0000', '2.0000'],
    );
  }
});
