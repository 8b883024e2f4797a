// A user's tests, which scripts/check-release.js runs under vitest with istanbul's coverage of both files.

import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { kernel, open } from 'freshet';
import { afterAll, expect, test } from 'vitest';
import clamp, { twice as double, OFFSET, twice } from './helpers.js';

const file = fileURLToPath(import.meta.url);
const lines = readFileSync(file, 'utf8').split('\n');
const placeOf = (mark: string) => ({ file, line: lines.findIndex((it) => it.endsWith(`// ${mark}`)) + 1 });
const gpu = await open('cpu');
afterAll(() => gpu.close());

test('helpers and constants that are imported by name, under another name, or by default', async () => {
  const scale = kernel(
    { y: 'f32[]' },
    ({ y }, t) => {
      const i: number = t.global.x;
      if (i > 0) y[i] = clamp(twice(y[i]) + OFFSET);
      else y[i] = double(y[i]);
    },
    { helpers: { twice, double, clamp }, constants: { OFFSET } },
  );
  const y = gpu.main.upload(Float32Array.of(4, 1, 3));
  gpu.main.launch(scale, { threads: 3 }, { y });
  expect([...(await gpu.main.download(y))]).toEqual([8, 3, 5]);
});

test('a fault names its own line, though another kernel has the same text', async () => {
  const kernels = {
    first: kernel({ y: 'f32[]' }, ({ y }, t) => {
      y[t.global.x] = 1; // first
    }),
    second: kernel({ y: 'f32[]' }, ({ y }, t) => {
      y[t.global.x] = 1; // second
    }),
    short: kernel({ y: 'f32[]' }, ({ y }, t) => (y[t.global.x] = 1)), // short
  };
  for (const [mark, fill] of Object.entries(kernels)) {
    const y = gpu.main.zeros('f32', 1);
    gpu.main.launch(fill, { threads: 2 }, { y });
    await expect(gpu.main.download(y)).rejects.toMatchObject(placeOf(mark));
  }
});

test('an import that was not passed is refused by its name, at its line', () => {
  const capture = () =>
    kernel({ y: 'f32[]' }, ({ y }) => {
      y[0] = double(1); // captured
    });
  expect(capture).toThrow(/double is not defined in the kernel/);
  expect(capture).toThrow(expect.objectContaining(placeOf('captured')));
});
