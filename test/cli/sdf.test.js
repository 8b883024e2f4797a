// `freshet sdf` on a box, whose distances are known.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { inflateSync } from 'node:zlib';
import { readNpy, writeNpy } from 'freshet/io';
import { slabsOf } from '../../dist/mesh/slabs.js';
import { folderOf } from '../io/scratch.js';
import { CUBE, obj } from '../mesh/writers.js';
import { freshet } from './freshet.js';

const FAR = 1e9;
const SIDES = [4, 0.5, 0.5];
const scratch = () =>
  folderOf({
    'box.obj': obj({
      ...CUBE,
      points: CUBE.points.map((point) => point.map((value, axis) => FAR + SIDES[axis] * value)),
    }),
  });
const argsOf = (text) => `sdf box.obj --device cpu --json ${text}`.split(' ');
const sdf = (text, cwd = scratch()) => freshet(argsOf(text), { cwd });

function toBox(point) {
  const beyond = point.map((value, axis) => Math.abs(value - FAR - SIDES[axis] / 2) - SIDES[axis] / 2);
  return Math.hypot(...beyond.map((value) => Math.max(0, value))) + Math.min(0, Math.max(...beyond));
}

test('a grid in several slabs, far from the origin, and its preview', async () => {
  const { cwd, stdout, stderr, status } = sdf('--grid 70,30,20 --margin 25% --out d.npy --preview d.png');
  assert.equal(status, 0, stderr);
  const { min, max, shape, sign, triangles } = JSON.parse(stdout);
  assert.deepEqual([min[0], max[2], shape, sign, triangles], [FAR - 1, FAR + 0.625, [70, 30, 20], 'normals', 12]);
  assert.match(stderr, /100%/);
  const { data, dtype } = await readNpy(join(cwd, 'd.npy'));
  assert.equal(dtype, 'f32');
  for (const [i, value] of data.entries()) {
    const point = [Math.floor(i / 600), Math.floor(i / 20) % 30, i % 20].map(
      (at, axis) => min[axis] + (1.5 * SIDES[axis] * at) / (shape[axis] - 1),
    );
    assert.ok(Math.abs(value - toBox(point)) < 1e-5, `point ${i}`);
  }
  const png = readFileSync(join(cwd, 'd.png'));
  const rows = inflateSync(png.subarray(41, -16));
  const isBlue = (x, y) => {
    const [red, , blue] = rows.subarray(y * (3 * png.readUInt32BE(16) + 1) + 1 + 3 * x);
    return blue > red;
  };
  assert.deepEqual([isBlue(168, 28), isBlue(20, 20)], [true, false]);
});

test('points in either order, in f64', async () => {
  const [cwd, count] = [scratch(), 17_000];
  const points = Array.from({ length: count }, (_, i) => [1, 2, 3].map((step) => FAR + 2 + 3 * Math.sin(i * step + 1)));
  await writeNpy(join(cwd, 'c.npy'), points);
  await writeNpy(join(cwd, 'f.npy'), {
    shape: [count, 3],
    data: [0, 1, 2].flatMap((axis) => points.map((point) => point[axis])),
  });
  writeFileSync(join(cwd, 'f.npy'), readFileSync(join(cwd, 'f.npy'), 'latin1').replace('False', 'True '), 'latin1');
  for (const name of ['c', 'f']) {
    const { stdout, stderr } = sdf(`--points ${name}.npy --out d.npy --dtype f64 --sign winding`, cwd);
    assert.equal(JSON.parse(stdout).sign, 'winding', stderr);
    const { data, shape } = await readNpy(join(cwd, 'd.npy'));
    assert.deepEqual(shape, [count]);
    assert.ok(data.every((value, i) => Math.abs(value - toBox(points[i])) < 1e-12));
  }
});

test('bad input exits with 2 and leaves no file', async () => {
  const cwd = scratch();
  await writeNpy(join(cwd, 'nan.npy'), [
    [0, 0, 0],
    [0, Number.NaN, 0],
  ]);
  await writeNpy(join(cwd, 'wide.npy'), [[0, 0, 0, 0]]);
  for (const [text, message] of [
    ['--grid 2,2 --out d.npy', /one count or three/],
    ['--grid 2 --out ./box.obj', /Name another file/],
    ['--points wide.npy --out d.npy', /\[1, 4\], but points/],
    ['--points nan.npy --out d.npy', /row 1: the point \(0, NaN, 0\) is not finite/],
  ]) {
    const { status, stdout } = sdf(text, cwd);
    assert.equal(status, 2);
    assert.match(JSON.parse(stdout).error, message);
  }
  assert.deepEqual(readdirSync(cwd).sort(), ['box.obj', 'nan.npy', 'wide.npy']);
});

test('Ctrl-C leaves no partial file', { skip: process.platform === 'win32' }, async () => {
  const cwd = scratch();
  const main = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
  const child = spawn(process.execPath, [main, ...argsOf('--grid 1000,64,64 --out d.npy')], { cwd });
  child.stderr.on('data', (text) => text.includes('%') && !child.killed && child.kill('SIGINT'));
  assert.deepEqual(await once(child, 'exit'), [130, null]);
  assert.deepEqual(readdirSync(cwd), ['box.obj']);
});

test('a plane too large for one part is cut into rows', () => {
  const parts = [...slabsOf({ min: [0, 0, 0], max: [1, 4, 1] }, [2, 5, 3], 6, 9)];
  assert.deepEqual(
    parts.map(({ slab, min, max, counts }) => [...slab, min[1], max[1], counts[1]].join('')),
    ['01023', '01342', '12023', '12342'],
  );
});

test('a vertex that no face uses may be anywhere', async () => {
  const cwd = folderOf({ 'box.obj': obj({ ...CUBE, points: [...CUBE.points, [1e20, 0, 0]] }) });
  const { stderr, status } = sdf('--grid 1 --out d.npy', cwd);
  assert.equal(status, 0, stderr);
  assert.ok(Math.abs((await readNpy(join(cwd, 'd.npy'))).data[0] + 0.5) < 1e-6);
});
