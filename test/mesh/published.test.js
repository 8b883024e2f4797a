// Published meshes, against distances from libigl.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { readNpy } from 'freshet/io';
import { MeshTree, readMesh, signedDistance } from 'freshet/mesh';
import { dataFolder } from '../support/data.js';
import { device } from '../support/devices.js';
import { sweep } from '../support/random.js';

const gpu = await device();
const folder = dataFolder('meshes');

for (const [file, diagonal, sign] of [
  ['penguin.obj', 3.70056, 'normals'],
  ['featuretype.ply', 5.75679, 'normals'],
  ['teapot.stl', 80.0294, 'winding'],
]) {
  test(file, { skip: !folder && 'the meshes are absent' }, async () => {
    const mesh = await readMesh(join(folder, file));
    const [points, expected] = await Promise.all(
      ['points', 'distance'].map((name) => readNpy(join(folder, file.replace(/\w+$/, `${name}.npy`)))),
    );
    // The points near the surface come last, so a short sweep takes every fourth.
    const step = 1 / sweep(1);
    for (const options of [{ dtype: 'f32' }, { dtype: 'f64' }, { dtype: 'f32', sign: 'winding' }]) {
      const tree = new MeshTree(mesh, { ...options, stream: gpu.main });
      const found = await signedDistance(
        tree,
        gpu.tensor(points.data, { shape: points.shape }).slice(0, 0, points.shape[0], step),
      ).read();
      assert.equal(await tree.sign(), options.sign ?? sign);
      for (const [i, distance] of expected.data.filter((_, at) => at % step === 0).entries()) {
        const error =
          Math.abs(distance) > 1e-5 * diagonal ? found[i] - distance : Math.abs(found[i]) - Math.abs(distance);
        assert.ok(
          Math.abs(error) <= 1e-5 * diagonal,
          `${JSON.stringify(options)}: point ${i} has ${found[i]}, not ${distance}.`,
        );
      }
    }
  });
}
